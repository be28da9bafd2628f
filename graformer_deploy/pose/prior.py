"""Filling in hidden joints, for a model that was trained only on whole people.

Such a model is thrown by any joint out of place. So each missing one is put where it is likeliest, given the rest,
under a Gaussian prior on 2D poses. That place is linear in the other joints, and so is right at any size and position.
"""

from functools import cache

import numpy as np

from graformer_deploy.pose.operations import Array, Operations
from graformer_deploy.pose.skeleton import Skeleton
from graformer_deploy.pose.synthetic.filming import film, usual_positions

_MOST_MISSING = 4  # with more, the other joints' error can pass 1.5 times what it is on whole people
_HIP_COST = 2  # a hip counts as this many joints, since the root lies between the hips
_LIMBS = [
    ("left_knee", "left_ankle"),
    ("right_knee", "right_ankle"),
    ("left_elbow", "left_wrist"),
    ("right_elbow", "right_wrist"),
]
_POSES = 4000
_NOISE_VARIANCE = 1e-3  # of a joint, in a person of radius 1
_TINY = 1e-30


@cache
def pose_prior(skeleton: Skeleton) -> np.ndarray:
    """The precision matrices (2, J, J) of x and of y, from generated bodies that are seen from the usual viewpoints."""
    pixels = film(usual_positions(skeleton, _POSES, np.random.default_rng(0)), skeleton).keypoints_px
    assert pixels is not None
    centred = pixels - pixels.mean(axis=1, keepdims=True)
    poses = centred / np.sqrt(np.square(centred).sum(axis=2).mean(axis=1))[:, None, None]
    identity = np.eye(skeleton.joints)
    moments = np.einsum("nia,nja->aij", poses, poses) / _POSES + _NOISE_VARIANCE * identity
    centring = identity - 1 / skeleton.joints
    return centring @ np.linalg.inv(moments) @ centring


def can_fill(missing: Array, skeleton: Skeleton, xp: Operations) -> Array:
    """Whether few enough joints are missing. Gaps in three limbs or more count as one joint more."""
    names, gaps = skeleton.joint_names, xp.number(missing)
    joint_cost = xp.total(gaps * xp.per_joint([_HIP_COST if name.endswith("_hip") else 1 for name in names]))
    gaps_by_limb = [xp.total(gaps * xp.per_joint([float(name in limb) for name in names])) for limb in _LIMBS]
    limbs_with_gaps = sum(xp.number(count > 0) for count in gaps_by_limb)
    return joint_cost + xp.number(limbs_with_gaps >= 3) <= _MOST_MISSING


def likeliest(values: Array, missing: Array, precision: np.ndarray, xp: Operations) -> Array:
    """One axis of the joints, with the missing ones at their conditional mean.

    That is where `values @ precision` is zero for them. Conjugate gradients find it in a step for each unknown.
    """
    unknown = xp.number(missing)

    def improve(values: Array, residual: Array, direction: Array, error: Array) -> tuple[Array, ...]:
        change = unknown * xp.transform(direction, precision)
        step = error / (xp.total(direction * change) + _TINY)
        residual = residual - step * change
        next_error = xp.total(residual * residual)
        return values + step * direction, residual, residual + next_error / (error + _TINY) * direction, next_error

    residual = -unknown * xp.transform(values, precision)
    return xp.repeat(_MOST_MISSING, improve, (values, residual, residual, xp.total(residual * residual)))[0]
