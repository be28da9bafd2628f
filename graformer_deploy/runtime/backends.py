"""The table of backends. A new backend is a writer, a runner and a row here.

A writer is a module of `export`:

    write(job) -> list[Artifact]
        Add files to `job.files` and describe them, or raise UnavailableError with the reason.
    begin(job, background)
        Optional. Called once the ONNX graphs are written, to give an executor slow work that `write` will need.
    simulate(bundle, artifact, inputs) -> poses
        Optional. Stands in for an artifact that cannot run here. By default, the ONNX graph of its precision does.
        A simulation that needs more than the bundle holds goes in `job.simulators` instead.

A runner is a module of `runtime`:

    open_runner(bundle, artifact, threads) -> Runner
    platform() -> str
        Optional. What a bundle made for this machine alone is tied to. Raises UnavailableError, with the reason, if
        the backend cannot run here at all. By default it is the GPU's name where the row needs a GPU.
    runnable(artifacts) -> list[Artifact]
        Optional. Those that can run here, best first. Raises UnavailableError, with the reason, if none can.
        By default all can.

A lift writer is a module of `export` that adds pre- and post-processing to a target, once the target is built:

    write(job) -> list[Artifact]
    measure(bundle, artifact) -> (errors in mm against `Lifter.lift`, whether the artifact itself ran)
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from graformer_deploy.errors import InputError

if TYPE_CHECKING:  # the command line lists the table before it imports anything heavy
    from graformer_deploy.bundle.manifest import Precision


@dataclass(frozen=True, kw_only=True)
class Backend:
    name: str
    """For `--backend`."""
    target: str
    """For `--target`."""
    writer: str
    runner: str
    lift_writer: str | None = None
    lifts_for_all: bool = False
    """Whether what its lift writer makes serves every backend, and so is built even where the target is not."""
    needs_gpu: bool = False
    auto: bool = False
    """Whether `auto` tries it. It tries them in the table's order."""
    cached_precision: "Precision" = "fp16"
    """Of the bundle that is compiled when a checkpoint is loaded on this backend."""
    takes_archs: bool = False
    """Whether `--arch` is for this target, and so asks for it."""
    dynamic_int8: bool = False
    """Whether its INT8 is dynamically quantised, and so needs a plan of its own."""
    builds_on_loading: bool = False
    """Whether it is built from the ONNX graphs, and so can be built on loading where the bundle holds none.

    Its writers are called once for each precision that has a graph.
    """
    compares_precisions: bool = True
    """Whether `check` and `bench` show each precision that runs here, or only the best."""


_ROWS = (
    Backend(
        name="fused",
        target="fused",
        writer="fused",
        runner="fused",
        needs_gpu=True,
        auto=True,
        takes_archs=True,
    ),
    Backend(
        name="tensorrt",
        target="tensorrt",
        writer="tensorrt",
        runner="tensorrt",
        lift_writer="lift_tensorrt",
        needs_gpu=True,
        auto=True,
        builds_on_loading=True,
    ),
    Backend(
        name="fused-cpu",
        target="fused-cpu",
        writer="fused_cpu",
        runner="fused_cpu",
        lift_writer="lift_fused_cpu",
        lifts_for_all=True,
        auto=True,
        dynamic_int8=True,
    ),
    Backend(
        name="onnxruntime",
        target="onnx",
        writer="onnx",
        runner="onnxruntime",
        lift_writer="lift_onnx",
        auto=True,
        cached_precision="fp32",
    ),
    Backend(
        name="torchscript",
        target="torchscript",
        writer="torchscript",
        runner="torchscript",
        lift_writer="lift_torchscript",
        compares_precisions=False,
    ),
    Backend(
        name="torch-tensorrt",
        target="torch-tensorrt",
        writer="torch_tensorrt",
        runner="torch_tensorrt",
        needs_gpu=True,
    ),
)

BACKENDS = {row.name: row for row in _ROWS}
AUTO_ORDER = [row.name for row in _ROWS if row.auto]

GRAPHS = "onnx"
"""The target that `compile` always builds, and builds first: engines and simulations are made from its graphs."""
TARGETS = {row.target: row for row in sorted(_ROWS, key=lambda row: row.target != GRAPHS)}


def backend_name(name: str) -> str:
    """The backend for a user's word, which may be the name of the target that it runs."""
    word = name.replace("_", "-")
    row = BACKENDS.get(word) or TARGETS.get(word)
    if row is None:
        raise InputError(f"there is no backend {name!r}; expected auto or one of: {', '.join(BACKENDS)}")
    return row.name
