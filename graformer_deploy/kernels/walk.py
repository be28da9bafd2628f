"""The folded network as a few tile operations. Each processor has its own tiles; this walk is the same for all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

import numpy as np
from torch import nn

from graformer_deploy.model import folded

Matrix = TypeVar("Matrix")
"""How a set of tiles holds one pose's activations: a row for each joint and a column for each channel."""


@dataclass(frozen=True)
class Convolution:
    """`sum(mixes[k] @ x @ weights[k]) + bias`, or with no mixes, `x @ weights[0] + bias`."""

    name: str
    """Of its GEMM, as `FoldedGraFormer.gemms` and the INT8 plan have it."""
    mixes: np.ndarray | None  # (terms, joints, joints)
    weights: np.ndarray  # (terms, inputs, outputs)
    bias: np.ndarray  # (outputs,), or (joints, outputs)
    mix_last: bool = False
    """Whether the folded model mixes after the GEMM. The sum is the same either way, but INT8's rounding is not."""


class Tiles(Protocol[Matrix]):
    """What a processor must be able to do. Each call writes code, and stores the constants that the code reads."""

    def embed(self, layer: Convolution) -> Matrix:
        """Apply the input layer to the pose's 2D joints."""

    def norm(self, x: Matrix, gain: np.ndarray, bias: np.ndarray) -> Matrix:
        """Each row less its mean, over its deviation, times `gain`, plus `bias`."""

    def attend(self, x: Matrix, query: Convolution, key: Convolution, value: Convolution, heads: int) -> Matrix:
        """For each head, `softmax(q @ k.T) @ v`. The score's scale is already in the query."""

    def convolve(self, x: Matrix, layer: Convolution, relu: bool = False, onto: Matrix | None = None) -> Matrix:
        """Apply the layer, then ReLU if asked, then add the result to `onto`, which is not read again."""

    def repeat(self, x: Matrix, blocks: Sequence[Callable[[Matrix], Matrix]]) -> Matrix:
        """Pass `x` through each block in turn. They make the same calls, with constants of the same shapes."""

    def read_out(self, x: Matrix, layer: Convolution) -> None:
        """Apply the output layer, and store the pose's 3D joints."""


def walk(model: folded.FoldedGraFormer, blocks: int, tiles: Tiles[Matrix]) -> None:
    """Write the whole network with these tiles. `blocks` is the config's: how often its pattern of layers repeats."""
    _Walk(model, tiles).network(blocks)


class _Walk(Generic[Matrix]):
    def __init__(self, model: folded.FoldedGraFormer, tiles: Tiles[Matrix]) -> None:
        self._model, self._tiles = model, tiles
        self._names = {module: name for name, module in model.named_modules()}

    def network(self, blocks: int) -> None:
        model, tiles = self._model, self._tiles
        layers = list(model.layers)
        each = len(layers) // blocks
        first = self._layer(model.input.product, model.input.mix)
        x = tiles.embed(replace(first, bias=first.bias + model.input_bias.numpy()))
        x = tiles.repeat(x, [self._block(layers[start : start + each]) for start in range(0, len(layers), each)])
        tiles.read_out(x, self._layer(model.output.product, model.output.mix))

    def _block(self, layers: list[nn.Module]) -> Callable[[Matrix], Matrix]:
        def block(x: Matrix) -> Matrix:
            for layer in layers:
                if isinstance(layer, folded.Attention):
                    x = self._attention(x, layer)
                elif isinstance(layer, folded.FeedForward):
                    x = self._feed_forward(x, layer)
                else:
                    assert isinstance(layer, folded.GraphLayers)
                    x = self._graph_layers(x, layer)
            return x

        return block

    def _attention(self, x: Matrix, layer: folded.Attention) -> Matrix:
        normed = self._tiles.norm(x, layer.norm.gain.numpy(), layer.norm.bias.numpy())
        qkv = self._layer(layer.qkv)
        thirds = zip(np.split(qkv.weights, 3, axis=2), np.split(qkv.bias, 3), strict=True)
        query, key, value = (replace(qkv, weights=weights, bias=bias) for weights, bias in thirds)
        attended = self._tiles.attend(normed, query, key, value, layer.heads)
        return self._tiles.convolve(attended, self._layer(layer.out), onto=x)

    def _feed_forward(self, x: Matrix, layer: folded.FeedForward) -> Matrix:
        normed = self._tiles.norm(x, layer.norm.gain.numpy(), layer.norm.bias.numpy())
        hidden = self._tiles.convolve(normed, self._layer(layer.up, layer.mix), relu=True)
        return self._tiles.convolve(hidden, self._mixed_after(layer.down, layer.mix, layer.bias.numpy()), onto=x)

    def _graph_layers(self, x: Matrix, layer: folded.GraphLayers) -> Matrix:
        hidden = self._tiles.convolve(x, self._layer(layer.first.product, layer.first.mix), relu=True)
        return self._tiles.convolve(hidden, self._layer(layer.second.product, layer.second.mix), relu=True, onto=x)

    def _layer(self, gemm: folded.Gemm, mix: nn.Module | None = None) -> Convolution:
        """`gemm(mix(x))`."""
        name, weight, bias = self._names[gemm], gemm.weight.numpy(), gemm.bias.numpy()
        if not isinstance(mix, folded.Mix):
            return Convolution(name, None, weight[None], bias)
        mixes = mix.basis.numpy().reshape(mix.joints, mix.terms, mix.joints).transpose(1, 0, 2)
        return Convolution(name, mixes, weight.reshape(mix.terms, -1, weight.shape[1]), bias)

    def _mixed_after(self, gemm: folded.Gemm, mix: nn.Module, bias: np.ndarray) -> Convolution:
        """`mix(gemm(x)) + bias`. The GEMM's own bias is zero, unless INT8 calibration corrected it."""
        layer = self._layer(gemm, mix)
        if layer.mixes is None or not layer.bias.any():
            return replace(layer, bias=layer.bias + bias, mix_last=True)
        mixed_bias = np.outer(layer.mixes[0].sum(axis=1), layer.bias)
        return replace(layer, bias=mixed_bias + bias, mix_last=True)
