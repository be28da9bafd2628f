"""Scores by action or scene, beside the paper's."""

from pathlib import Path
from typing import Literal

import numpy as np
import torch
from msgspec import Struct
from msgspec.structs import astuple

from graformer_deploy.errors import InputError
from graformer_deploy.export.onnx import network_graph
from graformer_deploy.formats.hints import Hints
from graformer_deploy.model.checkpoint import Checkpoint
from graformer_deploy.model.fold import fold
from graformer_deploy.model.network import GraFormer
from graformer_deploy.pose.examples import Examples, labels_for
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.metrics import LIMB_JOINTS, aligned_errors_mm, auc, joint_errors_mm, pck
from graformer_deploy.runtime.onnxruntime import OnnxRunner
from graformer_train import takes
from graformer_train.data import count_dropped, examples_of
from graformer_train.datasets import read_dataset
from graformer_train.paper import is_partial, paper_figures, scored_joints

_WORTH_EXPORTING = 30_000  # poses, on a CPU


class Score(Struct):
    group: str
    poses: int
    mpjpe_mm: float
    p_mpjpe_mm: float
    pck: float
    auc: float
    paper: dict[str, float]
    detector_mpjpe_mm: float | None = None
    """Of the detector's own 3D, where a real take has it."""


class Evaluation(Struct):
    results: list[Score]
    """A row for each group and then `all`, which for Human3.6M is the mean of the actions, as in the paper."""
    joints: list[str]
    """The joints that were scored."""
    dropped: int
    """Poses with too few 2D points to lift, which no score includes."""
    partial: bool
    """Whether these poses are not the paper's whole test set, so that its figures are left out."""
    protocol: Literal["lift", "whole-image", "real-takes"]
    """How the inputs were made. Real takes are lifted, and then scaled to fit each clip."""


def evaluate(
    checkpoint: Checkpoint, dataset: str, path: Path | None, as_lifted: bool = False, hints: Hints | None = None
) -> Evaluation:
    """Score a model on a data set's test split.

    Args:
        checkpoint: The model.
        dataset: The data set's name, or `npz` for a plain file or BVH.
        path: Its file or directory.
        as_lifted: Give a whole-image model `lift`'s normalisation in place of its own.
        hints: What a plain file does not say about its 2D points.
    """
    network, skeleton = checkpoint.network, checkpoint.network.skeleton
    if dataset == "npz" and path and (files := takes.files_in(path)):
        if hints not in (None, Hints()):
            raise InputError("real takes have their own layout and cameras; those flags are for plain files")
        return _evaluate_takes(checkpoint, files)
    poses = read_dataset(dataset, path, "test", skeleton, hints)
    examples = examples_of(poses, Frontend.of(skeleton, checkpoint.normalisation), as_lifted)
    predicted, true = _predict(network, examples), labels_for(examples.poses, skeleton)
    joints = [joint for joint in scored_joints(dataset, skeleton) if joint < true.shape[1]]
    errors = joint_errors_mm(predicted[:, : true.shape[1]], true)[:, joints]
    aligned = aligned_errors_mm(predicted[:, joints], true[:, joints])
    partial = is_partial(dataset, len(errors))

    def figures(rows: np.ndarray | slice) -> list[float]:
        return [float(errors[rows].mean()), float(aligned[rows].mean()), pck(errors[rows]), auc(errors[rows])]

    def score(group: str, count: int, measured: list[float]) -> Score:
        mpjpe_mm, p_mpjpe_mm, correct, area = measured
        paper = {} if partial else paper_figures(dataset, group, network.config)
        return Score(group, count, mpjpe_mm, p_mpjpe_mm, correct, area, paper)

    groups = examples.poses.groups
    members = {} if groups is None else {str(name): groups == name for name in np.unique(groups)}
    by_group = {name: figures(rows) for name, rows in members.items()}
    overall = np.mean(list(by_group.values()), axis=0).tolist() if dataset.startswith("h36m") else figures(slice(None))
    results = [score(name, int(rows.sum()), by_group[name]) for name, rows in members.items()]
    results.append(score("all", len(errors), overall))
    names = [skeleton.joint_names[joint] for joint in joints]
    whole_image = checkpoint.normalisation.kind == "image" and not as_lifted and poses.camera is not None
    return Evaluation(results, names, count_dropped(poses, examples), partial, "whole-image" if whole_image else "lift")


def _evaluate_takes(checkpoint: Checkpoint, files: list[Path]) -> Evaluation:
    """A row for each take, and `all` as their mean. Those whom the fit check would refuse are scored too."""
    frontend, network = Frontend.of(checkpoint.network.skeleton, checkpoint.normalisation), fold(checkpoint.network)

    def lift(clip: takes.Clip) -> np.ndarray:
        batch = frontend.batch(clip.keypoints_px, clip.layout, clip.scores, clip.camera)
        return frontend.lift(batch, network.run, max_misfit=np.inf).poses

    results, dropped = [], 0
    for name, clips in takes.read_takes(files).items():
        predicted, true = takes.scaled_take(clips, lift, frontend.skeleton)
        errors, whole = takes.errors_mm(predicted, true), np.isfinite(predicted + true).all(axis=(1, 2))
        lifted = int(np.isfinite(predicted[:, 0, 0]).sum())
        dropped += len(predicted) - lifted
        aligned = aligned_errors_mm(predicted[whole], true[whole])
        figures = float(errors.mean()), float(aligned.mean()), pck(errors), auc(errors)
        results.append(Score(name, lifted, *figures, {}, takes.detector_error_mm(clips)))
    mpjpe_mm, p_mpjpe_mm, correct, area = np.mean([astuple(score)[2:6] for score in results], axis=0).tolist()
    results.append(Score("all", sum(score.poses for score in results), mpjpe_mm, p_mpjpe_mm, correct, area, {}))
    return Evaluation(results, list(LIMB_JOINTS), dropped, False, "real-takes")


def _predict(network: GraFormer, examples: Examples) -> np.ndarray:
    folded = fold(network)
    if torch.cuda.is_available():
        return examples.predict(folded.to("cuda").run)
    if len(examples.inputs) < _WORTH_EXPORTING:
        return examples.predict(folded.run)
    return examples.predict(OnnxRunner(network_graph(folded).SerializeToString()).run)
