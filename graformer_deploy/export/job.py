"""What the writers share while one bundle is built."""

from dataclasses import dataclass, field

import numpy as np

from graformer_deploy.bundle.manifest import Int8Plan, Precision
from graformer_deploy.model.folded import FoldedGraFormer


@dataclass
class Job:
    model: FoldedGraFormer
    precision: Precision
    max_batch: int
    archs: list[int]
    example: np.ndarray
    """Realistic inputs, to trace and tune with."""
    int8: tuple[FoldedGraFormer, Int8Plan] | None = None
    """The model with its constants adjusted for INT8, and the plan."""
    files: dict[str, bytes] = field(default_factory=dict)
    """Writers add to these."""

    @property
    def float_precision(self) -> Precision:
        """For the targets that have no INT8 form."""
        return "fp32" if self.precision == "fp32" else "fp16"

    def module(self, precision: Precision) -> FoldedGraFormer:
        return self.model if precision == "fp32" else self.model.in_half()
