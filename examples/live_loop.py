"""Detector arrays in, smoothed 3D poses out, one frame at a time. Run it as it is to see the shapes."""

from collections.abc import Iterable, Iterator

import numpy as np

from graformer_deploy import Lifter, Smoother, Tracker

IMAGE_SIZE, FPS = (1920, 1080), 30
Frame = tuple[np.ndarray, np.ndarray]  # pixels (people, 17, 2) and scores (people, 17), in COCO's order


def lift_live(frames: Iterable[Frame]) -> Iterator[dict[int, np.ndarray]]:
    """For each frame, each person's pose (16, 3) by track id."""
    lifter, tracker, smoother = Lifter.load("body"), Tracker(), Smoother()
    for number, (pixels, scores) in enumerate(frames):
        poses = lifter.lift(pixels, layout="coco17", image_size=IMAGE_SIZE, scores=scores)
        tracks = tracker.update(pixels, scores).tolist()
        poses = smoother.update(poses, tracks, time_s=number / FPS)
        yield {track: pose for track, pose in zip(tracks, poses, strict=True) if not np.isnan(pose).any()}


def pretend_detector(frames: int) -> Iterator[Frame]:
    """Two people standing still, with a detector's jitter. Put your own detector here."""
    x = [0, 12, -12, 30, -30, 75, -75, 105, -105, 110, -90, 45, -45, 52, -52, 55, -55]
    y = [250, 238, 238, 246, 246, 335, 335, 450, 450, 555, 540, 545, 545, 725, 725, 900, 900]
    people = np.column_stack([x, y]) + np.array([[[600, 0]], [[1300, 0]]])
    rng = np.random.default_rng(0)
    for _ in range(frames):
        yield people + rng.normal(0, 2, people.shape), np.full((2, 17), 0.9)


if __name__ == "__main__":
    for found in lift_live(pretend_detector(5)):
        print({track: pose.shape for track, pose in found.items()})
