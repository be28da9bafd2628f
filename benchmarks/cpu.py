"""The fused CPU kernel beside ONNX Runtime and OpenVINO (`pip install openvino`), on one thread and in one run.

python benchmarks/cpu.py [MODEL] [--instructions avx2] [--chart FILE.png]

MODEL may also be a preset, such as `large`, which gets random weights. With `--instructions avx2`, OpenVINO is held to
AVX2 too, and ONNX Runtime, which cannot be, is left out.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from cpu_floor import peak_multiplications_per_s, product_share

from graformer_deploy import Lifter, compile
from graformer_deploy.bundle.config import PRESETS
from graformer_deploy.bundle.directory import Bundle, graph_name, read_bundle
from graformer_deploy.export.onnx import export_graph
from graformer_deploy.model.checkpoint import Checkpoint, network_in, save_checkpoint
from graformer_deploy.model.fold import fold
from graformer_deploy.model.load import load_model
from graformer_deploy.model.network import GraFormer
from graformer_deploy.pose.metrics import joint_errors_mm
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs
from graformer_deploy.reports.bench import Subject, hardware, measure
from graformer_deploy.runtime.onnxruntime import OnnxRunner
from graformer_deploy.runtime.runner import artifacts_for

BATCHES = (1, 64, 1024)
OURS = "gfdeploy"
PEER_DRIFT_MM = {"fp32": 0.05, "fp16": 1.0, "int8": np.inf}
"""Each bundle is compared with the fastest peer that drifts no more than this."""


def compile_bundles(model: str) -> dict[str, Bundle]:
    with tempfile.TemporaryDirectory() as directory:
        if model in PRESETS:
            body = load_model("body")
            checkpoint = Checkpoint(GraFormer(PRESETS[model], body.network.skeleton), body.normalisation)
            model = str(Path(directory, "random.safetensors"))
            save_checkpoint(checkpoint, Path(model))
        return {
            precision: read_bundle(compile(model, precision, out=Path(directory, precision), targets=["fused-cpu"]))
            for precision in PEER_DRIFT_MM
        }


def peers(bundle: Bundle, instructions: str) -> list[Subject]:
    """Each runtime on each graph of an INT8 bundle, with the whole batch in one call; then our ONNX Runtime backend."""
    import onnxsim
    import openvino

    network = network_in(bundle)
    unfolded = onnxsim.simplify(export_graph(network, network.skeleton.joints))[0].SerializeToString()
    graphs = {"unfolded": unfolded, "folded": bundle.files[graph_name("fp32")]}
    subjects = []
    for name, graph in graphs.items():
        for precision, hint in {"fp32": "f32", "bf16": "bf16"}.items():
            if precision == "fp32" or instructions == "avx512":
                core, settings = openvino.Core(), {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": hint}
                infer = core.compile_model(core.read_model(graph), "CPU", settings).create_infer_request().infer
                subjects.append(Subject(f"OpenVINO, {name}", precision, "cpu", lambda x, infer=infer: infer(x)[0]))
    if instructions == "avx512":
        for name, graph in graphs.items():
            subjects.append(Subject.of(f"ONNX Runtime, {name}", "fp32", OnnxRunner(graph, 1, chunk=sys.maxsize)))
        for artifact in artifacts_for(bundle, "onnxruntime"):
            runner = Lifter(bundle, artifact, threads=1).runner
            subjects.append(Subject.of("ONNX Runtime, folded, in chunks", artifact.precision, runner))
    return subjects


def ours(bundle: Bundle, instructions: str, threads: int) -> Subject:
    (artifact,) = (a for a in artifacts_for(bundle, "fused-cpu") if a.code and a.code.instructions == instructions)
    lifter = Lifter(bundle, artifact, threads)
    return Subject.of(
        OURS if threads == 1 else f"{OURS}, {threads} threads", lifter.precision, lifter.runner, lifter.run
    )


def draw(subjects: list[Subject], times_ms: np.ndarray, path: Path) -> None:
    """Microseconds a pose at batches 1 and 64, for our one-thread rows and each peer's best graph."""
    from matplotlib.figure import Figure

    bars: dict[str, np.ndarray] = {}
    for subject, row in zip(subjects, 1000 * times_ms / BATCHES, strict=True):
        if "threads" not in subject.backend:
            label = f"{subject.backend.split(',')[0]} {subject.precision.upper()}"
            bars[label] = np.minimum(row, bars.get(label, np.inf))
    labels = sorted(bars, key=lambda label: (OURS in label, -bars[label][1]))
    figure = Figure(figsize=(8, 2.6), layout="constrained")
    for column, axes in enumerate(figure.subplots(1, 2, sharey=True)):
        colours = ["#1f77b4" if OURS in label else "#b0b0b0" for label in labels]
        axes.bar_label(
            axes.barh(labels, [bars[label][column] for label in labels], color=colours), fmt="%.0f", padding=2
        )
        axes.set(title=f"Batch {BATCHES[column]}: µs a pose, one core", xticks=[], xmargin=0.1)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="body")
    parser.add_argument("--instructions", choices=["avx512", "avx2"], default="avx512")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each row at each batch")
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    if options.instructions == "avx2":
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"

    bundles = compile_bundles(options.model)
    others = peers(bundles["int8"], options.instructions)
    own = [ours(bundle, options.instructions, threads) for threads in (1, 2) for bundle in bundles.values()]
    subjects, network = others + own, network_in(bundles["fp32"])
    pool = synthetic_inputs(bundles["fp32"].frontend, 1024, seed=5)
    expected = network.run(pool)
    drifts_mm = np.array([joint_errors_mm(subject.run(pool), expected).mean() for subject in subjects])
    times_ms = np.array([[t.median_ms for t in measure(subjects, pool, batch, options.seconds)] for batch in BATCHES]).T

    print(hardware(1), f"\nMedian ms at batches {BATCHES}, and mean drift in mm:")
    for subject, row, drift_mm in zip(subjects, times_ms, drifts_mm, strict=True):
        print(
            *(f"{ms:9.4g}" for ms in row),
            f"{drift_mm:7.3f} ",
            subject.backend,
            subject.precision,
            subject.arithmetic or "",
        )
    model, peers_ms = fold(network), times_ms[: len(others)]
    multiplications = model.joints * sum(product.weight.numel() for product in model.products().values())
    for row, precision in enumerate(bundles, len(others)):
        gains = peers_ms[drifts_mm[: len(others)] <= PEER_DRIFT_MM[precision]].min(axis=0) / times_ms[row]
        floor_ms = 1000 * BATCHES[-1] * multiplications / peak_multiplications_per_s(options.instructions, precision)
        print(
            f"{precision}: {', '.join(f'{gain:.2f}x' for gain in gains)} the fastest peer;",
            f"two threads {times_ms[row, -1] / times_ms[row + len(bundles), -1]:.2f}x;",
            f"{times_ms[row, -1] / floor_ms:.2f}x the floor;",
            f"weight products {product_share(model, options.instructions, precision, pool[:16]):.0%} of the time",
        )
    if options.chart:
        draw(subjects, times_ms, options.chart)


if __name__ == "__main__":
    main()
