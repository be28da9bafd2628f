"""A skeleton that is posed by rotations alone, as animation tools want it.

The axes are theirs too: y is up. At rest a body stands in a T, facing +z, with its left towards +x.
"""

from dataclasses import dataclass

import numpy as np

from graformer_deploy.motion.angles import Joints, chest_axes, named_joints, palm_axes, pelvis_axes
from graformer_deploy.motion.vectors import angle_between, ramp, unit
from graformer_deploy.pose.skeleton import H36M17, Skeleton

_X, _Y, _Z = np.eye(3)
_BENDS_TOWARDS = {"knee": -_Z, "elbow": _Z}
_CLEAR_BEND = np.radians([10, 30])  # a straighter limb does not show which way its hinge faces
_POSSIBLE_TWIST = np.radians([130, 180])


@dataclass(frozen=True)
class Node:
    joint: int
    """The joint that it sits on, or for a helper, the one that it aims at."""
    parent: int | None  # a place in the list of nodes
    offset_m: np.ndarray  # from its parent, at rest
    rotation: np.ndarray  # (N, 3, 3), in the world
    helper: bool = False
    """Where several bones leave one joint, each has a helper there, so that it can turn by itself."""


def build_rig(poses: np.ndarray, skeleton: Skeleton) -> list[Node]:
    """The nodes, each after its parent, that put the joints where poses (N, J, 3) with constant bones have them."""
    names, at = skeleton.joint_names, named_joints(poses, skeleton)
    nodes: list[Node] = []

    def children_of(joint: int) -> list[int]:
        return [child for child, parent in skeleton.bones if parent == joint]

    def aim(joint: int, child: int, rotation: np.ndarray, came_along: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The child's offset at rest, and the rotation nearest to this one that reaches it."""
        bone = at[names[child]] - at[names[joint]]
        direction = unit(bone).T
        resting = _rest_direction(skeleton, joint, child, _unturned(rotation, direction), came_along)
        rotation = _swing(rotation @ resting, direction) @ rotation
        if (bends_towards := _BENDS_TOWARDS.get(names[child].partition("_")[2])) is not None and skeleton.extends_body:
            lower = at[names[children_of(child)[0]]] - at[names[child]]
            rotation = rotation @ _hinge_twist(resting, bends_towards, _unturned(rotation, lower.T))
        return resting * np.median(np.linalg.norm(bone, axis=0)), rotation

    def add(joint: int, parent: int | None, offset_m: np.ndarray, rotation: np.ndarray) -> None:
        children, own = children_of(joint), len(nodes)
        if len(children) == 1:
            child_offset_m, rotation = aim(joint, children[0], rotation, unit(offset_m))
            nodes.append(Node(joint, parent, offset_m, rotation))
            add(children[0], own, child_offset_m, rotation)
            return
        rotation = _branch_rotation(skeleton, names[joint], at, rotation)
        nodes.append(Node(joint, parent, offset_m, rotation))
        for child in children:
            child_offset_m, aimed = aim(joint, child, rotation, unit(offset_m))
            nodes.append(Node(child, own, np.zeros(3), aimed, helper=True))
            add(child, len(nodes) - 1, child_offset_m, aimed if _follows_helper(names[child]) else rotation)

    add(0, None, np.zeros(3), np.broadcast_to(np.eye(3), (len(poses), 3, 3)))
    return nodes


def _follows_helper(name: str) -> bool:
    """A limb swings from the pelvis or the chest itself, so that a shrug does not twist it."""
    return not name.endswith(("_hip", "_shoulder"))


def _branch_rotation(skeleton: Skeleton, name: str, at: Joints, inherited: np.ndarray) -> np.ndarray:
    """The turn of the pelvis, the chest or the palm, from its bones. Other joints turn with their parents."""
    axes_by_joint = {"pelvis": pelvis_axes, "thorax": chest_axes} if skeleton.extends_body else {}
    axes_by_joint |= {"wrist": palm_axes} if skeleton.is_hand else {}
    if name not in axes_by_joint:
        return inherited
    rotation = axes_by_joint[name](at).T
    defined = np.linalg.det(rotation) > 0.999  # not where the bones are in one line
    return np.where(defined[:, None, None], rotation, inherited)


def _rest_direction(
    skeleton: Skeleton, joint: int, child: int, directions: np.ndarray, came_along: np.ndarray
) -> np.ndarray:
    """Where a bone points at rest. `directions` (N, 3) are where it does point, in its parent's axes."""
    if skeleton.extends_body and skeleton.joint_names[child] in H36M17.joint_names:
        side, _, part = skeleton.joint_names[child].partition("_")
        return -_Y if part in ("knee", "ankle") else {"left": _X, "right": -_X}.get(side, _Y)
    straight_finger = skeleton.is_hand and joint != 0
    direction = came_along if straight_finger else directions.mean(axis=0)
    return unit(direction) if np.linalg.norm(direction) > 1e-3 else _Y


def _unturned(rotation: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Vectors (N, 3) in the axes that rotations (N, 3, 3) lead to."""
    return np.einsum("nwl,nw->nl", rotation, vectors)


def _swing(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The least rotations (N, 3, 3) from unit vectors (N, 3) to others: a mirror across each, and across the middle."""
    halfway = start + end
    opposite = np.linalg.norm(halfway, axis=1) < 1e-4
    halfway[opposite] = np.cross(start[opposite], np.eye(3)[np.abs(start[opposite]).argmin(axis=1)])
    return _mirror(unit(halfway.T).T) @ _mirror(start)


def _mirror(normals: np.ndarray) -> np.ndarray:
    return np.eye(3) - 2 * normals[:, :, None] * normals[:, None, :]


def _hinge_twist(along: np.ndarray, bends_towards: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """Turns (N, 3, 3) about a thigh or an upper arm that make its knee or elbow a hinge, as far as the bend shows."""
    sideways = np.cross(along, bends_towards)
    twist = np.arctan2(lower @ sideways, lower @ bends_towards)
    twist *= ramp(angle_between(along[:, None], lower.T), *_CLEAR_BEND) * (1 - ramp(np.abs(twist), *_POSSIBLE_TWIST))
    halfway = np.outer(np.cos(twist / 2), bends_towards) + np.outer(np.sin(twist / 2), sideways)
    return _mirror(halfway) @ _mirror(bends_towards[None])


def euler_zxy_deg(rotation: np.ndarray) -> np.ndarray:
    """The angles (N, 3) with which rotations (N, 3, 3) are Rz Rx Ry, chosen to change little from row to row."""
    cos_x = np.hypot(rotation[:, 0, 1], rotation[:, 1, 1])
    x = np.arctan2(rotation[:, 2, 1], cos_x)
    # Where x is 90 degrees, z and y turn about one axis: z stays as it was, and y takes what is left.
    last_clear = np.maximum.accumulate(np.arange(len(x)) * (cos_x > 1e-5))
    z = np.arctan2(-rotation[:, 0, 1], rotation[:, 1, 1])[last_clear]
    first_row = np.cos(z)[:, None] * rotation[:, 0] + np.sin(z)[:, None] * rotation[:, 1]
    y = np.arctan2(first_row[:, 2], first_row[:, 0])

    # (z + 180, 180 - x, y + 180) is the same rotation. Each row takes the form that is nearer to the last row's.
    last_x = np.append(0, x[:-1])
    outer = np.cos(np.diff(z, prepend=0)) + np.cos(np.diff(y, prepend=0))
    changes_form = -outer - np.cos(x + last_x) > outer + np.cos(x - last_x)
    other = changes_form.cumsum() % 2 == 1
    angles = np.column_stack([z + np.pi * other, np.where(other, np.pi - x, x), y + np.pi * other])
    return np.degrees(np.unwrap(np.vstack([np.zeros(3), angles]), axis=0)[1:])
