"""A set of poses to train, calibrate or score on, and how it becomes a model's inputs and targets."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.pose.frontend import Frontend, left_hands
from graformer_deploy.pose.geometry import View, whole_image
from graformer_deploy.pose.layouts import LAYOUTS, layout_matrix
from graformer_deploy.pose.metrics import root_relative
from graformer_deploy.pose.skeleton import Skeleton, skeleton_with


@dataclass(frozen=True)
class PoseSet:
    """2D points, 3D joints or both. Every array has a row for each pose."""

    name: str
    keypoints_px: np.ndarray | None = None  # (N, K, 2)
    layout: str | None = None
    scores: np.ndarray | None = None  # (N, K)
    positions_m: np.ndarray | None = None  # (N, J, 3): camera axes beside 2D points, else world axes with z up
    image_size: np.ndarray | None = None  # (N, 2)
    focal_px: np.ndarray | None = None  # (N,)
    side: np.ndarray | None = None  # (N,), "left" or "right"
    groups: np.ndarray | None = None  # (N,), the action or scene

    def __len__(self) -> int:
        return next((len(rows) for rows in (self.keypoints_px, self.positions_m) if rows is not None), 0)

    def __getitem__(self, rows: slice | np.ndarray) -> "PoseSet":
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        changes: dict = {name: value[rows] for name, value in values if isinstance(value, np.ndarray)}
        return replace(self, **changes)

    def positions_for(self, skeleton: Skeleton) -> np.ndarray:
        """The 3D joints that this skeleton has."""
        if self.positions_m is None:
            raise InputError(f"{self.name} holds no 3D joints (positions_m)")
        joints = self.positions_m.shape[1]
        if joints == skeleton.joints:
            return self.positions_m
        own = skeleton_with(joints)
        matrix = layout_matrix(LAYOUTS[own.name], skeleton) if own else None
        if matrix is None or np.count_nonzero(matrix) != skeleton.joints:
            raise InputError(f"{self.name} has {joints} 3D joints; a {skeleton.name} model has {skeleton.joints}")
        return self.positions_m[:, matrix.argmax(axis=1)]


def join(name: str, parts: list[PoseSet]) -> PoseSet:
    """One set from several that hold the same arrays."""
    if not parts:
        raise InputError(f"{name} holds no poses")
    arrays = [field.name for field in fields(PoseSet) if isinstance(getattr(parts[0], field.name), np.ndarray)]
    changes: dict = {key: np.concatenate([getattr(part, key) for part in parts]) for key in arrays}
    return replace(parts[0], name=name, **changes)


@dataclass(frozen=True)
class Examples:
    """The usable poses of a set, ready for one model."""

    poses: PoseSet
    inputs: np.ndarray  # (N, J, 2)
    rotation: np.ndarray  # (N, 3, 3); see `View`

    def predict(self, network: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The network's poses in the real camera's axes."""
        return network(self.inputs) @ self.rotation

    def targets(self, skeleton: Skeleton) -> np.ndarray:
        """What the network should give."""
        return (root_relative(self.poses.positions_for(skeleton)) @ self.rotation.swapaxes(1, 2)).astype(np.float32)


def make_examples(poses: PoseSet, frontend: Frontend, as_lifted: bool = False) -> Examples:
    """Normalise as the model was trained or, with `as_lifted`, as `lift` does. They differ for whole-image models."""
    if poses.keypoints_px is None:
        raise InputError(f"{poses.name} holds no 2D points (keypoints_px)")
    joints, found = frontend.joints(poses.keypoints_px, poses.layout, poses.scores)
    if as_lifted or frontend.normalisation.kind == "person" or poses.image_size is None:
        view = frontend.view(joints, found, poses.image_size, poses.focal_px, poses.side)
    else:
        view = _whole_image_view(joints, found, poses.image_size, poses.side, frontend.skeleton)
    if not view.valid.any():
        raise InputError(f"none of the {len(poses)} poses in {poses.name} has enough finite, distinct 2D points")
    return Examples(poses[view.valid], view.inputs[view.valid].astype(np.float32), view.rotation[view.valid])


def _whole_image_view(
    joints: np.ndarray, found: np.ndarray, image_size: np.ndarray, side: np.ndarray | None, skeleton: Skeleton
) -> View:
    inputs, rotation = whole_image(joints, image_size), np.tile(np.eye(3, dtype=np.float32), (len(joints), 1, 1))
    if skeleton.is_hand:
        left = left_hands(side, len(joints))
        inputs[left, :, 0] *= -1
        rotation[left, 0, 0] = -1
    return View(inputs, rotation, found.all(axis=1) & (np.ptp(joints, axis=1).max(axis=1) > 0))


def typical_radius(inputs: np.ndarray) -> float:
    """The median size of these poses, as `Normalisation.radius` measures it."""
    centred = inputs - inputs.mean(axis=1, keepdims=True)
    return float(np.median(np.sqrt(np.square(centred).sum(axis=2).mean(axis=1))))
