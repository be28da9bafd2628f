"""Finding which way is up. Poses are (3, J, N), in the camera's axes."""

from functools import partial

import numpy as np

from graformer_deploy.motion.bones import bones_of, centre_of_mass
from graformer_deploy.motion.feet import SIDES, ankles_of
from graformer_deploy.motion.runs import Runs
from graformer_deploy.motion.vectors import cross, dot, norm, ramp, unit
from graformer_deploy.pose.skeleton import Skeleton

CAMERA_UP = np.array([0.0, -1.0, 0.0])

_STILL_M_S = 0.25
_MIN_DISTANCE_M = 0.01
_MIDFOOT_M = 0.06  # in front of the ankle
_LIFTED_M = 0.08, 0.2  # above the other ankle, a foot begins to lose its load and has lost it
_STRAIGHT_LEG = 0.8, 0.9  # hip to ankle over the leg's length: sitting, and standing
_MIN_UPRIGHT = np.cos(np.radians(65))  # someone further from the camera's own up is taken to be lying
_MAX_TRUNK_BEND = np.cos(np.radians(70))  # someone bent further may be leaning on their hands
_MIN_STANDING_SHARE = 0.02
_MIN_AGREEMENT = np.cos(np.radians(28))  # of each row with the estimate; a floor dancer's legs point anywhere
_FOOTSTEPS_PER_M2 = 5.0  # how much the spread of the footsteps counts beside the balance
_MIN_LEG_MOVEMENT_M = 0.04
_PROPPED_M = 0.1  # wrists this far below the shoulders may bear weight
_MAX_PROPPED_SLOPE = np.sin(np.radians(35))  # of the trunk, and of the line from hands to feet
_MIN_PROPPED_SHARE = 0.4
_ANKLES_ABOVE_WRISTS_M = 0.06  # in a push-up
_ROLL_SHARE = 0.2
_TINY = 1e-9


def estimate_up(
    poses: np.ndarray, roots: np.ndarray | None, runs: Runs, scene: np.ndarray, scenes: int, skeleton: Skeleton
) -> np.ndarray:
    """Each scene's up (3, scenes); NaN where nobody stands.

    On average, a person on their feet has their centre of mass right above the foot that bears it. Where they
    walk about, their footsteps also lie in a level plane.
    """
    ankles = poses[:, ankles_of(skeleton)]
    hips = poses[:, [skeleton.joint_names.index(f"{side}_hip") for side in SIDES]]
    centre = centre_of_mass(poses, skeleton)
    trunk = unit(poses[:, skeleton.joint_names.index("thorax")] - poses[:, 0])
    still = np.ones_like(ankles[0]) if roots is None else _stillness(ankles + roots[:, None], runs) + 0.02
    lengths = bones_of(skeleton).lengths(poses)
    leg_m = lengths[ankles_of(skeleton)] + lengths[np.subtract(ankles_of(skeleton), 1)]
    straight = ramp(norm(ankles - hips) / (leg_m + _TINY), *_STRAIGHT_LEG)

    by_scene = partial(_by_scene, scene=scene, scenes=scenes)
    row_up = unit(centre - ankles.mean(axis=1))
    for _ in range(3):
        heights = np.einsum("can,cn->an", ankles, row_up)
        load = still * (1 + _TINY - ramp(heights - heights.min(axis=0), *_LIFTED_M))
        planted = load.sum(axis=0)
        foot = (ankles * load).sum(axis=1) / planted
        forward = unit(cross(hips[:, 1] - hips[:, 0], row_up))
        balance = centre - foot - _MIDFOOT_M * forward
        is_erect = (CAMERA_UP @ unit(balance) > _MIN_UPRIGHT) & (dot(trunk, unit(balance)) > _MAX_TRUNK_BEND)
        standing = (straight * load).sum(axis=0) / planted * is_erect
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
    stands_enough = by_scene(standing) > _MIN_STANDING_SHARE * np.bincount(scene, minlength=scenes)
    rows_agree = by_scene(weight * dot(unit(balance), row_up)) > _MIN_AGREEMENT * by_scene(weight)
    return np.where(stands_enough & rows_agree, up, np.nan)


