"""A Torch-TensorRT module, saved as TorchScript with the engine inside."""

import copy
import warnings

import torch

from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.export.job import Job
from graformer_deploy.export.torchscript import serialise
from graformer_deploy.runtime.torch_tensorrt import load_library
from graformer_deploy.system.files import cache_dir


def write(job: Job) -> list[Artifact]:
    library, platform = load_library()
    precision, joints = job.float_precision, job.model.joints
    name, timings = f"model.{precision}.torch_tensorrt.pt", cache_dir() / "timings" / "torch-tensorrt"
    timings.parent.mkdir(parents=True, exist_ok=True)
    most = max(job.max_batch, 2)  # torch.export takes a size of 1 for a constant
    shapes = {"min_shape": (1, joints, 2), "opt_shape": (min(64, most), joints, 2), "max_shape": (most, joints, 2)}
    # The module's own types set the precision: the dynamo front end ignores `enabled_precisions`.
    compiled = library.compile(
        copy.deepcopy(job.module(precision)).cuda(),
        ir="dynamo",
        arg_inputs=[library.Input(**shapes, dtype=torch.float32)],
        require_full_compilation=True,
        min_block_size=1,
        disable_tf32=True,
        timing_cache_path=str(timings),
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.*")
        job.files[name] = serialise(torch.jit.trace(compiled, torch.tensor(job.example[:2], device="cuda")))
    return [Artifact("torch-tensorrt", "torch-tensorrt", precision, name, f"torch {torch.__version__}", platform)]
