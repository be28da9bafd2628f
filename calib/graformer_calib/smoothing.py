"""Evening out the channels of each product's input, by changing constants that are there anyway.

One scale serves a whole activation, so a wide channel costs the narrow ones their precision. Dividing a channel
where it is made and multiplying the weights that read it leaves the network's function as it was.
"""

import copy

import numpy as np
import torch
from torch import Tensor

from graformer_calib.observe import before_products
from graformer_deploy.model import folded
from graformer_deploy.model.folded import FoldedGraFormer, Product

_STRENGTH = 0.9  # 1 evens the activations out wholly, at the weights' expense; their rounding is compensated
_FLOOR = 0.25  # of the typical range: a channel that is quiet in calibration may not be in use


def smooth(model: FoldedGraFormer, inputs: np.ndarray) -> FoldedGraFormer:
    model = copy.deepcopy(model)
    extremes: dict[str, tuple[Tensor, Tensor]] = {}

    def watch(name: str, x: Tensor) -> None:
        low, high = x.aminmax(dim=0)
        seen = extremes.get(name, (low, high))
        extremes[name] = low.minimum(seen[0]), high.maximum(seen[1])

    with before_products(model, watch):
        model.run(inputs)
    seen = {product: extremes[name] for name, product in model.products().items()}
    for layer in model.layers:
        if isinstance(layer, folded.Attention):
            _even_out(layer.v.weight, layer.v.bias, [layer.out], *seen[layer.out], centre=True)
            _even_out(layer.norm.gain, layer.norm.bias, [layer.q, layer.k, layer.v], *seen[layer.q], centre=True)
        elif isinstance(layer, folded.FeedForward):  # neither ReLU nor the adjacency lets a shift through
            _even_out(layer.up.weight, layer.up.bias, [layer.down], *seen[layer.down])
            _even_out(layer.norm.gain, layer.norm.bias, [layer.up], *seen[layer.up])
        elif isinstance(layer, folded.GraphLayers):
            first, second = layer.first, layer.second
            reach = _even_out_terms(second, *seen[second.product])
            _even_out(first.product.weight, first.product.bias, [second.product], -reach, reach)
            _even_out_terms(first, *seen[first.product])  # its channels are the residual stream's, which has no scale
    return model


def _factors(reach: Tensor, weight_size: Tensor) -> Tensor:
    reach = reach.clamp(min=_FLOOR * float(reach.mean()) + 1e-12)
    weight_size = weight_size.clamp(min=_FLOOR * float(weight_size.mean()) + 1e-12)
    factors = reach**_STRENGTH / weight_size ** (1 - _STRENGTH)
    return factors / factors.log().mean().exp()  # magnitudes stay where FP16 had them


def _even_out(
    gain: Tensor, bias: Tensor, readers: list[Product], low: Tensor, high: Tensor, centre: bool = False
) -> None:
    """`gain` and `bias` make the channels, along their last axis."""
    middle = (low + high) / 2 * centre
    weights = [reader.weight.view(-1, len(bias), reader.weight.shape[1]) for reader in readers]  # (terms, in, out)
    factors = _factors((high - middle).maximum(middle - low), torch.cat(weights).norm(dim=(0, 2)))
    for reader, weight in zip(readers, weights, strict=True):
        reader.bias += middle @ weight[0]
        weight *= factors[:, None]
    gain /= factors
    bias.sub_(middle).div_(factors)


def _even_out_terms(conv: folded.Conv, low: Tensor, high: Tensor) -> Tensor:
    """Scale each term of the basis, and return how far each channel then reaches."""
    mix = conv.mix
    reach = high.maximum(-low).view(mix.terms, mix.width)
    weight = conv.product.weight.view(mix.terms, mix.width, -1)
    factors = _factors(reach.amax(dim=1), weight.norm(dim=(1, 2)))
    mix.basis.view(mix.joints, mix.terms, mix.joints).div_(factors[:, None])
    weight *= factors[:, None, None]
    return (reach / factors[:, None]).amax(dim=0)
