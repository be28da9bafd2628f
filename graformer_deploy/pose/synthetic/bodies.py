"""Bodies drawn from a mixture of Gaussians that was fitted to motion capture."""

import numpy as np

from graformer_deploy.pose.skeleton import BODY16, H36M17
from graformer_deploy.system.builtin import ASSETS

_LEG, _ARM = [0.10, 0.43, 0.44], [0.18, 0.29, 0.22]
_BONES_M = np.array([0, *_LEG, *_LEG, 0.26, 0.26, 0.10, 0.10, *_ARM, *_ARM])
_TOE_M, _HEEL_IN_SHINS = 0.17, 0.155  # from the ankle
_TOE_TO_HEEL_DEG = 115.0  # as seen from the ankle, round the sole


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


def with_feet(bodies: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Bodies in body16 order as body20, with feet that are about square to the shins and point about forward."""
    at = BODY16.joint_names.index
    left = _unit(bodies[:, at("left_hip")] - bodies[:, at("right_hip")])
    feet = []
    for side in ("right", "left"):
        knee, ankle = bodies[:, at(f"{side}_knee")], bodies[:, at(f"{side}_ankle")]
        toe = ankle + _TOE_M * _unit(np.cross(_unit(ankle - knee), left) + rng.normal(0, 0.25, ankle.shape))
        feet += [heel_of(knee, ankle, toe), toe]
    return np.concatenate([bodies, np.stack(feet, axis=1)], axis=1)


def heel_of(knee: np.ndarray, ankle: np.ndarray, toe: np.ndarray) -> np.ndarray:
    """Where the heel (N, 3) is, taking the foot to be rigid and in one plane with the shin."""
    forward, shin = _unit(toe - ankle), ankle - knee
    down = _unit(shin - forward * (shin * forward).sum(axis=1, keepdims=True))
    angle = np.radians(_TOE_TO_HEEL_DEG)
    heel_length = _HEEL_IN_SHINS * np.linalg.norm(shin, axis=1, keepdims=True)
    return ankle + heel_length * (forward * np.cos(angle) + down * np.sin(angle))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
