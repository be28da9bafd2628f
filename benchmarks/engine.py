"""The table in docs/tensorrt.md: each engine's kernel launches, and its drift when its plan is replayed. No GPU needed.

python benchmarks/engine.py [MODEL_OR_INT8_BUNDLE ...]
"""

import sys
from pathlib import Path

from engine_plan import accumulator_types, planned_kernels, replay

from graformer_deploy.bundle.directory import Bundle, graph_name, read_bundle
from graformer_deploy.bundle.manifest import INPUT_NAME, Precision
from graformer_deploy.compiler import Options, build
from graformer_deploy.pose.metrics import joint_errors_mm
from graformer_deploy.runtime.engine_builder import load_tensorrt
from graformer_deploy.system.builtin import BUILTIN_MODELS

_HEADINGS = ["Model", "Precision", "Kernels", "In the lift graph", "INT8 GEMMs", "Share in INT8", "Replayed drift, mm"]


def row(bundle: Bundle, precision: Precision) -> list[str]:
    graph, layers = bundle.files[graph_name(precision)], bundle.manifest.int8.layers
    kernels = planned_kernels(graph)
    lift_kernels = planned_kernels(bundle.files[f"lift.{precision}.onnx"], min_batch=0)
    accumulators = accumulator_types(graph, kernels)
    in_int8 = sum(layer.multiplications for layer in layers if layer.name in accumulators)
    inputs, expected = bundle.probes
    (poses,) = replay(graph, accumulators).run(None, {INPUT_NAME: inputs})
    return [
        f"`{bundle.manifest.model}`",
        precision.upper(),
        str(len(kernels)),
        str(len(lift_kernels)),
        f"{len(accumulators)} of {len(layers)}",
        f"{in_int8 / sum(layer.multiplications for layer in layers):.0%}",
        f"{joint_errors_mm(poses, expected).mean():.2f}",
    ]


def main(models: list[str]) -> None:
    print(load_tensorrt().version, end="\n\n")
    print("|", " | ".join(_HEADINGS), "|")
    print("|" + "---|" * len(_HEADINGS))
    for model in models or BUILTIN_MODELS:
        bundle = read_bundle(model) if Path(model).is_dir() else build(model, Options("int8", ["onnx"], ["onnx"]))
        for precision in ("fp16", "int8"):
            print("|", " | ".join(row(bundle, precision)), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
