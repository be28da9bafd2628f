"""The CPU kernel's latency beside ONNX Runtime's and OpenVINO's (`pip install openvino`), as Markdown.

python benchmarks/cpu.py [MODEL...] [--chart FILE.png]

The first model gets a table of every runtime and the chart, and is timed with 256-bit instructions too. It needs a
processor with AVX-512 VNNI and AVX-VNNI, such as Zen 5 or Sapphire Rapids.
"""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from page import least_seconds, print_table

from graformer_deploy import Lifter
from graformer_deploy.bundle.directory import Bundle, graph_name
from graformer_deploy.compiler import Options, build
from graformer_deploy.export.onnx import export_graph
from graformer_deploy.model.checkpoint import network_in
from graformer_deploy.pose.metrics import joint_errors_mm
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs
from graformer_deploy.runtime.onnxruntime import OnnxRunner
from graformer_deploy.runtime.runner import artifacts_for
from graformer_deploy.system.builtin import BUILTIN_MODELS
from graformer_deploy.system.processor import INSTRUCTION_NAMES

BATCHES = (1, 64, 1024)
OURS = "gfdeploy"
PEER_DRIFT_MM = {"fp32": 0.05, "fp16": 1.0, "int8": np.inf}
"""Each bundle is compared with the fastest peer that drifts no more than this."""


class Subject(NamedTuple):
    runtime: str
    precision: str
    detail: str
    """A peer's graph, or our instruction set and arithmetic."""
    threads: int = 1

    @property
    def label(self) -> str:
        return f"{self.runtime} {self.precision.upper()}"


class Result(NamedTuple):
    subject: Subject
    pose_us: np.ndarray
    """At each of `BATCHES`."""
    drift_mm: float


Runs = Iterator[tuple[Subject, Callable[[np.ndarray], np.ndarray]]]


