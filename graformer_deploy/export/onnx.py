"""ONNX graphs: one file each, opset 19, with a free batch size."""

import copy
import logging
import warnings

import onnx
import onnxsim
import torch

from graformer_deploy.bundle.directory import graph_name
from graformer_deploy.bundle.manifest import INPUT_NAME, OUTPUT_NAME, Artifact, Precision
from graformer_deploy.export.job import Job
from graformer_deploy.export.onnx_int8 import with_integer_kernels, with_qdq
from graformer_deploy.model.folded import FoldedGraFormer

OPSET = 19  # the newest that TensorRT 10.3 parses whole
CPU_INT8_GRAPH = "model.int8.cpu.onnx"


def export_graph(module: torch.nn.Module, joints: int) -> onnx.ModelProto:
    """As torch exports it, before onnxsim."""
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
    del graph.value_info[:]
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]  # stack traces, with the paths of this machine
    model.ir_version = 9  # opset 19's own; older runtimes refuse a newer one
    return model


class Graphs:
    """Exporting takes seconds, and a model's forms differ only in their constants and casts. So it is done once."""

    def __init__(self, model: FoldedGraFormer) -> None:
        self._template = export_graph(model.in_half(), model.joints)

    def of(self, module: FoldedGraFormer) -> onnx.ModelProto:
        model, constants = copy.deepcopy(self._template), module.state_dict()
        for tensor in model.graph.initializer:
            tensor.CopyFrom(onnx.numpy_helper.from_array(constants[tensor.name].numpy(), tensor.name))
        for node in model.graph.node:
            if node.op_type == "Cast" and module.stream_dtype == torch.float32:
                (to,) = (attribute for attribute in node.attribute if attribute.name == "to")
                to.i = onnx.TensorProto.FLOAT if to.i == onnx.TensorProto.FLOAT16 else to.i
        return onnxsim.simplify(model)[0]


def write(job: Job) -> list[Artifact]:
    built_with = f"torch {torch.__version__}, onnxsim {onnxsim.__version__}"

    def add(model: onnx.ModelProto, precision: Precision, backend: str | None, name: str | None = None) -> Artifact:
        onnx.checker.check_model(model, full_check=True)  # TensorRT accepts some invalid graphs without a word
        name = name or graph_name(precision)
        job.files[name] = model.SerializeToString()
        return Artifact("onnx", backend, precision, name, built_with, "any CPU" if backend else "TensorRT")

    graphs = Graphs(job.model)
    artifacts = [add(graphs.of(job.model), "fp32", "onnxruntime")]
    if job.precision != "fp32":
        artifacts.append(add(graphs.of(job.model.in_half()), "fp16", None))
    if job.int8:
        model, plan = job.int8
        artifacts.append(add(with_qdq(graphs.of(model.in_half()), model, plan), "int8", None))
        integer = with_integer_kernels(graphs.of(model), model, plan)
        artifacts.append(add(integer, "int8", "onnxruntime", CPU_INT8_GRAPH))
    return artifacts
