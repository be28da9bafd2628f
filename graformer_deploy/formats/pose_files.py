"""A `People` from a file: the plain npz of docs/training.md, or anything that `lift` reads."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.arrays import check_rows, read_arrays
from graformer_deploy.formats.detections import MAX_POSES, Detections, read_sides
from graformer_deploy.formats.readers import is_numpy, read_raw, reading
from graformer_deploy.formats.readers.numpy_formats import POINT_KEYS, from_arrays
from graformer_deploy.formats.resolve import Hints, resolve
from graformer_deploy.pose.arguments import numbers
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.names import layout_of_names
from graformer_deploy.pose.people import People
from graformer_deploy.pose.skeleton import SKELETONS, Skeleton, skeleton_with

_MAX_EXTENT_M = 10.0


def read_poses(path: Path, skeleton: Skeleton, hints: Hints | None = None) -> People:
    hints = hints or Hints()
    if not is_numpy(path):
        return _pose_set(path, resolve(read_raw(path, skeleton.is_hand), path, skeleton, hints))
    arrays = read_arrays(path)
    with reading(path):
        if "positions_m" not in arrays:
            found = from_arrays(arrays)
            check_rows(path, len(found), MAX_POSES)
            return _pose_set(path, resolve(found, path, skeleton, hints))
        positions = _positions(arrays["positions_m"])
        count = len(positions)
        groups = arrays["action"].astype(str).reshape(count) if "action" in arrays else None
        if "joint_names" in arrays and len(arrays["joint_names"]) == positions.shape[1]:
            positions = _in_named_order(positions, arrays["joint_names"].astype(str).tolist(), skeleton)
        if not set(POINT_KEYS) & set(arrays):
            side = read_sides(np.broadcast_to(arrays.get("side", np.array(hints.side or "")).astype(str), count))
            return People(path.name, positions_m=positions, side=side if skeleton.is_hand else None, groups=groups)
        found = from_arrays(arrays)
        if len(found) != count:
            raise InputError(f"it has {len(found)} rows of 2D points and {count} of 3D joints")
        own = skeleton if skeleton.joints == positions.shape[1] else skeleton_with(positions.shape[1])
        if own and found.points.shape[1] == own.joints and not (hints.layout or found.layout or found.point_names):
            found = replace(found, layout=own.name)  # pairs share their joints unless the file says otherwise
    found = resolve(found, path, skeleton, hints if found.side is None else replace(hints, side=None))
    return replace(_pose_set(path, found), positions_m=positions, groups=groups)


def _pose_set(path: Path, found: Detections) -> People:
    return People(
        path.name,
        found.points,
        found.layout,
        found.scores,
        None,
        Camera.of(found.image_size, found.focal_px, len(found)),
        found.side,
    )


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


def _in_named_order(positions: np.ndarray, names: Sequence[str], skeleton: Skeleton) -> np.ndarray:
    """Joints in a skeleton's order, where the names are all of that skeleton's."""
    layout, sources = layout_of_names(names, skeleton.is_hand) or ("", [])
    return positions[:, np.array(sources)] if layout in SKELETONS else positions
