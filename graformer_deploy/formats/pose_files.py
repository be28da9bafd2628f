"""A `People` from a file: the plain npz of docs/training.md, BVH motion, or anything that `lift` reads."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.arrays import read_arrays
from graformer_deploy.formats.bvh_reader import is_bvh, read_bvh
from graformer_deploy.formats.hints import Hints
from graformer_deploy.formats.readers import is_numpy, read_numpy, read_raw, reading
from graformer_deploy.formats.readers.labels import as_sides
from graformer_deploy.formats.readers.numpy_arrays import points_key, read_named_arrays
from graformer_deploy.formats.reading import MAX_POSES
from graformer_deploy.formats.resolve import resolve
from graformer_deploy.pose.arguments import numbers
from graformer_deploy.pose.names import canonical, places_by_name
from graformer_deploy.pose.people import People
from graformer_deploy.pose.skeleton import Skeleton, skeleton_with
from graformer_deploy.system.files import printable

_MAX_EXTENT_M = 10.0


def read_poses(path: Path, skeleton: Skeleton, hints: Hints | None = None) -> People:
    """The 2D points, 3D joints or both that a file holds, in its own order.

    Args:
        path: A file or a folder.
        skeleton: That of the model which is to be trained, calibrated or scored.
        hints: What the user says about the file.
    """
    if is_bvh(path):
        return read_bvh(path, skeleton)
    hints = hints or Hints()
    with reading(path):
        if not is_numpy(path):
            people = resolve(read_raw(path, skeleton.is_hand), skeleton, hints)
        elif "positions_m" in (arrays := read_arrays(path, MAX_POSES)):
            people = _labelled(arrays, skeleton, hints)
        else:
            people = resolve(read_numpy(arrays, skeleton.is_hand), skeleton, hints)
        if not len(people):
            raise InputError(f"it holds no {hints.side} hand; leave out --side")
    return replace(people, name=printable(path.name))


def _labelled(arrays: dict[str, np.ndarray], skeleton: Skeleton, hints: Hints) -> People:
    positions = _positions(arrays.pop("positions_m"))
    count, joints = positions.shape[:2]
    groups = arrays.pop("action").astype(str).reshape(count) if "action" in arrays else None
    names = arrays["joint_names"].astype(str).ravel().tolist() if "joint_names" in arrays else None
    key = points_key(arrays) if any(array.ndim > 2 for array in arrays.values()) else None
    points = arrays[key].shape[-2] if key else None
    if names and len(names) == joints:
        positions = _in_skeleton_order(positions, names, skeleton)
        if points != joints:
            del arrays["joint_names"]  # they name only the 3D joints
    elif names and len(names) != points:
        raise InputError(f"it has {len(names)} joint_names and {joints} 3D joints")
    if key is None:
        return _motion(People("", positions_m=positions, groups=groups), arrays, skeleton, hints.side)

    paired = read_named_arrays(arrays, key, skeleton.is_hand)
    if len(paired) != count:
        raise InputError(f"it has {len(paired)} rows of 2D points and {count} of 3D joints")
    own = skeleton if skeleton.joints == joints else skeleton_with(joints)
    if own and points == joints and not (hints.layout or paired.people.layout or paired.point_names):
        paired = paired.with_people(layout=own.name)  # pairs share their joints unless the file says otherwise
    return resolve(paired.with_people(positions_m=positions, groups=groups), skeleton, hints)


def _motion(people: People, arrays: dict[str, np.ndarray], skeleton: Skeleton, asked: str | None) -> People:
    """3D joints alone. Where the file tells hands' sides, `asked` picks one; otherwise it supplies it."""
    if not skeleton.is_hand:
        return people
    side = as_sides(np.broadcast_to(arrays.get("side", np.array(asked or "")).astype(str), len(people)))
    if side is None:
        raise InputError("a hand's side is neither left nor right")
    people = replace(people, side=side)
    return people[side == asked] if asked else people


def _positions(values: np.ndarray) -> np.ndarray:
    positions = numbers(values, "positions_m", np.float32)
    if positions.ndim != 3 or positions.shape[2] != 3 or not positions.size:
        raise InputError(
            f"positions_m has shape {positions.shape}; expected (poses, joints, 3), with at least one pose"
        )
    if not (finite := np.isfinite(positions).all(axis=(1, 2))).all():
        raise InputError(f"positions_m holds NaN or infinity, first in row {finite.argmin()}; remove those rows")
    if (extent := np.median(np.ptp(positions[:1000], axis=1).max(axis=1))) > _MAX_EXTENT_M:
        raise InputError(f"a pose in positions_m is {extent:.0f} across, like millimetres; expected metres")
    return positions


def _in_skeleton_order(positions: np.ndarray, names: Sequence[str], skeleton: Skeleton) -> np.ndarray:
    """The skeleton's joints, by name. One that was given only as edges has no names, and goes by count."""
    if skeleton.joint_names[0] == "joint_0" and len(names) == skeleton.joints:
        return positions
    places = places_by_name(names)
    if lacking := [joint for joint in skeleton.joint_names if canonical(joint) not in places]:
        raise InputError(
            f"its joint_names ({', '.join(names[:4])}, ...) lack {', '.join(lacking[:8])}, "
            f"which a {skeleton.name} model has; rename them"
        )
    return positions[:, [places[canonical(joint)] for joint in skeleton.joint_names]]
