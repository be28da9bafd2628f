"""ONNX Runtime on the CPU."""

import numpy as np
import onnxruntime

from graformer_deploy.bundle.directory import Bundle
from graformer_deploy.bundle.manifest import INPUT_NAME, Artifact
from graformer_deploy.runtime.threads import share_out
from graformer_deploy.system.processor import has_vnni, usable_cores

# Poses at a time. INT8 weights fit in a core's cache beside a few poses; FP32 ones do not, so more share each read.
_CHUNK, _INT8_CHUNK = 64, 16
_MIN_CHUNK = 4  # below this, waking another thread costs more than it saves


def cpu_session(graph: bytes, optimise: bool = True) -> onnxruntime.InferenceSession:
    """On one thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if not has_vnni():  # AVX2 saturates on signed INT8 weights; unsigned ones are exact, but slower
        options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


class OnnxRunner:
    """Threads take whole chunks of poses: the operators are too small for ONNX Runtime to split well."""

    device = "cpu"

    def __init__(self, graph: bytes, threads: int | None = None, optimise: bool = True, chunk: int = _CHUNK) -> None:
        self._session = cpu_session(graph, optimise)
        self._threads, self._chunk = threads or usable_cores(), chunk

    def run(self, inputs: np.ndarray) -> np.ndarray:
        count = len(inputs)
        chunk = min(self._chunk, max(_MIN_CHUNK, -(-count // self._threads)))
        if count <= chunk:
            return self._session.run(None, {INPUT_NAME: inputs})[0]
        poses = np.empty((*inputs.shape[:2], 3), np.float32)

        def work(start: int, stop: int) -> None:
            poses[start:stop] = self._session.run(None, {INPUT_NAME: inputs[start:stop]})[0]

        share_out(work, count, chunk, self._threads)
        return poses


def open_runner(bundle: Bundle, artifact: Artifact, threads: int | None) -> OnnxRunner:
    return OnnxRunner(
        bundle.files[artifact.file], threads, chunk=_INT8_CHUNK if artifact.precision == "int8" else _CHUNK
    )
