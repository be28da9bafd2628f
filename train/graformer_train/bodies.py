"""More postures than the motion capture holds, which is mostly people who stand or walk with slightly bent limbs.

Poses and bones are (B, J, 3) in world metres, z up, of a skeleton that `has_body`.
"""

import torch
from torch import Tensor

from graformer_deploy.pose.skeleton import Skeleton
from graformer_train.anatomy import (
    SIDES,
    aim,
    among,
    bones_of,
    length,
    poses_of,
    rotated,
    rotation_between,
    torso_axes,
    turn,
    unit,
)
from graformer_train.draws import Draws

# The share of people who get each change.
_BORROWED_ARMS_SHARE = 0.2
_SEATED_SHARE = 0.06
_STRAIGHTENED_SHARE = 0.4
_LOOSENED_SHARE = 0.15
_LYING_SHARE = 0.04
_PROPPED_SHARE = 0.03

_LIMBS = (("knee", "ankle"), ("elbow", "wrist"))


def rarity(poses: Tensor, skeleton: Skeleton) -> Tensor:
    """How often to draw each pose. Most capture is standing and walking; sitting and lying are drawn more."""
    relative = poses - poses[:, :1]
    local = relative @ torso_axes(poses, skeleton, "hip").mT
    distance = (local - local.median(dim=0).values).norm(dim=-1).mean(dim=1)
    hip, knee, ankle = (poses[:, skeleton.joint_names.index(f"right_{part}")] for part in ("hip", "knee", "ankle"))
    leg = (knee - hip).norm(dim=-1) + (ankle - knee).norm(dim=-1)
    low = -relative[:, :, 2].amin(dim=1) < 0.7 * leg
    return (distance + 0.05) * (1 + low)


def repose(poses: Tensor, others: Tensor, skeleton: Skeleton, draws: Draws) -> Tensor:
    """New postures from captured ones, with the same bones. Some borrow the arms of `others`."""
    bones = bones_of(poses, skeleton)
    lent = bones_of(others, skeleton) @ torso_axes(others, skeleton).mT @ torso_axes(poses, skeleton)
    arms = among(skeleton, ("elbow", "wrist"), draws.device)
    bones = torch.where((draws.chance(_BORROWED_ARMS_SHARE, 1) & arms)[..., None], lent, bones)
    for change in (_seat, _straighten, _loosen, _lay_down):
        change(bones, skeleton, draws)
    mirrored = bones[:, list(skeleton.mirror)] * draws.constant([-1, 1, 1])
    return poses_of(torch.where(draws.chance(0.5, 1, 1), mirrored, bones), skeleton)


def _seat(bones: Tensor, skeleton: Skeleton, draws: Draws) -> None:
    """Put some upright people on a chair, or on the floor with their legs in front or crossed."""
    _, spine, forward = torso_axes(poses_of(bones, skeleton), skeleton, "hip").unbind(dim=1)
    up = draws.constant([0, 0, 1]).expand_as(forward)
    forward = unit(forward * draws.constant([1, 1, 0]))
    left = torch.linalg.cross(up, forward)
    seated = draws.chance(_SEATED_SHARE, 1) & (spine[:, 2:] > 0.75)
    on_floor = draws.chance(0.35, 1)
    cross_legged = on_floor & draws.chance(0.4, 1)

    # Angles in radians, from straight down towards the front.
    thighs = torch.where(on_floor, draws.uniform(1.5, 2.5, 1), draws.normal(1.4, 0.17, 1))
    shins = torch.where(on_floor, torch.pi - thighs - 0.1, draws.normal(0, 0.4, 1))
    thighs = torch.where(cross_legged, draws.normal(1.6, 0.15, 1), thighs)
    shins = torch.where(cross_legged, draws.uniform(-1.4, 1.2, 1), shins)
    knees_out = torch.where(cross_legged, draws.uniform(0.6, 1.6, 1), draws.normal(0.17, 0.17, 1))
    ankles_out = torch.where(cross_legged, -draws.uniform(3, 6, 1), -knees_out / 2)
    for side, sign in SIDES:
        for part, angle, spread in (("knee", thighs, knees_out), ("ankle", shins, ankles_out)):
            own_angle = angle + draws.normal(0, 0.13, 1)
            sideways = sign * spread + draws.normal(0, 0.12, 1)
            direction = forward * own_angle.sin() - up * own_angle.cos() + left * sideways
            aim(bones, skeleton.joint_names.index(f"{side}_{part}"), direction, seated, skeleton)


