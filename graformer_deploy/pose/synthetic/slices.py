"""Network inputs in evaluation slices: clean, noisy, waist-up, lying and the other people whom `lift` accepts.

A mean over all people hides a slice that goes wrong, so drift is judged on the worst slice.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.pose.examples import make_examples
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.people import People
from graformer_deploy.pose.skeleton import Skeleton
from graformer_deploy.pose.synthetic import faults, filming

Fault = Callable[[People, Frontend, np.random.Generator], People]
Viewpoint = Callable[[np.ndarray, Skeleton, np.random.Generator], np.ndarray]

WHOLE_IMAGE = "whole-image"
"""The slice that a model with that normalisation was trained on. `lift` never makes it, but `run` is given it."""

_SPARE = 2  # times a slice's share is drawn, since `lift` refuses some people, and some models refuse whole slices


@dataclass(frozen=True)
class Sample:
    """Network inputs, and the name of the slice that each is in."""

    inputs: np.ndarray  # (N, J, 2), float32
    slices: np.ndarray  # (N,), str

    @classmethod
    def of(cls, inputs: np.ndarray, name: str) -> "Sample":
        """Inputs that are all of one slice."""
        return cls(inputs, np.full(len(inputs), name))

    @classmethod
    def interleave(cls, inputs_by_slice: Mapping[str, np.ndarray]) -> "Sample":
        """The first of each slice, then the second of each, and so on, so that any prefix holds the slices evenly."""
        counts = [len(inputs) for inputs in inputs_by_slice.values()]
        sample = cls(np.concatenate(list(inputs_by_slice.values())), np.repeat(list(inputs_by_slice), counts))
        turns = np.concatenate([np.arange(count) for count in counts])
        return sample[np.argsort(turns, kind="stable")]

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: slice | np.ndarray) -> "Sample":
        return Sample(self.inputs[rows], self.slices[rows])

    def by_slice(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """The rows of `values`, which has one for each input, that belong to each slice."""
        return {name: values[self.slices == name] for name in dict.fromkeys(self.slices.tolist())}

    def drift_by_slice(self, errors_mm: np.ndarray) -> dict[str, float]:
        """The mean of `errors_mm` (N, J) for each slice."""
        return {name: float(errors.mean()) for name, errors in self.by_slice(errors_mm).items()}

    def worst(self, errors_mm: np.ndarray) -> tuple[str, float]:
        """The slice whose mean of `errors_mm` (N, J) is largest, and that mean. NaN is worse than any number."""
        drifts = self.drift_by_slice(errors_mm)
        return list(drifts.items())[np.argmax(list(drifts.values()))]


def sample_slices(frontend: Frontend, count: int, seed: int = 0) -> Sample:
    """`count` generated inputs, shared evenly among the slices that this front end accepts."""
    rng, skeleton = np.random.default_rng(seed), frontend.skeleton
    viewpoints, faults_by_slice = _viewpoints(skeleton), _faults(skeleton)
    names = ["clean", *viewpoints, *faults_by_slice]
    share = math.ceil(max(count, 1) / len(names))
    drawn = filming.usual_positions(skeleton, _SPARE * share * len(names), rng)
    positions = dict(zip(names, np.split(drawn, len(names)), strict=True))

    inputs = as_given(filming.film(positions["clean"], skeleton), frontend, "clean")
    for name, viewpoint in viewpoints.items():
        people = filming.film(viewpoint(positions[name], skeleton, rng), skeleton)
        inputs[name] = _as_detected(people, [faults.jittery], frontend, rng)
    for name, fault in faults_by_slice.items():
        far, near = np.split(positions[name], 2)  # those whom the frame cuts off are often close to the camera
        people = filming.film(np.concatenate([far, filming.close_up(near, skeleton, rng)]), skeleton)
        accepted = _as_detected(people, [faults.jittery, fault], frontend, rng)
        while 0 < len(accepted) < share:  # the model refuses most of this slice
            accepted = np.concatenate([accepted, _as_detected(people, [faults.jittery, fault], frontend, rng)])
        inputs[name] = accepted
    return Sample.interleave(inputs)[:count]


def as_given(people: People, frontend: Frontend, name: str) -> dict[str, np.ndarray]:
    """People's inputs as `lift` makes them, under this `name`, and for a whole-image model as it was trained."""
    inputs = {name: _accepted(people, frontend)}
    if frontend.normalisation.kind == "image":
        inputs[WHOLE_IMAGE] = _accepted(people, frontend, as_lifted=False)
    return inputs


def degrade(people: People, frontend: Frontend, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Real people with each fault, as network inputs. Those whom `lift` would then refuse are left out."""
    faults_by_slice = _faults(frontend.skeleton)
    return {name: _accepted(fault(people, frontend, rng), frontend) for name, fault in faults_by_slice.items()}


def _viewpoints(skeleton: Skeleton) -> dict[str, Viewpoint]:
    """Hands and users' own skeletons are at any angle to begin with."""
    viewpoints: dict[str, Viewpoint] = {"close-up": filming.close_up}
    if skeleton.is_body or skeleton.is_hand:
        viewpoints["side-on"] = filming.side_on
    if skeleton.is_body:
        viewpoints |= {"lying": filming.lying, "any-angle": filming.any_angle}
    return viewpoints


def _faults(skeleton: Skeleton) -> dict[str, Fault]:
    by_slice: dict[str, Fault] = {
        "noisy": faults.noisy,
        "partly-hidden": faults.partly_hidden,
        "cut-off": faults.cut_off,
    }
    if any(name.endswith("knee") for name in skeleton.joint_names):  # a user's own body too
        by_slice |= {"waist-up": faults.waist_up, "head-and-shoulders": faults.head_and_shoulders}
    return by_slice


def _as_detected(people: People, steps: list[Fault], frontend: Frontend, rng: np.random.Generator) -> np.ndarray:
    """Generated people's inputs after these faults. Half the bodies come as COCO's points, as most detectors' do."""
    groups = [people]
    if frontend.skeleton.is_body:
        groups = [people[::2], faults.as_coco(people[1::2], frontend, rng)]
    for fault in steps:
        groups = [fault(group, frontend, rng) for group in groups]
    return rng.permutation(np.concatenate([_accepted(group, frontend) for group in groups]))


def _accepted(people: People, frontend: Frontend, as_lifted: bool = True) -> np.ndarray:
    """The inputs of those people whom the front end accepts, who may be none."""
    try:
        return make_examples(people, frontend, as_lifted).inputs
    except InputError:
        return np.empty((0, frontend.skeleton.joints, 2), np.float32)
