"""Every GPU backend, peer and kernel tiling on this machine's GPU: values first, then times, in one run.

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
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.export.fused.build import Builder, widths
from graformer_deploy.model.fold import fold
from graformer_deploy.model.load import load_model
from graformer_deploy.pose.metrics import joint_errors_mm
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs
from graformer_deploy.reports.bench import Subject, Timing, bundle_subjects, hardware, measure
from graformer_deploy.runtime.cuda.driver import current_gpu

MAX_DRIFT_MM = 0.5
PEERS = ("graph replay", "torch.compile")


class Replay:
    """A torch module captured in a CUDA graph for one batch size, timed as our own runners are."""

    device = "cuda"

    def __init__(self, module: Callable, example: np.ndarray) -> None:
        self._input, self._graph, side = (
            torch.tensor(example, device="cuda"),
            torch.cuda.CUDAGraph(),
            torch.cuda.Stream(),
        )
        torch.cuda.synchronize()
        with torch.no_grad():
            with torch.cuda.stream(side):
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


def sanitize(bundle: Path) -> str:
    if not (tool := shutil.which("compute-sanitizer")):
        return "not run: compute-sanitizer is not on the PATH"
    code = "import sys, numpy, graformer_deploy as g; l = g.Lifter.load(sys.argv[1], 'fused');"
    code += "[l.run(numpy.ones((n, len(l.joint_names), 2))) for n in (1, 7, 301, 1027)]"
    done = subprocess.run(
        [tool, "--error-exitcode=1", sys.executable, "-c", code, bundle], capture_output=True, text=True
    )
    return "clean" if done.returncode == 0 else f"FAILED: {done.stdout[-2000:]}"


def chart(timings: list[Timing], title: str, path: Path) -> None:
    figure = Figure((9, 5), layout="constrained")
    axes = figure.subplots()
    for backend in dict.fromkeys(timing.backend for timing in timings):
        points = [(t.batch, 1000 * t.device_median_ms) for t in timings if t.backend == backend and t.device_median_ms]
        style = {"color": "0.8", "zorder": 1} if backend.endswith(".cubin") else {"marker": "o", "label": backend}
        axes.loglog(*zip(*points, strict=True), **style)
    axes.set(title=f"{title}; grey lines are single tilings", xlabel="batch", ylabel="device time, µs")
    axes.legend()
    figure.savefig(path)


def main(
    model: str = "body",
    out: Path = Path("gpu-results"),
    batch: Annotated[list[int], typer.Option()] = [1, 64, 1024, 4096, 16_384],  # noqa: B006
    compile_batch: Annotated[list[int], typer.Option(help="Where torch.compile is tuned; slow.")] = [64, 4096],  # noqa: B006
    seconds: float = 0.2,
) -> None:
    gpu, path = current_gpu(), out / "bundle"
    compile(model, "fp16", out=path, archs=[f"sm_{gpu.arch}"])
    bundle, reference = read_bundle(path), Lifter.load(path, "onnxruntime")
    pool = synthetic_inputs(bundle.frontend, 4096, seed=int(np.random.default_rng().integers(2**31)))
    expected, folded = reference.run(pool), fold(load_model(model).network)
    subjects, not_run = bundle_subjects(bundle, None, None)
    subjects = [subject for subject in subjects if subject.device == "cuda"]
    builder, half = Builder(folded), folded.in_half().cuda()
    for columns in widths(builder.shape, gpu.arch):
        subjects += [Subject.of(k.file, "fp16", builder.runner(k)) for k in builder.candidates(gpu.arch, columns)]
    tuned = torch.compile(half, mode="max-autotune-no-cudagraphs", dynamic=False)  # Replay adds the graph

    timings: list[Timing] = []
    drifts: dict[str, float] = {}
    report = {"hardware": hardware(), "compute_sanitizer": sanitize(path), "not_run": not_run}
    speed_ups: dict[str, float] = {}
    for size in batch:
        rows = np.arange(size) % len(pool)
        peers = zip(PEERS, (half, tuned) if size in compile_batch else (half,), strict=False)
        entrants = subjects + [Subject.of(name, "fp16", Replay(module, pool[rows])) for name, module in peers]
        for subject in entrants:
            drifts[f"{subject.backend} at {size}"] = float(
                joint_errors_mm(subject.run(pool[rows]), expected[rows]).mean()
            )
        timings += measure(entrants, pool, size, seconds)
        device_ms = {timing.backend: timing.device_median_ms or np.nan for timing in timings if timing.batch == size}
        for name in (name for name in (*PEERS, "tensorrt") if name in device_ms):
            speed_ups[f"over {name} at {size}"] = device_ms[name] / device_ms["fused"]
        print(size, {name: f"{1000 * ms:.1f} µs" for name, ms in device_ms.items()}, flush=True)
        report |= {"mean_drift_mm": drifts, "fused_speed_up": speed_ups, "results": timings}
        (out / "results.json").write_bytes(msgspec.json.format(msgspec.json.encode(report)))  # in case time runs out
    chart(timings, f"{model} on {gpu.name}", out / "chart.png")
    wrong = {name: drift for name, drift in drifts.items() if not drift <= MAX_DRIFT_MM}
    if wrong or str(report["compute_sanitizer"]).startswith("FAILED"):
        sys.exit(f"Wrong values: {wrong}. compute-sanitizer: {report['compute_sanitizer']}")


if __name__ == "__main__":
    try:
        typer.run(main)
    except GraformerError as error:
        sys.exit(f"error: {error}")
