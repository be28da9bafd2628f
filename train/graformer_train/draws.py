"""Seeded random numbers on the training device."""

import torch
from torch import Tensor


class Draws:
    """Random tensors whose first axis is the batch."""

    def __init__(self, count: int, seed: int, device: torch.device) -> None:
        self.count, self.device = count, device
        self.generator = torch.Generator(device).manual_seed(seed)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(self.count, *shape, generator=self.generator, device=self.device)

    def normal(self, mean: float, deviation: float, *shape: int) -> Tensor:
        return mean + deviation * torch.randn(self.count, *shape, generator=self.generator, device=self.device)

    def chance(self, probability: float, *shape: int) -> Tensor:
        return self.uniform(0, 1, *shape) < probability

    def choose(self, cumulative: Tensor) -> Tensor:
        """Indices, given the running total of their probabilities."""
        return torch.searchsorted(cumulative, self.uniform(0, 1).to(cumulative.dtype)).clamp(max=len(cumulative) - 1)

    def constant(self, values: object) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)
