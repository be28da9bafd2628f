"""Giving each person the same id from frame to frame, where the detector does not."""

import math
from bisect import bisect
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from graformer_deploy.errors import InputError
from graformer_deploy.pose.arguments import numbers
from graformer_deploy.pose.frontend import present_points

_GATE = 1.5  # the furthest a match may be, in radii of the person: about 40% of their height
_NEIGHBOURS = 12  # tracks considered on each side of a person, which keeps a crowd linear


@dataclass(slots=True)
class _Track:
    id: int
    frame: int
    x: float
    y: float
    radius: float
    vx: float = 0.0
    vy: float = 0.0


def outlines(points: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Each person's centre and radius (N, 3), NaN with no points."""
    count = np.where(present.any(axis=1), present.sum(axis=1), np.nan)
    weights = present[:, None].astype(points.dtype)
    points = np.where(present[..., None], points, 0)
    centre = (weights @ points)[:, 0] / count[:, None]
    spread = (weights @ np.square(points))[:, 0] / count[:, None] - np.square(centre)
    return np.column_stack([centre, np.sqrt(np.maximum(spread.sum(axis=1), 1.0))])


class Tracker:
    """Matches people to where the tracks were heading, nearest first. A track ends after `max_gap` frames unseen."""

    def __init__(self, max_gap: int = 30, first_id: int = 0) -> None:
        self._max_gap, self._next_id, self._frame = max_gap, first_id, -1
        self._tracks: list[_Track] = []

    def update(self, pixels: ArrayLike, scores: ArrayLike | None = None) -> np.ndarray:
        """The ids (B,) of the next frame's people (B, K, 2); -1 for one with no points."""
        points = numbers(pixels, "pixels")
        if points.ndim != 3 or points.shape[2] != 2:
            raise InputError(f"pixels has shape {points.shape}; expected (people, points, 2)")
        return np.array(self.link(outlines(points, present_points(points, scores)).tolist(), self._frame + 1), np.int64)

    def link(self, people: list[list[float]], frame: int) -> list[int]:
        """The same from `outlines`, in plain Python: NumPy's overhead would be most of the time for a few people."""
        self._frame = frame
        tracks = self._tracks = [track for track in self._tracks if frame - track.frame <= self._max_gap]
        ahead = sorted((t.x + t.vx * (gap := frame - t.frame), t.y + t.vy * gap, gap, n) for n, t in enumerate(tracks))
        pairs = []
        for person, (x, y, radius) in enumerate(people):
            middle = bisect(ahead, (x,))
            for ahead_x, ahead_y, gap, n in ahead[max(0, middle - _NEIGHBOURS) : middle + _NEIGHBOURS]:
                known = tracks[n].radius
                cost = math.hypot(x - ahead_x, y - ahead_y) / max(radius, known) + abs(math.log(radius / known)) / 2
                if cost < _GATE:
                    pairs.append((cost + 0.01 * gap, person, n))
        ids = [-1] * len(people)
        for _, person, n in sorted(pairs):
            track, (x, y, radius) = tracks[n], people[person]
            if ids[person] < 0 and (gap := frame - track.frame):
                track.vx += ((x - track.x) / gap - track.vx) * 0.3
                track.vy += ((y - track.y) / gap - track.vy) * 0.3
                ids[person], track.frame, track.x, track.y, track.radius = track.id, frame, x, y, radius
        for person, (x, y, radius) in enumerate(people):
            if ids[person] < 0 and not math.isnan(x):
                tracks.append(_Track(self._next_id, frame, x, y, radius))
                ids[person], self._next_id = self._next_id, self._next_id + 1
        return ids


def frame_slices(frame: np.ndarray) -> list[slice]:
    """The rows of each frame, given rows sorted by frame."""
    bounds = [0, *(np.flatnonzero(np.diff(frame)) + 1).tolist(), len(frame)]
    return [slice(start, end) for start, end in pairwise(bounds) if end > start]


def complete_tracks(
    frame: np.ndarray, track: np.ndarray | None, side: np.ndarray | None, shapes: np.ndarray
) -> np.ndarray:
    """The file's ids, with those it lacks linked. An id that repeats within a frame is a placeholder, not an id."""
    track = np.full(len(frame), -1) if track is None else track.copy()
    left = np.zeros(len(frame), bool) if side is None else side == "left"
    keys = np.column_stack([frame, track, left])[track >= 0]
    keys = keys[np.lexsort(keys.T)]
    twice = keys[1:, 1][(keys[1:] == keys[:-1]).all(axis=1)]
    track[np.isin(track, twice)] = -1
    for group in (~left, left):
        rows = np.flatnonzero((track < 0) & group)
        tracker, people, frames = Tracker(first_id=int(track.max(initial=-1)) + 1), shapes[rows].tolist(), frame[rows]
        numbers = frames.tolist()
        track[rows] = [n for part in frame_slices(frames) for n in tracker.link(people[part], numbers[part.start])]
    return track
