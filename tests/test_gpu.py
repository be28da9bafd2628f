"""These need an NVIDIA GPU. Each also skips where its backend's package is absent."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import drift_mm, gfdeploy, needs_gpu, report

from graformer_deploy import InputError, Lifter, UnavailableError
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs
from graformer_deploy.runtime.cuda.driver import current_gpu
from graformer_deploy.runtime.engine_builder import load_tensorrt

pytestmark = needs_gpu
needs_torch_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA build of torch")


def skip_without(backend):
    if backend == "tensorrt":
        try:
            load_tensorrt()
        except UnavailableError as error:
            pytest.skip(str(error))
    elif not find_spec({"fused": "triton", "torch-tensorrt": "torch_tensorrt"}[backend]):
        pytest.skip(f"needs the {backend} extra")


@pytest.fixture(scope="module", params=["fused", "tensorrt"])
def fast(request, bundle):
    skip_without(request.param)
    return Lifter.load(bundle, request.param)


@pytest.fixture(scope="module")
def pairs(lifter):
    x = synthetic_inputs(lifter.frontend, 2000, seed=9)
    return x, lifter.run(x)


def test_any_batch(fast, pairs):
    for batch in (1, 7, 64, 65, 133, 300, 1000, 1025, 20_000, 7):
        rows = np.random.default_rng(batch).integers(2000, size=batch)
        poses = fast.run(pairs[0][rows])
        assert drift_mm(poses, pairs[1][rows]) <= 0.5
        assert np.abs(poses - pairs[1][rows]).max() < 0.02


def test_threads(fast, pairs):
    slices = [slice(n, 2 * n + 1) for n in range(200)]
    with ThreadPoolExecutor(8) as pool:
        for rows, poses in zip(slices, pool.map(lambda rows: fast.run(pairs[0][rows]), slices), strict=True):
            assert np.abs(poses - pairs[1][rows]).max() < 0.02


@needs_torch_cuda
def test_device_arrays(fast, pairs):
    x = torch.tensor(pairs[0], device="cuda")
    result, out = fast.run(x), torch.empty(2000, 16, 3, device="cuda")
    assert result.is_cuda
    assert fast.run(x, out=out) is out
    bare = fast.run(SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__))
    for poses in (result, out, torch.as_tensor(bare, device="cuda")):
        assert drift_mm(poses.cpu().numpy(), pairs[1]) <= 0.5
    assert fast.run(x[:0]).shape == (0, 16, 3)
    for wrong in (x.half(), x[::2], x[:, :15].contiguous()):
        with pytest.raises(InputError):
            fast.run(wrong)


@pytest.mark.parametrize("backend", ["fused", "tensorrt", "torch-tensorrt"])
def test_verified_at_compile_and_timed(bundle, backend):
    skip_without(backend)
    assert all(artifact.verified for artifact in read_bundle(bundle).manifest.artifacts if artifact.backend == backend)
    timing = report("bench", bundle, "--backend", backend, "--batch", 64, "--seconds", 0.1)["results"][0]
    assert (timing["backend"], timing["device"]) == (backend, "cuda")
    assert timing["device_median_ms"] > 0


def test_hands(compiled, hand_lifter):
    skip_without("fused")
    x = synthetic_inputs(hand_lifter.frontend, 1001)
    fused = Lifter.load(compiled("fused-hand", "hand", "--target", "fused"), "fused")
    assert drift_mm(fused.run(x), hand_lifter.run(x)) <= 0.5


def test_wrong_architecture(compiled):
    skip_without("fused")
    bundle = compiled("elsewhere", "body-small", "--target", "fused", "--arch", 80 if current_gpu().arch == 87 else 87)
    with pytest.raises(UnavailableError, match=f"--arch sm_{current_gpu().arch}"):
        Lifter.load(bundle, "fused")
    assert Lifter.load(bundle).backend != "fused"


def test_an_engine_is_built_once_from_the_graph(compiled, caplog, workspace):
    skip_without("tensorrt")
    bundle = compiled("graph-only", "body-small", "--precision", "int8", "--target", "onnx")
    shutil.rmtree(workspace / "cache" / "engines", ignore_errors=True)
    assert [Lifter.load(bundle, "tensorrt").precision for _ in range(2)] == ["int8", "int8"]
    assert caplog.text.count("Building an engine") == 1


@needs_torch_cuda
def test_training(tmp_path):
    arguments = "train", "--recipe", "hand", "--device", "cuda", "--steps", 300, "--set", "save_steps=100"
    log = report(*arguments, "--out", tmp_path)["log"]
    assert log[-1]["loss"] < log[0]["loss"]
    gfdeploy("inspect", tmp_path / "last.safetensors")
