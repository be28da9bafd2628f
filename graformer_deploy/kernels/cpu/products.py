"""Matrix products, a tile at a time: a few rows by a few vectors of sums, which stay in registers."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from llvmlite import ir

from graformer_deploy.kernels.cpu.arithmetic import Arithmetic, Float32
from graformer_deploy.kernels.cpu.processors import Processor
from graformer_deploy.kernels.cpu.vectors import Index, Matrix, VectorEmitter, routine

Sums = list[list[ir.Value]]
"""For each row of a tile, its vectors."""


@dataclass(frozen=True)
class Ending:
    """What happens to a result after its bias is added."""

    relu: bool = False
    accumulate: bool = False
    """Whether it is added to what its place already holds."""

    def store(self, code: VectorEmitter, value: ir.Value, out: Matrix, row: int, column: int) -> None:
        if self.relu:
            value = code.larger(value, code.number(0))
        if self.accumulate:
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
    row_scales: Matrix | None,
    column_scales: Matrix | None,
    first_sums: Matrix | None,
    bias: Matrix | None,
    ending: Ending,
    out: Matrix,
) -> None:
    """`out = (first_sums + x @ weights) * row_scales * column_scales + bias`. A column of `x` is a group of inputs."""

    def finish(row: Index, column: Index, sums: Sums) -> None:
        floats = [[part for total in totals for part in arithmetic.as_floats(code, total)] for totals in sums]
        _finish(code, floats, row, column, row_scales, column_scales, bias, ending, out)

    panels = replace(weights, rows=x.columns, columns=out.columns)
    _multiply(code, arithmetic, x, panels, first_sums, finish, packed=True)


@routine
def multiply(
    code: VectorEmitter,
    arithmetic: Float32,
    left: Matrix,
    right: Matrix,
    bias: Matrix | None,
    ending: Ending,
    out: Matrix,
) -> None:
    """`out = left @ right + bias` in FP32. Rows are read and written in whole vectors, past `right`'s columns."""

    def finish(row: Index, column: Index, sums: Sums) -> None:
        _finish(code, sums, row, column, None, None, bias, ending, out)

    _multiply(code, arithmetic, left, right, None, finish, packed=False)


def _even_spans(total: int, most: int) -> list[tuple[int, int]]:
    """The fewest spans that cover `total`, as alike as can be: (size, count) for the longer and the shorter ones."""
    count = -(-total // most)
    size, longer = divmod(total, count)
    return [(size + 1, longer), (size, count - longer)]


def _multiply(
    code: VectorEmitter,
    arithmetic: Arithmetic,
    left: Matrix,
    right: Matrix,
    first_sums: Matrix | None,
    finish: Callable[[Index, Index, Sums], None],
    packed: bool,
) -> None:
    """Call `finish(row, column, sums)` with each tile of the product."""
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
            initial = [kind(None)] * rows * vectors
            if first_sums is not None:
                given = code.part(first_sums, row, column)
                initial = [code.read(given, r, n * lanes, kind) for r in range(rows) for n in range(vectors)]
            tile = _Tile(code, arithmetic, code.part(left, row, rows=rows), panel, packed)
            finish(row, column, tile.sums(initial))


@dataclass(frozen=True)
class _Tile:
    """A few rows of the left operand times a few vectors' columns of the right one."""

    code: VectorEmitter
    arithmetic: Arithmetic
    left: Matrix
    right: Matrix
    packed: bool
    """Whether `right` is a panel of weights, which the next ones to be read follow."""

    def sums(self, initial: list[ir.Value]) -> Sums:
        """`initial` is where the sums start, row after row."""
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
        loaded_kind, kind = (
            ir.VectorType(self.arithmetic.lane, at_once * unit),
            ir.VectorType(self.arithmetic.lane, lanes),
        )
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


def _finish(
    code: VectorEmitter,
    sums: Sums,
    first_row: Index,
    first_column: Index,
    row_scales: Matrix | None,
    column_scales: Matrix | None,
    bias: Matrix | None,
    ending: Ending,
    out: Matrix,
) -> None:
    """Scale a tile of FP32 sums, add the bias and store them."""
    row_scales, column_scales, bias = (
        m and code.part(m, first_row, first_column) for m in (row_scales, column_scales, bias)
    )
    out = code.part(out, first_row, first_column)
    for row, values in enumerate(sums):
        row_scale = row_scales and code.broadcast(row_scales, row, 0)
        for n, value in enumerate(values):
            column = n * code.lanes
            if row_scale is not None:
                value = code.fmul(value, row_scale, flags=["contract"])
            if column_scales is not None:
                value = code.fmul(value, code.read(column_scales, row, column), flags=["contract"])
            if bias is not None:
                value = code.fadd(value, code.read(bias, row, column), flags=["contract"])
            ending.store(code, value, out, row, column)
