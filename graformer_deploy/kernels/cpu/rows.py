"""The steps that work on whole rows: norms, narrowing a product's input, and mixing joints that are near neighbours."""

from llvmlite import ir

from graformer_deploy.kernels.cpu.arithmetic import SMALLEST_PEAK, Scaled
from graformer_deploy.kernels.cpu.products import Ending
from graformer_deploy.kernels.cpu.vectors import Matrix, Operation, VectorEmitter, routine
from graformer_deploy.model.network import NORM_EPSILON


@routine
def norm(code: VectorEmitter, x: Matrix, width: int, gain_and_bias: Matrix, factors: Matrix, out: Matrix) -> None:
    """Layer norm over the first `width` columns; the rest hold zeros. `factors` is room for two values a joint."""
    share = code.number(1 / width)
    for first, rows in code.each_run(x.rows, code.lanes):
        block = code.part(x, first, rows=rows)
        mean = code.fmul(_fold_rows(code, block, code.fadd, code.fadd), share)
        squares = _fold_rows(code, block, lambda total, value: code.multiply_add(value, value, total), code.fadd)
        variance = code.larger(code.fsub(code.fmul(squares, share), code.fmul(mean, mean)), code.number(0))
        variance = code.fadd(variance, code.number(NORM_EPSILON))
        scale = code.fdiv(code.number(1), code.intrinsic(f"llvm.sqrt.v{code.lanes}f32", code.floats, variance))
        code.write(scale, factors, 0, first)
        code.write(code.fneg(code.fmul(mean, scale)), factors, 1, first)
    with code.loop(x.rows) as row:
        scale, shift = code.broadcast(factors, 0, row), code.broadcast(factors, 1, row)
        for first, columns in code.each_column_group(x.columns):
            source, target = code.part(x, row, first), code.part(out, row, first)
            learned = code.part(gain_and_bias, 0, first)
            for column in columns:
                standard = code.multiply_add(code.read(source, 0, column), scale, shift)
                gain, bias = code.read(learned, 0, column), code.read(learned, 1, column)
                code.write(code.multiply_add(standard, gain, bias), target, 0, column)


@routine
def narrow(code: VectorEmitter, arithmetic: Scaled, x: Matrix, factors: Matrix, out: Matrix) -> None:
    """Scale each row to fill the arithmetic's range, and store it as operands.

    The first row of `factors` gets what each joint's results must be multiplied by to undo that.
    """
    levels = arithmetic.input_levels(x.columns)
    for first, rows in code.each_run(x.rows, code.lanes):
        peaks = _fold_rows(code, code.part(x, first, rows=rows), code.larger_magnitude, code.larger)
        peaks = code.larger(peaks, code.number(SMALLEST_PEAK))
        code.write(code.fmul(peaks, code.number(1 / levels)), factors, 0, first)
        code.write(code.fdiv(code.number(levels), peaks), factors, 1, first)
    with code.loop(x.rows) as row:
        factor = code.broadcast(factors, 1, row)
        for first, columns in code.each_column_group(x.columns):
            source, target = code.part(x, row, first), code.part(out, row, first)
            for n in range(0, len(columns), 2):
                values = [code.read(source, 0, column) for column in columns[n : n + 2]]
                code.write(arithmetic.narrow(code, values, factor), target, 0, columns[n])


@routine
def mix_few(
    code: VectorEmitter,
    sources: tuple[tuple[int, ...], ...],
    shares: Matrix,
    x: Matrix,
    bias: Matrix | None,
    ending: Ending,
    out: Matrix,
) -> None:
    """`out = shares @ x + bias`, where each row of `shares` is zero outside the columns that `sources` lists for it."""
    for first, columns in code.each_column_group(x.columns):
        source, target = code.part(x, 0, first), code.part(out, 0, first)
        for row, joints in enumerate(sources):
            if bias is None:
                totals = [code.number(-0.0)] * len(columns)  # the one addend that LLVM may drop
            else:
                totals = [code.read(code.part(bias, 0, first), row, column) for column in columns]
            for joint in joints:
                share = code.broadcast(shares, row, joint)
                values = [code.read(source, joint, column) for column in columns]
                totals = [code.multiply_add(share, value, total) for value, total in zip(values, totals, strict=True)]
            for column, total in zip(columns, totals, strict=True):
                ending.store(code, total, target, row, column)


def _fold_rows(code: VectorEmitter, block: Matrix, include: Operation, combine: Operation) -> ir.Value:
    """Reduce each row of a block to one value, and return them in one vector, a lane for each.

    `include(total, values)` takes in one more vector of a row, starting from zero, and `combine` joins two totals.
    """

    def advance(vector: ir.Value, totals: list[ir.Value]) -> list[ir.Value]:
        part = code.part(block, 0, code.mul(vector, code.index(code.lanes)))
        return [include(total, code.read(part, row, 0)) for row, total in enumerate(totals)]

    zero = code.number(0)
    totals = code.accumulate(block.columns // code.lanes, [zero] * block.rows, advance)
    totals += [zero] * (code.lanes - block.rows)
    size = 1
    while len(totals) > 1:
        totals = [combine(*code.exchange(a, b, size)) for a, b in zip(totals[::2], totals[1::2], strict=True)]
        size *= 2
    return totals[0]
