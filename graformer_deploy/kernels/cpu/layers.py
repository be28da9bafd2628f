"""One layer of weights and mixes: the routines that it calls, and how its constants are packed for them."""

from dataclasses import dataclass, replace

import numpy as np

from graformer_deploy.kernels.cpu import mixing, quantise
from graformer_deploy.kernels.cpu.arithmetic import Arithmetic, Float32, Scaled
from graformer_deploy.kernels.cpu.gemm import Epilogue, apply_weights, multiply, pack_weights
from graformer_deploy.kernels.cpu.memory import Memory, padded, zero_padded
from graformer_deploy.kernels.cpu.vectors import Matrix

TERMS = "terms"
"""The name of the buffer in which a layer lays its terms side by side, such as its mixes, or q, k and v."""


@dataclass(frozen=True)
class Weights:
    values: np.ndarray  # (terms, inputs, outputs)
    arithmetic: Arithmetic
    scales: np.ndarray | None = None
    """Of each output, where calibration chose them."""


def mix_then_multiply(
    memory: Memory, x: Matrix, mixes: np.ndarray | None, weights: Weights, epilogue: Epilogue, out: Matrix
) -> None:
    """`out = epilogue(sum(mixes[k] @ x @ weights[k]))`, as one GEMM on the mixes side by side."""
    code, arithmetic = memory.code, weights.arithmetic
    values = np.vstack([zero_padded(term, x.columns, out.columns) for term in weights.values])
    initial = None
    if isinstance(arithmetic, Scaled):
        x, row_scales = _quantised_mixes(memory, x, mixes, arithmetic)
        chosen = None if weights.scales is None else zero_padded(weights.scales, out.columns)
        order = quantise.operand_order(arithmetic, len(values), code.lanes)
        values, weight_scales = arithmetic.round_weights(values[order], chosen)
        epilogue = replace(epilogue, row_scales=row_scales, column_scales=memory.constant(weight_scales))
        if zero_point := arithmetic.zero_point(code.processor):
            initial = memory.constant(-zero_point * values.sum(axis=0), "<i4")
    else:
        x = _mixes_side_by_side(memory, x, mixes, scales=None)
    packed = memory.stored(pack_weights(values, arithmetic, code.processor))
    apply_weights(code, arithmetic, x, packed, initial, epilogue, out)


def multiply_then_mix(
    memory: Memory, x: Matrix, mixes: np.ndarray, weights: Weights, epilogue: Epilogue, out: Matrix
) -> None:
    """The same sum in the other order, which is cheaper where a layer has fewer outputs than inputs."""
    code, (terms, _, outputs) = memory.code, weights.values.shape
    sparse = mixing.is_sparse(mixes)
    width = outputs if sparse else padded(outputs)  # a GEMM takes each term of each joint as a row of its own
    unmixed = memory.buffer(TERMS, terms * width)
    side_by_side = np.hstack([zero_padded(term, len(term), width) for term in weights.values])
    padded_unmixed = replace(unmixed, columns=padded(unmixed.columns))
    mix_then_multiply(memory, x, None, replace(weights, values=side_by_side[None]), Epilogue(), padded_unmixed)
    if sparse:
        mixing.mix_from_terms(code, mixing.sparse_matrix(np.hstack(list(mixes))), unmixed, width, epilogue, out)
    else:
        dense = memory.constant(mixes.transpose(1, 2, 0).reshape(memory.joints, -1))
        multiply(code, Float32(), dense, _term_by_term(unmixed, terms), epilogue, out)


def for_each_column(values: Matrix) -> Matrix:
    """The first row of `values`, with one for each joint, as a matrix in which each joint's row repeats its own."""
    return Matrix(values.start, values.columns, 1, row_bytes=4, column_bytes=0)


def _quantised_mixes(memory: Memory, x: Matrix, mixes: np.ndarray | None, arithmetic: Scaled) -> tuple[Matrix, Matrix]:
    """The mixes of `x` as a left operand, with a column for each group of inputs, and the scales of its rows."""
    columns = x.columns * (1 if mixes is None else len(mixes))
    places = (memory.buffer(name, memory.joints, rows=1) for name in ("row scales", "row factors"))
    scales = quantise.RowScales(arithmetic.input_levels(columns), *places)
    mixed = _mixes_side_by_side(memory, x, mixes, scales)
    out = memory.buffer("operands", columns, column_bytes=arithmetic.dtype.itemsize)
    quantise.quantise_rows(memory.code, arithmetic, mixed, scales.factors, out)
    grouped = replace(out, columns=columns // arithmetic.group, column_bytes=arithmetic.lane_bytes)
    return grouped, for_each_column(scales.scales)


def _mixes_side_by_side(
    memory: Memory, x: Matrix, mixes: np.ndarray | None, scales: quantise.RowScales | None
) -> Matrix:
    """In FP32. With no mixes that is `x` itself. `scales` gets those of its rows."""
    code, out = memory.code, x
    if mixes is not None:
        out = memory.buffer(TERMS, len(mixes) * x.columns)
        if mixing.is_sparse(mixes):
            mixing.mix_into_terms(code, tuple(mixing.sparse_matrix(mix) for mix in mixes), x, scales, out)
            return out
        dense = memory.constant(mixes.transpose(1, 0, 2).reshape(-1, memory.joints))
        multiply(code, Float32(), dense, x, Epilogue(), _term_by_term(out, len(mixes)))
    if scales is not None:
        quantise.find_row_scales(code, out, scales)
    return out


def _term_by_term(side_by_side: Matrix, terms: int) -> Matrix:
    """The same memory, with each of a joint's terms as a row of its own."""
    width = side_by_side.columns // terms
    return Matrix(side_by_side.start, side_by_side.rows * terms, width, row_bytes=4 * width)
