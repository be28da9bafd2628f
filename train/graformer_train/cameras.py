"""Random cameras for training.

`lift` turns the camera to face each person and removes their size. So the focal length and the place in the frame
reach the network only as the direction and the distance from which the person is seen, and those vary here.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from graformer_train.draws import Draws

_PITCH_DEG = (8, 10)  # the mean and deviation of how far a camera looks down at the person
_UNUSUAL_SHARE, _UNUSUAL_PITCH_DEG = 0.08, (-35, 65)
_MIN_DEPTH = 0.3  # of the distance to what the camera aims at; a hand that comes nearer is out of view


def upright_cameras(draws: Draws) -> Tensor:
    """Mostly near level and a little above the person; some on the floor, on the ceiling or askew."""
    unusual = draws.chance(_UNUSUAL_SHARE, 1)
    pitch = torch.where(unusual, draws.uniform(*_UNUSUAL_PITCH_DEG, 1), draws.normal(*_PITCH_DEG, 1)).deg2rad()
    roll = (draws.normal(0, 4, 1) * torch.where(unusual, 4, 1)).deg2rad()
    return _any_heading(pitch, roll, draws)


def overhead_cameras(draws: Draws) -> Tensor:
    """Over a bed or a mat."""
    pitch = (89.5 - draws.normal(0, 14, 1).abs()).deg2rad()
    return _any_heading(pitch, draws.normal(0, 4, 1).deg2rad(), draws)


def _any_heading(pitch: Tensor, roll: Tensor, draws: Draws) -> Tensor:
    heading = draws.uniform(0, 2 * torch.pi, 1)
    forward = torch.cat([pitch.cos() * heading.cos(), pitch.cos() * heading.sin(), -pitch.sin()], dim=1)
    return _axes(forward, draws.constant([0, 0, 1]), roll)


def webcams(facing: Tensor, draws: Draws) -> Tensor:
    """In front of people whose chests point along `facing` (B, 3), from a lap to the top of a screen."""
    forward = normalize(draws.normal(0, 1, 3) * draws.constant([0.35, 0.35, 0.25]) - facing, dim=-1)
    return _axes(forward, draws.constant([0, 0, 1]), draws.normal(0, 3, 1).deg2rad())


def hand_cameras(draws: Draws) -> Tensor:
    """Another person sees a hand from anywhere. Its owner looks along it from the wrist's side, fingers up and left."""
    own = draws.chance(0.3, 1)
    forward = normalize(draws.normal(0, 1, 3) + own * draws.constant([-0.6, 0.9, 0]), dim=-1)
    roll = torch.where(own, draws.normal(0.5, 0.6, 1), draws.uniform(0, 2 * torch.pi, 1))
    return _axes(forward, draws.constant([0, 1, 0]), roll)


def random_nearness(close: Tensor, draws: Draws) -> Tensor:
    """The size of a pose over its distance (B, 1).

    A body is 2 to 15 m away, or 0.6 to 2.5 m where `close`. A hand is a tenth as far.
    """
    usual = draws.normal(-2.3, 0.42, 1).exp().clamp(0.03, 0.24)
    return torch.where(close, draws.uniform(-1.65, -0.25, 1).exp(), usual)


def project(offsets: Tensor, axes: Tensor, nearness: Tensor) -> tuple[Tensor, Tensor]:
    """Points on the plane z = 1, and whether each is in front of the camera.

    `offsets` (B, K, 3) are from what the camera aims at, in units of the pose's size.
    """
    turned = offsets @ axes.mT * nearness[..., None]
    depth = 1 + turned[..., 2]
    return turned[..., :2] / depth.clamp(min=_MIN_DEPTH)[..., None], depth > _MIN_DEPTH


def _axes(forward: Tensor, up: Tensor, roll: Tensor) -> Tensor:
    """(B, 3, 3) whose rows are the camera's right, down and forward."""
    right = normalize(torch.linalg.cross(forward, up.expand_as(forward)), dim=-1)
    right = right * roll.cos() + torch.linalg.cross(forward, right) * roll.sin()
    return torch.stack([right, torch.linalg.cross(forward, right), forward], dim=1)
