"""Attention between one pose's joints. Scores have a lane for each query and head, so the softmax runs down rows."""

import math
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from graformer_deploy.kernels.cpu.arithmetic import Float32
from graformer_deploy.kernels.cpu.gemm import Epilogue, multiply
from graformer_deploy.kernels.cpu.vectors import ROUNDER, Matrix, VectorEmitter, in_pairs, routine

_LOWEST_POWER = -60  # far below what counts, and far above the subnormal numbers that slow some processors
_EXP2 = np.polynomial.Chebyshev.interpolate(np.exp2, 4, [-0.5, 0.5]).convert(kind=np.polynomial.Polynomial).coef
"""The coefficients of 2**x from -0.5 to 0.5, to within 4e-6 of its value."""


@dataclass(frozen=True)
class Heads:
    """One head's channels seldom fill whole vectors, so up to four heads are worked on together, lane by lane."""

    count: int
    size: int

    @property
    def together(self) -> int:
        return math.gcd(self.count, 4)

    @property
    def channels(self) -> np.ndarray:
        """Which channel each column holds, once the heads of each group take turns."""
        return np.arange(self.count * self.size).reshape(-1, self.together, self.size).transpose(0, 2, 1).ravel()


@routine
def attend(code: VectorEmitter, heads: Heads, qkv: Matrix, transposed: Matrix, scores: Matrix, out: Matrix) -> None:
    """`qkv` holds the queries, keys and values side by side, each as wide as `out` and in the heads' order of channels.

    `transposed` is working memory for the queries, as `scores` is for one group of heads. Where a group ends inside a
    vector, the next group overwrites the rest, so the rows of `out` must have room for one more vector.
    """
    together, group_width, joints = heads.together, heads.together * heads.size, qkv.rows
    arithmetic = Float32(side_by_side=together)
    _transpose(code, code.part(qkv, columns=out.columns), together, transposed)
    with code.loop(heads.count // together) as group:
        first = code.mul(group, code.index(group_width))
        own = code.part(qkv, 0, first)
        queries = code.part(transposed, code.mul(group, code.index(heads.size)), rows=heads.size)
        keys = code.part(own, 0, out.columns, columns=heads.size, column_bytes=4 * together)
        multiply(code, arithmetic, keys, queries, Epilogue(), scores)
        _softmax(code, scores)
        weights = Matrix(scores.start, joints, joints, row_bytes=4 * together, column_bytes=scores.row_bytes)
        values = code.part(own, 0, 2 * out.columns, columns=group_width)
        multiply(code, arithmetic, weights, values, Epilogue(), code.part(out, 0, first))
    if padding := range(heads.count * heads.size, out.columns, code.lanes):
        with code.loop(joints) as row:
            for column in padding:
                code.write(code.number(0), out, row, column)


def _transpose(code: VectorEmitter, x: Matrix, unit: int, out: Matrix) -> None:
    """Of a matrix whose elements are runs of `unit` floats, a square of one vector's worth at a time."""
    side = code.lanes // unit
    for first_row, rows in code.each_run(x.rows, side):
        for first_column, _ in code.each_run(x.columns // unit, side):
            source = code.part(x, first_row, code.mul(first_column, code.index(unit)))
            target = code.part(out, first_column, code.mul(first_row, code.index(unit)))
            square = [code.read(source, row, 0) if row < rows else code.number(0) for row in range(side)]
            for distance in (2**n for n in range(side.bit_length() - 1)):
                for upper in (row for row in range(side) if not row & distance):
                    lower = upper + distance
                    square[upper], square[lower] = code.exchange(square[upper], square[lower], distance * unit)
            for row, vector in enumerate(square):
                code.write(vector, target, row, 0)


def _softmax(code: VectorEmitter, scores: Matrix) -> None:
    """In place, down each column."""
    with code.loop(-(-scores.columns // code.lanes)) as vector:
        column, rows = code.part(scores, 0, code.mul(vector, code.index(code.lanes))), range(scores.rows)
        top = in_pairs(code.larger, [code.read(column, row, 0) for row in rows])
        powers = [_exp(code, code.fsub(code.read(column, row, 0), top)) for row in rows]
        factor = code.fdiv(code.number(1), in_pairs(code.fadd, powers))
        for row, power in enumerate(powers):
            code.write(code.fmul(power, factor), column, row, 0)


def _exp(code: VectorEmitter, x: ir.Value) -> ir.Value:
    """For x up to 0: a polynomial gives 2 to a fraction, and the whole part is added to its exponent."""
    power = code.larger(code.fmul(x, code.number(math.log2(math.e))), code.number(_LOWEST_POWER))
    rounded = code.fadd(power, code.number(ROUNDER))
    fraction = code.fsub(power, code.fsub(rounded, code.number(ROUNDER)))
    value = code.number(_EXP2[-1])
    for coefficient in _EXP2[-2::-1]:
        value = code.multiply_add(value, fraction, code.number(coefficient))
    exponent = code.shl(code.bitcast(rounded, code.integers), code.integers([23] * code.lanes))
    return code.bitcast(code.add(code.bitcast(value, code.integers), exponent), code.floats)
