"""How far each artifact's joints are from the FP32 network's and, with labels, from the truth."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
from msgspec import Struct

from graformer_deploy.bundle.directory import Bundle, graph_name
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.errors import InputError, UnavailableError
from graformer_deploy.export.writers import Simulations, lift_writer_of
from graformer_deploy.pose.examples import make_examples
from graformer_deploy.pose.metrics import aligned_errors_mm, joint_errors_mm
from graformer_deploy.pose.people import People
from graformer_deploy.pose.synthetic.kinds import Sample, sample_kinds
from graformer_deploy.runtime.backends import BACKENDS, TARGETS
from graformer_deploy.runtime.runner import (
    Runner,
    artifacts_for,
    faults_as_unavailable,
    runnable_artifacts,
    start,
    worth_running,
)

SIMULATED = "simulated"
_SYNTHETIC_POSES = 512
_SYNTHETIC_INT8_POSES = 2560  # INT8 comes close to its budget, so each kind needs enough people for a steady mean
_SYNTHETIC_SEED = 1  # other people than the probes
_PIECE_POSES = 4096  # judged at a time, so that memory does not grow with the file
_WORST_JOINTS = 3


class Result(Struct, kw_only=True):
    backend: str
    """`simulated` where nothing here can run the artifact."""
    precision: str
    device: str | None
    artifact: str
    mean_drift_mm: float
    max_drift_mm: float
    budget_mm: float
    passed: bool
    """Whether `worst_kind_drift_mm` is within the budget."""
    worst_kind: str | None = None
    """None where the people are not told apart by kind, as in a user's file."""
    worst_kind_drift_mm: float
    worst_drift_joints: dict[str, float] = {}
    mpjpe_mm: float | None = None
    mpjpe_delta_mm: float | None = None
    p_mpjpe_mm: float | None = None
    p_mpjpe_delta_mm: float | None = None
    worst_joints: dict[str, float] | None = None


class Report(Struct, kw_only=True):
    data: str
    synthetic: bool
    poses: int
    unusable_poses: int
    reference: str
    reference_mpjpe_mm: float | None
    reference_p_mpjpe_mm: float | None
    results: list[Result]
    """Of the bare network's artifacts."""
    lift_results: list[Result]
    """Of the artifacts that hold the steps of `lift`, against `Lifter.lift`."""
    not_run: dict[str, str]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results + self.lift_results if not result.passed]


@dataclass(frozen=True)
class _Piece:
    """Some of the people who are checked."""

    sample: Sample
    reference: np.ndarray
    """The FP32 network's poses."""
    truth: np.ndarray | None = None


class _Errors:
    """Running totals of errors (N, J)."""

    def __init__(self) -> None:
        self.poses = 0
        self.largest_mm = 0.0
        self._sum_by_joint_mm = np.zeros(1)

    def add(self, errors_mm: np.ndarray) -> None:
        self.poses += len(errors_mm)
        self.largest_mm = float(np.maximum(self.largest_mm, errors_mm.max()))
        self._sum_by_joint_mm = self._sum_by_joint_mm + errors_mm.sum(axis=0)

    @property
    def mean_mm(self) -> float:
        return float(self._sum_by_joint_mm.mean() / self.poses)

    def worst_joints(self, names: tuple[str, ...]) -> dict[str, float]:
        means_mm = self._sum_by_joint_mm / self.poses
        return {names[joint]: float(means_mm[joint]) for joint in np.argsort(-means_mm)[:_WORST_JOINTS]}


class _Score:
    """One set of poses so far, against the FP32 network and against the truth."""

    def __init__(self) -> None:
        self.drift, self.error, self.aligned_error = _Errors(), _Errors(), _Errors()
        self.drift_by_kind: dict[str, _Errors] = defaultdict(_Errors)

    def add(self, poses: np.ndarray, piece: _Piece) -> None:
        drift_mm = joint_errors_mm(poses, piece.reference)
        self.drift.add(drift_mm)
        for kind, of_kind_mm in piece.sample.by_kind(drift_mm).items():
            self.drift_by_kind[kind].add(of_kind_mm)
        if piece.truth is not None and np.isfinite(poses).all():
            self.error.add(joint_errors_mm(poses, piece.truth))
            self.aligned_error.add(aligned_errors_mm(poses, piece.truth))

    @property
    def labelled(self) -> bool:
        return self.error.poses == self.drift.poses


