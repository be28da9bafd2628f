"""Fit the mixture of Gaussians that generates synthetic bodies.

python -m graformer_train.pose_mixture MOTION.npz graformer_deploy/assets/body_mixture.npz
"""

import sys
from pathlib import Path

import numpy as np
import torch

from graformer_deploy.pose.skeleton import H36M17
from graformer_train.draws import Draws
from graformer_train.loaders import PoseSampler

_CLUSTERS, _RANK, _POSES, _ROUNDS = 96, 12, 100_000, 20


def fit_mixture(motion: np.ndarray) -> dict[str, np.ndarray]:
    """Each cluster's share, mean and main axes, for h36m17 poses turned so that the left hip points along x."""
    poses = PoseSampler(torch.from_numpy(motion), H36M17).draw(Draws(_POSES, 0, torch.device("cpu")))
    ground = torch.view_as_complex(poses[..., :2].contiguous())
    poses[..., :2] = torch.view_as_real(ground * (ground[:, 4] - ground[:, 1]).sgn().conj()[:, None])
    rows = poses.flatten(1)
    means = rows[:_CLUSTERS]
    for _ in range(_ROUNDS):
        nearest = torch.cdist(rows, means).argmin(dim=1)
        clusters = [rows[nearest == n] for n in nearest.unique()]
        means = torch.stack([cluster.mean(dim=0) for cluster in clusters])
    spreads = [torch.linalg.eigh(cluster.T.cov()) for cluster in clusters]
    axes = torch.stack([(vectors * values.clamp(min=0).sqrt()).T[-_RANK:] for values, vectors in spreads])
    counts = np.array([len(cluster) for cluster in clusters])
    return {"counts": counts, "means": means.half().numpy(), "axes": axes.half().numpy()}


if __name__ == "__main__":
    mixture: dict = fit_mixture(np.load(sys.argv[1])["positions_m"])
    np.savez_compressed(Path(sys.argv[2]), **mixture)
