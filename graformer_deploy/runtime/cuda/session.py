"""A runner for any GPU backend, on host arrays and on GPU arrays."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.runtime.cuda.call import DeviceCall
from graformer_deploy.runtime.cuda.driver import api, checked, current_gpu, elapsed_ms, waiting_for
from graformer_deploy.runtime.cuda.graphs import GraphStaging
from graformer_deploy.runtime.cuda.staging import Launcher, Staging


class GpuRunner:
    device = "cuda"

    def __init__(self, launcher: Launcher, joints: int) -> None:
        self.launcher, self.gpu, self._cuda, self._joints = launcher, current_gpu(), api(), joints
        self.stream = self.gpu.new_stream(self)
        self._timers = self.gpu.new_event(self, timed=True), self.gpu.new_event(self, timed=True)
        self._staging_lock = threading.Lock()
        with self.gpu:
            self._staging = Staging(launcher, joints) if launcher.any_address else GraphStaging(launcher, joints)

    def run(self, inputs: np.ndarray) -> np.ndarray:
        poses, staging = np.empty((len(inputs), self._joints, 3), np.float32), self._staging
        with self._staging_lock, self.gpu:
            for start, batch in self.pieces(len(inputs)):
                staging.inputs.array[:batch] = inputs[start : start + batch]
                staging.reserve(batch, True, self.stream)
                with waiting_for(self.stream):
                    staging.enqueue(batch, True, self.stream)
                poses[start : start + batch] = staging.outputs.array[:batch]
        return poses

    def run_on_device(self, array: Any, out: Any = None, stream: Any = None) -> Any:
        """A GPU array in, and `out` or a new one back. `DeviceCall` says what `stream` means."""
        with self.gpu:
            call = DeviceCall(array, stream, self.stream)
            source = call.take(array, "the input")
            if source.shape[1:] != (self._joints, 2):
                raise InputError(f"the input has shape {source.shape}; expected (batch, {self._joints}, 2)")
            if not source.is_contiguous:
                raise InputError("the input is on the GPU, so it must be contiguous; copy it first")
            shape = (source.shape[0], self._joints, 3)
            out = call.new_result(shape) if out is None else out
            target = call.take_contiguous(out, "out", shape)
            for start, batch in self.pieces(shape[0]):
                inputs = source.pointer + start * self._staging.inputs.pose_bytes
                outputs = target + start * self._staging.outputs.pose_bytes
                self._enqueue_on_device(inputs, outputs, batch, call.stream)
            call.finish()
        return out

    def device_ms(self, inputs: np.ndarray) -> float:
        """The GPU's time for these poses once they are in its memory, between two events."""
        cuda, stream, staging = self._cuda, self.stream, self._staging
        began, ended = self._timers
        total_ms = 0.0
        with self._staging_lock, self.gpu:
            for start, batch in self.pieces(len(inputs)):
                staging.inputs.array[:batch] = inputs[start : start + batch]
                staging.reserve(batch, False, stream)
                with waiting_for(stream):
                    staging.inputs.copy_to_device(batch, stream)
                    # This keeps the GPU busy while the timed run is queued, so the host's delay is not counted.
                    staging.enqueue(batch, False, stream)
                    checked(cuda.cuEventRecord(began, stream))
                    staging.enqueue(batch, False, stream)
                    checked(cuda.cuEventRecord(ended, stream))
                total_ms += elapsed_ms(began, ended)
        return total_ms

    def pieces(self, count: int) -> list[tuple[int, int]]:
        """The start and size of each part of a batch that the launcher takes at once."""
        most = self.launcher.max_batch
        return [(start, min(most, count - start)) for start in range(0, count, most)]

    @contextmanager
    def buffers(self, batch: int, stream: Any) -> Iterator[Staging]:
        """For a launcher of fixed addresses: its buffers, for work on any stream."""
        staging = self._staging
        assert isinstance(staging, GraphStaging)
        with self._staging_lock:
            staging.reserve(batch, False, stream)
            try:
                yield staging
            finally:
                staging.release(stream)

    def _enqueue_on_device(self, inputs: int, outputs: int, batch: int, stream: Any) -> None:
        if self.launcher.any_address:
            self.launcher.enqueue(inputs, outputs, batch, stream)
            return
        copy = self._cuda.cuMemcpyDtoDAsync
        with self.buffers(batch, stream) as staging:
            checked(copy(staging.inputs.device, inputs, batch * staging.inputs.pose_bytes, stream))
            staging.enqueue(batch, False, stream)
            checked(copy(outputs, staging.outputs.device, batch * staging.outputs.pose_bytes, stream))
