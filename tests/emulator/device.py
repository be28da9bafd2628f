"""Arrays and launches for tests, straight on the driver. They work on a real GPU too."""

import numpy as np

from graformer_deploy.runtime.cuda.driver import api, checked, current_gpu


class GpuArray:
    """A copy of a NumPy array in the GPU's memory, with `__cuda_array_interface__`.

    With a stream, the copy is only queued there, and the interface says so.
    """

    def __init__(self, values, stream=None):
        values = np.ascontiguousarray(values)
        self.shape, self.dtype = values.shape, values.dtype
        self.pointer = current_gpu().allocate(self, values.nbytes)
        with current_gpu():
            if values.size:
                checked(api().cuMemcpyHtoDAsync(self.pointer, values.ctypes.data, values.nbytes, stream or 0))
            if stream is None:
                checked(api().cuStreamSynchronize(0))
        self.__cuda_array_interface__ = {
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.pointer, False),
            "stream": None if stream is None else int(stream),
            "version": 3,
        }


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
