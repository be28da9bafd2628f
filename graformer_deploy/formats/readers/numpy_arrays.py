"""Arrays, from an npy or npz file or a pickle. The shape tells which axes are frames, people and points."""

from dataclasses import replace
from typing import Any

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.readers import vocabulary
from graformer_deploy.formats.readers.assemble import assemble
from graformer_deploy.formats.readers.labels import Labels
from graformer_deploy.formats.readers.points import (
    MAX_POINTS,
    MAX_VALUES,
    MIN_FLAT,
    Points,
    flat_values,
    moves_steadily,
    points_per_person,
    unnamed_values,
)
from graformer_deploy.formats.reading import Reading
from graformer_deploy.pose.arguments import numbers
from graformer_deploy.pose.camera import Camera

_CAMERA_KEYS = ("image_size", "focal_px", "camera_matrix", "distortion", "world_to_camera")
_NAME_KEYS = ("joint_names", "keypoint_names", "landmark_names")
_MOVENET = (1, 1, 17, 3)  # its output for one frame, as y, x and score
_MAX_PEOPLE = 10  # a longer axis with nothing before it is taken for frames


def points_key(arrays: dict[str, Any]) -> str | None:
    """The name of the array of 2D points, if one has a usual name or there is only one."""
    numeric = [key for key, array in arrays.items() if isinstance(array, np.ndarray) and array.dtype.kind in "fiu"]
    usual = [key for key in numeric if arrays[key].ndim > 1 and (vocabulary.leads_to_points(key) or key == "arr_0")]
    if "keypoints_px" in usual:
        return "keypoints_px"
    return vocabulary.best_of(usual) if usual else numeric[0] if len(numeric) == len(arrays) == 1 else None


def read_named_arrays(arrays: dict[str, np.ndarray], key: str, hands: bool) -> Reading:
    """The points under `key`, and what the other arrays say about them."""
    values = numbers(arrays[key], key, np.float32)
    points, labels, leading = _points_by_shape(values, key, hands)
    count, joints = points.xy.shape[:2]
    used = [key, "layout", *_CAMERA_KEYS]
    if (score_key := _score_key(arrays, key, count * joints)) is not None:
        points = points._replace(scores=numbers(arrays[score_key], score_key, np.float32).reshape(count, joints))
        used.append(score_key)
    if name_key := next((name for name in _NAME_KEYS if name in arrays), None):
        used.append(name_key)
        if "layout" not in arrays:
            points = points._replace(names=arrays[name_key].astype(str).ravel().tolist())
    roles = vocabulary.find_roles(name for name in arrays if name not in used)
    if all(name in arrays and arrays[name].size == 1 for name in ("width", "height")):  # given once, they are no box's
        roles = {"width": "width", "height": "height"} | roles
    for role, name in roles.items():
        labels[role] = _for_each_person(arrays[name], name, leading)
    unread = [name for name in arrays if name not in (*used, *roles.values())]

    reading = assemble("NumPy", points, labels, unread=unread)
    if (camera := Camera.from_arrays(arrays, count)) is not None:
        reading = reading.with_people(camera=camera)
    if "layout" in arrays:
        return replace(reading.with_people(layout=arrays["layout"].astype(str).item()), axes_certain=True)
    if values.ndim == 5 and values.shape[1:] == _MOVENET and not (np.abs(values) > 2).any():
        return replace(reading, format="MoveNet", axes="yx", usual_layouts=("coco17",))
    return reading


def _points_by_shape(values: np.ndarray, name: str, hands: bool) -> tuple[Points, Labels, tuple[int, ...]]:
    """The points with a row for each person, the rows' frames and videos, and the axes that the rows came from."""
    if not values.size:
        raise InputError("it holds no people")
    shape = values.shape
    values = values.squeeze()
    if values.ndim >= 2 and values.shape[-2] <= 4 and MAX_VALUES < values.shape[-1] < MIN_FLAT:
        values = values.swapaxes(-1, -2)  # all the x, and then all the y
    if values.ndim == 2 and 2 <= values.shape[1] <= MAX_VALUES and len(values) > MAX_POINTS:
        values = values.reshape(-1, points_per_person(values[:, :2]), values.shape[1])
    is_flat = values.ndim >= 1 and values.shape[-1] >= MIN_FLAT
    is_listed = values.ndim >= 2 and values.shape[-1] <= MAX_VALUES < values.shape[-2] <= MAX_POINTS
    leading = values.shape[:-1] if is_flat else values.shape[:-2]
    if not (is_flat or is_listed) or len(leading) > 3:
        raise InputError(f"{name} has shape {shape}; expected (frames, points, 2), with 3 if there are scores")
    if is_flat:
        points, labels = flat_values(values.reshape(-1, values.shape[-1]), hands)
    else:
        points, labels = unnamed_values(values.reshape(-1, *values.shape[-2:])), {}

    if len(leading) == 1 and len(shape) == 4 and shape[0] == 1 and not _runs_over_frames(points.xy, 1):
        leading = (1, *leading)  # the people of one frame
    places = np.indices(leading).reshape(len(leading), len(points.xy))
    if len(leading) == 3 or (len(leading) == 2 and _runs_over_frames(points.xy[: leading[1]], leading[0])):
        labels = {"video": places[0], "frame": places[1]}
    elif len(leading) == 2:
        labels = {"frame": places[0]}  # a person's slot is no id: detectors fill the slots in any order
    return points, labels, leading


def _runs_over_frames(xy: np.ndarray, length_before: int) -> bool:
    """Whether the second axis, of which these are the first poses, is time and not people."""
    if length_before == 1:
        return len(xy) > _MAX_PEOPLE or moves_steadily(xy)
    return len(xy) > _MAX_PEOPLE and moves_steadily(xy)


def _score_key(arrays: dict[str, np.ndarray], key: str, size: int) -> str | None:
    """An array with a value for each point is their scores if it is named so, or if it lies from 0 to 1."""
    others = [name for name in arrays if name != key and arrays[name].dtype.kind in "fiub"]
    for name in ("scores", "keypoint_scores"):
        if name in others and arrays[name].size not in (size, size // arrays[key].shape[-2]):
            raise InputError(f"{name} has shape {arrays[name].shape}; expected {arrays[key].shape[:-1]}")
    fitting = [name for name in others if arrays[name].size == size and name not in _CAMERA_KEYS]
    named = [name for name in fitting if vocabulary.is_score(name) or name == "valid"]
    fractions = [name for name in fitting if ((arrays[name] > 0) & (arrays[name] < 1)).mean() > 0.5]
    return next(iter(named + fractions), None)


def _for_each_person(array: np.ndarray, name: str, leading: tuple[int, ...]) -> np.ndarray:
    """A value given once, for each frame or for each person, with a row for each person."""
    count = int(np.prod(leading))
    if array.size not in (1, count, *leading[:1]):
        raise InputError(f"{name} has shape {array.shape}; expected {leading}")
    return (array.astype(str) if array.dtype.kind == "S" else array).ravel().repeat(count // array.size)
