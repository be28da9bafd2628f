"""Building an engine from an ONNX graph: one path for TensorRT 10.3 to 11 and TensorRT-RTX, with no torch."""

import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from graformer_deploy.bundle.directory import sha256
from graformer_deploy.errors import UnavailableError, install_extra, require
from graformer_deploy.runtime.cuda.driver import Gpu, current_gpu, find_gpu
from graformer_deploy.system.cache_entries import read_entry, write_entry
from graformer_deploy.system.files import cache_dir

OPTIMAL_BATCH = 64
_RTX_ARCHS = (80, 86, 89, 120, 121)  # it runs on sm_75 too, but has no FP32 GEMMs there, and every graph has some
_JETSON_ARCHS = (72, 87, 101, 110)
_CUDA_13 = 13000
_WINDOWS_MACHINES = {"AMD64": "x86_64", "ARM64": "aarch64"}


@dataclass(frozen=True)
class TensorRT:
    api: ModuleType
    logger: Any
    """TensorRT keeps the first logger it is given for the life of the process."""
    rtx: bool

    @property
    def version(self) -> str:
        return f"{'TensorRT-RTX' if self.rtx else 'TensorRT'} {self.api.__version__}"

    @property
    def platform(self) -> str:
        """What an engine built here is tied to."""
        if self.rtx:
            return f"{self.version} on RTX GPUs"
        return engine_identity(self.api.__version__, current_gpu())


def engine_identity(version: str, gpu: Gpu) -> str:
    """What a standard TensorRT's engine is tied to. cpp/src/engine_identity.hpp must give the same words.

    Past its third number, a version differs between the library and its bindings.
    """
    release = ".".join(version.split(".")[:3])
    machine = _WINDOWS_MACHINES.get(platform.machine(), platform.machine())
    return f"TensorRT {release} on {gpu_model(gpu)}, {platform.system()} {machine}"


def gpu_model(gpu: Gpu) -> str:
    """Every Orin has the same name, and only its multiprocessors tell it apart."""
    return f"{gpu.name} (sm_{gpu.arch}, {gpu.multiprocessors} multiprocessors)"


def check_version(version: str) -> None:
    if tuple(int(part) for part in version.split(".")[:2]) < (10, 3):
        raise UnavailableError(f"TensorRT {version} is too old; 10.3 or later is needed (on a Jetson, JetPack 6.1)")


def install_advice(gpu: Gpu | None) -> str:
    """How to get a TensorRT that runs on this GPU and its driver."""
    if gpu is None:
        return f"{install_extra('rtx')}, which builds engines with no GPU"
    if gpu.arch in _JETSON_ARCHS:
        return "use JetPack's: sudo apt install python3-libnvinfer, and make the venv with --system-site-packages"
    return install_extra("tensorrt" if gpu.driver_version >= _CUDA_13 else "tensorrt-cu12")


def load_tensorrt() -> TensorRT:
    """Standard TensorRT where there is a GPU for it, else TensorRT-RTX, which builds without one."""
    gpu = find_gpu()
    if _has_standard_tensorrt() and (gpu or not find_spec("tensorrt_rtx")):
        package = "tensorrt"
        gpu = current_gpu()  # with no driver, TensorRT crashes the process
    elif not find_spec("tensorrt_rtx"):
        raise UnavailableError(f"TensorRT is not installed; {install_advice(gpu)}")
    elif gpu and gpu.arch not in _RTX_ARCHS:
        raise UnavailableError(f"TensorRT-RTX cannot build these graphs for sm_{gpu.arch}; {install_advice(gpu)}")
    else:
        package = "tensorrt_rtx"
    if gpu and gpu.driver_version < _CUDA_13 and _is_installed(f"{package}_cu13_libs"):
        raise UnavailableError(
            f"{package} is built for CUDA 13 and the driver serves {gpu.cuda_version}; install driver 580 or later, "
            f"or uninstall {package}'s three cu13 packages and {install_advice(gpu)}"
        )
    return _with_logger(require(package, install_advice(gpu)), rtx=package == "tensorrt_rtx")


def _has_standard_tensorrt() -> bool:
    """Importing torch-tensorrt-rtx makes `tensorrt` an alias of TensorRT-RTX."""
    if "tensorrt" in sys.modules:
        return sys.modules["tensorrt"].__package__ != "tensorrt_rtx"
    return find_spec("tensorrt") is not None


def _is_installed(distribution: str) -> bool:
    return any(metadata.distributions(name=distribution))


@cache
def _with_logger(api: Any, rtx: bool) -> TensorRT:
    if not rtx:
        check_version(api.__version__)

    class Logger(api.ILogger):
        """Keeps the last error for our own message, and everything while `transcript` is a list."""

        last_error = "it gave no reason"
        transcript: list[str] | None = None

        def log(self, severity: Any, message: str) -> None:
            if self.transcript is not None:
                self.transcript.append(message)
            if int(severity) <= int(api.ILogger.Severity.ERROR):
                self.last_error = message.partition("\n")[0][:300]

    return TensorRT(api, Logger(), rtx)


def build_engine(graph: bytes, max_batch: int, min_batch: int = 1, detailed: bool = False) -> bytes:
    """The network is strongly typed, so the graph's own types and Q/DQ nodes set the precision.

    With `detailed`, the builder logs the types of each kernel that it makes.
    """
    library = load_tensorrt()
    trt = library.api
    with find_gpu() or nullcontext():
        builder = trt.Builder(library.logger)
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, library.logger)
        if not parser.parse(graph):
            raise UnavailableError(f"{library.version} cannot parse the graph: {parser.get_error(0).desc()}")
        config = builder.create_builder_config()
        config.clear_flag(trt.BuilderFlag.TF32)  # its 10-bit mantissa would spend FP32's whole budget
        if library.rtx:
            config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # for stream capture
        if detailed:
            config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
        profile = builder.create_optimization_profile()
        batches = min_batch, min(OPTIMAL_BATCH, max_batch), max_batch  # the middle one is tuned for
        for index in range(network.num_inputs):
            tensor = network.get_input(index)
            one_row = tuple(tensor.shape)[1:]
            profile.set_shape(tensor.name, *((batch, *one_row) for batch in batches))
        config.add_optimization_profile(profile)

        with nullcontext() if library.rtx else _timing_cache(config, library.platform):  # RTX times nothing
            plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise UnavailableError(f"{library.version} could not build the engine: {library.logger.last_error}")
        return bytes(plan)


@contextmanager
def _timing_cache(config: Any, built_for: str) -> Iterator[None]:
    """Tactics timed in earlier builds on this platform are not timed again."""
    path = cache_dir() / "timings" / sha256(built_for.encode())[:16]
    for saved in (read_entry(path) or b"", b""):  # a new one, if the saved one is refused
        timings = config.create_timing_cache(saved)
        if timings is not None and config.set_timing_cache(timings, False):
            break
    yield
    write_entry(path, bytes(timings.serialize()))
