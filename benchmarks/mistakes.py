"""What the mistakes that points cannot show cost: the joints' mean distance from those of the right input.

python benchmarks/mistakes.py [BODY_MODEL] [HAND_MODEL]
"""

import sys
from pathlib import Path

import numpy as np

from graformer_deploy import Lifter
from graformer_deploy.pose.metrics import joint_errors_mm

ROOT = Path(__file__).parent.parent


def main(body: str = "body", hand: str = "hand") -> None:
    clip, lifter = np.load(ROOT / "examples" / "balance.npz"), Lifter.load(body, threads=1)
    pixels, size = clip["keypoints_px"], clip["image_size"]

    def lift(points: np.ndarray, image_size: np.ndarray = size) -> np.ndarray:
        return lifter.lift(points, "mediapipe33", image_size, clip["scores"], max_misfit=np.inf)

    square = size.max()
    mistakes = {
        "letterboxed": lift((pixels + (square - size) / 2) / square * size),
        "stretched": lift(pixels / size * 640, np.array([640, 640])),
        "pixels with width and height exchanged": lift(pixels, size[::-1]),
        "mirrored": lift(pixels * [-1, 1] + [size[0], 0]) * [-1, 1, 1],
    }
    for name, poses in mistakes.items():
        print(f"{name:40} {np.nanmean(joint_errors_mm(poses, lift(pixels))):4.0f} mm")

    fractions = np.loadtxt(ROOT / "tests/data/cases/selfie_hand.csv", delimiter=",", skiprows=1, usecols=(3, 4))
    lifter, hands = Lifter.load(hand, threads=1), 1000 * fractions.reshape(-1, 21, 2)
    left, right = (
        lifter.lift(hands, "hand21", (1000, 1000), side=side, max_misfit=np.inf) for side in ("left", "right")
    )
    print(f"{'the wrong hand':40} {np.nanmean(joint_errors_mm(right, left)):4.0f} mm")


if __name__ == "__main__":
    main(*sys.argv[1:])
