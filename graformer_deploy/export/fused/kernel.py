"""The fused kernel: 2D points in, 3D points out, with every activation on chip.

Activations are transposed, (channels, joints of a few poses). That makes the weights the tall operand, which fills
the tensor cores even for one pose, and lets a product go straight from registers into the mix of joints. The network
is one loop over the steps of `program.py`, so the compiler streams the next weights in while this step computes.
"""
# mypy: disable-error-code="no-untyped-def"
# (Triton reads annotations as types of its own, so tensors cannot carry Python's.)

import triton
import triton.language as tl

from graformer_deploy.export.fused.program import Flag
from graformer_deploy.model.network import NORM_EPSILON
from graformer_deploy.pose.geometry import MAX_INPUT

NORMALISE, READ, RELU, ADD, HOLD, FEED, RECALL, ATTEND, CONTINUE = (tl.constexpr(int(flag)) for flag in Flag)
EPSILON, LIMIT = tl.constexpr(NORM_EPSILON), tl.constexpr(MAX_INPUT)


@triton.jit
def _mix_terms(parts, bases, TERMS: tl.constexpr):
    """Mix rows 4k to 4k + 3 of `parts` (16, columns) by basis k, in FP32."""
    COLUMNS: tl.constexpr = parts.shape[1]
    column, line = tl.arange(0, COLUMNS), tl.arange(0, 16)
    mixed = tl.zeros_like(parts)
    for term in tl.range(TERMS, num_stages=1):
        basis = tl.load(bases + (term * COLUMNS + column[:, None]) * COLUMNS + column[None, :])
        mixed = tl.dot(tl.where(line[:, None] // 4 == term, parts, 0.0), basis, mixed, input_precision="ieee")
    return mixed


@triton.jit
def _normalise(stream, WIDTH: tl.constexpr):
    """Padding rows of the stream are zero, and whatever they become here meets zero weights."""
    mean = tl.sum(stream, axis=0, keep_dims=True) * (1 / WIDTH)
    variance = tl.sum(stream * stream, axis=0, keep_dims=True) * (1 / WIDTH) - mean * mean
    return ((stream - mean) * tl.rsqrt(tl.maximum(variance, 0.0) + EPSILON)).to(tl.float16)


@triton.jit
def _heads(values, HEADS: tl.constexpr, GROUP: tl.constexpr):
    """(rows, columns) as a batch of (a head's rows, a group's columns)."""
    DEPTH: tl.constexpr = values.shape[0] // HEADS
    GROUPS: tl.constexpr = values.shape[1] // GROUP
    return values.reshape(HEADS, DEPTH, GROUPS, GROUP).permute(0, 2, 1, 3).reshape(HEADS * GROUPS, DEPTH, GROUP)


@triton.jit
def _attend(q, k, v, JOINTS: tl.constexpr, HEADS: tl.constexpr, GROUP: tl.constexpr):
    ROWS: tl.constexpr = q.shape[0]
    COLUMNS: tl.constexpr = q.shape[1]
    scores = tl.dot(_heads(q, HEADS, GROUP).permute(0, 2, 1), _heads(k, HEADS, GROUP))
    if JOINTS != GROUP:
        pose = tl.arange(0, GROUP) // JOINTS
        scores = tl.where(pose[None, :, None] == pose[None, None, :], scores, -float("inf"))
    shares = tl.exp(scores - tl.max(scores, axis=2, keep_dims=True))
    shares = shares * (1 / tl.sum(shares, axis=2, keep_dims=True))
    mixed = tl.dot(shares.to(tl.float16), _heads(v, HEADS, GROUP).permute(0, 2, 1)).to(tl.float16)
    return mixed.reshape(HEADS, COLUMNS // GROUP, GROUP, ROWS // HEADS).permute(0, 3, 1, 2).reshape(ROWS, COLUMNS)


@triton.jit
def graformer(
    keypoints,
    poses,
    flags,
    weights,
    mixes,
    biases,
    input_basis,
    input_weight,
    input_bias,
    output_basis,
    output_weight,
    batch,
    STEPS: tl.constexpr,
    JOINTS: tl.constexpr,
    WIDTH: tl.constexpr,
    HEADS: tl.constexpr,
    HEAD_ROWS: tl.constexpr,
    TERMS: tl.constexpr,
    COLUMNS: tl.constexpr,
    GROUP: tl.constexpr,
    STAGES: tl.constexpr,
):
    # A row is a channel, with each head padded to HEAD_ROWS. Padding is masked out of loads, so it costs no bandwidth.
    row = tl.arange(0, HEADS * HEAD_ROWS)
    channel = row // HEAD_ROWS * (WIDTH // HEADS) + row % HEAD_ROWS
    real = row % HEAD_ROWS < WIDTH // HEADS
    # A column is a joint. Each group of columns holds as many whole poses as fit.
    column = tl.arange(0, COLUMNS)
    joint, slot = column % GROUP % JOINTS, column % GROUP // JOINTS
    pose = (tl.program_id(0) * (COLUMNS // GROUP) + column // GROUP) * (GROUP // JOINTS) + slot
    live = (slot < GROUP // JOINTS) & (pose < batch)

    # The end layers keep term k's coordinates in rows 4k to 4k + 3 of one small tile.
    line = tl.arange(0, 16)

    # A pose with a wild value runs with zero there and leaves as NaN, so that it cannot spoil its neighbours.
    points = tl.load(keypoints + (pose * JOINTS + joint)[None, :] * 2 + line[:, None] % 2, live[None, :], 0.0)
    points = _mix_terms(tl.where(tl.abs(points) <= LIMIT, points, 0.0), input_basis, TERMS)
    first = tl.load(input_weight + channel[:, None] * 16 + line[None, :], real[:, None], 0.0)
    stream = tl.dot(first, points, input_precision="tf32x3")
    stream += tl.load(input_bias + channel[:, None] * COLUMNS + column[None, :], real[:, None], 0.0)

    tile, tile_mask = channel[:, None] * WIDTH + channel[None, :], real[:, None] & real[None, :]
    square = column[:, None] * COLUMNS + column[None, :]
    total = tl.zeros_like(stream)
    operand = _normalise(stream, WIDTH) if tl.load(flags) & NORMALISE else stream.to(tl.float16)
    held, older = tl.zeros_like(operand), tl.zeros_like(operand)
    for step in tl.range(STEPS, num_stages=STAGES):
        flag = tl.load(flags + 1 + step)
        weight = tl.load(weights + step * WIDTH * WIDTH + tile, tile_mask, 0.0)
        mix = tl.load(mixes + step * COLUMNS * COLUMNS + square)
        before = tl.load(biases + step * 2 * WIDTH + channel, real, 0.0)
        after = tl.load(biases + (step * 2 + 1) * WIDTH + channel, real, 0.0)
        total = tl.dot((tl.dot(weight, operand) + before[:, None]).to(tl.float16), mix, total) + after[:, None]
        total = tl.maximum(total, tl.where(flag & RELU != 0, 0.0, -float("inf")))
        stream += total * (flag & ADD != 0)
        result = total.to(tl.float16)
        total *= flag & CONTINUE != 0
        if flag & HOLD:
            older, held = held, result
        if flag & FEED:
            operand = result
        if flag & RECALL:
            operand = held
        if flag & ATTEND:
            operand = _attend(older, held, result, JOINTS, HEADS, GROUP)
        if flag & NORMALISE:
            operand = _normalise(stream, WIDTH)
        # Ending on a select keeps the compiler from carrying a copy of the operand in every warp's registers.
        operand = tl.where(flag & READ != 0, stream.to(tl.float16), operand)

    last = tl.load(output_weight + line[:, None] * WIDTH + channel[None, :], real[None, :], 0.0)
    parts = _mix_terms(tl.dot(last, stream.to(tl.float16)), output_basis, TERMS)
    coordinates = tl.sum(parts.reshape(4, 4, COLUMNS), axis=0)
    value = tl.arange(0, 32 if JOINTS <= 16 else 64)[:, None]
    given = tl.load(keypoints + pose[None, :] * JOINTS * 2 + value, live[None, :] & (value < JOINTS * 2), 0.0)
    tame = tl.min((tl.abs(given) <= LIMIT).to(tl.int32), axis=0, keep_dims=True) == 1
    xyz = tl.arange(0, 4)[:, None]
    place = poses + (pose * JOINTS + joint)[None, :] * 3 + xyz
    tl.store(place, tl.where(tame, coordinates, float("nan")), live[None, :] & (xyz < 3))
