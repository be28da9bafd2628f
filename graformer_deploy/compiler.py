"""From a checkpoint to a verified bundle."""

import gc
import math
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import torch

from graformer_deploy.bundle.directory import (
    CHECKPOINT,
    PROBE_INPUTS,
    PROBE_OUTPUTS,
    Bundle,
    check_destination,
    npy_bytes,
    read_bundle,
    write_bundle,
)
from graformer_deploy.bundle.manifest import DEFAULT_BUDGETS_MM, FORMAT_VERSION, Manifest, Precision
from graformer_deploy.errors import InputError
from graformer_deploy.export.assembly import Assembly, Reference
from graformer_deploy.export.job import Job
from graformer_deploy.formats.hints import Hints
from graformer_deploy.model.checkpoint import Checkpoint, checkpoint_bytes
from graformer_deploy.model.fold import fold
from graformer_deploy.model.load import load_model
from graformer_deploy.model.options import ImportOptions
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.metrics import root_relative
from graformer_deploy.pose.synthetic.slices import sample_slices
from graformer_deploy.runtime.backends import AUTO_ORDER, GRAPHS, TARGETS
from graformer_deploy.system.builtin import DEFAULT_BUNDLE, model_path
from graformer_deploy.system.files import printable

if TYPE_CHECKING:
    from graformer_calib.plans import Plans

MAX_BATCH_LIMIT = 65_536
_BUILDING = threading.Lock()
_PROBES = 256
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


@dataclass(frozen=True)
class Options:
    """What to build. `compile` describes the rest."""

    precision: Precision
    targets: Sequence[str]
    """Those to try."""
    required: Sequence[str] = ()
    """Those of `targets` whose failure ends the build."""
    archs: Sequence[str] = ()
    max_batch: int = 1024
    calib: str | Path | None = None
    calib_hints: Hints | None = None
    ranges: str = "mse"
    max_drift_mm: float | None = None
    official: ImportOptions | None = None
    layout: str | None = None
    only_here: bool = False
    """See `Job.only_here`."""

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

    Args:
        model: A built-in model's name, a checkpoint (ours or an official one), or a bundle to build anew.
        precision: `fp32`, `fp16` or `int8`.
        out: The bundle's directory.
        targets: Those that must build, beside `onnx`. By default every target is tried, and one that this machine
            cannot build is recorded as skipped.
        progress: Called with the name of each stage as it begins.
        **options: As on the command line: `layout` for the lift graph, `archs` (such as `["sm_87"]`), `max_batch`,
            `max_drift_mm`, `calib` with `calib_hints` and `ranges`, and `official` for an official checkpoint.
    """
    check_destination(Path(out))
    required = [GRAPHS, *(targets or ())]
    if options.get("archs"):
        required += [target for target, row in TARGETS.items() if row.takes_archs]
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


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """Generating code makes millions of objects, and each full collection also walks all of torch's."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@_alone_on_one_thread()
@_collecting_rarely()
def build(model: str | Path, options: Options, progress: Callable[[str], object] = lambda stage: None) -> Bundle:
    """`compile`, into memory."""
    archs = list(dict.fromkeys(_arch_number(arch) for arch in options.archs))
    name, checkpoint = _load(model, options.official)
    network = checkpoint.network
    frontend = Frontend.of(network.skeleton, checkpoint.normalisation)
    layout = _lift_layout(frontend, options)

    people = sample_slices(frontend, _PROBES)
    probes = Reference(people, root_relative(network.run(people.inputs)))
    if not np.isfinite(probes.poses).all():
        raise InputError(f"{model} gives NaN or infinity on ordinary poses; its weights are unusable")
    job = Job(
        model=fold(network),
        precision=options.precision,
        max_batch=options.max_batch,
        archs=archs,
        example=probes.sample.inputs,
        config=network.config,
        frontend=frontend,
        layout=layout,
        budgets_mm=_budgets(options.precision, options.max_drift_mm),
        only_here=options.only_here,
        files={
            CHECKPOINT: checkpoint_bytes(checkpoint),
            PROBE_INPUTS: npy_bytes(probes.sample.inputs),
            PROBE_OUTPUTS: npy_bytes(probes.poses),
        },
    )
    manifest, held_out = _empty_manifest(name, checkpoint, job), None
    if options.precision == "int8":
        progress("searching for an INT8 plan")
        plans = _int8_plans(job, options)
        held_out = Reference(plans.held_out, plans.held_out_poses)
        if plans.static:
            job.int8, job.int8_tensorrt = plans.static.int8, plans.static.for_tensorrt
            manifest = msgspec.structs.replace(manifest, int8=plans.static.plan)
        if plans.dynamic:
            job.int8_fused_cpu = plans.dynamic.int8
            manifest = msgspec.structs.replace(manifest, int8_fused_cpu=plans.dynamic.plan)

    assembly = Assembly(job, manifest, probes, held_out)
    background = ThreadPoolExecutor(1)
    try:
        for target, row in TARGETS.items():
            if target in options.targets:
                progress(f"building {target}")
                assembly.add_network(target, required=target in options.required)
            else:
                assembly.skipped[target] = f"not asked for; compile with --target {target}"
            if row.lift_writer and (row.lifts_for_all or target not in assembly.skipped):
                assembly.add_lift(target, required=target == GRAPHS and layout is not None)
            if target == GRAPHS:
                for later in dict.fromkeys(options.targets):
                    assembly.begin(later, background)
    finally:
        background.shutdown(cancel_futures=True)
    assembly.put_fastest_first()
    return assembly.bundle()


