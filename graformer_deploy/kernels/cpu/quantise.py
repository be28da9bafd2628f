"""Dynamic quantisation: FP32 activations become a GEMM's narrow operands, with scales that are found at run time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from graformer_deploy.kernels.cpu.arithmetic import SMALLEST_PEAK, Scaled
from graformer_deploy.kernels.cpu.vectors import Index, Matrix, VectorEmitter, routine


@dataclass(frozen=True)
class RowScales:
    """Where the scale of each row of a left operand is kept."""

    levels: float
    """What a row's largest magnitude becomes."""
    scales: Matrix
    """One row, with the value that 1 stands for in each row of the operand."""
    factors: Matrix
    """Their reciprocals."""

    def store(self, code: VectorEmitter, peaks: list[ir.Value], first_row: Index) -> None:
        """From a vector for each of up to a vector's worth of rows, whose largest lane is that row's peak."""
        peak = code.larger(code.across_lanes(code.larger, peaks), code.number(SMALLEST_PEAK))
        code.write(code.fmul(peak, code.number(1 / self.levels)), self.scales, 0, first_row)
        code.write(code.fdiv(code.number(self.levels), peak), self.factors, 0, first_row)


@routine
def find_row_scales(code: VectorEmitter, x: Matrix, scales: RowScales) -> None:
    for first, rows in code.each_run(x.rows, code.lanes):
        scales.store(code, code.along_rows(code.raise_peak, code.part(x, first, rows=rows)), first)


@routine
def quantise_rows(code: VectorEmitter, arithmetic: Scaled, x: Matrix, factors: Matrix, out: Matrix) -> None:
    """Make a left operand, whose columns are in `operand_order`."""
    with code.loop(x.rows) as row:
        factor, source, target = code.broadcast(factors, 0, row), code.part(x, row), code.part(out, row)
        for columns in _runs(arithmetic, x.columns, code.lanes):
            values = [code.read(source, 0, column) for column in columns]
            code.write(arithmetic.narrow(code, values, factor), target, 0, columns.start)


def operand_order(arithmetic: Scaled, columns: int, lanes: int) -> np.ndarray:
    """Which column of its input each column of `quantise_rows`'s result holds. The weights' rows follow this order."""
    runs = _runs(arithmetic, columns, lanes)
    return np.concatenate([run.start + arithmetic.narrowed_order(len(run), lanes) for run in runs])


def _runs(arithmetic: Scaled, columns: int, lanes: int) -> Iterator[range]:
    """The first columns of the vectors that are narrowed together: as many as fill one register, or else fewer."""
    first, vectors = 0, 4 // arithmetic.dtype.itemsize
    while first < columns:
        if first + vectors * lanes <= columns:
            yield range(first, first + vectors * lanes, lanes)
            first += vectors * lanes
        else:
            vectors //= 2
