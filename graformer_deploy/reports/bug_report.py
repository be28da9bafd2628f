"""Every backend tried on this machine, in a file that a user can attach to a public bug report."""

import platform
from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct

from graformer_deploy.bundle.config import ModelConfig
from graformer_deploy.bundle.directory import Bundle
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.cache import open_model
from graformer_deploy.errors import CheckError, GraformerError, InputError
from graformer_deploy.lifter import Lifter
from graformer_deploy.pose.lift_probes import lift_errors_mm, lift_probes
from graformer_deploy.pose.metrics import joint_errors_mm
from graformer_deploy.reports.anonymous import anonymous
from graformer_deploy.reports.bench import Subject, Timing, measure
from graformer_deploy.reports.doctor import Finding, diagnose
from graformer_deploy.runtime.backends import BACKENDS
from graformer_deploy.runtime.cuda.arrays import DeviceArray
from graformer_deploy.runtime.cuda.session import GpuRunner
from graformer_deploy.runtime.runner import faults_as_unavailable
from graformer_deploy.system.builtin import BUILTIN_MODELS
from graformer_deploy.system.files import check_writable, write_whole

BATCHES = (1, 64)
_SECONDS_A_BATCH = 0.3
_UNFINISHED = "the process ended while this backend was being tried"


class Trial(Struct):
    """One backend. Whatever was measured before a failure is kept."""

    backend: str
    failure: str | None = _UNFINISHED
    runs: str | None = None
    config: ModelConfig | None = None
    built_with: str | None = None
    mean_drift_mm: float | None = None
    max_drift_mm: float | None = None
    limit_mm: float | None = None
    gpu_lift_drift_mm: float | None = None
    """Of `lift` on GPU arrays, from `lift` on the host."""
    timings: list[Timing] = []


class BugReport(Struct):
    gfdeploy: str
    python: str
    machine: str
    system_release: str
    model: str
    findings: list[Finding]
    trials: list[Trial]


def write_bug_report(model: str, path: Path, progress: Callable[[str], object] = lambda stage: None) -> BugReport:
    """Try each backend. The file is also written before each, in case a vendor's library ends the process.

    Args:
        model: A built-in model's name, or the path of a bundle or checkpoint.
        path: The JSON file to write.
        progress: Called with a few words at each stage.
    """
    check_writable(path)
    if model not in BUILTIN_MODELS and not Path(model).exists():
        raise InputError(f"there is no bundle or checkpoint {model}, nor a built-in model of that name")
    diagnosis = diagnose()
    report = BugReport(
        gfdeploy=diagnosis.gfdeploy,
        python=diagnosis.python,
        machine=diagnosis.machine,
        system_release=platform.release(),
        model=model if model in BUILTIN_MODELS else "the user's own",
        findings=diagnosis.findings,
        trials=[],
    )
    private = [] if model in BUILTIN_MODELS else [Path(model)]

    def save() -> None:
        fields = anonymous(msgspec.to_builtins(report), private)
        write_whole(path, msgspec.json.format(msgspec.json.encode(fields)) + b"\n")

    for backend in BACKENDS:
        progress(f"trying {backend}")
        report.trials.append(trial := Trial(backend))
        save()
        try:
            with faults_as_unavailable("it fails"):
                _fill_in(trial, model)
            trial.failure = None
        except GraformerError as error:
            trial.failure = str(error)
    save()
    return report


def _fill_in(trial: Trial, model: str) -> None:
    def open_lifter(bundle: Bundle, artifact: Artifact) -> tuple[Bundle, Lifter]:
        trial.config, trial.built_with = bundle.manifest.config, artifact.built_with
        trial.limit_mm = artifact.probe_limit_mm
        return bundle, Lifter(bundle, artifact)

    bundle, lifter = open_model(model, trial.backend, open_lifter)
    inputs, expected = bundle.probes
    drift_mm = joint_errors_mm(lifter.run(inputs), expected)
    trial.runs = lifter.description
    trial.mean_drift_mm, trial.max_drift_mm = float(drift_mm.mean()), float(drift_mm.max())
    subject = Subject.of(trial.backend, lifter.precision, lifter.runner, lifter.run)
    for batch in BATCHES:
        trial.timings += measure([subject], inputs, batch, _SECONDS_A_BATCH)
    if isinstance(lifter.runner, GpuRunner):
        trial.gpu_lift_drift_mm = _gpu_lift_drift_mm(lifter, inputs[: BATCHES[-1]])
        assert trial.limit_mm is not None
        if not trial.gpu_lift_drift_mm <= trial.limit_mm:
            raise CheckError(f"lift on GPU arrays is {trial.gpu_lift_drift_mm:.3g} mm from lift on the host")


def _gpu_lift_drift_mm(lifter: Lifter, inputs: np.ndarray) -> float:
    frontend = lifter.frontend
    layout = frontend.skeleton.name
    batch = lift_probes(frontend, inputs, layout)
    assert batch.scores is not None
    arrays = batch.pixels, batch.scores, batch.lens[:, :9], batch.left
    pixels, scores, cameras, left = map(DeviceArray.from_numpy, arrays)
    poses = lifter.lift(pixels, layout, scores=scores, side=left, camera=cameras).numpy()  # type: ignore[arg-type]
    valid = ~np.isnan(poses).any(axis=(1, 2))
    return float(lift_errors_mm(poses, valid, frontend.lift(batch, lifter.runner.run)).mean())
