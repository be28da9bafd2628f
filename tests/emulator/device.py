"""Arrays and launches for tests, straight on the driver. They work on a real GPU too."""

import copy
import ctypes
from contextlib import contextmanager

import numpy as np

from graformer_deploy.runtime.cuda.driver import api, checked, current_gpu

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class GpuArray:
    """A copy of a NumPy array in the GPU's memory, with `__cuda_array_interface__`. Slices are views.

    With a stream, the copy is only queued there, and the interface says so.
    """

    def __init__(self, values, stream=None):
        self._twin, self._stream = np.array(values, order="C"), stream  # NumPy works out the slices on the twin
        self.pointer = current_gpu().allocate(self, self._twin.nbytes)
        self.fill(self._twin, stream or 0)
        if stream is None:
            wait(0)

    def fill(self, values, stream):
        with current_gpu():
            if values.size:
                checked(api().cuMemcpyHtoDAsync(self.pointer, values.tobytes(), values.nbytes, stream))

    def __getitem__(self, index):
        view = copy.copy(self)
        view._twin, view._owner = self._twin[index], self
        view.pointer += view._twin.ctypes.data - self._twin.ctypes.data
        return view

    @property
    def __cuda_array_interface__(self):
        stream = None if self._stream is None else int(self._stream)
        return self._twin.__array_interface__ | {"data": (self.pointer, False), "stream": stream}


class DlpackArray:
    """A `GpuArray` through DLPack alone. As that asks, it makes the consumer's stream wait for its own."""

    def __init__(self, array, device=0):
        self._array, self._device = array, device

    def __dlpack_device__(self):
        return 2, self._device

    def __dlpack__(self, stream):
        assert stream != 0, "DLPack forbids this name for the default stream"
        if self._array._stream is not None:
            with current_gpu():
                event = current_gpu().new_event(self)
                checked(api().cuEventRecord(event, self._array._stream))
                checked(api().cuStreamWaitEvent(stream, event, 0))
        capsule = self._array._twin.__dlpack__()  # NumPy's description, whose first field is the address
        ctypes.c_void_p.from_address(_capsule_pointer(capsule, b"dltensor")).value = self._array.pointer
        return capsule


def new_stream():
    """One that does not wait for the default stream, as torch's are."""
    return current_gpu().new_stream(current_gpu())


def wait(stream):
    with current_gpu():
        checked(api().cuStreamSynchronize(stream))


class CudaGraph:
    """A caller's CUDA graph, captured in the strictest mode, as torch does."""

    @contextmanager
    def capturing(self, stream):
        cuda = api()
        checked(cuda.cuCtxPushCurrent(current_gpu().context))
        checked(cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
        try:
            yield
        finally:
            ended = cuda.cuStreamEndCapture(stream)
            checked(cuda.cuCtxPopCurrent())
        with current_gpu():
            self.nodes = cuda.cuGraphGetNodes(checked(ended), 0)[-1]
            self._executable = checked(cuda.cuGraphInstantiate(checked(ended), 0))

    def replay(self, stream):
        with current_gpu():
            checked(api().cuGraphLaunch(self._executable, stream))


def download(array, stream=0):
    """Any array with `__cuda_array_interface__`, as it is when `stream` gets to it. No other stream is waited for."""
    interface = array.__cuda_array_interface__
    values = np.empty(interface["shape"], interface["typestr"])
    with current_gpu():
        if values.size:
            checked(api().cuMemcpyDtoHAsync(values.ctypes.data, interface["data"][0], values.nbytes, stream))
        checked(api().cuStreamSynchronize(stream))
    return values


def launch(ptx, entry, arguments, *, blocks=1, threads=32, shared_bytes=0):
    """Run a kernel to its end. Arrays go to the GPU, and come back in a list; NumPy scalars go by value."""
    cuda = api()
    placed = [GpuArray(value) if isinstance(value, np.ndarray) else value for value in arguments]
    values = [np.array(np.uint64(value.pointer) if isinstance(value, GpuArray) else value) for value in placed]
    addresses = np.array([value.ctypes.data for value in values], np.uint64)
    with current_gpu():
        module = checked(cuda.cuModuleLoadData(ptx.encode()))
        function = checked(cuda.cuModuleGetFunction(module, entry.encode()))
        attribute = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(cuda.cuFuncSetAttribute(function, attribute, shared_bytes))
        checked(cuda.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, 0, addresses.ctypes.data, 0))
        checked(cuda.cuStreamSynchronize(0))
        checked(cuda.cuModuleUnload(module))
    return [download(value) for value in placed if isinstance(value, GpuArray)]
