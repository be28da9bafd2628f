"""One layer of weights and mixes: the routines that it calls, and how its constants are packed for them."""

from dataclasses import dataclass, replace

import numpy as np

from graformer_deploy.kernels.cpu import mixing
from graformer_deploy.kernels.cpu.arithmetic import Arithmetic, Float32, Scaled
from graformer_deploy.kernels.cpu.memory import Memory, padded, zero_padded
from graformer_deploy.kernels.cpu.products import Ending, apply_weights, multiply, pack_weights
from graformer_deploy.kernels.cpu.vectors import Matrix


@dataclass(frozen=True)
class Weights:
    values: np.ndarray  # (terms, inputs, outputs)
    arithmetic: Arithmetic
    scales: np.ndarray | None = None
    """Of each output, where calibration chose them."""


def mix_then_multiply(
    memory: Memory,
    x: Matrix,
    mixes: np.ndarray | None,
    weights: Weights,
    bias: np.ndarray | None,
    ending: Ending,
    out: Matrix,
) -> None:
    """`out = sum(mixes[k] @ x @ weights[k]) + bias`, as one product of the mixes side by side."""
    code, arithmetic = memory.code, weights.arithmetic
    if mixes is not None and _is_one_dense(mixes):
        mixed = memory.buffer("mixed", x.columns)
        multiply(code, Float32(), memory.constant(mixes[0]), x, None, Ending(), mixed)
        x, mixes = mixed, None
    values = np.vstack([zero_padded(term, x.columns, out.columns) for term in weights.values])
    row_scales = column_scales = first_sums = None
    if isinstance(arithmetic, Scaled):
        row_scales = for_each_column(memory.buffer("scales", memory.joints, rows=1))
        chosen = None if weights.scales is None else zero_padded(weights.scales, out.columns)
        values, scales = arithmetic.round_weights(values, chosen)
        column_scales = memory.constant(scales)
        if offset := arithmetic.input_offset(code.processor):
            first_sums = memory.constant(-offset * values.sum(axis=0), "<i4")
    if mixes is not None or row_scales is not None:
        x = _operands(memory, arithmetic, x, mixes, row_scales)
    added = None if bias is None else memory.constant(bias)
    packed = memory.stored(pack_weights(values, arithmetic, code.processor))
    apply_weights(code, arithmetic, x, packed, row_scales, column_scales, first_sums, added, ending, out)


def multiply_then_mix(
    memory: Memory, x: Matrix, mixes: np.ndarray, weights: Weights, bias: np.ndarray, ending: Ending, out: Matrix
) -> None:
    """The same sum in the other order, which is cheaper where a layer has fewer outputs than inputs."""
    terms, _, outputs = weights.values.shape
    products = memory.buffer("products", padded(terms * outputs))
    side_by_side = replace(weights, values=np.hstack(list(weights.values))[None])
    mix_then_multiply(memory, x, None, side_by_side, None, Ending(), products)
    if _is_one_dense(mixes):
        multiply(memory.code, Float32(), memory.constant(mixes[0]), products, memory.constant(bias), ending, out)
        return
    places = np.add.outer(4 * outputs * np.arange(terms), products.row_bytes * np.arange(memory.joints))
    table = memory.stored(mixing.share_table(np.hstack(list(mixes)), places.ravel()))
    mixing.mix(memory.code, table, products, memory.constant(bias), ending, out)


def for_each_column(values: Matrix) -> Matrix:
    """The first row of `values`, with one for each joint, as a matrix in which each joint's row repeats its own."""
    return Matrix(values.start, values.columns, 1, row_bytes=4, column_bytes=0)


def _is_one_dense(mixes: np.ndarray) -> bool:
    """A learned adjacency is, and a plain product is then faster than skipping zeros."""
    return len(mixes) == 1 and int(np.count_nonzero(mixes)) > mixes.size / 2


def _operands(
    memory: Memory, arithmetic: Arithmetic, x: Matrix, mixes: np.ndarray | None, scales: Matrix | None
) -> Matrix:
    """The mixes of x side by side as the arithmetic takes them, with a column for each group of inputs."""
    identity = np.eye(memory.joints)
    mixes = identity[None] if mixes is None else mixes
    starts_unmixed = np.array_equal(mixes[0], identity)
    others, table = mixes[1:] if starts_unmixed else mixes, None
    if len(others):
        joint_by_joint = others.transpose(1, 0, 2).reshape(-1, memory.joints)
        table = memory.stored(mixing.share_table(joint_by_joint, x.row_bytes * np.arange(memory.joints)))
    out = memory.buffer("operands", len(mixes) * x.columns, column_bytes=arithmetic.dtype.itemsize)
    mixing.make_operands(memory.code, arithmetic, x, starts_unmixed, table, scales, out)
    return replace(out, columns=out.columns // arithmetic.group, column_bytes=arithmetic.lane_bytes)
