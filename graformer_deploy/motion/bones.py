"""Bone lengths: measuring them, fitting them to a person's height, and holding a pose to them."""

from functools import cache

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.motion.vectors import norm, unit
from graformer_deploy.pose.operations import Array, Operations
from graformer_deploy.pose.skeleton import SKELETONS, Skeleton, parse_skeleton

# Drillis and Contini's proportions put the ankle at 3.9% of a person's height and the eyes at 93.6%.
ANKLE_SHARE = 0.039
_ANKLE_TO_HEAD_SHARE = 0.936 - ANKLE_SHARE
_MIN_HEIGHT_M, _MAX_HEIGHT_M = 0.3, 2.8

# Shares of the body's mass, after Dempster, with each segment's share split between the joints at its ends.
_MASS = {
    **{"pelvis": 0.135, "spine": 0.245, "thorax": 0.11, "head": 0.08},
    **{"hip": 0.055, "knee": 0.0825, "ankle": 0.0275, "shoulder": 0.0135, "elbow": 0.0245, "wrist": 0.011},
}


class Bones:
    """A skeleton's bones, each numbered as the joint at its end. The root's has no length.

    Poses are (3, J, N), and lengths (J, N).
    """

    def __init__(self, skeleton: Skeleton) -> None:
        self.skeleton = skeleton
        self._twins = np.array(skeleton.mirror)
        parent_of = dict(skeleton.bones)
        self.parents = [parent_of.get(joint, 0) for joint in range(skeleton.joints)]

    def lengths(self, poses: np.ndarray) -> np.ndarray:
        return norm(poses - poses[:, self.parents])

    def symmetric(self, lengths: np.ndarray) -> np.ndarray:
        """Left and right made equal."""
        return (lengths + lengths[self._twins]) / 2

    def height_m(self, lengths: np.ndarray) -> np.ndarray:
        """The height (N,) of bodies with these bones."""
        return _height_weights(self.skeleton) @ lengths

    def hold(self, poses: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The poses with these lengths. Each bone aims at where its joint was, so no change adds up along a limb."""
        held = poses.copy()
        for joint, parent in self.skeleton.bones:
            held[:, joint] = held[:, parent] + unit(poses[:, joint] - held[:, parent]) * lengths[joint]
        return held


@cache
def bones_of(skeleton: Skeleton) -> Bones:
    return Bones(skeleton)


@cache
def _height_weights(skeleton: Skeleton) -> np.ndarray:
    shares = {"knee": 0.5, "ankle": 0.5, "spine": 1.0, "thorax": 1.0, "nose": 1.0, "head": 1.0}  # two legs, one trunk
    parts = (name.rpartition("_")[2] for name in skeleton.joint_names)
    return np.array([shares.get(part, 0.0) / _ANKLE_TO_HEAD_SHARE for part in parts], np.float32)


def height_of(pose: tuple[Array, ...], skeleton: Skeleton, xp: Operations) -> Array:
    """`Bones.height_m` in the operations that can be traced, from x, y and z per joint."""
    x, y, z = (axis - xp.take(axis, bones_of(skeleton).parents) for axis in pose)
    return xp.total(xp.per_joint(_height_weights(skeleton).tolist()) * xp.sqrt(x * x + y * y + z * z))


def centre_of_mass(poses: np.ndarray, skeleton: Skeleton) -> np.ndarray:
    """(3, N), of bodies (3, J, N)."""
    masses = np.array([_MASS.get(name.rpartition("_")[2], 0.0) for name in skeleton.joint_names], np.float32)
    return masses / masses.sum() @ poses


def check_height(height_m: float | None, skeleton: Skeleton | None = None) -> None:
    if height_m is None:
        return
    if not _MIN_HEIGHT_M <= height_m <= _MAX_HEIGHT_M:
        raise InputError(f"the height is {height_m:g}; expected metres, from {_MIN_HEIGHT_M} to {_MAX_HEIGHT_M}")
    if skeleton is not None and not skeleton.extends_body:
        raise InputError(f"a height sets the bones of a body, not those of a {skeleton.name} skeleton; leave it out")


def choose_skeleton(skeleton: Skeleton | str, joints: int) -> Skeleton | None:
    """The one that is given or named; for `auto`, the built-in one with this many joints, if there is one."""
    if skeleton == "auto":
        return next((built_in for built_in in SKELETONS.values() if built_in.joints == joints), None)
    chosen = parse_skeleton(skeleton) if isinstance(skeleton, str) else skeleton
    if chosen.joints != joints:
        raise InputError(f"the poses have {joints} joints; a {chosen.name} skeleton has {chosen.joints}")
    return chosen
