"""What is installed, what works, and what to install."""

import platform
from collections.abc import Callable
from importlib import metadata

from msgspec import Struct

from graformer_deploy import __version__
from graformer_deploy.errors import UnavailableError, require
from graformer_deploy.runtime.cuda.driver import current_gpu
from graformer_deploy.runtime.engine_builder import load_tensorrt
from graformer_deploy.runtime.runner import faults_as_unavailable, platform_of
from graformer_deploy.system.files import cache_dir
from graformer_deploy.system.processor import cpu_name, usable_cores


class Finding(Struct):
    ability: str
    works: bool
    detail: str
    """Versions, or the cause and the remedy."""


class Diagnosis(Struct):
    gfdeploy: str
    python: str
    machine: str
    cache: str
    findings: list[Finding]


def diagnose() -> Diagnosis:
    machine = f"{platform.system()} {platform.machine()}, {cpu_name()}, {usable_cores()} cores"
    findings = [_finding(ability, look) for ability, look in _ABILITIES.items()]
    return Diagnosis(__version__, platform.python_version(), machine, str(cache_dir()), findings)


def _finding(ability: str, look: Callable[[], str]) -> Finding:
    try:
        with faults_as_unavailable("it fails"):
            return Finding(ability, True, look())
    except UnavailableError as error:
        return Finding(ability, False, str(error))


def _versions(*packages: str) -> str:
    """Each module's own version: its distribution may have another name, as onnxruntime-gpu has."""
    modules = [require(package, f"pip install {package}") for package in packages]
    return ", ".join(f"{module.__name__} {module.__version__}" for module in modules)


def _gpu() -> str:
    gpu = current_gpu()
    hardware = f"{gpu.name}, sm_{gpu.arch}, {gpu.multiprocessors} multiprocessors"
    return f"{hardware}, driver for CUDA {gpu.cuda_version}, cuda-bindings {metadata.version('cuda-bindings')}"


_ABILITIES: dict[str, Callable[[], str]] = {
    "run on the CPU": lambda: _versions("onnxruntime", "numpy"),
    "run fused-cpu": lambda: f"with {platform_of('fused-cpu')}",
    "compile and train": lambda: _versions("torch", "onnx", "onnxsim", "safetensors"),
    "run on a GPU": _gpu,
    "build the fused kernel": lambda: _versions("llvmlite"),
    "build TensorRT engines": lambda: load_tensorrt().version,
    "use Torch-TensorRT": lambda: platform_of("torch-tensorrt"),
}
