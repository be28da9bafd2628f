"""What a manifest records of an INT8 plan. docs/formats.md describes each field."""

from typing import Literal

from msgspec import Struct

DYNAMIC = "run-time"
"""The `ranges` of the fused CPU kernel's plan, which finds a scale for each joint as it runs."""


class LayerPlan(Struct):
    """One GEMM."""

    name: str
    precision: Literal["int8", "fp16"]
    sensitivity_mm: float
    """The worst slice's mean drift with only this layer in INT8."""
    multiplications: int
    input_scale: float
    """Zero in a dynamic plan."""
    weight_scales: list[float]


class Int8Plan(Struct):
    """Which GEMMs are INT8, and how that was decided."""

    layers: list[LayerPlan]
    ranges: str
    calibration: str
    calibration_poses: int
    held_out_poses: int
    mean_drift_mm: float
    """Of the worst evaluation slice. In format 1, of all the held-out poses."""
    warnings: list[str]
    drift_by_kind_mm: dict[str, float] = {}
    tensorrt_layers: list[str] = []
    """Those of a static plan's INT8 layers that TensorRT runs in INT8. The others would cost it too many launches."""

    @property
    def int8_layers(self) -> list[LayerPlan]:
        return [layer for layer in self.layers if layer.precision == "int8"]

    @property
    def int8_share(self) -> float:
        """Of the multiplications by weights."""
        in_int8 = sum(layer.multiplications for layer in self.int8_layers)
        return in_int8 / sum(layer.multiplications for layer in self.layers)
