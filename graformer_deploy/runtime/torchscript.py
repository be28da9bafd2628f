"""TorchScript, on a GPU where torch has one."""

import io
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from graformer_deploy.bundle.directory import Bundle
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.errors import require

_TF32_SETTING = threading.Lock()


def load_torch() -> ModuleType:
    return require("torch", "install it; without it a bundle still runs on the other backends")


def torch_device() -> str:
    return "cuda" if load_torch().cuda.is_available() else "cpu"


def runnable(artifacts: list[Artifact]) -> list[Artifact]:
    """A CPU is some 30 times slower in FP16, so there FP32 comes first."""
    if torch_device() == "cuda":
        return artifacts
    return sorted(artifacts, key=lambda artifact: artifact.precision != "fp32")


@contextmanager
def _without_tf32(torch: ModuleType) -> Iterator[None]:
    """NVIDIA's containers turn TF32 on, which drifts past FP32's budget. The setting is the whole process's."""
    matmul = torch.backends.cuda.matmul
    on: object
    off: object
    if torch.__version__ >= "2.9":  # it refuses the old name once a program has used the new one
        name, on, off = "fp32_precision", "tf32", "ieee"
    else:
        name, on, off = "allow_tf32", True, False
    with _TF32_SETTING:  # held while the setting is changed, so that no other call takes it for the program's
        if getattr(matmul, name) == on:
            setattr(matmul, name, off)
            try:
                yield
            finally:
                setattr(matmul, name, on)
            return
    yield


class TorchRunner:
    """Any torch module, which is already on `torch_device()`."""

    def __init__(self, module: Callable, max_batch: int) -> None:
        self._torch, self.device, self._module = load_torch(), torch_device(), module
        self._chunk = max_batch if self.device == "cuda" else 64

    def run(self, inputs: np.ndarray) -> np.ndarray:
        return self._forward(self._torch.tensor(inputs, device=self.device)).cpu().numpy()

    def device_ms(self, inputs: np.ndarray) -> float:
        tensor = self._torch.tensor(inputs, device=self.device)
        began, ended = (self._torch.cuda.Event(enable_timing=True) for _ in range(2))
        began.record()
        self._forward(tensor)
        ended.record()
        ended.synchronize()
        return began.elapsed_time(ended)

    def _forward(self, inputs: Any) -> Any:
        torch = self._torch
        # With optimised execution, each new batch size would compile again.
        with torch.inference_mode(), torch.jit.optimized_execution(False), _without_tf32(torch):
            return torch.cat([self._module(piece) for piece in inputs.split(self._chunk)])


def open_runner(bundle: Bundle, artifact: Artifact, threads: int | None) -> TorchRunner:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.*")  # deprecated, and still what LibTorch loads
        module = load_torch().jit.load(io.BytesIO(bundle.files[artifact.file]), torch_device())
    return TorchRunner(module, bundle.manifest.max_batch)
