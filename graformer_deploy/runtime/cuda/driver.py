"""The CUDA driver: checked calls, the GPU, and resources that are freed with their owner."""

import weakref
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

from graformer_deploy.errors import UnavailableError, require

_NO_DRIVER = "install NVIDIA's driver, or use the onnxruntime backend"


@cache
def api() -> ModuleType:
    return require("cuda.bindings.driver", "pip install cuda-bindings")


def checked(result: tuple) -> Any:
    """The value of a driver call, whose result is its status and then any value."""
    if result[0] != 0:
        raise UnavailableError(f"the CUDA driver reports {result[0].name}")
    return result[1] if len(result) > 1 else None


@dataclass(frozen=True)
class Gpu:
    """As a context manager, it makes its primary context current: the one that torch and TensorRT use."""

    name: str
    arch: int
    multiprocessors: int
    integrated: bool
    driver_version: int
    context: Any

    def __enter__(self) -> None:
        checked(api().cuCtxPushCurrent(self.context))

    def __exit__(self, *_: object) -> None:
        checked(api().cuCtxPopCurrent())

    def own(self, owner: object, handle: Any, release: Any) -> Any:
        """Return `handle`, and release it when `owner` goes."""

        def finalise() -> None:
            with self:
                release(handle)

        weakref.finalize(owner, finalise).atexit = False  # at exit the driver frees everything
        return handle

    def allocate(self, owner: object, size: int) -> int:
        with self:
            return int(self.own(owner, checked(api().cuMemAlloc(max(size, 1))), api().cuMemFree))


@cache
def current_gpu() -> Gpu:
    """The first GPU that `CUDA_VISIBLE_DEVICES` shows."""
    cuda = api()
    try:
        (status,) = cuda.cuInit(0)
    except Exception:  # the bindings' error for an absent libcuda differs from release to release
        raise UnavailableError(f"no NVIDIA driver was found; {_NO_DRIVER}") from None
    if status != 0:
        raise UnavailableError(f"the NVIDIA driver found no usable GPU ({status.name}); {_NO_DRIVER}")
    device = checked(cuda.cuDeviceGet(0))

    def attribute(name: str) -> int:
        return checked(
            cuda.cuDeviceGetAttribute(getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)
        )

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
