"""The kernels that TensorRT-RTX's builder plans for a graph, and a replay of their types on the CPU. No GPU is needed.

The plan is read from the builder's log, which is no API, so only benchmarks and tests may rely on it.
"""

import re
from dataclasses import dataclass

import onnx
import onnxruntime
from onnx import TensorProto, helper

from graformer_deploy.export.simulate import with_rounding
from graformer_deploy.runtime.engine_builder import build_engine, load_tensorrt
from graformer_deploy.runtime.onnxruntime import cpu_session

_KERNEL_LINE = re.compile(r"^Name: .*?, LayerType: (\w+), Inputs: (.*), Constants: .*, Outputs: (.*)$", re.MULTILINE)
_ONNX_TYPES = {"Half": TensorProto.FLOAT16, "Float": TensorProto.FLOAT, "Int32": TensorProto.INT32}


@dataclass(frozen=True)
class Kernel:
    kind: str
    input_types: set[str]
    output_types: set[str]
    nodes: list[str]
    """The names of the ONNX nodes that it computes."""

    @property
    def is_int8_gemm(self) -> bool:
        return self.kind == "gemm" and self.input_types == {"Int8"}


def planned_kernels(graph: bytes, max_batch: int = 1024, min_batch: int = 1) -> list[Kernel]:
    """Each launch of the engine that `compile` builds from this graph, in order."""
    logger = load_tensorrt().logger
    logger.transcript = []
    try:
        build_engine(graph, max_batch, min_batch, detailed=True)
        log = "\n".join(logger.transcript)
    finally:
        logger.transcript = None
    kernels = [
        Kernel(kind, _types(inputs), _types(outputs), re.findall(r"\[ONNX Layer: (.*?)\]", outputs))
        for kind, inputs, outputs in _KERNEL_LINE.findall(log)
        if kind != "shape_call"  # which runs on the host
    ]
    if not kernels:
        raise RuntimeError(f"{load_tensorrt().version} logged no plan in the form that this reads")
    return kernels


def _types(tensors: str) -> set[str]:
    return set(re.findall(r"Datatype: (\w+)", tensors))


def accumulator_types(graph: bytes, kernels: list[Kernel]) -> dict[str, str]:
    """For each Gemm node that the plan runs in INT8, the type in which its kernel writes the unscaled accumulators."""
    gemms = {node.name for node in onnx.load_from_string(graph).graph.node if node.op_type == "Gemm"}
    types = {}
    for kernel in kernels:
        if kernel.is_int8_gemm:
            (written,) = kernel.output_types
            types |= dict.fromkeys(gemms.intersection(kernel.nodes), written)
    return types


def replay(graph: bytes, accumulators: dict[str, str]) -> onnxruntime.InferenceSession:
    """The graph with FP16's rounding written out, and with each INT8 GEMM's accumulators held in the given type."""
    model = onnx.load_from_string(with_rounding(graph))
    made_by = {node.output[0]: node for node in model.graph.node}

    def dequantiser_of(name: str) -> onnx.NodeProto:
        node = made_by[name]
        return node if node.op_type == "DequantizeLinear" else dequantiser_of(node.input[0])

    nodes = []
    for node in model.graph.node:
        if node.name in accumulators:
            activations, weights = (dequantiser_of(name) for name in node.input[:2])
            nodes += _integer_gemm(node, activations, weights, _ONNX_TYPES[accumulators[node.name]])
        else:
            nodes.append(node)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return cpu_session(model.SerializeToString(), optimise=False)


def _integer_gemm(
    gemm: onnx.NodeProto, activations: onnx.NodeProto, weights: onnx.NodeProto, accumulator_type: int
) -> list[onnx.NodeProto]:
    """As the engine has it: the integers' product is stored, and a later kernel scales it and adds the bias."""
    nodes = []

    def add(kind: str, *inputs: str, **attributes: int) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"{gemm.name}.replayed_{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    integers = [add("Cast", operand.input[0], to=TensorProto.FLOAT) for operand in (activations, weights)]
    stored = add("Cast", add("MatMul", *integers), to=accumulator_type)
    scales = add("Mul", activations.input[1], weights.input[1])
    scaled = add("Mul", add("Cast", stored, to=TensorProto.FLOAT), scales)
    return [*nodes, helper.make_node("Add", [scaled, gemm.input[2]], gemm.output)]
