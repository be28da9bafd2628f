"""Real motion capture as a faulty detector would report it, with the truth beside it. Used by motion.py."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graformer_deploy.pose.synthetic.rotations import X, Z, turn

IMAGE_SIZE, FOCAL_PX = (1920, 1080), 1400.0
BODY16_IN_H36M17 = [joint for joint in range(17) if joint != 9]
LEGS, ARMS = ([2, 3], [5, 6]), ([11, 12], [14, 15])
SIDES = [1, 2, 3, 13, 14, 15], [4, 5, 6, 10, 11, 12]
MAX_SECONDS = 5


@dataclass(frozen=True)
class Take:
    fps: float
    pixels: np.ndarray  # (T, 16, 2), NaN where the detector found nothing
    truth_m: np.ndarray  # (T, 16, 3), in the camera's frame
    up: np.ndarray


def film(data: Path, kind: str, count: int, fps: float | None, seed: int, faults: bool = True) -> list[Take]:
    """Takes of `ordinary` motion, of the `fast` tenth of all clips, or of `squats`. No `fps` keeps the capture's."""
    rng = np.random.default_rng(seed)
    with np.load(data / "body_train.npz") as file:
        clip, rates, descriptions = file["clip"], file["clip_fps"], file["clip_descriptions"]
        clips = np.split(file["positions_m"][:, BODY16_IN_H36M17], np.cumsum(np.bincount(clip))[:-1])
    clips = [poses[: MAX_SECONDS * rate] for poses, rate in zip(clips, rates, strict=False)]
    usable = np.array([number for number, poses in enumerate(clips) if len(poses) >= 2 * rates[number]])
    speeds = np.array([limb_speed(clips[number]) * rates[number] for number in usable])
    choices = {
        "ordinary": usable,
        "fast": usable[speeds > np.percentile(speeds, 90)],
        "squats": usable[descriptions[usable] == "deep squat"],
    }
    takes = []
    for number in rng.choice(choices[kind], count, replace=False):
        rate = fps or float(rates[number])
        takes.append(shoot(resample(clips[number], rates[number] / rate), rate, rng, faults))
    return takes


def limb_speed(poses: np.ndarray) -> float:
    return np.linalg.norm(np.diff(poses - poses[:, :1], axis=0), axis=-1).mean()


def resample(poses: np.ndarray, step: float) -> np.ndarray:
    """A Catmull-Rom spline through the captured frames."""
    whole, t = np.divmod(np.arange(1, len(poses) - 2, step), 1)
    a, b, c, d = (poses[whole.astype(int) + offset] for offset in (-1, 0, 1, 2))
    t = t[:, None, None]
    return b + t / 2 * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a)))


def shoot(world_m: np.ndarray, fps: float, rng: np.random.Generator, faults: bool) -> Take:
    """A fixed camera 4 to 6 m from the nearest pose, tilted down by up to 30 degrees."""
    roll, tilt, heading = rng.normal(0, 2, 1), rng.uniform(0, 30, 1), rng.uniform(0, 360, 1)
    rotation = (turn(Z, roll) @ turn(X, 90 + tilt) @ turn(Z, heading))[0]
    truth = (world_m - world_m.mean(axis=(0, 1))) @ rotation.T
    truth[..., 2] += rng.uniform(4, 6) - truth[:, 0, 2].min()
    pixels = truth[..., :2] / truth[..., 2:] * FOCAL_PX + np.array(IMAGE_SIZE) / 2
    px_per_m = FOCAL_PX / truth[:, :1, 2:]
    pixels += rng.normal(0, rng.uniform(0.006, 0.018), pixels.shape) * px_per_m
    if faults:
        stray = rng.random((*pixels.shape[:2], 1)) < 0.005
        pixels += stray * rng.normal(0, 0.15, pixels.shape) * px_per_m
        for left, right in (LEGS, ARMS, SIDES):
            for frames in spells(len(pixels), fps, 0.15, rng):
                pixels[frames, left + right] = pixels[frames, right + left]
        for joint in (*LEGS[0], *LEGS[1], *ARMS[0], *ARMS[1]):
            for frames in spells(len(pixels), fps, 0.15, rng):
                pixels[frames, joint] = np.nan
        for frames in spells(len(pixels), fps, 0.1, rng):
            pixels[frames] = np.nan
    return Take(fps, pixels, truth, rotation[:, 2])


def spells(frames: int, fps: float, per_second: float, rng: np.random.Generator) -> list[slice]:
    """Stretches of up to a quarter of a second."""
    starts = np.flatnonzero(rng.random(frames) < per_second / fps)
    return [slice(start, start + 1 + int(rng.uniform(0, 0.25) * fps)) for start in starts]
