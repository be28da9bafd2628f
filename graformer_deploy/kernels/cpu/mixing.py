"""Mixing joints by a constant matrix that is mostly zeros, and making a product's operands."""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from graformer_deploy.kernels.cpu.arithmetic import SMALLEST_PEAK, Arithmetic, Scaled
from graformer_deploy.kernels.cpu.products import Ending
from graformer_deploy.kernels.cpu.vectors import Matrix, VectorEmitter, in_pairs, routine
from graformer_deploy.kernels.emit import FLOAT, INT32, INT64


def share_table(mixes: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The rows of (rows, sources) `mixes` without their zeros, as 32-bit words.

    Each row is a count, and then that many pairs: the byte offset of a source, from `places`, and its FP32 share.
    """
    words: list[int] = []
    for row in mixes.astype("<f4"):
        sources = np.flatnonzero(row) if row.any() else [0]  # the loop over them runs at least once
        words += [len(sources), *np.column_stack([places[sources], row[sources].view("<i4")]).ravel()]
    return np.array(words, "<i4")


@routine
def mix(code: VectorEmitter, table: Matrix, x: Matrix, bias: Matrix | None, ending: Ending, out: Matrix) -> None:
    """Each row of `out` is the sum that the next row of the `share_table` takes of `x`, plus its bias."""

    def mix_row(row: ir.Value, position: list[ir.Value]) -> list[ir.Value]:
        values, following = _mixed_row(code, position[0], x, out.columns)
        target = code.part(out, row)
        for column, value in zip(range(0, out.columns, code.lanes), values, strict=True):
            biased = value if bias is None else code.fadd(value, code.read(bias, row, column))
            ending.store(code, biased, target, 0, column)
        return [following]

    code.accumulate(out.rows, [table.start], mix_row)


@routine
def make_operands(
    code: VectorEmitter,
    arithmetic: Arithmetic,
    x: Matrix,
    starts_unmixed: bool,
    table: Matrix | None,
    scales: Matrix | None,
    out: Matrix,
) -> None:
    """Each row of `out` is that row of `x` if it `starts_unmixed`, and then the next sums of the `share_table`.

    For a narrow arithmetic the row is scaled to fill its range, while it is still in registers. `scales` then gets
    what the row's results must be multiplied by to undo that.
    """
    sums = out.columns // x.columns - starts_unmixed

    def make_row(row: ir.Value, position: list[ir.Value]) -> list[ir.Value]:
        source, target = code.part(x, row), code.part(out, row)
        values = [code.read(source, 0, column) for column in range(0, x.columns, code.lanes) if starts_unmixed]
        for _ in range(sums):
            mixed, following = _mixed_row(code, position[0], x, x.columns)
            values, position = values + mixed, [following]
        if isinstance(arithmetic, Scaled) and scales is not None:
            values, scale = _narrowed(code, arithmetic, values)
            code.write(scale, scales, row, 0)
        column = 0
        for vector in values:
            code.write(vector, target, 0, column)
            column += vector.type.count
        return position

    code.accumulate(x.rows, [table.start] if table else [], make_row)


def _narrowed(code: VectorEmitter, arithmetic: Scaled, values: list[ir.Value]) -> tuple[list[ir.Value], ir.Value]:
    """A row's vectors as operands, and the value that 1 then stands for."""
    levels, peak = arithmetic.input_levels(len(values) * code.lanes), _peak(code, values)
    factor = code.splat(code.fdiv(FLOAT(levels), peak), code.lanes)
    operands = []
    while values:
        count = next(count for count in (4, 2, 1) if count <= min(len(values), 4 // arithmetic.dtype.itemsize))
        operands.append(arithmetic.narrow(code, values[:count], factor))
        values = values[count:]
    return operands, code.fmul(peak, FLOAT(float(np.float32(1 / levels))))


def _mixed_row(code: VectorEmitter, position: ir.Value, x: Matrix, columns: int) -> tuple[list[ir.Value], ir.Value]:
    """The vectors of the sum that the table's row at `position` describes, and where its next row starts."""
    count = code.zext(code.load(position, typ=INT32), INT64)
    pairs = Matrix(code.offset(position, 4), 0, 2, row_bytes=8)
    starts = range(0, columns, code.lanes)

    def add_source(n: ir.Value, totals: list[ir.Value]) -> list[ir.Value]:
        place, share = code.zext(code.read(pairs, n, 0, INT32), INT64), code.broadcast(pairs, n, 1)
        source = Matrix(code.offset(x.start, place), 1, columns, row_bytes=0)
        values = [code.read(source, 0, column) for column in starts]
        return [code.multiply_add(share, value, total) for value, total in zip(values, totals, strict=True)]

    return code.accumulate(count, [code.number(0)] * len(starts), add_source), code.address(pairs, count, 0)


def _peak(code: VectorEmitter, values: Sequence[ir.Value]) -> ir.Value:
    """The largest magnitude in any lane of the vectors."""
    peak = in_pairs(code.larger_magnitude, [*values, code.number(SMALLEST_PEAK)])
    size = code.lanes // 2
    while size:
        peak = code.larger(peak, code.shuffle(peak, peak, [lane ^ size for lane in range(code.lanes)]))
        size //= 2
    return code.extract_element(peak, INT32(0))
