"""Awkward people, on whom every other form of `lift` is compared with the NumPy one."""

from collections.abc import Callable

import numpy as np

from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.frontend import Frontend, LiftBatch, Lifts
from graformer_deploy.pose.geometry import MAX_MISFIT

_CAMERAS = (
    Camera((1920, 1080), 1400),
    Camera((1920, 1080), (900, 910), (1010, 500), (-0.28, 0.08, 0.002, -0.001, -0.009)),
    None,
)
_FAULTS = 8
CLOSE_CALL = 0.02  # rounding may put a misfit this near to the limit on either side of it


def lift_probes(frontend: Frontend, inputs: np.ndarray, layout: str) -> LiftBatch:
    """People in a layout's pixels, made from network inputs (B, J, 2).

    They are seen through an ideal lens, a wide one and no camera. Among them are missing points, weak scores, stray
    points, left hands and people who cannot be lifted.
    """
    count, norm, rng = len(inputs), frontend.normalisation, np.random.default_rng(0)
    joints = (inputs - norm.centre) / norm.radius
    for joint, parent in frontend.skeleton.bones:  # a joint that was missing is at its parent's place
        joints[(inputs[:, joint] == inputs[:, parent]).all(axis=1), joint] = np.nan
    left = (rng.random(count) < 0.5) & frontend.skeleton.is_hand
    joints[left, :, 0] *= -1
    rays = np.ones((count, frontend.layouts[layout].shape[1], 3))
    rays[..., :2] = 0.08 * joints[:, frontend.layouts[layout].argmax(axis=0)] + rng.uniform(-0.25, 0.25, (count, 1, 2))

    pixels, lens = np.empty((*rays.shape[:2], 2), np.float32), np.empty((count, 12), np.float32)
    for first, camera in enumerate(_CAMERAS):
        rows = slice(first, None, len(_CAMERAS))
        pixels[rows], lens[rows] = (camera or _CAMERAS[0]).project(rays[rows]), frontend.lens(camera)

    scores = np.full(pixels.shape[:2], 0.9, np.float32)
    fault = np.arange(count)[:, None] % _FAULTS
    some = rng.random(scores.shape) < 0.15
    pixels[(fault == 1) & some] = -1
    scores[(fault == 2) & some] = 0.01
    scores[(fault == 3) & some] = 0.2
    pixels[(fault == 4) & some], scores[(fault == 4) & some] = (1800, 60), 0.2
    pixels[5 :: 2 * _FAULTS] = 0
    pixels[6 :: 2 * _FAULTS, frontend.table(layout).points[1]] += 900
    return LiftBatch(pixels, scores, frontend.table(layout), lens, left, frontend.thresholds(None))


def graph_inputs(batch: LiftBatch, frontend: Frontend) -> dict[str, np.ndarray]:
    """The probes, as the lift graph takes them."""
    assert batch.scores is not None
    inputs = {"points": np.dstack([batch.pixels, batch.scores]), "camera": batch.lens[:, :9].copy()}
    return inputs | ({"left": batch.left} if frontend.skeleton.is_hand else {})


def widest_layout(frontend: Frontend) -> str:
    """The one that uses the most points."""
    return max(frontend.layouts, key=lambda name: len(frontend.table(name).points))


def frontend_errors_mm(lift: Callable[..., Lifts], frontend: Frontend, inputs: np.ndarray) -> np.ndarray:
    """How far another form of `Frontend.lift` is from it."""
    batch = lift_probes(frontend, inputs, widest_layout(frontend))
    lifts = lift(batch, flat_network, MAX_MISFIT)
    return lift_errors_mm(lifts.poses, lifts.valid, frontend.lift(batch, flat_network))


def flat_network(inputs: np.ndarray) -> np.ndarray:
    """A stand-in for the network, to test the pre- and post-processing alone: a cardboard cut-out, turned a little."""
    flat = 0.45 * (inputs - inputs[:, :1]) / np.maximum(inputs.std(axis=1).max(axis=1), 1e-3)[:, None, None]
    return np.concatenate([flat, 0.2 * flat[..., :1]], axis=-1).astype(np.float32)


def lift_errors_mm(poses: np.ndarray, valid: np.ndarray, expected: Lifts) -> np.ndarray:
    """Each joint's distance (N, J) from the expected pose. It is infinite where they disagree on who is valid."""
    errors_mm = 1000 * np.linalg.norm(poses - expected.poses, axis=-1)
    disagree = (valid != expected.valid) & ~(np.abs(expected.misfit - MAX_MISFIT) < CLOSE_CALL)
    disagree |= ~valid & ~np.isnan(poses).all(axis=(1, 2))
    errors_mm[disagree] = np.inf
    compared = errors_mm[(valid & expected.valid) | disagree]
    return compared if len(compared) else np.zeros_like(errors_mm)
