"""The commands and `Lifter` with a GPU present: this machine's, or an emulated one."""

import json
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from emulator.device import CudaGraph, DlpackArray, GpuArray, download, new_stream
from emulator.fixtures import HAS_REAL_GPU
from emulator.real_gpu import needs_torch_cuda, skip_without_tensorrt
from helpers import drift_mm, gfdeploy, python, report

from benchmarks import gpu as gpu_benchmark
from graformer_deploy import CheckError, InputError, Lifter, UnavailableError, compile
from graformer_deploy.bundle.directory import Bundle, read_bundle, write_bundle
from graformer_deploy.runtime.cuda.driver import api
from graformer_deploy.runtime.fused import FusedLauncher

on_jetson_and_desktop = pytest.mark.parametrize("gpu", ["orin", "rtx4090"], indirect=True)


@pytest.fixture(scope="module")
def probes(fused_bundle):
    """Inputs, and the unfolded FP32 network's poses for them."""
    return read_bundle(fused_bundle).probes


@pytest.fixture
def fast(gpu, load_on_gpu, fused_bundle):
    return load_on_gpu(fused_bundle)


def assert_close(poses, expected):
    assert poses.shape == expected.shape
    assert drift_mm(poses, expected) <= 0.5
    assert np.abs(poses - expected).max() < 0.02


@on_jetson_and_desktop
def test_any_batch(fast, probes):
    """A desktop GPU reads a small batch from the host's memory, and copies a large one."""
    for batch in (1, 7, 17, 300, 7, *([1025, 20_000] if HAS_REAL_GPU else [])):
        rows = np.random.default_rng(batch).integers(len(probes[0]), size=batch)
        assert_close(fast.run(probes[0][rows]), probes[1][rows])


def test_a_batch_past_the_buffers_goes_in_pieces(gpu, load_on_gpu, fused_bundle, probes, monkeypatch):
    monkeypatch.setattr(FusedLauncher, "max_batch", 20)
    lifter, (inputs, expected) = load_on_gpu(fused_bundle), probes
    assert_close(lifter.run(inputs[:45]), expected[:45])
    assert_close(download(lifter.run(GpuArray(inputs[45:90]))), expected[45:90])


def test_threads(fast, probes):
    def run(n):
        inputs = probes[0][n : 2 * n + 1]
        return download(fast.run(DlpackArray(GpuArray(inputs, new_stream())))) if n % 2 else fast.run(inputs)

    with ThreadPoolExecutor(8) as pool:
        for n, poses in enumerate(pool.map(run, range(16))):
            assert_close(poses, probes[1][n : 2 * n + 1])


@pytest.mark.parametrize("wrap", [lambda array: array, DlpackArray], ids=["interface", "dlpack"])
def test_gpu_arrays_that_another_stream_is_still_writing(fast, probes, wrap):
    inputs, expected = probes[0][:5], probes[1][:5]
    source = wrap(GpuArray(inputs, new_stream()))  # kept, because freeing it would wait for everything
    assert_close(fast.run(source).numpy(), expected)
    writer = new_stream()
    out = GpuArray(np.zeros_like(expected), writer)
    given = wrap(out)
    assert fast.run(source, out=given) is given
    assert_close(download(out, writer), expected)
    assert fast.run(wrap(GpuArray(inputs[:0]))).shape == (0, 16, 3)


def test_calls_queued_on_two_streams_do_not_mix(fast, probes):
    first, second = new_stream(), new_stream()
    inputs = [GpuArray(probes[0][start : start + 6]) for start in (0, 6)]
    results = [fast.run(array, stream=stream) for array, stream in zip(inputs, (first, int(second)), strict=True)]
    assert_close(fast.run(probes[0][12:18]), probes[1][12:18])
    assert_close(download(results[1], second), probes[1][6:12])
    assert_close(results[0].numpy(), probes[1][:6])


