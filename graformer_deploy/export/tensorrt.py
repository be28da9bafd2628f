"""TensorRT engines, from the bundle's ONNX graphs."""

from graformer_deploy.bundle.directory import graph_name
from graformer_deploy.bundle.manifest import Artifact, gpu_precisions
from graformer_deploy.export.fused import write_lift_steps
from graformer_deploy.export.job import Job
from graformer_deploy.runtime.engine_builder import build_engine, load_tensorrt


def write(job: Job) -> list[Artifact]:
    library, artifacts = load_tensorrt(), []
    for precision in gpu_precisions(job.precision):
        if graph_name(precision) not in job.files:  # no INT8 plan may have suited the graphs
            continue
        name = f"model.{precision}.engine"
        job.files[name] = build_engine(job.files[graph_name(precision)], job.max_batch)
        artifacts.append(Artifact("tensorrt", "tensorrt", precision, name, library.version, library.platform))
    write_lift_steps(job)  # with these, `Lifter` lifts GPU arrays round the engine
    return artifacts
