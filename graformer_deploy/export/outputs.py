"""Simulated poses, each computed once."""

from dataclasses import dataclass, field

import numpy as np

from graformer_deploy.bundle.directory import Bundle
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.errors import require


@dataclass
class Outputs:
    """Artifacts' poses for one set of inputs."""

    bundle: Bundle
    inputs: np.ndarray
    _simulations: dict[str, np.ndarray] = field(default_factory=dict)

    def simulated(self, artifact: Artifact) -> np.ndarray:
        require("onnx", "install it to simulate what cannot run here")
        from graformer_deploy.export.simulate import arithmetic_of, simulator

        if (arithmetic := arithmetic_of(artifact)) not in self._simulations:
            self._simulations[arithmetic] = simulator(self.bundle, artifact).run(self.inputs)
        return self._simulations[arithmetic]
