"""Where a body's joints are said to be: by motion capture's markers, or by a 2D detector.

The two differ by centimetres, and a network that knows only one explains the other as a tilt of the camera. Poses are
(B, J, 3) in world metres, z up, of a skeleton that `has_body`.
"""

import torch
from torch import Tensor

from graformer_deploy.pose.skeleton import Skeleton
from graformer_train.anatomy import SIDES, among, bones_of, dot, length, part_of, poses_of, rotated, torso_axes, unit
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
_FOREIGN_SHARE = 0.5

# The mean of each length between a detector's points, triangulated from several cameras, and a deviation somewhat wider
# than people's. Hips and shoulders are from the middle of the pair.
_DETECTED_M = {
    "hip": (0.110, 0.012),
    "knee": (0.420, 0.026),
    "ankle": (0.400, 0.026),
    "trunk": (0.530, 0.027),
    "shoulder": (0.180, 0.017),
    "elbow": (0.282, 0.021),
    "wrist": (0.260, 0.026),
    "head": (0.230, 0.030),
    "toe": (0.172, 0.018),
    "heel": (0.066, 0.015),
}
_LEG_AND_TRUNK_M = 1.35  # one view cannot give a person's size, so everybody has this one


def as_markers(poses: Tensor, skeleton: Skeleton, draws: Draws) -> Tensor:
    """Some people keep the capture's build and joints, and the rest move towards Human3.6M's and others'."""
    foreign = draws.chance(_FOREIGN_SHARE, 1)
    bones = bones_of(poses, skeleton)
    own = bones.norm(dim=-1)
    h36m = draws.constant([_H36M_BONES_M.get(part_of(name), 0.0) for name in skeleton.joint_names])
    lengths = torch.where(h36m > 0, torch.lerp(own, h36m, foreign * draws.uniform(0.2, 1.6, 1).clamp(max=1)), own)
    twins = list(skeleton.mirror)
    build = draws.normal(0, 0.035, skeleton.joints)
    paired = draws.constant([joint != twin for joint, twin in enumerate(twins)])
    lengths = lengths * (1 + build + build[:, twins] * paired)
    return _misplace(poses_of(_resize(bones, lengths, skeleton, draws), skeleton), foreign, skeleton, draws)


def as_detected(poses: Tensor, skeleton: Skeleton, draws: Draws) -> Tensor:
    """With a detector's proportions, and the pelvis and thorax midway between the hips and between the shoulders."""
    at = skeleton.joint_names.index
    sizes = {part: draws.normal(mean, deviation, 1) for part, (mean, deviation) in _DETECTED_M.items()}
    scale = _LEG_AND_TRUNK_M / (sizes["knee"] + sizes["ankle"] + sizes["trunk"])
    sizes = {part: size * scale for part, size in sizes.items()}

    # The back keeps its curve, which also shortens the trunk.
    pelvis, thorax = poses[:, 0], poses[:, at("thorax")]
    curve = poses[:, at("spine")] - (pelvis + thorax) / 2
    straightness = length(thorax - pelvis) / (
        length(poses[:, at("spine")] - pelvis) + length(thorax - poses[:, at("spine")])
    )
    poses = poses.clone()
    for middle, pair in (("pelvis", "hip"), ("thorax", "shoulder")):
        poses[:, at(middle)] = (poses[:, at(f"left_{pair}")] + poses[:, at(f"right_{pair}")]) / 2
    forward = torso_axes(poses, skeleton)[:, 2]
    along = unit(unit(poses[:, at("thorax")] - poses[:, 0]) + forward * draws.normal(0, 0.03, 1))
    trunk = along * sizes["trunk"] * straightness
    curve = curve - along * dot(curve, along)

    bones = bones_of(poses, skeleton)
    bones[:, at("spine")], bones[:, at("thorax")] = trunk / 2 + curve, trunk / 2 - curve
    bones[:, at("head")] = rotated(bones[:, at("head")], draws.normal(0, 0.12, 3))
    if "neck_nose" in skeleton.joint_names:  # the head's bone starts there
        del sizes["head"]
    lengths = [sizes.get(part_of(name), length(bones[:, joint])) for joint, name in enumerate(skeleton.joint_names)]
    return poses_of(_resize(bones, torch.cat(lengths, dim=1), skeleton, draws), skeleton)


