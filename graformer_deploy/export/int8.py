"""The two kinds of 8-bit arithmetic, and a folded model that is ready for one of them."""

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
class FixedScales:
    """TensorRT's and ONNX Runtime's arithmetic: one calibrated scale for all of a product's input, which may clip."""

    scales: dict[str, float]

    def __call__(self, name: str, x: Tensor) -> Tensor:
        scale = self.scales[name]
        return (x / scale).round_().clamp_(-LEVELS - 1, LEVELS).mul_(scale)


@dataclass(frozen=True)
class RunTimeScales:
    """The fused CPU kernel's arithmetic: each joint's row is scaled by its own largest magnitude, so nothing clips."""

    def __call__(self, name: str, x: Tensor) -> Tensor:
        scale = scales_of_rows(x, eight_bits_for(name))
        return (x / scale).round_().mul_(scale)


Quantiser = FixedScales | RunTimeScales
"""`quantiser(name, x)` is the input `x` of the product `name` as 8 bits hold it."""


@dataclass(frozen=True)
class Int8Model:
    """A folded model with some of its products in 8 bits."""

    model: FoldedGraFormer
    """With its constants adjusted. The weights of its 8-bit products are whole multiples of their scales."""
    quantiser: Quantiser
    weight_scales: dict[str, np.ndarray]
    """For each 8-bit product by name, a scale for each output channel."""

    def run(self, inputs: np.ndarray) -> np.ndarray:
        """The poses that this arithmetic gives for inputs (N, J, 2), with all else in FP32."""
        with self.quantising():
            return self.model.run(inputs)

    def quantising(self) -> AbstractContextManager[None]:
        """Within this, `model` rounds the inputs of its 8-bit products."""
        return before_products(self.model, lambda name, x: self.quantiser(name, x) if name in self.weight_scales else x)


@contextmanager
def before_products(model: FoldedGraFormer, hook: Callable[[str, Tensor], Tensor | None]) -> Iterator[None]:
    """Call `hook(name, input)` before each weight product. What it returns, if anything, becomes the input."""

    def call(name: str, _: nn.Module, inputs: tuple[Tensor]) -> Tensor | None:
        return hook(name, inputs[0])

    with ExitStack() as stack:
        for name, product in model.products().items():
            stack.enter_context(product.register_forward_pre_hook(partial(call, name)))
        yield
