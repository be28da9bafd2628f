"""TorchScript, on a GPU where torch has one."""

import io
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from graformer_deploy.bundle.directory import Bundle
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.errors import require


def load_torch() -> ModuleType:
    return require("torch", "install it; without it a bundle still runs on the other backends")


def torch_device() -> str:
    return "cuda" if load_torch().cuda.is_available() else "cpu"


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
        with torch.inference_mode(), torch.jit.optimized_execution(False):  # or each new batch size compiles again
            return torch.cat([self._module(piece) for piece in inputs.split(self._chunk)])


def open_runner(bundle: Bundle, artifact: Artifact, threads: int | None) -> TorchRunner:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.*")  # deprecated, and still what LibTorch loads
        module = load_torch().jit.load(io.BytesIO(bundle.files[artifact.file]), torch_device())
    return TorchRunner(module, bundle.manifest.max_batch)