@pytest.mark.parametrize("gpu_backend", ["replayed"], indirect=True)
def test_whoever_uses_the_fixed_buffers_waits_for_the_call_before(fast, probes):
    """So the earlier call's result is complete, although nobody waited for its stream."""
    first, second = new_stream(), new_stream()
    source, spare = GpuArray(probes[0][:6]), GpuArray(probes[1][:6])
    earlier = fast.run(source, stream=first)
    fast.run(source, out=spare, stream=second)
    assert_close(download(earlier, second), probes[1][:6])
    later = fast.run(source, stream=first)
    with CudaGraph().capturing(second):
        fast.run(source[:2], out=spare[:2], stream=second)  # a new size is run once, outside the capture
    assert_close(download(later, second), probes[1][:6])


def test_a_call_that_fails_halfway_leaves_no_work_behind(fast, probes, monkeypatch):
    marker = GpuArray(np.zeros(1, "f4"))

    def queue_and_fail(inputs, outputs, batch, stream):
        marker.fill(np.ones(1, "f4"), stream)
        raise UnavailableError("the launch failed")

    monkeypatch.setattr(fast.runner.launcher, "enqueue", queue_and_fail)
    with pytest.raises(UnavailableError, match="the launch failed"):
        fast.run(probes[0][:40])
    assert download(marker, new_stream()) == 1


def test_unusable_gpu_arrays(fast, probes):
    inputs = probes[0][:4]
    array, poses = GpuArray(inputs), np.zeros((4, 16, 3), "f4")
    for arguments, cause in (
        ({"x": GpuArray(inputs.astype("f2"))}, "must be float32"),
        ({"x": DlpackArray(GpuArray(inputs.astype("i4")))}, "must be float32"),
        ({"x": array[::2]}, "must be contiguous"),
        ({"x": GpuArray(inputs[:, :15])}, r"expected \(batch, 16, 2\)"),
        ({"x": DlpackArray(array, device=1)}, "on GPU 1"),
        ({"x": array, "out": poses}, "out must be on the GPU"),
        ({"x": array, "out": torch.tensor(poses)}, "out must be on the GPU"),
        ({"x": array, "out": []}, "out must be on the GPU"),
        ({"x": array, "out": GpuArray(poses[:3])}, "out has shape"),
        ({"x": array, "stream": "main"}, "expected a CUDA stream"),
        ({"x": inputs, "out": GpuArray(poses)}, "for GPU arrays"),
    ):
        with pytest.raises(InputError, match=cause):
            fast.run(**arguments)


def test_a_callers_capture_survives_loading_running_and_freeing(gpu, load_on_gpu, fused_bundle, probes):
    """From its own thread and from another. Any of these could be the garbage collector's doing."""

    def disturb():
        lifter = load_on_gpu(fused_bundle)
        assert_close(lifter.run(probes[0][:3]), probes[1][:3])
        runner = weakref.ref(lifter.runner)
        del lifter
        assert runner() is None

    graph = CudaGraph()
    with graph.capturing(new_stream()), ThreadPoolExecutor(1) as pool:
        pool.submit(disturb).result()
        disturb()
    assert graph.nodes == 0


@pytest.mark.parametrize("gpu_backend", ["replayed"], indirect=True)
def test_a_spoiled_capture_of_ours_costs_only_time(emulated, load_on_gpu, fused_bundle, probes, monkeypatch):
    lifter, begin = load_on_gpu(fused_bundle), api().cuStreamBeginCapture

    def begin_and_spoil(*arguments):
        status = begin(*arguments)
        api().cuCtxSynchronize()  # as torch.cuda.synchronize() in another thread
        return status

    with monkeypatch.context() as patch:
        patch.setattr(api(), "cuStreamBeginCapture", begin_and_spoil)
        assert_close(lifter.run(probes[0][:3]), probes[1][:3])
    assert "the capture was spoiled" in emulated.take_complaints()
    assert_close(lifter.run(probes[0][3:6]), probes[1][3:6])


@needs_torch_cuda
def test_torch_tensors(fast, probes):
    inputs = torch.tensor(probes[0], device="cuda", requires_grad=True)
    with torch.cuda.stream(torch.cuda.Stream()):
        on_side_stream = fast.run(inputs)
    wrapped = torch.as_tensor(fast.run(GpuArray(probes[0])), device="cuda")
    for poses in (fast.run(inputs), on_side_stream, wrapped):
        assert poses.is_cuda
        assert_close(poses.cpu().numpy(), probes[1])


