"""Holding each planted foot still, on the floor.

The root moves first, since its place is the roughest figure. What two planted feet still disagree on is left to the
legs' inverse kinematics, which keeps the bones' lengths. Poses are (3, J, N), upright; the right foot is first.
"""

import numpy as np

from graformer_deploy.motion.feet import ankles_of, joints_below, soles_of
from graformer_deploy.motion.floor import ankle_height_m
from graformer_deploy.motion.runs import Runs, Stretches, fill_between, seconds_from
from graformer_deploy.motion.vectors import cross, dot, norm, ramp, turned, unit
from graformer_deploy.motion.windows import limited
from graformer_deploy.pose.skeleton import Skeleton

_FADE_S = 0.2  # over which a foot is taken hold of and let go
_SLACK_M = 0.01  # is left to a leg's length: shortening a straight leg by this much would bend its knee by 18 degrees
_MIN_STAIR_M = 0.14  # a foot that is planted any nearer to the floor is on it
_FLAT_FOOT = np.radians([20, 30])  # a planted foot that is pitched less is laid flat, and one pitched more is on tiptoe
_ROUNDS = 4
_TINY = 1e-9


def plant_feet(
    poses: np.ndarray,
    roots: np.ndarray,
    contact: np.ndarray,
    lower_sole_m: np.ndarray,
    runs: Runs,
    skeleton: Skeleton,
) -> tuple[np.ndarray, np.ndarray]:
    """The poses and roots (3, N) with each foot held in one place through each of its contacts (2, N).

    Args:
        poses: With constant bones.
        roots: Above a floor at 0.
        contact: Whether each foot is planted.
        lower_sole_m: How far (N,) the lower sole is above the floor, as on a stair or in a push-up.
        runs: The rows.
        skeleton: A body.
    """
    poses, ankles = poses.copy(), ankles_of(skeleton)
    stances = [Stretches.of(planted, runs) for planted in contact]
    grip = np.array([_eased(1 - seconds_from(planted, runs) / _FADE_S) for planted in contact])
    levels_m = np.zeros(contact.shape)  # of what each planted foot stands on
    for foot, stance in enumerate(stances):
        raised_m = stance.mean(lower_sole_m)
        levels_m[foot, stance.rows] = np.where(abs(raised_m) > _MIN_STAIR_M, raised_m, 0)
    above_sole_m = np.empty(contact.shape)  # each ankle's height
    if soles := soles_of(skeleton):
        for foot, (ankle, sole) in enumerate(zip(ankles, soles, strict=True)):
            offsets = poses[:, sole] - poses[:, [ankle]]
            offsets = _held_sole(offsets, stances[foot], contact[foot], grip[foot], runs)
            poses[:, sole] = poses[:, [ankle]] + offsets
            above_sole_m[foot] = -offsets[2].min(axis=0)
    else:
        above_sole_m[:] = ankle_height_m(poses, skeleton)

    places = poses[:, ankles] + roots[:, None]
    shift = np.zeros_like(roots)
    for _ in range(_ROUNDS):  # the footprints and the root's path settle on each other
        pulls = np.zeros_like(places)
        for foot, stance in enumerate(stances):
            footprints = stance.mean(np.vstack([places[:2, foot] + shift[:2], levels_m[foot] + above_sole_m[foot]]))
            pulls[:, foot, stance.rows] = footprints - places[:, foot, stance.rows]
            pulls[:, foot] = fill_between(pulls[:, foot], contact[foot], runs)
        mean_pull = (pulls * grip).sum(axis=1) / (grip.sum(axis=0) + _TINY)
        shift = fill_between(mean_pull, contact[0] | contact[1], runs)
        shift[2] *= grip.max(axis=0)  # away from a contact, the floor was right

    wanted = poses[:, ankles] + grip * (pulls - shift[:, None])
    nearer = _step_within_reach(poses, wanted, grip, ankles)
    roots = roots + shift + nearer
    wanted -= grip * nearer[:, None]
    # Bringing one foot down to the floor must not push the other through it.
    lowest_m = np.where(lower_sole_m < -_MIN_STAIR_M, -np.inf, above_sole_m - roots[2])
    wanted[2] = np.where(contact, wanted[2], np.maximum(wanted[2], lowest_m))
    for foot, ankle in enumerate(ankles):
        knee_place, ankle_place = _reach(poses, ankle, wanted[:, foot], ankles)
        poses[:, joints_below(skeleton, ankle)] += (ankle_place - poses[:, ankle])[:, None]
        poses[:, ankle - 1], poses[:, ankle] = knee_place, ankle_place
    return poses, roots


