"""What the names of columns, keys and arrays mean. All readers share these words."""

import re
from functools import lru_cache
from typing import NamedTuple

from graformer_deploy.pose.names import is_known

# The spellings of each role, best first, without case or separators.
_ROLES = {
    "point": "landmarkname keypointname jointname pointname partname bodypart bodyparts landmark keypoint joint part "
    "point landmarkid landmarkindex landmarkidx landmarknumber keypointid keypointindex keypointidx jointid jointindex "
    "pointid partid kpid kp lmid name index idx id label",
    "part": "landmarktype type",
    "frame": "frame frameid frameidx frameindex framenumber framenum frameno framenr frames imageid imgid iter",
    "name": "imagename imgname framename filename imagepath imgpath imagefile imageurl filepath image img file path",
    "video": "video videoname videoid vidid videofile videopath clip clipname clipid framedir sequenceid "
    "trial camera cameraid",
    "time_s": "timesec timesecs timeseconds timestampsec timestampseconds tsec elapsedsec seconds sec",
    "time_ms": "timems timemsec timestampms timestampmsec frametimems timemillis milliseconds elapsedms tms ms",
    "time_us": "timeus timestampus",
    "time_ns": "timens timestampns",
    "time": "time timestamp times timestamps frametime datetime elapsed elapsedtime ts t",
    "track": "track trackid trackids trackingid person personid personids individual subject subjectid playerid "
    "humanid objectid personindex personidx poseid handid handindex idx",
    "id": "id ids",
    "side": "side handedness handednesses handlabel handtype handside hand",
    "width": "imagewidth framewidth imgwidth videowidth imgw imagew framew canvaswidth",
    "height": "imageheight frameheight imgheight videoheight imgh imageh frameh canvasheight",
    "fps": "fps framerate videofps datarate",
}
ROW_ROLES = tuple(role for role in _ROLES if role not in ("point", "part"))
"""The roles of what is said about a whole person or frame."""

_SCORES = {"score", "confidence", "conf", "visibility", "visible", "vis", "likelihood", "probability", "prob"}
_SCORES |= {"presence"}  # MediaPipe's other score, which is read only where there is no visibility
_SHORT_SCORES = {"c", "v", "s", "p"}
_GLUED_AXIS = re.compile(rf"(.+?)(x|y|z|{'|'.join(_SCORES)})")  # NOSEX
_ANY_POINT = {"landmark", "keypoint", "joint", "point", "kp", "kpt", "lm"}  # `landmark_x` is only an axis
_PIXELS = {"px", "pixel", "pixels", "abs"}
_FRACTIONS = {"norm", "normalized", "normalised", "rel", "xyn"}
_FILLERS = {"coord", "coords", "coordinate", "coordinates", "pos", "position", "2d"}
_NOT_A_PERSON = {"3d", "world", "face", "faces", "box", "boxes", "bbox", "bboxes", "angle", "angles", "velocity"}
_NOT_A_PERSON |= {"segmentation", "links", "edges", "connections", "categories", "meta", "metadata", "colors"}

# The words of keys that lead to 2D points.
_POINT_WORDS = "keypoint landmark joint pose point kp kpt lm skeleton body bodie hand xy xyn coord coordinate"
PEOPLE_WORDS = {"people", "persons", "instances", "humans", "hands", "bodies", "players", "subjects"}
FRAME_WORDS = {"frames", "sequence", "timeline"}
_CONTAINERS = {word + plural for word in _POINT_WORDS.split() for plural in ("", "s")} | PEOPLE_WORDS | FRAME_WORDS
_CONTAINERS |= {"annotations", "detections", "predictions", "results", "instance", "data"}
_MODIFIERS = {"left", "right", "multi", "key", "info", "list", "pred", "frame", "all"} | _PIXELS | _FRACTIONS | _FILLERS

AXES = ("x", "y", "z", "score")


class Coordinate(NamedTuple):
    point: str  # empty where the name is only the axis
    axis: str
    rank: int  # of two for the same value the higher is read: pixels before fractions, visibility before presence


