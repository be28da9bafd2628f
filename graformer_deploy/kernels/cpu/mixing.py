"""Mixing joints by a constant matrix that is mostly zeros, such as a Chebyshev basis. Its weights are in the code."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from graformer_deploy.kernels.cpu.gemm import Epilogue
from graformer_deploy.kernels.cpu.memory import padded
from graformer_deploy.kernels.cpu.quantise import RowScales
from graformer_deploy.kernels.cpu.vectors import Matrix, VectorEmitter, in_pairs, routine

_MOST_SOURCES_A_ROW = 16  # on average; each is an instruction, and a GEMM's loop is far shorter


class EqualWeights(NamedTuple):
    """Sources that share a weight, as a joint's neighbours do. They are added first, and multiplied once."""

    weight: float
    sources: tuple[int, ...]


SparseRow = tuple[EqualWeights, ...]
SparseMatrix = tuple[SparseRow, ...]


def is_sparse(mixes: np.ndarray) -> bool:
    """Whether skipping the zeros of (terms, joints, joints) beats a GEMM. A learned adjacency has none."""
    terms, joints, _ = mixes.shape
    return int(np.count_nonzero(mixes)) <= terms * joints * min(joints / 2, _MOST_SOURCES_A_ROW)


def sparse_matrix(matrix: np.ndarray) -> SparseMatrix:
    def sparse_row(row: np.ndarray) -> SparseRow:
        weights = np.unique(row[row != 0]).tolist()
        return tuple(EqualWeights(weight, tuple(np.flatnonzero(row == weight).tolist())) for weight in weights)

    return tuple(sparse_row(row) for row in matrix.astype(np.float32))


@routine
def mix_into_terms(
    code: VectorEmitter, mixes: tuple[SparseMatrix, ...], x: Matrix, scales: RowScales | None, out: Matrix
) -> None:
    """`out` is each of `mixes[k] @ x`, side by side. `scales` gets those of its rows, which saves reading it again."""

    def mix_column(rows: range, vector: ir.Value, peaks: list[ir.Value]) -> list[ir.Value]:
        column = code.mul(vector, code.index(code.lanes))
        source, target = code.part(x, 0, column), code.part(out, 0, column)
        sources, raised = [code.read(source, row, 0) for row in range(x.rows)], []
        for row, peak in zip(rows, peaks, strict=True):
            for term, mix in enumerate(mixes):
                value = _weighted_sum(code, mix[row], sources)
                code.write(value, target, row, term * x.columns)
                peak = code.raise_peak(peak, value)
            raised.append(peak)
        return raised

    for first in range(0, x.rows, code.lanes):
        rows = range(first, min(first + code.lanes, x.rows))
        peaks = code.accumulate(x.columns // code.lanes, [code.number(0)] * len(rows), partial(mix_column, rows))
        if scales is not None:
            scales.store(code, peaks, first)


@routine
def mix_from_terms(
    code: VectorEmitter, mixes: SparseMatrix, x: Matrix, width: int, epilogue: Epilogue, out: Matrix
) -> None:
    """`out = epilogue(sum(mixes[k] @ x[k]))`. The terms lie side by side in `mixes`, and in `x`, each `width` wide."""
    for first, _ in code.each_run(padded(out.columns, code.lanes), code.lanes):
        source = code.part(x, 0, first)
        sources = [code.read(source, row, column) for column in range(0, x.columns, width) for row in range(x.rows)]
        epilogue.store(code, [[_weighted_sum(code, row, sources)] for row in mixes], out, 0, first)


def _weighted_sum(code: VectorEmitter, row: SparseRow, sources: Sequence[ir.Value]) -> ir.Value:
    total = code.number(-0.0)  # the one addend that LLVM may drop
    for equal in row:
        added = in_pairs(code.fadd, [sources[source] for source in equal.sources])
        total = code.multiply_add(added, code.number(equal.weight), total)
    return total
