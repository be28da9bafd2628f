"""The GPU's tiles. They note each call as a step, so that one loop can then be written for all the blocks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from graformer_deploy.kernels.gpu.fragments import BLOCK, blocks_in
from graformer_deploy.kernels.walk import Convolution


@dataclass(frozen=True)
class Norm:
    source: int
    """Which matrix it reads: 0 for the block's input, and `n` for the result of its `n`th step."""
    gain: np.ndarray
    bias: np.ndarray


@dataclass(frozen=True)
class Attend:
    """Each head is padded to whole blocks of columns, and the scores are in powers of two."""

    source: int
    query: Convolution
    key: Convolution
    value: Convolution
    heads: int


@dataclass(frozen=True)
class Convolve:
    source: int
    layer: Convolution
    relu: bool
    onto: int | None


Step = Norm | Attend | Convolve


class Result(NamedTuple):
    """Stands for a matrix while the steps are noted."""

    number: int
    placement: np.ndarray | None = None
    """(channels, columns), with a one where each channel is held. None if they are simply in order."""


class Steps:
    """Every array in it has a new first axis, with an entry for each time its code runs."""

    first: Convolution
    blocks: int
    of_a_block: list[Step]
    """The last gives the block's result."""
    last: Convolution

    def embed(self, layer: Convolution) -> Result:
        self.first = _stacked([layer])
        return Result(0)

    def norm(self, x: Result, gain: np.ndarray, bias: np.ndarray) -> Result:
        return self._note(Norm(x.number, gain, bias))

    def attend(self, x: Result, query: Convolution, key: Convolution, value: Convolution, heads: int) -> Result:
        depth = query.weights.shape[-1] // heads
        placement = np.kron(np.eye(heads), np.eye(depth, BLOCK * blocks_in(depth)))

        def placed(layer: Convolution, scale: float = 1.0) -> Convolution:
            return replace(layer, weights=layer.weights @ placement * scale, bias=layer.bias @ placement * scale)

        step = Attend(x.number, placed(query, math.log2(math.e)), placed(key), placed(value), heads)
        return self._note(step, placement)

    def convolve(self, x: Result, layer: Convolution, relu: bool = False, onto: Result | None = None) -> Result:
        if x.placement is not None:
            layer = replace(layer, weights=x.placement.T @ layer.weights)
        return self._note(Convolve(x.number, layer, relu, None if onto is None else onto.number))

    def repeat(self, x: Result, blocks: Sequence[Callable[[Result], Result]]) -> Result:
        noted = []
        for block in blocks:
            self.of_a_block = []
            block(x)
            noted.append(self.of_a_block)
        self.blocks = len(blocks)
        self.of_a_block = [_stacked(alike) for alike in zip(*noted, strict=True)]
        return x

    def read_out(self, x: Result, layer: Convolution) -> None:
        self.last = _stacked([layer])

    @property
    def joints(self) -> int:
        return self.first.bias.shape[1]

    def _note(self, step: Step, placement: np.ndarray | None = None) -> Result:
        self.of_a_block.append(step)
        return Result(len(self.of_a_block), placement)


def _stacked(alike: Sequence[Any]) -> Any:
    """One step or layer like the first of these, in which each array is the stack of all theirs."""
    first = alike[0]
    if isinstance(first, np.ndarray):
        return np.stack(alike)
    if not is_dataclass(type(first)):
        return first
    return replace(first, **{f.name: _stacked([getattr(one, f.name) for one in alike]) for f in fields(first)})
