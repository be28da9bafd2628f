"""What `manifest.json` holds. docs/formats.md describes each field."""

from typing import Literal

from msgspec import Struct

from graformer_deploy.bundle.config import ModelConfig
from graformer_deploy.pose.geometry import Normalisation
from graformer_deploy.pose.skeleton import Skeleton

FORMAT_VERSION = 1
INPUT_NAME, OUTPUT_NAME = "keypoints", "poses"

Precision = Literal["fp32", "fp16", "int8"]
DEFAULT_BUDGETS_MM: dict[Precision, float] = {"fp32": 0.05, "fp16": 1.0, "int8": 3.0}


def gpu_precisions(precision: Precision) -> list[Precision]:
    """An INT8 bundle has FP16 too, since on a model this small that is often the faster."""
    return ["int8", "fp16"] if precision == "int8" else [precision]


class Kernel(Struct):
    """One cubin and how to launch it: `entry(keypoints, poses, *constants, batch, *nulls)`."""

    file: str
    arch: int
    entry: str
    poses: int
    """For each thread block."""
    threads: int
    shared_bytes: int
    offsets: list[int]
    """Of each constant, in the artifact's file."""
    null_pointers: int
    registers: int
    stages: int


class Artifact(Struct):
    """One way to run the model."""

    target: str
    backend: str | None
    """None for a graph that is only built from, such as the FP16 ONNX graph."""
    precision: Precision
    file: str
    built_with: str
    built_for: str = "any"
    kernels: list[Kernel] = []
    verified: bool = False
    """Whether it ran where it was compiled. If not, its drift is simulated."""
    mean_drift_mm: float = 0.0
    max_drift_mm: float = 0.0
    budget_mm: float = 0.0
    probe_limit_mm: float = 0.0
    """The mean drift on the probe poses above which it is refused."""


class LayerPlan(Struct):
    name: str
    precision: Literal["int8", "fp16"]
    sensitivity_mm: float
    """The mean drift with only this layer in INT8."""
    multiplications: int
    input_scale: float
    weight_scales: list[float]


class Int8Plan(Struct):
    layers: list[LayerPlan]
    ranges: str
    calibration: str
    calibration_poses: int
    held_out_poses: int
    mean_drift_mm: float
    warnings: list[str]

    @property
    def int8_layers(self) -> list[LayerPlan]:
        return [layer for layer in self.layers if layer.precision == "int8"]

    @property
    def int8_share(self) -> float:
        """Of the multiplications by weights."""
        return sum(layer.multiplications for layer in self.int8_layers) / sum(x.multiplications for x in self.layers)


class Version(Struct):
    format_version: int


class Manifest(Version, kw_only=True):
    model: str
    config: ModelConfig
    skeleton: Skeleton
    bones: list[tuple[int, int]]
    normalisation: Normalisation
    units: Literal["m"] = "m"
    precision: Precision
    min_batch: int = 1
    max_batch: int
    probes: int
    backend_order: list[str]
    artifacts: list[Artifact]
    skipped: dict[str, str]
    assumed: list[str]
    int8: Int8Plan | None = None
    files: dict[str, str] = {}
    layouts: dict[str, list[list[float]]]
