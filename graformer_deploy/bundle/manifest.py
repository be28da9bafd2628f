"""What `manifest.json` holds. docs/formats.md describes each field."""

from typing import Literal

from msgspec import Struct

from graformer_deploy.bundle.config import ModelConfig
from graformer_deploy.bundle.entry_points import EntryPoint, LiftProbes
from graformer_deploy.bundle.gpu_kernel import Kernel
from graformer_deploy.bundle.int8_plan import Int8Plan
from graformer_deploy.bundle.machine_code import MachineCode
from graformer_deploy.pose.geometry import Normalisation
from graformer_deploy.pose.skeleton import Skeleton

FORMAT_VERSION = 3
INPUT_NAME, OUTPUT_NAME = "keypoints", "poses"

Precision = Literal["fp32", "fp16", "int8"]
DEFAULT_BUDGETS_MM: dict[Precision, float] = {"fp32": 0.05, "fp16": 1.0, "int8": 3.0}


def gpu_precisions(precision: Precision) -> list[Precision]:
    """An INT8 bundle has FP16 too, since on a model this small that is often the faster."""
    return ["int8", "fp16"] if precision == "int8" else [precision]


class Artifact(Struct, frozen=True):
    """One way to run the model."""

    target: str
    backend: str | None
    """None for a graph that is only built from, such as the FP16 ONNX graph."""
    precision: Precision
    file: str
    built_with: str
    built_for: str = "any"
    kernels: list[Kernel] = []
    code: MachineCode | None = None
    """Set where the file is machine code for a CPU."""
    layout: str | None = None
    """Set where the file takes one detector's points."""
    verified: bool = False
    """Whether it ran where it was compiled. If not, its drift is simulated."""
    mean_drift_mm: float = 0.0
    max_drift_mm: float = 0.0
    worst_kind: str | None = None
    """The evaluation slice with the largest mean drift."""
    worst_kind_drift_mm: float | None = None
    """That mean, which is what the budget holds."""
    budget_mm: float = 0.0
    probe_limit_mm: float = 0.0
    """The mean drift on the probe poses above which it is refused."""


class Version(Struct):
    """All that is read of a file before its version is known."""

    format_version: int


class Manifest(Struct, frozen=True, kw_only=True):
    format_version: int
    model: str
    config: ModelConfig
    skeleton: Skeleton
    bones: list[tuple[int, int]]
    takes_height: bool = False
    """Whether the smoother can give this skeleton a height."""
    normalisation: Normalisation
    units: Literal["m"] = "m"
    precision: Precision
    min_batch: int = 1
    max_batch: int
    probes: int
    backend_order: list[str]
    artifacts: list[Artifact]
    """The bare network, from normalised joints."""
    lift_artifacts: list[Artifact] = []
    """The pre- and post-processing, with or without the network."""
    entry_points: dict[str, EntryPoint] = {}
    """How each generated function is called, on every processor."""
    lift_probes: LiftProbes | None = None
    skipped: dict[str, str]
    assumed: list[str]
    int8: Int8Plan | None = None
    """Static quantisation, for ONNX Runtime and TensorRT."""
    int8_fused_cpu: Int8Plan | None = None
    """Dynamic quantisation, for the CPU kernel."""
    files: dict[str, str] = {}
    prior: list[list[list[float]]] | None = None
    """What missing joints are filled in from, as `pose.prior` makes it."""
    layouts: dict[str, list[list[float]]]