@lru_cache(4096)
def words_of(name: str) -> tuple[str, ...]:
    """`leftEye_X2` as left, eye, x, 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return tuple(re.findall(r"(?<!\d)[23]d(?![a-z])|\d+|[^\W\d_]+", spaced))


@lru_cache(256)
def find_roles(names: tuple[str, ...], wanted: tuple[str, ...] = ROW_ROLES) -> dict[str, str]:
    """For each wanted role that one of the names has, the best such name. No name gets two roles."""
    free: dict[str, str] = {}
    for name in names:
        words = ["sec" if word == "s" else word for word in words_of(name)]  # `time_s` is not `times`
        free.setdefault("".join(words), name)
    roles = {}
    for role in wanted:
        if spelling := next((spelling for spelling in _ROLES[role].split() if spelling in free), None):
            roles[role] = free.pop(spelling)
    return roles


@lru_cache(4096)
def coordinate_of(name: str) -> Coordinate | None:
    """What a name such as `nose_x`, `X3`, `kp_x_3` or `NoseScore` holds; None if it is no part of a 2D point."""
    every_word = words_of(name)
    if not is_about_a_person(name):
        return None
    words = [word for word in every_word if word not in _PIXELS | _FRACTIONS | _FILLERS]
    if words and (glued := _GLUED_AXIS.fullmatch(words[-1])) and is_known(" ".join([*words[:-1], glued[1]])):
        words[-1:] = glued.groups()
    for axis, spellings in (("x", {"x"}), ("y", {"y"}), ("z", {"z"}), ("score", _SCORES), ("score", _SHORT_SCORES)):
        if places := [place for place, word in enumerate(words) if word in spellings]:
            del words[places[-1]]
            point = "_".join(words)
            rank = bool(_PIXELS & set(every_word)) - ("presence" in every_word)
            return Coordinate("" if point in _ANY_POINT else point, axis, rank)
    return None


@lru_cache(256)
def point_fields(names: tuple[str, ...]) -> dict[str, str]:
    """Which of one point's keys or columns hold its x, y, z and score, in that order."""
    own = [(coordinate, name) for name in names if (coordinate := coordinate_of(name)) and not coordinate.point]
    by_axis = {axis: [pair for pair in own if pair[0].axis == axis] for axis in AXES}
    return {axis: max(pairs, key=lambda pair: pair[0].rank)[1] for axis, pairs in by_axis.items() if pairs}


@lru_cache(4096)
def is_score(name: str) -> bool:
    return is_about_a_person(name) and any(
        word.removesuffix("s") in _SCORES or word in _SCORES for word in words_of(name)
    )


@lru_cache(4096)
def is_about_a_person(name: str) -> bool:
    """False for the names of 3D joints, faces, boxes and so on, whose numbers may look like 2D points."""
    return _is_title(name) or not _NOT_A_PERSON & set(words_of(name))


def _is_title(name: str) -> bool:
    """A file's name, or a long one, may have any word in it."""
    return len(words_of(name)) > 5 or re.search(r"\.(json|npy|jpe?g|png|mp4|avi|mov)$", name, re.IGNORECASE) is not None


@lru_cache(4096)
def leads_to_points(name: str) -> bool:
    """Whether this is a usual key for frames, people or their 2D points."""
    words = set(words_of(name))
    return bool(words & _CONTAINERS) and words <= _CONTAINERS | _MODIFIERS


@lru_cache(4096)
def side_of(name: str) -> str:
    """`left` or `right` if the name is that of one hand, such as `hand_left_keypoints_2d`; otherwise empty."""
    sides = {"left": "left", "lh": "left", "l": "left", "right": "right", "rh": "right", "r": "right"}
    return "" if _is_title(name) else next((sides[word] for word in words_of(name) if word in sides), "")


def parts_for_model(names: list[str], hands: bool) -> list[str]:
    """Of a person's parts, such as `pose`, `face` and `left_hand`, those that a hand model or a body model reads."""
    usable = [name for name in names if is_about_a_person(name)]
    fitting = [name for name in usable if hands == bool(side_of(name) or {"hand", "hands"} & set(words_of(name)))]
    return fitting or usable


def best_of(names: list[str]) -> str:
    """The name to read, where several lead to the same points."""
    return min(names, key=lambda name: bool({"data", "skeleton", "presence", *_FRACTIONS} & set(words_of(name))))
