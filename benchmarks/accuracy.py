"""The figures on the model cards, all through `Lifter`.

python benchmarks/accuracy.py body real body_val.npz clips/lab_camera*.npz clips/golf.npz
python benchmarks/accuracy.py hand hands.npz

Errors are over every person, those whom the fit check would refuse too, so that refusing cannot flatter a model.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from graformer_train import takes

from graformer_deploy import Camera, Lifter
from graformer_deploy.motion.vectors import angle_between
from graformer_deploy.pose.examples import labels_for
from graformer_deploy.pose.geometry import MAX_MISFIT
from graformer_deploy.pose.metrics import aligned_errors_mm, joint_errors_mm, root_relative
from graformer_deploy.pose.people import People
from graformer_deploy.pose.skeleton import BODY16, Skeleton
from graformer_deploy.pose.synthetic.filming import project
from graformer_deploy.pose.synthetic.rotations import any_rotation

# In h36m17 order.
_LIMB_JOINTS = np.array([2, 3, 5, 6, 12, 13, 15, 16])
_BELOW_THE_WAIST = [0, 1, 2, 3, 4, 5, 6]
_BELOW_THE_CHEST = [*_BELOW_THE_WAIST, 7, 13, 16]
_CHEST_UP = ("thorax", "head", "left_shoulder", "left_elbow", "right_shoulder", "right_elbow")
# In hand21 order: the ring and little fingers beyond their knuckles.
_TWO_FINGERS = [14, 15, 16, 18, 19, 20]
# In body16 order: the right and the left.
_HIPS, _KNEES, _ANKLES, _WRISTS = [1, 4], [2, 5], [3, 6], [15, 12]
_APART_M = 0.25


class Case(NamedTuple):
    name: str
    true: np.ndarray | None
    arguments: dict
    """Of `lift`."""
    scored: tuple[str, ...] = ()
    """The joints to score, from the first of them. By default all, from the root."""


class Result(NamedTuple):
    lifted: float
    """The share of people who pass the fit check."""
    mpjpe_mm: float = np.nan
    p_mpjpe_mm: float = np.nan
    guessed_bones: float = np.nan
    """The length of the bones that end at a joint that was not seen, as a share of their true length."""
    knee_error_deg: float = np.nan
    wrists_apart: float = np.nan
    """The share of people whose wrists are more than 25 cm apart."""


def body_cases(data: dict, rng: np.random.Generator) -> Iterator[Case]:
    true, exact = data["positions_m"], data["keypoints_px"]
    count = len(true)
    as_filmed = {"pixels": exact, "layout": "h36m17", "image_size": data["image_size"]}
    known = as_filmed | {"focal_px": data["focal_px"]}
    yield Case("as filmed", true, known)
    yield Case("as filmed, no focal length", true, as_filmed)

    for name, size in (("1920x1080", (1920, 1080)), ("portrait", (1080, 1920))):
        focal = rng.uniform(600, 2500, (count, 1))
        distance = rng.uniform(2.5, 10, (count, 1))
        across = rng.uniform(-0.35, 0.35, (count, 2)) * size / focal  # the root is in the middle 70% of the frame
        moved = root_relative(true) + (np.column_stack([across, np.ones(count)]) * distance)[:, None]
        seen = {"pixels": project(moved, size, focal[..., None]), "layout": "h36m17", "image_size": size}
        yield Case(name, moved, seen | {"focal_px": focal[:, 0]})
        yield Case(f"{name}, no focal length", moved, seen)

    noisy = exact + rng.normal(0, 5, exact.shape)
    yield Case("5 px of noise", true, known | {"pixels": noisy.copy()})
    two_each = _LIMB_JOINTS[rng.random((count, 8)).argsort(axis=1)[:, :2]]
    noisy[np.arange(count)[:, None], two_each] = np.nan
    yield Case("5 px of noise, two limb joints missing", true, known | {"pixels": noisy})
    yield Case("waist up", true, known | {"pixels": _without(exact, _BELOW_THE_WAIST)})
    yield Case("head, shoulders and elbows", true, known | {"pixels": _without(exact, _BELOW_THE_CHEST)}, _CHEST_UP)


def hand_cases(data: dict, rng: np.random.Generator) -> Iterator[Case]:
    """Each hand from eight directions, drawn evenly, 0.3 to 1 m away."""
    poses = root_relative(data["positions_m"]).repeat(8, axis=0)
    count, size, focal = len(poses), (1280, 720), 900.0
    place = np.column_stack([rng.uniform(-0.25, 0.25, (count, 2)), np.ones(count)]) * rng.uniform(0.3, 1, (count, 1))
    true = poses @ any_rotation(count, rng) + place[:, None]
    exact = project(true, size, focal)
    seen = {"pixels": exact, "layout": "hand21", "image_size": size, "side": data["side"].repeat(8)}
    known = seen | {"focal_px": focal}
    yield Case("any direction", true, known)
    yield Case("any direction, no focal length", true, seen)
    yield Case("3 px of noise", true, known | {"pixels": exact + rng.normal(0, 3, exact.shape)})
    yield Case("two fingers hidden", true, known | {"pixels": _without(exact, _TWO_FINGERS)})


def clip_case(name: str, data: dict) -> Case:
    """A detector's output on real video. Where several cameras filmed it, the truth is triangulated from them."""
    arguments = {"pixels": data["keypoints_px"], "layout": str(data["layout"]), "scores": data["scores"]}
    if "triangulated_m" not in data:
        return Case(name, None, arguments | {"image_size": data["image_size"]})
    camera = Camera.from_opencv(data["camera_matrix"], image_size=data["image_size"])
    return Case(name, data["triangulated_m"], arguments | {"camera": camera})


