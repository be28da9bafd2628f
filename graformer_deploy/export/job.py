"""What the writers share while one bundle is built."""

from dataclasses import dataclass, field

import numpy as np

from graformer_deploy.bundle.config import ModelConfig
from graformer_deploy.bundle.int8_plan import Int8Plan
from graformer_deploy.bundle.manifest import DEFAULT_BUDGETS_MM, Precision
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
    int8: tuple[FoldedGraFormer, Int8Plan] | None = None
    """The model with its constants adjusted for INT8, and the plan."""
    files: dict[str, bytes] = field(default_factory=dict)
    """Writers add to these, and may read those of earlier targets."""

    @property
    def float_precision(self) -> Precision:
        """For the targets that have no INT8 form."""
        return "fp32" if self.precision == "fp32" else "fp16"

    def module(self, precision: Precision) -> FoldedGraFormer:
        return self.model if precision == "fp32" else self.model.in_half()
