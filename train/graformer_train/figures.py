"""Pictures of a model and of its training."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from graformer_deploy.errors import InputError
from graformer_deploy.model.checkpoint import Checkpoint
from graformer_deploy.model.network import FeedForward, GraFormer
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.metrics import joint_errors_mm, root_relative
from graformer_deploy.pose.synthetic.scenes import synthetic_poses
from graformer_deploy.reports.plot import draw_bones, pose_axes
from graformer_train.data import examples_of
from graformer_train.datasets import read_dataset
from graformer_train.run_directory import read_log

_LINES, _ACROSS = 2, 4


def predictions(checkpoint: Checkpoint, dataset: str, path: Path | None) -> Figure:
    """Poses spread over the data, or synthetic ones if there is none, each in colour over its truth in grey."""
    network, skeleton = checkpoint.network, checkpoint.network.skeleton
    frontend = Frontend.of(skeleton, checkpoint.normalisation)
    count = _LINES * _ACROSS
    if path is None and dataset == "npz":
        examples = examples_of(synthetic_poses(skeleton, count), frontend)
    else:
        examples = examples_of(read_dataset(dataset, path, "test", skeleton), frontend)
    rows = np.unique(np.linspace(0, len(examples.inputs) - 1, count).astype(int))
    predicted = root_relative(network.run(examples.inputs[rows]) @ examples.rotation[rows])
    true = root_relative(examples.poses[rows].positions_for(skeleton))
    figure = Figure((3 * _ACROSS, 3 * _LINES))
    figure.suptitle(f"{examples.poses.name}: predictions over the truth (grey)", parse_math=False)
    grid = figure.add_gridspec(_LINES, _ACROSS, left=0.01, right=0.99, bottom=0.03)
    for n, error_mm in enumerate(joint_errors_mm(predicted, true).mean(axis=1)):
        axes = pose_axes(figure, grid[n], 0.9 * float(np.abs(true).max()))
        draw_bones(axes, true[n], skeleton, faint=True)
        draw_bones(axes, predicted[n], skeleton)
        axes.set_title(f"{error_mm:.0f} mm")
    return figure


def adjacency(network: GraFormer) -> Figure:
    mixings = (layer.mixing() for layer in network.layers if isinstance(layer, FeedForward))
    matrices = [mixing.detach().numpy() for mixing in mixings if mixing is not None]
    if not matrices:
        raise InputError(f"ablation {network.config.ablation} has no learned adjacency to draw")
    return _heat_maps({f"block {n}": matrix for n, matrix in enumerate(matrices, 1)}, network)


def basis(network: GraFormer) -> Figure:
    terms = network.input.basis().detach().numpy()
    names = ["own", "neighbours"] if network.config.convolution == "semantic" else [f"T{k}" for k in range(len(terms))]
    return _heat_maps(dict(zip(names, terms, strict=True)), network)


def _heat_maps(matrices: dict[str, np.ndarray], network: GraFormer) -> Figure:
    names = network.skeleton.joint_names
    limit = max(float(np.abs(matrix).max()) for matrix in matrices.values())
    figure = Figure((3.2 * len(matrices) + 1.6, 4), layout="constrained")
    panels = figure.subplots(1, len(matrices), sharey=True, squeeze=False)[0]
    for axes, (title, matrix) in zip(panels, matrices.items(), strict=True):
        image = axes.imshow(matrix, cmap="RdBu_r", vmin=-limit, vmax=limit)
        axes.set_title(title)
        axes.set_xticks(range(len(names)), names, rotation=90, fontsize=7, parse_math=False)
        axes.set_yticks(range(len(names)), names, fontsize=7, parse_math=False)
    figure.colorbar(image, ax=panels, shrink=0.7)
    return figure


def curves(run: Path) -> Figure:
    log = read_log(run)
    figure = Figure((9, 3.5), layout="constrained")
    loss, error = figure.subplots(1, 2)
    steps = [record.step for record in log]
    loss.plot(steps, np.array([record.loss for record in log], float), marker=".")
    loss.set(xlabel="step", ylabel="training loss", yscale="log")
    error.plot(steps, [record.val_mpjpe_mm for record in log], marker=".")
    error.set(xlabel="step", ylabel="validation MPJPE, mm")
    return figure
