"""The `gpu` fixture: this machine's GPU if it has one, and otherwise an emulated one.

    def test_anywhere(gpu): ...                                     # emulated as an Orin

    @pytest.mark.parametrize("gpu", ["t4", "orin"], indirect=True)  # on a real GPU, only "orin" runs, on that GPU
    def test_on_each(gpu): ...

Programs that a test starts see the same GPU. Anything that the stand-in complains of fails the test.
"""

import ctypes
import gc
import os
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from emulator.build import driver_library
from graformer_deploy.runtime.cuda.driver import api, current_gpu, find_gpu


@dataclass(frozen=True)
class GpuModel:
    arch: int
    integrated: bool = False
    multiprocessors: int = 2  # few, so that a small batch fills them
    driver_version: int = 13000


MODELS = {
    "t4": GpuModel(75),
    "orin": GpuModel(87, integrated=True, driver_version=12060),
    "rtx3060": GpuModel(86, driver_version=12060),
    "rtx4090": GpuModel(89),
    "h100": GpuModel(90),
    "rtx5090": GpuModel(120),
}
DEFAULT_MODEL = "orin"
HAS_REAL_GPU = find_gpu() is not None


class Emulated:
    """What a test can ask of the stand-in."""

    def __init__(self, log):
        self._log = log

    def take_complaints(self):
        """Everything that it has refused or found wrong since this was last called. The GPU works again afterwards."""
        ctypes.CDLL(driver_library()).emulatorReset()
        complaints = self._log.read_text()
        self._log.write_text("")
        return complaints


@contextmanager
def emulate(model=DEFAULT_MODEL):
    """Plug an emulated GPU into this process and its children. Outside the block, the driver finds no GPU."""
    library, chosen = driver_library(), MODELS[model]
    ctypes.CDLL(library)  # whoever asks for libcuda.so.1 now gets this one
    api().cuDriverGetVersion()  # cuda-bindings looks its functions up once: let it find all, whatever the first model
    with TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        log = Path(directory, "complaints")
        log.touch()
        settings = f"{chosen.arch} {chosen.integrated:d} {chosen.multiprocessors} {chosen.driver_version}"
        patch.setenv("EMULATED_GPU", settings)
        patch.setenv("EMULATED_GPU_LOG", str(log))
        patch.setenv("LD_LIBRARY_PATH", str(library.parent), prepend=os.pathsep)
        current_gpu.cache_clear()
        emulated = Emulated(log)
        try:
            yield emulated
            gc.collect(1)  # freeing may be refused too
        finally:
            current_gpu.cache_clear()
            if complaints := emulated.take_complaints():
                pytest.fail(f"the emulated GPU complains:\n{complaints}")


@contextmanager
def any_gpu(model=DEFAULT_MODEL):
    """The real GPU or an emulated one, for a fixture of wider scope than `gpu`."""
    if not HAS_REAL_GPU:
        with emulate(model):
            yield current_gpu()
    elif model == DEFAULT_MODEL:
        yield current_gpu()
    else:
        pytest.skip("a real GPU stands for every emulated model")


@pytest.fixture
def gpu(request):
    with any_gpu(getattr(request, "param", DEFAULT_MODEL)) as device:
        yield device


@pytest.fixture
def emulated(request):
    """For tests that break the GPU's rules on purpose, which a real one would not survive or not notice."""
    if HAS_REAL_GPU:
        pytest.skip("is about the emulated GPU")
    with emulate(getattr(request, "param", DEFAULT_MODEL)) as stand_in:
        yield stand_in
