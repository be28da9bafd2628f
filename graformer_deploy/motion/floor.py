"""Where the floor is. Poses are (3, J, N), upright."""

import numpy as np

from graformer_deploy.motion.bones import ANKLE_SHARE, bones_of
from graformer_deploy.motion.runs import Runs, Stretches, fill_between, in_blocks, seconds_from
from graformer_deploy.motion.windows import Window, rate_of_change
from graformer_deploy.pose.skeleton import H36M17, Skeleton

_FALLING_M_S2 = 5.0  # half of gravity, since a window blurs a short flight
_TAKE_OFF_M_S = 0.4
_FALL_WINDOW_S = 0.04
_PUSH_OFF_S = 0.11  # the heels leave the floor this long before the body falls freely
_FLOOR_WINDOW_S = 0.04
_FLOOR_QUANTILE = 0.3


def ankle_height_m(poses: np.ndarray, skeleton: Skeleton) -> np.ndarray:
    """How far (N,) each body's ankle is above its sole."""
    bones = bones_of(skeleton)
    return ANKLE_SHARE * bones.height_m(bones.lengths(poses))


def sole_heights(poses: np.ndarray, skeleton: Skeleton) -> np.ndarray:
    """The height (N,) of each pose's lowest point. A body reaches below its joints, as a sole does."""
    if not skeleton.extends_body:
        return poses[2].min(axis=0)
    built_in = np.isin(skeleton.joint_names, H36M17.joint_names)  # heels and toes are on the floor already
    return np.minimum(poses[2, built_in].min(axis=0) - ankle_height_m(poses, skeleton), poses[2].min(axis=0))


def fixed_floor(soles: np.ndarray, keys: np.ndarray, quantile: float = _FLOOR_QUANTILE) -> np.ndarray:
    """One height of the floor (N,) for each track, from its soles' heights sorted by key.

    Each track has its own, because a wrong guess at a person's size moves them along the line of sight.
    """
    starts = np.flatnonzero(np.diff(keys, prepend=keys[0] - 1))
    counts = np.diff(starts, append=len(keys))
    return soles[np.lexsort([soles, keys])][starts + (quantile * counts).astype(int)].repeat(counts)


def following_floor(soles: np.ndarray, centre_of_mass: np.ndarray, runs: Runs) -> np.ndarray:
    """The height (N,) of a floor that keeps under the soles, except while the centre of mass (N,) falls freely.

    A camera that moves, or a few degrees of error in up, would otherwise leave people floating or sunk.
    """
    rising_m_s = rate_of_change(centre_of_mass, runs, _FALL_WINDOW_S)
    falls = Stretches.of(rate_of_change(rising_m_s, runs, _FALL_WINDOW_S) < -_FALLING_M_S2, runs)
    flies = np.zeros(len(runs), bool)
    flies[falls.rows] = (rising_m_s[falls.first] > _TAKE_OFF_M_S)[falls.number]  # a camera's jerk has no take-off
    may_fly = seconds_from(flies, runs) <= _PUSH_OFF_S
    floor = np.minimum(fill_between(soles, ~may_fly, runs), soles)
    return in_blocks(lambda runs, floor: Window(runs, _FLOOR_WINDOW_S, degree=1)(floor), runs, floor)
