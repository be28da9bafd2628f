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
from graformer_deploy.pose.examples import Examples, labels_for, make_examples, typical_radius
from graformer_deploy.pose.frontend import Frontend, left_hands
from graformer_deploy.pose.geometry import Normalisation
from graformer_deploy.pose.metrics import joint_errors_mm
from graformer_deploy.pose.people import People
from graformer_deploy.pose.skeleton import Skeleton
from graformer_train.datasets import read_dataset
from graformer_train.loaders import Loader, PairLoader, ViewLoader, derive_seed
from graformer_train.recipes import Recipe

_VALIDATION_VIEWS = 2048
_MOST_VALIDATED = 10_000
_FEWEST_USABLE = 0.1  # of a set; a score on fewer says nothing about it
_RARE_SHARE = 0.01  # of training pairs: too few to learn from
_HEAD_AND_SHOULDERS = 4  # joints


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
        true = labels_for(self.validation.poses, network.skeleton)
        return float(joint_errors_mm(poses[:, : true.shape[1]], true).mean())

    def loader(self, recipe: Recipe, device: torch.device, rank: int, world: int) -> Loader:
        targets = torch.from_numpy(self.targets).to(device)
        if self.inputs is not None:
            inputs = torch.from_numpy(self.inputs).to(device)
            return PairLoader(inputs, targets, recipe.batch_size, recipe.seed, rank, world)
        skeleton, norm = self.frontend.skeleton, self.frontend.normalisation
        return ViewLoader(targets, skeleton, norm, recipe.batch_size, derive_seed(recipe.seed, rank))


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
    """`kind` is the recipe's normalisation.

    A checkpoint that is being fine-tuned keeps its own, which is `inherited`. A whole-image one is then trained on what
    `lift` gives it, unless the recipe is a whole-image one too.
    """
    is_motion = training.keypoints_px is None
    as_lifted = kind == "person" or (inherited is not None and inherited.kind == "person")
    if not as_lifted and (is_motion or training.camera is None):
        lacks = "2D points" if is_motion else "image size"
        raise InputError(f"{training.name} has no {lacks}, which whole-image training needs; use --recipe body")
    norm = inherited or _normalisation(training, skeleton, kind)
    frontend = Frontend.of(skeleton, norm)
    digest = _digest(training, validation)

    held_out = examples_of(validation, frontend, as_lifted)
    dropped = count_dropped(validation, held_out)
    if is_motion:
        return TrainingData(frontend, None, _motion(training, skeleton), held_out, digest, dropped)
    training.positions_for(skeleton)  # refuses a set that lacks any of the model's 3D joints
    examples = examples_of(training, frontend, as_lifted)
    dropped += count_dropped(training, examples)
    return TrainingData(frontend, examples.inputs, examples.targets(skeleton), held_out, digest, dropped)


def examples_of(poses: People, frontend: Frontend, as_lifted: bool = False) -> Examples:
    """Poses to score a model on: a set's own 2D points or, for motion alone, fixed random views of it."""
    labels_for(poses, frontend.skeleton)  # refuses a set that lacks the model's 3D joints
    if poses.keypoints_px is None:
        if not as_lifted and frontend.normalisation.kind != "person":
            raise InputError(f"{poses.name} has no 2D points, which a whole-image model needs; add --lift")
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
        return Normalisation(
            "person", radius=1.0, min_joint_share=_HEAD_AND_SHOULDERS / skeleton.joints, two_conventions=True
        )
    default = Normalisation("person", radius=1.0)
    sample = training[:: max(1, len(training) // 10_000)]
    if sample.keypoints_px is None:
        return default
    if kind == "person":  # it will know of missing joints only as far as these pairs have them
        _, found = Frontend.of(skeleton, default).joints(sample.keypoints_px, sample.layout, sample.scores)
        least_share = float(np.quantile(found.mean(axis=1), _RARE_SHARE, method="lower"))
        return msgspec.structs.replace(default, min_joint_share=max(default.min_joint_share, least_share))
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
    motion = torch.from_numpy(_motion(poses, frontend.skeleton))
    views = ViewLoader(motion, frontend.skeleton, frontend.normalisation, 1, 0).sample(_VALIDATION_VIEWS, 0)
    assert views.seen is not None
    accepted = views.take(views.seen.any(dim=1))
    if not len(accepted.inputs):
        raise InputError(f"in every pose of {poses.name}, all the joints are at one place")
    unturned = np.tile(np.eye(3, dtype=np.float32), (len(accepted.inputs), 1, 1))
    return Examples(People(poses.name, positions_m=accepted.targets.numpy()), accepted.inputs.numpy(), unturned)