def _load(model: str | Path, official: ImportOptions | None) -> tuple[str, Checkpoint]:
    """The model's name and its checkpoint. A bundle passes on its own model's name, and what was assumed of it."""
    checkpoint = load_model(model, official)
    if not model_path(model).is_dir():
        return printable(Path(model).name), checkpoint
    manifest = read_bundle(model).manifest
    return manifest.model, replace(checkpoint, assumed=manifest.assumed)


def _lift_layout(frontend: Frontend, options: Options) -> str | None:
    """Of a layout that holds both hands, the lift graph takes the one that the calibration's side names."""
    side = options.calib_hints.side if options.calib_hints else None
    if options.layout is None:
        return None
    frontend.table(options.layout, side)  # refuses one that cannot feed this model
    return options.layout if options.layout in frontend.layouts else f"{options.layout}-{side}"


def _empty_manifest(name: str, checkpoint: Checkpoint, job: Job) -> Manifest:
    skeleton = job.frontend.skeleton
    return Manifest(
        format_version=FORMAT_VERSION,
        model=name,
        config=job.config,
        skeleton=skeleton,
        bones=list(skeleton.bones),
        takes_height=skeleton.extends_body,
        normalisation=job.frontend.normalisation,
        precision=job.precision,
        max_batch=job.max_batch,
        probes=len(job.example),
        backend_order=list(AUTO_ORDER),
        artifacts=[],
        skipped={},
        assumed=checkpoint.assumed,
        prior=None if job.frontend.prior is None else job.frontend.prior.tolist(),
        layouts={layout: matrix.tolist() for layout, matrix in job.frontend.layouts.items()},
    )


def _int8_plans(job: Job, options: Options) -> "Plans":
    from graformer_calib import search_plans

    from graformer_deploy.formats.pose_files import read_poses

    poses = read_poses(Path(options.calib), job.frontend.skeleton, options.calib_hints) if options.calib else None
    dynamic = any(TARGETS[target].dynamic_int8 for target in options.targets)
    return search_plans(job.model, job.frontend, poses, job.budgets_mm["int8"], options.ranges, dynamic=dynamic)


def _arch_number(arch: str) -> int:
    parsed = re.fullmatch(r"(?:sm_?)?(\d{2,3})a?", arch)
    if parsed is None:
        raise InputError(f"the architecture is {arch!r}; expected a name like sm_87")
    return int(parsed[1])


def _budgets(precision: Precision, asked_mm: float | None) -> dict[Precision, float]:
    """The finer precisions in a bundle keep their own budgets, unless a looser one was asked for than the default."""
    if asked_mm is None:
        return DEFAULT_BUDGETS_MM
    slack = max(1.0, asked_mm / DEFAULT_BUDGETS_MM[precision])
    return {name: budget * slack for name, budget in DEFAULT_BUDGETS_MM.items()} | {precision: asked_mm}
