"""The ONNX lift graphs. Pre- and post-processing is exported once, and joined to each precision's network."""

from typing import cast

import numpy as np
import onnx
import onnxsim
import torch
from onnx import TensorProto, compose, helper
from torch import Tensor, nn

from graformer_deploy.bundle.directory import Bundle, graph_name, lift_graph_name
from graformer_deploy.bundle.manifest import INPUT_NAME, OUTPUT_NAME, Artifact, gpu_precisions
from graformer_deploy.export.job import Job
from graformer_deploy.export.lift_graph import OUTPUTS, LiftGraph, graph_errors_mm, graph_layout
from graformer_deploy.export.onnx import export_module
from graformer_deploy.export.simulate import with_rounding
from graformer_deploy.runtime.onnxruntime import cpu_session

_PREFIX = "network/"
_TO_NETWORK, _FROM_NETWORK = _PREFIX + INPUT_NAME, _PREFIX + OUTPUT_NAME


def write(job: Job) -> list[Artifact]:
    layout = graph_layout(job.frontend, job.layout)
    if job.only_here:  # `Lifter` has quicker ways to do these steps
        return []
    steps, built_with = _export_steps(job, layout), f"torch {torch.__version__}, onnxsim {onnxsim.__version__}"
    artifacts = []
    for precision in dict.fromkeys(["fp32", *gpu_precisions(job.precision)]):
        if graph_name(precision) in job.files:
            model = _join(steps, onnx.load_from_string(job.files[graph_name(precision)]))
            onnx.checker.check_model(model, full_check=True)
            name, built_for = lift_graph_name(precision), "any" if precision == "fp32" else "TensorRT"
            job.files[name] = model.SerializeToString()
            artifacts.append(Artifact("onnx", None, precision, name, built_with, built_for, layout=layout))
    return artifacts


def measure(bundle: Bundle, artifact: Artifact) -> tuple[np.ndarray, bool]:
    """An FP16 or INT8 graph is for a GPU, so it is simulated."""
    graph, is_exact = bundle.files[artifact.file], artifact.precision == "fp32"
    session = cpu_session(graph) if is_exact else cpu_session(with_rounding(graph), optimise=False)
    return graph_errors_mm(bundle, artifact, lambda inputs: session.run(OUTPUTS, inputs)), is_exact


class _AroundAGap(nn.Module):
    """The lift graph with no network: what it would be given is an output, and what it would give is an input."""

    def __init__(self, job: Job, layout: str) -> None:
        super().__init__()
        self.lift = LiftGraph(job.frontend, layout, job.model.forward)

    def forward(self, from_network: Tensor, *arguments: Tensor) -> tuple[Tensor, ...]:
        to_network = []

        def gap(inputs: Tensor) -> Tensor:
            to_network.append(inputs)
            return from_network

        # Runtimes differ in which operators take an empty batch, so a frame with nobody in it is given one blank row.
        people = cast(Tensor, arguments[0].shape[0])  # in a trace, a size is a tensor
        never_empty = [_with_blank_row(argument)[: people.clamp(min=1)] for argument in arguments]
        self.lift.network = gap
        poses, valid = self.lift(*never_empty)
        return poses[:people], valid[:people], *to_network


def _with_blank_row(batch: Tensor) -> Tensor:
    row_shape = [int(size) for size in batch.shape[1:]]  # as constants of the trace
    return torch.cat([batch, torch.zeros(1, *row_shape, dtype=batch.dtype)])


def _export_steps(job: Job, layout: str) -> onnx.ModelProto:
    module, joints = _AroundAGap(job, layout), job.frontend.skeleton.joints
    arguments = module.lift.example(job.example)
    from_network = torch.zeros(len(arguments["points"]), joints, 3)
    model = export_module(module, {_FROM_NETWORK: from_network, **arguments}, [*OUTPUTS, _TO_NETWORK])
    model = onnxsim.simplify(model)[0]
    del model.graph.output[:], model.graph.input[0], model.graph.value_info[:]
    model.graph.output.append(helper.make_tensor_value_info("poses", TensorProto.FLOAT, ["batch", joints, 3]))
    model.graph.output.append(helper.make_tensor_value_info("valid", TensorProto.BOOL, ["batch"]))
    metadata = module.lift.metadata()
    model.doc_string = metadata["description"]
    helper.set_model_props(model, metadata)
    return model


def _join(steps: onnx.ModelProto, network: onnx.ModelProto) -> onnx.ModelProto:
    """The network goes in the gap: after every step that does not wait for it, and before the others."""
    inner = compose.add_prefix_graph(network.graph, _PREFIX)
    before, after, waiting = [], [], {_FROM_NETWORK}
    for node in steps.graph.node:
        if waiting.isdisjoint(node.input):
            before.append(node)
        else:
            after.append(node)
            waiting.update(node.output)
    model = onnx.ModelProto()
    model.CopyFrom(steps)
    del model.graph.node[:]
    model.graph.node.extend([*before, *inner.node, *after])
    model.graph.initializer.extend(inner.initializer)
    return model
