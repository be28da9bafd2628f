"""ONNX graphs: one file each, opset 19, with a free batch size."""

import io
import warnings

import onnx
import onnxsim
import torch
from onnx import numpy_helper

from graformer_deploy.bundle.directory import graph_name
from graformer_deploy.bundle.manifest import INPUT_NAME, OUTPUT_NAME, Artifact, Precision
from graformer_deploy.export.job import Job
from graformer_deploy.export.metadata import bare_graph_metadata
from graformer_deploy.export.onnx_int8 import with_integer_kernels, with_qdq
from graformer_deploy.model.folded import FoldedGraFormer

OPSET = 19  # the newest that TensorRT 10.3 parses whole
CPU_INT8_GRAPH = "model.int8.cpu.onnx"


def export_module(module: torch.nn.Module, inputs: dict[str, torch.Tensor], outputs: list[str]) -> onnx.ModelProto:
    """A module's graph, before onnxsim. The first axis of every input and output is the batch.

    Args:
        module: It is traced, so it must not branch on its inputs.
        inputs: An example of each argument, by the name that the graph gives it.
        outputs: The names of its results.
    """
    saved = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            saved,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in [*inputs, *outputs]},
            opset_version=OPSET,
            do_constant_folding=False,  # weights keep their names, by which INT8 finds them
            dynamo=False,  # the tracing exporter gives the same graph in a twentieth of the time
        )
    return onnx.load_from_string(saved.getvalue())


def export_graph(module: torch.nn.Module, joints: int) -> onnx.ModelProto:
    """A network from (batch, joints, 2) to (batch, joints, 3), before onnxsim."""
    model = export_module(module, {INPUT_NAME: torch.zeros(3, joints, 2)}, [OUTPUT_NAME])
    poses = onnx.helper.make_tensor_value_info(OUTPUT_NAME, onnx.TensorProto.FLOAT, ["batch", joints, 3])
    model.graph.output[0].CopyFrom(poses)  # tracing leaves the last two sizes unknown
    return model


def network_graph(module: FoldedGraFormer) -> onnx.ModelProto:
    """The folded network's graph, in the module's own precision."""
    model = onnxsim.simplify(export_graph(module, module.joints))[0]
    _drop_zero_biases(model.graph)
    return model


def _drop_zero_biases(graph: onnx.GraphProto) -> None:
    """ONNX Runtime would fill a GEMM's whole output with them first."""
    zeros = {tensor.name for tensor in graph.initializer if not numpy_helper.to_array(tensor).any()}
    for node in graph.node:
        if node.op_type == "Gemm" and node.input[-1] in zeros and len(node.input) == 3:
            del node.input[2]
    used = {name for node in graph.node for name in node.input}
    for tensor in [tensor for tensor in graph.initializer if tensor.name not in used]:
        graph.initializer.remove(tensor)


def write(job: Job) -> list[Artifact]:
    built_with = f"torch {torch.__version__}, onnxsim {onnxsim.__version__}"
    metadata = bare_graph_metadata(job.frontend)

    def add(model: onnx.ModelProto, precision: Precision, backend: str | None, name: str | None = None) -> Artifact:
        model.doc_string = metadata["description"]
        onnx.helper.set_model_props(model, metadata)
        onnx.checker.check_model(model, full_check=True)  # TensorRT accepts some invalid graphs without a word
        name = name or graph_name(precision)
        job.files[name] = model.SerializeToString()
        return Artifact("onnx", backend, precision, name, built_with, "any CPU" if backend else "TensorRT")

    artifacts = [add(network_graph(job.model), "fp32", "onnxruntime")]
    if job.precision != "fp32":
        artifacts.append(add(network_graph(job.model.in_half()), "fp16", None))
    if job.int8_tensorrt:
        qdq = with_qdq(network_graph(job.int8_tensorrt.model.in_half()), job.int8_tensorrt)
        artifacts.append(add(qdq, "int8", None))
    if job.int8:
        integer = with_integer_kernels(network_graph(job.int8.model), job.int8)
        artifacts.append(add(integer, "int8", "onnxruntime", CPU_INT8_GRAPH))
    return artifacts
