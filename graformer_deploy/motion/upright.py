"""Finding which way is up, and where the floor is. Poses are (3, J, N), in the camera's axes."""

import numpy as np

from graformer_deploy.motion.bones import ANKLE_SHARE, bones_of
from graformer_deploy.motion.feet import ankles_of, stillness
from graformer_deploy.motion.runs import Runs
from graformer_deploy.motion.vectors import cross, norm, ramp, unit
from graformer_deploy.pose.skeleton import H36M17, Skeleton

CAMERA_UP = np.array([0.0, -1.0, 0.0])

# Shares of the body's mass, after Dempster, with each segment's share split between the joints at its ends.
_MASS = {
    **{"pelvis": 0.135, "spine": 0.245, "thorax": 0.11, "head": 0.08},
    **{"hip": 0.055, "knee": 0.0825, "ankle": 0.0275, "shoulder": 0.0135, "elbow": 0.0245, "wrist": 0.011},
}
_MIDFOOT_M = 0.06  # in front of the ankle
_LIFTED_M = 0.08, 0.2  # above the other ankle, a foot begins to lose its load and has lost it
_STRAIGHT_LEG = 0.8, 0.9  # hip to ankle over the leg's length: sitting, and standing
_MIN_UPRIGHT = np.cos(np.radians(65))  # someone further from the camera's own up is taken to be lying
_MIN_STANDING_SHARE = 0.02
_FOOTSTEPS_PER_M2 = 5.0  # how much the spread of the footsteps counts beside the balance
_FLOOR_QUANTILE = 0.3
_SPELL_S = 0.4  # three of these outlast any jump
_TINY = 1e-9


def estimate_up(
    poses: np.ndarray, roots: np.ndarray | None, runs: Runs, scene: np.ndarray, scenes: int, skeleton: Skeleton
) -> np.ndarray:
    """Each scene's up (3, scenes); NaN where nobody stands.

    On average, a person on their feet has their centre of mass right above the foot that bears it. Where they
    walk about, their footsteps also lie in a level plane.
    """
    if not skeleton.extends_body:
        return np.full((3, scenes), np.nan)
    ankles = poses[:, ankles_of(skeleton)]
    hips = poses[:, [skeleton.joint_names.index(f"{side}_hip") for side in ("right", "left")]]
    masses = np.array([_MASS.get(name.rpartition("_")[2], 0.0) for name in skeleton.joint_names], np.float32)
    centre_of_mass = masses / masses.sum() @ poses
    still = np.ones_like(ankles[0]) if roots is None else stillness(ankles + roots[:, None], runs) + 0.02
    lengths = bones_of(skeleton).lengths(poses)
    leg_m = lengths[ankles_of(skeleton)] + lengths[np.subtract(ankles_of(skeleton), 1)]
    straight = ramp(norm(ankles - hips) / (leg_m + _TINY), *_STRAIGHT_LEG)

    def by_scene(values: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(scene, row, scenes) for row in np.atleast_2d(values)])

    row_up = unit(centre_of_mass - ankles.mean(axis=1))
    for _ in range(3):
        heights = np.einsum("can,cn->an", ankles, row_up)
        load = still * (1 + _TINY - ramp(heights - heights.min(axis=0), *_LIFTED_M))
        planted = load.sum(axis=0)
        foot = (ankles * load).sum(axis=1) / planted
        forward = unit(cross(hips[:, 1] - hips[:, 0], row_up))
        balance = centre_of_mass - foot - _MIDFOOT_M * forward
        standing = (straight * load).sum(axis=0) / planted * (CAMERA_UP @ unit(balance) > _MIN_UPRIGHT)
        weight = standing * np.sqrt(np.minimum(planted, 1))
        up = unit(by_scene(balance * weight) + _TINY * CAMERA_UP[:, None])
        if roots is not None:
            # About each run's own mean, since a taller person is placed nearer and so above the floor.
            steps = foot + roots
            run_weight = np.bincount(runs.number, weight) + _TINY
            steps -= np.array([np.bincount(runs.number, row * weight) / run_weight for row in steps])[:, runs.number]
            spread = by_scene((steps[:, None] * (steps * weight)).reshape(9, -1)) / (by_scene(weight) + _TINY)
            up = _levelled(up, spread.T.reshape(-1, 3, 3))
        row_up = up[:, scene]
    return np.where(by_scene(standing) > _MIN_STANDING_SHARE * np.bincount(scene, minlength=scenes), up, np.nan)


def _levelled(up: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The directions near `up` (3, S) along which footsteps with these covariances (S, 3, 3) vary least."""
    pull = _FOOTSTEPS_PER_M2 * spread
    pull /= 1 + np.trace(pull, axis1=1, axis2=2)[:, None, None] / 2  # never so strong as to overrule the balance
    return unit(np.linalg.solve(np.eye(3) + pull, up.T[..., None])[..., 0].T)


def upright_axes(up: np.ndarray) -> np.ndarray:
    """Matrices (N, 3, 3) whose columns are x to the camera's right, y away from it, and z along `up` (3, N)."""
    away = unit(cross(up, np.array([1.0, 0.0, 0.0])))
    return np.stack([cross(away, up), away, up]).T


def fixed_floor(soles: np.ndarray, keys: np.ndarray, quantile: float = _FLOOR_QUANTILE) -> np.ndarray:
    """One height of the floor (N,) for each track, from its soles' heights sorted by key.

    Each track has its own, because a wrong guess at a person's size moves them along the line of sight.
    """
    starts = np.flatnonzero(np.diff(keys, prepend=keys[0] - 1))
    counts = np.diff(starts, append=len(keys))
    return soles[np.lexsort([soles, keys])][starts + (quantile * counts).astype(int)].repeat(counts)


def following_floor(soles: np.ndarray, runs: Runs) -> np.ndarray:
    """The height (N,) of a floor that keeps under the soles, except through a jump.

    A hand-held camera, or a few degrees of error in up, would otherwise leave people floating or sunk.
    """
    spell = ((runs.time_s - runs.time_s[runs.first]) // _SPELL_S).astype(int)
    starts = np.flatnonzero(runs.starts | (np.diff(spell, prepend=0) != 0))
    spells = Runs(runs.time_s[starts], runs.starts[starts])
    own = np.arange(len(spells))
    neighbours = np.array([np.maximum(own - 1, spells.first), own, np.minimum(own + 1, spells.last)])
    lowest = np.minimum.reduceat(soles, starts)
    floor = lowest[neighbours].min(axis=0)[neighbours].max(axis=0)  # an opening, which cuts off short rises
    middles = (starts + np.append(starts[1:], len(soles)) - 1) / 2
    first_middle, last_middle = middles[spells.starts], middles[own == spells.last]
    within_run = np.arange(len(soles)).clip(first_middle[runs.number], last_middle[runs.number])
    return np.interp(within_run, middles, floor)


def sole_heights(poses: np.ndarray, skeleton: Skeleton) -> np.ndarray:
    """The height (N,) of each upright pose's lowest point. A body reaches below its joints, as a sole does."""
    if not skeleton.extends_body:
        return poses[2].min(axis=0)
    bones = bones_of(skeleton)
    built_in = np.isin(skeleton.joint_names, H36M17.joint_names)  # a user's own toes are on the floor already
    soles = poses[2, built_in].min(axis=0) - ANKLE_SHARE * bones.height_m(bones.lengths(poses))
    return np.minimum(soles, poses[2].min(axis=0))
