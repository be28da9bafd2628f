"""From a checkpoint to a verified bundle."""

import importlib
import math
import re
import statistics
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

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
from graformer_deploy.errors import CheckError, GraformerError, InputError, UnavailableError, first_line
from graformer_deploy.export.job import Job
from graformer_deploy.export.outputs import Outputs
from graformer_deploy.formats.pose_files import read_poses
from graformer_deploy.formats.resolve import Hints
from graformer_deploy.model.checkpoint import checkpoint_bytes
from graformer_deploy.model.fold import fold
from graformer_deploy.model.load import load_model
from graformer_deploy.model.options import ImportOptions
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.metrics import joint_errors_mm, root_relative
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs
from graformer_deploy.runtime.cuda.driver import find_gpu
from graformer_deploy.runtime.cuda.session import GpuRunner
from graformer_deploy.runtime.fused import kernels_for
from graformer_deploy.runtime.runner import AUTO_ORDER, Runner, start
from graformer_deploy.system.builtin import DEFAULT_BUNDLE

# Each has a module of that name in `export`, with `write(job)`. ONNX is first, since engines are built from it.
TARGETS = ("onnx", "torchscript", "tensorrt", "torch-tensorrt", "fused")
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
    required = [*(targets or ()), *(["fused"] if options.get("archs") else ())]
    bundle = build(model, Options(precision, TARGETS if targets is None else required, required, **options), progress)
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
    job = Job(fold(network), precision, max_batch, arch_numbers, probes)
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
    bundle, gpu_ms = Bundle(manifest, job.files), dict[str, float]()
    on_probes = Outputs(bundle, probes), expected
    on_held_out = None if held_out is None else (Outputs(bundle, held_out), network.run(held_out))
    for target in TARGETS:
        if target != "onnx" and target not in options.targets:
            manifest.skipped[target] = f"not asked for; compile with --target {target}"
            continue
        progress(f"building {target}")
        before = set(job.files)
        try:
            artifacts = _write(target, job)
            runners = [start(bundle, artifact) if _runs_here(artifact) else None for artifact in artifacts]
        except UnavailableError as error:
            if target == "onnx" or target in options.required:
                raise UnavailableError(f"cannot build {target}: {error}") from error.__cause__
            manifest.skipped[target] = str(error)
            for name in set(job.files) - before:
                del job.files[name]
            continue
        for artifact, runner in zip(artifacts, runners, strict=True):
            artifact.budget_mm = budgets[artifact.precision]
            _verify(artifact, runner, on_probes, on_held_out if artifact.precision == "int8" else None)
            if isinstance(runner, GpuRunner):
                gpu_ms.setdefault(target, statistics.median(runner.device_ms(probes[:64]) for _ in range(50)))
        manifest.artifacts += artifacts
    if len(gpu_ms) > 1:
        manifest.backend_order.sort(key=lambda backend: gpu_ms.get(backend, math.inf))
    return bundle


def _write(target: str, job: Job) -> list[Artifact]:
    try:
        return importlib.import_module(f"graformer_deploy.export.{target.replace('-', '_')}").write(job)
    except (GraformerError, OSError, MemoryError):
        raise
    except Exception as error:  # each vendor's compiler has exceptions of its own
        raise UnavailableError(f"its compiler raised {type(error).__name__}: {first_line(error)}") from error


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


def _runs_here(artifact: Artifact) -> bool:
    gpu = find_gpu()
    if artifact.backend == "fused":
        return gpu is not None and bool(kernels_for(artifact.kernels, gpu.arch))
    return gpu is not None if artifact.backend == "tensorrt" else artifact.backend is not None


def _verify(
    artifact: Artifact,
    runner: Runner | None,
    probes: tuple[Outputs, np.ndarray],
    held_out: tuple[Outputs, np.ndarray] | None,
) -> None:
    """Record the artifact's drift, and fail if it is over budget. INT8 is judged on poses like its calibration's."""

    def drift_mm(outputs: Outputs, expected: np.ndarray) -> np.ndarray:
        return joint_errors_mm(runner.run(outputs.inputs) if runner else outputs.simulated(artifact), expected)

    on_probes = drift_mm(*probes)
    drift = drift_mm(*held_out) if held_out else on_probes
    artifact.verified = runner is not None
    artifact.mean_drift_mm, artifact.max_drift_mm = float(drift.mean()), float(drift.max())
    artifact.probe_limit_mm = max(artifact.budget_mm, _PROBE_MARGIN * float(on_probes.mean()))
    if not artifact.mean_drift_mm <= artifact.budget_mm:
        size = f"drifts {artifact.mean_drift_mm:.3g} mm" if np.isfinite(drift).all() else "overflows"
        raise CheckError(
            f"{artifact.file} {size}{'' if runner else ' in simulation'}, over the budget of {artifact.budget_mm:g} "
            "mm; raise --max-drift-mm or use a finer precision. Nothing was written"
        )
