"""From a data set's poses to the batches and the validation examples of one run."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from graformer_deploy.errors import InputError
from graformer_deploy.formats.pose_files import read_poses
from graformer_deploy.model.checkpoint import Checkpoint
from graformer_deploy.model.network import GraFormer
from graformer_deploy.pose.examples import Examples, make_examples, typical_radius
from graformer_deploy.pose.frontend import Frontend, left_hands
from graformer_deploy.pose.geometry import Normalisation
from graformer_deploy.pose.metrics import joint_errors_mm
from graformer_deploy.pose.people import People
from graformer_deploy.pose.skeleton import Skeleton, parse_skeleton
from graformer_train.datasets import read_dataset
from graformer_train.feeds import Feed, MotionFeed, PairFeed, derive_seed
from graformer_train.recipes import Recipe

_VALIDATION_VIEWS = 2048
_MOST_VALIDATED = 10_000


@dataclass(frozen=True)
class TrainingData:
    frontend: Frontend
    inputs: np.ndarray | None
    """None for motion alone, whose views are drawn afresh."""
    targets: np.ndarray
    validation: Examples

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.targets.tobytes()).hexdigest()

    def validation_mpjpe_mm(self, network: GraFormer) -> float:
        poses = self.validation.predict(network.eval().run)
        return float(joint_errors_mm(poses, self.validation.poses.positions_for(network.skeleton)).mean())

    def feed(self, recipe: Recipe, device: torch.device, rank: int, world: int) -> Feed:
        targets = torch.from_numpy(self.targets).to(device)
        if self.inputs is not None:
            inputs = torch.from_numpy(self.inputs).to(device)
            return PairFeed(inputs, targets, recipe.batch_size, recipe.seed, rank, world)
        skeleton, norm = self.frontend.skeleton, self.frontend.normalisation
        return MotionFeed(targets, skeleton, norm, recipe.batch_size, derive_seed(recipe.seed, rank))


def load_training_data(recipe: Recipe, path: Path | None, val: Path | None, start: Checkpoint | None) -> TrainingData:
    """Validation is `val`, or the data set's test split, or the last twentieth of a plain file."""
    skeleton = start.network.skeleton if start else parse_skeleton(recipe.skeleton)
    if recipe.dataset == "generated-hands" and path is not None:
        raise InputError(f"this recipe generates its hands; to train on {path}, add --dataset npz or another")
    training = read_dataset(recipe.dataset, path, "train", skeleton)
    if val is not None:
        validation = read_poses(val, skeleton)
    elif recipe.dataset != "npz":
        validation = read_dataset(recipe.dataset, path, "test", skeleton)
    elif len(training) < 2:
        raise InputError(f"{training.name} holds one pose; training and validation need at least two")
    else:
        held = max(1, len(training) // 20)
        training, validation = training[:-held], training[-held:]
    validation.positions_for(skeleton)
    validation = validation[:: -(-len(validation) // _MOST_VALIDATED)]
    return prepare(training, validation, skeleton, recipe.normalisation, start.normalisation if start else None)


def prepare(
    training: People, validation: People, skeleton: Skeleton, kind: str, inherited: Normalisation | None = None
) -> TrainingData:
    """`inherited` is the normalisation of a checkpoint that is being fine-tuned."""
    motion = training.keypoints_px is None
    if kind == "image" and (motion or training.camera is None):
        lacks = "2D points" if motion else "image size"
        raise InputError(f"{training.name} has no {lacks}, which whole-image training needs; use --recipe body")
    if inherited is not None and inherited.kind == kind:
        frontend = Frontend.of(skeleton, inherited)
    elif kind == "person":
        frontend = Frontend.of(skeleton, Normalisation("person", radius=1.0))
    else:
        sample = training[:: max(1, len(training) // 10_000)]
        inputs = make_examples(sample, Frontend.of(skeleton, Normalisation("image", 1.0))).inputs
        x, y = np.median(inputs.mean(axis=1), axis=0).tolist()
        frontend = Frontend.of(skeleton, Normalisation("image", typical_radius(inputs), (x, y)))

    held_out = (_fixed_views if validation.keypoints_px is None else make_examples)(validation, frontend)
    if motion:
        return TrainingData(frontend, None, _motion(training, skeleton), held_out)
    examples = make_examples(training, frontend)
    return TrainingData(frontend, examples.inputs, examples.targets(skeleton), held_out)


def _motion(poses: People, skeleton: Skeleton) -> np.ndarray:
    positions = poses.positions_for(skeleton).astype(np.float32)
    if skeleton.is_body:
        rise = positions[:, skeleton.joint_names.index("thorax")] - positions[:, 0]
        if np.median(rise[:, 2]) <= np.abs(np.median(rise[:, :2], axis=0)).max():
            raise InputError(f"the people in {poses.name} are not upright along z; motion alone needs z to point up")
    if skeleton.is_hand:
        positions[left_hands(poses.side, len(poses)), :, 0] *= -1
    return positions


def _fixed_views(poses: People, frontend: Frontend) -> Examples:
    """Validation for motion alone: views like the training ones, faults included, drawn once."""
    if frontend.normalisation.kind != "person":
        raise InputError(f"{poses.name} has no 2D points, which a whole-image model needs")
    motion = torch.from_numpy(_motion(poses, frontend.skeleton))
    inputs, targets = MotionFeed(motion, frontend.skeleton, frontend.normalisation, 1, 0).sample(_VALIDATION_VIEWS, 0)
    unturned = np.tile(np.eye(3, dtype=np.float32), (_VALIDATION_VIEWS, 1, 1))
    return Examples(People(poses.name, positions_m=targets.numpy()), inputs.numpy(), unturned)
