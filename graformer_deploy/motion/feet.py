"""Telling when a foot is planted."""

import numpy as np

from graformer_deploy.motion.runs import Runs
from graformer_deploy.motion.vectors import norm
from graformer_deploy.pose.skeleton import Skeleton

_STILL_M_S = 0.25
_MIN_DISTANCE_M = 0.01


def ankles_of(skeleton: Skeleton) -> list[int]:
    """The right and the left ankle, or none."""
    return [skeleton.joint_names.index(f"{side}_ankle") for side in ("right", "left") if skeleton.extends_body]


def stillness(ankles: np.ndarray, runs: Runs) -> np.ndarray:
    """From 1 for an ankle (3, A, N) in the camera's frame that has not moved since the last row, to 0.

    Only movement in the image counts, because the distance is what is in doubt.
    """
    distance = np.maximum(ankles[2], _MIN_DISTANCE_M)
    image = ankles[:2] / distance
    moved_m = norm(np.diff(image, prepend=image[..., :1])) * distance
    step_s = np.where(runs.starts, np.inf, np.diff(runs.time_s, prepend=0))
    return 1 / (1 + np.square(np.square(moved_m / step_s / _STILL_M_S)))
