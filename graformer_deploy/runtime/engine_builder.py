"""Building an engine from an ONNX graph: one path for TensorRT 10.3 to 11 and TensorRT-RTX, with no torch."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from graformer_deploy.bundle.directory import sha256
from graformer_deploy.bundle.manifest import INPUT_NAME
from graformer_deploy.errors import UnavailableError, install_extra, require
from graformer_deploy.runtime.cuda.driver import current_gpu, find_gpu
from graformer_deploy.system.files import cache_dir, write_whole

_OPTIMAL_BATCH = 64
_RTX_ARCHS = (75, 80, 86, 89, 120, 121)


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
        gpu = find_gpu()
        return f"{self.version} on {'RTX GPUs' if self.rtx or gpu is None else gpu.name}"


def check_version(version: str) -> None:
    if tuple(int(part) for part in version.split(".")[:2]) < (10, 3):
        raise UnavailableError(f"TensorRT {version} is too old; 10.3 or later is needed (on a Jetson, JetPack 6.1)")


@cache
def load_tensorrt() -> TensorRT:
    """Standard TensorRT where there is a GPU for it, else TensorRT-RTX, which builds without one."""
    gpu = find_gpu()
    rtx = not (find_spec("tensorrt") and (gpu or not find_spec("tensorrt_rtx")))
    if rtx:
        if gpu and gpu.arch not in _RTX_ARCHS:
            raise UnavailableError(f"TensorRT-RTX does not support {gpu.name}; {install_extra('tensorrt')}")
        api = require("tensorrt_rtx", f"{install_extra('rtx')}, or the `tensorrt` one")
    else:
        current_gpu()  # with no driver, TensorRT crashes the process
        api = require("tensorrt", install_extra("tensorrt"))
        check_version(api.__version__)

    class Logger(api.ILogger):  # type: ignore[name-defined]
        """Keeps the last error for our own message."""

        last_error = "it gave no reason"

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(api.ILogger.Severity.ERROR):
                self.last_error = message.splitlines()[0][:300]

    return TensorRT(api, Logger(), rtx)


def build_engine(graph: bytes, max_batch: int) -> bytes:
    """The network is strongly typed, so the graph's own types and Q/DQ nodes set the precision."""
    library = load_tensorrt()
    trt = library.api
    with find_gpu() or nullcontext():
        builder = trt.Builder(library.logger)
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, library.logger)
        if not parser.parse(graph):
            raise UnavailableError(f"{library.version} cannot parse the graph: {parser.get_error(0).desc()}")
        config = builder.create_builder_config()
        config.clear_flag(trt.BuilderFlag.TF32)  # its 10-bit products would spend FP32's whole budget
        if library.rtx:
            config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # for stream capture
        pose = tuple(network.get_input(0).shape)[1:]
        profile = builder.create_optimization_profile()
        profile.set_shape(INPUT_NAME, (1, *pose), (min(_OPTIMAL_BATCH, max_batch), *pose), (max_batch, *pose))
        config.add_optimization_profile(profile)

        with nullcontext() if library.rtx else _timing_cache(config, library.platform):  # RTX times nothing
            plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise UnavailableError(f"{library.version} could not build the engine: {library.logger.last_error}")
        return bytes(plan)


@contextmanager
def _timing_cache(config: Any, platform: str) -> Iterator[None]:
    """Tactics timed in earlier builds on this platform are not timed again."""
    path = cache_dir() / "timings" / sha256(platform.encode())[:16]
    for saved in (path.read_bytes() if path.is_file() else b"", b""):  # a new one, if the saved one is refused
        timings = config.create_timing_cache(saved)
        if timings is not None and config.set_timing_cache(timings, False):
            break
    yield
    with suppress(OSError):  # a read-only cache only costs time
        write_whole(path, bytes(timings.serialize()))
