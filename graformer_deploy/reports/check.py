"""How far each artifact's joints are from the FP32 network's and, with labels, from the truth."""

import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec

import numpy as np
from msgspec import Struct

from graformer_deploy.bundle.directory import Bundle
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.errors import InputError, UnavailableError
from graformer_deploy.export.writers import Simulations, lift_writer_of
from graformer_deploy.pose.people import People
from graformer_deploy.pose.synthetic.slices import Sample, sample_slices
from graformer_deploy.reports.scoring import (
    Errors,
    Judge,
    Piece,
    Score,
    can_run_checkpoint,
    data_pieces,
    reference_network,
)
from graformer_deploy.runtime.backends import BACKENDS, TARGETS
from graformer_deploy.runtime.runner import (
    Runner,
    artifacts_for,
    faults_as_unavailable,
    runnable_artifacts,
    start,
    worth_running,
)
from graformer_deploy.runtime.torchscript import load_torch
from graformer_deploy.system.processor import usable_cores

SIMULATED = "simulated"
_SYNTHETIC_POSES = 512
_SYNTHETIC_INT8_POSES = 2560  # INT8 comes close to its budget, so each slice needs enough people for a steady mean
_SYNTHETIC_SEED = 1  # other people than the probes
_SIMULATED_POSES = 512  # of a file, evenly spread: a simulation is many times slower than a backend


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
    """None where the people are not told apart by slice, as in a user's file."""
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
    paper_protocol_mpjpe_mm: float | None
    """For a whole-image model, the first result's MPJPE on whole-image coordinates, which `lift` does not use."""
    results: list[Result]
    """Of the bare network's artifacts."""
    lift_results: list[Result]
    """Of the artifacts that hold pre- and post-processing, against `Lifter.lift`."""
    not_run: dict[str, str]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results + self.lift_results if not result.passed]


def check(
    bundle: Bundle,
    data: People | None = None,
    backend: str | None = None,
    budget_mm: float | None = None,
    threads: int | None = None,
) -> Report:
    """Measure a bundle's artifacts on this machine.

    Args:
        bundle: What to check.
        data: The people to check it on, as `lift` shows them to the network. By default, synthetic ones in every
            evaluation slice, and the worst slice is judged.
        backend: The only one to check. By default, every one that runs here, and the GPU's are simulated.
        budget_mm: In place of each artifact's own.
        threads: How many backends run at once. By default, one for each core.
    """
    running, simulated, not_run = _subjects(bundle, backend)
    on_probes = data is None and not can_run_checkpoint(bundle)
    if on_probes:
        reference_name, network = "the FP32 network's recorded poses", lambda inputs: bundle.probes[1]
        pieces: Iterable[Piece] = [Piece(Sample.of(bundle.probes[0], ""))]
    else:
        reference_name, network = reference_network(bundle)
        pieces = [_synthetic_piece(bundle)] if data is None else data_pieces(bundle, data)
    simulated_rows = slice(None, None, 1 if data is None else math.ceil(len(data) / _SIMULATED_POSES))

    def simulate(inputs: np.ndarray) -> list[np.ndarray]:
        simulations = Simulations(np.ascontiguousarray(inputs[simulated_rows]), threads=1)
        return [simulations.of(bundle, artifact) for artifact in simulated]

    reference, scores = Score(), [Score() for _ in (*running, *simulated)]
    with _single_threaded_workers(threads) as pool:
        for piece in pieces:
            runs = [pool.submit(run, piece.sample.inputs) for run in (network, *(runner.run for _, runner in running))]
            simulating = pool.submit(simulate, piece.sample.inputs)
            judge = Judge(piece, runs[0].result())
            judge.add(reference, judge.reference)
            outputs = [(run.result(), slice(None)) for run in runs[1:]]
            outputs += [(poses, simulated_rows) for poses in simulating.result()]
            for score, (poses, rows) in zip(scores, outputs, strict=True):
                judge.add(score, poses, rows)

    results = []
    for (artifact, runner), score in zip([*running, *((each, None) for each in simulated)], scores, strict=True):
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
        paper_protocol_mpjpe_mm=_paper_protocol_mpjpe_mm(bundle, data, running[0][1]) if reference.labelled else None,
        results=results,
        lift_results=lift_results,
        not_run=not_run | lift_not_run,
    )


def _single_threaded_workers(threads: int | None) -> ThreadPoolExecutor:
    """A pool whose workers each run one backend. torch's own threads spin, and crawl if another program has a core."""
    if find_spec("torch"):
        load_torch().set_num_threads(1)
    return ThreadPoolExecutor(threads or usable_cores())


def _subjects(bundle: Bundle, only: str | None) -> tuple[list[tuple[Artifact, Runner]], list[Artifact], dict[str, str]]:
    """The artifacts that run here with their runners, those to simulate, and why each other backend did not run."""
    if only:
        return [(artifact, _started(bundle, artifact)) for artifact in runnable_artifacts(bundle, only)], [], {}
    subjects: list[tuple[Artifact, Runner]] = []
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
    return subjects, [artifact for artifact in idle if _simulates(trial, bundle, artifact)], not_run


def _started(bundle: Bundle, artifact: Artifact) -> Runner:
    runner = start(bundle, artifact, threads=1)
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


def _synthetic_piece(bundle: Bundle) -> Piece:
    count = _SYNTHETIC_INT8_POSES if bundle.manifest.precision == "int8" else _SYNTHETIC_POSES
    return Piece(sample_slices(bundle.frontend, count, _SYNTHETIC_SEED))


def _paper_protocol_mpjpe_mm(bundle: Bundle, data: People | None, runner: Runner) -> float | None:
    """The error on whole-image coordinates, for a model that was trained on those, where the image's size is known."""
    if data is None or data.camera is None or bundle.manifest.normalisation.kind != "image":
        return None
    errors = Errors()
    with suppress(InputError):  # the protocol takes only people who have every joint, and there may be none
        for piece in data_pieces(bundle, data, as_lifted=False):
            errors.add(piece.errors_mm(runner.run(piece.sample.inputs))[0])
    return errors.mean_mm if errors.poses else None


def _result(
    bundle: Bundle, artifact: Artifact, runner: Runner | None, score: Score, reference: Score, budget_mm: float
) -> Result:
    joint_names = bundle.manifest.skeleton.joint_names
    slices = list(score.drift_by_slice)
    means_mm = [score.drift_by_slice[slice_name].mean_mm for slice_name in slices]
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
        worst_kind=slices[worst] or None,
        worst_kind_drift_mm=means_mm[worst],
        worst_drift_joints=score.drift.worst_joints(joint_names),
    )
    if score.labelled and reference.labelled:
        result.mpjpe_delta_mm, result.p_mpjpe_delta_mm = score.change.mean_mm, score.aligned_change.mean_mm
        result.mpjpe_mm = reference.error.mean_mm + score.change.mean_mm
        result.p_mpjpe_mm = reference.aligned_error.mean_mm + score.aligned_change.mean_mm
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
