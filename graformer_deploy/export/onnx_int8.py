"""An INT8 plan written into an exported graph. This follows onnxsim, which would merge the nodes it adds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from graformer_deploy.export.int8 import Int8Model, StaticQuantiser


@dataclass(frozen=True)
class _Layer:
    name: str
    input_scale: float
    weight: np.ndarray  # (in, out), int8
    weight_scales: np.ndarray
    bias: np.ndarray

    @classmethod
    def of(cls, int8: Int8Model, name: str) -> "_Layer":
        assert isinstance(int8.quantiser, StaticQuantiser), "a graph has no dynamic quantisation"
        gemm, scales = int8.model.gemms()[name], int8.weight_scales[name]
        weight = np.rint(gemm.weight.numpy() / scales).astype(np.int8)
        return cls(name, int8.quantiser.scales[name], weight, scales, gemm.bias.numpy())


class _Rewrite:
    """Copies a graph node by node, and stops at each GEMM that the plan makes INT8."""

    def __init__(self, graph: onnx.GraphProto, int8: Int8Model) -> None:
        self._graph = graph
        self._nodes: list[onnx.NodeProto] = []
        self._layers = {f"{name}.weight": _Layer.of(int8, name) for name in int8.weight_scales}

    def __iter__(self) -> Iterator[tuple[onnx.NodeProto, _Layer]]:
        graph = self._graph
        for node in graph.node:
            if node.op_type == "Gemm" and node.input[1] in self._layers:
                yield node, self._layers.pop(node.input[1])
            else:
                self._nodes.append(node)
        assert not self._layers, f"the graph has no GEMM for {list(self._layers)}"
        used = {name for node in self._nodes for name in node.input}
        constants = [tensor for tensor in graph.initializer if tensor.name in used]
        graph.CopyFrom(helper.make_graph(self._nodes, graph.name, graph.input, graph.output, constants))

    def constant(self, name: str, value: object, dtype: type) -> str:
        """Add a constant, and return its name."""
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def node(self, kind: str, inputs: list[str], output: str, **attributes: object) -> str:
        """Add a node that is named as its output is, and return that name."""
        self._nodes.append(helper.make_node(kind, inputs, [output], output, **attributes))  # type: ignore[arg-type]
        return output


def with_qdq(half_graph: onnx.ModelProto, int8: Int8Model) -> onnx.ModelProto:
    """For TensorRT: symmetric Q/DQ, per tensor on activations and per output channel on weights.

    An INT8 GEMM writes its unscaled accumulators in the type of its scales, and they overflow FP16. So each one is
    FP32 between two casts, which the builder fuses with its neighbours.
    """
    rewrite = _Rewrite(half_graph.graph, int8)
    for node, layer in rewrite:
        name = layer.name
        scale = rewrite.constant(f"{name}.scale", layer.input_scale, np.float32)
        zero = rewrite.constant(f"{name}.zero", 0, np.int8)
        widened = rewrite.node("Cast", [node.input[0]], f"{name}.input", to=TensorProto.FLOAT)
        integers = rewrite.node("QuantizeLinear", [widened, scale, zero], f"{name}.input.q")
        stored = [
            rewrite.constant(f"{name}.int8", layer.weight, np.int8),
            rewrite.constant(f"{name}.scales", layer.weight_scales, np.float32),
            rewrite.constant(f"{name}.zeros", np.zeros(len(layer.bias)), np.int8),
        ]
        operands = [
            rewrite.node("DequantizeLinear", [integers, scale, zero], f"{name}.input.dq"),
            rewrite.node("DequantizeLinear", stored, f"{name}.weight.dq", axis=1),
            rewrite.constant(f"{name}.shift", layer.bias, np.float32),
        ]
        rewrite.node("Cast", [rewrite.node("Gemm", operands, name)], node.output[0], to=TensorProto.FLOAT16)
    return half_graph


def with_integer_kernels(graph: onnx.ModelProto, int8: Int8Model) -> onnx.ModelProto:
    """For ONNX Runtime on a CPU: the same numbers, unsigned on the activations' side as its kernels want."""
    rewrite = _Rewrite(graph.graph, int8)
    for node, layer in rewrite:
        name = layer.name
        scale = rewrite.constant(f"{name}.scale", layer.input_scale, np.float32)
        zero = rewrite.constant(f"{name}.input.zero", 128, np.uint8)
        inputs = [
            rewrite.node("QuantizeLinear", [node.input[0], scale, zero], f"{name}.input.q"),
            rewrite.constant(f"{name}.int8", layer.weight, np.int8),
            scale,
            rewrite.constant(f"{name}.scales", layer.weight_scales, np.float32),
            zero,
            rewrite.constant(f"{name}.zero", 0, np.int8),
            rewrite.constant(f"{name}.shift", layer.bias, np.float32),
        ]
        rewrite.node("MatMulIntegerToFloat", inputs, node.output[0], domain="com.microsoft")
    graph.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return graph
