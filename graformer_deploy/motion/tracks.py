"""Giving each person the same id from frame to frame, where the detector does not."""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from graformer_deploy.errors import InputError
from graformer_deploy.motion.matching import GATE, MAX_GAP, Matcher
from graformer_deploy.pose.arguments import numbers, track_ids
from graformer_deploy.pose.frontend import present_points
from graformer_deploy.pose.people import People

_MAX_GAP_AT_HIGH_RATES = 120
_HOP_SUDDENNESS = 4  # a hop is this many times as long as the steps before and after it
_MIN_RADIUS_PX = 1.0
_ROWS_AT_ONCE = 4096  # keeps temporaries in the processor's cache


class Tracker:
    """Matches people to where the tracks were heading, nearest first.

    Args:
        max_gap: A track ends after this many frames unseen.
        first_id: The id of the first track.
    """

    def __init__(self, max_gap: int = MAX_GAP, first_id: int = 0) -> None:
        self._matcher = Matcher(max_gap, first_id)
        self._frame = -1

    def update(
        self,
        pixels: ArrayLike,
        scores: ArrayLike | None = None,
        ids: ArrayLike | None = None,
        min_score: float | None = None,
    ) -> np.ndarray:
        """The ids (B,) of the next frame's people; -1 for one with no points.

        Args:
            pixels: The detector's points (B, K, 2), or (B, K, 3) with their scores.
            scores: Their scores (B, K).
            ids: The detector's own ids (B,), which are kept. Those that are negative or repeated are linked.
            min_score: As in `Lifter.lift`.
        """
        points = numbers(pixels, "pixels")
        if points.shape == (0,):  # an empty list
            points, scores = np.empty((0, 1, 2)), None
        if points.ndim == 3 and points.shape[2] == 3 and scores is None:
            points, scores = points[..., :2], points[..., 2]
        if points.ndim != 3 or points.shape[2] != 2:
            raise InputError(f"pixels has shape {points.shape}; expected (people, points, 2), or (people, points, 3)")
        extents, left = _extents(points, present_points(points, scores, min_score)).tolist(), [False] * len(points)
        kept = None if ids is None else self._matcher.keep_ids(track_ids(ids, len(points)), left)
        self._frame += 1
        return np.array(self._matcher.advance(self._frame, extents, left, kept), np.int64)


def link_people(people: People, present: np.ndarray) -> np.ndarray:
    """Each person's track (N,): the file's id, or else a new one; -1 for someone with no points.

    Args:
        people: Sorted by frame. No track passes from one video to another, nor from a left hand to a right one.
        present: Which of their points the detector gave (N, K).
    """
    assert people.keypoints_px is not None
    frames, index = people.timeline
    video = frames.video[index]
    left = _left_hands(people)
    track = np.full(len(people), -1)
    if people.track is not None:
        track = _without_placeholders(people.track, video, 2 * index + left)

    # A clock that counts frames, and on which each video starts long after the one before.
    max_gap = min(max(MAX_GAP, round(frames.rate())), _MAX_GAP_AT_HIGH_RATES)  # a second, at most rates
    steps = np.clip(np.diff(frames.seconds()) * frames.rate(), 0.01, 2 * max_gap)
    steps[np.diff(frames.video) != 0] = 2 * max_gap
    clock = np.append(0, steps.cumsum()).round(3)

    # A detector that gives exactly one person in every frame follows that person itself, unless it is seen to hop.
    extents = _extents(people.keypoints_px, present)
    irregular = np.bincount(index, minlength=len(frames)) != 1
    irregular[1:] |= (steps > max_gap) & (np.diff(frames.video) == 0)
    irregular[index[track >= 0]] = True
    alone = ~np.isin(video, frames.video[irregular])
    alone &= ~np.isin(video, _videos_with_hops(extents, video))

    first_new = int(track.max(initial=-1)) + 1
    linked = track < 0
    track[alone] = first_new + 2 * video[alone] + left[alone]
    rows = np.flatnonzero(linked & ~alone)
    matcher = Matcher(max_gap, int(track.max(initial=-1)) + 1)
    track[rows] = _match_all(matcher, clock[index[rows]], extents[rows], left[rows])
    linked &= track >= 0
    track[linked] = first_new + _in_order_of_appearance(track[linked])
    return track


