"""Latency and throughput of every backend, side by side in one run."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, replace

from graformer_deploy.bundle.directory import Bundle, read_bundle
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.errors import CheckError, InputError, UnavailableError
from graformer_deploy.lifter import Lifter
from graformer_deploy.pose.people import People
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs, synthetic_poses
from graformer_deploy.reports.footprint import footprint
from graformer_deploy.reports.scoring import Judge, Score, can_run_checkpoint, data_pieces, reference_network
from graformer_deploy.runtime.backends import BACKENDS
from graformer_deploy.runtime.cuda.driver import find_gpu
from graformer_deploy.runtime.runner import Runner, worth_running
from graformer_deploy.runtime.torchscript import TorchRunner, load_torch, torch_device
from graformer_deploy.system.processor import cpu_name, usable_cores

PAPER_MS, PAPER_BATCH, PAPER_HARDWARE = 15.0, 64, "RTX 2080 Ti"
MAX_BATCH = 2**20
BASELINE = "eager"
PEER = "onnxruntime"
_POOL = 4096  # generated people, from whom the batches are drawn
_ROUNDS, _MIN_CALLS = 3, 2  # backends take turns, so that a busy moment does not fall on one of them


@dataclass(frozen=True)
class Subject:
    """Something to time."""

    backend: str
    precision: str
    device: str
    run: Callable[[Any], Any]
    device_ms: Callable[[np.ndarray], float] | None = None
    arithmetic: str | None = None
    """Of the GEMMs, where the precision does not say."""
    lifter: Lifter | None = None
    artifact: Artifact | None = None

    @classmethod
    def of(cls, backend: str, precision: str, runner: Runner, run: Callable | None = None, **more: Any) -> "Subject":
        """A runner, called through `run` if that is given."""
        device_ms = getattr(runner, "device_ms", None) if runner.device == "cuda" else None
        arithmetic = getattr(runner, "arithmetic", None)
        return cls(backend, precision, runner.device, run or runner.run, device_ms, arithmetic, **more)


class Timing(Struct):
    """Times are host to host, NumPy in and NumPy out, except `device_*`."""

    backend: str
    precision: str
    device: str
    batch: int
    calls: int
    median_ms: float
    p90_ms: float
    p99_ms: float
    poses_per_s: float
    device_median_ms: float | None
    device_p99_ms: float | None
    times_faster_than_paper: float | None
    times_faster_than_eager: float | None = None
    times_faster_than_onnxruntime: float | None = None
    """Than the fastest of ONNX Runtime's rows at this batch."""
    arithmetic: str | None = None
    # The rest are measured with `--data`.
    size_mb: float | None = None
    load_ms: float | None = None
    memory_mb: float | None = None
    mean_drift_mm: float | None = None
    mpjpe_mm: float | None = None


class Report(Struct):
    hardware: dict[str, str | int | None]
    paper: dict[str, str | float]
    data: str
    timed: Literal["run", "lift"]
    results: list[Timing]
    notes: list[str]
    not_run: dict[str, str]


def hardware(threads: int | None = None) -> dict[str, str | int | None]:
    gpu = find_gpu()
    return {"cpu": cpu_name(), "threads": threads or usable_cores(), "gpu": gpu.name if gpu else None}


def bench(
    path: Path,
    batches: Sequence[int],
    backend: str | None = None,
    threads: int | None = None,
    seconds: float = 1.0,
    data: People | None = None,
    whole_lift: bool = False,
) -> Report:
    """Time a bundle's backends and the unfolded network.

    Args:
        path: The bundle's directory.
        batches: The batch sizes.
        backend: The only one to time. By default, every one that runs here.
        threads: For the CPU backends. By default, every core.
        seconds: The time spent on each backend at each batch.
        data: People to time it on. Each backend's footprint and its accuracy on them are then measured too.
        whole_lift: Time `Lifter.lift`, with its pre- and post-processing, in place of the network alone.
    """
    if not all(1 <= batch <= MAX_BATCH for batch in batches) or not 0 < seconds < np.inf:
        raise InputError(
            f"got batches {list(batches)} for {seconds} s; expected 1 to {MAX_BATCH:,} and a positive time"
        )
    bundle = read_bundle(path)
    subjects, not_run = bundle_subjects(bundle, backend, threads)
    facts = {} if data is None else _facts(path, bundle, subjects, data, threads)
    pool: np.ndarray | People
    if whole_lift:
        subjects = [_lifting(subject) for subject in subjects if subject.lifter]
        pool = synthetic_poses(bundle.manifest.skeleton, _POOL, seed=3) if data is None else data
    elif data is None:
        pool = synthetic_inputs(bundle.frontend, _POOL, seed=3)
    else:
        pool = next(data_pieces(bundle, data)).sample.inputs
    timings = [timing for batch in batches for timing in measure(subjects, pool, batch, seconds)]
    results = [replace(timing, **facts.get((timing.backend, timing.precision), {})) for timing in timings]

    notes = _int8_notes(results)
    in_fp32 = [subject.backend for subject in subjects if subject.precision == "fp32" and subject.backend != BASELINE]
    if bundle.manifest.precision == "fp16" and in_fp32:
        notes.append(f"A CPU runs the FP32 graph faster, so that runs on {' and '.join(in_fp32)}.")
    paper: dict = {"median_ms": PAPER_MS, "batch": PAPER_BATCH, "hardware": f"{PAPER_HARDWARE} (other hardware)"}
    name = "synthetic poses" if data is None else data.name
    return Report(hardware(threads), paper, name, "lift" if whole_lift else "run", results, notes, not_run)


