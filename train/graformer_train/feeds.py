"""Training batches. Each is a function of the seed and the step alone, which is what makes a resume exact."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from graformer_deploy.pose.geometry import Normalisation
from graformer_deploy.pose.skeleton import Skeleton
from graformer_train import bodies
from graformer_train.draws import Draws
from graformer_train.views import random_views

_POSES_AT_ONCE = {"cpu": 2**13, "cuda": 2**18}  # augmenting is many small operations, so do many batches together


def derive_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


class Feed(Protocol):
    size: int
    """Poses in an epoch."""

    def batch(self, step: int) -> tuple[Tensor, Tensor]:
        """Inputs (B, J, 2) and root-relative targets (B, J, 3), on the device."""


class PairFeed:
    """Fixed 2D and 3D pairs, in a new order each epoch. The processes take its batches in turn."""

    def __init__(self, inputs: Tensor, targets: Tensor, batch_size: int, seed: int, rank: int, world: int) -> None:
        self._rank, self._world = rank, world
        self.size = len(inputs)
        self._inputs, self._targets, self._batch_size, self._seed = inputs, targets, min(batch_size, self.size), seed
        self._epoch, self._order = -1, torch.empty(0)

    def batch(self, step: int) -> tuple[Tensor, Tensor]:
        epoch, place = divmod(step * self._world + self._rank, self.size // self._batch_size)
        if epoch != self._epoch:
            generator = torch.Generator().manual_seed(derive_seed(self._seed, epoch))
            self._epoch, self._order = epoch, torch.randperm(self.size, generator=generator).to(self._inputs.device)
        rows = self._order[place * self._batch_size : (place + 1) * self._batch_size]
        return self._inputs[rows], self._targets[rows]


class Motion:
    """3D poses to draw from. Bodies are drawn by rarity, and varied."""

    def __init__(self, poses: Tensor, skeleton: Skeleton) -> None:
        self.poses, self.skeleton = poses, skeleton
        odds = (bodies.rarity(poses, skeleton) if skeleton.is_body else poses.new_ones(len(poses))).double()
        self._cumulative = odds.cumsum(dim=0) / odds.sum()

    def draw(self, draws: Draws) -> Tensor:
        poses = self.poses[draws.choose(self._cumulative)]
        if self.skeleton.is_body:
            poses = bodies.vary(poses, self.poses[draws.choose(self._cumulative)], self.skeleton, draws)
        return poses


class MotionFeed:
    """3D poses, each seen anew by a random camera and detector."""

    def __init__(self, poses: Tensor, skeleton: Skeleton, norm: Normalisation, batch_size: int, seed: int) -> None:
        self.size = len(poses)
        self._motion, self._norm, self._batch_size, self._seed = Motion(poses, skeleton), norm, batch_size, seed
        self._steps_at_once = max(1, _POSES_AT_ONCE[poses.device.type] // batch_size)
        self._round, self._pairs = -1, (torch.empty(0), torch.empty(0))

    def sample(self, count: int, seed: int) -> tuple[Tensor, Tensor]:
        draws = Draws(count, seed, self._motion.poses.device)
        return random_views(self._motion.draw(draws), self._motion.skeleton, self._norm, draws)

    def batch(self, step: int) -> tuple[Tensor, Tensor]:
        current, place = divmod(step, self._steps_at_once)
        if current != self._round:
            self._round = current
            self._pairs = self.sample(self._steps_at_once * self._batch_size, derive_seed(self._seed, current))
        rows = slice(place * self._batch_size, (place + 1) * self._batch_size)
        return self._pairs[0][rows], self._pairs[1][rows]
