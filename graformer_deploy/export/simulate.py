"""A stand-in figure for artifacts that cannot run here: their graph in FP32, rounded wherever they would round.

ONNX Runtime's CPU provider cannot give this by itself, since it computes most of an FP16 graph in FP32.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from graformer_deploy.runtime.onnxruntime import OnnxRunner

_MOVES = ("Reshape", "Transpose", "Relu", "Split", "Squeeze", "Concat", "Slice")  # exact in any precision


def rounded_results(graph: bytes, inputs: np.ndarray, threads: int | None) -> np.ndarray:
    """The poses from a network's graph, as a GPU would compute it."""
    return OnnxRunner(with_rounding(graph), threads, optimise=False).run(inputs)


def with_rounding(graph: bytes) -> bytes:
    """The graph in FP32, with FP16's rounding written out. An optimiser would remove it, so run it with none."""
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph))
    _round_results(model.graph)
    return model.SerializeToString()


def _rounding(source: str, result: str) -> list[onnx.NodeProto]:
    return [
        helper.make_node("Cast", [source], [f"{result}.half"], to=TensorProto.FLOAT16),
        helper.make_node("Cast", [f"{result}.half"], [result], to=TensorProto.FLOAT),
    ]


def _round_results(graph: onnx.GraphProto) -> None:
    """Each FP16 operator computes in FP32 and rounds its result, as a GPU's do."""
    halves = {value.name for value in graph.value_info if value.type.tensor_type.elem_type == TensorProto.FLOAT16}
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    nodes = []
    for node in graph.node:
        nodes.append(node)
        if (result := node.output[0]) in halves and node.op_type not in _MOVES:
            if node.op_type == "Cast":
                node.CopyFrom(helper.make_node("Identity", node.input, node.output))
            node.output[0] = f"{result}.exact"
            nodes += _rounding(node.output[0], result)
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
