"""Causal smoothing, for live loops.

Its core is the One Euro filter (Casiez, Roussel and Vogel, 2012): steady when a joint is slow, quick when it moves.
cpp/ holds a port, and tests/data/smoother_vectors.json keeps the two alike.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from graformer_deploy.errors import InputError
from graformer_deploy.motion.bones import bones_of, check_height, choose_skeleton
from graformer_deploy.motion.swaps import swap_groups
from graformer_deploy.motion.vectors import norm
from graformer_deploy.motion.windows import limited, middle
from graformer_deploy.pose.arguments import numbers
from graformer_deploy.pose.skeleton import Skeleton

_FORGET_AFTER_S = 1.0
_BRIDGE_S = 0.25  # how long a track with no pose keeps its last one
_LEARN_BONES_S = 2.0

_SWAP_LEAP_M = 0.15
_MAX_SWAP_S = 0.5  # after this, the detector is taken to have been wrong before and right now
_SPIKE_M, _MAX_ACCELERATION_M_S2 = 0.03, 100.0

_SPEED_CUTOFF_HZ = 3.0
_LONG_STEP_M = 0.1  # a joint that goes further in a frame has little to gain from its past
_DEPTH_SLOWNESS = 0.5  # the cutoff in depth, over that in the image
_LEAD = 0.5  # the share of its velocity by which a joint is carried on, which halves the lag
_MAX_LEAD_S = 0.1
_DISTANCE_CUTOFF_HZ = 0.8


class _State(NamedTuple):
    """What is kept of each track. The last axis is the track."""

    time_s: np.ndarray  # of its last pose
    age_s: np.ndarray
    samples: np.ndarray  # how many poses the bone lengths are the mean of
    swapped_s: np.ndarray  # how long the detector has had left and right swapped
    given: np.ndarray  # (3, J), the last pose given, with swaps undone
    pose: np.ndarray  # (3, J), filtered
    velocity: np.ndarray  # (3, J)
    lengths: np.ndarray  # (J,)
    root: np.ndarray  # (3,), filtered, as x / z, y / z and z; NaN until one is given
    root_velocity: np.ndarray  # (3,), in metres a second

    def take(self, tracks: np.ndarray | list[int]) -> "_State":
        return _State(*(values[..., tracks] for values in self))


class Smoother:
    """Steadies each track from its past alone: it undoes swaps, clips spikes, filters, and holds bone lengths.

    Args:
        min_cutoff_hz: The cutoff for a joint at rest. Lower it for less jitter.
        beta: The hertz added for each metre a second. Raise it for less lag.
        height_m: The height that every body is given.
        skeleton: By default, the built-in one with as many joints as the poses. None treats them as loose points.
    """

    def __init__(
        self,
        min_cutoff_hz: float = 1.5,
        beta: float = 6.0,
        *,
        height_m: float | None = None,
        skeleton: Skeleton | str | None = "auto",
    ) -> None:
        if not (min_cutoff_hz > 0 and beta >= 0):
            raise InputError(f"the cutoff is {min_cutoff_hz} and beta {beta}; expected above 0 and at least 0")
        check_height(height_m)
        self._min_cutoff_hz = min_cutoff_hz
        self._beta = beta
        self._height_m = height_m
        self._wanted_skeleton = skeleton
        self._skeleton: Skeleton | None = None
        self._time_s = -math.inf
        self._keys: list[Hashable] = []
        self._state: _State | None = None

    def update(self, poses: ArrayLike, tracks: Iterable[Hashable], time_s: float) -> np.ndarray:
        """One frame's poses, smoothed.

        Args:
            poses: (B, J, 3) in the camera's axes. For one with NaN, its track's last pose stands in for 0.25 s.
            tracks: Each pose's id. Poses that share one are left as they are.
            time_s: The frame's time, later than the last one's.
        """
        return self.update_with_roots(poses, None, tracks, time_s)[0]

    def update_with_roots(
        self, poses: ArrayLike, roots: ArrayLike | None, tracks: Iterable[Hashable], time_s: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `update`, with the roots (B, 3) from `Lifter.locate` too. Gives the poses and the roots."""
        result, keys = numbers(poses, "poses", np.float32).copy(), list(tracks)
        if result.ndim != 3 or result.shape[2] != 3 or len(keys) != len(result):
            raise InputError(f"got poses of shape {result.shape} and {len(keys)} tracks; expected (B, J, 3) and B")
        placed = np.full((len(keys), 3), np.nan, np.float32)
        if roots is not None:
            placed = numbers(roots, "roots", np.float32).copy()
            if placed.shape != (len(keys), 3):
                raise InputError(f"roots has shape {placed.shape}; expected {(len(keys), 3)}")
        if not self._time_s < time_s < math.inf:
            raise InputError(f"the time is {time_s} s; expected one after the last frame's, {self._time_s} s")
        state = self._live_tracks(result.shape[1], time_s)
        self._time_s = time_s

        uses = Counter(keys)
        rows = {key: row for row, key in enumerate(keys) if uses[key] == 1}  # an id that repeats is no id
        finite = np.isfinite(result).all(axis=(1, 2)).tolist()
        with_pose = {key: row for key, row in rows.items() if finite[row]}
        self._state = state = self._advance(state, with_pose, result, None if roots is None else placed)

        recent = (time_s - state.time_s <= _BRIDGE_S).tolist()
        columns = [column for column, key in enumerate(self._keys) if recent[column] and key in rows]
        shown = [rows[self._keys[column]] for column in columns]
        held, scale = self._held(state.pose[..., columns], state.lengths[:, columns])
        result[shown] = held.T
        if roots is not None:
            x, y, distance = state.root[:, columns]
            placed[shown] = (np.array([x * distance, y * distance, distance]) * scale).T
        return result, placed

    def _advance(self, state: _State, rows: dict[Hashable, int], poses: np.ndarray, roots: np.ndarray | None) -> _State:
        """The state once each track in `rows` has taken in its row of the poses, or has begun with it."""
        columns = [column for column, key in enumerate(self._keys) if key in rows]
        known = [rows.pop(self._keys[column]) for column in columns]
        if known:
            given = poses[known].T.astype(float), None if roots is None else roots[known].T
            if len(columns) == len(self._keys):
                state = self._step(state, *given, self._time_s)
            else:
                for values, new in zip(state, self._step(state.take(columns), *given, self._time_s), strict=True):
                    values[..., columns] = new
        if fresh := list(rows.values()):
            first_roots = np.full((3, len(fresh)), np.nan) if roots is None else roots[fresh].T
            begun = self._begin(poses[fresh].T.astype(float), first_roots, self._time_s)
            state = _State(*(np.concatenate(both, axis=-1) for both in zip(state, begun, strict=True)))
            self._keys += rows
        return state

    def _live_tracks(self, joints: int, time_s: float) -> _State:
        """The state, less the tracks that have ended. The first frame settles the skeleton."""
        state = self._state
        if state is None:
            if self._wanted_skeleton is not None:
                self._skeleton = choose_skeleton(self._wanted_skeleton, joints)
            if self._height_m is not None and self._skeleton is None:
                raise InputError(f"a height sets the bones of a body, but these poses are {joints} loose points")
            check_height(self._height_m, self._skeleton)
            return self._begin(np.empty((3, joints, 0)), np.empty((3, 0)), time_s)
        if state.pose.shape[1] != joints:
            raise InputError(f"the poses have {joints} joints; expected {state.pose.shape[1]}, as before")
        alive = time_s - state.time_s <= _FORGET_AFTER_S
        if not alive.all():
            self._keys = [key for key, kept in zip(self._keys, alive, strict=True) if kept]
            self._state = state = state.take(alive)
        return state

    def _begin(self, pose: np.ndarray, root: np.ndarray, time_s: float) -> _State:
        count = pose.shape[2]
        return _State(
            time_s=np.full(count, time_s, float),
            age_s=np.zeros(count),
            samples=np.ones(count),
            swapped_s=np.zeros(count),
            given=pose,
            pose=pose,
            velocity=np.zeros_like(pose),
            lengths=self._lengths(pose),
            root=_ray_and_distance(root),
            root_velocity=np.zeros((3, count)),
        )

    def _step(self, before: _State, given: np.ndarray, root: np.ndarray | None, time_s: float) -> _State:
        """The tracks' state after their next poses (3, J, B) and roots (3, B)."""
        step_s = time_s - before.time_s
        carried = before.velocity * np.minimum(step_s, _MAX_LEAD_S)
        expected = before.pose + carried

        # The network gives a swapped person the wrong depth, so that is held until the swap is over.
        given, looks_swapped = self._undo_swaps(given, expected, before.swapped_s < _MAX_SWAP_S)
        swapped = looks_swapped & (before.swapped_s < _MAX_SWAP_S)
        given[2] = np.where(swapped, before.pose[2], given[2])

        # A joint may stray from the median only as far as a limb can accelerate.
        median = middle(given, before.given, expected)
        target = median + limited(given - median, _SPIKE_M + _MAX_ACCELERATION_M_S2 / 2 * step_s**2)

        # The speed in the image sets the cutoff, in depth too: what happens in depth alone is mostly noise.
        speed_gain = _gain(_SPEED_CUTOFF_HZ, step_s)
        image_velocity = before.velocity[:2] + speed_gain * ((target - before.pose)[:2] / step_s - before.velocity[:2])
        speed = norm(image_velocity)
        cutoff_hz = self._min_cutoff_hz + self._beta * speed * (1 + speed * step_s / _LONG_STEP_M)
        gain = _gain(cutoff_hz * np.array([1, 1, _DEPTH_SLOWNESS])[:, None, None], step_s)
        start = before.pose + _LEAD * carried
        pose = start + gain * (target - start)
        velocity = before.velocity + speed_gain * ((pose - before.pose) / step_s - before.velocity)

        age_s = before.age_s + step_s
        samples, lengths = before.samples, before.lengths
        if (learning := age_s <= _LEARN_BONES_S).any():
            samples = samples + learning
            lengths = lengths + learning * (self._lengths(pose) - lengths) / samples

        place, root_velocity = before.root, before.root_velocity
        if root is not None:
            place, root_velocity = self._step_root(before, _ray_and_distance(root), swapped, step_s)
        return _State(
            time_s=np.full(len(step_s), time_s, float),
            age_s=age_s,
            samples=samples,
            swapped_s=(before.swapped_s + step_s) * looks_swapped,
            given=given,
            pose=pose,
            velocity=velocity,
            lengths=lengths,
            root=place,
            root_velocity=root_velocity,
        )

    def _undo_swaps(self, pose: np.ndarray, expected: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pose with sides exchanged wherever they fit far better so, and which tracks (B,) had such a part."""
        if self._skeleton is None or not self._skeleton.is_body:
            return pose, np.zeros_like(allowed)
        twins, membership = _swap_tables(self._skeleton)
        across = pose[:2] - pose[:2, twins]
        expected_across = expected[:2] - expected[:2, twins]
        straight = np.sqrt(membership @ np.square(across - expected_across).sum(axis=0))
        crossed = np.sqrt(membership @ np.square(across + expected_across).sum(axis=0))
        parts = straight > 2 * crossed + _SWAP_LEAP_M
        if parts.any():
            pose = np.where(membership.T @ (parts & allowed) > 0, pose[:, twins], pose)
        return pose, parts.any(axis=0)

    def _step_root(
        self, before: _State, given: np.ndarray, swapped: np.ndarray, step_s: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A One Euro filter for the ray, and for the distance a slow alpha-beta filter, which follows a walk."""
        last = np.where(np.isnan(before.root), given, before.root)
        change = np.where(np.isnan(given), 0, given - last)
        velocity = before.root_velocity.copy()
        velocity[:2] += _gain(_SPEED_CUTOFF_HZ, step_s) * (np.nan_to_num(change[:2] * last[2]) / step_s - velocity[:2])
        ray = last[:2] + change[:2] * _gain(self._min_cutoff_hz + self._beta * norm(velocity[:2]), step_s)

        gain = _gain(_DISTANCE_CUTOFF_HZ, step_s)
        walked = velocity[2] * step_s
        surprise = (change[2] - walked) * ~swapped
        velocity[2] += gain**2 * surprise / step_s
        return np.vstack([ray, last[2] + walked + gain * (2 - gain) * surprise]), velocity

    def _lengths(self, pose: np.ndarray) -> np.ndarray:
        if self._skeleton is None:
            return np.zeros(pose.shape[1:])
        bones = bones_of(self._skeleton)
        return bones.symmetric(bones.lengths(pose))

    def _held(self, pose: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """The poses with their tracks' bone lengths, and the factors by which the height has scaled them."""
        if self._skeleton is None:
            return pose, 1.0
        bones = bones_of(self._skeleton)
        scale = 1.0 if self._height_m is None else self._height_m / np.maximum(bones.height_m(lengths), 1e-9)
        return bones.hold(pose, lengths * scale), scale


def _gain(cutoff_hz: np.ndarray | float, step_s: np.ndarray) -> np.ndarray:
    """The share of the way to its input that a first-order low-pass filter goes in one step."""
    turn = cutoff_hz * (2 * math.pi * step_s)
    return turn / (1 + turn)


def _ray_and_distance(root: np.ndarray) -> np.ndarray:
    """Roots (3, B) as x / z, y / z and z; NaN for one that is not in front of the camera."""
    distance = np.where(np.isfinite(root).all(axis=0) & (root[2] > 0), root[2].astype(float), np.nan)
    return np.vstack([root[:2] / distance, distance])


@cache
def _swap_tables(skeleton: Skeleton) -> tuple[np.ndarray, np.ndarray]:
    """Each joint's twin (J,), and weights (parts, J) that take the mean over hips, legs, shoulders and arms."""
    parts = swap_groups(skeleton.joint_names)[1:]
    membership = np.zeros((len(parts), skeleton.joints))
    for weights, (pairs, _) in zip(membership, parts, strict=True):
        weights[pairs.ravel()] = 1 / pairs.size
    return np.array(skeleton.mirror), membership
