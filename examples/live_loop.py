"""Detector arrays in, smoothed 3D poses out, one frame at a time. Run it as it is to see the shapes."""

from collections.abc import Iterable, Iterator

import numpy as np

from graformer_deploy import Camera, Lifter, Pipeline

CAMERA, FPS = Camera((1920, 1080)), 30


def lift_live(frames: Iterable[np.ndarray]) -> Iterator[dict[int, np.ndarray]]:
    """For each frame's (people, 17, 3) of x, y and score in COCO's order, each person's pose (16, 3) by track id."""
    pipeline = Pipeline(Lifter.load("body"), "coco17", CAMERA)
    for number, points in enumerate(frames):
        people = pipeline.update(points, time_s=number / FPS)
        yield dict(zip(people.tracks[people.valid].tolist(), people.poses[people.valid], strict=True))


def pretend_detector(frames: int) -> Iterator[np.ndarray]:
    """Two people standing still, with a detector's jitter. Put your own detector here."""
    x = [0, 12, -12, 30, -30, 75, -75, 105, -105, 110, -90, 45, -45, 52, -52, 55, -55]
    y = [250, 238, 238, 246, 246, 335, 335, 450, 450, 555, 540, 545, 545, 725, 725, 900, 900]
    people = np.column_stack([x, y]) + np.array([[[600, 0]], [[1300, 0]]])
    rng = np.random.default_rng(0)
    for _ in range(frames):
        yield np.dstack([people + rng.normal(0, 2, people.shape), np.full((2, 17), 0.9)])


if __name__ == "__main__":
    for found in lift_live(pretend_detector(5)):
        print({track: pose.shape for track, pose in found.items()})
