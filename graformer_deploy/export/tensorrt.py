"""TensorRT engines, from the bundle's ONNX graphs."""

from graformer_deploy.bundle.directory import graph_name
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.export.fused import write_pre_post_kernels
from graformer_deploy.export.job import Job
from graformer_deploy.runtime.engine_builder import build_engine, load_tensorrt


def write(job: Job) -> list[Artifact]:
    library, name = load_tensorrt(), f"model.{job.precision}.engine"
    job.files[name] = build_engine(job.files[graph_name(job.precision)], job.max_batch)
    write_pre_post_kernels(job)  # with these, `Lifter` lifts GPU arrays round the engine
    return [Artifact("tensorrt", "tensorrt", job.precision, name, library.version, library.platform)]
