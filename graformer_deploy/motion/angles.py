"""Joint angles in degrees, 0 in the anatomical position. docs/motion.md states the conventions."""

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.motion.vectors import angle_between, axes_from, cross, dot, in_axes, unit
from graformer_deploy.pose.skeleton import FOOT_JOINTS, Skeleton

Joints = dict[str, np.ndarray]  # (3, N) by name

FINGERS = ("index", "middle", "ring", "little")


def named_joints(poses: np.ndarray, skeleton: Skeleton) -> Joints:
    """From poses (N, J, 3)."""
    return dict(zip(skeleton.joint_names, np.ascontiguousarray(poses.transpose(1, 2, 0)), strict=True))


def pelvis_axes(at: Joints) -> np.ndarray:
    """Left, up and forward (3, 3, N). The pelvis tilts with the lower spine, since two hips cannot show its tilt."""
    return axes_from(at["left_hip"] - at["right_hip"], at["spine"] - at["pelvis"])


def chest_axes(at: Joints) -> np.ndarray:
    """Left, up and forward (3, 3, N). It follows the spine, so that a shrug does not tilt it."""
    up, left, backward = axes_from(at["thorax"] - at["spine"], at["left_shoulder"] - at["right_shoulder"])
    return np.stack([left, up, -backward])


def palm_axes(at: Joints) -> np.ndarray:
    """Towards the thumb, along the fingers, and out of a right hand's palm or a left one's back (3, 3, N)."""
    along, thumbward, normal = axes_from(at["middle_1"] - at["wrist"], at["index_1"] - at["little_1"])
    return np.stack([thumbward, along, -normal])


def check_has_angles(skeleton: Skeleton) -> None:
    if not (skeleton.extends_body or skeleton.is_hand):
        raise InputError(f"joint angles are defined for bodies and hands, not for a {skeleton.name} skeleton")


def body_angles(at: Joints, upright: bool) -> dict[str, np.ndarray]:
    """The trunk's lean is among them only for `upright` poses, whose z is up."""
    pelvis, chest = pelvis_axes(at), chest_axes(at)
    limbs = (pelvis, "hip", "knee", "ankle"), (chest, "shoulder", "elbow", "wrist")
    angles = {}
    for axes, base, hinge, end in limbs:
        for side, outward in (("left", 1), ("right", -1)):
            upper = at[f"{side}_{hinge}"] - at[f"{side}_{base}"]
            lower = at[f"{side}_{end}"] - at[f"{side}_{hinge}"]
            left, up, forward = in_axes(axes, upper)
            flexion, abduction = _swing(-up, forward, outward * left)
            angles[f"{side}_{base}_flexion"] = flexion
            angles[f"{side}_{base}_abduction"] = abduction
            angles[f"{side}_{hinge}_flexion"] = angle_between(upper, lower)

    if all(joint in at for joint in FOOT_JOINTS):
        for side in ("left", "right"):
            shin, sole = at[f"{side}_knee"] - at[f"{side}_ankle"], at[f"{side}_toe"] - at[f"{side}_heel"]
            angles[f"{side}_ankle_dorsiflexion"] = np.pi / 2 - angle_between(shin, sole)

    trunk = unit(at["thorax"] - at["pelvis"])
    if upright:
        forward = unit(cross(pelvis[0], np.array([0, 0, 1], trunk.dtype)))
        right = cross(forward, np.array([0, 0, 1], trunk.dtype))
        angles["trunk_flexion"], angles["trunk_side_bend"] = _swing(trunk[2], dot(trunk, forward), dot(trunk, right))
    hips_facing = cross(pelvis[0], trunk)
    shoulders_facing = cross(at["left_shoulder"] - at["right_shoulder"], trunk)
    turn_left = dot(cross(hips_facing, shoulders_facing), trunk)
    angles["trunk_rotation"] = np.arctan2(turn_left, dot(hips_facing, shoulders_facing))
    return {name: np.degrees(radians) for name, radians in angles.items()}


def _swing(along: np.ndarray, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A segment's angle from its resting direction, split between two directions across it.

    Unlike Euler angles, these stay steady at 90 degrees and go on to 180 in either direction.
    """
    elevation = np.arctan2(np.hypot(first, second), along)
    bearing = np.arctan2(second, first)
    return elevation * np.cos(bearing), elevation * np.sin(bearing)


def hand_angles(at: Joints, left: np.ndarray) -> dict[str, np.ndarray]:
    """Each finger joint's flexion. `left` (N,) says which hands are left ones."""
    palmward = palm_axes(at)[2] * np.where(left, -1, 1).astype(np.float32)
    angles = {}
    for digit in ("thumb", *FINGERS):
        chain = [at["wrist"], *(at[f"{digit}_{number}"] for number in (1, 2, 3, 4))]
        first, second, third, fourth = np.diff(chain, axis=0)
        if digit == "thumb":
            angles["thumb_mcp_flexion"] = angle_between(second, third)
            angles["thumb_ip_flexion"] = angle_between(third, fourth)
            continue
        along, inward, _ = in_axes(axes_from(first, palmward), second)  # which leaves out the fingers' spread
        angles[f"{digit}_mcp_flexion"] = np.arctan2(inward, along)
        angles[f"{digit}_pip_flexion"] = angle_between(second, third)
        angles[f"{digit}_dip_flexion"] = angle_between(third, fourth)
    return {name: np.degrees(radians) for name, radians in angles.items()}
