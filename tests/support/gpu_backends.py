"""Fixtures that load a bundle on each way that the CUDA layer has of running a network."""

import pytest
from emulator.fixtures import HAS_REAL_GPU
from emulator.real_gpu import skip_without_tensorrt

from graformer_deploy import Lifter
from graformer_deploy.runtime import fused
from graformer_deploy.runtime.cuda.session import GpuRunner


class Replayed:
    """The fused kernel with fixed addresses, so that it goes through the buffers and graphs that TensorRT does.

    It tests that layer of ours, and says nothing of TensorRT.
    """

    any_address = False

    def __init__(self, launcher):
        self.max_batch, self.enqueue = launcher.max_batch, launcher.enqueue

    def capturable(self, batch, stream):
        return True


@pytest.fixture(scope="session")
def fused_bundle(compiled):
    """The small built-in model, which the emulator runs quickly."""
    return compiled("small-fused", "body-small", "--target", "fused")


@pytest.fixture(params=["fused", "replayed", *(["tensorrt"] if HAS_REAL_GPU else [])])
def gpu_backend(request):
    if request.param == "tensorrt":
        skip_without_tensorrt()
    return request.param


@pytest.fixture
def load_on_gpu(gpu_backend, monkeypatch):
    """`Lifter.load` on the backend under test."""
    if gpu_backend == "replayed":
        monkeypatch.setattr(fused, "GpuRunner", lambda launcher, joints: GpuRunner(Replayed(launcher), joints))
    return lambda bundle: Lifter.load(bundle, "fused" if gpu_backend == "replayed" else gpu_backend)
