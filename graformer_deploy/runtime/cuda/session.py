"""A runner for any GPU backend: one stream, fixed buffers, and a CUDA graph for each batch size."""

import ctypes
import threading
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.runtime.cuda.arrays import DeviceArray, borrow
from graformer_deploy.runtime.cuda.driver import api, checked, current_gpu

_MAPPED_BATCH = 256  # up to here a kernel reads host memory across the bus sooner than two copies start


class Launcher(Protocol):
    """What a backend adds to this layer."""

    max_batch: int
    any_address: bool
    """Whether each call may name other memory, mapped host memory included."""

    def enqueue(self, inputs: int, outputs: int, batch: int, stream: Any) -> None: ...

    def capturable(self, batch: int, stream: Any) -> bool: ...


def bucket(batch: int) -> int:
    """The batch rounded up to three significant bits, so that a few dozen graphs serve every size."""
    step = 1 << max(batch.bit_length() - 3, 0)
    return -(-batch // step) * step


class _Buffer:
    """Room for the largest batch, both in pinned host memory and on the device."""

    def __init__(self, batch: int, joints: int, coordinates: int) -> None:
        cuda, gpu = api(), current_gpu()
        self.pose_bytes = 4 * joints * coordinates
        size = batch * self.pose_bytes
        self.host = gpu.own(
            self, checked(cuda.cuMemHostAlloc(size, cuda.CU_MEMHOSTALLOC_DEVICEMAP)), cuda.cuMemFreeHost
        )
        self.mapped = int(checked(cuda.cuMemHostGetDevicePointer(self.host, 0)))
        self.device = gpu.allocate(self, size)
        memory = (ctypes.c_float * (size // 4)).from_address(int(self.host))
        self.array = np.ctypeslib.as_array(memory).reshape(batch, joints, coordinates)
        self.array[:] = 0  # a bucket also runs the rows past the batch
        checked(cuda.cuMemsetD8(self.device, 0, size))


class GpuRunner:
    device = "cuda"

    def __init__(self, launcher: Launcher, joints: int) -> None:
        self._cuda, self._gpu, self._launcher, self._joints = api(), current_gpu(), launcher, joints
        self._lock = threading.Lock()
        self._replays: dict[tuple[int, bool], Callable[[], object]] = {}
        cuda, own = self._cuda, self._gpu.own
        with self._gpu:
            flags = cuda.CUstream_flags.CU_STREAM_NON_BLOCKING.value
            self._stream = own(self, checked(cuda.cuStreamCreate(flags)), cuda.cuStreamDestroy)
            self._events = [own(self, checked(cuda.cuEventCreate(0)), cuda.cuEventDestroy) for _ in range(2)]
            self._in, self._out = (_Buffer(launcher.max_batch, joints, coordinates) for coordinates in (2, 3))
            checked(cuda.cuCtxSynchronize())  # our stream does not wait for the default one, which set things up

    def run(self, inputs: np.ndarray) -> np.ndarray:
        poses = np.empty((len(inputs), self._joints, 3), np.float32)
        with self._lock, self._gpu:
            for start, batch in self._pieces(len(inputs)):
                self._in.array[:batch] = inputs[start : start + batch]
                self._replay(batch, from_host=True)()
                checked(self._cuda.cuStreamSynchronize(self._stream))
                poses[start : start + batch] = self._out.array[:batch]
        return poses

    def run_on_device(self, array: Any, out: Any = None) -> Any:
        """A GPU array in, and `out` or a new one back, complete."""
        cuda, stream = self._cuda, self._stream
        source = borrow(array, int(stream))
        if source.shape[1:] != (self._joints, 2):
            raise InputError(f"the input has shape {source.shape}; expected (batch, {self._joints}, 2)")
        shape = (source.shape[0], self._joints, 3)
        if out is None:
            out = array.new_empty(shape) if hasattr(array, "new_empty") else DeviceArray(self._gpu, shape)
        target = borrow(out, int(stream))
        if target.shape != shape:
            raise InputError(f"out has shape {target.shape}; expected {shape}")
        with self._lock, self._gpu:
            for pending in {source.pending_stream, target.pending_stream} - {None}:
                checked(cuda.cuEventRecord(self._events[0], pending))
                checked(cuda.cuStreamWaitEvent(stream, self._events[0], 0))
            for start, batch in self._pieces(shape[0]):
                inputs = source.pointer + start * self._in.pose_bytes
                outputs = target.pointer + start * self._out.pose_bytes
                if self._launcher.any_address:
                    self._launcher.enqueue(inputs, outputs, batch, stream)
                else:
                    checked(cuda.cuMemcpyDtoDAsync(self._in.device, inputs, batch * self._in.pose_bytes, stream))
                    self._replay(batch, from_host=False)()
                    checked(cuda.cuMemcpyDtoDAsync(outputs, self._out.device, batch * self._out.pose_bytes, stream))
            checked(cuda.cuStreamSynchronize(stream))
        return out

    def device_ms(self, inputs: np.ndarray) -> float:
        """The GPU's time for these poses once they are in its memory, between two events."""
        cuda, stream, (began, ended), total = self._cuda, self._stream, self._events, 0.0
        with self._lock, self._gpu:
            for start, batch in self._pieces(len(inputs)):
                self._in.array[:batch] = inputs[start : start + batch]
                checked(cuda.cuMemcpyHtoDAsync(self._in.device, self._in.host, batch * self._in.pose_bytes, stream))
                replay = self._replay(batch, from_host=False)
                replay()  # keeps the GPU busy while the timed one is queued, so the host's delay is not counted
                checked(cuda.cuEventRecord(began, stream))
                replay()
                checked(cuda.cuEventRecord(ended, stream))
                checked(cuda.cuStreamSynchronize(stream))
                total += checked(cuda.cuEventElapsedTime(began, ended))
        return total

    def _pieces(self, count: int) -> list[tuple[int, int]]:
        most = self._launcher.max_batch
        return [(start, min(most, count - start)) for start in range(0, count, most)]

    def _replay(self, batch: int, from_host: bool) -> Callable[[], object]:
        key = min(bucket(batch), self._launcher.max_batch), from_host
        if key not in self._replays:
            self._replays[key] = self._capture(*key)
        return self._replays[key]

    def _capture(self, batch: int, from_host: bool) -> Callable[[], object]:
        cuda, stream, launcher, inputs, outputs = self._cuda, self._stream, self._launcher, self._in, self._out
        mapped = from_host and launcher.any_address and (self._gpu.integrated or batch <= _MAPPED_BATCH)

        def enqueue() -> None:
            if mapped:
                launcher.enqueue(inputs.mapped, outputs.mapped, batch, stream)
                return
            if from_host:
                checked(cuda.cuMemcpyHtoDAsync(inputs.device, inputs.host, batch * inputs.pose_bytes, stream))
            launcher.enqueue(inputs.device, outputs.device, batch, stream)
            if from_host:
                checked(cuda.cuMemcpyDtoHAsync(outputs.host, outputs.device, batch * outputs.pose_bytes, stream))

        enqueue()  # TensorRT sets a shape up on its first run, which cannot be captured
        checked(cuda.cuStreamSynchronize(stream))
        if not launcher.capturable(batch, stream):
            return enqueue
        checked(cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            enqueue()
        finally:
            captured = cuda.cuStreamEndCapture(stream)
        graph = self._gpu.own(self, checked(captured), cuda.cuGraphDestroy)
        executable = self._gpu.own(self, checked(cuda.cuGraphInstantiate(graph, 0)), cuda.cuGraphExecDestroy)
        return lambda: checked(cuda.cuGraphLaunch(executable, stream))
