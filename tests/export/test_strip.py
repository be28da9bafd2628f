"""`gfdeploy strip`, and the stripped bundle where a device would have it."""

import shutil
import subprocess

import numpy as np
import pytest
from helpers import DATA, ROOT, error_of, gfdeploy, report, unavailable

from graformer_deploy import Lifter, UnavailableError
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.runtime.runner import artifacts_for

CLIP = ROOT / "examples/balance.npz"


def stripped(bundle, out, *backends):
    gfdeploy("strip", bundle, *(f"--backend={backend}" for backend in backends), "--out", out)
    return out


def lifted(bundle, backend="auto"):
    clip = np.load(CLIP)
    poses = Lifter.load(bundle, backend).lift(clip["keypoints_px"][:2], "mediapipe33", scores=clip["scores"][:2])
    assert np.isfinite(poses).all()
    return poses


@pytest.fixture(scope="module")
def lean(bundle, tmp_path_factory):
    return stripped(bundle, tmp_path_factory.mktemp("strip") / "lean", "fused", "fused-cpu")


def test_body_for_both_kernels_takes_at_most_12_mb(bundle, tmp_path):
    said = report("strip", bundle, "--backend", "fused-cpu", "--backend", "fused", "--out", tmp_path)
    assert said["backends"] == ["fused", "fused-cpu"]
    assert said["bytes"] == sum(file.stat().st_size for file in tmp_path.iterdir()) <= 12e6


@pytest.mark.parametrize("backend", ["fused-cpu", "onnxruntime", "torchscript"])
def test_the_one_backend_left_is_chosen_and_gives_the_same_poses(bundle, tmp_path, backend):
    np.testing.assert_array_equal(lifted(stripped(bundle, tmp_path, backend)), lifted(bundle, backend))


def test_the_gpu_kernel_still_runs(gpu, bundle, lean):
    np.testing.assert_array_equal(lifted(lean, "fused"), lifted(bundle, "fused"))


def test_tensorrt_keeps_the_graph_that_a_device_builds_its_engine_from(bundle, tmp_path):
    bundle = read_bundle(stripped(bundle, tmp_path, "tensorrt"))
    assert [artifact.precision for artifact in artifacts_for(bundle, "tensorrt")] == ["fp16"]
    assert [name for name in bundle.files if name.endswith(".onnx")] == ["model.fp16.onnx"]
    assert "lift.sm_75.ptx" in bundle.files


@pytest.mark.parametrize("version", [1, 2])
def test_earlier_formats_strip(tmp_path, version):
    old = DATA / f"format{version}/bundle"
    inputs, _ = read_bundle(old).probes
    poses = Lifter.load(stripped(old, tmp_path, "onnxruntime")).run(inputs)
    np.testing.assert_array_equal(poses, Lifter.load(old, "onnxruntime").run(inputs))


def test_what_was_removed_is_named_when_it_is_needed(lean, tmp_path):
    with pytest.raises(UnavailableError, match="stripped without --backend onnxruntime"):
        Lifter.load(lean, "onnxruntime")
    assert "stripped of its checkpoint" in error_of("compile", lean, "--out", tmp_path / "again")
    assert "stripped without" in error_of("strip", lean, "--backend", "onnx", "--out", tmp_path / "again")
    assert "there is no backend 'gpu'" in error_of("strip", lean, "--backend", "gpu", "--out", tmp_path / "again")
    assert not list(tmp_path.iterdir())


def test_a_bundle_is_not_stripped_in_place(tmp_path):
    bundle = shutil.copytree(DATA / "format2/bundle", tmp_path / "bundle")
    (tmp_path / "link").symlink_to(bundle)
    assert "lose its checkpoint" in error_of("strip", bundle, "--backend", "fused-cpu", "--out", tmp_path / "link")
    assert read_bundle(bundle).checkpoint


def test_check_and_bench_do_without_the_checkpoint(lean):
    assert [row["passed"] for row in report("check", lean)["results"] if row["backend"] == "fused-cpu"] == [True]
    assert "fused-cpu" in [row["backend"] for row in report("bench", lean, "--seconds", 0.01)["results"]]


@pytest.mark.device
def test_the_runtime_distribution_runs_a_stripped_bundle(lean, tmp_path):
    programs = ROOT / ".venv/device/bin"
    if not programs.is_dir():
        unavailable("needs gfdeploy-runtime; run `make test-device`")

    def run(program, *arguments, status=0):
        done = subprocess.run([programs / program, *arguments], cwd=tmp_path, env={}, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    run("pip", "check")
    installed = {line.partition("==")[0].lower() for line in run("pip", "list", "--format=freeze").splitlines()}
    assert "gfdeploy-runtime" in installed
    assert not installed & {"torch", "onnx", "onnxruntime", "matplotlib", "llvmlite"}

    assert "fused-cpu" in run("gfdeploy", "check", lean)
    assert "fused-cpu" in run("gfdeploy", "bench", lean, "--seconds=0.01")
    run("gfdeploy", "lift", CLIP, "--model", lean, "--smooth", "--out", "device.npz")
    gfdeploy("lift", CLIP, "--model", lean, "--smooth", "--out", tmp_path / "desktop.npz")
    device, desktop = (np.load(tmp_path / f"{place}.npz")["positions_m"] for place in ("device", "desktop"))
    np.testing.assert_allclose(device, desktop, atol=1e-3)
    assert "gfdeploy-runtime leaves out" in run("gfdeploy", "compile", status=2)
