"""Pose errors. Poses are (N, J, 3) in metres with the root at joint 0; errors are (N, J) in millimetres."""

import numpy as np

PCK_THRESHOLD_MM = 150.0
LIMB_JOINTS = tuple(
    f"{side}_{part}" for part in ("hip", "knee", "ankle", "shoulder", "elbow", "wrist") for side in ("right", "left")
)
"""The joints that every detector has."""


def root_relative(poses: np.ndarray) -> np.ndarray:
    return poses - poses[:, :1]


def joint_errors_mm(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Distances once the roots are aligned. Their mean is MPJPE or, against the FP32 network, drift."""
    return 1000 * np.linalg.norm(root_relative(predicted.astype(np.float64) - true), axis=-1)


def aligned_errors_mm(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Distances after the best shift, rotation and scale of each pose. Their mean is P-MPJPE."""
    source, target = (poses - poses.mean(axis=1, keepdims=True, dtype=np.float64) for poses in (predicted, true))
    left, strengths, right = np.linalg.svd(source.swapaxes(1, 2) @ target)
    handedness = np.sign(np.linalg.det(left @ right))  # a mirror image is not a rotation
    left[:, :, -1] *= handedness[:, None]
    strengths[:, -1] *= handedness
    scale = strengths.sum(axis=1) / np.maximum(np.square(source).sum(axis=(1, 2)), 1e-30)
    return 1000 * np.linalg.norm(scale[:, None, None] * source @ left @ right - target, axis=-1)


def scaled_limbs(predicted: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One clip's `LIMB_JOINTS` (N, 12, 3), predicted and true, from midway between the hips.

    One view cannot give a person's size, so the predicted ones take the one scale that fits the clip best. NaN stays.
    """
    predicted, true = (limbs - limbs[:, :2].mean(axis=1, keepdims=True) for limbs in (predicted, true))
    both = np.isfinite(predicted + true)
    return predicted * (predicted * true)[both].sum() / np.square(predicted)[both].sum(), true


def pck(errors_mm: np.ndarray, threshold_mm: float = PCK_THRESHOLD_MM) -> float:
    """The percentage of joints nearer than the threshold."""
    return 100 * float(np.mean(errors_mm < threshold_mm))


def auc(errors_mm: np.ndarray) -> float:
    """The mean PCK at thresholds of 0, 5, ... 150 mm, as MPI-INF-3DHP defines it."""
    return float(np.mean([pck(errors_mm, threshold) for threshold in np.linspace(0, PCK_THRESHOLD_MM, 31)]))
