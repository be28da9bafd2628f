"""Smoothing whole recordings, with no lag. Inside, poses are (3, J, N): time is the last axis."""

import numpy as np

from graformer_deploy.motion.bones import Bones, bones_of
from graformer_deploy.motion.runs import Runs, fill_between, in_blocks, interpolate, rows_in_order
from graformer_deploy.motion.swaps import find_swaps
from graformer_deploy.motion.vectors import norm
from graformer_deploy.motion.windows import Window, limited, running_median
from graformer_deploy.pose.skeleton import Skeleton

# All that there is to tune, beside `motion.swaps`. `python benchmarks/motion.py real` judges a change.
# Lengths are in radii of the person (about 0.5 m), so that they suit hands too. A window is given by its deviation.
MAX_LEAP = 3.0  # a root that goes further from one row to the next is someone else's
SPIKE = 0.05  # how far a still joint may be from its running median, at 30 frames a second
JITTER = 0.035  # movement in the image below this is taken for noise
FAST_S = 0.045  # the window for a joint that moves
SLOW_S, SLOW_DEPTH_S = 0.09, 0.16  # for one that does not, in the image and in depth
ACTIVITY_S = 0.1  # over which its movement is measured
DISTANCE_S = 0.4  # for the person's distance

_TINY = 1e-9


def smooth_tracks(
    poses: np.ndarray,
    roots: np.ndarray | None,
    keys: np.ndarray,
    time_s: np.ndarray,
    skeleton: Skeleton,
    height_m: float | None,
    undo_swaps: bool,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Steady poses (N, J, 3) and roots (N, 3), in the camera's axes. Rows with a negative key are left as they are."""
    tracked = rows_in_order(keys, time_s, keys >= 0)
    valid = np.isfinite(np.einsum("njc->n", poses))[tracked]
    rows = tracked[valid]
    if not len(rows):
        return poses, roots
    runs = Runs.of(keys[rows], time_s[rows])
    ordered = poses[rows]
    swapped = find_swaps(ordered, runs, skeleton) if undo_swaps else np.zeros(len(rows), bool)
    ordered[swapped] = ordered[swapped][:, skeleton.mirror]
    raw = _time_last(ordered)
    radius = _radius(raw)
    if roots is not None:
        centre = roots[rows].T + raw.mean(axis=1)
        distance = np.maximum(centre[2], radius + _TINY)
        ray = centre[:2] / distance
        leaps = norm(np.diff(ray)) * distance[1:] > MAX_LEAP * radius[1:]
        runs = Runs(runs.time_s, runs.starts | np.append(False, leaps))

    if swapped.any():  # the network gives a swapped person the wrong depth
        raw[2] = fill_between(raw[2], ~swapped, runs)
    steady = in_blocks(_steady, runs, raw, radius)
    bones = bones_of(skeleton)
    lengths = _track_lengths(bones, steady, keys[rows])
    held = bones.hold(steady, lengths)
    if height_m is not None:
        scale = height_m / (bones.height_m(lengths) + _TINY)
        held, lengths = held * scale, lengths * scale

    # A row with no pose is bridged if the next row with one goes on with the same run.
    after = valid.cumsum()[~valid]
    inside = ~np.append(runs.starts, True)[after]
    gaps, after = tracked[~valid][inside], after[inside]
    poses = poses.copy()
    poses[rows] = held.T
    poses[gaps] = bones.hold(interpolate(held, runs.time_s, after, time_s[gaps]), lengths[:, after]).T
    if roots is None:
        return poses, None

    # To look as large as before, a pose that has grown must be further away.
    distance = distance * (_radius(held[:2]) + _TINY) / (_radius(steady[:2]) + _TINY)
    path = in_blocks(_steady_path, runs, ray, distance, radius) - held.mean(axis=1)
    roots = roots.copy()
    roots[rows] = path.T
    roots[gaps] = interpolate(path, runs.time_s, after, time_s[gaps]).T
    return poses, roots


def _time_last(values: np.ndarray) -> np.ndarray:
    result = np.empty(values.shape[::-1], values.dtype)
    for start in range(0, len(values), 512):  # in one piece, a transpose misses the cache at every step
        result[..., start : start + 512] = values[start : start + 512].T
    return result


def _radius(poses: np.ndarray) -> np.ndarray:
    """The root mean square distance (N,) of each pose's joints from their centre."""
    centred = poses - poses.mean(axis=1, keepdims=True)
    return np.sqrt(np.einsum("cjn,cjn->n", centred, centred) / poses.shape[1])


def _steady(runs: Runs, joints: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Clip spikes, then blend a fast and a slow filter by how much each joint really moves.

    Real movement shows in the image, while most of what happens in depth alone is noise. So x and y decide for z.
    """
    recently = Window(runs, ACTIVITY_S, degree=0)
    median = running_median(joints, runs)
    step = norm(np.diff(median[:2], prepend=median[:2, :, :1])) * ~runs.starts
    spike = SPIKE * max(1, 30 * runs.step_s) ** 2  # a real turn gets sharper with the square of the step
    joints = median + limited(joints - median, spike * radius + recently(step) / 2)

    fast, slow = np.empty_like(joints), np.empty_like(joints)
    fast[:2] = Window(runs, FAST_S, degree=2)(joints[:2])
    slow[:2] = Window(runs, SLOW_S, degree=1)(joints[:2])
    fast[2] = Window(runs, FAST_S, degree=1)(joints[2])
    slow[2] = Window(runs, SLOW_DEPTH_S, degree=1)(joints[2])
    detail = fast - slow
    movement = recently(np.square(detail[:2]).sum(axis=0))
    noise = np.square(JITTER * radius + _TINY)
    return slow + detail * (movement / (movement + noise))


def _track_lengths(bones: Bones, poses: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each row's bone lengths (J, N): the means over its track."""
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    counts = np.diff(starts, append=len(keys))
    lengths = bones.symmetric(np.add.reduceat(bones.lengths(poses), starts, axis=1) / counts.astype(np.float32))
    return lengths.repeat(counts, axis=1)


def _steady_path(runs: Runs, ray: np.ndarray, distance: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """The path (3, N) of the body's centre, from its ray (2, N) and distance.

    The ray is exact, and is filtered as a joint is. The distance comes from the person's apparent size, and is rough.
    """
    scale = Window(runs, DISTANCE_S, degree=0)(distance)
    steady = _steady(runs, np.vstack([ray * scale, distance])[:, None], radius)[:, 0]
    distance = Window(runs, DISTANCE_S, degree=1)(steady[2])
    return np.vstack([steady[:2] / scale * distance, distance])
