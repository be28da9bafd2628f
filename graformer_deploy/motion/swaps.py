"""Telling the frames in which a detector takes left for right.

In a swap, the lines from the right joints to the left ones turn round at once. That leap is the evidence in a hidden
Markov model of two states, straight and swapped, in which each swapped second has a cost. The live filter takes the
forward step of Viterbi's algorithm, and a whole recording adds the backward pass.
"""

from functools import cache
from typing import NamedTuple, cast

import numpy as np

from graformer_deploy.motion.runs import Runs
from graformer_deploy.motion.vectors import clip
from graformer_deploy.pose.operations import Array, ArrayOperations, Operations
from graformer_deploy.pose.skeleton import Skeleton

CLEAR_LEAP_M = 0.4  # a longer leap is no stronger evidence
SWAP_S_PER_LEAP = 1.0  # how long a swap one clear leap is evidence for

_LIMB_JOINTS = ("hip", "knee", "ankle", "shoulder", "elbow", "wrist")


class Leap(NamedTuple):
    """How far the lines between the sides move from one frame to the next, as a root mean square."""

    saved_m: Array  # how much less they move if the sides have changed places; negative if more
    shorter_m: Array  # the lesser of the two movements


def sides_can_swap(skeleton: Skeleton) -> bool:
    return skeleton.has_body


def leap_between(last: tuple[Array, Array], now: tuple[Array, Array], skeleton: Skeleton, xp: Operations) -> Leap:
    """From two poses' x and y per joint. Depth is left out, since a swap spoils it."""
    last_x, last_y, x, y = (axis - xp.take(axis, skeleton.mirror) for axis in (*last, *now))
    weights = xp.per_joint(_limb_weights(skeleton))

    def root_mean_square(x: Array, y: Array) -> Array:
        return xp.sqrt(xp.total(weights * (x * x + y * y)))

    straight_m, crossed_m = root_mean_square(x - last_x, y - last_y), root_mean_square(x + last_x, y + last_y)
    return Leap(straight_m - crossed_m, xp.where(crossed_m < straight_m, crossed_m, straight_m))


def swap_evidence(leap: Leap, usual_leap_m: Array, xp: Operations) -> Array:
    """How sure it is, up to 1, that the sides have changed places; down to -1, that they have not.

    Limbs that pass each other quickly also turn the lines round, but no faster than they moved a frame earlier.
    """
    unexplained_m = leap.saved_m - clip(leap.saved_m, usual_leap_m, xp)
    return unexplained_m / xp.at_least(abs(unexplained_m), CLEAR_LEAP_M)


def straight_margin(last_margin: Array, evidence: Array, step_s: Array, xp: Operations) -> Array:
    """How much more the best history that ends swapped costs than the best that ends straight."""
    carried = xp.where(evidence > 0, 0 - last_margin, last_margin)
    return clip(carried, abs(evidence), xp) + step_s / SWAP_S_PER_LEAP


def find_swaps(poses: np.ndarray, runs: Runs, skeleton: Skeleton) -> np.ndarray:
    """Which (N,) of these poses (N, J, 3) have left and right swapped."""
    if not sides_can_swap(skeleton) or len(runs) < 2:
        return np.zeros(len(runs), bool)
    xp = ArrayOperations(np, poses)
    x, y = poses[..., 0], poses[..., 1]
    leap = leap_between((x[:-1], y[:-1]), (x[1:], y[1:]), skeleton, xp)
    within_run = ~runs.starts[1:, None]
    # A detector may take two frames to change sides, so the frame before is no guide alone.
    leaps_m = np.vstack([[0], leap.shorter_m * within_run, [0]])
    usual_leap_m = (leaps_m[:-2] + leaps_m[2:]) / 2
    evidence = np.append(0, swap_evidence(leap, usual_leap_m, xp) * within_run)
    steps_s = np.where(runs.starts, runs.step_s, runs.steps_s)

    swapped = np.zeros(len(runs), bool)
    rows = np.isin(runs.number, runs.number[evidence > 0])  # most runs have no leap at all
    swapped[rows] = likeliest_swaps(evidence[rows].tolist(), steps_s[rows].tolist())
    return swapped


def likeliest_swaps(evidence: list[float], steps_s: list[float]) -> list[bool]:
    """The history that best explains the evidence on the way to each frame."""
    margins, margin = [], 0.0
    for own_evidence, step_s in zip(evidence, steps_s, strict=True):
        margin = straight_margin(margin, own_evidence, step_s, _ON_FLOATS)
        margins.append(margin)

    backwards, swapped, next_evidence = [], False, 0.0
    for margin, own_evidence in zip(reversed(margins), reversed(evidence), strict=True):
        if abs(margin) >= abs(next_evidence):  # the past outweighs what the next frame says
            swapped = margin < 0
        elif next_evidence > 0:
            swapped = not swapped
        backwards.append(swapped)
        next_evidence = own_evidence
    return backwards[::-1]


class _FloatOperations:
    @staticmethod
    def where(mask: bool, chosen: float, otherwise: float) -> float:
        return chosen if mask else otherwise


_ON_FLOATS = cast(Operations, _FloatOperations)


@cache
def _limb_weights(skeleton: Skeleton) -> list[float]:
    """They take the mean over the twelve joints of the limbs."""
    limbs = {f"{side}_{joint}" for side in ("left", "right") for joint in _LIMB_JOINTS}
    return [(name in limbs) / len(limbs) for name in skeleton.joint_names]
