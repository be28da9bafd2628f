"""Other libraries' GPU arrays, through DLPack or `__cuda_array_interface__`."""

import ctypes
import math
from dataclasses import dataclass
from typing import Any

from graformer_deploy.errors import InputError
from graformer_deploy.runtime.cuda.driver import Gpu

_CUDA, _CUDA_MANAGED, _FLOAT = 2, 13, 2  # DLPack's codes
LEGACY_STREAM = 1


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(frozen=True)
class Borrowed:
    """A contiguous float32 array that someone else owns."""

    pointer: int
    shape: tuple[int, ...]
    keep_alive: object
    pending_stream: int | None = None
    """A stream that may still be writing it."""


def on_gpu(array: Any) -> bool:
    if hasattr(array, "__dlpack_device__"):
        return array.__dlpack_device__()[0] in (_CUDA, _CUDA_MANAGED)
    return hasattr(array, "__cuda_array_interface__")


def borrow(array: Any, stream: int | None) -> Borrowed:
    """With DLPack, the array's library makes `stream` wait for the array."""
    if hasattr(array, "__dlpack__"):
        capsule = (array.detach() if hasattr(array, "detach") else array).__dlpack__(stream=stream)
        tensor = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
        if tensor.device_id != 0:
            raise InputError(f"the array is on GPU {tensor.device_id} and the model on GPU 0; set CUDA_VISIBLE_DEVICES")
        borrowed = Borrowed((tensor.data or 0) + tensor.byte_offset, tuple(tensor.shape[: tensor.ndim]), capsule)
        float32 = (tensor.code, tensor.bits, tensor.lanes) == (_FLOAT, 32, 1)
        strides = [4 * stride for stride in tensor.strides[: tensor.ndim]] if tensor.strides else None
    else:
        interface = array.__cuda_array_interface__
        pending = interface.get("stream", LEGACY_STREAM)
        borrowed = Borrowed(interface["data"][0], tuple(interface["shape"]), array, pending)
        float32, strides = interface["typestr"] == "<f4", interface.get("strides")
    shape = borrowed.shape
    gaps = (size > 1 and strides[n] != 4 * math.prod(shape[n + 1 :]) for n, size in enumerate(shape) if strides)
    if not float32 or (0 not in shape and any(gaps)):
        raise InputError("a GPU array must be float32 and contiguous; convert it first")
    return borrowed


class DeviceArray:
    """A finished float32 result. `torch.as_tensor` and `cupy.asarray` wrap it without a copy."""

    def __init__(self, gpu: Gpu, shape: tuple[int, ...]) -> None:
        self.shape = shape
        pointer = gpu.allocate(self, 4 * math.prod(shape)) if math.prod(shape) else 0
        interface = {"shape": shape, "typestr": "<f4", "data": (pointer, False), "stream": None, "version": 3}
        self.__cuda_array_interface__ = interface
