"""Every GPU backend and torch's own fast paths on this machine's GPU: values first, then times, in one run.

python benchmarks/gpu.py --out gpu-results      # writes results.json and chart.png
"""

import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import torch
import typer
from matplotlib.figure import Figure

from graformer_deploy import GraformerError, Lifter, compile
from graformer_deploy.bundle.directory import Bundle, read_bundle
from graformer_deploy.model.checkpoint import network_in
from graformer_deploy.model.fold import fold
from graformer_deploy.pose.metrics import joint_errors_mm, root_relative
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs, synthetic_poses
from graformer_deploy.reports.bench import Subject, Timing, bundle_subjects, hardware, measure
from graformer_deploy.runtime.cuda.arrays import DeviceArray
from graformer_deploy.runtime.cuda.driver import current_gpu

MAX_DRIFT_MM = 0.5
GRAPH_REPLAY, TORCH_COMPILE = "graph replay", "torch.compile"

_SANITIZED_PROGRAM = """
import sys, numpy, graformer_deploy
lifter = graformer_deploy.Lifter.load(sys.argv[1], "fused")
for batch in (1, 7, 301, 1027):
    lifter.run(numpy.ones((batch, len(lifter.joint_names), 2)))
"""


class Results(msgspec.Struct):
    hardware: dict
    compute_sanitizer: str
    not_run: dict[str, str]
    mean_drift_mm: dict[str, float] = {}
    fused_speed_up: dict[str, float] = {}
    """By device time."""
    results: list[Timing] = []


class Replay:
    """A torch module captured in a CUDA graph for one batch size, timed as our own runners are."""

    device = "cuda"

    def __init__(self, module: Callable, example: np.ndarray) -> None:
        self._input = torch.tensor(example, device="cuda")
        self._graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.no_grad():
            with torch.cuda.stream(torch.cuda.Stream()):
                for _ in range(3):
                    module(self._input)
            torch.cuda.synchronize()
            with torch.cuda.graph(self._graph):
                self._output = module(self._input)

    def run(self, inputs: np.ndarray) -> np.ndarray:
        self._input.copy_(torch.from_numpy(inputs))
        self._graph.replay()
        return self._output.cpu().numpy()

    def device_ms(self, inputs: np.ndarray) -> float:
        began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._input.copy_(torch.from_numpy(inputs))
        self._graph.replay()
        began.record()
        self._graph.replay()
        ended.record()
        ended.synchronize()
        return began.elapsed_time(ended)


def torch_peers(bundle: Bundle) -> dict[str, Callable]:
    """The folded FP16 model, as it is and tuned. `Replay` adds the graph to both."""
    half = fold(network_in(bundle)).in_half().cuda()
    return {GRAPH_REPLAY: half, TORCH_COMPILE: torch.compile(half, mode="max-autotune-no-cudagraphs", dynamic=False)}


def lift_on_gpu_arrays(lifter: Lifter, batch: int) -> tuple[Subject, float]:
    """All of `lift`, from pixels on the GPU until the poses are complete there; and its drift from the host's."""
    skeleton = lifter.frontend.skeleton
    people = synthetic_poses(skeleton, batch)
    assert people.keypoints_px is not None
    pixels, poses = DeviceArray.from_numpy(people.keypoints_px.astype("f4")), DeviceArray((batch, skeleton.joints, 3))
    options = {"layout": people.layout, "image_size": (1920, 1080), "side": "right", "max_misfit": np.inf}
    expected = lifter.lift(people.keypoints_px, **options)
    drift_mm = float(joint_errors_mm(lifter.lift(pixels, **options).numpy(), expected).mean())
    name = f"{lifter.backend} lift"
    return Subject(name, lifter.precision, "cuda", lambda _: lifter.lift(pixels, **options, out=poses)), drift_mm


