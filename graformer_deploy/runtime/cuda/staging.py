"""A backend with buffers of its own, on the device and in pinned host memory. One caller may use them at a time."""

import ctypes
from typing import Any, Protocol

import numpy as np

from graformer_deploy.runtime.cuda.driver import api, checked, current_gpu

_MAPPED_BATCH = 256  # up to here a kernel reads host memory across the bus sooner than two copies start


class Launcher(Protocol):
    """What a backend adds to this layer."""

    max_batch: int
    any_address: bool
    """Whether each call may name other memory, mapped host memory included, and calls may overlap.

    A launcher without this is replayed from CUDA graphs, and also has `capturable(batch, stream) -> bool`.
    """

    def enqueue(self, inputs: int, outputs: int, batch: int, stream: Any) -> None: ...


class Buffer:
    """Room for the largest batch. `array` and `mapped` are the host's memory, and `device` is the GPU's."""

    def __init__(self, batch: int, joints: int, coordinates: int) -> None:
        cuda, gpu = api(), current_gpu()
        self.pose_bytes = 4 * joints * coordinates
        size = batch * self.pose_bytes
        host = checked(cuda.cuMemHostAlloc(size, cuda.CU_MEMHOSTALLOC_DEVICEMAP))
        self.host = gpu.own(self, host, cuda.cuMemFreeHost)
        self.mapped = int(checked(cuda.cuMemHostGetDevicePointer(host, 0)))
        memory = (ctypes.c_float * (size // 4)).from_address(int(host))
        self.array = np.ctypeslib.as_array(memory).reshape(batch, joints, coordinates)
        # A graph also runs the rows past the batch, so both start as zeros.
        self.array[:] = 0
        self.device = gpu.upload(self, bytes(size))

    def copy_to_device(self, batch: int, stream: Any) -> None:
        checked(api().cuMemcpyHtoDAsync(self.device, self.host, batch * self.pose_bytes, stream))

    def copy_to_host(self, batch: int, stream: Any) -> None:
        checked(api().cuMemcpyDtoHAsync(self.host, self.device, batch * self.pose_bytes, stream))


class Staging:
    """Runs the network from `inputs` to `outputs`: between their host sides if `on_host`, else their device sides."""

    def __init__(self, launcher: Launcher, joints: int) -> None:
        self._launcher, self._gpu = launcher, current_gpu()
        self.inputs = Buffer(launcher.max_batch, joints, 2)
        self.outputs = Buffer(launcher.max_batch, joints, 3)

    def reserve(self, batch: int, on_host: bool, stream: Any) -> None:
        """Call this before anything that touches the device's buffers is queued."""

    def enqueue(self, batch: int, on_host: bool, stream: Any) -> None:
        inputs, outputs, launcher = self.inputs, self.outputs, self._launcher
        if not on_host:
            launcher.enqueue(inputs.device, outputs.device, batch, stream)
        elif launcher.any_address and (self._gpu.integrated or batch <= _MAPPED_BATCH):
            launcher.enqueue(inputs.mapped, outputs.mapped, batch, stream)
        else:
            inputs.copy_to_device(batch, stream)
            launcher.enqueue(inputs.device, outputs.device, batch, stream)
            outputs.copy_to_host(batch, stream)
