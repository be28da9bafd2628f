"""The walk's operations on a CPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from llvmlite import ir

from graformer_deploy.kernels.cpu import attention, norms
from graformer_deploy.kernels.cpu.arithmetic import Float32
from graformer_deploy.kernels.cpu.layers import Weights, for_each_column, mix_then_multiply, multiply_then_mix
from graformer_deploy.kernels.cpu.memory import PADDING, Memory, padded, zero_padded
from graformer_deploy.kernels.cpu.plan import Plan
from graformer_deploy.kernels.cpu.products import Ending, apply_weights, pack_weights
from graformer_deploy.kernels.cpu.vectors import Matrix, VectorEmitter
from graformer_deploy.kernels.emit import FLOAT
from graformer_deploy.kernels.walk import Convolution


@dataclass(frozen=True)
class Embedding:
    """The stream before any layer has added to it: `row_scales * (points @ weights + offsets) + bias`.

    It depends on only a few numbers a joint, so the first attention multiplies those instead of every channel.
    """

    points: Matrix
    weights: np.ndarray
    offsets: np.ndarray
    row_scales: Matrix | None = None
    bias: np.ndarray | None = None


@dataclass(frozen=True)
class Activations:
    values: Matrix
    """With zeros in the columns that pad it."""
    channels: np.ndarray | None = None
    """Which channel each column holds, where they are out of order."""
    embedding: Embedding | None = None


class CpuTiles:
    """Writes the function for one pose: `(inputs, pose, constants, scratch)`."""

    def __init__(self, code: VectorEmitter, plan: Plan) -> None:
        self._code, self._plan = code, plan
        self._joints, self._width = plan.model.joints, plan.model.width
        self._inputs, self._pose, constants, scratch = code.function.args
        self.memory = Memory(code, constants, scratch, self._joints)

    def embed(self, layer: Convolution) -> Activations:
        assert layer.mixes is not None
        memory, (terms, coordinates, _) = self.memory, layer.weights.shape
        inputs = Matrix(self._inputs, self._joints, coordinates, row_bytes=4 * coordinates)
        points = memory.buffer("points", terms * coordinates)
        side_by_side = Weights(np.eye(points.columns).reshape(terms, coordinates, -1), Float32())
        multiply_then_mix(memory, inputs, layer.mixes, side_by_side, np.zeros(points.columns), Ending(), points)
        stream, weights = memory.buffer("stream", padded(self._width)), np.vstack(list(layer.weights))
        mix_then_multiply(memory, points, None, Weights(weights[None], Float32()), layer.bias, Ending(), stream)
        return Activations(stream, embedding=Embedding(points, weights, layer.bias))

    def norm(self, x: Activations, gain: np.ndarray, bias: np.ndarray) -> Activations:
        memory, factors = self.memory, self.memory.buffer("factors", self._joints, rows=2)
        norms.norm_factors(self._code, x.values, self._width, factors)
        if (first := x.embedding) is not None:  # attention comes next, and needs no values
            weights, offsets = (gain * (a - a.mean(axis=1, keepdims=True)) for a in (first.weights, first.offsets))
            return replace(x, embedding=Embedding(first.points, weights, offsets, for_each_column(factors), bias))
        out = memory.buffer("normed", x.values.columns)
        norms.normalise(self._code, x.values, factors, memory.constant(gain), memory.constant(bias), out)
        return Activations(out)

    def attend(
        self, x: Activations, query: Convolution, key: Convolution, value: Convolution, heads: int
    ) -> Activations:
        memory, columns, layers = self.memory, x.values.columns, (query, key, value)
        shape = attention.Heads(heads, self._width // heads)

        def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
            return np.concatenate(
                [zero_padded(a[..., shape.channels], *a.shape[:-1], columns) for a in arrays], axis=-1
            )

        scales = self._plan.int8_scales
        weights = Weights(
            joined([layer.weights for layer in layers]),
            self._plan.arithmetic_of(query.name),
            joined(np.split(scales[query.name], 3)) if query.name in scales else None,
        )
        bias, qkv = joined([layer.bias for layer in layers]), memory.buffer("qkv", 3 * columns)
        if x.embedding is not None:
            self._multiply_embedding(x.embedding, weights.values[0], bias, qkv)
        else:
            mix_then_multiply(memory, x.values, None, weights, bias, Ending(), qkv)
        turned_queries = memory.buffer("turned", self._joints * shape.together, rows=columns // shape.together)
        scores = memory.buffer("scores", turned_queries.columns)
        out = replace(memory.buffer("attended", columns + PADDING), columns=columns)
        attention.attend(self._code, shape, qkv, turned_queries, scores, out)
        return Activations(out, channels=shape.channels)

    def convolve(
        self, x: Activations, layer: Convolution, relu: bool = False, onto: Activations | None = None
    ) -> Activations:
        values = layer.weights if x.channels is None else layer.weights[:, x.channels]
        weights = Weights(values, self._plan.arithmetic_of(layer.name), self._plan.int8_scales.get(layer.name))
        out = onto.values if onto else self.memory.buffer("hidden", padded(values.shape[2]))
        ending = Ending(relu, accumulate=onto is not None)
        if layer.mixes is not None and layer.mix_last:
            multiply_then_mix(self.memory, x.values, layer.mixes, weights, layer.bias, ending, out)
        else:
            mix_then_multiply(self.memory, x.values, layer.mixes, weights, layer.bias, ending, out)
        return Activations(out)

    def repeat(self, x: Activations, blocks: Sequence[Callable[[Activations], Activations]]) -> Activations:
        for block in blocks:
            x = block(x)
        return x

    def read_out(self, x: Activations, layer: Convolution) -> None:
        assert layer.mixes is not None
        code, result = self._code, self.memory.buffer("result", 3)
        weights = Weights(layer.weights, Float32())
        multiply_then_mix(self.memory, x.values, layer.mixes, weights, layer.bias, Ending(), result)
        pose = Matrix(self._pose, self._joints, 3, row_bytes=12)
        with code.loop(self._joints) as joint:
            code.write(code.read(result, joint, 0, ir.VectorType(FLOAT, 3)), pose, joint, 0)

    def _multiply_embedding(self, x: Embedding, weights: np.ndarray, bias: np.ndarray, out: Matrix) -> None:
        """`out = x @ weights + bias`, with the weights folded into the embedding's own."""
        code, memory = self._code, self.memory
        first_sums, added = memory.constant(x.offsets @ weights), memory.constant(x.bias @ weights + bias)
        packed = memory.stored(pack_weights(x.weights @ weights, Float32(), code.processor))
        apply_weights(code, Float32(), x.points, packed, x.row_scales, None, first_sums, added, Ending(), out)
