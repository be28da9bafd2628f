"""One call on a user's GPU arrays: which stream it runs on, what it must wait for, and where its result goes."""

import sys
from typing import Any

from graformer_deploy.errors import InputError
from graformer_deploy.runtime.cuda.arrays import (
    BOOL,
    FLOAT32,
    LEGACY_STREAM,
    Borrowed,
    DeviceArray,
    borrow,
    borrow_tensor,
    is_tensor,
    on_gpu,
)
from graformer_deploy.runtime.cuda.driver import api, checked, current_gpu, is_capturing

_TYPE_NAMES = {FLOAT32: "float32", BOOL: "bool"}


class DeviceCall:
    """Make and use it inside `with gpu`.

    Args:
        first: The call's main input. A new result is of its kind.
        stream: The caller's stream, on which the call is only queued. With None, the call waits for its result. It
            then runs on torch's current stream if `first` is a tensor, and on `own_stream` otherwise.
    """

    def __init__(self, first: Any, stream: Any, own_stream: Any) -> None:
        self._first, self._borrowed = first, list[Borrowed]()
        self._torch_stream: int | None = None
        if stream is not None:
            self.stream = stream_handle(stream)
        else:
            self.stream = self._torchs_current_stream() if is_tensor(first) else int(own_stream)
        self.capturing = is_capturing(self.stream)
        self._waits = stream is None and not self.capturing

    def take(self, array: Any, name: str, dtype: str = FLOAT32) -> Borrowed:
        """One of the call's arrays, which `self.stream` will find ready."""
        if not on_gpu(array):
            raise InputError(f"{name} must be on the GPU, as the input is; got a {type(array).__name__} that is not")
        if is_tensor(array):
            borrowed = borrow_tensor(array, self._torchs_current_stream())
        else:
            borrowed = borrow(array, self.stream)
        if borrowed.dtype != dtype:
            raise InputError(f"{name} is on the GPU, so it must be {_TYPE_NAMES[dtype]}; convert it first")
        if borrowed.pending_stream not in (None, self.stream) and not self.capturing:
            self._wait_for(borrowed.pending_stream)
        self._borrowed.append(borrowed)
        return borrowed

    def take_contiguous(self, array: Any, name: str, shape: tuple[int, ...], dtype: str = FLOAT32) -> int:
        """The address of an array that must have this shape, with no gaps."""
        borrowed = self.take(array, name, dtype)
        if borrowed.shape != shape:
            raise InputError(f"{name} has shape {borrowed.shape}; expected {shape}")
        if not borrowed.is_contiguous:
            raise InputError(f"{name} is on the GPU, so it must be contiguous; copy it first")
        return borrowed.pointer

    def new_result(self, shape: tuple[int, ...]) -> Any:
        if is_tensor(self._first):  # its allocator can serve a capture
            return self._first.new_empty(shape)
        if self.capturing:
            raise InputError("a call that is captured in a CUDA graph cannot allocate its result; pass out=")
        return DeviceArray(shape, stream=None if self._waits else self.stream)

    def finish(self) -> None:
        if self._waits:
            checked(api().cuStreamSynchronize(self.stream))

    def _torchs_current_stream(self) -> int:
        if self._torch_stream is None:
            self._torch_stream = stream_handle(sys.modules["torch"].cuda.current_stream(0))
        return self._torch_stream

    def _wait_for(self, other_stream: int | None) -> None:
        event = current_gpu().new_event(self)
        checked(api().cuEventRecord(event, other_stream))
        checked(api().cuStreamWaitEvent(self.stream, event, 0))


def stream_handle(stream: Any) -> int:
    """The driver's handle, from itself or from a stream of torch, CuPy, cuda.core or cuda-bindings."""
    if hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    elif isinstance(stream, api().CUstream):
        handle = int(stream)
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if type(handle) is not int or handle < 0:
        raise InputError(f"stream is {stream!r}; expected a CUDA stream, or its handle as an integer")
    return handle or LEGACY_STREAM
