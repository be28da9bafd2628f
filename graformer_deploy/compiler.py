"""From a checkpoint to a verified bundle."""

import math
import re
import statistics
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from graformer_deploy.bundle.directory import (
    CHECKPOINT,
    PROBE_INPUTS,
    PROBE_OUTPUTS,
    Bundle,
    check_destination,
    npy_bytes,
    write_bundle,
)
from graformer_deploy.bundle.manifest import DEFAULT_BUDGETS_MM, FORMAT_VERSION, Artifact, Manifest, Precision
from graformer_deploy.errors import CheckError, InputError, UnavailableError
from graformer_deploy.export.job import Job
from graformer_deploy.export.outputs import Outputs, lift_writer_of, writer_of
from graformer_deploy.formats.pose_files import read_poses
from graformer_deploy.formats.resolve import Hints
from graformer_deploy.model.checkpoint import checkpoint_bytes
from graformer_deploy.model.fold import fold
from graformer_deploy.model.load import load_model
from graformer_deploy.model.options import ImportOptions
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.metrics import joint_errors_mm, root_relative
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs
from graformer_deploy.runtime.backends import AUTO_ORDER, GRAPHS, TARGETS
from graformer_deploy.runtime.runner import Runner, faults_as_unavailable, runnable, start
from graformer_deploy.system.builtin import DEFAULT_BUNDLE

MAX_BATCH_LIMIT = 65_536
_BUILDING = threading.Lock()
_PROBES = 256
_PROBE_MARGIN = 1.2  # for other machines' rounding, and other synthetic poses


@dataclass(frozen=True)
class Options:
    """See `compile`."""

    precision: Precision
    targets: Sequence[str]
    required: Sequence[str] = ()
    archs: Sequence[str] = ()
    max_batch: int = 1024
    calib: str | Path | None = None
    calib_hints: Hints | None = None
    ranges: str = "mse"
    max_drift_mm: float | None = None
    official: ImportOptions | None = None
    layout: str | None = None
    only_here: bool = False

    def __post_init__(self) -> None:
        if self.precision not in DEFAULT_BUDGETS_MM:
            raise InputError(f"precision is {self.precision!r}; expected one of: {', '.join(DEFAULT_BUDGETS_MM)}")
        if unknown := [target for target in self.targets if target not in TARGETS]:
            raise InputError(f"there is no target {unknown[0]!r}; expected one of: {', '.join(TARGETS)}")
        if not 1 <= self.max_batch <= MAX_BATCH_LIMIT:
            raise InputError(f"the largest batch is {self.max_batch}; expected 1 to {MAX_BATCH_LIMIT:,}")
        if self.max_drift_mm is not None and not 0 < self.max_drift_mm < math.inf:
            raise InputError(f"the drift budget is {self.max_drift_mm} mm; expected a positive number")
        if self.calib is not None and self.precision != "int8":
            raise InputError(f"calibration data is for INT8, not {self.precision}; add --precision int8")


def compile(
    model: str | Path = "body",
    precision: Precision = "fp16",
    *,
    out: str | Path = DEFAULT_BUNDLE,
    targets: Sequence[str] | None = None,
    progress: Callable[[str], object] = lambda stage: None,
    **options: Any,
) -> Path:
    """Build and verify a bundle, and write it to `out`. If anything fails, `out` is left as it was.

    By default every target is tried, and those that this machine cannot build are recorded as skipped. One named in
    `targets` must build. The other options are the command line's: `archs` (such as `["sm_87"]`), `max_batch`,
    `max_drift_mm`, `calib` with `calib_hints` and `ranges`, and `official` for an official checkpoint.
    """
    check_destination(Path(out))
    required = [GRAPHS, *(targets or ()), *(["fused"] if options.get("archs") else ())]
    tried = list(TARGETS) if targets is None else required
    bundle = build(model, Options(precision, tried, required, **options), progress)
    write_bundle(bundle, Path(out))
    return Path(out)


