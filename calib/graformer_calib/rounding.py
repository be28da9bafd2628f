"""INT8 weights that make up for the errors before them and for their own rounding."""

import numpy as np
import torch
from torch import Tensor

from graformer_calib.ranges import LEVELS
from graformer_deploy.model.folded import Product

_DAMPING = 1e-2  # of the inputs' mean variance


def as_scale(limit: Tensor) -> Tensor:
    """The step that reaches this limit, as a normal FP16 number, which is how the graph stores it."""
    return (limit / LEVELS * (1 + 2**-10)).clamp(min=2**-14).half().float()


def quantise(x: Tensor, scale: float) -> Tensor:
    return (x / scale).round_().clamp_(-LEVELS - 1, LEVELS).mul_(scale)


def refit(product: Product, seen: Tensor, wanted: Tensor) -> Tensor:
    """Set INT8 weights and a bias so that the quantised inputs `seen` give `wanted`. Returns the weights' scales."""
    mean = seen.mean(dim=0)
    centred = seen - mean
    covariance = (centred.T @ centred).double()
    covariance += torch.eye(len(mean)) * (_DAMPING * covariance.diagonal().mean() + 1e-12)
    weight = product.weight + torch.linalg.solve(covariance, (centred.T @ (wanted - product.forward(seen))).double())
    scales = as_scale(weight.abs().amax(dim=0).float())
    product.weight = _round_in_turn(weight, covariance, scales).float() * scales
    product.bias = wanted.mean(dim=0) - mean @ product.weight
    return scales


def _round_in_turn(weight: Tensor, covariance: Tensor, scales: Tensor) -> Tensor:
    """Round one input's weights at a time, and let the inputs that are still free take up the error (GPTQ)."""
    order = covariance.diagonal().argsort(descending=True)
    spread = torch.linalg.cholesky(torch.linalg.inv(covariance[order][:, order]), upper=True).numpy()
    steps = (weight[order] / scales).numpy()
    for n, row in enumerate(steps):
        rounded = np.clip(np.rint(row), -LEVELS, LEVELS)
        steps[n + 1 :] -= np.outer(spread[n, n + 1 :] / spread[n, n], row - rounded)
        steps[n] = rounded
    return torch.from_numpy(steps)[order.argsort()]
