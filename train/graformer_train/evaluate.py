"""Scores by action or scene, beside the paper's."""

from pathlib import Path

import numpy as np
import torch
from msgspec import Struct

from graformer_deploy.export.onnx import Graphs
from graformer_deploy.model.checkpoint import Checkpoint
from graformer_deploy.model.fold import fold
from graformer_deploy.pose.examples import Examples, make_examples
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.metrics import aligned_errors_mm, auc, joint_errors_mm, pck
from graformer_deploy.runtime.onnxruntime import OnnxRunner
from graformer_train.datasets import read_dataset
from graformer_train.paper import paper_figures

_WORTH_EXPORTING = 30_000  # poses, on a CPU


class Score(Struct):
    group: str
    poses: int
    mpjpe_mm: float
    p_mpjpe_mm: float
    pck: float
    auc: float
    paper: dict[str, float]


def held_out_examples(checkpoint: Checkpoint, dataset: str, path: Path | None, as_lifted: bool = False) -> Examples:
    skeleton = checkpoint.network.skeleton
    poses = read_dataset(dataset, path, "test", skeleton)
    poses.positions_for(skeleton)
    return make_examples(poses, Frontend.of(skeleton, checkpoint.normalisation), as_lifted)


def evaluate(checkpoint: Checkpoint, dataset: str, path: Path | None, as_lifted: bool = False) -> list[Score]:
    """A row for each group and then `all`, which for Human3.6M is the mean of the actions, as in the paper."""
    network, examples = checkpoint.network, held_out_examples(checkpoint, dataset, path, as_lifted)
    folded = fold(network)
    if torch.cuda.is_available() or len(examples.inputs) < _WORTH_EXPORTING:
        predicted = examples.predict(folded.to("cuda" if torch.cuda.is_available() else "cpu").run)
    else:
        predicted = examples.predict(OnnxRunner(Graphs(folded).of(folded).SerializeToString()).run)
    true = examples.poses.positions_for(network.skeleton)
    errors, aligned = joint_errors_mm(predicted, true), aligned_errors_mm(predicted, true)

    def figures(rows: np.ndarray | slice) -> list[float]:
        return [float(errors[rows].mean()), float(aligned[rows].mean()), pck(errors[rows]), auc(errors[rows])]

    groups = examples.poses.groups
    members = {} if groups is None else {str(name): groups == name for name in np.unique(groups)}
    table = [(name, int(rows.sum()), figures(rows)) for name, rows in members.items()]
    overall = (
        np.mean([row[2] for row in table], axis=0).tolist() if dataset.startswith("h36m") else figures(slice(None))
    )
    return [
        Score(name, count, mpjpe, p_mpjpe, correct, area, paper_figures(dataset, name, network.config))
        for name, count, (mpjpe, p_mpjpe, correct, area) in [*table, ("all", len(errors), overall)]
    ]
