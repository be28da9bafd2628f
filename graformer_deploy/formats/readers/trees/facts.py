"""What the records of a tree say beside the points: frames, times, ids, the image's size, scores, the points' names."""

from typing import Any

import numpy as np

from graformer_deploy.formats.readers.labels import Labels, objects
from graformer_deploy.formats.readers.trees.poses import LISTS
from graformer_deploy.formats.readers.vocabulary import find_roles, is_score, words_of

_SIZE_KEYS = {"imagesize", "imgsize", "framesize", "videosize", "resolution", "dimensions"}  # width first
_SHAPE_KEYS = {"imageshape", "imgshape", "origshape", "originalshape", "frameshape"}  # height first
_SUMMARY_WORDS = {"meta", "metadata", "info", "video", "image", "header", "dimensions", "resolution", "size"}
_NAMES_KEYS = {"keypointid2name", "keypointnames", "jointnames", "landmarknames", "pointnames", "bodyparts"}


def labels_in(records: list[dict], keys: list[Any]) -> tuple[Labels, list[str]]:
    """The labels under these keys, with a row for each record, and the keys that gave them."""
    keys = [key for key in keys if isinstance(key, str)]
    labels: Labels = {}
    used = []
    for key in keys:  # a summary such as `"video_info": {"fps": 30, "width": 1920}`
        if _SUMMARY_WORDS & set(words_of(key)) and isinstance(summary := _first(records, key), dict):
            inner = [value if isinstance(value := record.get(key), dict) else {} for record in records]
            facts = labels_in(inner, list(summary))[0]
            labels |= {role: facts[role] for role in ("fps", "width", "height") if role in facts}
            used.append(key)
    roles = find_roles(keys) | _plain_size(records, keys)
    for key in ("label", "type"):
        if key in keys and _is_side(_first(records, key)):
            roles.setdefault("side", key)
    for role, key in roles.items():
        example = _first(records, key)
        if example is not None and (role == "side" or not isinstance(example, dict)):
            labels[role] = objects([record.get(key) for record in records])
            used.append(key)
    for key in keys:
        spelling, pair = "".join(words_of(key)), _first(records, key)
        if spelling in _SIZE_KEYS | _SHAPE_KEYS and isinstance(pair, LISTS) and len(pair) in (2, 3):
            for place, role in enumerate(("width", "height") if spelling in _SIZE_KEYS else ("height", "width")):
                labels[role] = objects([record[key][place] if key in record else None for record in records])
            used.append(key)
    return labels, used


def outermost_labels(tree: Any) -> Labels:
    """What a tree's first record says, as one row: for a single frame, its number and time."""
    while isinstance(tree, list) and tree:
        tree = tree[0]
    labels = labels_in([tree], list(tree))[0] if isinstance(tree, dict) else {}
    return {role: single_values(values) for role, values in labels.items()}


def _first(records: list[dict], key: str) -> Any:
    """The first value under this key that holds anything."""
    for record in records:
        value = record.get(key)
        is_empty = value is None or (isinstance(value, (dict, *LISTS)) and not len(value))
        if not is_empty:
            return value
    return None


def _is_side(value: Any) -> bool:
    return isinstance(value, str) and value.lower() in ("left", "right")


def _plain_size(records: list[dict], keys: list[str]) -> dict[str, str]:
    """A bare `width` and `height` are the image's if they never change and no corner makes a box of them."""
    for width, height in (("width", "height"), ("w", "h")):
        if width in keys and height in keys and not {"x", "left", "cx", "xmin"} & set(keys):
            sizes = {(str(record[width]), str(record.get(height))) for record in records if width in record}
            if len(sizes) == 1 and all(side.isdigit() for side in sizes.pop()):
                return {"width": width, "height": height}
    return {}


def score_key(records: list[dict], keys: list[str]) -> str | None:
    """The key of the points' scores, where they are a list or a dict. One number is the whole person's score."""
    listed = [key for key in keys if is_score(key) and isinstance(_first(records, key), (dict, *LISTS))]
    return max(listed, key=lambda key: len(words_of(key)), default=None)  # `keypoint_scores` before `scores`


def point_names_in(record: dict, keys: list[str]) -> tuple[str, list[str]] | None:
    """The key under which the record, or a summary in it, names the points, and those names."""
    for key in keys:
        value = record.get(key)
        if "".join(words_of(key)) in _NAMES_KEYS and isinstance(value, (dict, *LISTS)) and len(value):
            names = [value[number] for number in sorted(value, key=int)] if isinstance(value, dict) else value
            return key, [str(name) for name in names]
        if isinstance(value, dict) and (inner := point_names_in(value, [str(name) for name in value])):
            return key, inner[1]
    return None


def single_values(values: np.ndarray) -> np.ndarray:
    """Labels without their wrapping: AlphaPose's `[[3.0]]`, or MediaPipe's `[{"category_name": "Left"}]`."""

    def single(value: Any) -> Any:
        if isinstance(value, LISTS):
            return single(value[0]) if len(value) else None
        if isinstance(value, dict):
            return next(filter(_is_side, value.values()), None)
        return value

    if set(map(type, values.tolist())) <= {int, float, str, type(None)}:
        return values
    return objects([single(value) for value in values])