def _facts(
    path: Path, bundle: Bundle, subjects: list[Subject], data: People, threads: int | None
) -> dict[tuple[str, str], dict[str, float | None]]:
    """The fields of `Timing` that hold at any batch, by backend and precision."""
    _, network = reference_network(bundle)
    scores = [Score() for _ in subjects]
    for piece in data_pieces(bundle, data):
        judge = Judge(piece, network(piece.sample.inputs))
        for subject, score in zip(subjects, scores, strict=True):
            judge.add(score, subject.run(piece.sample.inputs) if subject.lifter else judge.reference)

    facts = {}
    for subject, score in zip(subjects, scores, strict=True):
        costs = asdict(footprint(path, bundle, subject.artifact, threads)) if subject.artifact else {}
        accuracy = {"mean_drift_mm": score.drift.mean_mm, "mpjpe_mm": score.error.mean_mm if score.labelled else None}
        facts[subject.backend, subject.precision] = costs | accuracy
    return facts


def _lifting(subject: Subject) -> Subject:
    """The same backend, from people's pixels."""
    assert subject.lifter
    lift = subject.lifter.lift

    def run(people: People) -> np.ndarray:
        return lift(people.keypoints_px, people.layout, scores=people.scores, camera=people.camera, side=people.side)

    return Subject(subject.backend, subject.precision, subject.device, run, arithmetic=subject.arithmetic)


def bundle_subjects(bundle: Bundle, only: str | None, threads: int | None) -> tuple[list[Subject], dict[str, str]]:
    """Each backend through `Lifter.run`, then the unfolded network; and why the others do not run."""
    subjects, not_run = [], {}
    for backend in [only] if only else BACKENDS:
        try:
            for artifact in worth_running(bundle, backend):
                lifter = Lifter(bundle, artifact, threads)
                source = {"lifter": lifter, "artifact": artifact}
                subjects.append(Subject.of(backend, lifter.precision, lifter.runner, lifter.run, **source))
        except (UnavailableError, CheckError) as error:
            if only:
                raise
            not_run[backend] = str(error)
    if not can_run_checkpoint(bundle):
        return subjects, not_run | {BASELINE: "it needs torch, and a bundle that has its checkpoint"}
    from graformer_deploy.model.checkpoint import network_in

    if threads:
        load_torch().set_num_threads(threads)
    eager = TorchRunner(network_in(bundle).to(torch_device()), MAX_BATCH)
    return [*subjects, Subject.of(BASELINE, "fp32", eager)], not_run


def measure(subjects: list[Subject], pool: np.ndarray | People, batch: int, seconds: float) -> list[Timing]:
    """Time each subject for `seconds` on batches drawn from `pool`. Each call gets other poses than the one before."""
    rng = np.random.default_rng(batch)
    inputs = itertools.cycle([pool[rng.integers(len(pool), size=batch)] for _ in range(16 if batch <= 4096 else 2)])

    def sample(time_ms: Callable[[Any], float], duration: float) -> list[float]:
        times_ms: list[float] = []
        end = time.perf_counter() + duration
        while len(times_ms) < _MIN_CALLS or time.perf_counter() < end:
            times_ms.append(time_ms(next(inputs)))
        return times_ms

    for subject in subjects:
        sample(partial(_host_ms, subject), seconds / 10)  # warm-up
    host_ms: list[list[float]] = [[] for _ in subjects]
    device_ms: list[list[float]] = [[] for _ in subjects]
    for _ in range(_ROUNDS):
        for subject, on_host, on_device in zip(subjects, host_ms, device_ms, strict=True):
            on_host += sample(partial(_host_ms, subject), seconds / _ROUNDS)
            if subject.device_ms:
                on_device += sample(subject.device_ms, seconds / _ROUNDS / 2)

    timings = [_timing(batch, *measured) for measured in zip(subjects, host_ms, device_ms, strict=True)]
    eager_ms, peer_ms = _fastest_ms(timings, BASELINE), _fastest_ms(timings, PEER)
    for timing in timings:
        timing.times_faster_than_eager = eager_ms / timing.median_ms if eager_ms else None
        timing.times_faster_than_onnxruntime = peer_ms / timing.median_ms if peer_ms else None
    return timings


def _host_ms(subject: Subject, inputs: np.ndarray | People) -> float:
    began = time.perf_counter()
    subject.run(inputs)
    return 1000 * (time.perf_counter() - began)


def _timing(batch: int, subject: Subject, host_ms: list[float], device_ms: list[float]) -> Timing:
    median_ms, p90_ms, p99_ms = np.percentile(host_ms, [50, 90, 99]).tolist()
    return Timing(
        backend=subject.backend,
        precision=subject.precision,
        device=subject.device,
        batch=batch,
        calls=len(host_ms),
        median_ms=median_ms,
        p90_ms=p90_ms,
        p99_ms=p99_ms,
        poses_per_s=1000 * batch / median_ms,
        device_median_ms=float(np.median(device_ms)) if device_ms else None,
        device_p99_ms=float(np.percentile(device_ms, 99)) if device_ms else None,
        times_faster_than_paper=PAPER_MS / median_ms if batch == PAPER_BATCH else None,
        arithmetic=subject.arithmetic or subject.precision.upper(),
    )


def _fastest_ms(timings: list[Timing], backend: str) -> float | None:
    return min((timing.median_ms for timing in timings if timing.backend == backend), default=None)


def _int8_notes(results: list[Timing]) -> list[str]:
    return [
        f"INT8 is slower than {other.precision.upper()} on {int8.backend} at batch {int8.batch}: "
        f"{int8.median_ms:.3g} ms against {other.median_ms:.3g} ms."
        for int8, other in itertools.product(results, repeat=2)
        if int8.precision == "int8"
        and (int8.backend, int8.batch) == (other.backend, other.batch)
        and int8.median_ms > other.median_ms
    ]
