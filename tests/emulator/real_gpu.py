"""Skips for what nothing emulates: TensorRT, and torch's own CUDA code."""

from importlib.util import find_spec

import pytest
import torch

from emulator.fixtures import HAS_REAL_GPU
from graformer_deploy import UnavailableError
from graformer_deploy.runtime.engine_builder import load_tensorrt

needs_torch_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU and a CUDA build of torch")


def skip_without_tensorrt(backend="tensorrt"):
    if not HAS_REAL_GPU:
        pytest.skip("TensorRT needs a real GPU")
    if backend == "torch-tensorrt" and not find_spec("torch_tensorrt"):
        pytest.skip("needs the torch-tensorrt extra")
    try:
        load_tensorrt()
    except UnavailableError as error:
        pytest.skip(str(error))
