"""What the BVH and TRC writers share: one person, at an even rate, with y up."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from graformer_deploy.errors import InputError
from graformer_deploy.formats.writers.columns import printed_rows
from graformer_deploy.motion.motion import Motion
from graformer_deploy.motion.runs import MAX_GAP_S, Runs, interpolate, rows_in_order
from graformer_deploy.pose.arguments import numbers

_MAX_FRAMES = 2_000_000
_Z_UP_TO_Y_UP = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])


class EvenTrack(NamedTuple):
    fps: float
    time_s: np.ndarray  # (F,)
    joints_m: np.ndarray  # (F, J, 3), in the world
    known: np.ndarray  # (F,): false in a long gap, which is a straight line, and beyond the first and last pose


def even_track(motion: Motion, clock_s: ArrayLike = ()) -> EvenTrack:
    """From the first to the last of the track's times and the clock's. Motion that is not upright is made so."""
    motion = motion[motion.tracks >= 0]
    if (tracks := len(np.unique(motion.tracks))) > 1:
        raise InputError(f"this format holds one person, not {tracks}; choose with motion[motion.tracks == id]")
    rows = rows_in_order(motion.tracks, motion.time_s, motion.valid)
    if not len(rows):
        raise InputError("there is no pose to write")
    motion = motion.upright() if motion.up is None else motion
    assert motion.roots is not None
    time_s = motion.time_s[rows]
    clock_s = np.union1d(motion.time_s, numbers(clock_s, "clock_s"))
    if not np.isfinite(clock_s).all():
        raise InputError("clock_s holds NaN or infinity; expected the recording's times")
    fps = motion.fps or 1 / Runs.of(np.zeros(len(clock_s)), clock_s).step_s
    start_s, span_s = clock_s[0], np.ptp(clock_s)
    if span_s * fps >= _MAX_FRAMES:
        raise InputError(f"the motion lasts {span_s:g} s at {fps:g} fps; this format takes {_MAX_FRAMES:,} frames")
    if steps := np.rint(np.diff(clock_s) * fps).sum():
        fps = steps / span_s  # times in whole milliseconds make the usual step of 30 fps look like 30.3
    even_s = start_s + np.arange(round(span_s * fps) + 1) / fps

    joints = (motion.poses[rows] + motion.roots[rows, None].astype(float)) @ _Z_UP_TO_Y_UP
    inside_s = even_s.clip(time_s[0], time_s[-1])
    known = np.abs(even_s - inside_s) < 0.5 / fps
    if len(rows) == 1:
        return EvenTrack(fps, even_s, joints.repeat(len(even_s), axis=0), known)
    after = time_s.searchsorted(inside_s).clip(1, len(rows) - 1)
    to_nearest_s = np.minimum(inside_s - time_s[after - 1], time_s[after] - inside_s)
    known &= (time_s[after] - time_s[after - 1] <= MAX_GAP_S) | (to_nearest_s < 0.5 / fps)
    return EvenTrack(fps, even_s, interpolate(joints.T, time_s, after, inside_s).T, known)


def separated_rows(values: np.ndarray, separator: bytes) -> list[bytes]:
    """Each row of numbers (N, C) as text, to five decimals, the least that is printed with no exponent."""
    return [row.replace(b",", separator) for row in printed_rows(values.round(5) + 0.0)]  # adding 0 turns -0 into 0