def _resize(bones: Tensor, lengths: Tensor, skeleton: Skeleton, draws: Draws) -> Tensor:
    """Bones of about these lengths (B, J), and limbs that point a little differently."""
    at = skeleton.joint_names.index
    lengths = lengths * draws.normal(1, 0.015, skeleton.joints)
    limbs = among(skeleton, ("knee", "ankle", "elbow", "wrist"), draws.device)
    directions = unit(unit(bones) + draws.normal(0, 0.03, skeleton.joints, 3) * limbs[:, None])

    for pair in ("hip", "shoulder"):
        twins = [at(f"{side}_{pair}") for side, _ in SIDES]
        lengths[:, twins] = lengths[:, twins].mean(dim=1, keepdim=True)

    # Wider hips leave the knees about where they were.
    hips, knees = ([at(f"{side}_{part}") for side, _ in SIDES] for part in ("hip", "knee"))
    widening = (lengths - bones.norm(dim=-1))[:, hips] * draws.uniform(0, 1, 1)
    directions[:, knees] = unit(
        directions[:, knees] * lengths[:, knees, None] - directions[:, hips] * widening[..., None]
    )

    # Detectors and marker sets differ most on how far below the ankle they put the toe and the heel.
    for part, deviation in (("toe", 0.08), ("heel", 0.18)):
        pitch = draws.normal(0, deviation, 1)
        for side, _ in SIDES:
            if {f"{side}_toe", f"{side}_heel"} <= set(skeleton.joint_names):
                hinge = unit(torch.linalg.cross(bones[:, at(f"{side}_toe")], bones[:, at(f"{side}_heel")]))
                directions[:, at(f"{side}_{part}")] = rotated(directions[:, at(f"{side}_{part}")], hinge * pitch)
    return directions * lengths[..., None]


def _misplace(poses: Tensor, foreign: Tensor, skeleton: Skeleton, draws: Draws) -> Tensor:
    """Move the joints of the torso and the head to where another data set might have put them."""
    deviations = draws.constant([_PLACEMENT_M.get(part_of(name), (0, 0, 0)) for name in skeleton.joint_names])
    shifts = draws.normal(0, 1, skeleton.joints, 3) * deviations
    shoulder_shift = shifts[:, skeleton.joint_names.index("left_shoulder"), None]
    arms = among(skeleton, ("shoulder", "elbow", "wrist"), draws.device)
    shifts = torch.where(arms[:, None], shoulder_shift, shifts)  # both arms move as one
    return poses + (shifts * (0.3 + 0.7 * foreign)[..., None]) @ torso_axes(poses, skeleton)


def detector_points(poses: Tensor, skeleton: Skeleton, point_names: tuple[str, ...], draws: Draws) -> Tensor:
    """The named points (B, K, 3) of people `as_detected`: their joints, and a face."""
    at = skeleton.joint_names.index
    left, up, forward = torso_axes(poses, skeleton).unbind(dim=1)
    reach = draws.uniform(-0.2, 2.5, 1).clamp(0, 1)  # 0 is a converter that puts the face on the head joint
    glance = unit(forward + left * draws.normal(0, 0.45, 1) + up * draws.normal(-0.1, 0.3, 1))
    neck = unit(poses[:, at("head")] - poses[:, at("thorax")])
    eyes = poses[:, at("head")] + reach * (
        glance * draws.normal(0.075, 0.015, 1) - neck * draws.uniform(-0.02, 0.06, 1)
    )
    ears = eyes - reach * 0.08 * glance
    apart = reach * torch.linalg.cross(neck, glance)
    points = {name: poses[:, joint] for joint, name in enumerate(skeleton.joint_names)}
    points["nose"] = eyes + reach * (0.02 * glance - 0.035 * neck)
    for side, sign in SIDES:
        points[f"{side}_eye"] = eyes + sign * 0.032 * apart
        points[f"{side}_ear"] = ears + sign * 0.075 * apart
    return torch.stack([points[name] for name in point_names], dim=1)
