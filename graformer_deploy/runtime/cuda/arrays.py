"""Other libraries' GPU arrays, through DLPack or `__cuda_array_interface__`, and torch's tensors directly."""

import ctypes
import math
import sys
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from graformer_deploy.errors import InputError
from graformer_deploy.runtime.cuda.driver import api, checked, current_gpu

FLOAT32, BOOL = "<f4", "|b1"
LEGACY_STREAM = 1
"""The default stream. Both protocols forbid its other name, 0."""

_CUDA, _CUDA_MANAGED = 2, 13  # DLPack's devices
_DLPACK_TYPES = {(2, 32, 1): FLOAT32, (6, 8, 1): BOOL}  # by code, bits and lanes
_TORCH_TYPES = {"torch.float32": FLOAT32, "torch.bool": BOOL}
_OTHER_TYPE = "another type"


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


class Borrowed(NamedTuple):
    """An array that someone else owns."""

    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    dtype: str
    """As `__cuda_array_interface__` spells it."""
    keep_alive: object
    pending_stream: int | None = None
    """A stream that may still be using it."""

    @property
    def is_contiguous(self) -> bool:
        packed = _packed_strides(self.shape)
        if self.strides == packed or 0 in self.shape:
            return True
        axes = zip(self.shape, self.strides, packed, strict=True)
        return all(size == 1 or stride == packed_stride for size, stride, packed_stride in axes)


def is_tensor(array: Any) -> bool:
    torch = sys.modules.get("torch")  # a program that has not imported it has no tensors
    return torch is not None and isinstance(array, torch.Tensor)


def on_gpu(array: Any) -> bool:
    if is_tensor(array):
        return array.is_cuda
    if hasattr(array, "__dlpack_device__"):
        return array.__dlpack_device__()[0] in (_CUDA, _CUDA_MANAGED)
    return hasattr(array, "__cuda_array_interface__")


def borrow(array: Any, stream: int | None) -> Borrowed:
    """Read an array's description. With DLPack, the array's library also makes `stream` wait for the array."""
    return _from_dlpack(array, stream) if hasattr(array, "__dlpack__") else _from_interface(array)


def borrow_tensor(tensor: Any, current_stream: int) -> Borrowed:
    """torch's DLPack makes a stream object and an event for each array, which a call of microseconds cannot afford."""
    _require_first_gpu(tensor.get_device())
    dtype = _TORCH_TYPES.get(str(tensor.dtype), _OTHER_TYPE)
    return Borrowed(tensor.data_ptr(), tuple(tensor.shape), tensor.stride(), dtype, tensor, current_stream)


def _require_first_gpu(device: int) -> None:
    if device != 0:
        raise InputError(f"the array is on GPU {device} and the model on GPU 0; set CUDA_VISIBLE_DEVICES")


def _from_dlpack(array: Any, stream: int | None) -> Borrowed:
    _require_first_gpu(array.__dlpack_device__()[1])
    capsule = array.__dlpack__(stream=stream)
    tensor = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else _packed_strides(shape)
    dtype = _DLPACK_TYPES.get((tensor.code, tensor.bits, tensor.lanes), _OTHER_TYPE)
    return Borrowed((tensor.data or 0) + tensor.byte_offset, shape, strides, dtype, capsule)


def _from_interface(array: Any) -> Borrowed:
    interface = array.__cuda_array_interface__
    shape, dtype = tuple(interface["shape"]), interface["typestr"]
    strides = _packed_strides(shape)
    if byte_strides := interface.get("strides"):
        element_bytes = np.dtype(dtype).itemsize
        if any(stride % element_bytes for stride in byte_strides):
            raise InputError("a GPU array's elements are not aligned; copy it first")
        strides = tuple(stride // element_bytes for stride in byte_strides)
    pending_stream = interface.get("stream", LEGACY_STREAM)  # the interface's older versions name none
    return Borrowed(interface["data"][0], shape, strides, dtype, array, pending_stream)


@lru_cache(maxsize=256)
def _packed_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class DeviceArray:
    """An array in the GPU's memory. `torch.as_tensor` and `cupy.asarray` wrap it without a copy.

    Args:
        stream: The stream that is still to fill it. None if it will be complete when the caller gets it.
    """

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32, stream: int | None = None) -> None:
        self.shape, self.dtype, self._stream = shape, np.dtype(dtype), stream
        size = math.prod(shape) * self.dtype.itemsize
        self.pointer = current_gpu().allocate(self, size) if size else 0
        self.__cuda_array_interface__ = {
            "shape": shape,
            "typestr": self.dtype.str,
            "data": (self.pointer, False),
            "stream": stream,
            "version": 3,
        }

    @classmethod
    def from_numpy(cls, values: np.ndarray) -> "DeviceArray":
        array = cls(values.shape, values.dtype)
        current_gpu().copy_in(array.pointer, values.tobytes())
        return array

    def numpy(self) -> np.ndarray:
        """A copy on the host."""
        values, gpu = np.empty(self.shape, self.dtype), current_gpu()
        stream = self._stream or gpu.copy_stream
        with gpu:
            if values.size:
                checked(api().cuMemcpyDtoHAsync(values.ctypes.data, self.pointer, values.nbytes, stream))
            checked(api().cuStreamSynchronize(stream))
        return values
