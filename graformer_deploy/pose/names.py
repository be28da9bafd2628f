"""Telling which joints a file holds from the names it gives them."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import product

from graformer_deploy.errors import InputError
from graformer_deploy.pose.layouts import FILE_LAYOUTS, LAYOUTS
from graformer_deploy.pose.skeleton import HAND21

_SIDES = {"l": "left", "left": "left", "r": "right", "right": "right"}
_PARTS = "eye|ear|shoulder|elbow|wrist|hip|knee|ankle|foot"
_SYNONYMS = {
    **dict.fromkeys(["root", "hip", "hips"], "pelvis"),
    **dict.fromkeys(["neck_base", "nose_neck"], "neck_nose"),
    "torso": "spine",
    **dict.fromkeys(["top_head", "headtop"], "head_top"),
    **dict.fromkeys(["hand_root", "hand_wrist"], "wrist"),
}
_FINGERS = {"forefinger": "index", "pinky": "little"}
_KNUCKLES = {"thumb": ["cmc", "mcp", "ip", "tip"], "finger": ["mcp", "pip", "dip", "tip"]}
_FACE = {"nose", "left_eye", "right_eye", "left_ear", "right_ear"}
_SHOULDERS = {"left_shoulder", "right_shoulder"}
_KNOWN = {name for names in (LAYOUTS | FILE_LAYOUTS).values() for name in names} | {"left_little", "right_little"}
# Names that stand for another where a file lacks it. Human3.6M calls an ankle a foot.
_STAND_INS = {"left_ankle": "left_foot", "right_ankle": "right_foot", "neck_nose": "neck", "pelvis": "mid_hip"}


@lru_cache(4096)
def canonical(name: str) -> str:
    """`LShoulder`, `shoulder-left` and `LEFT_SHOULDER` all as `left_shoulder`; `INDEX_FINGER_TIP` as `index_4`."""
    name = re.sub(r"^\w*Landmark\.", "", name)  # MediaPipe's enums print as PoseLandmark.NOSE
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", name).lower()
    words = re.findall(r"[^\W_]+", re.sub(rf"^(l|r|left|right)(?=({_PARTS})$)", r"\1 ", spaced.strip()))
    side = [_SIDES[word] for word in words if word in _SIDES][:1]
    words = [_FINGERS.get(word, word) for word in words if word not in (*_SIDES, "finger")]
    if len(words) == 2 and words[1] in (knuckles := _KNUCKLES["thumb" if words[0] == "thumb" else "finger"]):
        words[1] = str(knuckles.index(words[1]) + 1)
    part = "_".join(words)
    if side and (part.startswith("hand_") or part in HAND21.joint_names[1:]):
        return f"{side[0]}_hand_{_SYNONYMS.get(part, part).removeprefix('hand_')}"
    return f"{side[0]}_{part}" if side else _SYNONYMS.get(part, part)


def is_known(name: str) -> bool:
    return canonical(name) in _KNOWN


def places_by_name(names: Sequence[str]) -> dict[str, int]:
    """Where each point is, under its canonical name and those that it can stand in for."""
    places = {canonical(name): place for place, name in enumerate(names)}
    for place, name in enumerate(names):
        if places[canonical(name)] != place and is_known(name):
            raise InputError(f"two of its points are {canonical(name)}, one of them named {name!r}")
    return {name: places[other] for name, other in _STAND_INS.items() if other in places} | places


def layout_of_names(names: Sequence[str], hands: bool, feet: bool = False) -> tuple[str, list[int | None]] | None:
    """A layout that these points can be put in, with the source of each of its points; None if there is none.

    Args:
        names: The points' names, in any usual spelling.
        hands: Whether hands are wanted, where the names are of a body and its hands.
        feet: Whether the layout is to have heels and toes.
    """
    places = places_by_name(names)

    def as_layout(layout: str) -> tuple[str, list[int | None]]:
        return layout, [places.get(name) for name in LAYOUTS[layout]]

    if hands and {"left_hand_index_1", "right_hand_index_1"} & set(places):
        return as_layout("wholebody133")
    named_toes = dict(places)
    for side, spelling in product(("left", "right"), ("foot_index", "toe", "big_toe")):  # the last is the best
        if (toe := named_toes.get(f"{side}_{spelling}")) is not None:
            places[f"{side}_toe"] = places[f"{side}_big_toe"] = toe
    for layout in ("hand21", "h36m17", "body16"):
        if set(LAYOUTS[layout]) <= set(places):
            return as_layout("body20" if feet and layout != "hand21" else layout)
    head = next((name for name in ("head", "forehead", "head_top") if name in places), None)
    if head and not _FACE & set(places):
        places["nose"] = places[head]
    has_every_limb = set(LAYOUTS["coco17"]) - _FACE <= set(places)
    # With only part of a body, an unknown left or right point might be one of the rest.
    doubtful = any(canonical(name).startswith(("left_", "right_")) and not is_known(name) for name in names)
    is_body = set(places) >= _SHOULDERS and (has_every_limb or not doubtful)
    return as_layout("halpe26" if feet else "coco17") if is_body else None
