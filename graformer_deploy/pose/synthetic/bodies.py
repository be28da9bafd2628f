"""Bodies drawn from a mixture of Gaussians that was fitted to motion capture."""

import numpy as np

from graformer_deploy.pose.skeleton import H36M17
from graformer_deploy.system.builtin import ASSETS

_LEG, _ARM = [0.10, 0.43, 0.44], [0.18, 0.29, 0.22]
_BONES_M = np.array([0, *_LEG, *_LEG, 0.26, 0.26, 0.10, 0.10, *_ARM, *_ARM])


def generate_bodies(count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, 17, 3) in h36m17 order: z up, the left hip along x, the pelvis at the origin."""
    with np.load(ASSETS / "body_mixture.npz") as mixture:
        counts, means, axes = mixture["counts"], mixture["means"].astype(float), mixture["axes"].astype(np.float32)
    cluster = rng.choice(len(counts), count, p=counts / counts.sum())
    draws = rng.standard_normal((count, 1, axes.shape[1]), np.float32)
    rough = (means[cluster] + (draws @ axes[cluster])[:, 0]).reshape(count, H36M17.joints, 3)
    lengths = _BONES_M * rng.normal(1, 0.03, (count, 1))
    poses = np.zeros_like(rough)
    for joint, parent in H36M17.bones:  # a Gaussian stretches bones, so keep only their directions
        bone = rough[:, joint] - rough[:, parent]
        poses[:, joint] = poses[:, parent] + bone * (lengths[:, joint] / np.linalg.norm(bone, axis=1))[:, None]
    return poses
