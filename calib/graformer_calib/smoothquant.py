"""SmoothQuant: evening out the channels of each GEMM's input, with constants that are there anyway.

One scale serves all the channels, so a wide one costs the narrow ones their precision. Dividing a channel where it
is made and multiplying the weights that read it leaves the network's function as it was.
"""

import copy
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from graformer_deploy.export.int8 import before_gemms
from graformer_deploy.model import folded
from graformer_deploy.model.folded import FoldedGraFormer, Gemm

_FLOOR = 0.25  # of the typical size: a channel that is quiet in calibration may not be in use


@dataclass(frozen=True)
class _Span:
    """The values that each channel takes."""

    low: Tensor
    high: Tensor

    @property
    def middle(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def reach(self) -> Tensor:
        """How far from zero each channel goes."""
        return self.high.maximum(-self.low)


def smooth(model: FoldedGraFormer, inputs: np.ndarray, strength: float) -> FoldedGraFormer:
    """A copy that computes the same function from more even channels.

    A `strength` of 1 evens out the activations wholly, at the weights' expense; 0 evens out the weights.
    """
    model = copy.deepcopy(model)
    spans = _spans(model, inputs)
    for layer in model.layers:
        if isinstance(layer, folded.Attention):
            _smooth_attention(layer, spans, strength)
        elif isinstance(layer, folded.FeedForward):
            _smooth_feed_forward(layer, spans, strength)
        else:
            assert isinstance(layer, folded.GraphLayers)
            _smooth_graph_layers(layer, spans, strength)
    return model


def _spans(model: FoldedGraFormer, inputs: np.ndarray) -> dict[Gemm, _Span]:
    spans: dict[str, _Span] = {}

    def widen(name: str, x: Tensor) -> None:
        low, high = x.amin(dim=0), x.amax(dim=0)
        so_far = spans.get(name, _Span(low, high))
        spans[name] = _Span(low.minimum(so_far.low), high.maximum(so_far.high))

    with before_gemms(model, widen):
        model.run(inputs)
    return {gemm: spans[name] for name, gemm in model.gemms().items()}


def _smooth_attention(layer: folded.Attention, spans: dict[Gemm, _Span], strength: float) -> None:
    """Attention weights sum to one, so a shift or a scale of the values passes through them."""
    value_weight, value_bias = layer.qkv.weight[:, -layer.width :], layer.qkv.bias[-layer.width :]
    reach = _centre(value_bias, layer.out, spans[layer.out])
    _even_out(value_weight, value_bias, layer.out, reach, strength)
    reach = _centre(layer.norm.bias, layer.qkv, spans[layer.qkv])
    _even_out(layer.norm.gain, layer.norm.bias, layer.qkv, reach, strength)


def _smooth_feed_forward(layer: folded.FeedForward, spans: dict[Gemm, _Span], strength: float) -> None:
    """Neither ReLU nor the adjacency lets a shift through, so nothing is centred."""
    _even_out(layer.up.weight, layer.up.bias, layer.down, spans[layer.down].reach, strength)
    _even_out(layer.norm.gain, layer.norm.bias, layer.up, spans[layer.up].reach, strength)


def _smooth_graph_layers(layer: folded.GraphLayers, spans: dict[Gemm, _Span], strength: float) -> None:
    """The first GEMM's channels are the residual stream's, which has no scale to change; its terms have."""
    first, second = layer.first, layer.second
    reach = _even_out_terms(second, spans[second.product].reach, strength)
    _even_out(first.product.weight, first.product.bias, second.product, reach, strength)
    _even_out_terms(first, spans[first.product].reach, strength)


def _centre(bias: Tensor, reader: Gemm, span: _Span) -> Tensor:
    """Move each channel's middle from the `bias` that makes it to its reader's bias. Returns its new reach."""
    bias -= span.middle
    reader.bias += span.middle @ reader.weight
    return span.high - span.middle


def _even_out(gain: Tensor, bias: Tensor, reader: Gemm, reach: Tensor, strength: float) -> None:
    """Rescale the channels that `gain` and `bias` make, along their last axis, and the weights that read them."""
    weight = reader.weight.view(-1, len(bias), reader.weight.shape[1])  # (terms, in, out)
    factors = _factors(reach, weight.norm(dim=(0, 2)), strength)
    gain /= factors
    bias /= factors
    weight *= factors[:, None]


def _even_out_terms(conv: folded.Conv, reach: Tensor, strength: float) -> Tensor:
    """Rescale the terms of the basis. Returns how far each channel then reaches in any term."""
    mix = conv.mix
    reach = reach.view(mix.terms, mix.width)
    weight = conv.product.weight.view(mix.terms, mix.width, -1)
    factors = _factors(reach.amax(dim=1), weight.norm(dim=(1, 2)), strength)
    factors = factors / factors[0]  # Chebyshev's first term stays the identity, which the kernels skip
    mix.basis.view(mix.joints, mix.terms, mix.joints).div_(factors[:, None])
    weight *= factors[:, None, None]
    return (reach / factors[:, None]).amax(dim=0)


def _factors(reach: Tensor, weight_size: Tensor, strength: float) -> Tensor:
    """What to divide each channel by. Their geometric mean is 1, so that magnitudes stay where FP16 had them."""
    factors = _floored(reach) ** strength / _floored(weight_size) ** (1 - strength)
    return factors / factors.log().mean().exp()


def _floored(sizes: Tensor) -> Tensor:
    return sizes.clamp(min=_FLOOR * float(sizes.mean()) + 1e-12)
