"""Layer norms. The rows' sums are found a vector of rows at a time."""

from llvmlite import ir

from graformer_deploy.kernels.cpu.vectors import Matrix, VectorEmitter, routine
from graformer_deploy.model.network import NORM_EPSILON

_VECTORS_AT_ONCE = 6  # their gains and biases stay in registers


@routine
def norm_factors(code: VectorEmitter, x: Matrix, width: int, factors: Matrix) -> None:
    """For each row, the scale and then the shift that standardise its first `width` columns. The rest hold zeros."""
    per_channel = code.number(1 / width)

    def add_square(total: ir.Value, value: ir.Value) -> ir.Value:
        return code.multiply_add(value, value, total)

    for first, rows in code.each_run(x.rows, code.lanes):
        block = code.part(x, first, rows=rows)
        sums = code.across_lanes(code.fadd, code.along_rows(code.fadd, block))
        squares = code.across_lanes(code.fadd, code.along_rows(add_square, block))
        mean = code.fmul(sums, per_channel)
        variance = code.larger(code.fsub(code.fmul(squares, per_channel), code.fmul(mean, mean)), code.number(0))
        variance = code.fadd(variance, code.number(NORM_EPSILON))
        scale = code.fdiv(code.number(1), code.intrinsic(f"llvm.sqrt.v{code.lanes}f32", code.floats, variance))
        code.write(scale, factors, 0, first)
        code.write(code.fneg(code.fmul(mean, scale)), factors, 1, first)


@routine
def normalise(code: VectorEmitter, x: Matrix, factors: Matrix, gain: Matrix, bias: Matrix, out: Matrix) -> None:
    """Standardise each row by its `norm_factors`, and apply each channel's gain and bias."""
    for first, size in code.each_run(x.columns, _VECTORS_AT_ONCE * code.lanes):
        columns = range(0, size, code.lanes)
        gains = [code.read(code.part(gain, 0, first), 0, column) for column in columns]
        biases = [code.read(code.part(bias, 0, first), 0, column) for column in columns]
        with code.loop(x.rows) as row:
            scale, shift = code.broadcast(factors, 0, row), code.broadcast(factors, 1, row)
            source, target = code.part(x, row, first), code.part(out, row, first)
            for column, times, plus in zip(columns, gains, biases, strict=True):
                standard = code.multiply_add(code.read(source, 0, column), scale, shift)
                code.write(code.multiply_add(standard, times, plus), target, 0, column)
