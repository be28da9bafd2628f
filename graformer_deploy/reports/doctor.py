"""What is installed, what works, and what to install."""

import platform
from collections.abc import Callable
from importlib import metadata

from msgspec import Struct

from graformer_deploy import __version__
from graformer_deploy.errors import UnavailableError, install_extra, require
from graformer_deploy.runtime.cuda.driver import current_gpu
from graformer_deploy.runtime.engine_builder import load_tensorrt
from graformer_deploy.runtime.torch_tensorrt import load_library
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


def _versions(*packages: str, remedy: str | None = None) -> str:
    for package in packages:
        require(package, remedy or f"pip install {package}")
    return ", ".join(f"{package} {metadata.version(package)}" for package in packages)


def _gpu() -> str:
    gpu = current_gpu()
    cuda = f"{gpu.driver_version // 1000}.{gpu.driver_version % 1000 // 10}"
    return f"{gpu.name}, sm_{gpu.arch}, {gpu.multiprocessors} multiprocessors, driver for CUDA {cuda}"


_ABILITIES: dict[str, Callable[[], str]] = {
    "run on the CPU": lambda: _versions("onnxruntime", "numpy"),
    "compile and train": lambda: _versions("torch", "onnx", "onnxscript", "onnxsim", "safetensors"),
    "run on a GPU": _gpu,
    "build the fused kernel": lambda: _versions("triton", remedy=install_extra("fused")),
    "build TensorRT engines": lambda: load_tensorrt().version,
    "use Torch-TensorRT": lambda: load_library()[1],
}


def diagnose() -> Diagnosis:
    findings = []
    for ability, probe in _ABILITIES.items():
        try:
            findings.append(Finding(ability, True, probe()))
        except UnavailableError as error:
            findings.append(Finding(ability, False, str(error)))
    machine = f"{platform.system()} {platform.machine()}, {cpu_name()}, {usable_cores()} cores"
    return Diagnosis(__version__, platform.python_version(), machine, str(cache_dir()), findings)
