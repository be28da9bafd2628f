"""Smoothing whole recordings, with no lag. Inside, poses are (3, J, N): time is the last axis."""

import numpy as np

from graformer_deploy.motion.bones import Bones, bones_of
from graformer_deploy.motion.feet import ankles_of, stillness
from graformer_deploy.motion.runs import Runs, in_blocks, interpolate, rows_in_order
from graformer_deploy.motion.swaps import find_swaps
from graformer_deploy.motion.vectors import norm
from graformer_deploy.motion.windows import Window, bridge, limited, running_median
from graformer_deploy.pose.skeleton import Skeleton

# Lengths are in radii of the person (about 0.5 m), so that they suit hands too.
_MAX_LEAP = 3.0  # a root that goes further from one row to the next is someone else's
_SPIKE = 0.05  # how far a still joint may be from its running median, at 30 frames a second
_JITTER = 0.025  # movement below this is taken for noise; in depth, `_DEPTH_CAUTION` times its square
_DEPTH_CAUTION = 2.0

# The standard deviations of the windows.
_FAST_S, _SLOW_S, _SLOW_DEPTH_S = 0.04, 0.09, 0.14
_ACTIVITY_S = 0.1
_STRIDE_S, _DISTANCE_S = 0.15, 0.5

_MAX_HIDDEN_S = 0.3  # a joint that is unseen for longer is left to the network's guess
_GUESS_WEIGHT = 0.05  # of an unseen joint, in a bone's length
_AIRBORNE_WEIGHT = 0.1  # of the measured distance, beside a planted foot's 1
_TINY = 1e-9


def smooth_tracks(
    poses: np.ndarray,
    roots: np.ndarray | None,
    seen: np.ndarray,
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
    ordered, known = poses[rows], seen[rows]
    swapped = find_swaps(ordered, runs, skeleton) if undo_swaps else np.zeros(len(rows), bool)
    ordered[swapped], known[swapped] = ordered[swapped][:, skeleton.mirror], known[swapped][:, skeleton.mirror]
    raw, known = _time_last(ordered), _time_last(known)
    radius = _radius(raw)
    if roots is not None:
        centre = roots[rows].T + raw.mean(axis=1)
        distance = np.maximum(centre[2], radius + _TINY)
        ray = centre[:2] / distance
        leaps = norm(np.diff(ray)) * distance[1:] > _MAX_LEAP * radius[1:]
        runs = Runs(runs.time_s, runs.starts | np.append(False, leaps))

    # The network gives a swapped person the wrong depth.
    bridge(raw[2:], np.broadcast_to(~swapped, known.shape), runs, np.inf)
    bridge(raw, known, runs, _MAX_HIDDEN_S)
    steady = in_blocks(_steady, runs, raw, radius)
    bones = bones_of(skeleton)
    lengths = _track_lengths(bones, steady, known, keys[rows], height_m)
    held = bones.hold(steady, lengths)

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
    middle = held.mean(axis=1)
    ankles = held[:, ankles_of(skeleton)] - middle[:, None]
    path = in_blocks(_steady_path, runs, ray, distance, ankles, radius) - middle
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
    recently = Window(runs, _ACTIVITY_S, degree=0)
    median = running_median(joints, runs)
    step = norm(np.diff(median[:2], prepend=median[:2, :, :1])) * ~runs.starts
    spike = _SPIKE * max(1, 30 * runs.step_s) ** 2  # a real turn gets sharper with the square of the step
    joints = median + limited(joints - median, spike * radius + recently(step) / 2)

    fast, slow = np.empty_like(joints), np.empty_like(joints)
    fast[:2] = Window(runs, _FAST_S, degree=2)(joints[:2])
    slow[:2] = Window(runs, _SLOW_S, degree=1)(joints[:2])
    fast[2] = Window(runs, _FAST_S, degree=1)(joints[2])
    slow[2] = Window(runs, _SLOW_DEPTH_S, degree=1)(joints[2])
    detail = fast - slow
    movement = recently(np.square(detail[:2]).sum(axis=0))
    noise = np.square(_JITTER * radius + _TINY)
    detail[:2] *= movement / (movement + noise)
    detail[2] *= movement / (movement + _DEPTH_CAUTION * noise)
    return slow + detail


def _track_lengths(
    bones: Bones, poses: np.ndarray, seen: np.ndarray, keys: np.ndarray, height_m: float | None
) -> np.ndarray:
    """Each row's bone lengths (J, N): the means over its track."""
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    weights = np.maximum(seen, np.float32(_GUESS_WEIGHT))
    totals = np.add.reduceat(bones.lengths(poses) * weights, starts, axis=1)
    lengths = bones.symmetric(totals) / bones.symmetric(np.add.reduceat(weights, starts, axis=1))
    if height_m is not None:
        lengths *= height_m / (bones.height_m(lengths) + _TINY)
    return lengths.repeat(np.diff(starts, append=len(keys)), axis=1)


def _steady_path(
    runs: Runs, ray: np.ndarray, distance: np.ndarray, ankles: np.ndarray, radius: np.ndarray
) -> np.ndarray:
    """The path (3, N) of the body's centre, from its ray (2, N) and distance, and the ankles' offsets (3, A, N).

    The ray is exact, but the distance comes from the person's apparent size and is rough. While a foot is planted,
    the pose itself tells how the distance changes, and the rough figure only has to correct the drift.
    """
    slowly = Window(runs, _DISTANCE_S, degree=1)
    scale = Window(runs, _DISTANCE_S, degree=0)(distance)
    steady = _steady(runs, np.vstack([ray * scale, distance])[:, None], radius)[:, 0]
    ray, distance = steady[:2] / scale, steady[2]

    planted = stillness(np.vstack([ray * distance, distance])[:, None] + ankles, runs)[:, 1:]
    by_feet = -(planted * np.diff(ankles[2])).sum(axis=0)
    by_size = np.diff(Window(runs, _STRIDE_S, degree=1)(distance))
    steps = (by_feet + _AIRBORNE_WEIGHT * by_size) / (planted.sum(axis=0) + _AIRBORNE_WEIGHT)
    walked = np.append(0, np.cumsum(steps * ~runs.starts[1:]))
    walked -= walked[runs.first]
    distance = walked + slowly(distance - walked)
    return np.vstack([ray * distance, distance])
