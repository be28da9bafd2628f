"""The walk's operations on a CPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from llvmlite import ir

from graformer_deploy.kernels.cpu import attention, norms
from graformer_deploy.kernels.cpu.arithmetic import Float32
from graformer_deploy.kernels.cpu.gemm import Epilogue, apply_weights, pack_weights
from graformer_deploy.kernels.cpu.layers import TERMS, Weights, for_each_column, mix_then_multiply, multiply_then_mix
from graformer_deploy.kernels.cpu.memory import PADDING, Memory, padded, zero_padded
from graformer_deploy.kernels.cpu.plan import PrecisionPlan
from graformer_deploy.kernels.cpu.vectors import Matrix, VectorEmitter
from graformer_deploy.kernels.emit import FLOAT
from graformer_deploy.kernels.walk import Convolution


@dataclass(frozen=True)
class Embedding:
    """The stream before any layer has added to it, as the formula `points @ weights + offsets`.

    It depends on only a few numbers a joint, so the first attention multiplies those instead of every channel.
    """

    points: Matrix
    weights: np.ndarray
    offsets: np.ndarray


@dataclass(frozen=True)
class Stored:
    """Activations that lie in memory."""

    values: Matrix
    """With zeros in the columns that pad it."""
    channels: np.ndarray | None = None
    """Which channel each column holds, where they are out of order."""
    embedding: Embedding | None = None
    """The same values as a formula, while they are the input layer's."""


@dataclass(frozen=True)
class Normed:
    """A layer norm's result. It is computed by whatever reads it, so that the first attention can do without it."""

    source: Stored
    factors: Matrix
    gain: np.ndarray
    bias: np.ndarray


Activations = Stored | Normed


class CpuTiles:
    """Writes the function for one pose: `(inputs, pose, constants, scratch)`."""

    def __init__(self, code: VectorEmitter, plan: PrecisionPlan) -> None:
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
        multiply_then_mix(memory, inputs, layer.mixes, side_by_side, Epilogue(), points)
        stream, weights = memory.buffer("stream", padded(self._width)), np.vstack(list(layer.weights))
        epilogue = Epilogue(bias=memory.constant(layer.bias))
        mix_then_multiply(memory, points, None, Weights(weights[None], Float32()), epilogue, stream)
        return Stored(stream, embedding=Embedding(points, weights, layer.bias))

    def norm(self, x: Activations, gain: np.ndarray, bias: np.ndarray) -> Activations:
        x, factors = self._stored(x), self.memory.buffer("norm factors", self._joints, rows=2)
        norms.norm_factors(self._code, x.values, self._width, factors)
        return Normed(x, factors, gain, bias)

    def attend(
        self, x: Activations, query: Convolution, key: Convolution, value: Convolution, heads: int
    ) -> Activations:
        memory, columns = self.memory, padded(self._width)
        shape = attention.Heads(heads, self._width // heads)

        def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
            reordered = [array[..., shape.channels] for array in arrays]
            return np.concatenate([zero_padded(array, *array.shape[:-1], columns) for array in reordered], axis=-1)

        layers, qkv = (query, key, value), memory.buffer(TERMS, 3 * columns)
        values, bias = joined([layer.weights for layer in layers]), joined([layer.bias for layer in layers])
        if isinstance(x, Normed) and x.source.embedding is not None:
            self._multiply_embedding(x.source.embedding, x, values[0], bias, qkv)
        else:
            int8_scales = self._plan.int8_scales.get(query.name)
            scales = None if int8_scales is None else joined(np.split(int8_scales, 3))
            weights = Weights(values, self._plan.arithmetic_of(query.name), scales)
            mix_then_multiply(memory, self._stored(x).values, None, weights, Epilogue(bias=memory.constant(bias)), qkv)
        transposed = memory.buffer("transposed", self._joints * shape.together, rows=columns // shape.together)
        scores = memory.buffer("scores", transposed.columns)
        out = replace(memory.buffer("hidden", columns + PADDING), columns=columns)
        attention.attend(self._code, shape, qkv, transposed, scores, out)
        return Stored(out, channels=shape.channels)

    def convolve(
        self, x: Activations, layer: Convolution, relu: bool = False, onto: Activations | None = None
    ) -> Activations:
        x = self._stored(x)
        values = layer.weights if x.channels is None else layer.weights[:, x.channels]
        weights = Weights(values, self._plan.arithmetic_of(layer.name), self._plan.int8_scales.get(layer.name))
        out = self._stored(onto).values if onto else self.memory.buffer("hidden", padded(values.shape[2]))
        epilogue = Epilogue(bias=self.memory.constant(layer.bias), relu=relu, residual=onto is not None)
        if layer.mixes is not None and layer.mix_last:
            multiply_then_mix(self.memory, x.values, layer.mixes, weights, epilogue, out)
        else:
            mix_then_multiply(self.memory, x.values, layer.mixes, weights, epilogue, out)
        return Stored(out)

    def repeat(self, x: Activations, blocks: Sequence[Callable[[Activations], Activations]]) -> Activations:
        for block in blocks:
            x = block(x)
        return x

    def read_out(self, x: Activations, layer: Convolution) -> None:
        assert layer.mixes is not None
        code, result = self._code, self.memory.buffer("result", 3)
        weights, epilogue = Weights(layer.weights, Float32()), Epilogue(bias=self.memory.constant(layer.bias))
        multiply_then_mix(self.memory, self._stored(x).values, layer.mixes, weights, epilogue, result)
        pose = Matrix(self._pose, self._joints, 3, row_bytes=12)
        with code.loop(self._joints) as joint:
            code.write(code.read(result, joint, 0, ir.VectorType(FLOAT, 3)), pose, joint, 0)

    def _stored(self, x: Activations) -> Stored:
        if isinstance(x, Stored):
            return x
        memory, out = self.memory, self.memory.buffer("normed", x.source.values.columns)
        norms.normalise(self._code, x.source.values, x.factors, memory.constant(x.gain), memory.constant(x.bias), out)
        return Stored(out)

    def _multiply_embedding(
        self, embedding: Embedding, norm: Normed, weights: np.ndarray, bias: np.ndarray, out: Matrix
    ) -> None:
        """`out = norm(embedding) @ weights + bias`. All but each row's scale folds into the embedding's constants."""
        code, memory = self._code, self.memory

        def folded(rows: np.ndarray) -> np.ndarray:
            return (norm.gain * (rows - rows.mean(axis=1, keepdims=True))) @ weights

        initial = memory.constant(folded(embedding.offsets))
        epilogue = Epilogue(row_scales=for_each_column(norm.factors), bias=memory.constant(norm.bias @ weights + bias))
        packed = memory.stored(pack_weights(folded(embedding.weights), Float32(), code.processor))
        apply_weights(code, Float32(), embedding.points, packed, initial, epilogue, out)
