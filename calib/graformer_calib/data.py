"""Calibration poses as a model's inputs, and what is wrong with them."""

from dataclasses import dataclass

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.pose.examples import make_examples, typical_radius
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.geometry import MAX_INPUT
from graformer_deploy.pose.people import People
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs

MIN_POSES, ENOUGH_POSES = 16, 500
_FIT_POSES, _HELD_OUT_POSES, _MOST_READ = 1536, 768, 50_000
_RUNS = 12  # neighbouring frames are near twins, so whole runs of them are held out


@dataclass(frozen=True)
class Calibration:
    name: str
    fit: np.ndarray
    held_out: np.ndarray
    warnings: list[str]


def calibration_inputs(frontend: Frontend, poses: People | None) -> Calibration:
    built_in = synthetic_inputs(frontend, _FIT_POSES + _HELD_OUT_POSES, seed=2)
    if poses is None:
        return Calibration("built-in synthetic poses", built_in[:_FIT_POSES], built_in[_FIT_POSES:], [])
    sample = poses[:: max(1, len(poses) // _MOST_READ)]
    inputs = make_examples(sample, frontend).inputs
    if np.abs(inputs).max() > MAX_INPUT:
        raise InputError(f"{poses.name} has points far outside its image; check its image size")
    inputs = inputs[np.sort(np.unique(inputs.round(4), axis=0, return_index=True)[1])]
    if len(inputs) < MIN_POSES:
        problem = "is constant: it holds one pose" if len(inputs) == 1 else f"holds only {len(inputs)} distinct poses"
        raise InputError(f"{poses.name} {problem}; calibration needs {MIN_POSES}, and {ENOUGH_POSES} or more is better")

    rng = np.random.default_rng(0)
    held = np.arange(len(inputs)) * _RUNS // len(inputs) % 3 == 1
    held_out, own = rng.permutation(inputs[held])[:_HELD_OUT_POSES], rng.permutation(inputs[~held])
    # Some built-in poses always take part, so that a pose unlike the user's few is not clipped.
    own = own[: _FIT_POSES * 3 // 4]
    fit = np.concatenate([own, built_in[: _FIT_POSES - len(own)]])
    return Calibration(poses.name, fit, held_out, _warnings(poses.name, inputs, built_in))


def _warnings(name: str, inputs: np.ndarray, expected: np.ndarray) -> list[str]:
    warnings = []
    if len(inputs) < ENOUGH_POSES:
        warnings.append(f"{name} has only {len(inputs)} distinct poses; give {ENOUGH_POSES} or more for a sure figure")
    size = typical_radius(inputs) / typical_radius(expected)
    if not 0.5 < size < 2:
        warnings.append(f"the poses in {name} are {size:.2g} times the size that the model expects")
    if _strangeness(inputs, expected) > 2.5 * _strangeness(expected[:256], expected[256:]):
        warnings.append(f"the poses in {name} are unlike those the model expects; check the layout and the camera")
    return warnings


def _strangeness(inputs: np.ndarray, known: np.ndarray) -> float:
    """The median distance from a pose to the nearest known one, whatever its size and place."""

    def shapes(poses: np.ndarray) -> np.ndarray:
        centred = (poses - poses.mean(axis=1, keepdims=True)).reshape(len(poses), -1)
        return centred / np.linalg.norm(centred, axis=1, keepdims=True)

    likeness = shapes(inputs[:: max(1, len(inputs) // 256)]) @ shapes(known).T
    return float(np.median(np.sqrt(np.maximum(2 - 2 * likeness.max(axis=1), 0))))
