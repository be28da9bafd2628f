"""TensorRT engines, rebuilt and cached where the bundle's does not fit this machine."""

import logging
from contextlib import suppress
from typing import Any

from graformer_deploy.bundle.directory import Bundle, graph_name, sha256
from graformer_deploy.bundle.manifest import INPUT_NAME, OUTPUT_NAME, Artifact
from graformer_deploy.errors import UnavailableError
from graformer_deploy.runtime.cuda.driver import current_gpu
from graformer_deploy.runtime.cuda.session import GpuRunner
from graformer_deploy.runtime.engine_builder import build_engine, load_tensorrt
from graformer_deploy.system.files import cache_dir, write_whole

_DIGEST_BYTES = 64


def platform() -> str:
    return load_tensorrt().platform


def fitting_engine(bundle: Bundle, artifact: Artifact) -> bytes:
    """The bundle's engine if it is for this GPU and TensorRT, else one from the cache, built on first use."""
    here = platform()
    if artifact.built_for == here:
        return bundle.files[artifact.file]
    graph, max_batch = bundle.files[graph_name(artifact.precision)], bundle.manifest.max_batch
    path = cache_dir() / "engines" / sha256(f"{here} {max_batch} ".encode() + graph)
    cached = path.read_bytes() if path.is_file() else b""
    if cached[:_DIGEST_BYTES] == sha256(cached[_DIGEST_BYTES:]).encode():  # TensorRT trusts what it is given
        return cached[_DIGEST_BYTES:]
    logging.getLogger(__name__).warning("Building an engine for %s, once; the bundle has none for it.", here)
    engine = build_engine(graph, max_batch)
    with suppress(OSError):  # a read-only cache only costs time
        write_whole(path, sha256(engine).encode() + engine)
    return engine


class EngineLauncher:
    """A captured graph is tied to its context's shapes, so each batch size has a context. They share one workspace."""

    any_address = False

    def __init__(self, plan: bytes, max_batch: int, joints: int) -> None:
        self.max_batch, self._joints, self._library = max_batch, joints, load_tensorrt()
        trt, gpu = self._library.api, current_gpu()
        self._contexts: dict[int, Any] = {}
        with gpu:
            self._runtime = trt.Runtime(self._library.logger)
            self._engine = self._expect(self._runtime.deserialize_cuda_engine(plan), "load the engine")
            self._workspace_bytes = self._engine.device_memory_size_v2
            self._workspace = gpu.allocate(self, self._workspace_bytes)
            self._settings = trt.ExecutionContextAllocationStrategy.USER_MANAGED
            if self._library.rtx:
                config = self._engine.create_runtime_config()
                config.set_execution_context_allocation_strategy(self._settings)
                # By default it starts with general kernels, and those are what a graph would capture for good.
                eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
                config.dynamic_shapes_kernel_specialization_strategy = eager
                self._kernel_cache = config.create_runtime_cache()
                config.set_runtime_cache(self._kernel_cache)
                self._settings = config

    def enqueue(self, inputs: int, outputs: int, batch: int, stream: Any) -> None:
        if batch not in self._contexts:
            context = self._expect(self._engine.create_execution_context(self._settings), "create a context")
            context.set_device_memory(self._workspace, self._workspace_bytes)
            self._expect(context.set_input_shape(INPUT_NAME, (batch, self._joints, 2)), f"take a batch of {batch}")
            self._expect(context.set_tensor_address(INPUT_NAME, inputs), "take the input")
            self._expect(context.set_tensor_address(OUTPUT_NAME, outputs), "take the output")
            self._contexts[batch] = context
        self._expect(self._contexts[batch].execute_async_v3(int(stream)), "run the engine")

    def capturable(self, batch: int, stream: Any) -> bool:
        return not self._library.rtx or self._contexts[batch].is_stream_capturable(int(stream))

    def _expect(self, result: Any, action: str) -> Any:
        if result is None or result is False:
            raise UnavailableError(f"{self._library.version} could not {action}: {self._library.logger.last_error}")
        return result


def open_runner(bundle: Bundle, artifact: Artifact, threads: int | None) -> GpuRunner:
    current_gpu()  # before any engine is built or read
    joints = bundle.manifest.skeleton.joints
    return GpuRunner(EngineLauncher(fitting_engine(bundle, artifact), bundle.manifest.max_batch, joints), joints)
