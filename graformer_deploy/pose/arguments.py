"""A caller's values as arrays, or an error that names the argument."""

import numpy as np
from numpy.typing import ArrayLike

from graformer_deploy.errors import InputError


def numbers(values: ArrayLike, name: str, dtype: type | None = np.float64) -> np.ndarray:
    """An array of real numbers, converted to `dtype` unless that is None."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name} must hold real numbers, got {array.dtype}")
    if dtype is None or array.dtype == dtype:
        return array
    with np.errstate(over="ignore"):  # what overflows is infinite, and is met as such
        return array.astype(dtype)


def is_short(values: np.ndarray, limit: float) -> bool:
    """The quickest proof that a few values are all finite and within a limit: that their vector is shorter than it.

    False proves nothing. It is also the answer for many values, for which a dot product may wake threads.
    """
    return values.size <= 1024 and bool(np.vdot(values, values) < limit * limit)
