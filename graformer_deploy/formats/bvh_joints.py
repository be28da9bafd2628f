"""Finding a skeleton's joints on a BVH rig, by the names that capture and animation tools give them."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.pose.synthetic.bodies import heel_of

END = "/end"
"""After a joint's name, its End Site."""

_SIDES = {"l": "left", "left": "left", "r": "right", "right": "right"}
_FILLERS = {"bip", "cc", "base", "def", "jnt", "joint", "bone", "mixamorig", "character"}

# The first word that a rig has wins: one with a `LeftArm` calls its collarbone `LeftShoulder`.
_WORDS = {
    "hip": ["upleg", "upperleg", "thigh", "femur", "hip", "leg"],
    "knee": ["knee", "lowerleg", "lowleg", "shin", "calf", "tibia", "leg"],
    "ankle": ["ankle", "foot"],
    "shoulder": ["upperarm", "uparm", "arm", "humerus", "shldr", "shoulder"],
    "elbow": ["elbow", "forearm", "lowerarm", "lowarm", "radius"],
    "wrist": ["wrist", "hand"],
}
# Rigs divide the back as they please, so these joints go by how far along it they are. The shoulders' level is 1.
_ALONG_THE_BACK = {"spine": 0.53, "thorax": 1.05, "neck_nose": 1.24, "head": 1.42}


@dataclass(frozen=True)
class Rig:
    """A BVH file's joints and End Sites, each after its parent."""

    names: list[str]
    parents: list[int]
    positions: np.ndarray  # (frames, nodes, 3), in the file's units and axes
    mapping: dict[str, str | list[str]]
    """The user's own choice of node, or of nodes to take the mean of, for a joint."""

    def place(self, joint: str) -> np.ndarray | None:
        """Where a joint is in each frame, (frames, 3). None if the rig does not show."""
        if joint in self.mapping:
            return self.positions[:, self._mapped(joint)].mean(axis=1)
        if joint == "pelvis" and (middle := self.between("hip")) is not None:
            return middle
        if joint in _ALONG_THE_BACK and (place := self._along_the_back(_ALONG_THE_BACK[joint])) is not None:
            return place
        if (node := self.node(joint)) is not None:
            return self.positions[:, node]
        side, part = side_and_part(joint)
        if part == "heel":  # few rigs have one
            leg = [place for other in ("knee", "ankle", "toe") if (place := self.place(f"{side}_{other}")) is not None]
            return heel_of(*leg) if len(leg) == 3 else None
        return None

    def between(self, part: str) -> np.ndarray | None:
        """Midway between the left and the right one."""
        left, right = self.place(f"left_{part}"), self.place(f"right_{part}")
        return None if left is None or right is None else (left + right) / 2

    def node(self, joint: str) -> int | None:
        """The node that stands for a joint."""
        if joint in self.mapping:
            return self._mapped(joint)[0]
        side, part = side_and_part(joint)
        if part in ("bigtoe", "toe") and (ankle := self.node(f"{side}_ankle")) is not None:
            return self._tip_of(ankle)
        for word in _WORDS.get(part, [part]):
            if (side, word) in self._by_part:
                return self._by_part[side, word]
        return None

    @cached_property
    def _by_part(self) -> dict[tuple[str, str], int]:
        """Where two nodes read alike, the one nearer the root."""
        return {side_and_part(name): node for node, name in reversed(list(enumerate(self.names)))}

    def _mapped(self, joint: str) -> list[int]:
        wanted = self.mapping[joint]
        names = [wanted] if isinstance(wanted, str) else wanted
        if not names or not set(names) <= set(self.names):
            raise InputError(f"{joint} is mapped to {wanted!r}, but its joints are {', '.join(self.names)}")
        return [self.names.index(name) for name in names]

    def _tip_of(self, node: int) -> int:
        """The node beyond this one that lies farthest from it."""
        beyond = [other for other in range(len(self.names)) if node in self._path_to(other)]
        reach = np.linalg.norm(self.positions[0, beyond] - self.positions[0, node], axis=1)
        return beyond[reach.argmax()]

    def _path_to(self, node: int) -> list[int]:
        path = [node]
        while path[0]:
            path.insert(0, self.parents[path[0]])
        return path

    def _along_the_back(self, share: float) -> np.ndarray | None:
        """A point on the line from the pelvis through the back and the neck to the top of the head."""
        pelvis, shoulders = self.between("hip"), self.between("shoulder")
        head = self.node("head") or self.node("neck")  # on some rigs the neck's last bone is the head
        if pelvis is None or shoulders is None or head is None:
            return None
        to_the_legs = self._path_to(self.node("left_hip") or 0)
        back = [node for node in self._path_to(self._tip_of(head)) if node not in to_the_legs]
        line = np.concatenate([pelvis[:, None], self.positions[:, back]], axis=1)
        # Distances from the pelvis are longest when the back is straight.
        distances = np.maximum.accumulate(np.linalg.norm(line - pelvis[:, None], axis=2).max(axis=0))
        shoulder_level = np.linalg.norm(shoulders - pelvis, axis=1).max()
        weights = [np.interp(share * shoulder_level, distances, one_point) for one_point in np.eye(len(distances))]
        return np.array(weights) @ line


def side_and_part(name: str) -> tuple[str, str]:
    """`mixamorig:LeftUpLeg`, `Bip01_L_UpLeg` and `upleg.L` all as ("left", "upleg"). The side may be empty."""
    bare = re.sub(r"^(l|r)(?=(femur|tibia|foot|humerus|radius|wrist|hand)$)", r"\1_", name.rpartition(":")[2])
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]+", bare)]
    sides = [n for n, word in enumerate(words) if word in _SIDES]
    if not sides:
        return "", "".join(word for word in words if word not in _FILLERS).lstrip("0123456789")
    at = sides[0]
    part = words[at + 1 :] or words[:at]  # what comes before a leading side names the character
    return _SIDES[words[at]], "".join(word for word in part if word not in _FILLERS)
