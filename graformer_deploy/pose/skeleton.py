"""The joints that a model takes and gives, and the graph that links them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graformer_deploy.errors import InputError

MAX_JOINTS = 256
FOOT_JOINTS = ("right_heel", "right_toe", "left_heel", "left_toe")


@dataclass(frozen=True)
class Skeleton:
    """A connected graph of named joints. Joint 0 is the root."""

    name: str
    joint_names: tuple[str, ...]
    edges: tuple[tuple[int, int], ...]

    def __post_init__(self) -> None:
        if not 2 <= self.joints <= MAX_JOINTS or len(set(self.joint_names)) != self.joints:
            raise InputError(f"a skeleton needs 2 to {MAX_JOINTS} distinct joint names, got {self.joints} names")
        for a, b in self.edges:
            if a == b or not (0 <= a < self.joints and 0 <= b < self.joints):
                raise InputError(f"edge {a}-{b} must link two different joints from 0 to {self.joints - 1}")
        if loose := set(range(1, self.joints)) - {joint for joint, _ in self.bones}:
            root, lost = self.joint_names[0], self.joint_names[min(loose)]
            raise InputError(f"no bones lead from {root} to {lost}; a skeleton must be connected")

    @property
    def joints(self) -> int:
        return len(self.joint_names)

    @property
    def is_body(self) -> bool:
        return self.name in ("body16", "h36m17", "body20")

    @property
    def has_body(self) -> bool:
        """Whether it is a body: a built-in one, or a user's own that adds joints to `body16`'s, alike on both sides."""
        names = self.joint_names
        if names[0] != "pelvis" or not set(BODY16.joint_names) <= set(names):
            return False
        sided = [joint for joint, name in enumerate(names) if name.startswith(("left_", "right_"))]
        return all(self.mirror[joint] != joint for joint in sided)

    @property
    def extends_body(self) -> bool:
        """Whether it begins with a built-in body's joints and bones, so that its anatomy is known that far."""
        return any(
            self.joint_names[: body.joints] == body.joint_names and self.edges[: len(body.edges)] == body.edges
            for body in (BODY16, H36M17)
        )

    @property
    def is_hand(self) -> bool:
        return self.name == "hand21"

    @cached_property
    def bones(self) -> tuple[tuple[int, int], ...]:
        """(joint, parent) for every joint but the root, each after its parent."""
        links = self.adjacency()
        reached, bones = [0], []
        for parent in reached:
            for joint in np.flatnonzero(links[parent]).tolist():
                if joint not in reached:
                    reached.append(joint)
                    bones.append((joint, parent))
        return tuple(bones)

    @cached_property
    def mirror(self) -> tuple[int, ...]:
        """Each joint's twin on the other side, by the prefixes `left_` and `right_`; itself where it has none."""
        index = {name: joint for joint, name in enumerate(self.joint_names)}
        other = {"left": "right", "right": "left"}
        parts = (name.partition("_") for name in self.joint_names)
        return tuple(index.get(f"{other.get(side)}_{rest}", joint) for joint, (side, _, rest) in enumerate(parts))

    def adjacency(self) -> np.ndarray:
        """The symmetric (J, J) matrix of edges, without self-loops."""
        links = np.zeros((self.joints, self.joints))
        for a, b in self.edges:
            links[a, b] = links[b, a] = 1.0
        return links


def _tree(name: str, joint_names: list[str], parents: list[int]) -> Skeleton:
    return Skeleton(name, tuple(joint_names), tuple((parent, joint) for joint, parent in enumerate(parents, 1)))


_LEGS = [f"{side}_{part}" for side in ("right", "left") for part in ("hip", "knee", "ankle")]
_ARMS = [f"{side}_{part}" for side in ("left", "right") for part in ("shoulder", "elbow", "wrist")]
_FINGERS = [f"{finger}_{n}" for finger in ("thumb", "index", "middle", "ring", "little") for n in (1, 2, 3, 4)]

BODY16 = _tree(
    "body16",
    ["pelvis", *_LEGS, "spine", "thorax", "head", *_ARMS],
    [0, 1, 2, 0, 4, 5, 0, 7, 8, 8, 10, 11, 8, 13, 14],
)
H36M17 = _tree(
    "h36m17",
    ["pelvis", *_LEGS, "spine", "thorax", "neck_nose", "head", *_ARMS],
    [0, 1, 2, 0, 4, 5, 0, 7, 8, 9, 8, 11, 12, 8, 14, 15],
)
BODY20 = Skeleton("body20", (*BODY16.joint_names, *FOOT_JOINTS), (*BODY16.edges, (3, 16), (3, 17), (6, 18), (6, 19)))
HAND21 = _tree("hand21", ["wrist", *_FINGERS], [0 if joint % 4 == 0 else joint for joint in range(20)])
SKELETONS = {skeleton.name: skeleton for skeleton in (BODY16, H36M17, BODY20, HAND21)}


def parse_skeleton(text: str) -> Skeleton:
    """A built-in skeleton by name, or a user's own from an edge list such as `0-1,1-2,0-3`."""
    if text in SKELETONS:
        return SKELETONS[text]
    try:
        edges = tuple((int(a), int(b)) for a, b in (edge.split("-") for edge in text.split(",")))
    except ValueError:
        raise InputError(f"skeleton {text!r} is none of {', '.join(SKELETONS)}, nor edges like 0-1,1-2") from None
    joints = max(map(max, edges)) + 1
    if joints > MAX_JOINTS:
        raise InputError(f"the edges name joint {joints - 1}; a skeleton has at most {MAX_JOINTS} joints")
    return Skeleton("custom", tuple(f"joint_{joint}" for joint in range(joints)), edges)


def named_skeleton(name: str, bones: Sequence[tuple[str, str]], extends: str | None = None) -> Skeleton:
    """A user's own skeleton.

    Args:
        name: What its own joint order is called, as a layout.
        bones: Pairs of joint names. Joints are numbered as they first appear, and the first is the root.
        extends: A built-in skeleton whose joints and bones come before these.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", name) or name in SKELETONS:
        raise InputError(f"the skeleton is named {name!r}; expected a lower-case word that no built-in one has")
    if extends is not None and extends not in SKELETONS:
        raise InputError(f"the skeleton extends {extends!r}; expected one of: {', '.join(SKELETONS)}")
    inherited_names = SKELETONS[extends].joint_names if extends else ()
    inherited_edges = SKELETONS[extends].edges if extends else ()
    names = tuple(dict.fromkeys([*inherited_names, *(joint for bone in bones for joint in bone)]))
    edges = tuple((names.index(first), names.index(second)) for first, second in bones)
    return Skeleton(name, names, inherited_edges + edges)


def skeleton_with(joints: int) -> Skeleton | None:
    """The skeleton that this many unnamed joints are taken for. 20 could as well be a Kinect's, so they need a name."""
    return next((skeleton for skeleton in (BODY16, H36M17, HAND21) if skeleton.joints == joints), None)
