"""The leaves of a tree: the forms that one person's points take, and many such people as arrays.

[x, y, s, x, y, s, ...]                       a flat run
[[x, y], [x, y], ...]                         a list of points
[{"x": .., "y": .., "name": ..}, ...]         whose points may be objects, with or without a name or number
{"nose": [x, y], ...}                         points of either kind by name or number
{"x": [...], "y": [...], "visible": [...]}    a list for each axis
"""

import struct
from itertools import chain, starmap
from typing import Any

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.readers.labels import Labels, is_numeral, objects
from graformer_deploy.formats.readers.points import (
    MAX_VALUES,
    MIN_FLAT,
    Points,
    flat_values,
    named_values,
    pivot,
    unnamed_values,
)
from graformer_deploy.formats.readers.timeline import earlier_alike
from graformer_deploy.formats.readers.vocabulary import Axis, find_roles, is_about_a_person, point_fields
from graformer_deploy.pose.names import is_known

LISTS = (list, tuple, np.ndarray)
_POSITION_KEYS = ("position", "coordinates", "coords", "point", "pos", "xy", "location")
_MIN_POINTS = 5  # fewer unnamed pairs are a box's corners, or its centre and scale


def holds_poses(node: Any) -> bool:
    """Whether this is a pose, or has one anywhere inside it."""
    if is_pose(node):
        return True
    if isinstance(node, dict):
        return any(holds_poses(child) for key, child in node.items() if is_about_a_person(str(key)))
    return isinstance(node, LISTS) and any(map(holds_poses, node))


def is_pose(node: Any) -> bool:
    if isinstance(node, dict):
        if _axis_lists(node):
            return True
        names = [str(key) for key, value in node.items() if _is_point(value) and is_about_a_person(str(key))]
        return len(names) >= _MIN_POINTS or sum(map(is_known, names)) >= 2
    if not isinstance(node, LISTS):
        return False
    first = next((item for item in node if item is not None), None)
    if _is_number(first):
        return len(node) >= MIN_FLAT
    return _is_point(first) and len(node) >= (2 if isinstance(first, dict) else _MIN_POINTS)


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, np.number)) or (isinstance(value, str) and is_numeral(value))


def _is_point(node: Any) -> bool:
    if isinstance(node, dict):
        fields = point_fields(map(str, node))
        if "x" in fields and "y" in fields:
            return not isinstance(node[fields["x"]], LISTS) and not holds_poses(node)
        return any(_is_point(node.get(key)) for key in _POSITION_KEYS) and not holds_poses(node)
    if not isinstance(node, LISTS) or not 2 <= len(node) <= MAX_VALUES:
        return False
    return all(value is None or _is_number(value) for value in node)


def _axis_lists(node: dict) -> dict[Axis, str]:
    """The keys of a pose that is a list for each axis; empty for any other node."""
    fields = point_fields(str(key) for key, value in node.items() if isinstance(value, LISTS) and len(value))
    return fields if "x" in fields and "y" in fields else {}


def read_poses(poses: list[Any], example: Any, hands: bool) -> tuple[Points, Labels]:
    """People who all take the form of `example`, and any frames or ids that stand among their numbers."""
    if isinstance(example, dict) and (fields := _axis_lists(example)):
        axes = _in_order(fields)
        values = np.stack([as_array([pose[fields[axis]] for pose in poses]) for axis in axes], axis=2)
        return named_values(values, axes), {}
    if isinstance(example, dict):
        return _keyed_points(poses), {}
    first = next(item for item in example if item is not None)
    if _is_number(first):
        return flat_values(as_array(poses), hands)
    if isinstance(first, dict):
        return _listed_objects(poses, first), {}
    missing = [None] * len(first)
    if any(None in pose for pose in poses if isinstance(pose, list) and isinstance(first, list)):
        poses = [[missing if point is None else point for point in pose] for pose in poses]
    return unnamed_values(as_array(poses)), {}


