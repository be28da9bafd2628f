"""Matrix multiplication, a tile at a time: a few rows by a few vectors of accumulators, which stay in registers."""

from dataclasses import dataclass, replace

import numpy as np
from llvmlite import ir

from graformer_deploy.kernels.cpu.arithmetic import Arithmetic, Float32
from graformer_deploy.kernels.cpu.processors import Processor
from graformer_deploy.kernels.cpu.vectors import Index, Matrix, VectorEmitter, routine

Tile = list[list[ir.Value]]
"""For each row, its vectors."""

_MAY_FUSE = ["contract"]  # a multiplication and an addition


@dataclass(frozen=True)
class Epilogue:
    """What happens to a result on its way to memory, in this order. Each matrix is indexed as the result is."""

    row_scales: Matrix | None = None
    column_scales: Matrix | None = None
    bias: Matrix | None = None
    relu: bool = False
    residual: bool = False
    """Whether it is added to what its place already holds."""

    def store(self, code: VectorEmitter, tile: Tile, out: Matrix, first_row: Index, first_column: Index) -> None:
        row_scales, column_scales, bias = (
            matrix and code.part(matrix, first_row, first_column)
            for matrix in (self.row_scales, self.column_scales, self.bias)
        )
        out = code.part(out, first_row, first_column)
        for n, values in enumerate(zip(*tile, strict=True)):  # down a column, whose constants stay in registers
            column = n * code.lanes
            column_scale = column_scales and code.read(column_scales, 0, column)
            column_bias = code.read(bias, 0, column) if bias and not bias.row_bytes else None
            for row, value in enumerate(values):
                if row_scales is not None:
                    value = code.fmul(value, code.broadcast(row_scales, row, 0), flags=_MAY_FUSE)
                if column_scale is not None:
                    value = code.fmul(value, column_scale, flags=_MAY_FUSE)
                if bias is not None:
                    value = code.fadd(value, column_bias or code.read(bias, row, column), flags=_MAY_FUSE)
                if self.relu:
                    value = code.larger(value, code.number(0))
                if self.residual:
                    value = code.fadd(value, code.read(out, row, column))
                code.write(value, out, row, column)


