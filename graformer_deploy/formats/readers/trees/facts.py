"""What the records of a tree say beside the points: frames, times, ids, the image's size, scores, the points' names."""

from functools import lru_cache
from typing import Any

from graformer_deploy.formats.readers.labels import LISTS, Labels, objects, single_value
from graformer_deploy.formats.readers.vocabulary import find_roles, is_score, words_of

Facts = dict[str, list[Any]]
"""By role, what each record has under that role's key. The role `scores` holds those that stand beside the points."""

_SIZE_KEYS = {"imagesize", "imgsize", "framesize", "videosize", "resolution", "dimensions"}  # width first
_SHAPE_KEYS = {"imageshape", "imgshape", "origshape", "originalshape", "frameshape"}  # height first
_SUMMARY_WORDS = {"meta", "metadata", "info", "video", "image", "header", "dimensions", "resolution", "size"}
_NAMES_KEYS = {"keypointid2name", "keypointnames", "jointnames", "landmarknames", "pointnames", "bodyparts"}
_CONTAINERS = (dict, *LISTS)


def facts_in(records: list[dict], keys: tuple[Any, ...], is_summary: bool = False) -> tuple[Facts, list[str]]:
    """The facts under these keys, and the keys that gave them."""
    examples = {key: _first(records, key) for key in keys if isinstance(key, str)}
    roles = find_roles(tuple(examples)) | _plain_size(records, examples)
    facts: Facts = {}
    used = []
    for key, example in examples.items():
        if key in ("label", "type") and isinstance(example, str) and example.lower() in ("left", "right"):
            roles.setdefault("side", key)
        elif not isinstance(example, _CONTAINERS):
            continue
        elif is_score(key):  # one number would be the whole person's score
            roles["scores"] = max(roles.get("scores", key), key, key=_score_rank)
        elif isinstance(example, dict) and _SUMMARY_WORDS & set(words_of(key)) and not is_summary:
            inner = [value if isinstance(value := record.get(key), dict) else {} for record in records]
            summary = facts_in(inner, tuple(example), is_summary=True)[0]  # `"video_info": {"fps": 30, "width": 1920}`
            facts |= {role: summary[role] for role in ("fps", "width", "height") if role in summary}
            used.append(key)
        elif isinstance(example, LISTS) and _spelling(key) in _SIZE_KEYS | _SHAPE_KEYS and len(example) in (2, 3):
            pairs = [pair if isinstance(pair := r.get(key), LISTS) and len(pair) > 1 else [None] * 2 for r in records]
            for place, role in enumerate(("width", "height") if _spelling(key) in _SIZE_KEYS else ("height", "width")):
                facts[role] = [pair[place] for pair in pairs]
            used.append(key)
    for role, key in roles.items():
        if examples[key] is not None and (role in ("side", "scores") or not isinstance(examples[key], dict)):
            facts[role] = [record.get(key) for record in records]
            used.append(key)
    return facts, used


def as_labels(facts: Facts) -> Labels:
    def plain(values: list[Any]) -> list[Any]:
        kinds = set(map(type, values))
        is_plain = kinds <= {str, type(None)} or (kinds <= {int, float} and max(map(abs, values)) < 1e300)
        return values if is_plain else list(map(single_value, values))

    return {role: objects(plain(values)) for role, values in facts.items() if role != "scores"}


def outermost_labels(tree: Any) -> Labels:
    """What a tree's first record says, as one row: for a single frame, its number and time."""
    while isinstance(tree, list) and tree:
        tree = tree[0]
    return as_labels(facts_in([tree], tuple(tree))[0]) if isinstance(tree, dict) else {}


def point_names_in(record: dict, keys: tuple[Any, ...], depth: int = 3) -> tuple[str, tuple[str, ...]] | None:
    """The key under which the record, or a summary in it, names the points, and those names."""
    for key in keys:
        value = record.get(key)
        if isinstance(value, _CONTAINERS) and len(value) and _spelling(str(key)) in _NAMES_KEYS:
            if isinstance(value, dict):
                value = [value[number] for number in sorted(value, key=lambda number: str(number).zfill(9))]
            return key, tuple(map(str, value))
        if isinstance(value, dict) and depth and (inner := point_names_in(value, tuple(value), depth - 1)):
            return key, inner[1]
    return None


@lru_cache(256)
def _spelling(key: str) -> str:
    return "".join(words_of(key))


def _score_rank(key: str) -> tuple[bool, int]:
    """`keypoint_scores` comes before `scores`."""
    return "presence" not in words_of(key), len(words_of(key))


def _first(records: list[dict], key: str) -> Any:
    """The first value under this key that holds anything."""
    for record in records:
        value = record.get(key)
        if value is not None and not (isinstance(value, _CONTAINERS) and not len(value)):
            return value
    return None


def _plain_size(records: list[dict], keys: dict[str, Any]) -> dict[str, str]:
    """A bare `width` and `height` are the image's if they never change and no corner makes a box of them."""
    for width, height in (("width", "height"), ("w", "h")):
        if width in keys and height in keys and not {"x", "left", "cx", "xmin"} & set(keys):
            sizes = {(str(record[width]), str(record.get(height))) for record in records if width in record}
            if len(sizes) == 1 and all(side.isdigit() for side in sizes.pop()):
                return {"width": width, "height": height}
    return {}
