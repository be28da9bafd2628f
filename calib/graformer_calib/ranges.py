"""Where to clip an activation, chosen from a histogram of its magnitudes so that memory does not grow with the data."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

LEVELS = 127
_BINS = 2048


class Histogram:
    """Its bins merge in pairs whenever a larger value arrives."""

    def __init__(self) -> None:
        self.counts, self.top, self.largest = np.zeros(_BINS), 0.0, 0.0

    def add(self, values: Tensor) -> None:
        magnitudes = values.abs()
        self.largest = max(self.largest, float(magnitudes.max()))
        self.top = self.top or self.largest
        while self.top < self.largest:
            self.counts = np.pad(self.counts.reshape(-1, 2).sum(axis=1), (0, _BINS // 2))
            self.top *= 2
        if self.top:
            self.counts += torch.histc(magnitudes, _BINS, 0, self.top).numpy()

    @property
    def edges(self) -> np.ndarray:
        """Each bin's upper edge."""
        return np.arange(1, _BINS + 1) * (self.top / _BINS)


def _min_max(histogram: Histogram) -> float:
    return histogram.largest


def _percentile(histogram: Histogram) -> float:
    running = histogram.counts.cumsum()
    return float(histogram.edges[np.searchsorted(running, 0.99999 * running[-1])])


def _mse(histogram: Histogram) -> float:
    """The least sum of rounding error below the limit and clipping error above it."""
    limits, counts = histogram.edges[7::8, None], histogram.counts
    excess = histogram.edges - histogram.top / _BINS / 2 - limits
    errors = np.where(excess > 0, excess**2, (limits / LEVELS) ** 2 / 12)
    return float(limits[(errors[:, 1:] @ counts[1:]).argmin(), 0])  # ReLU's zeros, in the first bin, are exact


def _entropy(histogram: Histogram) -> float:
    """The least Kullback-Leibler divergence between the clipped magnitudes and their quantised form."""
    counts = histogram.counts.copy()
    counts[0] = counts[1]  # ReLU's zeros are exact at any scale, and would swamp the rest

    def divergence(bins: int) -> float:
        kept = counts[:bins]
        clipped = np.append(kept[:-1], counts[bins - 1 :].sum())
        level, used = np.arange(bins) * (LEVELS + 1) // bins, clipped > 0
        spread = (np.bincount(level, kept) / np.maximum(np.bincount(level, used), 1))[level]
        p, q = clipped[used] / max(clipped.sum(), 1), spread[used] / max(spread[used].sum(), 1)
        return float(p @ np.log(p / np.maximum(q, 1e-12)))

    return float(histogram.edges[min(range(_BINS, LEVELS, -16), key=divergence) - 1])


METHODS: dict[str, Callable[[Histogram], float]] = {
    "mse": _mse,
    "minmax": _min_max,
    "percentile": _percentile,
    "entropy": _entropy,
}


def clip_limit(histogram: Histogram, method: str) -> float:
    return min(METHODS[method](histogram), histogram.largest)
