"""Training pairs from 3D motion alone: random cameras, and the faults of a 2D detector."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from graformer_deploy.pose.geometry import Normalisation, face, gather_joints
from graformer_deploy.pose.layouts import LAYOUTS, layout_matrix
from graformer_deploy.pose.skeleton import Skeleton
from graformer_train import bodies
from graformer_train.draws import Draws

_CLEAN_SHARE = 0.22
_COCO_SHARE = 0.25
_MAX_NOISE = 0.07  # of a pose's radius: 6 px for a person 5 m from Human3.6M's cameras
_LIMB_PARTS = ("knee", "ankle", "elbow", "wrist", "_2", "_3", "_4")


def random_views(poses: Tensor, skeleton: Skeleton, norm: Normalisation, draws: Draws) -> tuple[Tensor, Tensor]:
    """Network inputs (B, J, 2) and targets (B, J, 3) for poses in world axes, z up, or for hands in the palm's axes.

    `lift` turns the camera to face each person and removes their size. So the focal length and the place in the
    frame reach the network only as the direction and the distance from which the person is seen, and those vary here.
    """
    axes = _hand_cameras(draws) if skeleton.is_hand else _upright_cameras(draws)
    centre = poses.mean(dim=1, keepdim=True)
    radius = (poses - centre).square().sum(dim=-1, keepdim=True).mean(dim=1, keepdim=True).sqrt()
    # The size of the pose over its distance: for a body, 2 to 15 m away; for a hand, from 0.25 m.
    nearness = draws.normal(-2.3, 0.42, 1, 1).exp().clamp(0.03, 0.24)
    faulty = ~draws.chance(_CLEAN_SHARE, 1)

    def detect(points: Tensor, names: tuple[str, ...]) -> tuple[Tensor, Tensor]:
        seen = (points - centre) @ axes.mT
        projected = seen[..., :2] / (seen[..., 2:] + radius / nearness)
        noise = _noise(len(names), draws) * faulty[..., None] * nearness
        matrix = draws.constant(layout_matrix(names, skeleton))
        return gather_joints(projected + noise, ~(_missing(names, draws) & faulty), matrix, torch)

    joints, found = detect(poses, skeleton.joint_names)
    if skeleton.is_body:
        coco, names = draws.chance(_COCO_SHARE, 1), LAYOUTS["coco17"]
        coco_joints, coco_found = detect(bodies.coco_points(poses, skeleton, names, draws), names)
        joints, found = torch.where(coco[..., None], coco_joints, joints), torch.where(coco, coco_found, found)
    view = face(joints, found, skeleton, norm, torch)
    targets = (poses - poses[:, :1]) @ (view.rotation @ axes).mT
    return view.inputs, targets * view.valid[:, None, None]


def _camera_axes(forward: Tensor, up: Tensor, roll: Tensor) -> Tensor:
    """(B, 3, 3) whose rows are the camera's right, down and forward."""
    right = normalize(torch.linalg.cross(forward, up.expand_as(forward)), dim=-1)
    right = right * roll.cos() + torch.linalg.cross(forward, right) * roll.sin()
    return torch.stack([right, torch.linalg.cross(forward, right), forward], dim=1)


def _upright_cameras(draws: Draws) -> Tensor:
    """Mostly near level and a little above the person; some on the floor, on the ceiling or askew."""
    unusual = draws.chance(0.12, 1)
    pitch = torch.where(unusual, draws.uniform(-35, 65, 1), draws.normal(9, 12, 1)).deg2rad()
    roll = (draws.normal(0, 4, 1) * torch.where(unusual, 4, 1)).deg2rad()
    heading = draws.uniform(0, 2 * torch.pi, 1)
    forward = torch.cat([pitch.cos() * heading.cos(), pitch.cos() * heading.sin(), -pitch.sin()], dim=1)
    return _camera_axes(forward, draws.constant([0, 0, 1]), roll)


def _hand_cameras(draws: Draws) -> Tensor:
    """Another person sees a hand from anywhere. Its owner looks along it from the wrist's side, fingers up and left."""
    own = draws.chance(0.3, 1)
    forward = normalize(draws.normal(0, 1, 3) + own * draws.constant([-0.6, 0.9, 0]), dim=-1)
    roll = torch.where(own, draws.normal(0.5, 0.6, 1), draws.uniform(0, 2 * torch.pi, 1))
    return _camera_axes(forward, draws.constant([0, 1, 0]), roll)


def _noise(points: int, draws: Draws) -> Tensor:
    """Gaussian at a level of each person's own, with a few points far off."""
    level = draws.uniform(0, _MAX_NOISE, 1, 1) * torch.where(draws.chance(0.01, points, 1), 4, 1)
    return draws.normal(0, 1, points, 2) * level


def _missing(names: tuple[str, ...], draws: Draws) -> Tensor:
    """Hidden limb joints, hidden joints anywhere, and legs cut off by the frame."""

    def among(*endings: str) -> Tensor:
        return draws.constant([name.endswith(endings) for name in names]).bool()

    limbs = draws.chance(0.6, 1) & draws.chance(0.22, len(names)) & among(*_LIMB_PARTS)
    anywhere = draws.chance(0.1, 1) & draws.chance(0.12, len(names))
    cut = draws.uniform(0, 1, 1)
    legs = (cut < 0.06) & among("ankle") | (cut < 0.035) & among("knee") | (cut < 0.012) & among("hip")
    return limbs | anywhere | legs
