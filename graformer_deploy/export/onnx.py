"""ONNX graphs: one file each, opset 19, with a free batch size."""

import logging
import warnings

import onnx
import onnxsim
import torch

from graformer_deploy.bundle import graph_name
from graformer_deploy.export.job import Job
from graformer_deploy.export.onnx_int8 import with_integer_kernels, with_qdq
from graformer_deploy.manifest import INPUT_NAME, OUTPUT_NAME, Artifact, Precision

OPSET = 19  # the newest that TensorRT 10.3 parses whole
CPU_INT8_GRAPH = "model.int8.cpu.onnx"


def export_graph(module: torch.nn.Module, joints: int) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            module,
            (torch.zeros(3, joints, 2),),
            input_names=[INPUT_NAME],
            output_names=[OUTPUT_NAME],
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]  # stack traces, with the paths of this machine
    model, _ = onnxsim.simplify(model)
    model.ir_version = 9  # opset 19's own; older runtimes refuse a newer one
    return model


def write(job: Job) -> list[Artifact]:
    built_with = f"torch {torch.__version__}, onnxsim {onnxsim.__version__}"

    def add(model: onnx.ModelProto, precision: Precision, backend: str | None, name: str | None = None) -> Artifact:
        onnx.checker.check_model(model, full_check=True)  # TensorRT accepts some invalid graphs without a word
        name = name or graph_name(precision)
        job.files[name] = model.SerializeToString()
        return Artifact("onnx", backend, precision, name, built_with, "any CPU" if backend else "TensorRT")

    joints = job.model.joints
    artifacts = [add(export_graph(job.model, joints), "fp32", "onnxruntime")]
    if job.precision != "fp32":
        artifacts.append(add(export_graph(job.model.in_half(), joints), "fp16", None))
    if job.int8:
        model, plan = job.int8
        artifacts.append(add(with_qdq(export_graph(model.in_half(), joints), model, plan), "int8", None))
        integer = with_integer_kernels(export_graph(model, joints), model, plan)
        artifacts.append(add(integer, "int8", "onnxruntime", CPU_INT8_GRAPH))
    return artifacts
