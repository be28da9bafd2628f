"""The lift graph as TorchScript."""

import io
import warnings

import numpy as np
import torch

from graformer_deploy.bundle.directory import Bundle
from graformer_deploy.bundle.manifest import Artifact, Precision
from graformer_deploy.export.job import Job
from graformer_deploy.export.lift_graph import LiftGraph, graph_errors_mm, graph_layout
from graformer_deploy.export.torchscript import serialise

_HALF_PROBES = 32  # a CPU is some 30 times slower in FP16


def write(job: Job) -> list[Artifact]:
    """FP32 is always there, for CPUs."""
    precisions: list[Precision] = [] if job.only_here else ["fp32", job.float_precision]
    return [_write_precision(job, precision) for precision in dict.fromkeys(precisions)]


def _write_precision(job: Job, precision: Precision) -> Artifact:
    layout, name = graph_layout(job.frontend, job.layout), f"lift.{precision}.pt"
    module = LiftGraph(job.frontend, layout, job.module(precision))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.*")  # deprecated, and still what LibTorch loads
        traced = torch.jit.trace(module, tuple(module.example(job.example).values()), check_trace=False)
        job.files[name] = serialise(traced, module.metadata())
    return Artifact("torchscript", None, precision, name, f"torch {torch.__version__}", layout=layout)


def measure(bundle: Bundle, artifact: Artifact) -> tuple[np.ndarray, bool]:
    def run(inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        with warnings.catch_warnings(), torch.inference_mode(), torch.jit.optimized_execution(False):
            warnings.filterwarnings("ignore", ".*torch.jit.*")
            module = torch.jit.load(io.BytesIO(bundle.files[artifact.file]), "cpu")
            return [output.numpy() for output in module(*map(torch.tensor, inputs.values()))]

    return graph_errors_mm(bundle, artifact, run, None if artifact.precision == "fp32" else _HALF_PROBES), True
