"""The walk's operations on a CPU: which routine each calls, where its result lies, and how its constants are held."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from llvmlite import ir

from graformer_deploy.kernels.cpu import attention, rows
from graformer_deploy.kernels.cpu.arithmetic import Arithmetic, Float32, Scaled
from graformer_deploy.kernels.cpu.link import ALIGNMENT
from graformer_deploy.kernels.cpu.plan import Plan
from graformer_deploy.kernels.cpu.products import Ending, apply_weights, multiply, pack_weights
from graformer_deploy.kernels.cpu.vectors import Matrix, VectorEmitter
from graformer_deploy.kernels.emit import FLOAT, Constants
from graformer_deploy.kernels.walk import Convolution

_PADDING = 16
"""Rows are padded with zeros to a multiple of this many channels, which fills whole vectors on every processor."""

_MOST_SPARSE_SHARES = 400  # each is written out in the code, so past this a mix is a plain product


class CpuTiles:
    """Writes the function for one pose: `(inputs, pose, constants, scratch)`."""

    def __init__(self, code: VectorEmitter, plan: Plan) -> None:
        self._code, self._plan = code, plan
        self._joints, self._width = plan.model.joints, plan.model.width
        self._inputs, self._pose, self._constants_start, self._scratch_start = code.function.args
        self._buffers: dict[tuple[str, int, int, int], Matrix] = {}
        self.constants = Constants(ALIGNMENT)
        self.scratch_bytes = 0

    def embed(self, layer: Convolution) -> Matrix:
        points = Matrix(self._inputs, self._joints, 2, row_bytes=8)
        stream = self._buffer("stream", _padded(self._width))
        self._multiply_then_mix(points, layer, Float32(), Ending(), stream)
        return stream

    def norm(self, x: Matrix, gain: np.ndarray, bias: np.ndarray) -> Matrix:
        out = self._buffer("normed", x.columns)
        rows.norm(self._code, x, self._width, self._constant(np.stack([gain, bias])), self._factors(), out)
        return out

    def attend(self, x: Matrix, query: Convolution, key: Convolution, value: Convolution, heads: int) -> Matrix:
        layers = query, key, value
        weights = np.hstack([_pad(layer.weights[0], x.columns, x.columns) for layer in layers])
        bias = np.hstack([_pad(layer.bias, x.columns) for layer in layers])
        qkv = self._buffer("wide", 3 * x.columns)
        self._product(x, weights, bias, self._plan.arithmetic_of(query.name), self._int8_scales(layers), Ending(), qkv)
        queries = _padded(self._joints, self._code.lanes)
        turned, scores = self._buffer("turned", queries, rows=x.columns), self._buffer("scores", queries)
        out = replace(self._buffer("attended", x.columns + _PADDING), columns=x.columns)
        attention.attend(self._code, qkv, self._width, heads, turned, scores, out)
        return out

    def convolve(self, x: Matrix, layer: Convolution, relu: bool = False, onto: Matrix | None = None) -> Matrix:
        out = onto or self._buffer("hidden", _padded(layer.weights.shape[2]))
        ending, arithmetic = Ending(relu, accumulate=onto is not None), self._plan.arithmetic_of(layer.name)
        if layer.mixes is not None and layer.mix_last:
            self._multiply_then_mix(x, layer, arithmetic, ending, out)
            return out
        weights = np.vstack([_pad(term, x.columns, out.columns) for term in layer.weights])
        if layer.mixes is not None:
            x = self._side_by_side(layer.mixes, x)
        self._product(x, weights, layer.bias, arithmetic, self._int8_scales([layer]), ending, out)
        return out

    def repeat(self, x: Matrix, blocks: Sequence[Callable[[Matrix], Matrix]]) -> Matrix:
        for block in blocks:
            x = block(x)
        return x

    def read_out(self, x: Matrix, layer: Convolution) -> None:
        code, pose = self._code, Matrix(self._pose, self._joints, 3, row_bytes=12)
        result = replace(self._buffer("result", _PADDING), columns=3)
        self._multiply_then_mix(x, layer, Float32(), Ending(), result)
        with code.loop(self._joints) as joint:
            code.write(code.read(result, joint, 0, ir.VectorType(FLOAT, 3)), pose, joint, 0)

    def _side_by_side(self, mixes: np.ndarray, x: Matrix) -> Matrix:
        """Each mix of x, one after another in each row."""
        mixed = self._buffer("wide", len(mixes) * x.columns)
        for term, shares in enumerate(mixes):
            self._mix(shares, x, None, Ending(), self._code.part(mixed, 0, term * x.columns, columns=x.columns))
        return mixed

    def _multiply_then_mix(
        self, x: Matrix, layer: Convolution, arithmetic: Arithmetic, ending: Ending, out: Matrix
    ) -> None:
        """The cheaper order where a layer has few inputs or few outputs. None of those ends in a ReLU."""
        assert layer.mixes is not None and not ending.relu
        weights = np.hstack([_pad(term, x.columns, out.columns) for term in layer.weights])
        products = self._buffer("products", _padded(weights.shape[1]))
        weights = _pad(weights, x.columns, products.columns)
        self._product(x, weights, None, arithmetic, self._int8_scales([layer]), Ending(), products)
        for term, shares in enumerate(layer.mixes):
            part = self._code.part(products, 0, term * out.columns, columns=out.columns)
            if term == 0:
                self._mix(shares, part, self._constant(layer.bias), ending, out)
            else:
                self._mix(shares, part, None, Ending(accumulate=True), out)

    def _mix(self, shares: np.ndarray, x: Matrix, bias: Matrix | None, ending: Ending, out: Matrix) -> None:
        matrix = replace(self._constant(shares), columns=self._joints)
        if np.count_nonzero(shares) > min(shares.size / 2, _MOST_SPARSE_SHARES):
            multiply(self._code, matrix, x, bias, ending, out)
        else:
            sources = tuple(tuple(np.flatnonzero(row).tolist()) for row in shares)
            rows.mix_few(self._code, sources, matrix, x, bias, ending, out)

    def _product(
        self,
        x: Matrix,
        weights: np.ndarray,
        bias: np.ndarray | None,
        arithmetic: Arithmetic,
        scales: np.ndarray | None,
        ending: Ending,
        out: Matrix,
    ) -> None:
        """`x @ weights + bias`. `scales` are the weights' own, if calibration chose them."""
        code = self._code
        row_scales = column_scales = first_sums = None
        if isinstance(arithmetic, Scaled):
            weights, scales = arithmetic.round_weights(weights, scales)
            column_scales = self._constant(scales)
            if offset := arithmetic.input_offset(code.processor):
                first_sums = self._constant(-offset * weights.sum(axis=0), "<i4")
            x, row_scales = self._narrowed(x, arithmetic)
        added = None if bias is None else self._constant(bias)
        start = self._store(pack_weights(weights.astype(arithmetic.dtype), arithmetic, code.processor))
        packed = Matrix(start, x.columns, out.columns, row_bytes=0)
        apply_weights(code, arithmetic, x, packed, row_scales, column_scales, first_sums, added, ending, out)

    def _narrowed(self, x: Matrix, arithmetic: Scaled) -> tuple[Matrix, Matrix]:
        """x as operands, a column for each group of inputs, and the scale of each row."""
        narrow, factors = self._buffer("narrow", x.columns, column_bytes=arithmetic.dtype.itemsize), self._factors()
        rows.narrow(self._code, arithmetic, x, factors, narrow)
        groups = replace(narrow, columns=x.columns // arithmetic.group, column_bytes=arithmetic.lane_bytes)
        return groups, Matrix(factors.start, self._joints, 1, row_bytes=4, column_bytes=0)

    def _int8_scales(self, layers: Sequence[Convolution]) -> np.ndarray | None:
        """Those of the layers' outputs, side by side."""
        scales = [self._plan.int8_scales[layer.name] for layer in layers if layer.name in self._plan.int8_scales]
        return np.hstack([_pad(each, _padded(len(each))) for each in scales]) if scales else None

    def _factors(self) -> Matrix:
        """Room for two values a joint."""
        return self._buffer("factors", _padded(self._joints), rows=2)

    def _buffer(self, name: str, columns: int, rows: int | None = None, column_bytes: int = 4) -> Matrix:
        """Working memory, by default with a row for each joint. The same name and shape give the same memory."""
        rows = rows or self._joints
        key = name, rows, columns, column_bytes
        if key not in self._buffers:
            start = self._code.offset(self._scratch_start, self.scratch_bytes)
            self._buffers[key] = Matrix(start, rows, columns, columns * column_bytes, column_bytes)
            overrun = ALIGNMENT  # a vector that starts in the last row may end past it
            self.scratch_bytes += _padded(rows * columns * column_bytes + overrun, ALIGNMENT)
        return self._buffers[key]

    def _constant(self, values: np.ndarray, dtype: str = "<f4") -> Matrix:
        """A matrix among the constants. One row of values serves as every row."""
        columns = _padded(values.shape[-1])
        start = self._store(_pad(values, *values.shape[:-1], columns).astype(dtype))
        return Matrix(start, self._joints, columns, row_bytes=4 * columns if values.ndim == 2 else 0)

    def _store(self, array: np.ndarray) -> ir.Value:
        return self._code.offset(self._constants_start, self.constants.add(array))


def _padded(count: int, multiple: int = _PADDING) -> int:
    return count + -count % multiple


def _pad(array: np.ndarray, *shape: int) -> np.ndarray:
    return np.pad(array, [(0, size - present) for size, present in zip(shape, array.shape, strict=True)])
