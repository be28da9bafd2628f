"""Where to clip an activation, chosen from a histogram of its magnitudes so that memory does not grow with the data."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from graformer_calib.rounding import as_scale
from graformer_deploy.export.int8 import LEVELS, StaticQuantiser, before_gemms
from graformer_deploy.model.folded import FoldedGraFormer

_BINS = 2048
_HEADROOM = 1.25  # leaves the mean drift as it is, and spares people unlike the calibration's from clipping


class Histogram:
    """Counts of magnitudes from 0 to `top`. Its bins merge in pairs whenever a larger value arrives."""

    def __init__(self) -> None:
        self.counts = np.zeros(_BINS)
        self.top = 0.0
        self.largest = 0.0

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
    limits = histogram.edges[7::8]  # every eighth is fine enough
    middles = histogram.edges - histogram.top / _BINS / 2
    excess = middles - limits[:, None]  # (limits, bins)
    rounding_error = (limits[:, None] / LEVELS) ** 2 / 12
    errors = np.where(excess > 0, excess**2, rounding_error)
    totals = errors[:, 1:] @ histogram.counts[1:]  # ReLU's zeros, in the first bin, are exact
    return float(limits[totals.argmin()])


def _entropy(histogram: Histogram) -> float:
    """The least Kullback-Leibler divergence between the clipped magnitudes and their quantised form."""
    counts = histogram.counts.copy()
    counts[0] = counts[1]  # ReLU's zeros are exact at any scale, and would swamp the rest

    def divergence(bins: int) -> float:
        kept = counts[:bins]
        clipped = np.append(kept[:-1], counts[bins - 1 :].sum())
        used = clipped > 0
        level = np.arange(bins) * (LEVELS + 1) // bins
        mean_of_level = np.bincount(level, kept) / np.maximum(np.bincount(level, used), 1)
        quantised = mean_of_level[level]
        p = clipped[used] / max(clipped.sum(), 1)
        q = quantised[used] / max(quantised[used].sum(), 1)
        return float(p @ np.log(p / np.maximum(q, 1e-12)))

    best_bins = min(range(_BINS, LEVELS, -16), key=divergence)
    return float(histogram.edges[best_bins - 1])


METHODS: dict[str, Callable[[Histogram], float]] = {
    "mse": _mse,
    "minmax": _min_max,
    "percentile": _percentile,
    "entropy": _entropy,
}


def clip_limit(histogram: Histogram, method: str) -> float:
    """The largest magnitude that 8 bits should hold, by one of `METHODS`."""
    return min(_HEADROOM * METHODS[method](histogram), histogram.largest)


def static_quantiser(model: FoldedGraFormer, inputs: np.ndarray, method: str) -> StaticQuantiser:
    """A scale for each GEMM's input, from what it takes on as the model runs on `inputs`."""
    histograms: dict[str, Histogram] = defaultdict(Histogram)
    with before_gemms(model, lambda name, x: histograms[name].add(x)):
        model.run(inputs)
    limits = {name: clip_limit(histogram, method) for name, histogram in histograms.items()}
    return StaticQuantiser({name: float(as_scale(torch.tensor(limit))) for name, limit in limits.items()})