def check(
    bundle: Bundle, data: People | None = None, backend: str | None = None, budget_mm: float | None = None
) -> Report:
    """Measure a bundle's artifacts on this machine.

    Args:
        bundle: What to check.
        data: The people to check it on. By default, synthetic ones of every kind, and the worst kind is judged.
        backend: The only one to check. By default, every one that runs here, and the GPU's are simulated.
        budget_mm: In place of each artifact's own.
    """
    subjects, not_run = _subjects(bundle, backend)
    on_probes = data is None and not find_spec("torch")
    if on_probes:
        reference_name, pieces = "the FP32 network's recorded poses", _probe_pieces(bundle)
    else:
        reference_name, network = _reference(bundle)
        pieces = _synthetic_pieces(bundle, network) if data is None else _data_pieces(bundle, network, data)

    reference, scores = _Score(), [_Score() for _ in subjects]
    for piece in pieces:
        simulations = Simulations(piece.sample.inputs)
        reference.add(piece.reference, piece)
        for (artifact, runner), score in zip(subjects, scores, strict=True):
            score.add(runner.run(piece.sample.inputs) if runner else simulations.of(bundle, artifact), piece)

    results = []
    for (artifact, runner), score in zip(subjects, scores, strict=True):
        own_budget_mm = artifact.probe_limit_mm if on_probes else artifact.budget_mm
        limit_mm = own_budget_mm if budget_mm is None else budget_mm
        results.append(_result(bundle, artifact, runner, score, reference, limit_mm))
    lift_results, lift_not_run = _check_lift(bundle, backend, budget_mm) if data is None else ([], {})
    return Report(
        data="synthetic poses" if data is None else data.name,
        synthetic=data is None,
        poses=reference.drift.poses,
        unusable_poses=0 if data is None else len(data) - reference.drift.poses,
        reference=reference_name,
        reference_mpjpe_mm=reference.error.mean_mm if reference.labelled else None,
        reference_p_mpjpe_mm=reference.aligned_error.mean_mm if reference.labelled else None,
        results=results,
        lift_results=lift_results,
        not_run=not_run | lift_not_run,
    )


def _subjects(bundle: Bundle, only: str | None) -> tuple[list[tuple[Artifact, Runner | None]], dict[str, str]]:
    """Each artifact to check with its runner, or None where it is simulated; and why each other backend did not run."""
    if only:
        return [(artifact, _started(bundle, artifact)) for artifact in runnable_artifacts(bundle, only)], {}
    subjects: list[tuple[Artifact, Runner | None]] = []
    not_run = {}
    for backend in BACKENDS:
        try:
            subjects += [(artifact, _started(bundle, artifact)) for artifact in worth_running(bundle, backend)]
        except UnavailableError as error:
            not_run[backend] = str(error)
    if not subjects:
        raise UnavailableError("; ".join(f"{backend}: {reason}" for backend, reason in not_run.items()))
    trial = Simulations(bundle.probes[0][:1])
    on_gpus = [backend for backend in not_run if BACKENDS[backend].needs_gpu]
    idle = [artifact for backend in on_gpus for artifact in artifacts_for(bundle, backend)]
    return subjects + [(artifact, None) for artifact in idle if _simulates(trial, bundle, artifact)], not_run


def _started(bundle: Bundle, artifact: Artifact) -> Runner:
    runner = start(bundle, artifact)
    with faults_as_unavailable(f"{artifact.backend} cannot run {artifact.file}"):
        runner.run(bundle.probes[0][:1])
    return runner


def _simulates(trial: Simulations, bundle: Bundle, artifact: Artifact) -> bool:
    """FP32 has no rounding to simulate, and a device that only runs bundles lacks the packages to do it."""
    if artifact.precision == "fp32":
        return False
    try:
        trial.of(bundle, artifact)
    except (UnavailableError, ImportError):
        return False
    return True


