"""What to do with a detector's weak points: drop them, use them all, or `lift`'s default.

python benchmarks/scores.py DATA [MODEL]

DATA holds body_val.npz, whose people get weak limb joints of known truth, and clips/ of a real detector's output.
"""

import sys
from pathlib import Path

import numpy as np

from graformer_deploy import Camera, Lifter
from graformer_deploy.pose.metrics import joint_errors_mm, root_relative

RULES = {"cut at 0.3": 0.3, "default": None, "use all": 0.0}
LIMB_JOINTS = [2, 3, 5, 6, 11, 12, 14, 15]
JUMP_M = 0.15


def simulated_rows(lifter: Lifter, data: Path) -> dict[str, list[str]]:
    """The mean error in mm, and the share of people lost, with two limb joints scored from 0 to 0.3."""
    people, rng = np.load(data / "body_val.npz"), np.random.default_rng(0)
    pixels, true = (np.delete(people[key][::4], 9, axis=1) for key in ("keypoints_px", "positions_m"))
    camera = Camera.from_arrays(people, len(people["keypoints_px"]))
    assert camera is not None
    weak = np.zeros(pixels.shape[:2], bool)
    weak[:, LIMB_JOINTS] = rng.permuted(np.tile(np.arange(len(LIMB_JOINTS)) < 2, (len(pixels), 1)), axis=1)
    scores = np.where(weak, rng.uniform(0, 0.3, weak.shape), 0.9)
    low, high = pixels.min(axis=1, keepdims=True), pixels.max(axis=1, keepdims=True)
    guesses = {
        "10 px off": pixels + rng.normal(0, 10, pixels.shape),
        "30 px off": pixels + rng.normal(0, 30, pixels.shape),
        "anywhere in the person's box": rng.uniform(low, high, pixels.shape),
        "anywhere in the frame": rng.uniform(0, 1000, pixels.shape),
    }

    def cell(detected: np.ndarray, min_score: float | None) -> str:
        lifts = lifter.lift_in_full(detected, "body16", scores=scores, camera=camera[::4], min_score=min_score)
        error_mm = joint_errors_mm(lifts.poses, root_relative(true))[lifts.valid].mean()
        return f"{error_mm:.0f} mm, {1 - lifts.valid.mean():.0%} lost"

    detections = {name: np.where(weak[..., None], guess, pixels) for name, guess in guesses.items()}
    return {name: [cell(detected, rule) for rule in RULES.values()] for name, detected in detections.items()}


def jumps(lifter: Lifter, path: Path, min_score: float | None) -> str:
    """The frames in which some joint moves too far."""
    clip = np.load(path)
    poses = lifter.lift(clip["keypoints_px"], "mediapipe33", clip["image_size"], clip["scores"], min_score=min_score)
    return f"{(np.linalg.norm(np.diff(poses, axis=0), axis=-1).max(axis=1) > JUMP_M).sum()} jumps"


def main(data: str, model: str = "body") -> None:
    lifter = Lifter.load(model)
    rows = {"Weak points": list(RULES), "---": ["---"] * len(RULES)} | simulated_rows(lifter, Path(data))
    for path in sorted(Path(data, "clips").glob("*.npz")):
        rows[path.name] = [jumps(lifter, path, rule) for rule in RULES.values()]
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
