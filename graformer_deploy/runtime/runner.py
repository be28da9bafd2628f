"""The one interface to every backend, and the gate that each passes before it is used."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Protocol

import numpy as np
from msgspec.structs import replace

from graformer_deploy.bundle.directory import Bundle, graph_name
from graformer_deploy.bundle.manifest import Artifact, Precision, gpu_precisions
from graformer_deploy.bundle.withdrawn import UPGRADE, why_withdrawn
from graformer_deploy.errors import CheckError, GraformerError, UnavailableError, first_line
from graformer_deploy.pose.metrics import joint_errors_mm
from graformer_deploy.runtime.backends import BACKENDS
from graformer_deploy.runtime.cuda.driver import current_gpu


class Runner(Protocol):
    """It may also have `arithmetic`, in words for the user, and on a GPU `device_ms(inputs)`."""

    device: str
    """`cpu` or `cuda`."""

    def run(self, inputs: np.ndarray) -> np.ndarray:
        """Contiguous float32 (B, J, 2), B at least 1, to a new (B, J, 3). Safe to call from several threads."""


@contextmanager
def faults_as_unavailable(what_failed: str) -> Iterator[None]:
    """Each vendor's library has exceptions of its own. To a caller they all mean that it is unavailable."""
    try:
        yield
    except (GraformerError, MemoryError):
        raise
    except Exception as error:
        raise UnavailableError(f"{what_failed}: {type(error).__name__}: {first_line(error)}") from error


def _runner_module(backend: str) -> ModuleType:
    with faults_as_unavailable(f"{backend} cannot be imported"):
        return importlib.import_module(f"{__package__}.{BACKENDS[backend].runner}")


def platform_of(backend: str) -> str:
    """What a bundle made for this machine alone is tied to. Raises UnavailableError if the backend cannot run here."""
    device = current_gpu().name if BACKENDS[backend].needs_gpu else "any"
    module = _runner_module(backend)
    return module.platform() if hasattr(module, "platform") else device


def runnable(backend: str, artifacts: list[Artifact]) -> list[Artifact]:
    """Those of a backend's artifacts that can run here, best first. Raises UnavailableError if none can."""
    platform_of(backend)
    module = _runner_module(backend)
    return module.runnable(artifacts) if hasattr(module, "runnable") else artifacts


def artifacts_for(bundle: Bundle, backend: str) -> list[Artifact]:
    """What the bundle holds for a backend, on any machine. Those of the bundle's own precision are first."""
    manifest = bundle.manifest
    artifacts = [artifact for artifact in manifest.artifacts if artifact.backend == backend]
    if BACKENDS[backend].builds_on_loading:
        unbuilt = set(gpu_precisions(manifest.precision)) - {artifact.precision for artifact in artifacts}
        untried = [each for each in unbuilt if f"{BACKENDS[backend].target} {each}" not in manifest.skipped]
        graph_names = {graph_name(precision) for precision in untried}
        graphs = [artifact for artifact in manifest.artifacts if artifact.file in graph_names]
        artifacts += [replace(graph, target=BACKENDS[backend].target, backend=backend) for graph in graphs]
    supported = [artifact for artifact in artifacts if not why_withdrawn(manifest, artifact)]
    return sorted(supported, key=lambda artifact: artifact.precision != manifest.precision)


def required_artifacts(bundle: Bundle, backend: str) -> list[Artifact]:
    """`artifacts_for`, where having none is an error."""
    if artifacts := artifacts_for(bundle, backend):
        return artifacts
    manifest, target = bundle.manifest, BACKENDS[backend].target
    held = [artifact for artifact in manifest.artifacts if artifact.backend == backend]
    if held:
        raise UnavailableError(why_withdrawn(manifest, held[0]))
    if target in manifest.skipped:
        reason = manifest.skipped[target]
    else:
        reason = f"it is older than this backend; {UPGRADE.format(precision=manifest.precision)}"
    raise UnavailableError(f"the bundle holds nothing for {backend}: {reason}")


def runnable_artifacts(bundle: Bundle, backend: str) -> list[Artifact]:
    """All that a backend can run of this bundle on this machine, best first. Having none is an error."""
    return runnable(backend, required_artifacts(bundle, backend))


def worth_running(bundle: Bundle, backend: str) -> list[Artifact]:
    """The best of `runnable_artifacts` for each precision that is worth comparing. The first is the one selected."""
    best: dict[Precision, Artifact] = {}
    for artifact in runnable_artifacts(bundle, backend):
        best.setdefault(artifact.precision, artifact)
    artifacts = list(best.values())
    return artifacts if BACKENDS[backend].compares_precisions else artifacts[:1]


def start(bundle: Bundle, artifact: Artifact, threads: int | None = None) -> Runner:
    """A runner that has not been tried yet."""
    module = _runner_module(str(artifact.backend))
    with faults_as_unavailable(f"{artifact.backend} cannot load {artifact.file}"):
        return module.open_runner(bundle, artifact, threads)


def open_checked(bundle: Bundle, artifact: Artifact, threads: int | None = None) -> Runner:
    """A runner that has passed the probe poses on this machine."""
    runner = start(bundle, artifact, threads)
    inputs, expected = bundle.probes
    with faults_as_unavailable(f"{artifact.backend} cannot run {artifact.file}"):
        drift_mm = joint_errors_mm(runner.run(inputs), expected).mean()
    if not drift_mm <= artifact.probe_limit_mm:
        raise CheckError(
            f"{artifact.backend} {artifact.precision} drifts {drift_mm:.3g} mm on the probe poses, "
            f"over its limit of {artifact.probe_limit_mm:.3g} mm; use another backend, or compile on this machine"
        )
    return runner


def describe(bundle: Bundle, artifact: Artifact, runner: Runner) -> str:
    """What runs, in one line, such as `onnxruntime fp32 on cpu`."""
    description = f"{artifact.backend} {artifact.precision} on {runner.device}"
    if hasattr(runner, "arithmetic"):
        return f"{description} ({runner.arithmetic})"
    if artifact.precision == "fp32" and bundle.manifest.precision == "fp16":
        return f"{description} (the bundle is fp16, but a CPU runs the FP32 graph faster)"
    return description
