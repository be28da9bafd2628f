"""The people that a plan is fitted to and judged on, and what is wrong with a user's own."""

from dataclasses import dataclass

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.pose.examples import make_examples, typical_radius
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.geometry import MAX_INPUT
from graformer_deploy.pose.people import People
from graformer_deploy.pose.synthetic.filming import film_motion
from graformer_deploy.pose.synthetic.slices import WHOLE_IMAGE, Sample, as_given, degrade, sample_slices

MIN_POSES, ENOUGH_POSES = 16, 500
_FIT_POSES, _HELD_OUT_POSES = 1536, 2560
_FIT_SEED, _HELD_OUT_SEED = 101, 102  # unlike those of the probes and of `check`
_OWN_IN_A_SLICE = 256
_MOST_READ = 50_000
_STRANGE = 2.5  # times the usual distance: real clips reach 2, and joints in a wrong order over 3
_RUNS = 12  # neighbouring frames are near twins, so whole runs of them are held out


@dataclass(frozen=True)
class Calibration:
    name: str
    fit: np.ndarray
    """Network inputs (N, J, 2) to set ranges and weights by, with the slices mixed."""
    held_out: Sample
    warnings: list[str]


def calibration_inputs(frontend: Frontend, poses: People | None) -> Calibration:
    """Generated people of every slice. A user's `poses` add further slices: as they are, and with each fault."""
    fit = sample_slices(frontend, _FIT_POSES, _FIT_SEED).inputs
    held_out = sample_slices(frontend, _HELD_OUT_POSES, _HELD_OUT_SEED)
    if poses is None:
        return Calibration("built-in synthetic poses", fit, held_out, [])

    rng = np.random.default_rng(0)
    own = poses[:: max(1, len(poses) // _MOST_READ)]
    if own.keypoints_px is None:
        own = film_motion(own, frontend.skeleton, rng)
    own = _distinct(own, frontend)
    warnings = _warnings(own, frontend, held_out)
    run = np.arange(len(own)) * _RUNS // len(own)
    is_held_out = run % 3 == 1
    own_fit = Sample.interleave(_own_kinds(own[~is_held_out], frontend, rng)).inputs[: _FIT_POSES // 2]
    own_held_out = _own_kinds(own[is_held_out], frontend, rng)
    return Calibration(
        f"{poses.name} and built-in synthetic poses",
        rng.permutation(np.concatenate([own_fit, fit])),
        Sample.interleave(own_held_out | held_out.by_slice(held_out.inputs)),
        warnings,
    )


def _distinct(poses: People, frontend: Frontend) -> People:
    """Those people whom `lift` accepts, in order and without repeats."""
    examples = make_examples(poses, frontend, as_lifted=True)
    _, first_rows = np.unique(examples.inputs.round(4), axis=0, return_index=True)
    count = len(first_rows)
    if count < MIN_POSES:
        problem = "is constant: it holds one pose" if count == 1 else f"holds only {count} distinct poses"
        raise InputError(f"{poses.name} {problem}; calibration needs {MIN_POSES}, and {ENOUGH_POSES} or more is better")
    return examples.poses[np.sort(first_rows)]


def _own_kinds(people: People, frontend: Frontend, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Inputs by slice. Where people are few, each is degraded several times over."""
    order = rng.permutation(len(people))
    slices = as_given(people[order[:_OWN_IN_A_SLICE]], frontend, "as given")
    slices |= degrade(people[np.resize(order, _OWN_IN_A_SLICE)], frontend, rng)
    return {f"yours, {slice_name}": inputs for slice_name, inputs in slices.items()}


def _warnings(people: People, frontend: Frontend, generated: Sample) -> list[str]:
    name, warnings = people.name, []
    if len(people) < ENOUGH_POSES:
        warnings.append(f"{name} has only {len(people)} distinct poses; give {ENOUGH_POSES} or more for a sure figure")

    inputs = as_given(people, frontend, "lifted")
    if len(inputs.get(WHOLE_IMAGE, [])):  # any other normalisation removes a person's size and place
        if np.abs(inputs[WHOLE_IMAGE]).max() > MAX_INPUT:
            raise InputError(f"{name} has points far outside its image; check its image size")
        size = typical_radius(inputs[WHOLE_IMAGE]) / typical_radius(generated.inputs[generated.slices == WHOLE_IMAGE])
        if not 0.5 < size < 2:
            warnings.append(f"the poses in {name} are {size:.2g} times the size that the model expects")

    usual_strangeness = _strangeness(generated.inputs[:256], generated.inputs[256:])
    if _strangeness(inputs["lifted"], generated.inputs) > _STRANGE * usual_strangeness:
        warnings.append(f"the poses in {name} are unlike those the model expects; check the layout and the camera")
    return warnings


def _strangeness(inputs: np.ndarray, known: np.ndarray) -> float:
    """The median distance from a pose to the nearest known one, whatever its size and place."""

    def shapes(poses: np.ndarray) -> np.ndarray:
        centred = (poses - poses.mean(axis=1, keepdims=True)).reshape(len(poses), -1)
        return centred / np.linalg.norm(centred, axis=1, keepdims=True)

    some = inputs[:: max(1, len(inputs) // 256)]
    nearest_cosine = (shapes(some) @ shapes(known).T).max(axis=1)
    distances = np.sqrt(np.maximum(2 - 2 * nearest_cosine, 0))
    return float(np.median(distances))