def as_array(lists: list[Any]) -> np.ndarray:
    """Evenly nested lists of numbers as float32, in which null is NaN. It is far faster than `np.array`."""
    shape, items = [len(lists)], lists
    try:
        while True:
            lengths = set(map(len, items))
            if len(lengths) > 1:
                raise InputError(f"expected the same number of values each time, got lists of {sorted(lengths)[:4]}")
            shape.append(lengths.pop())
            with np.errstate(over="ignore"):
                if isinstance(items[0], np.ndarray):
                    return np.array(items, np.float32).reshape(*shape, *items[0].shape[1:])
                if not shape[-1] or not isinstance(items[0][0], LISTS):
                    return _packed(items).reshape(shape)
            items = list(chain.from_iterable(items))
    except InputError:
        raise
    except (TypeError, ValueError, KeyError) as error:
        raise InputError(f"expected only numbers among the points: {error}") from None


def _packed(rows: list[Any]) -> np.ndarray:
    """Lists of one length, end to end. `struct` is twice as fast as NumPy, but takes nothing except plain numbers."""
    pack = struct.Struct(f"{len(rows[0])}f").pack
    try:
        return np.frombuffer(bytearray().join(starmap(pack, rows)), np.float32)
    except (struct.error, OverflowError):
        return np.fromiter(chain.from_iterable(rows), np.float32)


def _listed_objects(poses: list[Any], example: dict) -> Points:
    person = np.arange(len(poses)).repeat([len(pose) for pose in poses])
    points = [point or {} for point in chain.from_iterable(poses)]
    name_key = find_roles(map(str, example), ["point"]).get("point")
    if name_key is None or example[name_key] is None:
        if len(lengths := set(map(len, poses))) > 1:
            raise InputError(f"its points have no names, and people have {sorted(lengths)[:4]} of them")
        return _gather(person, len(poses), earlier_alike(person), points, named=False)
    kept = np.array([name_key in point for point in points])
    points = [point for point in points if name_key in point]
    return _gather(person[kept], len(poses), objects([point[name_key] for point in points]), points)


def _keyed_points(poses: list[dict]) -> Points:
    seen: dict[Any, Any] = {}
    for pose in poses:
        if not pose.keys() <= seen.keys():
            seen |= {key: value for key, value in pose.items() if value is not None}
    keys = [key for key, value in seen.items() if _is_point(value) and is_about_a_person(str(key))]
    found = [(person, key, pose[key]) for person, pose in enumerate(poses) for key in keys if pose.get(key) is not None]
    person, labels, points = zip(*found, strict=True)
    return _gather(np.array(person), len(poses), objects(labels), list(points))


def _gather(person: np.ndarray, people: int, labels: np.ndarray, points: list[Any], named: bool = True) -> Points:
    """People from a list of all their points, each of which is a list of numbers or an object."""
    example = next(point for point in points if len(point))
    if not isinstance(example, dict):
        return unnamed_values(*pivot(person, people, labels, as_array(points)))
    fields = point_fields(map(str, example))
    columns = {axis: [point.get(key) for point in points] for axis, key in fields.items()}
    if "x" not in fields:
        columns |= _inner_positions(points, next(key for key in _POSITION_KEYS if key in example), example)
    axes = _in_order(columns)
    values, names = pivot(person, people, labels, as_array([columns[axis] for axis in axes]).T)
    if "score" in axes and np.isnan(values[..., -1]).all():  # the key is there, and always null
        axes.pop()
    return named_values(values, axes, names if named else None)


def _inner_positions(points: list[dict], key: str, example: dict) -> dict[Axis, list[Any]]:
    """The coordinates of points that keep them under a key of their own, as PoseNet's do under `position`."""
    inner = example[key]
    places: dict[Axis, Any] = point_fields(inner) if isinstance(inner, dict) else {"x": 0, "y": 1}
    positions = [point.get(key) for point in points]
    return {axis: [None if at is None else at[place] for at in positions] for axis, place in places.items()}


def _in_order(axes: dict[Axis, Any]) -> list[Axis]:
    return [axis for axis in ("x", "y", "z", "score") if axis in axes]
