"""Telling which joints a file holds from the names it gives them."""

import re
from collections.abc import Sequence

from graformer_deploy.errors import InputError
from graformer_deploy.pose.layouts import LAYOUTS
from graformer_deploy.pose.skeleton import HAND21

_SIDES = {"l": "left", "left": "left", "r": "right", "right": "right"}
_PARTS = "eye|ear|shoulder|elbow|wrist|hip|knee|ankle|foot"
_SYNONYMS = {
    **dict.fromkeys(["root", "hip", "hips"], "pelvis"),
    **dict.fromkeys(["neck_base", "nose_neck"], "neck_nose"),
    "torso": "spine",
    **dict.fromkeys(["hand_root", "hand_wrist"], "wrist"),
}
_FINGERS = {"forefinger": "index", "pinky": "little"}
_KNUCKLES = {"thumb": ["cmc", "mcp", "ip", "tip"], "finger": ["mcp", "pip", "dip", "tip"]}
_FACE = {"nose", "left_eye", "right_eye", "left_ear", "right_ear"}
_TORSO = {"left_shoulder", "right_shoulder"}


def canonical(name: str) -> str:
    """`LShoulder`, `shoulder-left` and `LEFT_SHOULDER` all as `left_shoulder`; `INDEX_FINGER_TIP` as `index_4`."""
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
    return any(canonical(name) in names for names in LAYOUTS.values())


def layout_of_names(names: Sequence[str], hands: bool) -> tuple[str, list[int | None]] | None:
    """A layout that these points can be put in, with the source of each of its points; None if there is none."""
    at = {canonical(name): n for n, name in enumerate(names)}
    if twins := [name for n, name in enumerate(names) if at[canonical(name)] != n and is_known(name)]:
        raise InputError(f"two of its points are {canonical(twins[0])}, one of them named {twins[0]!r}")
    for side in ("left", "right"):  # Human3.6M calls an ankle a foot
        if f"{side}_foot" in at:
            at.setdefault(f"{side}_ankle", at[f"{side}_foot"])
    if "neck" in at:
        at.setdefault("neck_nose", at["neck"])

    def as_layout(layout: str) -> tuple[str, list[int | None]]:
        return layout, [at.get(name) for name in LAYOUTS[layout]]

    if hands and {"left_hand_wrist", "right_hand_wrist"} & set(at):
        return as_layout("wholebody133")
    for layout in ("hand21", "h36m17", "body16"):
        if set(LAYOUTS[layout]) <= set(at):
            return as_layout(layout)
    if not _FACE & set(at) and (head := next((name for name in ("head", "forehead", "head_top") if name in at), None)):
        at["nose"] = at[head]
    known = set(LAYOUTS["coco17"]) & set(at)
    strangers = len(names) - len(known)
    # With only part of COCO's body, the rest of the names might be its other joints under words we do not know.
    whole = set(LAYOUTS["coco17"]) - _FACE <= known or (strangers <= 2 and len(known - _FACE) >= 6)
    return as_layout("coco17") if known >= _TORSO and whole else None
