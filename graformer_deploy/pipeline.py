"""A live loop in one object: a detector's rows and a time in, tracked and smoothed poses out."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from graformer_deploy.errors import InputError
from graformer_deploy.lifter import Lifter
from graformer_deploy.motion.bones import check_height
from graformer_deploy.motion.live_filter import Settings
from graformer_deploy.motion.matching import Matcher
from graformer_deploy.motion.smoothing import Smoother
from graformer_deploy.pose.arguments import positive_misfit, track_ids
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.frontend import Lifts, Side
from graformer_deploy.pose.geometry import MAX_MISFIT
from graformer_deploy.pose.skeleton import Skeleton
from graformer_deploy.runtime.lift_cpu import MachineFrontend, MachineSmoother


class Tracked(NamedTuple):
    """One frame's people, in the detector's order."""

    tracks: np.ndarray
    """(N,), the same for a person from frame to frame; -1 for one with no points."""
    poses: np.ndarray
    """(N, J, 3) metres in the camera's axes, with the root at the origin. NaN for a person who is not valid."""
    roots: np.ndarray
    """(N, 3), each root's place in the camera's frame. NaN with no camera."""
    valid: np.ndarray
    """(N,), whether there is a pose. With smoothing, a track's last one stands in for 0.25 s."""
    seen: np.ndarray
    """(N, J), whether the joint was observed in this frame."""


class Pipeline:
    """Lifts, tracks and smooths the frames of one video. One thread may use it at a time; several may share a `Lifter`.

    Args:
        lifter: The model.
        layout: The order of the detector's points, such as `coco17`.
        camera: What takes the pictures. With none there are no roots.
        smooth: Whether each track is steadied from its past.
        height_m: The height that every body is given. It needs `smooth`.
        side: For hands, `left` or `right`, unless `update` is told.
        min_score, max_misfit: As in `Lifter.lift`.
    """

    def __init__(
        self,
        lifter: Lifter,
        layout: str,
        camera: Camera | None = None,
        smooth: bool = True,
        height_m: float | None = None,
        *,
        side: str | None = None,
        min_score: float | None = None,
        max_misfit: float = MAX_MISFIT,
    ) -> None:
        if not isinstance(lifter, Lifter):
            raise InputError(f"lifter is a {type(lifter).__name__}; expected a Lifter, as from Lifter.load(model)")
        if height_m is not None and not smooth:
            raise InputError("height_m is held by the smoother; expected smooth=True")
        check_height(height_m, lifter.frontend.skeleton)
        # A bad option is refused before any frame.
        lifter.frontend.batch([], layout, None, None, side, min_score)
        lifter.frontend.lens(camera)
        if side is not None:
            lifter.frontend.left(side, 1)
        self._lifter, self._layout, self._camera, self._side, self._min_score = lifter, layout, camera, side, min_score
        self._smooth, self._height_m, self._max_misfit = smooth, height_m, positive_misfit(max_misfit)
        self.reset()

    def reset(self) -> None:
        """Forget every track, as for a new video. Ids start from 0 again."""
        self._matcher, self._frame = Matcher(), 0
        self._smoother: MachineSmoother | _NumpySmoother | None = None
        if self._smooth and isinstance(self._lifter.processing, MachineFrontend):
            height_m = math.nan if self._height_m is None else self._height_m
            self._smoother = MachineSmoother(self._lifter.processing, Settings(height_m=height_m))
        elif self._smooth:
            self._smoother = _NumpySmoother(self._lifter.frontend.skeleton, self._height_m)

    def update(self, points: ArrayLike, time_s: float, ids: ArrayLike | None = None, side: Side = None) -> Tracked:
        """Take in the next frame. One that is refused changes nothing.

        Args:
            points: (people, K, 3) as x and y in pixels and a score, or (people, K, 2); [] for nobody.
            time_s: The frame's time. If it is no later than the last one's, smoothing begins afresh.
            ids: The detector's own (people,), which are kept. Those that are negative or repeated are matched here.
            side: For hands, `left` or `right`, once or for each.
        """
        time_s, side = _finite_time(time_s), self._side if side is None else side
        batch = self._lifter.checked_batch(points, self._layout, None, self._camera, side, self._min_score)
        count = len(batch.pixels)
        given_ids = None if ids is None else track_ids(ids, count)
        lifts, extents = self._lifter.lift_and_survey(batch, self._max_misfit)

        left = batch.left.tolist() * count if len(batch.left) == 1 else batch.left.tolist()
        kept = None if given_ids is None else self._matcher.keep_ids(given_ids, left)
        self._frame += 1
        tracks = self._matcher.advance(self._frame, extents.tolist(), left, kept)
        if self._smoother is not None:
            self._smoother.update(lifts, _smoothing_keys(tracks, left, kept), time_s)
        return Tracked(np.array(tracks, np.int64), lifts.poses, lifts.roots, lifts.valid, lifts.seen)


def _smoothing_keys(tracks: list[int], left: list[bool], kept: list[int] | None) -> Sequence[Hashable]:
    """A detector's id may name two hands, and may once have been ours for someone else. None is no track."""
    keys = [track if track >= 0 else None for track in tracks]
    if kept is None:
        return keys
    return [(own, is_left) if own >= 0 else ours for ours, is_left, own in zip(keys, left, kept, strict=True)]


def _finite_time(time_s: float) -> float:
    try:
        if math.isfinite(time_s):
            return float(time_s)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"the time is {time_s} s; expected a finite number")


class _NumpySmoother:
    """`MachineSmoother`, for a bundle that has no such code."""

    def __init__(self, skeleton: Skeleton, height_m: float | None) -> None:
        self._smoother = Smoother(height_m=height_m, skeleton=skeleton)

    def update(self, lifts: Lifts, keys: Sequence[Hashable], time_s: float) -> None:
        rows = [row for row, key in enumerate(keys) if key is not None]
        tracked = lifts.poses[rows], lifts.roots[rows], [keys[row] for row in rows]
        lifts.poses[rows], lifts.roots[rows] = self._smoother.update_with_roots(*tracked, time_s)
        lifts.valid[:] = np.isfinite(lifts.poses).all(axis=(1, 2))
