"""What the writers share while one bundle is built."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from graformer_deploy.bundle.config import ModelConfig
from graformer_deploy.bundle.entry_points import EntryPoint, LiftProbes
from graformer_deploy.bundle.manifest import DEFAULT_BUDGETS_MM, Precision
from graformer_deploy.export.int8 import Int8Model
from graformer_deploy.model.folded import FoldedGraFormer
from graformer_deploy.pose.frontend import Frontend


@dataclass
class Job:
    model: FoldedGraFormer
    precision: Precision
    max_batch: int
    archs: list[int]
    """The GPUs that were asked for, such as 87."""
    example: np.ndarray
    """Realistic inputs, to trace and tune with."""
    config: ModelConfig
    frontend: Frontend
    layout: str | None = None
    """The detector's layout that the lift graph takes. None for the skeleton's usual one."""
    budgets_mm: dict[Precision, float] = field(default_factory=DEFAULT_BUDGETS_MM.copy)
    """The mean drift that an artifact of each precision may have."""
    only_here: bool = False
    """The bundle is for this machine's cache and a user is waiting, so write only what will run here."""
    int8: Int8Model | None = None
    """With static quantisation. None in an INT8 job too, if no layer fits the budget that way."""
    int8_tensorrt: Int8Model | None = None
    """The part of that which TensorRT runs in INT8."""
    int8_fused_cpu: Int8Model | None = None
    """With dynamic quantisation. It too may be None in an INT8 job."""
    simulators: dict[str, Callable[[np.ndarray], np.ndarray]] = field(default_factory=dict)
    """By file name, from inputs to poses. A writer may add one for an artifact that might not run here."""
    files: dict[str, bytes] = field(default_factory=dict)
    """Writers add to these, and may read those of earlier targets."""
    engines: dict[str, Future[bytes]] = field(default_factory=dict)
    """Those that were begun in the background, by their graph's file."""
    entry_points: dict[str, EntryPoint] = field(default_factory=dict)
    """Writers of generated code add how it is called."""
    lift_probes: list[LiftProbes] = field(default_factory=list)
    """The writer of the CPU's pre- and post-processing adds one."""

    @property
    def float_precision(self) -> Precision:
        """For the targets that have no INT8 form."""
        return "fp32" if self.precision == "fp32" else "fp16"

    def module(self, precision: Precision) -> FoldedGraFormer:
        return self.model if precision == "fp32" else self.model.in_half()
