"""Static and dynamic quantisation, and a folded model that is ready for one of them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor, nn

from graformer_deploy.kernels.cpu.plan import eight_bits_for, scales_of_rows
from graformer_deploy.model.folded import FoldedGraFormer

LEVELS = 127


@dataclass(frozen=True)
class StaticQuantiser:
    """TensorRT's and ONNX Runtime's arithmetic: one calibrated scale for all of a GEMM's input, which may clip."""

    scales: dict[str, float]

    def __call__(self, name: str, x: Tensor) -> Tensor:
        scale = self.scales[name]
        return (x / scale).round_().clamp_(-LEVELS - 1, LEVELS).mul_(scale)


@dataclass(frozen=True)
class DynamicQuantiser:
    """The fused CPU kernel's arithmetic: each joint's row is scaled by its own largest magnitude, so nothing clips."""

    def __call__(self, name: str, x: Tensor) -> Tensor:
        scale = scales_of_rows(x, eight_bits_for(name))
        return (x / scale).round_().mul_(scale)


Quantiser = StaticQuantiser | DynamicQuantiser
"""`quantiser(name, x)` is the input `x` of the GEMM `name` as 8 bits hold it."""


@dataclass(frozen=True)
class Int8Model:
    """A folded model with some of its GEMMs in 8 bits."""

    model: FoldedGraFormer
    """With its constants adjusted. The weights of its 8-bit GEMMs are whole multiples of their scales."""
    quantiser: Quantiser
    weight_scales: dict[str, np.ndarray]
    """For each 8-bit GEMM by name, a scale for each output channel."""

    def run(self, inputs: np.ndarray) -> np.ndarray:
        """The poses that this arithmetic gives for inputs (N, J, 2), with all else in FP32."""
        with self.quantising():
            return self.model.run(inputs)

    def quantising(self) -> AbstractContextManager[None]:
        """Within this, `model` rounds the inputs of its 8-bit GEMMs."""
        return before_gemms(self.model, lambda name, x: self.quantiser(name, x) if name in self.weight_scales else x)


@contextmanager
def before_gemms(model: FoldedGraFormer, hook: Callable[[str, Tensor], Tensor | None]) -> Iterator[None]:
    """Call `hook(name, input)` before each GEMM. What it returns, if anything, becomes the input."""

    def call(name: str, _: nn.Module, inputs: tuple[Tensor]) -> Tensor | None:
        return hook(name, inputs[0])

    with ExitStack() as stack:
        for name, gemm in model.gemms().items():
            stack.enter_context(gemm.register_forward_pre_hook(partial(call, name)))
        yield
