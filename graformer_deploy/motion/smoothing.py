"""Causal smoothing for live loops, on NumPy: the tracks' states, around `live_filter.step`."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graformer_deploy.errors import InputError
from graformer_deploy.motion.bones import check_height, choose_skeleton
from graformer_deploy.motion.live_filter import (
    BETA,
    FORGET_AFTER_S,
    MIN_CUTOFF_HZ,
    BodyState,
    JointState,
    RootState,
    Settings,
    State,
    new_state,
    step,
)
from graformer_deploy.pose.arguments import numbers
from graformer_deploy.pose.operations import ArrayOperations
from graformer_deploy.pose.skeleton import Skeleton


class Smoother:
    """Steadies each track from its past alone: it undoes left-right swaps, clips spikes and filters out jitter.

    Args:
        min_cutoff_hz: The cutoff for a joint at rest. Lower it for less jitter.
        beta: The hertz added for each metre a second. Raise it for less lag.
        height_m: The height that every body is given.
        skeleton: By default, the built-in one with as many joints as the poses. None treats them as loose points.
    """

    def __init__(
        self,
        min_cutoff_hz: float = MIN_CUTOFF_HZ,
        beta: float = BETA,
        *,
        height_m: float | None = None,
        skeleton: Skeleton | str | None = "auto",
    ) -> None:
        if not (0 < min_cutoff_hz < math.inf and 0 <= beta < math.inf):
            raise InputError(f"the cutoff is {min_cutoff_hz} and beta {beta}; expected above 0 and at least 0")
        check_height(height_m)
        self._min_cutoff_hz = min_cutoff_hz
        self._beta = beta
        self._height_m = height_m
        self._wanted_skeleton = skeleton
        self.reset()

    def reset(self) -> None:
        """Forget every track, as at a cut to another video."""
        self._joints: int | None = None
        self._skeleton: Skeleton | None = None
        self._tracks: dict[Hashable, tuple[float, np.ndarray]] = {}  # the time of each one's last step, and its state

    def update(self, poses: ArrayLike, tracks: Iterable[Hashable], time_s: float) -> np.ndarray:
        """One frame's poses, smoothed.

        Args:
            poses: (B, J, 3) in the camera's axes. For one with NaN, its track's last pose stands in for 0.25 s.
            tracks: Each pose's id. Poses that share one are left as they are.
            time_s: The frame's time. Unless it is later than a track's last one, that track begins afresh.
        """
        return self.update_with_roots(poses, None, tracks, time_s)[0]

    def update_with_roots(
        self, poses: ArrayLike, roots: ArrayLike | None, tracks: Iterable[Hashable], time_s: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `update`, with the roots (B, 3) from `Lifter.locate` too. Gives the poses and the roots."""
        result, keys = numbers(poses, "poses", np.float32).copy(), [_by_value(track) for track in tracks]
        if result.ndim != 3 or result.shape[2] != 3 or len(keys) != len(result):
            raise InputError(f"got poses of shape {result.shape} and {len(keys)} tracks; expected (B, J, 3) and B")
        placed = np.full((len(keys), 3), np.nan, np.float32)
        if roots is not None:
            placed = numbers(roots, "roots", np.float32).copy()
            if placed.shape != (len(keys), 3):
                raise InputError(f"roots has shape {placed.shape}; expected {(len(keys), 3)}")
        if not -math.inf < time_s < math.inf:
            raise InputError(f"the time is {time_s} s; expected a finite number")
        self._settle_skeleton(result.shape[1])

        time_s = float(time_s)
        self._tracks = {key: kept for key, kept in self._tracks.items() if 0 <= time_s - kept[0] <= FORGET_AFTER_S}
        uses = Counter(keys)
        if rows := [row for row, key in enumerate(keys) if uses[key] == 1]:  # an id that repeats is no id
            result[rows], placed[rows] = self._step([keys[row] for row in rows], result[rows], placed[rows], time_s)
        return result, placed

    def _settle_skeleton(self, joints: int) -> None:
        """The first frame chooses it."""
        if self._joints is None:
            if self._wanted_skeleton is not None:
                self._skeleton = choose_skeleton(self._wanted_skeleton, joints)
            if self._height_m is not None and self._skeleton is None:
                raise InputError(f"a height sets the bones of a body, but these poses are {joints} loose points")
            check_height(self._height_m, self._skeleton)
            self._joints = joints
        elif joints != self._joints:
            raise InputError(f"the poses have {joints} joints; expected {self._joints}, as before")

    def _step(
        self, keys: list[Hashable], poses: np.ndarray, roots: np.ndarray, time_s: float
    ) -> tuple[np.ndarray, np.ndarray]:
        joints = poses.shape[1]
        new_track = time_s, _as_rows(new_state(1, joints))[0]
        last_times_s, rows = zip(*(self._tracks.get(key, new_track) for key in keys), strict=True)
        step_s = (time_s - np.array(last_times_s)).astype(np.float32)[:, None]
        settings = Settings(*np.array([self._min_cutoff_hz, self._beta, self._height_m or 0], np.float32))
        state, pose, root = (
            _from_rows(np.array(rows), joints),
            tuple(poses.transpose(2, 0, 1)),
            tuple(roots.T[..., None]),
        )
        with np.errstate(all="ignore"):  # the filter works on missing values too, and then chooses the others
            smoothed = step(state, pose, root, step_s, settings, self._skeleton, ArrayOperations(np, poses))
        self._tracks |= {key: (time_s, row) for key, row in zip(keys, _as_rows(smoothed.state), strict=True)}
        return np.stack(smoothed.pose, axis=-1), np.hstack(smoothed.root)


def _by_value(track: Any) -> Hashable:
    """An element of a torch tensor hashes by its identity, and so would be a new track in every frame."""
    if isinstance(track, tuple):
        return tuple(map(_by_value, track))
    return track.item() if hasattr(track, "item") else track


def _as_rows(state: State) -> np.ndarray:
    """A row for each track."""
    return np.concatenate([*state.joints, *state.body, *state.root, state.unseen_s], axis=1)


def _from_rows(rows: np.ndarray, joints: int) -> State:
    joint_fields, body_fields = len(JointState._fields), len(BodyState._fields)
    per_joint = rows[:, : joint_fields * joints].reshape(len(rows), joint_fields, joints).swapaxes(0, 1)
    *per_person, unseen_s = rows[:, joint_fields * joints :].T[..., None]
    body, root = per_person[:body_fields], per_person[body_fields:]
    return State(JointState(*per_joint), BodyState(*body), RootState(*root), unseen_s)
