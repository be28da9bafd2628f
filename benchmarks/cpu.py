"""The CPU backend beside the unfolded model in ONNX Runtime and OpenVINO (if installed), and the processor's floor.

OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python benchmarks/cpu.py [MODEL]
"""

import sys
import tempfile
import timeit
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnxsim

from graformer_deploy import Lifter, compile
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.export.onnx import export_graph
from graformer_deploy.model.load import load_model
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs
from graformer_deploy.reports.bench import Subject, hardware, measure
from graformer_deploy.runtime.onnxruntime import OnnxRunner
from graformer_deploy.runtime.runner import artifacts_for

BASE_MFLOP = 22.6  # for each pose


def peers(model: str) -> list[Subject]:
    """One thread each, FP32, the whole batch in one call."""
    network = load_model(model).network
    graph = onnxsim.simplify(export_graph(network, network.skeleton.joints))[0].SerializeToString()
    subjects = [Subject.of("unfolded, ONNX Runtime", "fp32", OnnxRunner(graph, threads=1, chunk=sys.maxsize))]
    if find_spec("openvino"):
        import openvino

        core, settings = openvino.Core(), {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
        request = core.compile_model(core.read_model(graph), "CPU", settings).create_infer_request()
        subjects.append(Subject("unfolded, OpenVINO", "fp32", "cpu", request.infer))
    return subjects


def main(model: str = "body") -> None:
    with tempfile.TemporaryDirectory() as directory:
        bundle = read_bundle(compile(model, "int8", out=Path(directory, "bundle"), targets=["onnx"]))
    subjects = peers(model)
    for threads in (1, 2):
        for artifact in reversed(artifacts_for(bundle, "onnxruntime")):
            lifter = Lifter(bundle, artifact, threads)
            subjects.append(Subject.of(f"gfdeploy, {threads} threads", lifter.precision, lifter.runner, lifter.run))
    print(hardware())
    pool, square = synthetic_inputs(bundle.frontend, 4096), np.ones((2048, 2048), np.float32)
    for batch in (1, 64, 1024):
        for timing in measure(subjects, pool, batch, seconds=3):
            print(f"batch {batch:4} {timing.median_ms:8.3f} ms  {timing.backend} {timing.precision}", flush=True)
        gflops = 2 * 2048**3 / np.median(timeit.repeat(lambda: square @ square, number=1, repeat=9)) / 1e9
        print(f"batch {batch:4} {BASE_MFLOP * batch / gflops:8.3f} ms  the base model's floor, at {gflops:.0f} GFLOP/s")


if __name__ == "__main__":
    main(*sys.argv[1:])
