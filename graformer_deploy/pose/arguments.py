"""A caller's values as arrays, or an error that names the argument."""

import numpy as np
from numpy.typing import ArrayLike

from graformer_deploy.errors import InputError


def numbers(values: ArrayLike, name: str, dtype: type | None = np.float64) -> np.ndarray:
    """An array of real numbers, converted to `dtype` unless that is None. What is masked becomes NaN."""
    try:
        array = values if type(values) is np.ndarray else _unmasked(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name} must hold real numbers, got {array.dtype}")
    if dtype is None or array.dtype == dtype:
        return array
    with np.errstate(over="ignore"):  # what overflows is infinite, and is met as such
        return array.astype(dtype)


def _unmasked(values: ArrayLike) -> np.ndarray:
    rows = values if isinstance(values, list | tuple) else [values]
    if any(isinstance(row, np.ma.MaskedArray) for row in rows):
        masked: np.ma.MaskedArray = np.ma.asarray(values)
        return np.where(masked.mask, np.nan, masked.data)
    return np.asarray(values)


def track_ids(ids: ArrayLike, count: int) -> list[int]:
    """A detector's id for each of `count` people, with -1 for NaN and for what no 64-bit integer holds."""
    given = numbers(ids, "ids", None)
    if given.shape != (count,):
        raise InputError(f"ids has shape {given.shape}; expected {(count,)}")
    return [int(each) if 0 <= each < 2**63 else -1 for each in given.tolist()]


def positive_misfit(max_misfit: float) -> float:
    if not (isinstance(max_misfit, int | float | np.number) and max_misfit > 0):
        raise InputError(f"max_misfit is {max_misfit!r}; expected a positive share, such as 0.15")
    return float(max_misfit)


def is_short(values: np.ndarray, limit: float) -> bool:
    """The quickest proof that a few values are all finite and within a limit: that their vector is shorter than it.

    False proves nothing. It is also the answer for many values, for which a dot product may wake threads.
    """
    return values.size <= 1024 and bool(np.vdot(values, values) < limit * limit)
