"""More kinds of people than the motion capture holds: other proportions, conventions and combinations of limbs.

Poses are (B, J, 3) in world metres, z up, in body16 or h36m17 order.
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
    leg = (relative[:, 2] - relative[:, 1]).norm(dim=-1) + (relative[:, 3] - relative[:, 2]).norm(dim=-1)
    low = -relative[:, :, 2].amin(dim=1) < 0.7 * leg
    return (distance + 0.05) * (1 + low)


def vary(poses: Tensor, others: Tensor, skeleton: Skeleton, draws: Draws) -> Tensor:
    """Mirror poses, lend some the arms of `others`, and give each its own proportions. The root goes to the origin."""
    names, twin = skeleton.joint_names, list(skeleton.mirror)
    parts = [_part(name) for name in names]
    parent = [0] + [above for _, above in sorted(skeleton.bones)]

    bones = poses - poses[:, parent]
    lent = (others - others[:, parent]) @ torso_axes(others, skeleton).mT @ torso_axes(poses, skeleton)
    arm = draws.constant([part in ("elbow", "wrist") for part in parts]).bool()
    bones = torch.where((draws.chance(0.2, 1) & arm)[..., None], lent, bones)
    bones = torch.where(draws.chance(0.5, 1, 1), bones[:, twin] * draws.constant([-1, 1, 1]), bones)

    # Half the people keep the capture's build and joint conventions; the rest move towards Human3.6M's and others'.
    foreign = draws.chance(0.5, 1)
    blend = foreign * draws.uniform(0.2, 1.6, 1).clamp(max=1)
    own = bones.norm(dim=-1)
    h36m = draws.constant([_H36M_BONES_M.get(part, 0.0) for part in parts])
    lengths = torch.where(h36m > 0, torch.lerp(own, h36m, blend), own)
    build = draws.normal(0, 0.035, len(names))
    lengths = lengths * (1 + build + build[:, twin] * arm.new_tensor([a != b for a, b in enumerate(twin)]))
    lengths = lengths * draws.normal(1, 0.015, len(names))
    limb = draws.constant([part in ("knee", "ankle", "elbow", "wrist") for part in parts])
    bones = normalize(normalize(bones, dim=-1) + draws.normal(0, 0.03, len(names), 3) * limb[:, None], dim=-1)

    # Wider hips leave the knees about where they were.
    hips, knees = ([joint for joint, part in enumerate(parts) if part == wanted] for wanted in ("hip", "knee"))
    lengths[:, hips] = lengths[:, hips].mean(dim=1, keepdim=True)
    inward = bones[:, hips] * ((lengths - own)[:, hips] * draws.uniform(0, 1, 1))[..., None]
    bones[:, knees] = normalize(bones[:, knees] * lengths[:, knees, None] - inward, dim=-1)

    varied = torch.zeros_like(poses)
    for joint, above in skeleton.bones:
        varied[:, joint] = varied[:, above] + bones[:, joint] * lengths[:, joint, None]

    shifts = draws.normal(0, 1, len(names), 3) * draws.constant([_PLACEMENT_M.get(part, (0, 0, 0)) for part in parts])
    shifts[:, [joint for joint, part in enumerate(parts) if part in ("shoulder", "elbow", "wrist")]] = shifts[
        :, names.index("left_shoulder"), None
    ].clone()
    return varied + (shifts * (0.3 + 0.7 * foreign)[..., None]) @ torso_axes(varied, skeleton)


def coco_points(poses: Tensor, skeleton: Skeleton, point_names: tuple[str, ...], draws: Draws) -> Tensor:
    """Where a detector trained on COCO would put its points: on the face, and not quite on the hips and shoulders."""
    at = skeleton.joint_names.index
    axes = torso_axes(poses, skeleton)
    left, up, forward = axes.unbind(dim=1)
    reach = draws.uniform(-0.3, 1.5, 1).clamp(0, 1)  # 0 is a converter that puts the face on the head joint
    glance = normalize(forward + left * draws.normal(0, 0.35, 1) + up * draws.normal(-0.1, 0.25, 1), dim=-1)
    neck = normalize(poses[:, at("head")] - poses[:, at("thorax")], dim=-1)
    eyes = poses[:, at("head")] + reach * (glance * draws.normal(0.075, 0.015, 1) - neck * draws.uniform(0, 0.08, 1))
    ears, apart = eyes - reach * 0.08 * glance, reach * torch.linalg.cross(neck, glance)
    points = {name: poses[:, joint] for joint, name in enumerate(skeleton.joint_names)}
    points["nose"] = eyes + reach * (0.02 * glance - 0.035 * neck)

    half_hips = (points["left_hip"] - points["right_hip"]) / 2
    half_hips = torch.lerp(half_hips, normalize(half_hips, dim=-1) * draws.normal(0.105, 0.012, 1), reach)
    pelvis = poses[:, 0] + reach * (up * draws.normal(0, 0.025, 1) + forward * draws.normal(0.01, 0.015, 1))
    outward, raised = reach * left * draws.normal(0, 0.012, 1), reach * up * draws.normal(0, 0.015, 1)
    for side, sign in (("left", 1), ("right", -1)):
        points[f"{side}_eye"], points[f"{side}_ear"] = eyes + sign * 0.032 * apart, ears + sign * 0.075 * apart
        points[f"{side}_hip"] = pelvis + sign * half_hips
        points[f"{side}_shoulder"] = points[f"{side}_shoulder"] + sign * outward + raised
    return torch.stack([points[name] for name in point_names], dim=1)