def test_compile_verifies_on_the_gpu_and_auto_takes_it(gpu, tmp_path):
    path = compile("body-small", out=tmp_path / "bundle", targets=["fused"])
    (artifact,) = (artifact for artifact in read_bundle(path).manifest.artifacts if artifact.backend == "fused")
    assert artifact.verified
    assert 0 < artifact.mean_drift_mm <= 0.3
    assert Lifter.load(path).description == "fused fp16 on cuda"


@pytest.mark.parametrize("gpu", ["t4", "orin"], indirect=True)
def test_a_built_in_model_is_compiled_for_this_gpu(gpu, probes):
    lifter = Lifter.load("body-small")
    assert lifter.backend == "fused"
    assert_close(lifter.run(probes[0][:9]), probes[1][:9])


def test_a_kernel_that_gives_wrong_poses_never_serves(gpu, fused_bundle, tmp_path, caplog):
    bundle = read_bundle(fused_bundle)
    wrong = {name: text.replace(b"ex2.approx", b"rcp.approx") for name, text in bundle.files.items() if ".ptx" in name}
    write_bundle(Bundle(bundle.manifest, bundle.files | wrong), tmp_path / "wrong")
    with pytest.raises(CheckError, match="on the probe poses"):
        Lifter.load(tmp_path / "wrong", "fused")
    assert Lifter.load(tmp_path / "wrong").backend != "fused"
    assert "Not fused" in caplog.text


def test_check(gpu, fused_bundle):
    (result,) = report("check", fused_bundle, "--backend", "fused")["results"]
    assert (result["backend"], result["device"], result["passed"]) == ("fused", "cuda", True)
    assert 0 < result["mean_drift_mm"] <= 0.3


def test_bench(gpu, fused_bundle):
    measured = report("bench", fused_bundle, "--backend", "fused", "--batch", 3, "--seconds", 0.01)
    timing = measured["results"][0]
    assert (measured["hardware"]["gpu"], timing["backend"], timing["device"]) == (gpu.name, "fused", "cuda")
    assert timing["device_median_ms"] > 0


def test_a_new_process_runs_and_times_without_torch(gpu, fused_bundle):
    """The emulated Orin's driver is CUDA 12.6's. Only a new process looks for its functions as they really are."""
    program = """
import sys, numpy, graformer_deploy
lifter = graformer_deploy.Lifter.load(sys.argv[1])
print(lifter.backend, lifter.runner.device_ms(numpy.zeros((2, 16, 2), "f4")) > 0)
print({"torch", "llvmlite", "onnxruntime"} & set(sys.modules))
"""
    assert python(program, fused_bundle).split() == ["fused", "True", "set()"]


def test_the_benchmark(gpu, fused_bundle, tmp_path):
    gpu_benchmark.main(str(fused_bundle), tmp_path, batch=[1, 9], compile_batch=[], seconds=0.01)
    results = json.loads((tmp_path / "results.json").read_text())
    assert 0 < results["mean_drift_mm"]["fused at 9"] <= 0.5
    assert results["mean_drift_mm"]["fused lift at 9"] <= 0.5
    assert {("fused", 1), ("fused lift", 9)} <= {(row["backend"], row["batch"]) for row in results["results"]}
    assert (tmp_path / "chart.png").stat().st_size > 1000


@pytest.mark.parametrize("name", ["tensorrt", "torch-tensorrt"])
def test_engines_are_verified_at_compile_and_timed(name, request):
    skip_without_tensorrt(name)
    bundle = request.getfixturevalue("bundle")
    manifest = read_bundle(bundle).manifest
    built = [artifact for artifact in manifest.artifacts + manifest.lift_artifacts if artifact.target == name]
    assert built
    assert all(artifact.verified for artifact in built)
    timing = report("bench", bundle, "--backend", name, "--batch", 64, "--seconds", 0.1)["results"][0]
    assert (timing["backend"], timing["device"]) == (name, "cuda")
    assert timing["device_median_ms"] > 0


def test_an_engine_is_built_once_from_the_graph(compiled, caplog, workspace):
    skip_without_tensorrt()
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