def guess_up(poses: np.ndarray, scene: np.ndarray, scenes: int, skeleton: Skeleton) -> np.ndarray:
    """Each scene's up (3, scenes) where nobody stands: a level camera's, unless people are on their hands and feet."""

    def middle(part: str) -> np.ndarray:
        return poses[:, [skeleton.joint_names.index(f"{side}_{part}") for side in SIDES]].mean(axis=1)

    arms, support = middle("wrist") - middle("shoulder"), middle("ankle") - middle("wrist")
    trunk = middle("hip") - middle("shoulder")
    slope = np.maximum(abs(CAMERA_UP @ unit(support)), abs(CAMERA_UP @ unit(trunk)))
    is_propped = (CAMERA_UP @ arms < -_PROPPED_M) & (slope < _MAX_PROPPED_SLOPE)
    propped_rows = np.bincount(scene, is_propped, scenes)
    lengths_m = np.bincount(scene, norm(support) * is_propped, scenes)
    support = _by_scene(support * is_propped, scene, scenes)
    lies_one_way = norm(support) > _MIN_AGREEMENT * lengths_m
    mostly_propped = propped_rows > _MIN_PROPPED_SHARE * np.bincount(scene, minlength=scenes)
    support *= (lies_one_way & mostly_propped) / np.maximum(propped_rows, 1)

    # The least change that levels the line from hands to feet, where a camera is likelier to tilt than to roll.
    change = support * [[_ROLL_SHARE], [0], [1]]
    too_high_m = CAMERA_UP @ support - _ANKLES_ABOVE_WRISTS_M
    return unit(CAMERA_UP[:, None] - change * too_high_m / (dot(change, support) + _TINY))


def legs_move(poses: np.ndarray, runs: Runs, skeleton: Skeleton) -> bool:
    """Whether anyone steps or bends. Someone who only stands looks just like someone who lies under the camera."""
    for ankle in ankles_of(skeleton):
        x, y = poses[:2, ankle] - poses[:2, 0]
        variance = runs.mean(np.square(x - runs.mean(x)) + np.square(y - runs.mean(y)))
        if variance.max() > _MIN_LEG_MOVEMENT_M**2:
            return True
    return False


def up_at_tilt(tilt_deg: float) -> np.ndarray:
    """Up (3,) for a camera that looks down by this much."""
    return -np.array([0, np.cos(np.radians(tilt_deg)), np.sin(np.radians(tilt_deg))])


def _by_scene(values: np.ndarray, scene: np.ndarray, scenes: int) -> np.ndarray:
    """The totals (C, scenes) of values (C, N) or (N,)."""
    return np.array([np.bincount(scene, row, scenes) for row in np.atleast_2d(values)])


def _stillness(ankles: np.ndarray, runs: Runs) -> np.ndarray:
    """From 1 for an ankle (3, A, N) in the camera's frame that has not moved since the last row, to 0.

    Only movement in the image counts, because the distance is what is in doubt.
    """
    distance = np.maximum(ankles[2], _MIN_DISTANCE_M)
    image = ankles[:2] / distance
    moved_m = norm(np.diff(image, prepend=image[..., :1])) * distance
    step_s = np.where(runs.starts, np.inf, runs.steps_s)
    return 1 / (1 + np.square(np.square(moved_m / step_s / _STILL_M_S)))


def _levelled(up: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The directions near `up` (3, S) along which footsteps with these covariances (S, 3, 3) vary least."""
    pull = _FOOTSTEPS_PER_M2 * spread
    pull /= 1 + np.trace(pull, axis1=1, axis2=2)[:, None, None] / 2  # never so strong as to overrule the balance
    return unit(np.linalg.solve(np.eye(3) + pull, up.T[..., None])[..., 0].T)


def upright_axes(up: np.ndarray) -> np.ndarray:
    """Matrices (N, 3, 3) whose columns are x to the camera's right, y away from it, and z along `up` (3, N)."""
    away = unit(cross(up, np.array([1.0, 0.0, 0.0])))
    return np.stack([cross(away, up), away, up]).T
