"""The one interface to every backend, and the gate that each passes before it serves."""

import importlib
from typing import Protocol

import numpy as np
from msgspec.structs import replace

from graformer_deploy.bundle.directory import Bundle, graph_name
from graformer_deploy.bundle.manifest import Artifact, Precision, gpu_precisions
from graformer_deploy.errors import CheckError, GraformerError, InputError, UnavailableError, first_line
from graformer_deploy.pose.metrics import joint_errors_mm
from graformer_deploy.runtime.torchscript import torch_device

# Each backend's module in this package. It has `open_runner(bundle, artifact, threads)`.
BACKENDS = {
    "fused": "fused",
    "tensorrt": "tensorrt",
    "onnxruntime": "onnxruntime",
    "torchscript": "torchscript",
    "torch-tensorrt": "torch_tensorrt",
}
AUTO_ORDER = ["fused", "tensorrt", "onnxruntime"]


class Runner(Protocol):
    device: str
    """`cpu` or `cuda`."""

    def run(self, inputs: np.ndarray) -> np.ndarray:
        """Contiguous float32 (B, J, 2), B at least 1, to a new (B, J, 3). Safe to call from several threads."""


def backend_name(name: str) -> str:
    """The backend for a user's word, which may be the name of the target that it runs."""
    backend = "onnxruntime" if name == "onnx" else name.replace("_", "-")
    if backend not in BACKENDS:
        raise InputError(f"there is no backend {name!r}; expected auto or one of: {', '.join(BACKENDS)}")
    return backend


def artifacts_for(bundle: Bundle, backend: str) -> list[Artifact]:
    """What a backend can run, one for each precision, the bundle's own first."""
    by_precision: dict[Precision, Artifact] = {}
    for artifact in bundle.manifest.artifacts:
        if artifact.backend == backend:
            by_precision.setdefault(artifact.precision, artifact)
    if backend == "tensorrt":  # an engine can be built here from any portable graph
        for graph in bundle.manifest.artifacts:
            if graph.file == graph_name(graph.precision) and graph.precision in gpu_precisions(
                bundle.manifest.precision
            ):
                by_precision.setdefault(graph.precision, replace(graph, target=backend, backend=backend))
    return sorted(by_precision.values(), key=lambda artifact: artifact.precision != bundle.manifest.precision)


def required_artifacts(bundle: Bundle, backend: str) -> list[Artifact]:
    """`artifacts_for`, where having none is an error."""
    if artifacts := artifacts_for(bundle, backend):
        return artifacts
    reason = bundle.manifest.skipped.get(backend, f"compile it with --target {backend}")
    raise UnavailableError(f"the bundle holds nothing for {backend}: {reason}")


def worth_running(bundle: Bundle, backend: str) -> list[Artifact]:
    """`required_artifacts`, less TorchScript's other precision: a CPU is some 30 times slower in FP16."""
    artifacts = required_artifacts(bundle, backend)
    if backend != "torchscript":
        return artifacts
    return [min(artifacts, key=lambda artifact: (artifact.precision == "fp32") != (torch_device() == "cpu"))]


def start(bundle: Bundle, artifact: Artifact, threads: int | None = None) -> Runner:
    """A runner that has not been tried yet."""
    module = importlib.import_module(f"{__package__}.{BACKENDS[str(artifact.backend)]}")
    try:
        return module.open_runner(bundle, artifact, threads)
    except GraformerError:
        raise
    except Exception as error:  # each vendor's library has exceptions of its own
        raise UnavailableError(f"{artifact.backend} cannot load {artifact.file}: {first_line(error)}") from error


def open_checked(bundle: Bundle, artifact: Artifact, threads: int | None = None) -> Runner:
    """A runner that has passed the probe poses on this machine."""
    runner = start(bundle, artifact, threads)
    inputs, expected = bundle.probes
    drift_mm = joint_errors_mm(runner.run(inputs), expected).mean()
    if not drift_mm <= artifact.probe_limit_mm:
        raise CheckError(
            f"{artifact.backend} {artifact.precision} drifts {drift_mm:.3g} mm on the probe poses, "
            f"over its limit of {artifact.probe_limit_mm:.3g} mm; use another backend, or compile on this machine"
        )
    return runner
