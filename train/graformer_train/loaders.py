"""Training batches. Each is a function of the seed and the step alone, which is what makes a resume exact."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from graformer_deploy.pose.geometry import Normalisation
from graformer_deploy.pose.skeleton import Skeleton
from graformer_train import bodies, hands
from graformer_train.draws import Draws
from graformer_train.views import Batch, random_views

_POSES_AT_ONCE = {"cpu": 2**13, "cuda": 2**18}  # augmenting is many small operations, so do many batches together


def derive_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


class Loader(Protocol):
    size: int
    """Poses in an epoch."""

    def batch(self, step: int) -> Batch:
        """The poses of this step, on the device."""


class PairLoader:
    """Fixed 2D and 3D pairs, in a new order each epoch. The processes take its batches in turn."""

    def __init__(self, inputs: Tensor, targets: Tensor, batch_size: int, seed: int, rank: int, world: int) -> None:
        self.size = len(inputs)
        self._pairs = Batch(inputs, targets)
        self._batch_size = min(batch_size, self.size)
        self._seed = seed
        self._rank, self._world = rank, world
        self._epoch = -1
        self._order = torch.empty(0)

    def batch(self, step: int) -> Batch:
        epoch, place = divmod(step * self._world + self._rank, self.size // self._batch_size)
        if epoch != self._epoch:
            generator = torch.Generator().manual_seed(derive_seed(self._seed, epoch))
            self._order = torch.randperm(self.size, generator=generator).to(self._pairs.inputs.device)
            self._epoch = epoch
        rows = self._order[place * self._batch_size : (place + 1) * self._batch_size]
        return self._pairs.take(rows)


class PoseSampler:
    """3D poses to draw from. Bodies are drawn by rarity, and bodies and hands are varied."""

    def __init__(self, poses: Tensor, skeleton: Skeleton) -> None:
        self.poses, self.skeleton = poses, skeleton
        odds = (bodies.rarity(poses, skeleton) if skeleton.has_body else poses.new_ones(len(poses))).double()
        self._cumulative = odds.cumsum(dim=0) / odds.sum()

    def draw(self, draws: Draws) -> Tensor:
        poses = self.poses[draws.choose(self._cumulative)]
        if self.skeleton.has_body:
            poses = bodies.repose(poses, self.poses[draws.choose(self._cumulative)], self.skeleton, draws)
        return hands.vary(poses, draws) if self.skeleton.is_hand else poses


class ViewLoader:
    """3D poses, each seen anew by a random camera and detector."""

    def __init__(self, poses: Tensor, skeleton: Skeleton, norm: Normalisation, batch_size: int, seed: int) -> None:
        self.size = len(poses)
        self._sampler = PoseSampler(poses, skeleton)
        self._norm = norm
        self._batch_size = batch_size
        self._seed = seed
        self._steps_at_once = max(1, _POSES_AT_ONCE[poses.device.type] // batch_size)
        self._round = -1
        self._views = Batch(torch.empty(0), torch.empty(0))

    def sample(self, count: int, seed: int) -> Batch:
        draws = Draws(count, seed, self._sampler.poses.device)
        return random_views(self._sampler.draw(draws), self._sampler.skeleton, self._norm, draws)

    def batch(self, step: int) -> Batch:
        current, place = divmod(step, self._steps_at_once)
        if current != self._round:
            self._round = current
            self._views = self.sample(self._steps_at_once * self._batch_size, derive_seed(self._seed, current))
        rows = slice(place * self._batch_size, (place + 1) * self._batch_size)
        return self._views.take(rows)
