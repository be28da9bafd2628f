"""The figures of the GraFormer paper (Zhao, Wang and Tian, CVPR 2022), by data set and model."""

from graformer_deploy.bundle.config import ModelConfig
from graformer_deploy.pose.skeleton import Skeleton

# By width, then by Chebyshev order or `semantic`.
_H36M_CONVOLUTIONS = {
    64: {1: 39.04, 2: 36.19, 3: 39.31, "semantic": 38.53},
    96: {1: 37.77, 2: 35.17, 3: 38.13, "semantic": 38.56},
}
_ABLATIONS = {
    "h36m": {"T": 51.76, "C": 47.81, "M": 42.19, "AT": 37.78, "AM": 42.44},
    "obman": {"T": 15.54, "C": 8.51, "M": 5.02, "AT": 7.29, "AM": 3.46, "none": 3.29},
    "fhad": {"T": 20.14, "C": 16.30, "M": 13.52, "AT": 14.39, "AM": 13.49, "none": 11.68},
}
_SEMANTIC_HANDS = {"obman": 1.71, "fhad": 10.42}
_3DHP: dict[str, dict[str, float]] = {
    "green screen": {"pck": 80.1},
    "studio": {"pck": 77.9},
    "outdoor": {"pck": 74.1},
    "all": {"pck": 79.0, "auc": 43.8},
}
# Poses in each test set. Copies differ a little: 3DHP's has 2,929 or, since its labels were revised, 2,875.
_TEST_POSES = {"h36m": 543_344, "h36m-cpn": 543_344, "3dhp": 2_900, "obman": 6_285, "fhad": 10_482}
_UNSCORED_IN_3DHP = ("pelvis", "spine", "neck_nose")


def scored_joints(dataset: str, skeleton: Skeleton) -> list[int]:
    """MPI-INF-3DHP's protocol scores 14 joints, and the others score all."""
    unscored = _UNSCORED_IN_3DHP if dataset == "3dhp" else ()
    return [joint for joint, name in enumerate(skeleton.joint_names) if name not in unscored]


def is_partial(dataset: str, poses: int) -> bool:
    """Whether so many poses cannot be the test set that the paper's figures are for."""
    return dataset in _TEST_POSES and abs(poses / _TEST_POSES[dataset] - 1) > 0.015


def paper_figures(dataset: str, group: str, config: ModelConfig) -> dict[str, float]:
    """What the paper reports for a model of this shape; nothing if it has no such model."""
    if dataset == "3dhp":
        return _3DHP.get(group, {})
    mpjpe_mm = _mpjpe_mm(dataset, config) if group == "all" else None
    return {} if mpjpe_mm is None else {"mpjpe_mm": mpjpe_mm}


def _mpjpe_mm(dataset: str, config: ModelConfig) -> float | None:
    size = (config.blocks, config.width)
    whole = config.ablation == "none"
    convolution = "semantic" if config.convolution == "semantic" else config.order
    if dataset == "h36m-cpn":
        return 51.8 if whole and (size, convolution) == ((6, 128), 2) else None
    if dataset == "h36m" and whole:
        if (size, convolution) == ((2, 64), 2):
            return 38.9
        return _H36M_CONVOLUTIONS.get(config.width, {}).get(convolution) if config.blocks == 5 else None
    if size != (5, 96):
        return None
    if convolution == "semantic" and whole:
        return _SEMANTIC_HANDS.get(dataset)
    return _ABLATIONS.get(dataset, {}).get(config.ablation) if convolution == 2 else None
