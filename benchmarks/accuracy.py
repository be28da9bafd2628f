"""The figures on the model cards, all through `Lifter.lift`.

python benchmarks/accuracy.py body body_val.npz
python benchmarks/accuracy.py hand hands.npz
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from graformer_deploy import Lifter
from graformer_deploy.pose.metrics import joint_errors_mm, root_relative
from graformer_deploy.pose.people import People
from graformer_deploy.pose.synthetic.rotations import any_rotation
from graformer_deploy.pose.synthetic.scenes import project

Case = tuple[str, np.ndarray, dict]  # its name, the true 3D joints, and the arguments of `lift`
_LIMB_JOINTS = np.array([2, 3, 5, 6, 12, 13, 15, 16])  # knees, ankles, elbows and wrists in h36m17


def body_cases(data: dict, rng: np.random.Generator) -> Iterator[Case]:
    true, count = data["positions_m"], len(data["positions_m"])
    as_filmed = {"pixels": data["keypoints_px"], "layout": "h36m17", "image_size": data["image_size"]}
    known = as_filmed | {"focal_px": data["focal_px"]}
    yield "as filmed", true, known
    yield "as filmed, no focal length", true, as_filmed

    for name, size in (("1920x1080", (1920, 1080)), ("portrait", (1080, 1920))):
        focal, distance = rng.uniform(600, 2500, (count, 1)), rng.uniform(2.5, 10, (count, 1))
        across = rng.uniform(-0.35, 0.35, (count, 2)) * size / focal  # the root is in the middle 70% of the frame
        moved = root_relative(true) + (np.column_stack([across, np.ones(count)]) * distance)[:, None]
        seen = {"pixels": project(moved, size, focal[..., None]), "layout": "h36m17", "image_size": size}
        yield name, moved, seen | {"focal_px": focal[:, 0]}
        yield f"{name}, no focal length", moved, seen

    noisy = data["keypoints_px"] + rng.normal(0, 5, (count, 17, 2))
    yield "5 px of noise", true, known | {"pixels": noisy.copy()}
    noisy[np.arange(count)[:, None], _LIMB_JOINTS[rng.random((count, 8)).argsort(axis=1)[:, :2]]] = np.nan
    yield "5 px of noise, two limb joints missing", true, known | {"pixels": noisy}


def hand_cases(data: dict, rng: np.random.Generator) -> Iterator[Case]:
    """Each hand from eight directions, drawn evenly, 0.3 to 1 m away."""
    poses, sides = root_relative(data["positions_m"]).repeat(8, axis=0), data["side"].repeat(8)
    count, size, focal = len(poses), (1280, 720), 900.0
    place = np.column_stack([rng.uniform(-0.25, 0.25, (count, 2)), np.ones(count)]) * rng.uniform(0.3, 1, (count, 1))
    true = poses @ any_rotation(count, rng) + place[:, None]
    seen = {"pixels": project(true, size, focal), "layout": "hand21", "image_size": size, "side": sides}
    yield "any direction", true, seen | {"focal_px": focal}
    yield "any direction, no focal length", true, seen


def mpjpe_by_case(lifter: Lifter, path: Path) -> dict[str, float]:
    skeleton = lifter.frontend.skeleton
    cases = (hand_cases if skeleton.is_hand else body_cases)(dict(np.load(path)), np.random.default_rng(0))
    return {
        name: float(joint_errors_mm(lifter.lift(**seen), People(name, positions_m=true).positions_for(skeleton)).mean())
        for name, true, seen in cases
    }


if __name__ == "__main__":
    for case, mpjpe_mm in mpjpe_by_case(Lifter.load(sys.argv[1]), Path(sys.argv[2])).items():
        print(f"{mpjpe_mm:5.1f} mm  {case}")
