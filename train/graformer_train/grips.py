"""People whose hands are together, as on a club, a bat or a bar. The motion capture has almost none.

Poses and bones are (B, J, 3) in world metres, z up, of a skeleton that `has_body`.
"""

import torch
from torch import Tensor

from graformer_deploy.pose.skeleton import Skeleton
from graformer_train.anatomy import (
    SIDES,
    aim,
    bones_of,
    dot,
    length,
    poses_of,
    rotated,
    rotation_between,
    torso_axes,
    turn,
    unit,
)
from graformer_train.draws import Draws

_JOINED_SHARE = 0.025  # of people, who keep their posture
_SWINGING_SHARE = 0.07  # of those who stand


def join_hands(poses: Tensor, skeleton: Skeleton, draws: Draws) -> Tensor:
    """Bring some people's hands together. This depends on their arms' lengths, so it comes after those are set."""
    bones = bones_of(poses, skeleton)
    upright = torso_axes(poses, skeleton)[:, 1, 2:] > 0.85
    swinging = draws.chance(_SWINGING_SHARE, 1) & upright
    # From -1 to 1 through a swing, which lingers at both ends, and near 0 while the ball is addressed.
    phase = torch.where(draws.chance(0.3, 1), draws.normal(0, 0.08, 1), draws.uniform(-1.3, 1.3, 1).clamp(-1, 1))
    turned = phase + draws.normal(0, 0.25, 1)  # the body leads the arms
    _take_stance(bones, turned.clamp(-1, 1), swinging, skeleton, draws)

    # Where the hands are, seen from the chest: two angles in radians, and a share of the arms' reach.
    raised = phase.abs()
    over_the_shoulder = draws.uniform(0, 1, 1) * raised**3
    swing_elevation = draws.normal(-0.9, 0.15, 1) + 1.4 * raised + 1.6 * over_the_shoulder
    swing_reach = 1.02 - raised.square() * draws.uniform(0, 0.3, 1) - 0.35 * over_the_shoulder
    elevation = torch.where(swinging, swing_elevation, draws.normal(-0.5, 0.6, 1))
    azimuth = torch.where(swinging, phase * draws.uniform(0.3, 1.8, 1), draws.normal(0, 0.4, 1))
    reach = torch.where(swinging, swing_reach, draws.uniform(0.45, 1.2, 1))
    joined = swinging | draws.chance(_JOINED_SHARE, 1)
    _grip(bones, elevation.clamp(min=-1.2), azimuth.clamp(-1.4, 1.4), reach.clamp(max=1.03), joined, skeleton, draws)
    return poses_of(bones, skeleton)


def _take_stance(bones: Tensor, phase: Tensor, chosen: Tensor, skeleton: Skeleton, draws: Draws) -> None:
    """Feet apart and the back tilted forward, with the hips, and the shoulders more, turned as far as `phase`."""
    at = skeleton.joint_names.index
    left = unit(bones[:, at("left_hip")] * draws.constant([1, 1, 0]))
    up = draws.constant([0, 0, 1]).expand_as(left)
    forward = torch.linalg.cross(left, up)
    hips_left = rotated(left, up * phase * draws.uniform(0.3, 1.4, 1))
    apart, crouch = draws.uniform(0, 0.25, 1), draws.uniform(0.03, 0.6, 1)
    for side, sign in SIDES:
        aim(bones, at(f"{side}_hip"), sign * hips_left, chosen, skeleton)
        leg = -up + sign * apart * left
        aim(bones, at(f"{side}_knee"), leg + forward * crouch + draws.normal(0, 0.08, 3), chosen, skeleton)
        aim(bones, at(f"{side}_ankle"), leg - forward * crouch / 3 + draws.normal(0, 0.1, 3), chosen, skeleton)

    tilt = draws.uniform(0.15, 0.9, 1) * (1 - phase.abs() * draws.uniform(0, 0.8, 1))
    back = unit(up * tilt.cos() + forward * tilt.sin() + left * draws.normal(0, 0.08, 1))
    turn(bones, at("spine"), chosen * rotation_between(bones[:, at("spine")] + bones[:, at("thorax")], back), skeleton)
    shoulders_left = rotated(unit(left - back * dot(left, back)), back * phase * draws.uniform(0.9, 2.1, 1))
    shoulders_left = shoulders_left + back * draws.normal(0, 0.25, 1)  # one hand grips lower than the other
    now = torso_axes(poses_of(bones, skeleton), skeleton)[:, 0]
    turn(bones, at("spine"), chosen * rotation_between(now, shoulders_left), skeleton)
    over_the_ball = back + forward * draws.uniform(0, 0.9, 1) + draws.normal(0, 0.15, 3)
    aim(bones, at("head"), over_the_ball, chosen, skeleton)


def _grip(
    bones: Tensor, elevation: Tensor, azimuth: Tensor, reach: Tensor, chosen: Tensor, skeleton: Skeleton, draws: Draws
) -> None:
    at = skeleton.joint_names.index
    poses = poses_of(bones, skeleton)
    left, up, forward = torso_axes(poses, skeleton).unbind(dim=1)
    chest = (poses[:, at("left_shoulder")] + poses[:, at("right_shoulder")]) / 2
    direction = up * elevation.sin() + (forward * azimuth.cos() + left * azimuth.sin()) * elevation.cos()

    # The far arm sets the limit.
    arm = length(bones[:, at("left_elbow")]) + length(bones[:, at("left_wrist")])
    half_width = length(poses[:, at("left_shoulder")] - chest)
    sideways = half_width * dot(direction, left).abs()
    farthest = (sideways.square() + arm.square() - half_width.square()).clamp(min=0).sqrt() - sideways
    grip = chest + direction * farthest * reach
    gap = left * draws.uniform(0.01, 0.04, 1) + draws.normal(0, 0.027, 3)
    elbow_below = -up + forward * (1.2 * elevation.clamp(min=0) - 0.3)  # and in front, once the hands are raised
    for side, sign in SIDES:
        shoulder, elbow, wrist = (at(f"{side}_{part}") for part in ("shoulder", "elbow", "wrist"))
        elbow_side = elbow_below + sign * left * draws.uniform(0.2, 1.2, 1)
        target = grip + sign * gap - poses[:, shoulder]
        upper, lower = _reach_for(target, length(bones[:, elbow]), length(bones[:, wrist]), elbow_side)
        aim(bones, elbow, upper, chosen, skeleton)
        aim(bones, wrist, lower, chosen, skeleton)


def _reach_for(target: Tensor, upper_m: Tensor, lower_m: Tensor, bend_towards: Tensor) -> tuple[Tensor, Tensor]:
    """Two-bone inverse kinematics: the bones' directions that put a limb's end at `target`, or as near as can be."""
    line, distance = unit(target), length(target).clamp(min=1e-6)
    along = torch.minimum((distance.square() + upper_m.square() - lower_m.square()) / (2 * distance), upper_m)
    aside = (upper_m.square() - along.square()).clamp(min=0).sqrt()
    upper = line * along + unit(bend_towards - line * dot(bend_towards, line)) * aside
    return upper, target - upper
