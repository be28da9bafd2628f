"""TensorRT engines, from the bundle's ONNX graphs."""

from concurrent.futures import Executor

from graformer_deploy.bundle.directory import graph_name, lift_graph_name
from graformer_deploy.bundle.manifest import Artifact, gpu_precisions
from graformer_deploy.export.fused import write_pre_post_kernels
from graformer_deploy.export.job import Job
from graformer_deploy.runtime.cuda.driver import find_gpu
from graformer_deploy.runtime.engine_builder import build_engine, load_tensorrt


def begin(job: Job, background: Executor) -> None:
    """Queue every engine's build, unless there is a GPU: the builder times tactics on that, and needs it to itself."""
    if find_gpu():
        return
    load_tensorrt()  # on this thread first, so that only one logger is ever made
    precisions = gpu_precisions(job.precision)
    for name in [*map(graph_name, precisions), *map(lift_graph_name, precisions)]:
        if name in job.files:
            job.engines[name] = background.submit(_build, job, name)


def engine_of(job: Job, graph: str) -> bytes:
    """The engine for the graph in this file."""
    return job.engines[graph].result() if graph in job.engines else _build(job, graph)


def _build(job: Job, graph: str) -> bytes:
    takes_empty_frames = graph.startswith("lift.")
    return build_engine(job.files[graph], job.max_batch, min_batch=0 if takes_empty_frames else 1)


def write(job: Job) -> list[Artifact]:
    library, name = load_tensorrt(), f"model.{job.precision}.engine"
    job.files[name] = engine_of(job, graph_name(job.precision))
    write_pre_post_kernels(job)  # with these, `Lifter` lifts GPU arrays round the engine
    return [Artifact("tensorrt", "tensorrt", job.precision, name, library.version, library.platform)]
