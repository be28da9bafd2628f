"""The C++ library, installed and used as an application would, under the address and undefined-behaviour sanitizers."""

import json
import os
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, need, needs_gpu, needs_no_gpu, unavailable

from graformer_deploy import Lifter
from graformer_deploy.bundle.directory import PROBE_OUTPUTS, npy_bytes, read_bundle, write_bundle
from graformer_deploy.pose.layouts import LAYOUTS
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs, synthetic_poses

pytestmark = pytest.mark.xdist_group("cpp")  # built once
SANITIZE = "-DCMAKE_CXX_FLAGS=-fsanitize=address,undefined -fno-sanitize-recover=all"
# CUDA maps memory where the sanitizer keeps a gap, and LibTorch and the driver keep allocations until exit.
ENV = os.environ | {
    "ASAN_OPTIONS": "protect_shadow_gap=0",
    "LSAN_OPTIONS": f"suppressions={ROOT / 'cpp/tests/leaks.supp'}",
}


def cmake(*arguments):
    done = subprocess.run(["cmake", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def build_library(directory, *options):
    need("triton")
    if not (shutil.which("cmake") and shutil.which("c++") and Path("/usr/include/nlohmann").exists()):
        unavailable("needs cmake, a C++ compiler and nlohmann-json3-dev")
    cuda = Path(find_spec("triton").origin).parent / "backends/nvidia/include"  # NVIDIA's own cuda.h
    common = "-DGRAFORMER_WERROR=ON", f"-DCUDA_INCLUDE_DIR={cuda}", "-DCMAKE_BUILD_TYPE=Plain"
    cmake("-S", ROOT / "cpp", "-B", directory, *common, *options)
    cmake("--build", directory)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    path = tmp_path_factory.mktemp("cpp")
    build_library(
        path / "library", SANITIZE, "-DGRAFORMER_LIBTORCH=ON", f"-DCMAKE_PREFIX_PATH={torch.utils.cmake_prefix_path}"
    )
    cmake("--install", path / "library", "--prefix", path / "installed")
    shutil.rmtree(path / "library")
    cmake("-S", ROOT / "cpp/tests", "-B", path / "programs", SANITIZE, f"-DCMAKE_PREFIX_PATH={path / 'installed'}")
    cmake("--build", path / "programs")
    return path / "programs"


@pytest.fixture
def call(programs):
    def run(*arguments, values=(), status=0):
        data = b"".join(np.asarray(array, np.float32).tobytes() for array in values)
        done = subprocess.run([programs / "driver", *map(str, arguments)], input=data, capture_output=True, env=ENV)
        assert done.returncode == status, done.stderr.decode()
        return done.stderr.decode() if status else done.stdout

    return run


def assert_poses(output, expected, tolerance_m=1e-5):
    for poses in np.frombuffer(output, np.float32).reshape(2, *expected.shape):  # one from each thread
        np.testing.assert_allclose(poses, expected, rtol=0, atol=tolerance_m)


def test_run(call, bundle, lifter):
    for batch in (0, 1, 130):
        x = synthetic_inputs(lifter.frontend, 130)[:batch]
        assert_poses(call(bundle, "libtorch", "run", values=[x]), lifter.run(x))


@pytest.mark.parametrize(
    ("model", "layout", "size", "focal_px", "side"),
    [
        ("body", "body16", (1000, 1000), 1145, None),
        ("body", "coco17", (1920, 1080), None, None),
        ("body", "body25", None, None, None),
        ("hand", "hand21", (1000, 1000), 900, "right"),
        ("hand", "wholebody133", (1280, 720), None, "left"),
    ],
)
def test_lift(call, request, model, layout, size, focal_px, side):
    bundle = request.getfixturevalue("bundle" if model == "body" else "hand_bundle")
    lifter, rng, count = (
        Lifter.load(bundle, "onnxruntime"),
        np.random.default_rng(0),
        1030 if layout == "hand21" else 40,
    )
    skeleton = lifter.frontend.skeleton
    nearest = lifter.frontend.layouts.get(layout, lifter.frontend.layouts.get(f"{layout}-{side}")).argmax(axis=0)
    pixels = synthetic_poses(skeleton, count).keypoints_px[:, nearest] + rng.normal(0, 3, (len(LAYOUTS[layout]), 2))
    pixels, scores = pixels.astype(np.float32), rng.uniform(0.25, 1, pixels.shape[:2]).astype(np.float32)
    pixels[1, 3], pixels[2, 0], pixels[3], scores[4] = np.nan, 0, 300, 0.1
    expected = lifter.lift(pixels, layout, size, scores, focal_px, side)
    assert np.isnan(expected[3:5]).all()
    arguments = layout, *(size or (0, 0)), focal_px or 0, side
    assert_poses(call(bundle, "libtorch", "lift", *arguments, values=[pixels, scores]), expected)


def test_the_example(programs, bundle):
    done = subprocess.run([programs / "example/lift_example", bundle, "4"], capture_output=True, text=True, env=ENV)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.splitlines()[9].split()[2]) < -0.5  # the head is above the pelvis
    assert "batch 4, host to host: median" in done.stdout


def test_bad_input(call, bundle):
    assert "finite" in call(bundle, "libtorch", "run", values=[np.full(32, np.nan)], status=2)
    assert "coco17" in call(bundle, "libtorch", "lift", "coco", 0, 0, 0, None, status=2)
    assert "without the tensorrt backend" in call(bundle, "tensorrt", "run", status=2)


def test_bad_bundles(call, own_bundle):
    def error():
        return call(own_bundle, "libtorch", "run", status=2)

    opened = read_bundle(own_bundle)
    opened.files[PROBE_OUTPUTS] = npy_bytes(opened.probes[1] * 1.1)
    write_bundle(opened, own_bundle)
    assert "probe poses" in error()
    (own_bundle / "model.fp16.onnx").write_bytes(b"")
    assert "model.fp16.onnx does not match its SHA-256" in error()
    manifest = json.loads((own_bundle / "manifest.json").read_text())
    for text, cause in (
        (json.dumps(manifest | {"files": {"../secret": ""}}), "outside the bundle"),
        (json.dumps(manifest | {"format_version": 2}), "format version 2"),
        ("{", "cannot be read"),
    ):
        (own_bundle / "manifest.json").write_text(text)
        assert cause in error()
    (own_bundle / "manifest.json").unlink()
    assert "not a bundle" in error()


def test_a_wrong_architecture(call, jetson_bundle):
    assert call(jetson_bundle, "fused", "kernels", 89).decode().count("sm_86") == 2
    assert "is for sm_86, sm_87 and this GPU is sm_90" in call(jetson_bundle, "fused", "kernels", 90, status=2)


@needs_no_gpu
def test_a_missing_driver(call, bundle):
    assert "no NVIDIA driver" in call(bundle, "fused", "run", status=2)


@needs_gpu
def test_fused_matches_python(call, bundle):
    lifter = Lifter.load(bundle, "fused")
    for batch in (1, 64, 1024):
        x = synthetic_inputs(lifter.frontend, batch)
        assert_poses(call(bundle, "fused", "run", values=[x]), lifter.run(x))


def test_cross_compiles_for_a_jetson(tmp_path):
    if not shutil.which("aarch64-linux-gnu-g++"):
        unavailable("needs g++-aarch64-linux-gnu")
    build_library(tmp_path, "-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++")
    assert (tmp_path / "libgraformer.so").read_bytes()[18] == 183  # the ELF header's code for AArch64