def peers(bundle: Bundle, wide: bool) -> Runs:
    """Each runtime on each graph of an INT8 bundle. Unless `wide`, only OpenVINO, which can be held to AVX2."""
    if not wide:
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    sys.modules["openvino.tools.ovc"] = None  # the model converter, whose import starts telemetry
    import onnxsim
    import openvino

    network = network_in(bundle)
    unfolded = onnxsim.simplify(export_graph(network, network.skeleton.joints))[0].SerializeToString()
    hints = {"fp32": "f32", "bf16": "bf16"} if wide else {"fp32": "f32"}
    for name, graph in {"unfolded": unfolded, "folded": bundle.files[graph_name("fp32")]}.items():
        for precision, hint in hints.items():
            core, settings = openvino.Core(), {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": hint}
            infer = core.compile_model(core.read_model(graph), "CPU", settings).create_infer_request().infer
            yield Subject("OpenVINO", precision, name), lambda x, infer=infer: infer(x)[0]
        if wide:
            yield Subject("ONNX Runtime", "fp32", name), OnnxRunner(graph, 1, chunk=sys.maxsize).run
    for artifact in artifacts_for(bundle, "onnxruntime") if wide else []:
        yield Subject("ONNX Runtime", artifact.precision, "in chunks"), Lifter(bundle, artifact, threads=1).runner.run


def ours(bundle: Bundle, instructions: str, threads: int = 1) -> Runs:
    for artifact in artifacts_for(bundle, "fused-cpu"):
        if artifact.code.instructions == instructions:
            detail = f"{INSTRUCTION_NAMES[instructions]}: {artifact.code.arithmetic}"
            yield Subject(OURS, artifact.precision, detail, threads), Lifter(bundle, artifact, threads).run


def measure(bundles: dict[str, Bundle], wide: bool, seconds: float) -> list[Result]:
    """With 512-bit instructions if `wide`, and else with 256-bit ones."""
    runs = dict(peers(bundles["int8"], wide))
    if wide:
        for bundle in bundles.values():
            runs.update(ours(bundle, "avx512"))
        runs.update(ours(bundles["fp16"], "avx512", threads=2))
    else:
        for precision, instructions in ("fp16", "avxvnni"), ("int8", "avxvnni"), ("fp32", "avx2"), ("fp16", "avx2"):
            runs.update(ours(bundles[precision], instructions))
    inputs = synthetic_inputs(bundles["fp32"].frontend, max(BATCHES), seed=5)
    expected = network_in(bundles["fp32"]).run(inputs)
    drifts_mm = [joint_errors_mm(run(inputs), expected).mean() for run in runs.values()]
    times = [least_seconds([partial(run, inputs[:batch]) for run in runs.values()], seconds) for batch in BATCHES]
    return [Result(*each) for each in zip(runs, 1e6 * np.transpose(times) / BATCHES, drifts_mm, strict=True)]


def measure_256_bits(bundles: dict[str, Bundle], seconds: float) -> list[Result]:
    """In a new process, since OpenVINO reads its limit once."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, bundles, False, seconds).result()


def best_by_label(results: list[Result]) -> dict[str, Result]:
    """For each runtime and precision, the least time of its graphs at each batch, and their largest drift."""
    best: dict[str, Result] = {}
    for result in results:
        label = result.subject.label + (f", {result.subject.threads} threads" if result.subject.threads > 1 else "")
        subject, pose_us, drift_mm = best.get(label, result)
        best[label] = Result(subject, np.minimum(pose_us, result.pose_us), max(drift_mm, result.drift_mm))
    return best


def speedups(model: str, results: list[Result]) -> Iterator[list[str]]:
    others = [result for result in results if result.subject.runtime != OURS]
    for subject, pose_us, drift_mm in results:
        if subject.runtime == OURS and subject.threads == 1:
            exact_enough = [peer.pose_us for peer in others if peer.drift_mm <= PEER_DRIFT_MM[subject.precision]]
            ratios = [f"{ratio:.2f}" for ratio in np.min(exact_enough, axis=0) / pose_us]
            figures = f"{drift_mm:.3f}", f"{pose_us[1]:.1f}", *ratios
            yield [f"`{model}`", subject.precision.upper(), subject.detail, *figures]


def draw(best: dict[str, Result], path: Path) -> None:
    from matplotlib.figure import Figure

    bars = {label: result.pose_us for label, result in best.items() if result.subject.threads == 1}
    labels = sorted(bars, key=lambda label: (OURS in label, -bars[label][1]))
    colours = ["#1f77b4" if OURS in label else "#b0b0b0" for label in labels]
    figure = Figure(figsize=(8, 2.6), layout="constrained")
    for column, axes in enumerate(figure.subplots(1, 2, sharey=True)):
        drawn = axes.barh(labels, [bars[label][column] for label in labels], color=colours)
        axes.bar_label(drawn, fmt="%.0f", padding=2)
        axes.set(title=f"Batch {BATCHES[column]}: µs a pose, one core", xticks=[], xmargin=0.1)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(BUILTIN_MODELS))
    parser.add_argument("--seconds", type=float, default=0.5, help="for each row at each batch")
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()

    rows, targets = [], ["onnx", "fused-cpu"]
    for model in options.models:
        bundles = {precision: build(model, Options(precision, targets, targets)) for precision in PEER_DRIFT_MM}
        results = measure(bundles, True, options.seconds)
        rows += speedups(model, results)
        if model == options.models[0]:
            best = best_by_label(results)
            rows += speedups(model, measure_256_bits(bundles, options.seconds))

    print_table(
        [f"`{options.models[0]}`, µs a pose", "Batch 1", "64", "1024", "Drift, mm"],
        ([label, *(f"{us:.1f}" for us in each.pose_us), f"{each.drift_mm:.3f}"] for label, each in best.items()),
    )
    print()
    print_table(["Model", "Bundle", "Runs as", "Drift, mm", "µs a pose at 64", "Speedup at 1", "64", "1024"], rows)
    if options.chart:
        draw(best, options.chart)


if __name__ == "__main__":
    main()