def _straighten(bones: Tensor, skeleton: Skeleton, draws: Draws) -> None:
    """Lock some knees and elbows. CMU's skeleton bends both by some 20 degrees where a real limb is straight."""
    straightened = draws.chance(_STRAIGHTENED_SHARE, 1)
    for parts in _LIMBS:
        most = straightened * draws.uniform(0.1, 0.55, 1)  # radians
        for side, _ in SIDES:
            upper, lower = (skeleton.joint_names.index(f"{side}_{part}") for part in parts)
            bend = rotation_between(bones[:, upper], bones[:, lower])
            angle = length(bend)
            release = unit(bend) * torch.minimum(0.9 * angle, most * (1 - angle / 2).clamp(min=0))
            turn(bones, upper, release / 2, skeleton)  # so that the limb's end stays on its line
            turn(bones, lower, -release, skeleton)


def _loosen(bones: Tensor, skeleton: Skeleton, draws: Draws) -> None:
    """Bend and twist some people's backs, spread their legs and swing their limbs, as in dance and sport."""
    at = skeleton.joint_names.index
    loosened = draws.chance(_LOOSENED_SHARE, 1)
    left, up, forward = torso_axes(poses_of(bones, skeleton), skeleton, "hip").unbind(dim=1)
    back = left * draws.normal(0.08, 0.16, 1) + up * draws.normal(0, 0.16, 1) + forward * draws.normal(0, 0.1, 1)
    for joint in ("spine", "thorax"):
        turn(bones, at(joint), loosened * back, skeleton)
    spread = draws.normal(0, 0.3, 1).abs()
    for side, sign in SIDES:
        turn(bones, at(f"{side}_knee"), loosened * (sign * spread * forward + draws.normal(0, 0.18, 3)), skeleton)
        turn(bones, at(f"{side}_elbow"), loosened * draws.normal(0, 0.45, 3), skeleton)


def _lay_down(bones: Tensor, skeleton: Skeleton, draws: Draws) -> None:
    """Tip some people onto their back, front or side, and prop others on their hands, from a plank to a handstand."""
    propped = draws.chance(_PROPPED_SHARE, 1)
    lying = draws.chance(_LYING_SHARE, 1)
    inverted = draws.chance(0.15, 1)
    propped_tip = torch.where(inverted, draws.uniform(1.7, 3.1, 1), draws.normal(1.2, 0.3, 1))
    tip = torch.where(propped, propped_tip, lying * draws.normal(1.55, 0.12, 1))
    heading = draws.uniform(0, 2 * torch.pi, 1)
    any_axis = torch.cat([heading.cos(), heading.sin(), torch.zeros_like(heading)], dim=1)
    left = torso_axes(poses_of(bones, skeleton), skeleton, "hip")[:, 0]
    axis = torch.where(propped & draws.chance(0.4, 1), unit(left + 0.2 * any_axis), any_axis)  # face down
    axis = torch.where(~propped & draws.chance(0.45, 1), -left, axis)  # on the back
    bones[:] = rotated(bones, (axis * tip)[:, None])

    for side, _ in SIDES:
        bears_weight = propped & draws.chance(0.8, 1)
        down = draws.constant([0, 0, -1]) + draws.normal(0, 0.22, 3)
        elbow, wrist = (skeleton.joint_names.index(f"{side}_{part}") for part in ("elbow", "wrist"))
        turn(bones, elbow, bears_weight * rotation_between(bones[:, elbow] + bones[:, wrist], down), skeleton)
        aim(bones, elbow, down, bears_weight & draws.chance(0.6, 1), skeleton)
        aim(bones, wrist, down + draws.normal(0, 0.1, 3), bears_weight, skeleton)
