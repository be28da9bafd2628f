"""From a data set's poses to the batches and the validation examples of one run."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path

import msgspec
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
from graformer_deploy.pose.skeleton import Skeleton
from graformer_train.datasets import read_dataset
from graformer_train.feeds import Feed, MotionFeed, PairFeed, derive_seed
from graformer_train.recipes import Recipe

_VALIDATION_VIEWS = 2048
_MOST_VALIDATED = 10_000
_FEWEST_USABLE = 0.1  # of a set; a score on fewer says nothing about it
_HEAD_AND_SHOULDERS = 0.25  # of a body's joints


@dataclass(frozen=True)
class TrainingData:
    frontend: Frontend
    inputs: np.ndarray | None
    """None for motion alone, whose views are drawn afresh."""
    targets: np.ndarray
    validation: Examples
    digest: str
    """Of everything that was read, so that a run resumes only on the same data."""
    dropped: int
    """Training and validation poses with too few 2D points to use."""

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
    skeleton = recipe.make_skeleton(start)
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
    validation = validation[:: math.ceil(len(validation) / _MOST_VALIDATED)]
    return prepare(training, validation, skeleton, recipe.normalisation, start.normalisation if start else None)


def prepare(
    training: People, validation: People, skeleton: Skeleton, kind: str, inherited: Normalisation | None = None
) -> TrainingData:
    """`inherited` is the normalisation of a checkpoint that is being fine-tuned."""
    is_motion = training.keypoints_px is None
    if kind == "image" and (is_motion or training.camera is None):
        lacks = "2D points" if is_motion else "image size"
        raise InputError(f"{training.name} has no {lacks}, which whole-image training needs; use --recipe body")
    norm = inherited if inherited and inherited.kind == kind else _normalisation(training, skeleton, kind)
    frontend = Frontend.of(skeleton, norm)
    digest = _digest(training, validation)

    held_out = examples_of(validation, frontend)
    dropped = count_dropped(validation, held_out)
    if is_motion:
        return TrainingData(frontend, None, _motion(training, skeleton), held_out, digest, dropped)
    examples = examples_of(training, frontend)
    dropped += count_dropped(training, examples)
    return TrainingData(frontend, examples.inputs, examples.targets(skeleton), held_out, digest, dropped)


def examples_of(poses: People, frontend: Frontend, as_lifted: bool = False) -> Examples:
    """Poses to score a model on: a set's own 2D points or, for motion alone, fixed random views of it."""
    poses.positions_for(frontend.skeleton)  # refuses a set that lacks the model's 3D joints
    if poses.keypoints_px is None:
        return _fixed_views(poses, frontend)
    examples = make_examples(poses, frontend, as_lifted)
    if len(examples.poses) < _FEWEST_USABLE * len(poses):
        raise InputError(
            f"only {len(examples.poses):,} of the {len(poses):,} poses in {poses.name} have enough 2D points; "
            "check its scores and its layout"
        )
    return examples


def count_dropped(poses: People, examples: Examples) -> int:
    """How many of the poses had too few 2D points to be among their examples."""
    return 0 if poses.keypoints_px is None else len(poses) - len(examples.poses)


def _normalisation(training: People, skeleton: Skeleton, kind: str) -> Normalisation:
    if kind == "person" and training.keypoints_px is None and skeleton.has_body:  # it will be shown such people
        return Normalisation("person", radius=1.0, min_joint_share=_HEAD_AND_SHOULDERS)
    if kind == "person":
        return Normalisation("person", radius=1.0)
    sample = training[:: max(1, len(training) // 10_000)]
    inputs = make_examples(sample, Frontend.of(skeleton, Normalisation("image", 1.0))).inputs
    x, y = np.median(inputs.mean(axis=1), axis=0).tolist()
    return Normalisation("image", typical_radius(inputs), (x, y))


def _digest(*sets: People) -> str:
    digest = hashlib.sha256()
    for poses in sets:
        camera = poses.camera.arrays() if poses.camera else {}
        digest.update(msgspec.json.encode([poses.layout, len(poses), list(camera)]))
        for array in (poses.keypoints_px, poses.scores, poses.positions_m, poses.side, *camera.values()):
            digest.update(b"none" if array is None else array.tobytes())
    return digest.hexdigest()


def _motion(poses: People, skeleton: Skeleton) -> np.ndarray:
    positions = poses.positions_for(skeleton).astype(np.float32)
    if skeleton.has_body:
        rise = positions[:, skeleton.joint_names.index("thorax")] - positions[:, 0]
        x, y, z = np.median(rise, axis=0)
        if z <= max(abs(x), abs(y)):
            raise InputError(
                f"the people in {poses.name} are not upright along z; "
                "motion alone needs z to point up, and for BVH a bvh.toml can give `up`"
            )
    if skeleton.is_hand:
        positions[left_hands(poses.side, len(poses)), :, 0] *= -1
    return positions


def _fixed_views(poses: People, frontend: Frontend) -> Examples:
    """Views like the training ones, faults included, drawn once."""
    if frontend.normalisation.kind != "person":
        raise InputError(f"{poses.name} has no 2D points, which a whole-image model needs")
    motion = torch.from_numpy(_motion(poses, frontend.skeleton))
    views = MotionFeed(motion, frontend.skeleton, frontend.normalisation, 1, 0).sample(_VALIDATION_VIEWS, 0)
    assert views.seen is not None
    accepted = views.take(views.seen.any(dim=1))
    if not len(accepted.inputs):
        raise InputError(f"in every pose of {poses.name}, all the joints are at one place")
    unturned = np.tile(np.eye(3, dtype=np.float32), (len(accepted.inputs), 1, 1))
    return Examples(People(poses.name, positions_m=accepted.targets.numpy()), accepted.inputs.numpy(), unturned)
