"""INT8 weights that make up for the rounding of their inputs, and for their own."""

import copy

import numpy as np
import torch
from torch import Tensor

from graformer_deploy.export.int8 import LEVELS, Int8Model, Quantiser, before_gemms
from graformer_deploy.model.folded import FoldedGraFormer, Gemm

_DAMPING = 1e-2  # of the inputs' mean variance
_SMALLEST_SCALE = 2**-14  # a channel of zeros still needs one


def as_scale(limit: Tensor) -> Tensor:
    """The step with which 8 bits reach this limit."""
    return (limit / LEVELS).clamp(min=_SMALLEST_SCALE)


class Moments:
    """Running sums over a GEMM's rounded inputs, and over the errors that they cause in its output."""

    def __init__(self, gemm: Gemm) -> None:
        inputs, outputs = gemm.weight.shape
        self.rows = 0
        self.input_sum = torch.zeros(inputs, dtype=torch.float64)
        self.error_sum = torch.zeros(outputs, dtype=torch.float64)
        self.input_by_input = torch.zeros(inputs, inputs, dtype=torch.float64)
        self.input_by_error = torch.zeros(inputs, outputs, dtype=torch.float64)
        self._weight = gemm.weight

    def add(self, exact: Tensor, rounded: Tensor) -> None:
        """Take in rows of input, before and after rounding."""
        error = (exact - rounded) @ self._weight
        self.rows += len(rounded)
        self.input_sum += rounded.sum(dim=0)
        self.error_sum += error.sum(dim=0)
        self.input_by_input += rounded.T @ rounded
        self.input_by_error += rounded.T @ error


def quantise_all(model: FoldedGraFormer, inputs: np.ndarray, quantiser: Quantiser) -> Int8Model:
    """A copy with every GEMM in 8 bits. Each is fitted by itself, so any of them can go back to floats."""
    moments = {name: Moments(gemm) for name, gemm in model.gemms().items()}
    with before_gemms(model, lambda name, x: moments[name].add(x, quantiser(name, x))):
        model.run(inputs)
    adjusted = copy.deepcopy(model)
    scales = {name: refit(gemm, moments[name]).numpy() for name, gemm in adjusted.gemms().items()}
    return Int8Model(adjusted, quantiser, scales)


def refit(gemm: Gemm, moments: Moments) -> Tensor:
    """Set the INT8 weights and the bias that best give the exact output from rounded inputs. Returns their scales."""
    mean_input, mean_error = moments.input_sum / moments.rows, moments.error_sum / moments.rows
    covariance = moments.input_by_input / moments.rows - mean_input.outer(mean_input)
    covariance += torch.eye(len(covariance)) * (_DAMPING * covariance.diagonal().mean() + 1e-12)
    error_covariance = moments.input_by_error / moments.rows - mean_input.outer(mean_error)
    best = gemm.weight + torch.linalg.solve(covariance, error_covariance)

    scales = as_scale(best.abs().amax(dim=0).float())
    rounded = _round_in_turn(best / scales, covariance).float() * scales
    mean_shortfall = mean_error + mean_input @ (gemm.weight - rounded).double()
    gemm.weight = rounded
    gemm.bias = gemm.bias + mean_shortfall.float()
    return scales


def _round_in_turn(steps: Tensor, covariance: Tensor) -> Tensor:
    """Round one input's weights at a time, and let the inputs that are still free take up the error (GPTQ).

    `steps` (inputs, outputs) are the weights over their scales.
    """
    order = covariance.diagonal().argsort(descending=True)
    inverse = torch.linalg.inv(covariance[order][:, order])
    spread = torch.linalg.cholesky(inverse, upper=True).numpy()
    rows = steps[order].numpy()
    for n, row in enumerate(rows):
        rounded = np.clip(np.rint(row), -LEVELS, LEVELS)
        uptake = spread[n, n + 1 :] / spread[n, n]
        rows[n + 1 :] -= np.outer(uptake, row - rounded)
        rows[n] = rounded
    return torch.from_numpy(rows)[order.argsort()]
