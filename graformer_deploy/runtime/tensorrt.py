"""TensorRT engines, rebuilt and cached where the bundle's does not fit this machine."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from graformer_deploy.bundle.directory import Bundle, graph_name, sha256
from graformer_deploy.bundle.manifest import INPUT_NAME, OUTPUT_NAME, Artifact
from graformer_deploy.errors import UnavailableError
from graformer_deploy.runtime.cuda.arrays import DeviceArray
from graformer_deploy.runtime.cuda.driver import api, checked, current_gpu
from graformer_deploy.runtime.cuda.graphs import bucket
from graformer_deploy.runtime.cuda.session import GpuRunner
from graformer_deploy.runtime.engine_builder import build_engine, load_tensorrt
from graformer_deploy.system.cache_entries import read_entry, write_entry
from graformer_deploy.system.files import cache_dir

_LIVE_PEOPLE = 32
"""Batches up to this are set up on loading, so that a live loop does not stall when the number of people changes."""


def platform() -> str:
    return load_tensorrt().platform


def fitting_plans(bundle: Bundle, artifact: Artifact) -> Iterator[bytes]:
    """Serialised engines for this GPU and TensorRT: the bundle's, the cache's, and last a new one from the graph."""
    here = platform()
    if artifact.built_for == here:
        yield bundle.files[artifact.file]
    graph, max_batch = bundle.files.get(graph_name(artifact.precision)), bundle.manifest.max_batch
    if graph is None:
        return
    path = cache_dir() / "engines" / sha256(f"{here} {max_batch} ".encode() + graph)
    if cached := read_entry(path):
        yield cached
    logging.getLogger(__name__).warning("Building an engine for %s, once; the bundle has none for it.", here)
    plan = build_engine(graph, max_batch)
    write_entry(path, plan)
    yield plan


def _load_engine(bundle: Bundle, artifact: Artifact) -> "Engine":
    """Another build of the same release of TensorRT may refuse a plan, and then the next is tried."""
    failure = UnavailableError(f"{artifact.file} is for {artifact.built_for}, and there is no graph to build it anew")
    for plan in fitting_plans(bundle, artifact):
        try:
            return Engine(plan)
        except UnavailableError as error:
            failure = error
    raise failure


class KernelCache:
    """What TensorRT-RTX has compiled for an engine's shapes on this GPU. It is kept for the next process."""

    def __init__(self, runtime_cache: Any, plan: bytes) -> None:
        self._runtime_cache = runtime_cache
        self._path = cache_dir() / "kernels" / sha256(current_gpu().name.encode() + plan)
        self._saved = read_entry(self._path)
        if self._saved:
            runtime_cache.deserialize(self._saved)  # it ignores what does not fit this driver

    def save(self) -> None:
        compiled = bytes(self._runtime_cache.serialize())
        if compiled != self._saved:
            write_entry(self._path, compiled)
            self._saved = compiled


class Engine:
    """An engine on the GPU. Its contexts share one workspace, so only one of them may run at a time."""

    def __init__(self, plan: bytes) -> None:
        self._library, gpu = load_tensorrt(), current_gpu()
        trt = self._library.api
        self.kernel_cache: KernelCache | None = None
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
                runtime_cache = config.create_runtime_cache()
                self.kernel_cache = KernelCache(runtime_cache, plan)
                config.set_runtime_cache(runtime_cache)
                self._settings = config

    def new_context(self, input_shapes: dict[str, tuple[int, ...]], addresses: dict[str, int]) -> Any:
        """A context for these shapes, and for these places of every input and output."""
        context = self._expect(self._engine.create_execution_context(self._settings), "create a context")
        context.set_device_memory(self._workspace, self._workspace_bytes)
        for name, shape in input_shapes.items():
            self._expect(context.set_input_shape(name, shape), f"take {name} of shape {shape}")
        for name, address in addresses.items():
            self._expect(context.set_tensor_address(name, address), f"take the address of {name}")
        return context

    def enqueue(self, context: Any, stream: Any) -> None:
        self._expect(context.execute_async_v3(int(stream)), "run the engine")

    def capturable(self, context: Any, stream: Any) -> bool:
        return not self._library.rtx or context.is_stream_capturable(int(stream))

    def run_once(self, inputs: dict[str, np.ndarray], outputs: dict[str, DeviceArray]) -> list[np.ndarray]:
        """For checking an engine: host arrays in, and copies of the outputs back."""
        gpu = current_gpu()
        arrays = {name: DeviceArray.from_numpy(values) for name, values in inputs.items()} | outputs
        shapes = {name: values.shape for name, values in inputs.items()}
        with gpu:
            context = self.new_context(shapes, {name: array.pointer for name, array in arrays.items()})
            self.enqueue(context, gpu.copy_stream)
            checked(api().cuStreamSynchronize(gpu.copy_stream))
        return [array.numpy() for array in outputs.values()]

    def _expect(self, result: Any, action: str) -> Any:
        if result is None or result is False:
            raise UnavailableError(f"{self._library.version} could not {action}: {self._library.logger.last_error}")
        return result


class EngineLauncher:
    """The bare network. A captured graph is tied to its context's shapes, so each batch size has a context."""

    any_address = False

    def __init__(self, engine: Engine, max_batch: int, joints: int) -> None:
        self.max_batch, self._joints = max_batch, joints
        self._contexts: dict[int, Any] = {}  # before the engine, so that they are freed first
        self._engine = engine

    def enqueue(self, inputs: int, outputs: int, batch: int, stream: Any) -> None:
        is_new_shape = batch not in self._contexts
        if is_new_shape:
            shapes: dict[str, tuple[int, ...]] = {INPUT_NAME: (batch, self._joints, 2)}
            self._contexts[batch] = self._engine.new_context(shapes, {INPUT_NAME: inputs, OUTPUT_NAME: outputs})
        self._engine.enqueue(self._contexts[batch], stream)
        if is_new_shape and self._engine.kernel_cache:
            self._engine.kernel_cache.save()

    def capturable(self, batch: int, stream: Any) -> bool:
        return self._engine.capturable(self._contexts[batch], stream)


def open_runner(bundle: Bundle, artifact: Artifact, threads: int | None) -> GpuRunner:
    current_gpu()  # with no driver, TensorRT crashes the process
    joints = bundle.manifest.skeleton.joints
    runner = GpuRunner(EngineLauncher(_load_engine(bundle, artifact), bundle.manifest.max_batch, joints), joints)
    _warm_up(runner, joints)
    return runner


def _warm_up(runner: GpuRunner, joints: int) -> None:
    """Run each small batch size once. Its first run makes a context and a CUDA graph, and with RTX, compiles."""
    for batch in sorted({bucket(people) for people in range(1, _LIVE_PEOPLE + 1)}):
        runner.run(np.zeros((batch, joints, 2), np.float32))
