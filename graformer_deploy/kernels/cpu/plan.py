"""Which arithmetic each product of a model gets, and what that does to its poses."""

from dataclasses import dataclass, field

import numpy as np

from graformer_deploy.kernels.cpu.arithmetic import Float32, Int8
from graformer_deploy.model.folded import FoldedGraFormer


@dataclass(frozen=True)
class Plan:
    """How the blocks' products by weights are computed. All else, the two end layers included, is FP32."""

    model: FoldedGraFormer
    arithmetic: Float32
    int8_scales: dict[str, np.ndarray] = field(default_factory=dict)
    """The products that are 8-bit instead, by name, with the scale of each output's weights."""

    def arithmetic_of(self, product: str) -> Float32:
        return Int8(never_negative=product.endswith(".down")) if product in self.int8_scales else self.arithmetic

    @property
    def description(self) -> str:
        int8, total = len(self.int8_scales), len(self.model.products())
        if 0 < int8 < total:
            return f"{Int8.name} in {int8} of {total} products, else {self.arithmetic.name}"
        return Int8.name if int8 else self.arithmetic.name
