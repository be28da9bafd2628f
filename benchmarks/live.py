"""A live frame's latency over the bare network's, on one thread, with real people's points.

python benchmarks/live.py [MODEL]
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from graformer_deploy import Camera, Lifter, Pipeline

CLIP = Path(__file__).parent.parent / "examples" / "balance.npz"
COCO_IN_MEDIAPIPE = [0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28]
CAMERA = Camera((3840, 2160), 3000)
FRAMES = 2000


def scene(people: int) -> np.ndarray:
    """(FRAMES, people, 17, 3): the clip played to and fro, by people who stand in rows of eight, in changing order."""
    clip = np.load(CLIP)
    rows = np.dstack([clip["keypoints_px"] / 2, clip["scores"]])[:, COCO_IN_MEDIAPIPE]
    rows, person = np.concatenate([rows, rows[::-1]]), np.arange(people)
    frames = rows[(np.arange(FRAMES)[:, None] + 13 * person) % len(rows)]
    frames[..., :2] += np.column_stack([400 * (person % 8), 500 * (person // 8)])[:, None]
    rng = np.random.default_rng(0)
    return np.array([rng.permutation(frame) for frame in frames], np.float32)


def latencies_us(lifter: Lifter, frames: np.ndarray) -> dict[str, float]:
    """The median of each call. They take turns, so that a busy machine slows all alike."""
    inputs = lifter.frontend.view(lifter.frontend.batch(frames[0], "coco17", camera=CAMERA)).inputs.astype(np.float32)
    pipeline = Pipeline(lifter, "coco17", CAMERA)
    calls: dict[str, Callable[[int, np.ndarray], object]] = {
        "Lifter.run": lambda number, frame: lifter.run(inputs),
        "Lifter.lift": lambda number, frame: lifter.lift(frame, "coco17", camera=CAMERA),
        "Pipeline.update": lambda number, frame: pipeline.update(frame, number / 30),
    }
    times_ns: dict[str, list[int]] = {name: [] for name in calls}
    for number, frame in enumerate(frames):
        for name, call in calls.items():
            began = time.perf_counter_ns()
            call(number, frame)
            times_ns[name].append(time.perf_counter_ns() - began)
    return {name: float(np.median(times)) / 1000 for name, times in times_ns.items()}


def main(model: str = "body") -> None:
    lifter = Lifter.load(model, threads=1)
    print(lifter.description)
    for people in (1, 4, 16):
        latencies = latencies_us(lifter, scene(people))
        for name, latency_us in latencies.items():
            print(f"{people:3} people  {name:16} {latency_us:8.1f} us  {latency_us / latencies['Lifter.run']:5.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
