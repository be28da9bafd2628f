"""Arrays, from an npy or npz file or a pickle."""

from typing import Any

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.readers import vocabulary
from graformer_deploy.formats.readers.labels import as_text, objects, single_value
from graformer_deploy.formats.readers.rows import MAX_POINTS, MAX_VALUES, MIN_RUN, Level, Rows
from graformer_deploy.pose.arguments import numbers
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.layouts import FILE_LAYOUTS, LAYOUTS

_CAMERA_KEYS = ("image_size", "focal_px", "camera_matrix", "distortion", "world_to_camera")
_NAME_KEYS = ("joint_names", "keypoint_names", "landmark_names")
_MOVENET = (1, 1, 17, 3)  # its output for one frame
_POINT_COUNTS = {len(names) for names in (LAYOUTS | FILE_LAYOUTS).values()}


def points_key(arrays: dict[str, Any]) -> str | None:
    """The name of the array of 2D points, if one has a usual name or there is only one."""
    numeric = [key for key in arrays if _is_numeric(arrays[key])]
    usual = [key for key in numeric if arrays[key].ndim > 1 and (vocabulary.leads_to_points(key) or key == "arr_0")]
    if "keypoints_px" in usual:
        return "keypoints_px"
    return vocabulary.best_of(usual) if usual else numeric[0] if len(numeric) == len(arrays) == 1 else None


def read_named_arrays(arrays: dict[str, Any], key: str) -> Rows:
    """The points under `key`, and what the other arrays say about them."""
    whole = numbers(arrays[key], key, np.float32)
    values, leading = _with_a_row_each(whole, key)
    rows = Rows("NumPy", values, camera=Camera.from_arrays(arrays, len(values)))
    # A single axis is like a table's rows, unless one of length one stands before it: then it may be people.
    if len(leading) > 1 or (whole.ndim == 4 and len(whole) == 1):
        rows.levels = [Level(branch.ravel()) for branch in np.indices(leading)]
    if whole.shape[1:] == _MOVENET and not (np.abs(whole) > 2).any():
        rows.keys = ["MoveNet"]

    score_key = _score_key(arrays, key, values)
    if score_key is not None:
        rows.scores = numbers(arrays[score_key], score_key, np.float32).reshape(len(values), -1)
    name_key = next((name for name in _NAME_KEYS if name in arrays), None)
    if "layout" in arrays:
        rows.layout = str(single_value(arrays["layout"]))
    elif name_key is not None:
        rows.point_names = tuple(as_text(flat_labels(arrays[name_key])))
    others = [name for name in arrays if name not in (key, "layout", score_key, name_key, *_CAMERA_KEYS)]
    roles = vocabulary.find_roles(tuple(others))
    if all(name in arrays and flat_labels(arrays[name]).size == 1 for name in ("width", "height")):
        roles = {"width": "width", "height": "height"} | roles  # given once, they are no box's
    rows.labels = {role: for_each_row(arrays[name], name, leading) for role, name in roles.items()}
    rows.unread = [name for name in others if name not in roles.values()]
    return rows


def flat_labels(content: Any) -> np.ndarray:
    """An array, a list or one value, as a vector of numbers or text."""
    if _is_numeric(content):
        return np.asarray(content).ravel()
    if isinstance(content, np.ndarray):
        content = (content.astype(str) if content.dtype.kind == "M" else content).ravel().tolist()
    return objects([single_value(value) for value in (content if isinstance(content, list | tuple) else [content])])


def for_each_row(content: Any, name: str, leading: tuple[int, ...]) -> np.ndarray:
    """A value given once, for each frame or for each person, with a row for each person."""
    values, count = flat_labels(content), int(np.prod(leading))
    if len(values) not in (1, count, *leading[:1]):
        raise InputError(f"{name} has {len(values)} values; expected the shape {leading}")
    return values.repeat(count // len(values))


def _is_numeric(content: Any) -> bool:
    return isinstance(content, np.ndarray) and content.dtype.kind in "fiub"


def _with_a_row_each(whole: np.ndarray, name: str) -> tuple[np.ndarray, tuple[int, ...]]:
    """The values of `Rows`, and the axes that its rows came from."""
    if not whole.size:
        raise InputError("it holds no people")
    values = whole.squeeze()
    if axes := _axes_if_frames_are_last(values):
        raise InputError(
            f"{name} has shape {whole.shape}, with its frames last; expected (frames, points, values), "
            f"as from array.squeeze().transpose{axes}"
        )
    if values.ndim >= 2 and values.shape[-2] <= 4 and MAX_VALUES < values.shape[-1] < MIN_RUN:
        values = values.swapaxes(-1, -2)  # all the x, and then all the y
    lists_all_points = values.ndim == 2 and values.shape[1] <= MAX_VALUES and len(values) > MAX_POINTS
    is_run = values.ndim >= 1 and values.shape[-1] >= MIN_RUN
    has_points = values.ndim >= 2 and values.shape[-1] <= MAX_VALUES < values.shape[-2] <= MAX_POINTS
    leading = values.shape[:-2] if has_points else values.shape[:-1]
    if not (lists_all_points or is_run or has_points) or len(leading) > 3:
        raise InputError(f"{name} has shape {whole.shape}; expected (frames, points, 2), with 3 if there are scores")
    return values.reshape(-1, *values.shape[len(leading) :]), leading


def _axes_if_frames_are_last(values: np.ndarray) -> tuple[int, int, int] | None:
    """MATLAB users often put frames last, where they would pass for a run of numbers but for changing so little."""
    if values.ndim != 3 or values.shape[2] <= MAX_VALUES:
        return None
    for axes in ((2, 1, 0), (2, 0, 1)):
        clip = values.transpose(axes)[:MAX_POINTS]
        holds_points = clip.shape[1] in _POINT_COUNTS and clip.shape[2] <= MAX_VALUES
        if holds_points and _usual_step(clip[..., :2], axis=0) < _usual_step(clip[..., :2], axis=1) / 2:
            return axes
    return None


def _usual_step(points: np.ndarray, axis: int) -> float:
    """From one point to the next along this axis, leaving out those that are missing. NaN if there is no step."""
    steps = abs(np.diff(np.where(np.isfinite(points), points, np.nan), axis=axis))
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else np.nan


def _score_key(arrays: dict[str, Any], key: str, values: np.ndarray) -> str | None:
    """An array with a value for each point is their scores if it is named so, or if it lies from 0 to 1."""
    others = [name for name in arrays if name != key and name not in _CAMERA_KEYS and _is_numeric(arrays[name])]
    widths = [values.shape[-1]] if values.shape[-1] < MIN_RUN else [2, 3]  # of a point
    sizes = [values.size // width for width in widths if values.shape[-1] % width == 0]
    for name in ("scores", "keypoint_scores"):
        if name in others and arrays[name].size not in (*sizes, len(values)):
            raise InputError(f"{name} has shape {arrays[name].shape}; expected {arrays[key].shape[:-1]}")
    fitting = [name for name in others if arrays[name].size in sizes]
    named = [name for name in fitting if vocabulary.is_score(name) or name == "valid"]
    fractions = [name for name in fitting if ((arrays[name] > 0) & (arrays[name] < 1)).mean() > 0.5]
    return vocabulary.best_of(named) if named else next(iter(fractions), None)
