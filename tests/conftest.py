import os
import shutil

import pytest
import torch
from emulator.fixtures import emulated, gpu  # noqa: F401
from filelock import FileLock
from helpers import TINY, gfdeploy
from hypothesis import HealthCheck, settings

from graformer_deploy import Lifter

pytest_plugins = ["cpp_programs", "gpu_backends"]

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def workspace(tmp_path_factory):
    """A directory that parallel workers share. The cache is in it, and each process keeps to one thread."""
    path = tmp_path_factory.getbasetemp()
    path = path.parent if "PYTEST_XDIST_WORKER" in os.environ else path
    os.environ |= {"GFDEPLOY_CACHE": str(path / "cache"), "OMP_NUM_THREADS": "1"}
    torch.set_num_threads(1)
    return path


@pytest.fixture(scope="session")
def compiled(workspace):
    """`gfdeploy compile` with these arguments, once for the whole run."""

    def make(name, *arguments):
        with FileLock(workspace / f"{name}.lock"):
            if not (workspace / name).exists():
                gfdeploy("compile", *arguments, "--out", workspace / name)
        return workspace / name

    return make


@pytest.fixture(scope="session")
def bundle(compiled):
    """The built-in body model, with every target that builds here. Do not change it."""
    return compiled("body", "--precision", "fp16")


@pytest.fixture(scope="session")
def hand_bundle(compiled):
    return compiled("hand", "hand", "--precision", "fp32", "--target", "torchscript")


@pytest.fixture(scope="session")
def tiny_bundle(compiled):
    """Random weights and every target, for what does not depend on the model. Do not change it."""
    return compiled("tiny", TINY)


@pytest.fixture
def own_bundle(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "bundle")


@pytest.fixture(scope="session")
def lifter(bundle):
    return Lifter.load(bundle, "onnxruntime")


@pytest.fixture(scope="session")
def hand_lifter(hand_bundle):
    return Lifter.load(hand_bundle, "onnxruntime")


@pytest.fixture(scope="session")
def feet_lifter(compiled):
    return Lifter.load(compiled("body-feet", "body-feet", "--precision", "fp32", "--target", "onnx"), "onnxruntime")
