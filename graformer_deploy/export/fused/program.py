"""A folded network as the fused kernel reads it: a list of steps, each with one square tile of weights.

Every step computes `total += mix @ (operand @ weight + before) + after`; its flags say what else happens.
"""

import enum
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from graformer_deploy.errors import UnavailableError
from graformer_deploy.model import folded

MAX_JOINTS, MAX_WIDTH = 32, 128


class Flag(enum.IntFlag):
    NORMALISE = enum.auto()  # before the product: the operand becomes the normalised stream
    READ = enum.auto()  # before the product: the operand becomes the stream
    RELU = enum.auto()
    ADD = enum.auto()  # the total is added to the stream
    HOLD = enum.auto()  # the total is put aside; there is room for two
    FEED = enum.auto()  # the total becomes the operand
    RECALL = enum.auto()  # what was last put aside becomes the operand
    ATTEND = enum.auto()  # the operand becomes the attention of the two held, q and k, over the total, v
    CONTINUE = enum.auto()  # the next step adds to this total


@dataclass(frozen=True)
class Step:
    flags: Flag
    weight: Tensor  # (in, out)
    mix: Tensor | None = None  # (J, J)
    before: Tensor | None = None
    after: Tensor | None = None


@dataclass(frozen=True)
class Shape:
    """What the kernel is specialised for."""

    joints: int
    width: int
    heads: int
    terms: int

    @property
    def head_rows(self) -> int:
        """A head's channels, padded for the tensor cores."""
        return max(16, 1 << (self.width // self.heads - 1).bit_length())

    def group(self, columns: int) -> int:
        """The columns that attend together: one pose if it fits a tensor-core tile, else all of a program's."""
        return 16 if self.joints <= 16 else columns

    def poses(self, columns: int) -> int:
        return columns // self.group(columns) * (self.group(columns) // self.joints)


def shape_of(model: folded.FoldedGraFormer) -> Shape:
    heads = next((layer.heads for layer in model.layers if isinstance(layer, folded.Attention)), 1)
    shape = Shape(model.joints, model.width, heads, model.input.mix.terms)
    if shape.joints > MAX_JOINTS or heads & (heads - 1) or heads * shape.head_rows > MAX_WIDTH:
        raise UnavailableError(
            f"the fused kernel holds up to {MAX_JOINTS} joints and 1, 2, 4 or 8 heads that pad to {MAX_WIDTH} "
            f"channels, not {shape.joints} joints and {heads} heads of {shape.width // heads}; use TensorRT"
        )
    return shape


def pack(model: folded.FoldedGraFormer, columns: int) -> dict[str, np.ndarray]:
    """The kernel's constant arguments, in its order, for programs that hold this many joints."""
    shape = shape_of(model)
    steps = [step for layer in model.layers for step in _steps(layer, shape.width)]
    zero, identity = torch.zeros(shape.width), torch.eye(shape.joints)
    group = shape.group(columns)

    def for_each_pose(mix: Tensor) -> Tensor:
        """The matrix that mixes a program's columns from the right."""
        blocks = torch.block_diag(*[mix.T] * (group // shape.joints))
        return torch.block_diag(*[pad(blocks, (0, group - len(blocks)) * 2)] * (columns // group))

    def in_fours(weight: Tensor) -> Tensor:
        """(K, coordinates, d) as (16, d), with term k from row 4k."""
        return pad(weight, (0, 0, 0, 4 - weight.shape[1], 0, 4 - shape.terms)).flatten(0, 1)

    biases = [[zero if bias is None else bias for bias in (step.before, step.after)] for step in steps]
    first, last = model.input.product, model.output.product
    # The kernel fetches a step's operand at the end of the step before, where the next barrier covers it.
    flags = torch.tensor([0, *(step.flags for step in steps)], dtype=torch.int32)
    sources = flags & int(Flag.NORMALISE | Flag.READ)
    arrays = {
        "flags": flags - sources + sources.roll(-1),
        "weights": torch.stack([step.weight.T for step in steps]).half(),
        "mixes": torch.stack([for_each_pose(identity if step.mix is None else step.mix) for step in steps]).half(),
        "biases": torch.stack([torch.stack(pair) for pair in biases]),
        "input_basis": torch.stack([for_each_pose(term) for term in _terms(model.input.mix)]),
        "input_weight": in_fours(first.weight.reshape(shape.terms, 2, -1)).T,
        "input_bias": (model.input_bias + first.bias)[torch.arange(columns) % group % shape.joints].T,
        "output_basis": torch.stack([for_each_pose(term) for term in _terms(model.output.mix)]),
        "output_weight": in_fours(last.weight.reshape(shape.terms, -1, 3).mT).half(),
    }
    return {name: tensor.contiguous().numpy() for name, tensor in arrays.items()}


def _terms(mix: folded.Mix) -> tuple[Tensor, ...]:
    return mix.basis.reshape(mix.joints, mix.terms, mix.joints).unbind(dim=1)


def _steps(layer: nn.Module, width: int) -> list[Step]:
    if isinstance(layer, folded.GraphLayers):
        return _conv_steps(layer.first, Flag.READ, Flag.FEED) + _conv_steps(layer.second, Flag(0), Flag.ADD)
    assert isinstance(layer, folded.Attention | folded.FeedForward)
    norm = layer.norm

    def normed(flags: Flag, weight: Tensor, bias: Tensor, mix: Tensor | None = None) -> Step:
        return Step(flags, norm.gain[:, None] * weight, mix, before=norm.bias @ weight, after=bias)

    if isinstance(layer, folded.Attention):
        return [
            normed(Flag.NORMALISE | Flag.HOLD, layer.q.weight, layer.q.bias),
            normed(Flag.HOLD, layer.k.weight, layer.k.bias),
            normed(Flag.ATTEND, layer.v.weight, layer.v.bias),
            Step(Flag.ADD, layer.out.weight, after=layer.out.bias),
        ]
    mix = layer.mix.basis if isinstance(layer.mix, folded.Mix) else None
    up, up_bias, down = layer.up.weight.split(width, dim=1), layer.up.bias.split(width), layer.down.weight.split(width)
    return [
        normed(Flag.NORMALISE | Flag.RELU | Flag.HOLD, up[0], up_bias[0], mix),
        normed(Flag.RELU | Flag.FEED, up[1], up_bias[1], mix),
        Step(Flag.RECALL | Flag.CONTINUE, down[1], mix),
        Step(Flag.ADD, down[0], mix, before=layer.down.bias, after=layer.bias),
    ]


def _conv_steps(conv: folded.Conv, source: Flag, destination: Flag) -> list[Step]:
    (weight, mix), *others = zip(conv.product.weight.split(conv.mix.width), _terms(conv.mix), strict=True)
    return [
        *(Step(Flag.CONTINUE | (Flag(0) if n else source), *term) for n, term in enumerate(others)),
        Step(Flag.RELU | destination, weight, mix, after=conv.product.bias),
    ]
