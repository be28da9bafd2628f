"""Which arithmetic each GEMM of a model gets, and what that does to its poses."""

import copy
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from graformer_deploy.kernels.cpu.arithmetic import SMALLEST_PEAK, Arithmetic, Float32, Int8, Scaled
from graformer_deploy.model.folded import FoldedGraFormer, Gemm

_FOLDED_INTO_EMBEDDING = ("layers.0.qkv",)  # see `tiles.Embedding`


@dataclass(frozen=True)
class PrecisionPlan:
    """How the blocks' GEMMs with weights are computed. All else, the two end layers included, is FP32."""

    model: FoldedGraFormer
    arithmetic: Arithmetic
    int8_scales: dict[str, np.ndarray] = field(default_factory=dict)
    """The GEMMs that are 8-bit instead, by name, with the scale of each output's weights."""

    def arithmetic_of(self, name: str) -> Arithmetic:
        if name in _FOLDED_INTO_EMBEDDING:
            return Float32()
        return eight_bits_for(name) if name in self.int8_scales else self.arithmetic

    @property
    def description(self) -> str:
        int8, total = len(self.int8_scales), len(self.model.gemms())
        if 0 < int8 < total:
            return f"{self.arithmetic.name}, 8-bit in {int8} of {total} GEMMs"
        return Int8.name if int8 else self.arithmetic.name

    def simulate(self, inputs: np.ndarray) -> np.ndarray:
        """The poses that the kernel gives for inputs (N, J, 2), for where its code cannot run."""
        model = copy.deepcopy(self.model)
        for name, gemm in model.gemms().items():
            if isinstance(arithmetic := self.arithmetic_of(name), Scaled):
                weights, scales = arithmetic.round_weights(gemm.weight.numpy(), self.int8_scales.get(name))
                gemm.weight = torch.tensor(weights, dtype=torch.float32)
                gemm.forward = partial(_quantised_gemm, gemm, arithmetic, torch.tensor(scales))  # type: ignore[method-assign]
        return model.run(inputs)


def eight_bits_for(name: str) -> Int8:
    """The 8-bit arithmetic of the GEMM with this name. A feed-forward's `down` reads a ReLU's result."""
    return Int8(never_negative=name.endswith(".down"))


def scales_of_rows(x: Tensor, arithmetic: Scaled) -> Tensor:
    """The value that 1 stands for in each row of a GEMM's input, as the kernel finds it."""
    return x.abs().amax(dim=1, keepdim=True).clamp_(min=SMALLEST_PEAK) / arithmetic.input_levels(x.shape[1])


def _quantised_gemm(gemm: Gemm, arithmetic: Scaled, weight_scales: Tensor, x: Tensor) -> Tensor:
    row_scales = scales_of_rows(x, arithmetic)
    if arithmetic.run is None:
        accumulated = (x / row_scales).round() @ gemm.weight
    else:
        accumulated = _half_gemm((x / row_scales).half(), gemm.weight.half(), arithmetic.run)
    return accumulated * row_scales * weight_scales + gemm.bias


def _half_gemm(x: Tensor, weights: Tensor, run: int) -> Tensor:
    """`x @ weights`, rounded to FP16 after every step of each run, and again as each run joins the total."""
    total = x.new_zeros(len(x), weights.shape[1])
    for columns, rows in zip(x.split(run, dim=1), weights.split(run), strict=True):
        part = torch.zeros_like(total)
        for column, row in zip(columns.T, rows, strict=True):
            part.addcmul_(column[:, None], row)
        total += part
    return total