def pack_weights(weights: np.ndarray, arithmetic: Arithmetic, processor: Processor) -> np.ndarray:
    """(inputs, outputs) weights in the order that `apply_weights` reads them: a panel for each tile's columns."""
    lanes = arithmetic.lanes(processor)
    weights = np.pad(weights, [(0, 0), (0, -weights.shape[1] % lanes)]).astype(arithmetic.dtype)
    inputs, outputs = weights.shape
    spans = _even_spans(outputs // lanes, arithmetic.tile(processor)[1])
    ends = np.cumsum([vectors * lanes for vectors, count in spans for _ in range(count)])
    steps = weights.reshape(inputs // arithmetic.group, arithmetic.group, outputs).transpose(0, 2, 1)
    return np.concatenate([panel.ravel() for panel in np.split(steps, ends[:-1], axis=1)])


@routine
def apply_weights(
    code: VectorEmitter,
    arithmetic: Arithmetic,
    x: Matrix,
    weights: Matrix,
    initial: Matrix | None,
    epilogue: Epilogue,
    out: Matrix,
) -> None:
    """`out = epilogue(initial + x @ weights)`, for packed weights. A column of `x` is a group of inputs."""
    panels = replace(weights, rows=x.columns, columns=out.columns)
    _gemm(code, arithmetic, x, panels, initial, epilogue, out, packed=True)


@routine
def multiply(
    code: VectorEmitter, arithmetic: Float32, left: Matrix, right: Matrix, epilogue: Epilogue, out: Matrix
) -> None:
    """`out = epilogue(left @ right)` in FP32. Rows are read and written in whole vectors, past `right`'s columns."""
    _gemm(code, arithmetic, left, right, None, epilogue, out, packed=False)


def _even_spans(total: int, most: int) -> list[tuple[int, int]]:
    """The fewest spans that cover `total`, as alike as can be: (size, count) for the longer and the shorter ones."""
    count = -(-total // most)
    size, longer = divmod(total, count)
    return [(size + 1, longer), (size, count - longer)]


def _gemm(
    code: VectorEmitter,
    arithmetic: Arithmetic,
    left: Matrix,
    right: Matrix,
    initial: Matrix | None,
    epilogue: Epilogue,
    out: Matrix,
    packed: bool,
) -> None:
    lanes, vector_bytes = arithmetic.lanes(code.processor), code.processor.vector_bytes
    kind = arithmetic.accumulator(code.processor)
    most_rows, most_vectors = arithmetic.tile(code.processor)
    for first_vector, vectors in code.each_span(_even_spans(-(-right.columns // lanes), most_vectors)):
        column = code.mul(first_vector, code.index(lanes))
        if packed:
            start = code.offset(right.start, first_vector, right.rows * vector_bytes)
            panel = Matrix(start, right.rows, vectors * lanes, vectors * vector_bytes, arithmetic.lane_bytes)
        else:
            panel = code.part(right, 0, column, columns=vectors * lanes)
        for row, rows in code.each_span(_even_spans(left.rows, most_rows)):
            accumulators = [kind(None)] * rows * vectors
            if initial is not None:
                given = code.part(initial, row, column)
                accumulators = [code.read(given, r, n * lanes, kind) for r in range(rows) for n in range(vectors)]
            tile = _Microkernel(code, arithmetic, code.part(left, row, rows=rows), panel, packed).run(accumulators)
            floats = [[part for total in totals for part in arithmetic.as_floats(code, total)] for totals in tile]
            epilogue.store(code, floats, out, row, column)


@dataclass(frozen=True)
class _Microkernel:
    """A few rows of the left operand times a few vectors' columns of the right one."""

    code: VectorEmitter
    arithmetic: Arithmetic
    left: Matrix
    right: Matrix
    packed: bool
    """Whether `right` is a panel of weights, which the next ones to be read follow."""

    def run(self, initial: list[ir.Value]) -> Tile:
        """`initial` is where the accumulators start, row after row."""
        code, run = self.code, self.arithmetic.run
        steps = run or self._steps_a_load

        def advance(turn: ir.Value, totals: list[ir.Value]) -> list[ir.Value]:
            first = code.mul(turn, code.index(steps))
            if run is None:
                return self._add_steps(totals, first, steps)
            negative_zero = totals[0].type([-0.0] * totals[0].type.count)  # the one addend that LLVM may drop
            partial = self._add_steps([negative_zero] * len(totals), first, steps)
            return [code.fadd(total, part) for total, part in zip(totals, partial, strict=True)]

        totals = code.accumulate(self.left.columns // steps, initial, advance)
        vectors = len(totals) // self.left.rows
        return [totals[start : start + vectors] for start in range(0, len(totals), vectors)]

    @property
    def _steps_a_load(self) -> int:
        """How many of a row's values one load brings."""
        lanes = self.arithmetic.lanes(self.code.processor)
        contiguous = self.left.column_bytes == self.arithmetic.lane_bytes and self.arithmetic.side_by_side == 1
        return lanes if self.code.processor.lane_operands and contiguous and self.left.columns % lanes == 0 else 1

    def _add_steps(self, totals: list[ir.Value], first: ir.Value, steps: int) -> list[ir.Value]:
        code, lanes, at_once = self.code, self.arithmetic.lanes(self.code.processor), self._steps_a_load
        left, right = code.part(self.left, 0, first), code.part(self.right, first)
        unit = self.arithmetic.side_by_side
        loaded_kind, kind = (ir.VectorType(self.arithmetic.lane, count) for count in (at_once * unit, lanes))
        totals, loaded = list(totals), {}
        for step in range(steps):
            weights = [code.read(right, step, column, kind) for column in range(0, right.columns, lanes)]
            if self.packed:
                code.prefetch_ahead(code.address(right, step, 0), right.row_bytes)
            for row in range(left.rows):
                if step % at_once == 0:
                    loaded[row] = code.read(left, row, step, loaded_kind)
                inputs = code.shuffle(loaded[row], loaded[row], [step % at_once + lane % unit for lane in range(lanes)])
                for place, vector in enumerate(weights, row * len(weights)):
                    totals[place] = self.arithmetic.step(code, totals[place], inputs, vector)
        return totals
