"""What needs no GPU of the CUDA layer, TensorRT and torch's backends. TensorRT-RTX's real builder makes the engines."""

from functools import partial
from importlib.util import find_spec
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import TINY, need, needs_no_gpu
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from graformer_deploy import UnavailableError
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.model.fold import fold
from graformer_deploy.model.load import load_model
from graformer_deploy.runtime.cuda.arrays import borrow, on_gpu
from graformer_deploy.runtime.cuda.graphs import bucket
from graformer_deploy.runtime.engine_builder import build_engine, check_version, load_tensorrt
from graformer_deploy.runtime.tensorrt import KernelCache, fitting_plans
from graformer_deploy.runtime.torchscript import TorchRunner


def test_dlpack_is_read_as_real_libraries_write_it():
    tensor = torch.zeros(5, 17, 3)[2:]
    for array in (tensor, tensor.numpy()):
        whole, scores = borrow(array, None), borrow(array[..., 2], None)
        assert (whole.shape, whole.strides, whole.dtype, whole.is_contiguous) == ((3, 17, 3), (51, 3, 1), "<f4", True)
        assert (scores.pointer - whole.pointer, scores.strides, scores.is_contiguous) == (8, (51, 3), False)
        assert not on_gpu(array)
    assert borrow(tensor, None).pointer == tensor.data_ptr()
    assert borrow(tensor.bool(), None).dtype == "|b1"
    assert {borrow(other, None).dtype for other in (tensor.half(), tensor.int(), np.zeros(2))}.isdisjoint(
        {"<f4", "|b1"}
    )


def test_torch_runs_without_tf32_and_the_programs_setting_is_kept(request):
    matmul, seen = torch.backends.cuda.matmul, []
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    TorchRunner(lambda x: seen.append(matmul.fp32_precision) or x, 8).run(np.zeros((2, 16, 2), "f4"))
    assert (seen, matmul.fp32_precision) == (["ieee"], "tf32")


@pytest.mark.parametrize(
    ("emulated", "advice"),
    [
        ("t4", "cannot build these graphs for sm_75; install the `tensorrt` extra"),
        ("h100", "the `tensorrt` extra"),
        ("orin", "JetPack's: sudo apt install"),
        ("rtx3060", "built for CUDA 13 and the driver serves 12.6.*`tensorrt-cu12` extra"),
    ],
    indirect=["emulated"],
)
def test_the_advice_fits_the_gpu_and_its_driver(emulated, advice):
    need("tensorrt_rtx")
    if find_spec("tensorrt"):
        pytest.skip("is about a machine with TensorRT-RTX alone")
    with pytest.raises(UnavailableError, match=advice):
        load_tensorrt()


@needs_no_gpu
def test_the_lift_graph_is_offered_as_an_engine(tiny_bundle):
    need("tensorrt_rtx")
    bundle = read_bundle(tiny_bundle)
    (engine,) = (artifact for artifact in bundle.manifest.lift_artifacts if artifact.target == "tensorrt")
    assert (engine.file, engine.layout, engine.verified) == ("lift.fp16.engine", "coco17", False)
    assert all(name in bundle.files[engine.file] for name in (b"points", b"camera", b"poses", b"valid"))


def test_the_folded_model_exports_as_torch_tensorrt_asks():
    half, x = fold(load_model(TINY).network).in_half(), torch.randn(64, 16, 2)
    program = torch.export.export(half, (x,), dynamic_shapes=({0: torch.export.Dim("batch", min=1, max=1024)},))
    torch.testing.assert_close(program.module()(x[:1]), half(x[:1]))


@given(st.integers(1, 10**6))
def test_a_bucket_wastes_under_a_quarter(batch):
    assert batch <= bucket(batch) < 1.25 * batch
    assert bucket(bucket(batch)) == bucket(batch)


def test_old_tensorrt_is_refused():
    check_version("10.3.0")
    check_version("11.1.0.106")
    with pytest.raises(UnavailableError, match="JetPack 6"):
        check_version("8.5.2.2")


def test_a_bad_graph_gives_the_parsers_reason():
    need("tensorrt_rtx")
    with pytest.raises(UnavailableError, match="cannot parse"):
        build_engine(b"\x08\x09 not a graph", 8)


def test_an_engine_for_another_machine_is_rebuilt_and_cached(tiny_bundle, tmp_path, monkeypatch, caplog):
    need("tensorrt_rtx")
    monkeypatch.setenv("GFDEPLOY_CACHE", str(tmp_path))
    opened = read_bundle(tiny_bundle)
    (artifact,) = (artifact for artifact in opened.manifest.artifacts if artifact.target == "tensorrt")
    assert artifact.built_for == load_tensorrt().platform
    assert next(fitting_plans(opened, artifact)) == opened.files[artifact.file]
    artifact = replace(artifact, built_for="TensorRT 10.3.0 on Orin")
    engine = next(fitting_plans(opened, artifact))
    assert next(fitting_plans(opened, artifact)) == engine
    assert caplog.text.count("Building an engine") == 1
    (cached,) = (tmp_path / "engines").iterdir()
    cached.write_bytes(cached.read_bytes()[:-100])
    assert len(next(fitting_plans(opened, artifact))) > len(engine) / 2
    assert caplog.text.count("Building an engine") == 2


def test_compiled_kernels_are_handed_to_the_next_process(gpu, tmp_path, monkeypatch):
    """This is our storing of TensorRT-RTX's runtime cache. The real one needs a GPU."""
    monkeypatch.setenv("GFDEPLOY_CACHE", str(tmp_path))
    first, same_engine, other_engine = Mock(serialize=lambda: b"kernels"), Mock(), Mock()
    KernelCache(first, b"plan").save()
    KernelCache(same_engine, b"plan")
    KernelCache(other_engine, b"another plan")
    same_engine.deserialize.assert_called_once_with(b"kernels")
    other_engine.deserialize.assert_not_called()
