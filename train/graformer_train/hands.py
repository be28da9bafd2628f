"""More kinds of hands than one source holds. Poses are (B, 21, 3) in metres, in hand21 order."""

import torch
from torch import Tensor

from graformer_train.draws import Draws

_FINGERS, _JOINTS_A_FINGER = 5, 4


def vary(poses: Tensor, draws: Draws) -> Tensor:
    """Give half the hands another tracker's idea of where the joints are. The wrist goes to the origin."""
    foreign = draws.chance(0.5, 1, 1, 1)
    fingers = (poses[:, 1:] - poses[:, :1]).unflatten(1, (_FINGERS, _JOINTS_A_FINGER))
    bones = torch.diff(fingers, dim=2, prepend=torch.zeros_like(fingers[:, :, :1]))  # the first is from the wrist

    stretch = 1 + draws.normal(0, 0.08, 1, _JOINTS_A_FINGER, 1) + draws.normal(0, 0.04, _FINGERS, _JOINTS_A_FINGER, 1)
    varied = (bones * stretch).cumsum(dim=2)
    varied += draws.normal(0, 0.005, 1, 1, 3)  # the wrist
    varied += draws.normal(0, 0.0025, _FINGERS, 1, 3)  # each finger as a whole
    varied[:, 0, 0] *= draws.uniform(0.5, 1.15, 1)  # some put the thumb's first joint almost at the wrist
    fingers = torch.where(foreign, varied, fingers)
    return torch.cat([torch.zeros_like(poses[:, :1]), fingers.flatten(1, 2)], dim=1)
