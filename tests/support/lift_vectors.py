"""Odd people and their right results, to which every form of `lift` is held: NumPy, machine code, graphs, GPU, C++.

The vectors hold what a perfect network would give, so they depend on no model's weights. The pixels are those of
plausible people, so they also serve to compare two interfaces on a real model. Run this file to make them anew.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.frontend import Frontend, LiftBatch, Lifts
from graformer_deploy.pose.geometry import Normalisation
from graformer_deploy.pose.skeleton import BODY16, HAND21
from graformer_deploy.pose.synthetic.scenes import synthetic_poses

PATH = Path(__file__).parents[1] / "data" / "lift_vectors.npz"
MODELS = {"body": (BODY16, "coco17"), "hand": (HAND21, "hand21")}
NORMALISATION = Normalisation("person", 0.8, centre=(0.1, -0.05))

CAMERAS = {
    "ideal": Camera((1920, 1080), 1400),
    "wide": Camera((1920, 1080), (900, 910), (1010, 500), (-0.28, 0.08, 0.002, -0.001, -0.009)),
    "rational": Camera((1920, 1080), 912, (955, 552), (0.49, -2.6, 0.0005, -0.0003, 1.5, 0.37, -2.43, 1.43)),
    "none": None,
}
WRIST, ELBOW, HIP = 9, 7, 11  # in COCO's order; on a hand they are joints of two fingers
EVERY = slice(None)

# Each case: the points that change, their new pixels and scores (None leaves them), and whether the person is valid.
CASES = {
    "clean": ([], None, None, True),
    "nan": ([WRIST], np.nan, None, True),
    "infinity": ([WRIST], (np.inf, 300), None, True),
    "huge": ([WRIST], (3e38, -3e38), None, True),
    "zero": ([WRIST, ELBOW], 0, None, True),
    "minus one": ([WRIST, HIP], -1, None, True),
    "9999": ([WRIST], 9999, None, True),
    "no face but an ear": ([0, 1, 2, 3], 0, None, True),
    "score at the threshold": ([WRIST], None, 0.3, True),
    "weak guess": ([WRIST, ELBOW, HIP], None, 0.2, True),
    "weak and far": ([WRIST], (60, 60), 0.2, True),
    "weak and out of the frame": ([WRIST], (1300, 1200), 0.2, True),
    "too weak": ([WRIST], None, 0.05, True),
    "nan score": ([WRIST], None, np.nan, True),
    "stray point": ([WRIST], (60, 60), None, False),
    "all at minus one": (EVERY, -1, None, False),
    "all at one point": (EVERY, (700, 500), None, False),
    "all nan": (EVERY, np.nan, None, False),
    "all scores zero": (EVERY, None, 0, False),
    "all weak": (EVERY, None, 0.2, False),
    "too few": (slice(6, None), 0, None, False),
    "fractions": ([], None, None, False),
}


@dataclass
class Vectors:
    frontend: Frontend
    layout: str
    names: list[str]
    """Such as `wide: minus one`."""
    batch: LiftBatch
    """Pixels, scores, twelve lens numbers and `left` for each person. A lens of zeros is no camera."""
    inputs: np.ndarray
    """What the network must be given, for the people whose `expected.misfit` is not NaN."""
    output: np.ndarray
    """What it is taken to give back."""
    expected: Lifts


def vectors(model, rational=True):
    """For `body` or `hand`. Without `rational`, only the cameras that the lift graph's nine numbers can hold."""
    skeleton, layout = MODELS[model]
    frontend = Frontend.of(skeleton, NORMALISATION)
    with np.load(PATH) as file:
        rows = rational | ~file[f"{model}_lens"][:, 9:].any(axis=1)
        held = {key.removeprefix(f"{model}_"): file[key][rows] for key in file if key.startswith(model)}
    batch = LiftBatch(
        held["pixels"], held["scores"], frontend.table(layout), held["lens"], held["left"], frontend.thresholds(None)
    )
    expected = Lifts(*(held[name] for name in Lifts._fields))
    return Vectors(frontend, layout, held["names"].tolist(), batch, held["inputs"], held["output"], expected)


def assert_same_lifts(lifts, expected, within_mm=0.05):
    assert lifts.valid.tolist() == expected.valid.tolist()
    np.testing.assert_array_equal(lifts.seen, expected.seen)
    np.testing.assert_allclose(lifts.poses, expected.poses, rtol=0, atol=within_mm / 1000)
    np.testing.assert_allclose(lifts.roots, expected.roots, rtol=0, atol=20 * within_mm / 1000)
    np.testing.assert_allclose(lifts.misfit[expected.valid], expected.misfit[expected.valid], atol=within_mm / 100)
    np.testing.assert_array_equal(np.isnan(lifts.misfit), np.isnan(expected.misfit))


def _make(model):
    skeleton, layout = MODELS[model]
    frontend, count = Frontend.of(skeleton, NORMALISATION), len(CAMERAS) * len(CASES)
    poses = synthetic_poses(skeleton, count, seed=3).positions_m
    poses = poses - poses[:, :1]
    left = (np.arange(count) % 3 == 0) & skeleton.is_hand
    poses[left, :, 0] *= -1
    roots = np.array([0.3, 0.05, 1.0]) * (0.8 if skeleton.is_hand else 6)
    points_m = (poses + roots)[:, frontend.layouts[layout].argmax(axis=0)]

    rows = []
    for camera_name, camera in CAMERAS.items():
        for name, (points, new_pixels, new_score, _) in CASES.items():
            person = points_m[len(rows)][None]
            pixels = camera.project(person)[0] if camera else CAMERAS["ideal"].project(person - [roots[0], 0, 0])[0]
            scores = np.full(len(pixels), 0.9)
            pixels[points] = pixels[points] if new_pixels is None else new_pixels
            scores[points] = scores[points] if new_score is None else new_score
            pixels /= (1920, 1080) if name == "fractions" else 1
            rows.append((f"{camera_name}: {name}", pixels, scores, frontend.lens(camera)[0]))
    names, *arrays = zip(*rows, strict=True)
    pixels, scores, lens = (np.array(array, np.float32) for array in arrays)
    batch = LiftBatch(pixels, scores, frontend.table(layout), lens, left, frontend.thresholds(None))
    view = frontend.view(batch)
    inputs, output = view.inputs.astype(np.float32), (poses @ view.rotation.swapaxes(1, 2)).astype(np.float32)
    lifts = frontend.lift(batch, lambda _: output)
    made = {"names": names, "pixels": pixels, "scores": scores, "lens": lens, "left": left}
    return made | {"inputs": inputs, "output": output} | lifts._asdict()


if __name__ == "__main__":
    np.savez_compressed(PATH, **{f"{model}_{key}": array for model in MODELS for key, array in _make(model).items()})