def _reference(bundle: Bundle) -> tuple[str, Callable[[np.ndarray], np.ndarray]]:
    if find_spec("torch"):
        from graformer_deploy.model.checkpoint import network_in

        return "the unfolded FP32 network", network_in(bundle).run
    if graph_name("fp32") not in bundle.files:
        raise UnavailableError("checking on data needs torch, since this bundle has no ONNX graph")
    from graformer_deploy.runtime.onnxruntime import OnnxRunner

    return "the FP32 ONNX graph", OnnxRunner(bundle.files[graph_name("fp32")]).run


def _probe_pieces(bundle: Bundle) -> Iterator[_Piece]:
    inputs, poses = bundle.probes
    yield _Piece(Sample.of(inputs, ""), poses)


def _synthetic_pieces(bundle: Bundle, network: Callable[[np.ndarray], np.ndarray]) -> Iterator[_Piece]:
    count = _SYNTHETIC_INT8_POSES if bundle.manifest.precision == "int8" else _SYNTHETIC_POSES
    sample = sample_kinds(bundle.frontend, count, _SYNTHETIC_SEED)
    yield _Piece(sample, network(sample.inputs))


def _data_pieces(bundle: Bundle, network: Callable[[np.ndarray], np.ndarray], data: People) -> Iterator[_Piece]:
    """A stretch of the file in which nobody is usable is passed over, unless all of it is like that."""
    refusal, any_usable = InputError(f"{data.name} holds no poses"), False
    for first in range(0, len(data), _PIECE_POSES):
        try:
            examples = make_examples(data[first : first + _PIECE_POSES], bundle.frontend)
        except InputError as error:
            refusal = error
            continue
        any_usable = True
        truth = None if data.positions_m is None else examples.targets(bundle.manifest.skeleton)
        yield _Piece(Sample.of(examples.inputs, ""), network(examples.inputs), truth)
    if not any_usable:
        raise refusal


def _result(
    bundle: Bundle, artifact: Artifact, runner: Runner | None, score: _Score, reference: _Score, budget_mm: float
) -> Result:
    joint_names = bundle.manifest.skeleton.joint_names
    kinds = list(score.drift_by_kind)
    means_mm = [score.drift_by_kind[kind].mean_mm for kind in kinds]
    worst = int(np.argmax(means_mm))  # NaN counts as the largest
    result = Result(
        backend=str(artifact.backend) if runner else SIMULATED,
        precision=artifact.precision,
        device=runner.device if runner else None,
        artifact=artifact.file,
        mean_drift_mm=score.drift.mean_mm,
        max_drift_mm=score.drift.largest_mm,
        budget_mm=budget_mm,
        passed=means_mm[worst] <= budget_mm,
        worst_kind=kinds[worst] or None,
        worst_kind_drift_mm=means_mm[worst],
        worst_drift_joints=score.drift.worst_joints(joint_names),
    )
    if score.labelled and reference.labelled:
        result.mpjpe_mm = score.error.mean_mm
        result.mpjpe_delta_mm = score.error.mean_mm - reference.error.mean_mm
        result.p_mpjpe_mm = score.aligned_error.mean_mm
        result.p_mpjpe_delta_mm = score.aligned_error.mean_mm - reference.aligned_error.mean_mm
        result.worst_joints = score.error.worst_joints(joint_names)
    return result


def _check_lift(bundle: Bundle, only: str | None, budget_mm: float | None) -> tuple[list[Result], dict[str, str]]:
    results, not_run = [], {}
    for artifact in bundle.manifest.lift_artifacts:
        if only and artifact.target != BACKENDS[only].target:
            continue
        try:
            with faults_as_unavailable("it cannot be measured here"):
                drift_mm, ran = lift_writer_of(artifact.target).measure(bundle, artifact)
        except UnavailableError as error:
            if not isinstance(error.__cause__, ModuleNotFoundError):  # as on a device that only runs bundles
                not_run[f"{artifact.target} lift"] = str(error)
            continue
        mean_mm = float(drift_mm.mean())
        limit_mm = artifact.budget_mm if budget_mm is None else budget_mm
        results.append(
            Result(
                backend=TARGETS[artifact.target].name if ran else SIMULATED,
                precision=artifact.precision,
                device=None,
                artifact=artifact.file,
                mean_drift_mm=mean_mm,
                max_drift_mm=float(drift_mm.max()),
                budget_mm=limit_mm,
                passed=mean_mm <= limit_mm,
                worst_kind_drift_mm=mean_mm,
            )
        )
    return results, not_run
