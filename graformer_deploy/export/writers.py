"""Finding a target's writers, and the simulated poses of what cannot run here."""

import importlib
from dataclasses import dataclass, field
from types import ModuleType

import numpy as np

from graformer_deploy.bundle.directory import Bundle, graph_name
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.errors import require
from graformer_deploy.runtime.backends import TARGETS


def writer_of(target: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{TARGETS[target].writer}")


def lift_writer_of(target: str) -> ModuleType:
    """For a target whose row names one."""
    return importlib.import_module(f"{__package__}.{TARGETS[target].lift_writer}")


@dataclass
class Simulations:
    """Simulated poses for one set of inputs. Artifacts that stand on the same graph share one simulation."""

    inputs: np.ndarray
    threads: int | None = None
    _by_precision: dict[str, np.ndarray] = field(default_factory=dict)

    def of(self, bundle: Bundle, artifact: Artifact) -> np.ndarray:
        writer = writer_of(artifact.target)
        if hasattr(writer, "simulate"):
            return writer.simulate(bundle, artifact, self.inputs)
        require("onnx", "install it to simulate what cannot run here")
        from graformer_deploy.export.simulate import rounded_results

        if artifact.precision not in self._by_precision:
            graph = bundle.files[graph_name(artifact.precision)]
            self._by_precision[artifact.precision] = rounded_results(graph, self.inputs, self.threads)
        return self._by_precision[artifact.precision]
