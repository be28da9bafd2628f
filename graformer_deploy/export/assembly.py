"""A bundle as its targets are written and verified, one after another."""

import dataclasses
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

import numpy as np
from msgspec.structs import replace

from graformer_deploy.bundle.directory import Bundle
from graformer_deploy.bundle.manifest import Artifact, Manifest, Precision, gpu_precisions
from graformer_deploy.errors import CheckError, InputError, UnavailableError
from graformer_deploy.export.job import Job
from graformer_deploy.export.writers import Simulations, lift_writer_of, writer_of
from graformer_deploy.pose.metrics import joint_errors_mm
from graformer_deploy.pose.synthetic.slices import Sample
from graformer_deploy.runtime.backends import GRAPHS, TARGETS
from graformer_deploy.runtime.runner import Runner, faults_as_unavailable, runnable, start

_PROBE_MARGIN = 1.2  # for other machines' rounding
_TIMED_BATCH, _TIMED_CALLS = 64, 9


class Reference:
    """People of every evaluation slice, and the FP32 network's poses for them."""

    def __init__(self, sample: Sample, poses: np.ndarray) -> None:
        self.sample, self.poses = sample, poses
        self.simulations = Simulations(sample.inputs)


class Assembly:
    def __init__(self, job: Job, manifest: Manifest, probes: Reference, held_out: Reference | None) -> None:
        """
        Args:
            job: What the writers are given.
            manifest: With no artifacts yet.
            probes: What every artifact is judged on, and what the bundle keeps to try a backend on loading.
            held_out: What INT8 artifacts are judged on instead: more people, since they come close to their budget.
        """
        self._job, self._manifest = job, manifest
        self._probes, self._held_out = probes, held_out
        self._artifacts: list[Artifact] = []
        self._lift_artifacts: list[Artifact] = []
        self._gpu_runners: dict[str, Any] = {}
        self.skipped: dict[str, str] = {}

    def bundle(self) -> Bundle:
        """What has been built so far."""
        manifest = replace(
            self._manifest,
            artifacts=list(self._artifacts),
            lift_artifacts=list(self._lift_artifacts),
            entry_points=dict(self._job.entry_points),
            lift_probes=next((probes for probes in self._job.lift_probes if probes.file in self._job.files), None),
            skipped=dict(self.skipped),
        )
        return Bundle(manifest, dict(self._job.files))

    def begin(self, target: str, background: Executor) -> None:
        """Let a target start its slow work while others are written. Any fault comes up again when it is added."""
        writer = writer_of(target)
        if hasattr(writer, "begin"):
            with suppress(UnavailableError), faults_as_unavailable("it failed"):
                writer.begin(self._job, background)

    def add_network(self, target: str, required: bool) -> None:
        """Write and verify a target. Unless it is `required`, a fault only skips the precision that has it."""
        row = TARGETS[target]

        def verified(written: list[Artifact]) -> list[Artifact]:
            bundle = self.bundle()
            runners = {artifact.file: start(bundle, artifact) for artifact in _running_here(row.name, written)}
            artifacts = [self._verified(bundle, artifact, runners.get(artifact.file)) for artifact in written]
            if row.needs_gpu and row.auto and runners:
                self._gpu_runners.setdefault(row.name, next(iter(runners.values())))
            return artifacts

        graphs = [precision for precision in gpu_precisions(self._job.precision) if self._has(GRAPHS, precision)]
        precisions = graphs if row.builds_on_loading else [self._job.precision]
        self._artifacts += self._built(target, writer_of(target), precisions, verified, required)

    def add_lift(self, target: str, required: bool) -> None:
        """Likewise the pre- and post-processing for a target that has been added."""
        writer = lift_writer_of(target)

        def verified(written: list[Artifact]) -> list[Artifact]:
            bundle = self.bundle()
            return [self._judged(artifact, *writer.measure(bundle, artifact)) for artifact in written]

        engines = [precision for precision in gpu_precisions(self._job.precision) if self._has(target, precision)]
        precisions = engines if TARGETS[target].builds_on_loading else [self._job.precision]
        self._lift_artifacts += self._built(f"{target} lift", writer, precisions, verified, required)

    def put_fastest_first(self) -> None:
        """If several of `auto`'s GPU backends ran here, time them and have it try them in that order."""
        if len(self._gpu_runners) < 2:
            return
        inputs, times_ms = self._job.example[:_TIMED_BATCH], {}
        for backend, runner in self._gpu_runners.items():
            with suppress(UnavailableError), faults_as_unavailable("it cannot be timed"):
                times_ms[backend] = statistics.median(runner.device_ms(inputs) for _ in range(_TIMED_CALLS))
        order = sorted(self._manifest.backend_order, key=lambda backend: times_ms.get(backend, math.inf))
        self._manifest = replace(self._manifest, backend_order=order)

    def _has(self, target: str, precision: Precision) -> bool:
        return any(artifact.target == target and artifact.precision == precision for artifact in self._artifacts)

    def _built(
        self,
        part: str,
        writer: ModuleType,
        precisions: list[Precision],
        verified: Callable[[list[Artifact]], list[Artifact]],
        required: bool,
    ) -> list[Artifact]:
        """Call the writer for each of `precisions`, and keep each precision of what it writes that passes."""
        files, files_before = self._job.files, set(self._job.files)
        written: dict[Precision, list[Artifact]] = defaultdict(list)
        passed: list[Artifact] = []
        faults: dict[Precision, str] = {}

        @contextmanager
        def attempt(precision: Precision) -> Iterator[None]:
            try:
                with faults_as_unavailable("it failed"):
                    yield
            except (UnavailableError, CheckError, InputError) as error:
                if required:
                    raise type(error)(f"cannot build {part}: {error}. Nothing was written") from error.__cause__
                faults[precision] = str(error)

        for precision in precisions:
            with attempt(precision):
                for artifact in writer.write(dataclasses.replace(self._job, precision=precision)):
                    written[artifact.precision].append(artifact)
        for precision, artifacts in written.items():
            with attempt(precision):
                passed += verified(artifacts)

        if faults and not passed:
            self.skipped[part] = next(iter(faults.values()))
            unwanted = set(files) - files_before
        else:
            self.skipped |= {f"{part} {precision}": reason for precision, reason in faults.items()}
            unwanted = {artifact.file for precision in faults for artifact in written[precision]}
        for name in unwanted:
            del files[name]
        return passed

    def _verified(self, bundle: Bundle, artifact: Artifact, runner: Runner | None) -> Artifact:
        def drift_mm(reference: Reference) -> np.ndarray:
            run = runner.run if runner else self._job.simulators.get(artifact.file)
            poses = run(reference.sample.inputs) if run else reference.simulations.of(bundle, artifact)
            return joint_errors_mm(poses, reference.poses)

        on_probes, ran = drift_mm(self._probes), runner is not None
        if self._held_out and artifact.precision == "int8":
            artifact = self._judged(artifact, drift_mm(self._held_out), ran, self._held_out.sample)
        else:
            artifact = self._judged(artifact, on_probes, ran, self._probes.sample)
        return replace(artifact, probe_limit_mm=max(artifact.budget_mm, _PROBE_MARGIN * float(on_probes.mean())))

    def _judged(self, artifact: Artifact, drift_mm: np.ndarray, ran: bool, sample: Sample | None = None) -> Artifact:
        """The artifact with its drift recorded. Raises CheckError if the worst evaluation slice is over the budget."""
        budget_mm, mean_mm = self._job.budgets_mm[artifact.precision], float(drift_mm.mean())
        slice_name, worst_mm = sample.worst(drift_mm) if sample else (None, mean_mm)
        if not worst_mm <= budget_mm:
            fault = f"drifts {worst_mm:.3g} mm" if math.isfinite(worst_mm) else "overflows"
            people = f" on {slice_name} poses" if slice_name else ""
            where = "" if ran else " in simulation"
            raise CheckError(
                f"{artifact.file} {fault}{people}{where}, over the budget of {budget_mm:g} mm; "
                "raise --max-drift-mm or use a finer precision"
            )
        return replace(
            artifact,
            verified=ran,
            mean_drift_mm=mean_mm,
            max_drift_mm=float(drift_mm.max()),
            worst_kind=slice_name,
            worst_kind_drift_mm=worst_mm,
            budget_mm=budget_mm,
        )


def _running_here(backend: str, written: list[Artifact]) -> list[Artifact]:
    try:
        return runnable(backend, [artifact for artifact in written if artifact.backend])
    except UnavailableError:
        return []
