"""A skeleton that is posed by rotations alone, as animation tools want it.

The axes are theirs too: y is up. At rest a body stands in a T, facing +z, with its left towards +x.

Where several bones leave one joint, each needs a node of its own to turn by, which is called a helper. No node may
sit on its parent, since tools drop a bone of no length. So helpers hang beside that joint's node, from the same
parent; at the root, which has none, they begin a little way along their bones.
"""

from dataclasses import dataclass

import numpy as np

from graformer_deploy.motion.angles import named_joints, palm_axes, pelvis_axes
from graformer_deploy.motion.feet import soles_of
from graformer_deploy.motion.twist import hinge_twist, twist_about, within_speed
from graformer_deploy.motion.vectors import angle_between, turned, unit
from graformer_deploy.pose.skeleton import H36M17, Skeleton

_X, _Y, _Z = np.eye(3)
# How far along its bone a root's helper begins. The further, the less exact is a joint that moves against the root.
_RIGID_ROOT_SHARE, _LOOSE_ROOT_SHARE = 0.15, 0.02


@dataclass(frozen=True)
class Node:
    joint: int
    """The joint that it sits on, or for a helper, the one that it aims at."""
    parent: int | None  # a place in the list of nodes
    offset_m: np.ndarray  # from its parent, at rest
    rotation: np.ndarray  # (N, 3, 3), in the world
    helper: bool = False


def build_rig(poses: np.ndarray, fps: float, skeleton: Skeleton) -> list[Node]:
    """The nodes, depth first, that put the joints where poses (N, J, 3) with constant bones have them."""
    rig = _Rig(poses, fps, skeleton)
    rig.add_root()
    return rig.nodes


class _Rig:
    """Places and directions are (3, N)."""

    def __init__(self, poses: np.ndarray, fps: float, skeleton: Skeleton) -> None:
        self.nodes: list[Node] = []
        self._fps, self._skeleton, self._names = fps, skeleton, skeleton.joint_names
        self._at = named_joints(poses, skeleton)
        self._has_rigid_root = skeleton.extends_body or skeleton.is_hand
        self._heel_of = {toe: heel for heel, toe in soles_of(skeleton)}

    def add_root(self) -> None:
        place, rotation, children = self._place(0), self._root_rotation(), self._children(0)
        if len(children) == 1:
            self._add_bone(0, children[0], None, np.zeros(3), place, rotation)
            return
        self.nodes.append(Node(0, None, np.zeros(3), rotation))
        share = _RIGID_ROOT_SHARE if self._has_rigid_root else _LOOSE_ROOT_SHARE
        for child in children:
            offset_m = share * np.median(_unturned(rotation, self._place(child) - place), axis=1)
            self._add_bone(0, child, 0, offset_m, place + (rotation @ offset_m).T, rotation, helper=True)

    def _add(self, joint: int, parent: int, offset_m: np.ndarray, place: np.ndarray, inherited: np.ndarray) -> None:
        """A joint that is not the root, and all below it."""
        children = self._children(joint)
        if len(children) == 1:
            self._add_bone(joint, children[0], parent, offset_m, place, inherited)
            return
        self.nodes.append(Node(joint, parent, offset_m, inherited))
        for child in children:
            self._add_bone(joint, child, parent, offset_m, place, inherited, helper=True)

    def _add_bone(
        self,
        joint: int,
        child: int,
        parent: int | None,
        offset_m: np.ndarray,
        place: np.ndarray,
        inherited: np.ndarray,
        helper: bool = False,
    ) -> None:
        """A node here that aims at the child, by the least turn from the inherited rotation; then the child."""
        bone = self._place(child) - place
        direction = unit(_unturned(inherited, bone))
        resting = self._rest_direction(joint, child, direction, unit(offset_m))
        swing = _swing(resting, direction)
        twist = within_speed(self._wanted_twist(child, resting, inherited @ swing), resting, swing, self._fps)
        rotation = inherited @ swing @ twist_about(resting, twist)
        self.nodes.append(Node(child if helper else joint, parent, offset_m, rotation, helper))

        child_offset_m = resting * np.median(np.linalg.norm(bone, axis=0))
        # A limb swings from the pelvis or the chest itself, so that a shrug does not twist it.
        passed_on = inherited if helper and self._names[child].endswith(("_hip", "_shoulder")) else rotation
        self._add(child, len(self.nodes) - 1, child_offset_m, place + (rotation @ child_offset_m).T, passed_on)

    def _place(self, joint: int) -> np.ndarray:
        return self._at[self._names[joint]]

    def _children(self, joint: int) -> list[int]:
        """A foot is one bone, to its toe."""
        heels = self._heel_of.values()
        return [child for child, parent in self._skeleton.bones if parent == joint and child not in heels]

    def _root_rotation(self) -> np.ndarray:
        """The turn of the pelvis or the palm, from its bones."""
        unturned = np.broadcast_to(np.eye(3), (self._place(0).shape[1], 3, 3))
        if not self._has_rigid_root:
            return unturned
        rotation = (palm_axes if self._skeleton.is_hand else pelvis_axes)(self._at).T
        is_defined = np.linalg.det(rotation) > 0.999  # not where the bones are in one line
        return np.where(is_defined[:, None, None], rotation, unturned)

    def _rest_direction(self, joint: int, child: int, directions: np.ndarray, came_along: np.ndarray) -> np.ndarray:
        """Where a bone points at rest. `directions` are where it does point, in its parent's axes."""
        if child in self._heel_of:  # with the sole flat
            toe = self._place(child)
            slope = np.median(angle_between(toe - self._place(joint), toe - self._place(self._heel_of[child])))
            return np.cos(slope) * _Z - np.sin(slope) * _Y
        if self._skeleton.extends_body and self._names[child] in H36M17.joint_names:
            side, _, part = self._names[child].partition("_")
            return -_Y if part in ("knee", "ankle") else {"left": _X, "right": -_X}.get(side, _Y)
        is_finger = self._skeleton.is_hand and joint != 0
        direction = came_along if is_finger else directions.mean(axis=1)
        return unit(direction) if np.linalg.norm(direction) > 1e-3 else _Y

    def _wanted_twist(self, child: int, resting: np.ndarray, swung: np.ndarray) -> np.ndarray:
        """The angle (N,) about the bone to this child that the joints beyond it show."""
        name = self._names[child] if self._skeleton.extends_body else ""
        if name == "thorax":
            x, _, z = _unturned(swung, self._at["left_shoulder"] - self._at["right_shoulder"])
            return np.arctan2(-z, x)
        side, _, part = name.partition("_")
        if name in H36M17.joint_names and part in ("knee", "elbow"):
            lower = self._at[f"{side}_{'ankle' if part == 'knee' else 'wrist'}"] - self._place(child)
            return hinge_twist(part, resting, _unturned(swung, lower))
        return np.zeros(len(swung))


def _unturned(rotation: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Vectors (3, N) in the axes that rotations (N, 3, 3) lead to."""
    return np.einsum("nwl,wn->ln", rotation, vectors)


def _swing(start: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The least rotations (N, 3, 3) from a unit vector to others (3, N)."""
    sideways = np.cross(start, np.eye(3)[np.abs(start).argmin()])
    is_opposite = start @ ends < 1e-11 - 1
    ends = np.where(is_opposite, unit(1e-5 * sideways - start)[:, None], ends)  # any way round will do
    return turned(np.eye(3)[..., None], start[:, None, None], ends[:, None]).transpose(2, 0, 1)
