"""A folded model with some of its products in simulated INT8."""

import copy
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from graformer_calib.observe import before_products
from graformer_calib.ranges import Histogram, clip_limit
from graformer_calib.rounding import as_scale, quantise, refit
from graformer_deploy.model.folded import FoldedGraFormer


def input_scales(model: FoldedGraFormer, inputs: np.ndarray, method: str) -> dict[str, float]:
    histograms: dict[str, Histogram] = defaultdict(Histogram)
    with before_products(model, lambda name, x: histograms[name].add(x)):
        model.run(inputs)
    return {name: float(as_scale(torch.tensor(clip_limit(seen, method)))) for name, seen in histograms.items()}


@dataclass(frozen=True)
class Quantised:
    model: FoldedGraFormer
    """Its INT8 products hold whole multiples of their scales."""
    input_scales: dict[str, float]
    weight_scales: dict[str, Tensor]

    def run(self, inputs: np.ndarray) -> np.ndarray:
        with before_products(self.model, self.quantise_input):
            return self.model.run(inputs)

    def quantise_input(self, name: str, x: Tensor) -> Tensor | None:
        return quantise(x, self.input_scales[name]) if name in self.weight_scales else None


@torch.inference_mode()
def fit(
    model: FoldedGraFormer, inputs: np.ndarray, scales: dict[str, float], names: Collection[str], alone: bool = False
) -> Quantised:
    """Quantise these products in order, each to give the float model's output from the input it will really get.

    With `alone`, each is fitted as if it were the only one in INT8.
    """
    result = Quantised(copy.deepcopy(model), scales, {})
    originals, products = model.products(), result.model.products()
    clean: dict[str, Tensor] = {}

    def fit_product(name: str, x: Tensor) -> Tensor | None:
        if name in names:
            seen = quantise(x, scales[name])
            result.weight_scales[name] = refit(products[name], seen, originals[name].forward(clean[name]))
            return seen
        return None

    stream = noisy = model.embed(torch.tensor(inputs))
    with before_products(model, clean.__setitem__), before_products(result.model, fit_product):
        for original, layer in zip(model.layers, result.model.layers, strict=True):
            clean.clear()
            stream = stream + original(stream)
            if alone:
                for name, x in clean.items():
                    fit_product(name, x)
            else:
                noisy = noisy + layer(noisy)
    return result
