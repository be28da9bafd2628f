"""What can be held to the real bindings and real arrays with no GPU."""

import re

import numpy as np
import pytest
import torch
from helpers import ROOT, need, needs_no_gpu
from hypothesis import given
from hypothesis import strategies as st

from graformer_deploy import InputError, UnavailableError
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.model.fold import fold
from graformer_deploy.model.load import load_model
from graformer_deploy.runtime.cuda.arrays import borrow, on_gpu
from graformer_deploy.runtime.cuda.driver import api
from graformer_deploy.runtime.cuda.graphs import bucket
from graformer_deploy.runtime.engine_builder import build_engine, check_version, load_tensorrt
from graformer_deploy.runtime.tensorrt import fitting_engine

SOURCE = "".join(path.read_text() for path in (ROOT / "graformer_deploy" / "runtime").rglob("*.py"))


def resolves(owner, dotted):
    for name in dotted.split("."):
        owner = getattr(owner, name)
    return owner is not None


def test_every_driver_name_exists():
    need("cuda")
    names = set(re.findall(r"(?:\bcuda|api\(\))\.((?:cu|CU)[\w.]*\w)", SOURCE))
    attributes = re.findall(r'attribute\("(\w+)"\)', SOURCE)
    assert len(names) > 30
    assert all(resolves(api(), name) for name in names)
    assert all(hasattr(api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}") for name in attributes)


@needs_no_gpu
def test_the_bindings_take_our_argument_types():
    """They convert their arguments before they look for the driver, so a wrong type would raise TypeError here."""
    need("cuda")
    cuda = api()
    stream, event, slots = cuda.CUstream(1), cuda.CUevent(1), np.zeros(4, "u8")
    calls = {
        "cuDeviceGetName": (256, cuda.CUdevice(0)),
        "cuStreamCreate": (cuda.CUstream_flags.CU_STREAM_NON_BLOCKING.value,),
        "cuMemHostAlloc": (64, cuda.CU_MEMHOSTALLOC_DEVICEMAP),
        "cuMemHostGetDevicePointer": (4096, 0),
        "cuMemFreeHost": (4096,),
        "cuMemsetD8": (4096, 0, 64),
        "cuMemcpyHtoD": (4096, b"bytes", 5),
        "cuMemcpyHtoDAsync": (4096, 8192, 64, stream),
        "cuMemcpyDtoHAsync": (4096, 8192, 64, stream),
        "cuMemcpyDtoDAsync": (4096, 8192, 64, stream),
        "cuModuleLoadData": (b"bytes",),
        "cuModuleGetFunction": (cuda.CUmodule(1), b"graformer"),
        "cuLaunchKernel": (cuda.CUfunction(1), 1, 1, 1, 128, 1, 1, 1024, stream, slots.ctypes.data, 0),
        "cuEventRecord": (event, 1),
        "cuStreamWaitEvent": (stream, event, 0),
        "cuStreamBeginCapture": (stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED),
        "cuGraphInstantiate": (cuda.CUgraph(1), 0),
    }
    for name, arguments in calls.items():
        with pytest.raises(Exception, match=r"(?i)libcuda|driver|not found") as raised:
            getattr(cuda, name)(*arguments)
        assert not isinstance(raised.value, TypeError), name
    with pytest.raises(TypeError):
        cuda.cuMemcpyHtoDAsync("a string", 8192, 64, stream)


def test_the_folded_model_exports_as_torch_tensorrt_asks():
    half, x = fold(load_model("body-small").network).in_half(), torch.randn(64, 16, 2)
    program = torch.export.export(half, (x,), dynamic_shapes=({0: torch.export.Dim("batch", min=1, max=1024)},))
    torch.testing.assert_close(program.module()(x[:1]), half(x[:1]))


def test_every_tensorrt_name_exists():
    need("tensorrt_rtx")
    import tensorrt_rtx as trt

    owners = {
        r"\btrt": trt,
        r"self\._engine": trt.ICudaEngine,
        r"self\._runtime": trt.Runtime,
        r"(?:\bcontext|_contexts\[batch\])": trt.IExecutionContext,
    }
    for pattern, owner in owners.items():
        names = re.findall(rf"{pattern}\.(\w[\w.]*\w)", SOURCE)
        assert names
        assert all(resolves(owner, name) for name in names)


def test_dlpack_is_read_as_real_libraries_write_it():
    tensor = torch.zeros(5, 16, 2)[2:]
    for array, pointer in ((tensor, tensor.data_ptr()), (tensor.numpy(), tensor.data_ptr())):
        borrowed = borrow(array, None)
        assert (borrowed.pointer, borrowed.shape) == (pointer, (3, 16, 2))
        assert not on_gpu(array)
    for wrong in (tensor.half(), tensor.int(), tensor[:, ::2], np.zeros((2, 16, 2))):
        with pytest.raises(InputError, match="float32 and contiguous"):
            borrow(wrong, None)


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


def test_an_engine_for_another_machine_is_rebuilt_and_cached(bundle, tmp_path, monkeypatch, caplog):
    need("tensorrt_rtx")
    monkeypatch.setenv("GFDEPLOY_CACHE", str(tmp_path))
    opened = read_bundle(bundle)
    (artifact,) = (artifact for artifact in opened.manifest.artifacts if artifact.target == "tensorrt")
    assert artifact.built_for == load_tensorrt().platform
    assert fitting_engine(opened, artifact) == opened.files[artifact.file]
    artifact.built_for = "TensorRT 10.3.0 on Orin"
    engine = fitting_engine(opened, artifact)
    assert fitting_engine(opened, artifact) == engine
    assert caplog.text.count("Building an engine") == 1
    (cached,) = (tmp_path / "engines").iterdir()
    cached.write_bytes(cached.read_bytes()[:-100])
    assert len(fitting_engine(opened, artifact)) > 100_000
    assert caplog.text.count("Building an engine") == 2
