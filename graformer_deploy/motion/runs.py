"""Rows put in order of track and time, and cut into runs of unbroken motion."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

MAX_GAP_S = 0.5
"""The longest time without a pose that is bridged."""
MAX_REACH = 48
"""The most rows on each side that a filter takes, whatever the frame rate."""

_ROUNDING_S = 1e-4
_BLOCK = 4096
_MARGIN = 3 * MAX_REACH  # for filters of filters


@dataclass(frozen=True)
class Runs:
    """Arrays that go with it have time as their last axis, which is what NumPy is fast along."""

    time_s: np.ndarray  # (N,), rising within a run
    starts: np.ndarray  # (N,), whether each row begins a run

    @classmethod
    def of(cls, keys: np.ndarray, time_s: np.ndarray) -> "Runs":
        """From rows sorted by key and then by time. A run ends with its key, or at a long gap."""
        steps_s = np.diff(time_s)
        starts = np.ones(len(keys), bool)
        starts[1:] = (np.diff(keys) != 0) | (steps_s <= 0) | (steps_s > MAX_GAP_S + _ROUNDING_S)
        return cls(time_s, starts)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice) -> "Runs":
        starts = self.starts[rows].copy()
        starts[:1] = True
        return Runs(self.time_s[rows], starts)

    @cached_property
    def number(self) -> np.ndarray:
        """The run (N,) that each row is in."""
        return self.starts.cumsum() - 1

    @cached_property
    def first(self) -> np.ndarray:
        """The first row (N,) of each row's run."""
        return np.flatnonzero(self.starts)[self.number]

    @cached_property
    def last(self) -> np.ndarray:
        """The last row (N,) of each row's run."""
        return np.flatnonzero(np.roll(self.starts, -1))[self.number]

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Of values (N,) over each row's run."""
        return (np.bincount(self.number, values) / np.bincount(self.number))[self.number]

    @cached_property
    def steps_s(self) -> np.ndarray:
        """The time (N,) since the row before; 0 where a run begins."""
        return np.where(self.starts, 0, np.diff(self.time_s, prepend=0))

    @cached_property
    def step_s(self) -> float:
        """The usual time from one row to the next."""
        steps = np.diff(self.time_s)[~self.starts[1:]]
        return float(np.median(steps)) if len(steps) else MAX_GAP_S


@dataclass(frozen=True)
class Stretches:
    """The unbroken stretches of rows in which a mask is set. None passes from one run to the next."""

    rows: np.ndarray  # (M,), all of theirs
    number: np.ndarray  # (M,), the stretch that each of those is in
    first: np.ndarray  # (S,), each one's first row
    last: np.ndarray  # (S,)

    @classmethod
    def of(cls, mask: np.ndarray, runs: Runs) -> "Stretches":
        rows = np.flatnonzero(mask)
        begins = (np.diff(rows, prepend=-2) != 1) | runs.starts[rows]
        return cls(rows, begins.cumsum() - 1, rows[begins], rows[np.roll(begins, -1)])

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Of values (..., N) over each stretch, for each of its rows (..., M)."""
        counts = self.last - self.first + 1
        totals = np.add.reduceat(values[..., self.rows], counts.cumsum() - counts, axis=-1, dtype=float)
        return (totals / counts)[..., self.number]


def nearest_rows(mask: np.ndarray, runs: Runs) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the last and the next row (N,) of its run in which the mask is set.

    Where there is only one of them it stands for both, and where there is neither, the row itself does.
    """
    rows = np.arange(len(runs))
    before = np.maximum.accumulate(np.where(mask, rows, -1))
    after = np.minimum.accumulate(np.where(mask, rows, len(runs))[::-1])[::-1]
    has_before, has_after = before >= runs.first, after <= runs.last
    before = np.where(has_before, before, np.where(has_after, after, rows))
    return before, np.where(has_after, after, before)


def fill_between(values: np.ndarray, known: np.ndarray, runs: Runs) -> np.ndarray:
    """Values (..., N) in a straight line from each known row to the next, and level beyond a run's first and last."""
    before, after = nearest_rows(known, runs)
    span_s = runs.time_s[after] - runs.time_s[before]
    share = np.divide(runs.time_s - runs.time_s[before], span_s, out=np.zeros(len(runs)), where=span_s > 0)
    return values[..., before] * (1 - share) + values[..., after] * share


def seconds_from(mask: np.ndarray, runs: Runs) -> np.ndarray:
    """The time (N,) from each row to the nearest one of its run in which the mask is set; infinite with none."""
    before, after = nearest_rows(mask, runs)
    nearest_s = np.minimum(abs(runs.time_s - runs.time_s[before]), abs(runs.time_s[after] - runs.time_s))
    return np.where(mask[before], nearest_s, np.inf)


def rows_in_order(keys: np.ndarray, time_s: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The wanted rows, sorted by key and then by time."""
    rows = np.flatnonzero(wanted)
    return rows[np.lexsort([time_s[rows], keys[rows]])]


def rows_of_tracks(keys: np.ndarray, time_s: np.ndarray, valid: np.ndarray) -> list[np.ndarray]:
    """The rows, in order of time, of each track that has a valid one. The track with the most comes first."""
    rows = rows_in_order(keys, time_s, (keys >= 0) & np.isin(keys, keys[valid]))
    tracks = np.split(rows, np.flatnonzero(np.diff(keys[rows])) + 1) if len(rows) else []
    return sorted(tracks, key=lambda track: -np.count_nonzero(valid[track]))


def interpolate(values: np.ndarray, time_s: np.ndarray, after: np.ndarray, at_s: np.ndarray) -> np.ndarray:
    """Values (..., N) at other times, each of which lies between the row `after` and the one before it."""
    share = (at_s - time_s[after - 1]) / (time_s[after] - time_s[after - 1])
    return values[..., after - 1] * (1 - share) + values[..., after] * share


def in_blocks(filter_rows: Callable[..., np.ndarray], runs: Runs, *arrays: np.ndarray) -> np.ndarray:
    """`filter_rows(runs, *arrays)`, a block of rows at a time, which keeps its temporaries in the processor's cache."""
    parts = []
    for start in range(0, len(runs), _BLOCK):
        first = max(start - _MARGIN, 0)
        rows = slice(first, start + _BLOCK + _MARGIN)
        result = filter_rows(runs[rows], *(array[..., rows] for array in arrays))
        parts.append(result[..., start - first :][..., :_BLOCK])
    return np.concatenate(parts, axis=-1)
