"""The lift graph as a TensorRT engine, for other programs such as DeepStream. `Lifter` does not use it."""

import numpy as np

from graformer_deploy.bundle.directory import Bundle, lift_graph_name
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.errors import UnavailableError
from graformer_deploy.export import lift_onnx
from graformer_deploy.export.job import Job
from graformer_deploy.export.lift_graph import OUTPUTS, graph_errors_mm, graph_layout
from graformer_deploy.export.tensorrt import engine_of
from graformer_deploy.runtime.cuda.arrays import DeviceArray
from graformer_deploy.runtime.cuda.driver import find_gpu
from graformer_deploy.runtime.engine_builder import load_tensorrt
from graformer_deploy.runtime.tensorrt import Engine


def write(job: Job) -> list[Artifact]:
    graph = lift_graph_name(job.precision)
    if graph not in job.files:  # as in a cached bundle
        return []
    library, name = load_tensorrt(), f"lift.{job.precision}.engine"
    job.files[name] = engine_of(job, graph)
    layout = graph_layout(job.frontend, job.layout)
    return [Artifact("tensorrt", None, job.precision, name, library.version, library.platform, layout=layout)]


def measure(bundle: Bundle, artifact: Artifact) -> tuple[np.ndarray, bool]:
    """With no GPU, the graph that the engine was built from stands in for it."""
    if find_gpu() is None:
        name = lift_graph_name(artifact.precision)
        (graph,) = (other for other in bundle.manifest.lift_artifacts if other.file == name)
        return lift_onnx.measure(bundle, graph)[0], False
    if artifact.built_for != (here := load_tensorrt().platform):
        raise UnavailableError(f"it is for {artifact.built_for}, not {here}")
    engine, joints = Engine(bundle.files[artifact.file]), bundle.manifest.skeleton.joints

    def run(inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        count = len(inputs["points"])
        poses, valid = DeviceArray((count, joints, 3)), DeviceArray((count,), bool)
        return engine.run_once(inputs, dict(zip(OUTPUTS, (poses, valid), strict=True)))

    return graph_errors_mm(bundle, artifact, run, most_people=bundle.manifest.max_batch), True