def _eased(share: np.ndarray) -> np.ndarray:
    share = share.clip(0, 1)
    return share * share * (3 - 2 * share)


def _held_sole(offsets: np.ndarray, stance: Stretches, planted: np.ndarray, grip: np.ndarray, runs: Runs) -> np.ndarray:
    """The heel's and the toe's offsets (3, 2, N) from an ankle, with one direction through each stance."""
    resting = stance.mean(offsets)
    along = unit(resting[:, 1] - resting[:, 0])
    on_tiptoe = ramp(abs(along[2]), *np.sin(_FLAT_FOOT))
    flattened = unit(np.vstack([along[:2], along[2] * on_tiptoe]))
    change = np.zeros_like(offsets)
    change[..., stance.rows] = turned(resting, along[:, None], flattened[:, None]) - offsets[..., stance.rows]
    return unit(offsets + grip * fill_between(change, planted, runs)) * norm(offsets)


def _leg(poses: np.ndarray, ankle: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The hip, the knee and the ankle, which are in that order in every body."""
    return poses[:, ankle - 2], poses[:, ankle - 1], poses[:, ankle]


def _step_within_reach(poses: np.ndarray, wanted: np.ndarray, grip: np.ndarray, ankles: list[int]) -> np.ndarray:
    """How far (3, N) the root must move for the legs to reach the ankles' wanted places (3, 2, N)."""
    step = np.zeros_like(poses[:, 0])
    for _ in range(_ROUNDS):
        for foot, joint in enumerate(ankles):
            hip, knee, ankle = _leg(poses, joint)
            stretch = wanted[:, foot] - grip[foot] * step - hip
            excess_m = norm(stretch) - norm(knee - hip) - norm(ankle - knee) - _SLACK_M
            step += grip[foot] * np.maximum(excess_m, 0) * unit(stretch)
    return step


def _reach(poses: np.ndarray, joint: int, wanted: np.ndarray, ankles: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The places (3, N) of a knee and its ankle, once the leg has swung and bent towards the wanted one."""
    hip, knee, ankle = _leg(poses, joint)
    thigh_m, shin_m, span_m = norm(knee - hip), norm(ankle - knee), norm(ankle - hip)
    was_along, along = unit(ankle - hip), unit(wanted - hip)
    change_m = norm(wanted - hip) - span_m
    span_m = (span_m + change_m - limited(change_m, _SLACK_M)).clip(abs(thigh_m - shin_m), thigh_m + shin_m)

    # The knee lies on a circle about the line from hip to ankle. What it gains in bend, it gains forwards.
    down_m = (np.square(thigh_m) - np.square(shin_m) + np.square(span_m)) / (2 * span_m + _TINY)
    out_m = np.sqrt(np.maximum(np.square(thigh_m) - np.square(down_m), 0))
    was_out = turned(knee - hip - dot(knee - hip, was_along) * was_along, was_along, along)
    right_hip, left_hip = (_leg(poses, each)[0] for each in ankles)
    forward = unit(cross(along, left_hip - right_hip))
    outward = unit(was_out + np.maximum(out_m - norm(was_out), 0) * forward)
    return hip + down_m * along + out_m * outward, hip + span_m * along
