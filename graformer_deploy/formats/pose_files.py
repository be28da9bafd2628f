"""A `People` from a file: the plain npz of docs/training.md, BVH motion, or anything that `lift` reads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graformer_deploy.errors import InputError, naming
from graformer_deploy.formats.arrays import read_arrays
from graformer_deploy.formats.bvh_reader import is_bvh, read_bvh
from graformer_deploy.formats.convert import Lift, convert
from graformer_deploy.formats.hints import Hints
from graformer_deploy.formats.infer import infer
from graformer_deploy.formats.readers import is_numpy, parse, read_numpy
from graformer_deploy.formats.readers.labels import as_sides, as_text
from graformer_deploy.formats.readers.numpy_arrays import flat_labels, for_each_row, points_key, read_named_arrays
from graformer_deploy.formats.readers.rows import MAX_POSES, Rows
from graformer_deploy.formats.schema import Schema
from graformer_deploy.pose.arguments import numbers
from graformer_deploy.pose.names import canonical, is_known, places_by_name
from graformer_deploy.pose.people import People
from graformer_deploy.pose.skeleton import BODY16, BODY20, Skeleton, skeleton_with
from graformer_deploy.system.files import printable

_MAX_EXTENT_M = 10.0


class Reading(NamedTuple):
    """A file's people, and how they were read."""

    people: People
    schema: Schema
    rows: Rows

    @property
    def unread(self) -> list[str]:
        """The columns, keys and points that meant nothing to us. A detector's own keys are not worth listing."""
        names = self.rows.point_names or ()
        strangers = [name for name in names if not is_known(name) and name not in self.schema.skeleton.joint_names]
        keys = self.rows.unread if self.schema.usual_layouts is None or "table" in self.rows.format else []
        return [*keys, *(strangers if len(strangers) < len(names) else [])]


def read_points(path: Path, skeleton: Skeleton, hints: Hints, lift: Lift | None = None) -> Reading:
    """Parse a detector's file or folder, infer its schema and apply it. The arguments are `read_poses`'s."""
    with _reading(path):
        return _described(parse(path, skeleton.is_hand), path, skeleton, hints, lift)


def read_poses(path: Path, skeleton: Skeleton, hints: Hints | None = None, lift: Lift | None = None) -> People:
    """The 2D points, 3D joints or both that a file holds, in its own order.

    Args:
        path: A file or a folder.
        skeleton: That of the model which is to be trained, calibrated or scored.
        hints: What the user says about the file.
        lift: `Lifter.lift_people`, to judge what only the fit can tell. With none, the flags must say it.
    """
    if is_bvh(path):
        return read_bvh(path, skeleton)
    hints = hints or Hints()
    if not is_numpy(path):
        return read_points(path, skeleton, hints, lift).people
    with _reading(path):
        arrays = read_arrays(path, MAX_POSES)
        rows = _labelled(arrays, skeleton, hints) if "positions_m" in arrays else read_numpy(arrays, skeleton.is_hand)
        if isinstance(rows, People):
            return replace(rows, name=printable(path.name))
        return _described(rows, path, skeleton, hints, lift).people


@contextmanager
def telling_unread(names: Sequence[str]) -> Iterator[None]:
    """An error also lists what was not read, which may be its cause."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{error}. {unread_note(names)}" if names else str(error)) from None


def unread_note(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return f"Not read: {', '.join(' '.join(name.split())[:30] for name in names[:8])}{more}."


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    with naming(path), np.errstate(all="ignore"):  # a file may hold infinity, which is a missing point
        yield


def _described(rows: Rows, path: Path, skeleton: Skeleton, hints: Hints, lift: Lift | None) -> Reading:
    with telling_unread(rows.unread):
        schema = infer(rows, hints, skeleton, lift)
        people = convert(rows, schema, lift)
    if not len(people):
        raise InputError(f"it holds no {hints.side} hand; leave out --side" if hints.side else "it holds no hands")
    return Reading(replace(people, name=printable(path.name)), schema, rows)


def _labelled(arrays: dict[str, np.ndarray], skeleton: Skeleton, hints: Hints) -> Rows | People:
    """2D points with their 3D joints as a label; or, with no 2D points, the motion."""
    positions = _positions(arrays.pop("positions_m"))
    count, joints = positions.shape[:2]
    labels = (
        {"groups": as_text(for_each_row(arrays.pop("action"), "action", (count,))).astype(str)}
        if "action" in arrays
        else {}
    )
    names = as_text(flat_labels(arrays["joint_names"])).tolist() if "joint_names" in arrays else None
    key = points_key(arrays) if any(array.ndim > 2 for array in arrays.values()) else None
    points = arrays[key].shape[-2] if key else None
    if names and len(names) == joints:
        positions = _in_skeleton_order(positions, names, skeleton)
        if points != joints:
            del arrays["joint_names"]  # they name only the 3D joints
    elif names and len(names) != points:
        raise InputError(f"it has {len(names)} joint_names and {joints} 3D joints")
    if key is None:
        return _motion(People("", positions_m=positions, groups=labels.get("groups")), arrays, skeleton, hints.side)

    rows = read_named_arrays(arrays, key)
    if len(rows) != count:
        raise InputError(f"it has {len(rows)} rows of 2D points and {count} of 3D joints")
    own = skeleton if skeleton.joints == joints else skeleton_with(joints)
    if own and points == joints and not (hints.layout or rows.layout or rows.point_names):
        rows.layout = own.name  # pairs share their joints unless the file says otherwise
    rows.labels |= labels | {"positions_m": positions}
    return rows


def _motion(people: People, arrays: dict[str, np.ndarray], skeleton: Skeleton, asked: str | None) -> People:
    """3D joints alone. Where the file tells hands' sides, `asked` picks one; otherwise it supplies it."""
    if not skeleton.is_hand:
        return people
    side = as_sides(for_each_row(arrays.get("side", asked or ""), "side", (len(people),)))
    if side is None:
        raise InputError("a hand's side is neither left nor right")
    if asked and asked not in side:
        raise InputError(f"it holds no {asked} hand; leave out --side")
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
    if skeleton == BODY20 and not set(skeleton.joint_names) <= set(places):
        skeleton = BODY16  # joints with no feet can still score the rest
    if lacking := [joint for joint in skeleton.joint_names if canonical(joint) not in places]:
        raise InputError(
            f"its joint_names ({', '.join(names[:4])}, ...) lack {', '.join(lacking[:8])}, "
            f"which a {skeleton.name} model has; rename them"
        )
    return positions[:, [places[canonical(joint)] for joint in skeleton.joint_names]]
