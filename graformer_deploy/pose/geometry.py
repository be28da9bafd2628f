"""From a detector's pixels to the network's input, and from its output back to the camera's axes.

The functions that take `xp` run on NumPy arrays or, for training, on torch tensors.
"""

import math
from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import Struct

from graformer_deploy.errors import InputError
from graformer_deploy.pose.skeleton import Skeleton

Array = Any  # np.ndarray or torch.Tensor

MIN_SCORE = 0.3
MAX_INPUT = 20.0
"""No normalised coordinate is this large, and pixels nearly always are."""

_TINY = 1e-30
_MIN_DEPTH = 0.05  # a point more than 87 degrees from a person's centre is no part of that person
_MIN_RADIUS = 1e-7  # radians, or pixels with no camera: below this the joints are one point


class Normalisation(Struct, frozen=True, forbid_unknown_fields=True):
    """How a model's input is made from pixels. Checkpoints and bundles record it."""

    kind: Literal["image", "person"]
    """What the model was trained on: whole-image coordinates, or each person centred and rescaled."""
    radius: float
    """The size `lift` gives a person: the root mean square distance of their joints from their centre."""
    centre: tuple[float, float] = (0.0, 0.0)
    """Where `lift` puts that centre."""
    missing: Literal["parent"] = "parent"
    """A missing joint takes its parent's place, and a missing root the person's centre."""
    min_score: float = MIN_SCORE
    min_joint_share: float = 0.5
    fov_deg: float = 60.0
    """The field of view across the image's longer side that is assumed when no focal length is given."""

    def __post_init__(self) -> None:
        if not (0 < self.radius <= 10 and 0 < self.fov_deg < 180 and 0 < self.min_joint_share <= 1):
            raise InputError(f"expected a radius in (0, 10], a view in (0, 180) and a share in (0, 1]; got {self}")

    def default_focal_px(self, image_size: np.ndarray) -> np.ndarray:
        return image_size.max(axis=-1) / (2 * math.tan(math.radians(self.fov_deg) / 2))


class View(NamedTuple):
    """People as a camera that faces each of them would see them."""

    inputs: Array  # (B, J, 2), for the network
    rotation: Array  # (B, 3, 3), from the real camera's axes to the facing camera's; `poses @ rotation` turns back
    valid: Array  # (B,), whether enough joints were found


def whole_image(pixels: np.ndarray, image_size: np.ndarray) -> np.ndarray:
    """The official normalisation: x spans -1 to 1 and y keeps the aspect. `image_size` is (2,) or (B, 2)."""
    size = np.reshape(image_size, (-1, 1, 2))
    return ((2 * pixels - size) / size[..., :1]).astype(np.float32)


def gather_joints(points: Array, present: Array, matrix: Array, xp: ModuleType = np) -> tuple[Array, Array]:
    """Each joint (B, J, 2) as the weighted mean of its points that are present, and whether it has any (B, J)."""
    weight = (present * xp.ones_like(points[..., 0])) @ matrix.T
    total = matrix @ xp.where(present[..., None], points, 0.0)
    return total / (weight[..., None] + _TINY), weight > 0


def face(joints: Array, found: Array, skeleton: Skeleton, norm: Normalisation, xp: ModuleType = np) -> View:
    """Turn a camera to each person and bring them to the model's size.

    `joints` (B, J, 2) are on the plane z = 1: pixels less the image's centre, over the focal length.
    """
    count = found.sum(axis=1)
    share = (found * xp.ones_like(joints[..., 0]) / (count + _TINY)[:, None])[:, None]  # (B, 1, J)
    rotation = _look_at((share @ joints)[:, 0], xp)
    rays = joints @ rotation[:, :, :2].swapaxes(1, 2) + rotation[:, None, :, 2]
    points = rays[..., :2] / xp.clip(rays[..., 2:], _MIN_DEPTH, None)
    points = points - share @ points
    radius = xp.sqrt((share @ (points * points)).sum(axis=2))  # (B, 1)
    valid = (count >= norm.min_joint_share * skeleton.joints) & (radius[:, 0] > _MIN_RADIUS)
    inputs = points * (norm.radius / xp.clip(radius, _MIN_RADIUS, None))[..., None]
    inputs = xp.where((found & valid[:, None])[..., None], inputs, 0.0)
    if not found.all():
        for joint, parent in skeleton.bones:
            inputs[:, joint] = xp.where(found[:, joint, None], inputs[:, joint], inputs[:, parent])
    for axis, place in enumerate(norm.centre):
        inputs[..., axis] += place
    return View(inputs, rotation, valid)


def _look_at(centre: Array, xp: ModuleType) -> Array:
    """The rotations (B, 3, 3) that pan and then tilt the camera onto the rays (x, y, 1)."""
    x, y = centre[:, 0], centre[:, 1]
    flat = xp.sqrt(1 + x * x)
    length = xp.sqrt(1 + x * x + y * y)
    cos_pan, sin_pan, cos_tilt, sin_tilt = 1 / flat, x / flat, flat / length, y / length
    right = [cos_pan, xp.zeros_like(x), -sin_pan]
    down = [-sin_tilt * sin_pan, cos_tilt, -sin_tilt * cos_pan]
    forward = [cos_tilt * sin_pan, sin_tilt, cos_tilt * cos_pan]
    return xp.stack([*right, *down, *forward], axis=1).reshape(-1, 3, 3)


def locate_roots(poses: np.ndarray, joints: np.ndarray, found: np.ndarray) -> np.ndarray:
    """The shifts (B, 3) that best put poses (B, J, 3) on the rays through `joints`, which are on the plane z = 1."""
    share = (found / np.maximum(found.sum(axis=1, keepdims=True), 1))[:, None]
    offsets = poses[..., :2] - joints * poses[..., 2:]  # each joint asks: joints * depth - shift = offsets
    centre, mean_offset = share @ joints, share @ offsets
    spread = joints - centre
    depth = (share @ (spread * offsets)).sum(axis=2) / ((share @ (spread * spread)).sum(axis=2) + _TINY)
    return np.column_stack([centre[:, 0] * depth - mean_offset[:, 0], depth]).astype(np.float32)
