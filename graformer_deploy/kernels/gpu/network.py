"""The code for each step: one pose through the whole network, in one warp's registers.

GEMMs take FP16 operands. Their accumulators, the norms, the softmax and the residual stream are FP32.
"""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from graformer_deploy.kernels.emit import FLOAT
from graformer_deploy.kernels.gpu.fragments import (
    BLOCK,
    TILE,
    Accumulators,
    Fragments,
    Halves,
    blocks_in,
    column_tiles,
    elementwise,
)
from graformer_deploy.kernels.gpu.steps import Attend, Convolve, Norm, Steps
from graformer_deploy.kernels.gpu.warp import Warp
from graformer_deploy.kernels.gpu.weight_pipeline import WeightPipeline
from graformer_deploy.kernels.walk import Convolution
from graformer_deploy.model.network import NORM_EPSILON


class Network:
    def __init__(self, warp: Warp, pipeline: WeightPipeline, steps: Steps) -> None:
        self._warp, self._pipeline, self._steps = warp, pipeline, steps
        self._fragments = Fragments(warp, pipeline)
        self._block_rows = blocks_in(steps.joints)
        # A GEMM is computed this many columns at a time: enough independent accumulators to keep a tensor core busy,
        # and few enough to stay in registers.
        self._slice_columns = 48 if steps.joints <= TILE else 32

    def run(self, x: ir.Value, y: ir.Value) -> list[ir.Value]:
        """From 2D joints to 3D ones, with joint `j` in lane `j`. Spare lanes must hold small finite values."""
        steps, fragments = self._steps, self._fragments
        stream = self._end_layer(fragments.from_lanes(x, y, steps.joints), steps.first)
        pose = self._end_layer(self._blocks(stream), steps.last)
        return [fragments.to_lanes(pose, axis) for axis in range(3)]

    def _end_layer(self, x: Accumulators, layer: Convolution) -> Accumulators:
        """FP16 metres step by up to a millimetre, so the two ends hold each operand in two parts."""
        with self._pipeline.section():
            operand = self._fragments.halves(x, parts=2)
            mixes = self._load_mixes(layer, parts=2)
            return np.hstack([self._columns(operand, layer, columns, mixes) for columns in self._slices(layer)])

    def _blocks(self, stream: Accumulators) -> Accumulators:
        pipeline = self._pipeline

        def one_block(_: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
            pipeline.state = carried[stream.size :]
            with pipeline.section():
                result = self._block(np.reshape(carried[: stream.size], stream.shape))
            return [*result.flat, *pipeline.state]

        carried = self._warp.accumulate(self._steps.blocks, [*stream.flat, *pipeline.state], one_block)
        return np.reshape(carried[: stream.size], stream.shape)

    def _block(self, stream: Accumulators) -> Accumulators:
        matrices = [stream]
        for step in self._steps.of_a_block:
            x = matrices[step.source]
            if isinstance(step, Norm):
                matrices.append(self._norm(x, step))
            elif isinstance(step, Attend):
                matrices.append(self._attend(x, step))
            else:
                onto = None if step.onto is None else matrices[step.onto]
                matrices.append(self._convolve(x, step, onto))
        return matrices[-1]

    def _norm(self, x: Accumulators, step: Norm) -> Halves:
        """Columns of padding are zero before this. Whatever they become here meets weights of zero."""
        warp, fragments = self._warp, self._fragments
        per_channel = FLOAT(1 / step.gain.shape[-1])
        normed = np.empty_like(x)
        for n, row in enumerate(x):
            mean = warp.fmul(fragments.along_row(warp.fadd, row), per_channel)
            mean_square = warp.fmul(fragments.squares_along_row(row), per_channel)
            variance = warp.maximum(warp.multiply_add(warp.fneg(mean), mean, mean_square), FLOAT(0))
            scale = warp.approximate("rsqrt", warp.fadd(variance, FLOAT(NORM_EPSILON)))
            normed[n] = elementwise(warp.multiply_add, row, scale, warp.fneg(warp.fmul(mean, scale)))
        if (step.gain != 1).any() or step.bias.any():
            gain, bias = fragments.load_rows(step.gain, step.bias)
            normed = elementwise(warp.multiply_add, normed, gain, bias)
        return fragments.halves(normed)

    def _attend(self, x: Halves, step: Attend) -> Halves:
        """A slice's worth of heads at a time, so that the whole of q, k and v is never held."""
        width = step.query.weights.shape[-1]
        head_columns = width // step.heads
        heads_at_once = max(1, self._slice_columns // head_columns)
        groups = _even_slices(width, head_columns, heads_at_once)
        return np.concatenate([self._heads(x, step, columns, head_columns) for columns in groups], axis=2)

    def _heads(self, x: Halves, step: Attend, columns: slice, head_columns: int) -> Halves:
        fragments = self._fragments
        query = fragments.halves(self._columns(x, step.query, columns))
        key = fragments.halves(self._columns(x, step.key, columns))
        value_transposed = fragments.transposed(fragments.halves(self._columns(x, step.value, columns)))
        mask = fragments.column_mask(self._block_rows, self._steps.joints)
        head_blocks = head_columns // BLOCK
        results = []
        for first in range(0, query.shape[2], head_blocks):
            head = slice(first, first + head_blocks)
            attention = self._softmax(fragments.matmul(mask, [(query[..., head], key[..., head])]))
            start = fragments.zeros(self._block_rows, head_blocks)
            results.append(fragments.matmul(start, [(attention, value_transposed[:, head])]))
        return fragments.halves(np.hstack(results))

    def _softmax(self, scores: Accumulators) -> Halves:
        warp, fragments = self._warp, self._fragments
        attention = np.empty_like(scores)
        for n, row in enumerate(scores):
            below_top = elementwise(warp.fsub, row, fragments.along_row(warp.maximum, row))
            powers = elementwise(lambda exponent: warp.approximate("ex2", exponent), below_top)
            total = fragments.along_row(warp.fadd, powers)
            attention[n] = elementwise(warp.fmul, powers, warp.approximate("rcp", total))
        return fragments.halves(attention)

    def _convolve(self, x: Accumulators | Halves, step: Convolve, onto: Accumulators | None) -> Accumulators | Halves:
        """A result that joins the residual stream stays FP32. Any other is only ever an operand."""
        warp, fragments = self._warp, self._fragments
        operand = fragments.halves(x) if x.flat[0].type == FLOAT else x
        mixes = self._load_mixes(step.layer, parts=1)
        results = []
        for columns in self._slices(step.layer):
            result = self._columns(operand, step.layer, columns, mixes)
            if onto is None:
                results.append(fragments.halves(result, relu=step.relu))
                continue
            if step.relu:
                result = elementwise(warp.maximum, result, FLOAT(0))
            results.append(elementwise(warp.fadd, onto[:, columns.start // BLOCK : blocks_in(columns.stop)], result))
        return np.concatenate(results, axis=2 if onto is None else 1)

    def _columns(self, x: Halves, layer: Convolution, columns: slice, mixes: Sequence[Halves] = ()) -> Accumulators:
        """These columns of the layer's result.

        `x` is the left factor of a plain layer and the right factor in every term of a mixed one, even where the mix
        is the identity. The two sides want their registers in different orders, and using both costs many moves.
        """
        fragments, parts = self._fragments, len(x)
        total = fragments.load_bias(layer.bias[..., columns], self._block_rows)
        transposed_weights = layer.weights[..., columns].transpose(1, 0, 3, 2)
        if not mixes:
            tiles = fragments.load_in_turn(transposed_weights[0], "b", parts)
            return fragments.matmul(total, zip(column_tiles(x), tiles, strict=True))
        for mix, weights in zip(mixes, transposed_weights, strict=True):
            # `weights.T @ x.T` is `(x @ weights).T`, which is just what the mix wants for its right factor.
            tiles = fragments.load_in_turn(weights, "a", parts)
            start = fragments.zeros(total.shape[1], self._block_rows)
            transposed = fragments.matmul(start, zip(tiles, column_tiles(x), strict=True))
            total = fragments.matmul(total, [(mix, fragments.halves(transposed, parts))])
        return total

    def _load_mixes(self, layer: Convolution, parts: int) -> list[Halves]:
        if layer.mixes is None:
            return []
        return [self._fragments.load(mix, "a", parts) for mix in layer.mixes.swapaxes(0, 1)]

    def _slices(self, layer: Convolution) -> list[slice]:
        return _even_slices(layer.weights.shape[-1], TILE, self._slice_columns // TILE)


def _even_slices(columns: int, unit: int, most_units: int) -> list[slice]:
    """The fewest slices that cover the columns with at most this many units each, as near equal as can be."""
    starts = np.arange(0, columns, unit)
    groups = np.array_split(starts, -(-len(starts) // most_units))
    return [slice(int(group[0]), min(int(group[-1]) + unit, columns)) for group in groups]