@contextmanager
def _alone_on_one_thread() -> Iterator[None]:
    """torch's exporters keep global state, and on a busy machine its threads stall on operators this small."""
    with _BUILDING:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


@_alone_on_one_thread()
def build(model: str | Path, options: Options, progress: Callable[[str], object] = lambda stage: None) -> Bundle:
    precision, max_batch = options.precision, options.max_batch
    arch_numbers, budgets = _parse_archs(options.archs), _budgets(precision, options.max_drift_mm)
    checkpoint = load_model(model, options.official)
    network, frontend = checkpoint.network, Frontend.of(checkpoint.network.skeleton, checkpoint.normalisation)
    probes = synthetic_inputs(frontend, _PROBES)
    expected = root_relative(network.run(probes))
    if not np.isfinite(expected).all():
        raise InputError(f"{model} gives NaN or infinity on ordinary poses; its weights are unusable")
    job = Job(
        model=fold(network),
        precision=precision,
        max_batch=max_batch,
        archs=arch_numbers,
        example=probes,
        config=network.config,
        frontend=frontend,
        layout=options.layout,
        budgets_mm=budgets,
        only_here=options.only_here,
    )
    job.files |= {CHECKPOINT: checkpoint_bytes(checkpoint), PROBE_INPUTS: npy_bytes(probes)}
    job.files[PROBE_OUTPUTS] = npy_bytes(expected)
    held_out = None
    if precision == "int8":
        from graformer_calib import calibrate

        progress("searching for an INT8 plan")
        poses = read_poses(Path(options.calib), network.skeleton, options.calib_hints) if options.calib else None
        adjusted, plan, held_out = calibrate(job.model, frontend, poses, budgets["int8"], options.ranges)
        job.int8 = adjusted, plan

    manifest = Manifest(
        FORMAT_VERSION,
        model=Path(model).name,
        config=network.config,
        skeleton=network.skeleton,
        bones=list(network.skeleton.bones),
        normalisation=checkpoint.normalisation,
        precision=precision,
        max_batch=max_batch,
        probes=_PROBES,
        backend_order=list(AUTO_ORDER),
        artifacts=[],
        skipped={},
        assumed=checkpoint.assumed,
        int8=job.int8[1] if job.int8 else None,
        layouts={name: matrix.tolist() for name, matrix in frontend.layouts.items()},
    )
    on_probes = Outputs(probes), expected
    on_held_out = None if held_out is None else (Outputs(held_out), network.run(held_out))
    assembly = _Assembly(job, manifest, on_probes, on_held_out)
    for target in TARGETS:
        if target not in options.targets:
            assembly.skipped[target] = f"not asked for; compile with --target {target}"
            continue
        progress(f"building {target}")
        with assembly.attempt(target, required=target in options.required):
            assembly.add_network(target)
        if target not in assembly.skipped:
            with assembly.attempt(f"{target} lift", required=False):
                assembly.add_lift(target)
    return assembly.bundle()