def track_keys(people: People, track: np.ndarray) -> np.ndarray:
    """A number (N,) for each body or hand that is followed, or -1: ids repeat between videos and a person's hands."""
    frames, index = people.timeline
    _, rank = np.unique(track, return_inverse=True)
    keys = 2 * (frames.video[index] * len(track) + rank) + _left_hands(people)
    return np.where(track >= 0, keys, -1)


def frame_slices(frame: np.ndarray) -> list[slice]:
    """The rows of each frame, given rows sorted by frame."""
    bounds = [0, *(np.flatnonzero(np.diff(frame)) + 1).tolist(), len(frame)]
    return [slice(start, end) for start, end in pairwise(bounds) if end > start]


def _left_hands(people: People) -> np.ndarray:
    return np.zeros(len(people), bool) if people.side is None else people.side == "left"


def _without_placeholders(ids: np.ndarray, video: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """An id that repeats within a frame is a placeholder, and becomes -1 throughout its video."""
    order = np.lexsort([frame, ids, video])
    same_id = (np.diff(ids[order]) == 0) & (np.diff(video[order]) == 0)
    group = np.append(0, np.cumsum(~same_id))[: len(ids)]
    repeated = group[1:][same_id & (np.diff(frame[order]) == 0)]
    result = np.maximum(ids, -1).astype(np.int64)
    result[order[np.isin(group, repeated)]] = -1
    return result


def _extents(points: np.ndarray, present: np.ndarray) -> np.ndarray:
    """(N, 3), as the matcher takes them. The radius is the points' root mean square distance from their centre."""
    extents = np.empty((len(points), 3))
    for start in range(0, len(points), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        as_complex = np.ascontiguousarray(points[rows], float).view(complex)[..., 0]  # x and y are summed in one pass
        places = np.where(present[rows], as_complex, 0)
        count = np.einsum("nk->n", present[rows], dtype=float)
        centre = np.einsum("nk->n", places) / np.maximum(count, 1)
        mean_square = np.einsum("nk,nk->n", places.view(float), places.view(float)) / np.maximum(count, 1)
        radius = np.sqrt(np.maximum(mean_square - np.abs(centre) ** 2, _MIN_RADIUS_PX**2))
        extents[rows] = np.column_stack([centre.real, centre.imag, np.where(count > 0, radius, 0)])
    return extents


def _videos_with_hops(extents: np.ndarray, video: np.ndarray) -> np.ndarray:
    """Of videos with one person a frame, those in which someone who moves steadily is suddenly elsewhere, and stays."""
    x, y, radius = extents.T
    is_step = (radius[1:] > 0) & (radius[:-1] > 0) & (np.diff(video) == 0)
    larger_radius = np.where(is_step, np.maximum(radius[1:], radius[:-1]), np.nan)
    step = np.hypot(np.diff(x), np.diff(y)) / larger_radius
    is_hop = (step[1:-1] > GATE) & (step[1:-1] > _HOP_SUDDENNESS * np.maximum(step[:-2], step[2:]))
    hopping = np.unique(video[2:-1][is_hop])
    # Unrelated poses, as in a data set, are far apart more often than not.
    calm_steps = np.bincount(video[1:], step < GATE / _HOP_SUDDENNESS)
    return hopping[2 * calm_steps[hopping] > np.bincount(video[1:], is_step)[hopping]]


def _match_all(matcher: Matcher, clock: np.ndarray, extents: np.ndarray, left: np.ndarray) -> list[int]:
    """Ids for people sorted by `clock`, the time in frames."""
    ids = []
    for rows in frame_slices(clock):
        ids += matcher.advance(clock.item(rows.start), extents[rows].tolist(), left[rows].tolist())
    return ids


def _in_order_of_appearance(ids: np.ndarray) -> np.ndarray:
    """The same grouping, numbered from 0."""
    _, first_rows, groups = np.unique(ids, return_index=True, return_inverse=True)
    return first_rows.argsort().argsort()[groups]
