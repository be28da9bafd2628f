"""The CUDA driver: checked calls, the GPU, and resources that are freed with their owner."""

import ctypes
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from types import ModuleType
from typing import Any

from graformer_deploy.errors import UnavailableError, first_line, require

_DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_NO_DRIVER = "install NVIDIA's driver, or use a CPU backend"
_ELAPSED_TIME = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_float), ctypes.c_void_p, ctypes.c_void_p)


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.capture_modes: list[Any] = []


_THIS_THREAD = _ThreadState()


@cache
def api() -> ModuleType:
    return require("cuda.bindings.driver", "pip install cuda-bindings")


def checked(result: tuple) -> Any:
    """The value of a driver call, whose result is its status and then any value."""
    if result[0] != 0:
        name = result[0].name
        forked = name == "CUDA_ERROR_NOT_INITIALIZED"
        remedy = "; CUDA does not survive a fork, so start worker processes with `spawn`" if forked else ""
        raise UnavailableError(f"the CUDA driver reports {name}{remedy}")
    return result[1] if len(result) > 1 else None


@dataclass(frozen=True)
class Gpu:
    """As a context manager, it makes its primary context current: the one that torch and TensorRT use.

    It also relaxes this thread's capture mode. Otherwise each allocation or wait of ours would spoil any CUDA graph
    that the program is capturing, in any thread.
    """

    name: str
    arch: int
    multiprocessors: int
    integrated: bool
    driver_version: int
    context: Any

    def __enter__(self) -> None:
        cuda = api()
        checked(cuda.cuCtxPushCurrent(self.context))
        relaxed = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        _THIS_THREAD.capture_modes.append(checked(cuda.cuThreadExchangeStreamCaptureMode(relaxed)))

    def __exit__(self, *_: object) -> None:
        cuda = api()
        cuda.cuThreadExchangeStreamCaptureMode(_THIS_THREAD.capture_modes.pop())
        checked(cuda.cuCtxPopCurrent())

    @property
    def cuda_version(self) -> str:
        """The newest CUDA that the driver serves, such as `12.6`."""
        return f"{self.driver_version // 1000}.{self.driver_version % 1000 // 10}"

    def own(self, owner: object, handle: Any, release: Any) -> Any:
        """Return `handle`, and release it when `owner` goes."""

        def finalise() -> None:
            with suppress(UnavailableError), self:  # a forked process, for one, cannot reach the driver
                release(handle)

        weakref.finalize(owner, finalise).atexit = False  # at exit the driver frees everything
        return handle

    def allocate(self, owner: object, size: int) -> int:
        """The address of `size` new bytes, which last as long as `owner`."""
        with self:
            return int(self.own(owner, checked(api().cuMemAlloc(max(size, 1))), api().cuMemFree))

    def upload(self, owner: object, content: bytes) -> int:
        """The address of a copy of `content`, which lasts as long as `owner`."""
        address = self.allocate(owner, len(content))
        self.copy_in(address, content)
        return address

    def copy_in(self, address: int, content: bytes) -> None:
        """On return, every stream sees `content` at the address."""
        with self:
            if content:
                checked(api().cuMemcpyHtoDAsync(address, content, len(content), self.copy_stream))
            checked(api().cuStreamSynchronize(self.copy_stream))

    @cached_property
    def copy_stream(self) -> Any:
        return self.new_stream(self)

    def new_stream(self, owner: object) -> Any:
        """A stream that neither waits for the default one nor holds it up."""
        cuda = api()
        with self:
            stream = checked(cuda.cuStreamCreate(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING.value))
        return self.own(owner, stream, cuda.cuStreamDestroy)

    def new_event(self, owner: object, timed: bool = False) -> Any:
        cuda = api()
        with self:
            event = checked(cuda.cuEventCreate(0 if timed else cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING.value))
        return self.own(owner, event, cuda.cuEventDestroy)


def is_capturing(stream: Any) -> bool:
    """Whether what is queued on the stream goes into a CUDA graph instead of running."""
    return checked(api().cuStreamIsCapturing(stream)) != api().CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE


@contextmanager
def waiting_for(stream: Any) -> Iterator[None]:
    """On leaving, wait for the stream. After an error too, or what was queued would still be using shared buffers."""
    try:
        yield
    finally:
        checked(api().cuStreamSynchronize(stream))


def elapsed_ms(began: Any, ended: Any) -> float:
    """The time between two events. cuda-bindings 13 calls a version of this that drivers before CUDA 12.8 lack."""
    cuda, milliseconds = api(), ctypes.c_float()
    address = checked(cuda.cuGetProcAddress(b"cuEventElapsedTime", 12000, 0))
    status = _ELAPSED_TIME(int(address))(ctypes.byref(milliseconds), int(began), int(ended))
    checked((cuda.CUresult(status),))
    return milliseconds.value


@cache
def current_gpu() -> Gpu:
    """The first GPU that `CUDA_VISIBLE_DEVICES` shows."""
    try:
        ctypes.CDLL(_DRIVER_LIBRARY)  # before the bindings, which are slow to import and of no use without it
    except OSError:
        raise UnavailableError(f"no NVIDIA driver was found; {_NO_DRIVER}") from None
    cuda = api()
    try:
        (status,) = cuda.cuInit(0)
    except Exception as error:  # the bindings' errors differ from release to release
        raise UnavailableError(f"cuda-bindings cannot use the NVIDIA driver: {first_line(error)}") from None
    if status != 0:
        raise UnavailableError(f"the NVIDIA driver found no usable GPU ({status.name}); {_NO_DRIVER}")
    device = checked(cuda.cuDeviceGet(0))

    def attribute(name: str) -> int:
        which = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return checked(cuda.cuDeviceGetAttribute(which, device))

    return Gpu(
        name=checked(cuda.cuDeviceGetName(256, device)).split(b"\0")[0].decode(),
        arch=10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
        multiprocessors=attribute("MULTIPROCESSOR_COUNT"),
        integrated=bool(attribute("INTEGRATED")),
        driver_version=checked(cuda.cuDriverGetVersion()),
        context=checked(cuda.cuDevicePrimaryCtxRetain(device)),
    )


def find_gpu() -> Gpu | None:
    try:
        return current_gpu()
    except UnavailableError:
        return None
