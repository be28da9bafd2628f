"""A Torch-TensorRT module, saved as TorchScript with the engine inside."""

import copy
import warnings
from types import ModuleType

import torch

from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.export.job import Job
from graformer_deploy.export.torchscript import serialise
from graformer_deploy.model.folded import FoldedGraFormer
from graformer_deploy.runtime.engine_builder import OPTIMAL_BATCH
from graformer_deploy.runtime.torch_tensorrt import load_library
from graformer_deploy.system.files import cache_dir


def write(job: Job) -> list[Artifact]:
    library, platform = load_library()
    precision = job.float_precision
    name = f"model.{precision}.torch_tensorrt.pt"
    compiled = compile_module(library, copy.deepcopy(job.module(precision)).cuda(), job.max_batch)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.*")
        job.files[name] = serialise(torch.jit.trace(compiled, torch.tensor(job.example[:2], device="cuda")))
    return [Artifact("torch-tensorrt", "torch-tensorrt", precision, name, f"torch {torch.__version__}", platform)]


def compile_module(library: ModuleType, module: FoldedGraFormer, max_batch: int) -> torch.fx.GraphModule:
    """One engine for all of the module. Its own types set the precision: dynamo ignores `enabled_precisions`."""
    timings = cache_dir() / "timings" / "torch-tensorrt"
    timings.parent.mkdir(parents=True, exist_ok=True)
    most, pose = max(max_batch, 2), (module.joints, 2)  # torch.export takes a size of 1 for a constant
    shapes = {"min_shape": (1, *pose), "opt_shape": (min(OPTIMAL_BATCH, most), *pose), "max_shape": (most, *pose)}
    return library.compile(
        module,
        ir="dynamo",
        arg_inputs=[library.Input(**shapes, dtype=torch.float32)],
        require_full_compilation=True,
        disable_tf32=True,
        timing_cache_path=str(timings),
    )
