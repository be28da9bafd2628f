"""The One Euro filter (Casiez, Roussel and Vogel, 2012): steady when a joint is slow, quick when it moves."""

import math
from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from graformer_deploy.errors import InputError
from graformer_deploy.pose.arguments import numbers

_SPEED_CUTOFF_HZ = 1.0
_FORGET_AFTER_S = 1.0


class Smoother:
    """Causal smoothing for each track. The cutoff is `min_cutoff_hz` plus `beta` for each metre a second."""

    def __init__(self, min_cutoff_hz: float = 1.5, beta: float = 6.0) -> None:
        if not (min_cutoff_hz > 0 and beta >= 0):
            raise InputError(f"the cutoff is {min_cutoff_hz} and beta {beta}; expected above 0 and at least 0")
        self._min_cutoff_hz, self._beta, self._time_s = min_cutoff_hz, beta, -math.inf
        self._states: dict[Hashable, tuple[float, np.ndarray, np.ndarray]] = {}

    def update(self, poses: ArrayLike, tracks: Iterable[Hashable], time_s: float) -> np.ndarray:
        """One frame's poses (B, J, 3), smoothed. A pose with NaN passes through and leaves its track as it was."""
        result, keys = numbers(poses, "poses", np.float32).copy(), list(tracks)
        if result.ndim != 3 or len(keys) != len(result):
            raise InputError(f"got poses of shape {result.shape} and {len(keys)} tracks; expected (B, J, 3) and B")
        if not time_s > self._time_s:
            raise InputError(f"the time is {time_s} s; expected one after the last frame's, {self._time_s} s")
        self._time_s = time_s
        self._states = {key: state for key, state in self._states.items() if time_s - state[0] <= _FORGET_AFTER_S}
        for key, pose, usable in zip(keys, result, np.isfinite(result).all(axis=(1, 2)), strict=True):
            if not usable:
                continue
            then, before, velocity = self._states.get(key) or (time_s, pose, np.zeros_like(pose))
            if elapsed := time_s - then:
                change, turn = pose - before, 2 * math.pi * elapsed
                velocity = velocity + (change / elapsed - velocity) / (1 + 1 / (turn * _SPEED_CUTOFF_HZ))
                speed = np.sqrt(np.square(velocity).sum(axis=1, keepdims=True))
                pose -= change / (1 + turn * (self._min_cutoff_hz + self._beta * speed))
            self._states[key] = time_s, pose.copy(), velocity
        return result
