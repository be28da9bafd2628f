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

from graformer_deploy.errors import InputError, parsing
from graformer_deploy.formats.readers.labels import LISTS, is_numeral, objects
from graformer_deploy.formats.readers.rows import MAX_VALUES, MIN_RUN, pivot
from graformer_deploy.formats.readers.vocabulary import AXES, find_roles, is_about_a_person, point_fields
from graformer_deploy.pose.names import is_known

Poses = tuple[np.ndarray, tuple[str, ...] | None, tuple[str, ...] | None]
"""The `values`, `value_names` and `point_names` of `Rows`."""

_POSITION_KEYS = ("position", "coordinates", "coords", "point", "pos", "xy", "location")
_MIN_POINTS = 5  # fewer unnamed pairs are a box's corners, or its centre and scale
_MAX_DEPTH = 12
_NUMBERS = (int, float, np.number)


def holds_poses(node: Any, depth: int = _MAX_DEPTH) -> bool:
    """Whether this is a pose, or has one inside it."""
    if not depth or not isinstance(node, (dict, *LISTS)):
        return False
    if isinstance(node, dict):
        children = (child for key, child in node.items() if is_about_a_person(str(key)))
        return any(holds_poses(child, depth - 1) for child in children) or is_pose(node)
    return is_pose(node) or any(holds_poses(child, depth - 1) for child in node)


def is_pose(node: Any) -> bool:
    if isinstance(node, dict):
        names = [str(key) for key, value in node.items() if _is_point(value) and is_about_a_person(str(key))]
        return len(names) >= _MIN_POINTS or sum(map(is_known, names)) >= 2 or bool(_axis_lists(node))
    if len(node) < 2:
        return False
    first = _first_item(node)
    if _is_number(first):
        return len(node) >= MIN_RUN
    return _is_point(first) and (isinstance(first, dict) or len(node) >= _MIN_POINTS)


def refuse_strays(nodes: Any, kinds: tuple[type, ...], expected: str) -> None:
    """A node of another kind may only be empty, as `[]` for a frame with nobody in it."""
    if not set(map(type, nodes)).isdisjoint(kinds):
        for node in nodes:
            if type(node) in kinds and len(node):
                raise InputError(f"expected {expected}, like those beside it, and got {str(node)[:60]!r}")


def pose_arrays(poses: list[Any], example: Any) -> Poses:
    """People who all take the form of `example`."""
    if isinstance(example, dict):
        refuse_strays(poses, LISTS, "an object")
        if not (fields := _axis_lists(example)):
            return _keyed_points(poses)
        by_axis = as_array([[pose.get(key) for key in fields.values()] for pose in poses])
        return by_axis.reshape(*by_axis.shape[:2], -1).swapaxes(1, 2), tuple(fields), None
    refuse_strays(poses, (dict,), "a list")
    first = _first_item(example)
    if isinstance(first, dict):
        return _listed_objects(poses, first)
    if isinstance(first, list) and any(type(None) in set(map(type, pose)) for pose in poses if isinstance(pose, list)):
        poses = [[[None] * len(first) if point is None else point for point in pose] for pose in poses]
    values = as_array(poses)
    if values.ndim != (2 if _is_number(first) else 3):
        raise InputError("its people's points are not all nested alike")
    return values, None, None


def as_array(lists: list[Any]) -> np.ndarray:
    """Evenly nested lists of numbers as float32, in which null is NaN. It is far faster than `np.array`."""
    shape, items = [len(lists)], lists
    with parsing("expected only numbers among the points", TypeError, ValueError, KeyError, OverflowError):
        while len(shape) < _MAX_DEPTH:
            lengths = set(map(len, items))
            if len(lengths) > 1:
                raise InputError(f"expected the same number of values each time, got lists of {sorted(lengths)[:4]}")
            shape.append(lengths.pop())
            if isinstance(items[0], np.ndarray):
                return np.array(items, np.float32).reshape(*shape, *items[0].shape[1:])
            if not shape[-1] or not isinstance(items[0][0], LISTS):
                break
            items = list(chain.from_iterable(items))
        try:  # `struct` is twice as fast as NumPy, but takes nothing except plain numbers
            packed = bytearray().join(starmap(struct.Struct(f"{shape[-1]}f").pack, items))
            return np.frombuffer(packed, np.float32).reshape(shape)
        except (struct.error, OverflowError):
            return np.fromiter(chain.from_iterable(items), np.float32).reshape(shape)


