"""Attention between one pose's joints. Scores are held with a lane for each query, so the softmax runs down rows."""

import math

from llvmlite import ir

from graformer_deploy.kernels.cpu.products import Ending, multiply
from graformer_deploy.kernels.cpu.vectors import ROUNDER, Matrix, Operation, VectorEmitter, routine

_LOWEST_POWER = -60  # far below what counts, and far above the subnormal numbers that slow some processors
_EXP2 = [math.log(2) ** n / math.factorial(n) for n in range(5, -1, -1)]  # within 4e-6 from -0.5 to 0.5


@routine
def attend(
    code: VectorEmitter, qkv: Matrix, width: int, heads: int, turned_queries: Matrix, scores: Matrix, out: Matrix
) -> None:
    """`qkv` holds the queries, keys and values side by side, each padded to a third of its columns.

    A head need not fill whole vectors. What is written past its end the next head overwrites, so the rows of `out`
    must have room for one more vector.
    """
    padded, size = qkv.columns // 3, width // heads
    _transpose(code, code.part(qkv, columns=padded), turned_queries)
    with code.loop(heads) as head:
        first = code.mul(head, code.index(size))
        queries = code.part(turned_queries, first, rows=size)
        keys = code.part(code.part(qkv, 0, padded), 0, first, columns=size)
        values = code.part(code.part(qkv, 0, 2 * padded), 0, first, columns=size)
        multiply(code, keys, queries, None, Ending(), scores)
        _softmax(code, scores)
        shares = code.part(scores, columns=qkv.rows).transposed()
        multiply(code, shares, values, None, Ending(), code.part(out, 0, first))
    if width < padded:
        with code.loop(out.rows) as row:
            for column in range(width, padded, code.lanes):
                code.write(code.number(0), out, row, column)


def _transpose(code: VectorEmitter, x: Matrix, out: Matrix) -> None:
    for first_row, rows in code.each_run(x.rows, code.lanes):
        for first_column, _ in code.each_run(x.columns, code.lanes):
            source, target = code.part(x, first_row, first_column), code.part(out, first_column, first_row)
            square = [code.read(source, row, 0) if row < rows else code.number(0) for row in range(code.lanes)]
            for size in (2**n for n in range(code.lanes.bit_length() - 1)):
                for row in (row for row in range(code.lanes) if not row & size):
                    square[row], square[row + size] = code.exchange(square[row], square[row + size], size)
            for row, vector in enumerate(square):
                code.write(vector, target, row, 0)


def _softmax(code: VectorEmitter, scores: Matrix) -> None:
    """In place, down each column."""
    for first, _ in code.each_run(scores.columns, code.lanes):
        column, rows = code.part(scores, 0, first), range(scores.rows)
        top = _in_pairs(code.larger, [code.read(column, row, 0) for row in rows])
        powers = [_exp(code, code.fsub(code.read(column, row, 0), top)) for row in rows]
        factor = code.fdiv(code.number(1), _in_pairs(code.fadd, powers))
        for row, power in enumerate(powers):
            code.write(code.fmul(power, factor), column, row, 0)


def _in_pairs(combine: Operation, values: list[ir.Value]) -> ir.Value:
    """Reduce as a tree, whose branches the processor can work on at once."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return combine(_in_pairs(combine, values[:half]), _in_pairs(combine, values[half:]))


def _exp(code: VectorEmitter, x: ir.Value) -> ir.Value:
    """For x up to 0: a polynomial gives 2 to a fraction, and the whole part is added to its exponent."""
    power = code.larger(code.fmul(x, code.number(math.log2(math.e))), code.number(_LOWEST_POWER))
    rounded = code.fadd(power, code.number(ROUNDER))
    fraction = code.fsub(power, code.fsub(rounded, code.number(ROUNDER)))
    value = code.number(_EXP2[0])
    for coefficient in _EXP2[1:]:
        value = code.multiply_add(value, fraction, code.number(coefficient))
    exponent = code.shl(code.bitcast(rounded, code.integers), code.integers([23] * code.lanes))
    return code.bitcast(code.add(code.bitcast(value, code.integers), exponent), code.floats)
