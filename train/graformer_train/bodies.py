"""More kinds of people than the motion capture holds: other proportions, conventions and combinations of limbs.

Poses are (B, J, 3) in world metres, z up, of a skeleton that `has_body`.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from graformer_deploy.pose.skeleton import Skeleton
from graformer_train.draws import Draws

# Human3.6M's published mean bone lengths, by the joint at the bone's end. Its head bone is like CMU's.
_H36M_BONES_M = {
    "hip": 0.130,
    "knee": 0.460,
    "ankle": 0.455,
    "spine": 0.245,
    "thorax": 0.252,
    "shoulder": 0.165,
    "elbow": 0.286,
    "wrist": 0.249,
}
# How far data sets and people differ on where a joint sits, as deviations (left, up, forward) in metres.
_PLACEMENT_M = {
    "spine": (0.003, 0.012, 0.018),
    "thorax": (0.003, 0.015, 0.015),
    "neck_nose": (0.003, 0.015, 0.045),
    "head": (0.006, 0.022, 0.025),
    "shoulder": (0.0, 0.022, 0.012),
}
_SEATED_SHARE = 0.06
_LYING_SHARE = 0.02


def _part(name: str) -> str:
    return name.removeprefix("left_").removeprefix("right_")


def torso_axes(poses: Tensor, skeleton: Skeleton, across: str = "shoulder") -> Tensor:
    """(B, 3, 3) whose rows point left, up and forward, from the line of the shoulders or the hips."""
    at = skeleton.joint_names.index
    up = normalize(poses[:, at("thorax")] - poses[:, 0], dim=-1)
    side = poses[:, at(f"left_{across}")] - poses[:, at(f"right_{across}")]
    forward = normalize(torch.linalg.cross(side, up), dim=-1)
    return torch.stack([torch.linalg.cross(up, forward), up, forward], dim=1)


def rarity(poses: Tensor, skeleton: Skeleton) -> Tensor:
    """How often to draw each pose. Most capture is standing and walking; sitting and lying are drawn more."""
    relative = poses - poses[:, :1]
    local = relative @ torso_axes(poses, skeleton, "hip").mT
    distance = (local - local.median(dim=0).values).norm(dim=-1).mean(dim=1)
    hip, knee, ankle = (poses[:, skeleton.joint_names.index(f"right_{part}")] for part in ("hip", "knee", "ankle"))
    leg = (knee - hip).norm(dim=-1) + (ankle - knee).norm(dim=-1)
    low = -relative[:, :, 2].amin(dim=1) < 0.7 * leg
    return (distance + 0.05) * (1 + low)


def vary(poses: Tensor, others: Tensor, skeleton: Skeleton, draws: Draws) -> Tensor:
    """New people from captured ones. The root goes to the origin.

    Some borrow the arms of `others`, sit, lie or are mirrored, and each gets their own proportions.
    """
    parents = [0] + [parent for _, parent in sorted(skeleton.bones)]
    bones = poses - poses[:, parents]  # each joint from its parent

    lent = (others - others[:, parents]) @ torso_axes(others, skeleton).mT @ torso_axes(poses, skeleton)
    arms = _among(skeleton, ("elbow", "wrist"), draws)
    bones = torch.where((draws.chance(0.2, 1) & arms)[..., None], lent, bones)
    bones = _seat(bones, poses, skeleton, draws)
    mirrored = bones[:, list(skeleton.mirror)] * draws.constant([-1, 1, 1])
    bones = torch.where(draws.chance(0.5, 1, 1), mirrored, bones)

    # Half the people keep the capture's build and joint conventions; the rest move towards Human3.6M's and others'.
    foreign = draws.chance(0.5, 1)
    bones = _reproportion(bones, foreign, skeleton, draws)
    varied = torch.zeros_like(poses)
    for joint, parent in skeleton.bones:
        varied[:, joint] = varied[:, parent] + bones[:, joint]
    return _lay_down(_misplace(varied, foreign, skeleton, draws), draws)


def _among(skeleton: Skeleton, parts: tuple[str, ...], draws: Draws) -> Tensor:
    """Which joints (J,) are one of these parts, on either side."""
    return draws.constant([_part(name) in parts for name in skeleton.joint_names]).bool()


def _reproportion(bones: Tensor, foreign: Tensor, skeleton: Skeleton, draws: Draws) -> Tensor:
    """Bones of other lengths, nearly alike on the two sides, and limbs that point a little differently."""
    parts, twins = [_part(name) for name in skeleton.joint_names], list(skeleton.mirror)
    blend = foreign * draws.uniform(0.2, 1.6, 1).clamp(max=1)
    own = bones.norm(dim=-1)
    h36m = draws.constant([_H36M_BONES_M.get(part, 0.0) for part in parts])
    lengths = torch.where(h36m > 0, torch.lerp(own, h36m, blend), own)
    build = draws.normal(0, 0.035, skeleton.joints)
    paired = draws.constant([joint != twin for joint, twin in enumerate(twins)])
    lengths = lengths * (1 + build + build[:, twins] * paired)
    lengths = lengths * draws.normal(1, 0.015, skeleton.joints)
    limbs = _among(skeleton, ("knee", "ankle", "elbow", "wrist"), draws)
    wobble = draws.normal(0, 0.03, skeleton.joints, 3) * limbs[:, None]
    directions = normalize(normalize(bones, dim=-1) + wobble, dim=-1)

    # Wider hips leave the knees about where they were.
    hips = [skeleton.joint_names.index(f"{side}_hip") for side in ("right", "left")]
    knees = [skeleton.joint_names.index(f"{side}_knee") for side in ("right", "left")]
    lengths[:, hips] = lengths[:, hips].mean(dim=1, keepdim=True)
    inward = directions[:, hips] * ((lengths - own)[:, hips] * draws.uniform(0, 1, 1))[..., None]
    directions[:, knees] = normalize(directions[:, knees] * lengths[:, knees, None] - inward, dim=-1)
    return directions * lengths[..., None]


def _misplace(poses: Tensor, foreign: Tensor, skeleton: Skeleton, draws: Draws) -> Tensor:
    """Move the joints of the torso and the head to where another data set might have put them."""
    deviations = draws.constant([_PLACEMENT_M.get(_part(name), (0, 0, 0)) for name in skeleton.joint_names])
    shifts = draws.normal(0, 1, skeleton.joints, 3) * deviations
    shoulder_shift = shifts[:, skeleton.joint_names.index("left_shoulder"), None]
    arms = _among(skeleton, ("shoulder", "elbow", "wrist"), draws)
    shifts = torch.where(arms[:, None], shoulder_shift, shifts)  # both arms move as one
    return poses + (shifts * (0.3 + 0.7 * foreign)[..., None]) @ torso_axes(poses, skeleton)


def _seat(bones: Tensor, poses: Tensor, skeleton: Skeleton, draws: Draws) -> Tensor:
    """Put some upright people on a chair or on the floor, which the capture seldom does."""
    _, spine, forward = torso_axes(poses, skeleton, "hip").unbind(dim=1)
    up = draws.constant([0, 0, 1]).expand_as(forward)
    forward = normalize(forward * draws.constant([1, 1, 0]), dim=-1)
    left = torch.linalg.cross(up, forward)
    seated = draws.chance(_SEATED_SHARE, 1) & (spine[:, 2:] > 0.75)
    on_floor = draws.chance(0.25, 1)

    # Angles in radians, from straight down towards the front.
    thighs = torch.where(on_floor, draws.uniform(1.5, 2.5, 1), draws.normal(1.4, 0.17, 1))
    shins = torch.where(on_floor, torch.pi - thighs - 0.1, draws.normal(0, 0.4, 1))
    apart = draws.normal(0.17, 0.17, 1)
    bones = bones.clone()
    for side, sign in (("left", 1), ("right", -1)):
        for part, angle, spread in (("knee", thighs, apart), ("ankle", shins, -apart / 2)):
            joint = skeleton.joint_names.index(f"{side}_{part}")
            own_angle = angle + draws.normal(0, 0.13, 1)
            sideways = sign * spread + draws.normal(0, 0.12, 1)
            direction = normalize(forward * own_angle.sin() - up * own_angle.cos() + left * sideways, dim=-1)
            bone = direction * bones[:, joint].norm(dim=-1, keepdim=True)
            bones[:, joint] = torch.where(seated, bone, bones[:, joint])
    return bones


def _lay_down(poses: Tensor, draws: Draws) -> Tensor:
    """Tip some people over, onto their back, front or side."""
    tip = draws.chance(_LYING_SHARE, 1) * draws.normal(1.45, 0.25, 1)
    heading = draws.uniform(0, 2 * torch.pi, 1)
    axis = torch.cat([heading.cos(), heading.sin(), torch.zeros_like(heading)], dim=1)[:, None].expand_as(poses)
    along = axis * (axis * poses).sum(dim=-1, keepdim=True)
    return along + (poses - along) * tip.cos()[..., None] + torch.linalg.cross(axis, poses) * tip.sin()[..., None]


def coco_points(poses: Tensor, skeleton: Skeleton, point_names: tuple[str, ...], draws: Draws) -> Tensor:
    """Where a detector trained on COCO would put its points: on the face, and not quite on the hips and shoulders."""
    at = skeleton.joint_names.index
    axes = torso_axes(poses, skeleton)
    left, up, forward = axes.unbind(dim=1)
    reach = draws.uniform(-0.3, 1.5, 1).clamp(0, 1)  # 0 is a converter that puts the face on the head joint
    glance = normalize(forward + left * draws.normal(0, 0.35, 1) + up * draws.normal(-0.1, 0.25, 1), dim=-1)
    neck = normalize(poses[:, at("head")] - poses[:, at("thorax")], dim=-1)
    eyes = poses[:, at("head")] + reach * (glance * draws.normal(0.075, 0.015, 1) - neck * draws.uniform(0, 0.08, 1))
    ears = eyes - reach * 0.08 * glance
    apart = reach * torch.linalg.cross(neck, glance)
    points = {name: poses[:, joint] for joint, name in enumerate(skeleton.joint_names)}
    points["nose"] = eyes + reach * (0.02 * glance - 0.035 * neck)

    half_hips = (points["left_hip"] - points["right_hip"]) / 2
    half_hips = torch.lerp(half_hips, normalize(half_hips, dim=-1) * draws.normal(0.105, 0.012, 1), reach)
    pelvis = poses[:, 0] + reach * (up * draws.normal(0, 0.025, 1) + forward * draws.normal(0.01, 0.015, 1))
    outward = reach * left * draws.normal(0, 0.012, 1)
    raised = reach * up * draws.normal(0, 0.015, 1)
    for side, sign in (("left", 1), ("right", -1)):
        points[f"{side}_eye"] = eyes + sign * 0.032 * apart
        points[f"{side}_ear"] = ears + sign * 0.075 * apart
        points[f"{side}_hip"] = pelvis + sign * half_hips
        points[f"{side}_shoulder"] = points[f"{side}_shoulder"] + sign * outward + raised
    return torch.stack([points[name] for name in point_names], dim=1)
