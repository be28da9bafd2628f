"""Replaying a backend of many small launches, such as TensorRT, from a CUDA graph for each batch size."""

from typing import Any

from graformer_deploy.errors import UnavailableError
from graformer_deploy.runtime.cuda.driver import api, checked, is_capturing, waiting_for
from graformer_deploy.runtime.cuda.staging import Staging


def bucket(batch: int) -> int:
    """The batch rounded up to three significant bits, so that a few dozen graphs serve every size."""
    step = 1 << max(batch.bit_length() - 3, 0)
    return -(-batch // step) * step


class GraphStaging(Staging):
    """Every call goes through the buffers, whatever its stream, so each waits for the one before."""

    def __init__(self, launcher: Any, joints: int) -> None:
        super().__init__(launcher, joints)
        self._capturable = launcher.capturable
        self._graphs: dict[tuple[int, bool], Any] = {}
        self._buffers_free = self._gpu.new_event(self)
        # Nothing else is ever queued here, so no other thread's work can end up in a graph.
        self._capture_stream = self._gpu.new_stream(self)

    def reserve(self, batch: int, on_host: bool, stream: Any) -> None:
        rows = self._rows(batch)
        if (rows, on_host) not in self._graphs:
            self._prepare(rows, on_host)
        if not is_capturing(stream):  # a caller's graph cannot wait for an event from outside it
            checked(api().cuStreamWaitEvent(stream, self._buffers_free, 0))

    def enqueue(self, batch: int, on_host: bool, stream: Any) -> None:
        rows = self._rows(batch)
        graph = self._graphs.get((rows, on_host))
        if graph is None or is_capturing(stream):
            super().enqueue(rows, on_host, stream)
        else:
            checked(api().cuGraphLaunch(graph, stream))

    def release(self, stream: Any) -> None:
        """Call this after queueing work that will not be waited for."""
        if not is_capturing(stream):
            checked(api().cuEventRecord(self._buffers_free, stream))

    def _rows(self, batch: int) -> int:
        return min(bucket(batch), self._launcher.max_batch)

    def _prepare(self, rows: int, on_host: bool) -> None:
        cuda, stream = api(), self._capture_stream
        checked(cuda.cuStreamWaitEvent(stream, self._buffers_free, 0))
        with waiting_for(stream):  # TensorRT sets a shape up on its first run, which cannot be captured
            super().enqueue(rows, on_host, stream)
        if not self._capturable(rows, stream):
            self._graphs[rows, on_host] = None
        elif (graph := self._capture(rows, on_host)) is not None:
            executable = checked(cuda.cuGraphInstantiate(graph, 0))
            self._graphs[rows, on_host] = self._gpu.own(self, executable, cuda.cuGraphExecDestroy)

    def _capture(self, rows: int, on_host: bool) -> Any:
        """None if another thread spoiled the capture, by waiting for the whole GPU. The next call tries again."""
        cuda, stream = api(), self._capture_stream
        checked(cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            super().enqueue(rows, on_host, stream)
            complete = True
        except UnavailableError:
            complete = False
        finally:
            status, graph = cuda.cuStreamEndCapture(stream)
        if status != 0:
            return None
        self._gpu.own(self, graph, cuda.cuGraphDestroy)
        return graph if complete else None
