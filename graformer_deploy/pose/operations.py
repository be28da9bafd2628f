"""The few operations that pre-processing, post-processing and smoothing are written in, and their NumPy and torch form.

A value is per point (B, K), per joint (B, J) or per person (B, 1), and is a number or a mask. Beside the operations
here, numbers have + - * / unary - abs < <= > >= ==, and masks have & | ~. The lift graph and the kernels are made by
recording what is done to the values, so no function may look at a value to decide what to do.
"""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, Protocol

import numpy as np

Array = Any


class Operations(Protocol):
    def where(self, mask: Array, chosen: Array, otherwise: Array) -> Array:
        """One number or the other. At most one of the two may be a Python float."""

    def number(self, mask: Array) -> Array:
        """1 where the mask is set, else 0."""

    def sqrt(self, x: Array) -> Array: ...

    def at_least(self, x: Array, floor: float) -> Array: ...

    def total(self, x: Array) -> Array:
        """The sum over a person's points or joints."""

    def per_joint(self, values: Sequence[float]) -> Array:
        """A constant for each joint."""

    def take(self, x: Array, joints: Sequence[int]) -> Array:
        """For each joint, the number at another joint."""

    def mix(self, x: Array, weights: Array) -> Array:
        """For each joint, a weighted sum of the points: `x @ weights`."""

    def concentration(self, weights: Array) -> Array:
        """Each joint's sum of squared weights: 1 if it is one point, and less if it is made of several."""

    def transform(self, x: Array, matrix: np.ndarray) -> Array:
        """`x @ matrix`, for a constant (J, J)."""

    def repeat(self, times: int, step: Callable[..., tuple], values: tuple) -> tuple:
        """`values = step(*values)`, several times."""

    def only_if(self, needed: Array, change: Callable[..., tuple], values: tuple) -> tuple:
        """`change(*values)`, which may be skipped for people who do not need it, as it leaves their numbers alone."""


class ArrayOperations:
    """The operations on NumPy arrays or torch tensors of the type, and on the device, of `like`."""

    def __init__(self, library: ModuleType, like: Array) -> None:
        self._library = library
        self._kind = {"dtype": like.dtype} | ({} if library is np else {"device": like.device})

    def where(self, mask: Array, chosen: Array, otherwise: Array) -> Array:
        return self._library.where(mask, chosen, otherwise)

    def number(self, mask: Array) -> Array:
        return mask.astype(**self._kind) if self._library is np else mask.to(**self._kind)

    def sqrt(self, x: Array) -> Array:
        return self._library.sqrt(x)

    def at_least(self, x: Array, floor: float) -> Array:
        return np.maximum(x, floor) if self._library is np else x.clamp(min=floor)

    def total(self, x: Array) -> Array:
        return x.sum(-1, keepdims=True)

    def per_joint(self, values: Sequence[float]) -> Array:
        return self._library.asarray(values, **self._kind)

    def take(self, x: Array, joints: Sequence[int]) -> Array:
        return x[:, list(joints)]

    def mix(self, x: Array, weights: Array) -> Array:
        return x @ weights

    def concentration(self, weights: Array) -> Array:
        return (weights * weights).sum(0)

    def transform(self, x: Array, matrix: np.ndarray) -> Array:
        """With no matmul, which a GPU that runs the lift graph may round to TF32."""
        return (x[:, None] * self.per_joint(matrix.T.tolist())).sum(-1)

    def repeat(self, times: int, step: Callable[..., tuple], values: tuple) -> tuple:
        for _ in range(times):
            values = step(*values)
        return values

    def only_if(self, needed: Array, change: Callable[..., tuple], values: tuple) -> tuple:
        return change(*values) if needed.any() else values
