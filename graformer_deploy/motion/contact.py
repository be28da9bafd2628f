"""When a foot is planted, and how the floor moves past the camera.

Arrays for both feet are (3, 2, N) or (2, N), upright, with the right foot first.
"""

from typing import NamedTuple

import numpy as np

from graformer_deploy.motion.runs import Runs, Stretches, in_blocks
from graformer_deploy.motion.vectors import dot, norm
from graformer_deploy.motion.windows import Window, rate_of_change

# All that there is to tune. `python benchmarks/motion.py real` judges a change.
DEPTH_TRUST = 0.25  # what movement along the line of sight counts for, beside movement across it
STILL_M_S = 0.3  # a planted ankle is no faster,
STILL_SHARE = 0.2  # but for this share of the body's own speed
LIFTED_M = 0.07  # nor is it further above the other ankle,
DEPTH_ERROR_M = 0.1  # but for what this error along the line of sight does to its height
MAX_HEIGHT_M = 0.3  # nor is its sole further above the floor; in a push-up it stands on its toes
STIR = 3.0  # a low foot that is no faster than this many times that,
MAX_SHIFT_M = 0.15  # and is still again no further away, has stayed planted: its point has only wandered
SLIDING_M_S = 0.4  # a floor that seems to move faster does so
SLIDING_SHARE = 0.4  # of a run's rows, for it to count

_SPEED_WINDOW_S = 0.025
_FLOOR_WINDOW_S = 0.3
_LOW_M = 0.05  # a foot this far above the other is half as likely to be the planted one
_TINY = 1e-9


class Feet(NamedTuple):
    """The ankles as the camera sees them."""

    places: np.ndarray
    velocities: np.ndarray
    sight: np.ndarray  # unit vectors from the camera

    @classmethod
    def of(cls, places: np.ndarray, sight: np.ndarray, runs: Runs) -> "Feet":
        return cls(places, rate_of_change(places, runs, _SPEED_WINDOW_S), sight)

    @property
    def above_the_other_m(self) -> np.ndarray:
        return self.places[2] - self.places[2].min(axis=0)


def trusted_length(vectors: np.ndarray, sight: np.ndarray) -> np.ndarray:
    """A length that makes light of depth, which one camera shows only roughly."""
    return norm(vectors - (1 - DEPTH_TRUST) * dot(vectors, sight) * sight)


def floor_velocity(feet: Feet, runs: Runs) -> np.ndarray:
    """How fast the floor moves past the camera (3, N): the velocity that a foot has when it bears the weight."""
    return in_blocks(_floor_velocity, runs, feet.places[2], feet.velocities)


def _floor_velocity(runs: Runs, heights_m: np.ndarray, velocities: np.ndarray) -> np.ndarray:
    nearby = Window(runs, _FLOOR_WINDOW_S, degree=0)

    # In any gait, the higher foot overtakes the lower. So their correlation points the way that the person goes.
    higher_m, faster_m_s = heights_m[0] - heights_m[1], velocities[:2, 0] - velocities[:2, 1]
    heading = nearby(higher_m * faster_m_s)
    heading /= np.sqrt(nearby(np.square(higher_m)) * nearby(dot(faster_m_s, faster_m_s))) + _TINY
    overtakes = np.tanh(dot(faster_m_s, heading) / STILL_M_S) * [[1], [-1]]
    lowness = 1 / (1 + np.square((heights_m - heights_m.min(axis=0)) / _LOW_M))
    bears_weight = lowness * (1.01 - overtakes)

    # Mean shift: a weighted mean, taken again with less weight on what is far from it.
    weights = bears_weight
    for _ in range(3):
        mean = nearby((velocities * weights).sum(axis=1)) / nearby(weights.sum(axis=0))
        weights = bears_weight / (1 + np.square(norm(velocities - mean[:, None]) / STILL_M_S))
    return mean


def slides_and_follows(floor_m_s: np.ndarray, body_m_s: np.ndarray, runs: Runs) -> tuple[np.ndarray, np.ndarray]:
    """Whether (N,) the floor seems to move in each row's run; and whether that is because the camera follows.

    Under a following camera, the planted foot moves back while the body stays. On skates, both move together.
    """
    slides = norm(floor_m_s[:2]) > SLIDING_M_S
    follows = slides & (norm((body_m_s - floor_m_s)[:2]) > norm(body_m_s[:2]))
    return runs.mean(slides) > SLIDING_SHARE, runs.mean(follows) > SLIDING_SHARE


def find_contact(feet: Feet, body_m_s: np.ndarray, may_stand: np.ndarray, runs: Runs) -> np.ndarray:
    """Whether each foot (2, N) is planted, of those that are low enough that they `may_stand`."""
    is_low = may_stand & (feet.above_the_other_m < LIFTED_M + DEPTH_ERROR_M * abs(feet.sight[2]))
    haste = trusted_length(feet.velocities, feet.sight) / (STILL_M_S + STILL_SHARE * norm(body_m_s[:2]))
    contact = is_low & (haste < 1)
    for foot, planted in enumerate(contact):
        stirs = Stretches.of(~planted, runs)
        before, after = stirs.first - 1, stirs.last + 1
        inside = (before >= runs.first[stirs.first]) & (after <= runs.last[stirs.last])
        shift = feet.places[:, foot, after * inside] - feet.places[:, foot, before * inside]
        came_back = inside & (trusted_length(shift, feet.sight[:, foot, stirs.first]) < MAX_SHIFT_M)
        never_left = stirs.mean(is_low[foot] & (haste[foot] < STIR)) == 1
        planted[stirs.rows] = came_back[stirs.number] & never_left
    return contact