def score(lifter: Lifter, case: Case) -> Result:
    skeleton = lifter.frontend.skeleton
    lifts = lifter.lift_in_full(**case.arguments, max_misfit=np.inf)
    lifted = float(np.mean(lifts.misfit <= MAX_MISFIT))
    poses, seen = lifts.poses[lifts.valid], lifts.seen[lifts.valid]
    if case.true is None:
        gaps_m = np.linalg.norm(np.diff(poses[:, _WRISTS], axis=1), axis=2)
        return Result(lifted, wrists_apart=float(np.mean(gaps_m > _APART_M)))
    true = labels_for(People(case.name, positions_m=case.true[lifts.valid]), skeleton)
    if true.shape[1] < skeleton.joints:  # the truth has no feet
        skeleton = BODY16
    scored = [skeleton.joint_names.index(name) for name in case.scored or skeleton.joint_names]
    guessed = ~seen[:, [joint for joint, _ in skeleton.bones]]
    lengths, true_lengths = (_bone_lengths(joints, skeleton)[guessed] for joints in (poses, true))
    return Result(
        lifted,
        float(joint_errors_mm(poses[:, scored], true[:, scored]).mean()),
        float(aligned_errors_mm(poses[:, scored], true[:, scored]).mean()),
        float(lengths.sum() / true_lengths.sum()) if guessed.any() else np.nan,
        float(np.abs(_knees_deg(poses) - _knees_deg(true)).mean()) if skeleton.has_body else np.nan,
    )


def take_errors_mm(lifter: Lifter, folder: Path, min_score: float | None = None) -> dict[str, float]:
    """The error on each real take, as `gfdeploy eval` scores it."""

    def lift(clip: takes.Clip) -> np.ndarray:
        points = clip.keypoints_px, clip.layout
        return lifter.lift(*points, scores=clip.scores, camera=clip.camera, min_score=min_score, max_misfit=np.inf)

    return {
        name: float(takes.errors_mm(*takes.scaled_take(clips, lift, lifter.frontend.skeleton)).mean())
        for name, clips in takes.read_takes(takes.files_in(folder)).items()
    }


def results_by_case(lifter: Lifter, path: Path) -> dict[str, Result]:
    data = dict(np.load(path))
    if "positions_m" not in data:
        return {path.stem: score(lifter, clip_case(path.stem, data))}
    cases = hand_cases if lifter.frontend.skeleton.is_hand else body_cases
    return {case.name: score(lifter, case) for case in cases(data, np.random.default_rng(0))}


def depth_shift_mm(lifter: Lifter, data: dict) -> float:
    """How far a joint's depth moves, on average, when every point gets 1 px of noise."""
    rng = np.random.default_rng(0)
    arguments = next(body_cases(data, rng)).arguments | {"max_misfit": np.inf}
    nudged = arguments | {"pixels": arguments["pixels"] + rng.normal(0, 1, arguments["pixels"].shape)}
    return 1000 * float(np.abs(lifter.lift(**nudged) - lifter.lift(**arguments))[..., 2].mean())


def _without(pixels: np.ndarray, joints: list[int]) -> np.ndarray:
    return np.where(np.isin(np.arange(pixels.shape[1]), joints)[:, None], np.nan, pixels)


def _knees_deg(poses: np.ndarray) -> np.ndarray:
    thighs, shins = poses[:, _KNEES] - poses[:, _HIPS], poses[:, _ANKLES] - poses[:, _KNEES]
    return np.degrees(angle_between(thighs.T, shins.T))


def _bone_lengths(poses: np.ndarray, skeleton: Skeleton) -> np.ndarray:
    joints, parents = np.transpose(skeleton.bones)
    return np.linalg.norm(poses[:, joints] - poses[:, parents], axis=2)


def print_takes(lifter: Lifter, folder: Path) -> None:
    errors_mm = take_errors_mm(lifter, folder)
    for name, clips in takes.read_takes(takes.files_in(folder)).items():
        own_mm = takes.detector_error_mm(clips)
        print(f"{errors_mm[name]:8.1f}  {name}" + (f"; the detector's own 3D: {own_mm:.1f}" if own_mm else ""))
    print(f"{np.mean(list(errors_mm.values())):8.1f}  the mean of the takes")


def main(model: str, *files: str) -> None:
    lifter = Lifter.load(model)
    print("MPJPE mm  P-MPJPE mm  lifted  guessed bones  knee, degrees  wrists apart")
    for path in map(Path, files):
        if takes.files_in(path):
            print_takes(lifter, path)
            continue
        for name, (lifted, mpjpe_mm, p_mpjpe_mm, bones, knee_deg, apart) in results_by_case(lifter, path).items():
            cells = (
                f"{mpjpe_mm:8.1f}  {p_mpjpe_mm:10.1f}  {lifted:6.1%}  {bones:13.2f}  {knee_deg:13.1f}  {apart:12.2f}"
            )
            print(f"{cells.replace('nan', '  -')}  {name}")
        data = dict(np.load(path))
        if {"keypoints_px", "positions_m"} <= set(data):
            print(f"1 px of noise moves a joint's depth by {depth_shift_mm(lifter, data):.1f} mm")


if __name__ == "__main__":
    main(*sys.argv[1:])