def _first_item(node: Any) -> Any:
    return node[0] if node[0] is not None else next((item for item in node if item is not None), None)


def _is_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS) or (isinstance(value, str) and is_numeral(value))


def _is_point(node: Any, depth: int = 1) -> bool:
    """A short list of numbers, or an object with an x and a y, perhaps under `position`. It holds no longer list."""
    if isinstance(node, LISTS):
        return 2 <= len(node) <= MAX_VALUES and all(value is None or _is_number(value) for value in node)
    if not isinstance(node, dict):
        return False
    fields = point_fields(tuple(map(str, node)))
    if "x" in fields and "y" in fields:
        is_placed = not isinstance(node[fields["x"]], LISTS)
    else:
        is_placed = depth > 0 and any(_is_point(node[key], 0) for key in _POSITION_KEYS if key in node)
    return is_placed and not any(isinstance(value, (dict, *LISTS)) and len(value) > 4 for value in node.values())


def _axis_lists(node: dict) -> dict[str, str]:
    """The keys of a pose that is a list for each axis; empty for any other node."""
    fields = point_fields(tuple(str(key) for key, value in node.items() if isinstance(value, LISTS) and len(value)))
    return fields if "x" in fields and "y" in fields else {}


def _listed_objects(poses: list[Any], example: dict) -> Poses:
    points: list[Any] = [{} if point is None else point for point in chain.from_iterable(poses)]
    name_key = find_roles(tuple(map(str, example)), ("point",)).get("point")
    values, value_names = _values_of(points, example)
    if name_key is None or example[name_key] is None:
        if len(lengths := set(map(len, poses))) > 1:
            raise InputError(f"its points have no names, and people have {sorted(lengths)[:4]} of them")
        return values.reshape(len(poses), -1, values.shape[1]), value_names, None
    person = np.arange(len(poses)).repeat([len(pose) for pose in poses])
    kept = np.array([name_key in point for point in points])
    names = objects([str(point[name_key]) for point in points if name_key in point])
    values, point_names = pivot(person[kept], len(poses), names, values[kept])
    return values, value_names, point_names


def _keyed_points(poses: list[dict]) -> Poses:
    seen: dict[Any, Any] = {}
    for pose in poses:
        if not pose.keys() <= seen.keys():
            seen |= {key: value for key, value in pose.items() if key not in seen and _is_point(value)}
    keys = [key for key in seen if is_about_a_person(str(key))]
    entries = [
        (person, key, pose[key]) for person, pose in enumerate(poses) for key in keys if pose.get(key) is not None
    ]
    person, names, points = zip(*entries, strict=True)
    values, value_names = _values_of(list(points), seen[keys[0]])
    values, point_names = pivot(np.array(person), len(poses), objects(names), values)
    return values, value_names, point_names


def _values_of(points: list[Any], example: Any) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """(M, C) from points that are lists of numbers or objects, and the names of the C values if they have any."""
    if not isinstance(example, dict):
        return as_array(points).reshape(len(points), -1), None
    if set(map(type, points)) != {dict}:
        raise InputError("expected every point to be an object, as the first is")
    fields = point_fields(tuple(map(str, example)))
    columns = {axis: [point.get(key) for point in points] for axis, key in fields.items()}
    if "x" not in fields or "y" not in fields:  # PoseNet keeps them under `position`
        key = next(key for key in _POSITION_KEYS if _is_point(example.get(key), 0))
        absent = {} if isinstance(example[key], dict) else [None] * len(example[key])
        inner, names = _values_of([absent if point.get(key) is None else point[key] for point in points], example[key])
        columns |= dict(zip(names or "xy", inner.T.tolist(), strict=False))
    if all(score is None for score in columns.get("score", [0])):  # the key is there, and always null
        del columns["score"]
    axes = tuple(axis for axis in AXES if axis in columns)
    if (values := as_array([columns[axis] for axis in axes])).ndim != 2:
        raise InputError("expected a number for each of a point's values, and got lists")
    return values.T, axes
