"""A Torch-TensorRT module: TorchScript with an engine inside."""

from types import ModuleType

from graformer_deploy.bundle.directory import Bundle
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.errors import UnavailableError, install_extra, require
from graformer_deploy.runtime import torchscript
from graformer_deploy.runtime.cuda.driver import current_gpu
from graformer_deploy.runtime.engine_builder import gpu_model


def load_library() -> tuple[ModuleType, str]:
    """The package, whose import registers the engine's operator with torch, and what its modules are tied to."""
    gpu = current_gpu()
    library = require("torch_tensorrt", install_extra("torch-tensorrt"))
    if torchscript.torch_device() != "cuda":
        raise UnavailableError(f"this build of torch cannot use {gpu.name}; install one for CUDA {gpu.cuda_version}")
    return library, f"Torch-TensorRT {library.__version__} on {gpu_model(gpu)}"


def platform() -> str:
    return load_library()[1]


def open_runner(bundle: Bundle, artifact: Artifact, threads: int | None) -> torchscript.TorchRunner:
    here = platform()
    by_name_alone = here.partition(" (sm_")[0]  # as formats 1 and 2 record it
    if artifact.built_for not in (here, by_name_alone):
        raise UnavailableError(f"{artifact.file} is for {artifact.built_for}, not {here}; compile on this machine")
    return torchscript.open_runner(bundle, artifact, threads)
