"""Filters with no lag: each row is made from its neighbours on both sides, within its run."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graformer_deploy.motion.runs import MAX_REACH, Runs, in_blocks

_DEVIATIONS = 2.5  # how far a Gaussian window reaches
_MEDIAN_STEP_S = 1 / 30
_RIDGE = 1e-4  # keeps the fit of a run of one or two rows defined


class Window:
    """A Gaussian window over the rows' own times, so that gaps and uneven rates need no resampling.

    Args:
        runs: The rows.
        sigma_s: The window's standard deviation.
        degree: 0 takes the mean; 1 fits a line, which does not drag a run's ends; 2, a parabola, which keeps peaks.
    """

    def __init__(self, runs: Runs, sigma_s: float, degree: int) -> None:
        sigma_s = min(sigma_s, MAX_REACH * runs.step_s / _DEVIATIONS)
        longest_run = int((runs.last - runs.first).max())
        self._reach = min(int(_DEVIATIONS * sigma_s / runs.step_s + 0.99), longest_run)
        offset = ((self._neighbours(runs.time_s) - runs.time_s) / sigma_s).astype(np.float32)
        same_run = self._neighbours(runs.number + 1) == runs.number + 1
        offset = np.where(same_run, offset.clip(-6, 6), np.float32(0))
        weights = np.exp(-offset * offset / 2) * same_run
        if degree:
            weights *= _fit_at_centre(offset, weights, degree)
        self._weights = weights / weights.sum(axis=0)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Filter finite values (..., N)."""
        return np.einsum("...kn,kn->...n", self._neighbours(values), self._weights)

    def _neighbours(self, values: np.ndarray) -> np.ndarray:
        """A view (..., window, N)."""
        padding = np.zeros((*values.shape[:-1], self._reach), values.dtype)
        return sliding_window_view(np.concatenate([padding, values, padding], axis=-1), values.shape[-1], axis=-1)


def _fit_at_centre(offset: np.ndarray, weights: np.ndarray, degree: int) -> np.ndarray:
    """The factors on the weights that turn their mean into a least-squares polynomial's value at offset 0."""
    moments = []
    for _ in range(2 * degree):
        weights = weights * offset
        moments.append(weights.sum(axis=0))
    if degree == 1:
        m1, m2 = moments
        return m2 + _RIDGE - m1 * offset
    m1, m2, m3, m4 = moments
    slope_m2, curve_m4 = m2 + _RIDGE, m4 * 1.001 + _RIDGE
    # The first row of the adjugate of the normal equations.
    constant, linear, square = slope_m2 * curve_m4 - m3 * m3, m2 * m3 - m1 * curve_m4, m1 * m3 - slope_m2 * m2
    return constant + offset * (linear + offset * square)


def rate_of_change(values: np.ndarray, runs: Runs, sigma_s: float) -> np.ndarray:
    """Per second (..., N), from the rows on each side of each, once a window has taken the jitter out."""
    steady = in_blocks(lambda runs, values: Window(runs, sigma_s, degree=1)(values), runs, values)
    rows = np.arange(len(runs))
    before, after = np.maximum(rows - 1, runs.first), np.minimum(rows + 1, runs.last)
    span_s = np.where(after > before, runs.time_s[after] - runs.time_s[before], np.inf)
    return (steady[..., after] - steady[..., before]) / span_s.astype(values.dtype)


def running_median(values: np.ndarray, runs: Runs) -> np.ndarray:
    """The median (..., N) of five rows spread over 0.13 s; of three, below 20 rows a second."""
    if runs.step_s > 1.5 * _MEDIAN_STEP_S:
        return middle(_shifted(values, runs, -1), values, _shifted(values, runs, 1))
    stride = int(np.clip(np.rint(_MEDIAN_STEP_S / runs.step_s), 1, MAX_REACH // 2))
    a, b, c, d = (_shifted(values, runs, steps * stride) for steps in (-2, -1, 1, 2))
    # The least and the greatest of four cannot be the median of five.
    second = np.maximum(np.minimum(a, b), np.minimum(c, d))
    third = np.minimum(np.maximum(a, b), np.maximum(c, d))
    return middle(second, values, third)


def middle(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """The median of three."""
    return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))


def limited(values: np.ndarray, limit: np.ndarray | float) -> np.ndarray:
    """The values, kept within `limit` of zero. With a limit for each, this is several times faster than `clip`."""
    return np.minimum(np.maximum(values, -limit), limit)


def _shifted(values: np.ndarray, runs: Runs, steps: int) -> np.ndarray:
    """Each row's neighbour `steps` on, or where the run ends sooner, the one as far the other way."""
    rows = np.arange(len(runs))
    inside = (rows + steps >= runs.first) & (rows + steps <= runs.last)
    source = np.where(inside, rows + steps, (rows - steps).clip(runs.first, runs.last))
    return values.take(source, axis=-1)