def sanitize(bundle: Path) -> str:
    if not (tool := shutil.which("compute-sanitizer")):
        return "not run: compute-sanitizer is not on the PATH"
    command = [tool, "--error-exitcode=1", sys.executable, "-c", _SANITIZED_PROGRAM, str(bundle)]
    done = subprocess.run(command, capture_output=True, text=True)
    return "clean" if done.returncode == 0 else f"FAILED: {done.stdout[-2000:]}"


def chart(timings: list[Timing], title: str, path: Path) -> None:
    figure = Figure((9, 5), layout="constrained")
    axes = figure.subplots()
    lines: dict[str, list[tuple[int, float]]] = {}
    for timing in timings:
        if timing.device_median_ms:
            lines.setdefault(timing.backend, []).append((timing.batch, 1000 * timing.device_median_ms))
    for backend, points in lines.items():
        axes.loglog(*zip(*points, strict=True), marker="o", label=backend)
    axes.set(title=title, xlabel="batch", ylabel="device time, µs")
    axes.legend()
    figure.savefig(path)


def main(
    model: Annotated[str, typer.Option(help="A model to compile, or an FP16 bundle.")] = "body",
    out: Path = Path("gpu-results"),
    batch: Annotated[list[int], typer.Option()] = [1, 64, 1024, 4096, 16_384],  # noqa: B006
    compile_batch: Annotated[list[int], typer.Option(help="Where torch.compile is tuned; slow.")] = [64, 4096],  # noqa: B006
    seconds: float = 0.2,
) -> None:
    gpu = current_gpu()
    out.mkdir(parents=True, exist_ok=True)
    path = Path(model) if Path(model).is_dir() else compile(model, "fp16", out=out / "bundle")
    bundle, fused = read_bundle(path), Lifter.load(path, "fused")
    pool = synthetic_inputs(bundle.frontend, min(max(batch), 4096), seed=int(np.random.default_rng().integers(2**31)))
    expected = root_relative(network_in(bundle).run(pool))

    subjects, not_run = bundle_subjects(bundle, None, None)
    subjects = [subject for subject in subjects if subject.device == "cuda"]
    peers = torch_peers(bundle) if torch.cuda.is_available() else {}
    if not peers:
        not_run |= dict.fromkeys((GRAPH_REPLAY, TORCH_COMPILE), "this build of torch has no CUDA")
    report = Results(hardware(), sanitize(path), not_run)

    for size in batch:
        rows = np.arange(size) % len(pool)
        names = [name for name in peers if name == GRAPH_REPLAY or size in compile_batch]
        entrants = subjects + [Subject.of(name, "fp16", Replay(peers[name], pool[rows])) for name in names]
        for subject in entrants:
            drift_mm = joint_errors_mm(root_relative(np.asarray(subject.run(pool[rows]))), expected[rows])
            report.mean_drift_mm[f"{subject.backend} at {size}"] = float(drift_mm.mean())
        lift, report.mean_drift_mm[f"fused lift at {size}"] = lift_on_gpu_arrays(fused, size)

        timings = measure([*entrants, lift], pool, size, seconds)
        report.results += timings
        device_ms = {timing.backend: timing.device_median_ms for timing in timings if timing.device_median_ms}
        for name in device_ms.keys() & {GRAPH_REPLAY, TORCH_COMPILE, "tensorrt"}:
            report.fused_speed_up[f"over {name} at {size}"] = device_ms[name] / device_ms["fused"]
        print(size, {name: f"{1000 * ms:.1f} µs" for name, ms in device_ms.items()}, flush=True)
        (out / "results.json").write_bytes(msgspec.json.format(msgspec.json.encode(report)))  # in case time runs out

    chart(report.results, f"{Path(model).name} on {gpu.name}", out / "chart.png")
    wrong = {name: drift_mm for name, drift_mm in report.mean_drift_mm.items() if not drift_mm <= MAX_DRIFT_MM}
    if wrong or report.compute_sanitizer.startswith("FAILED"):
        sys.exit(f"Wrong values: {wrong}. compute-sanitizer: {report.compute_sanitizer}")


if __name__ == "__main__":
    try:
        typer.run(main)
    except GraformerError as error:
        sys.exit(f"error: {error}")