@dataclass
class _Assembly:
    """A bundle as its targets are added."""

    job: Job
    manifest: Manifest
    """With no artifacts yet."""
    probes: tuple[Outputs, np.ndarray]
    held_out: tuple[Outputs, np.ndarray] | None
    artifacts: list[Artifact] = field(default_factory=list)
    lift_artifacts: list[Artifact] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    gpu_ms: dict[str, float] = field(default_factory=dict)

    def bundle(self) -> Bundle:
        manifest = replace(
            self.manifest,
            backend_order=sorted(AUTO_ORDER, key=lambda backend: self.gpu_ms.get(backend, math.inf)),
            artifacts=list(self.artifacts),
            lift_artifacts=list(self.lift_artifacts),
            skipped=dict(self.skipped),
        )
        return Bundle(manifest, dict(self.job.files))

    @contextmanager
    def attempt(self, part: str, required: bool) -> Iterator[None]:
        """If a part that is not required fails in any way, its files are dropped and the reason is recorded."""
        files_before = dict(self.job.files)
        try:
            with faults_as_unavailable("it failed"):
                yield
        except (UnavailableError, CheckError) as error:
            if required:
                raise type(error)(f"cannot build {part}: {error}. Nothing was written") from error.__cause__
            self.skipped[part] = str(error)
            self.job.files = files_before

    def add_network(self, target: str) -> None:
        row = TARGETS[target]
        written = writer_of(target).write(self.job)
        try:
            run_here = runnable(row.name, [artifact for artifact in written if artifact.backend])
        except UnavailableError:
            run_here = []
        bundle = self.bundle()
        runners = {artifact.file: start(bundle, artifact) for artifact in run_here}
        verified = [self._verified(bundle, artifact, runners.get(artifact.file)) for artifact in written]
        if row.needs_gpu and row.auto and run_here and not self.job.only_here:
            self.gpu_ms[row.name] = _device_ms(runners[run_here[0].file], self.job.example[:64])
        self.artifacts += verified

    def add_lift(self, target: str) -> None:
        writer = lift_writer_of(target)
        if writer is None:
            return
        written = writer.write(self.job)
        bundle = self.bundle()
        self.lift_artifacts += [self._judged(artifact, *writer.measure(bundle, artifact)) for artifact in written]

    def _verified(self, bundle: Bundle, artifact: Artifact, runner: Runner | None) -> Artifact:
        """INT8 is judged on poses like its calibration's."""

        def drift_mm(outputs: Outputs, expected: np.ndarray) -> np.ndarray:
            poses = runner.run(outputs.inputs) if runner else outputs.simulated(bundle, artifact)
            return joint_errors_mm(poses, expected)

        on_probes = drift_mm(*self.probes)
        drift = drift_mm(*self.held_out) if self.held_out and artifact.precision == "int8" else on_probes
        artifact = self._judged(artifact, drift, ran=runner is not None)
        return replace(artifact, probe_limit_mm=max(artifact.budget_mm, _PROBE_MARGIN * float(on_probes.mean())))

    def _judged(self, artifact: Artifact, drift_mm: np.ndarray, ran: bool) -> Artifact:
        """The artifact with its drift recorded. Raises CheckError if that is over its budget."""
        mean_mm, budget_mm = float(drift_mm.mean()), self.job.budgets_mm[artifact.precision]
        if not mean_mm <= budget_mm:
            size = f"drifts {mean_mm:.3g} mm" if np.isfinite(drift_mm).all() else "overflows"
            raise CheckError(
                f"{artifact.file} {size}{'' if ran else ' in simulation'}, over the budget of {budget_mm:g} mm; "
                "raise --max-drift-mm or use a finer precision"
            )
        return replace(
            artifact, verified=ran, mean_drift_mm=mean_mm, max_drift_mm=float(drift_mm.max()), budget_mm=budget_mm
        )


def _device_ms(runner: Any, inputs: np.ndarray) -> float:
    return statistics.median(runner.device_ms(inputs) for _ in range(50))


def _parse_archs(archs: Sequence[str]) -> list[int]:
    numbers = [re.fullmatch(r"(?:sm_?)?(\d{2,3})a?", arch) for arch in archs]
    if not all(numbers):
        raise InputError(f"the architecture is {archs[numbers.index(None)]!r}; expected a name like sm_87")
    return list(dict.fromkeys(int(number[1]) for number in numbers if number))


def _budgets(precision: Precision, asked_mm: float | None) -> dict[Precision, float]:
    """The finer precisions in a bundle keep their own budgets, unless a looser one was asked for than the default."""
    if asked_mm is None:
        return DEFAULT_BUDGETS_MM
    slack = max(1.0, asked_mm / DEFAULT_BUDGETS_MM[precision])
    return {name: budget * slack for name, budget in DEFAULT_BUDGETS_MM.items()} | {precision: asked_mm}
