"""How a set of people becomes a model's inputs and targets."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.pose.frontend import Frontend, left_hands
from graformer_deploy.pose.geometry import View, whole_image
from graformer_deploy.pose.metrics import root_relative
from graformer_deploy.pose.people import People
from graformer_deploy.pose.skeleton import BODY16, BODY20, Skeleton


@dataclass(frozen=True)
class Examples:
    """The usable poses of a set, ready for one model."""

    poses: People
    inputs: np.ndarray  # (N, J, 2)
    rotation: np.ndarray  # (N, 3, 3); see `View`

    def predict(self, network: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The network's poses in the real camera's axes."""
        return network(self.inputs) @ self.rotation

    def targets(self, skeleton: Skeleton) -> np.ndarray:
        """What the network should give, for the joints that have labels."""
        return (root_relative(labels_for(self.poses, skeleton)) @ self.rotation.swapaxes(1, 2)).astype(np.float32)


def labels_for(poses: People, skeleton: Skeleton) -> np.ndarray:
    """The true joints to score a model by: all of its own, or for `body20` the first 16 if the labels have no feet."""
    has_no_feet = poses.positions_m is not None and poses.positions_m.shape[1] < BODY20.joints
    return poses.positions_for(BODY16 if skeleton == BODY20 and has_no_feet else skeleton)


def make_examples(poses: People, frontend: Frontend, as_lifted: bool = False) -> Examples:
    """Normalise as the model was trained or, with `as_lifted`, as `lift` does. They differ for whole-image models."""
    if poses.keypoints_px is None:
        raise InputError(f"{poses.name} holds no 2D points (keypoints_px)")
    if as_lifted or frontend.normalisation.kind == "person" or poses.camera is None:
        view = frontend.view(frontend.batch(poses.keypoints_px, poses.layout, poses.scores, poses.camera, poses.side))
    else:
        joints, found = frontend.joints(poses.keypoints_px, poses.layout, poses.scores)
        view = _whole_image_view(joints, found, poses.camera.image_size, poses.side, frontend.skeleton)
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
