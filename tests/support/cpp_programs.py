"""Building the C++ library, and calling it through the drivers in cpp/tests. cpp/tests/exchange.hpp is their side."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import pytest
from emulator.build import cuda_include_dir, driver_library
from emulator.fixtures import HAS_REAL_GPU
from filelock import FileLock
from helpers import ROOT, unavailable
from lift_vectors import CAMERAS
from msgspec.structs import replace

from graformer_deploy import Lifter
from graformer_deploy.bundle.directory import PROBE_INPUTS, PROBE_OUTPUTS, Bundle, npy_bytes, read_bundle, write_bundle
from graformer_deploy.export.strip import strip
from graformer_deploy.pose.frontend import Lifts
from graformer_deploy.pose.synthetic.scenes import synthetic_poses

# CUDA maps memory where the sanitizer keeps a gap, and the driver keeps allocations until exit.
SANITIZER_SETTINGS = {
    "ASAN_OPTIONS": "protect_shadow_gap=0",
    "LSAN_OPTIONS": f"suppressions={ROOT / 'cpp/tests/leaks.supp'}",
}
PROBES = 8


def need_tools(*names):
    if missing := [name for name in names if not shutil.which(name)]:
        unavailable(f"needs {', '.join(missing)}")


def cmake(*arguments):
    done = subprocess.run(["cmake", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(directory, options, programs):
    """These programs of cpp/tests, which takes the library in with FetchContent."""
    need_tools("cmake", "c++")
    if not Path("/usr/include/nlohmann").exists():
        unavailable("needs nlohmann-json3-dev")
    with FileLock(directory.with_suffix(".lock")):
        if not (directory / "configured.txt").exists():
            # Not optimised, and as one translation unit, so that the standard headers are read once.
            quickly = ["-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_UNITY_BUILD_BATCH_SIZE=0"]
            printed = cmake("-S", ROOT / "cpp/tests", "-B", directory, "-DGRAFORMER_WERROR=ON", *quickly, *options)
            cmake("--build", directory, "--target", *programs)
            (directory / "configured.txt").write_text(printed)
    return directory


def cross_options(system, prefix):
    return [f"-DCMAKE_SYSTEM_NAME={system}", f"-DCMAKE_C_COMPILER={prefix}gcc", f"-DCMAKE_CXX_COMPILER={prefix}g++"]


@pytest.fixture(scope="session")
def sanitized_build(workspace):
    """With the GPU backend and yaml-cpp, under the address and undefined-behaviour sanitizers."""
    sanitizers = "-fsanitize=address,undefined -fno-sanitize-recover=all"
    options = [
        f"-DCMAKE_C_FLAGS={sanitizers}",
        f"-DCMAKE_CXX_FLAGS={sanitizers}",
        f"-DCUDA_INCLUDE_DIR={cuda_include_dir()}",
        "-DGRAFORMER_YAML=ON",
    ]
    if not HAS_REAL_GPU:
        options.append(f"-DCUDA_DRIVER_LIBRARY={driver_library()}")
    return build(workspace / "cpp-sanitized", options, ["driver", "c_driver", "gpu_driver", "stream_example"])


@pytest.fixture(scope="session")
def default_build(workspace):
    """Where CMake can find no cuda.h and no yaml-cpp. qemu cannot run the address sanitizer, so it runs this."""
    no_headers = [f"-DCMAKE_FIND_ROOT_PATH={workspace / 'nothing'}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    return build(workspace / "cpp-default", [*no_headers, "-DCMAKE_DISABLE_FIND_PACKAGE_yaml-cpp=ON"], ["c_driver"])


@pytest.fixture(scope="session")
def installed(default_build):
    """The folder that `cmake --install` puts that build in."""
    if not (default_build / "installed").exists():
        cmake("--install", default_build, "--prefix", default_build / "installed")
    return default_build / "installed"


@pytest.fixture(scope="session")
def arm_build(workspace):
    """As for a Jetson."""
    need_tools("aarch64-linux-gnu-g++")
    options = [*cross_options("Linux", "aarch64-linux-gnu-"), f"-DCUDA_INCLUDE_DIR={cuda_include_dir()}"]
    return build(workspace / "cpp-arm", options, ["c_driver"])


@pytest.fixture
def driver(sanitized_build):
    return Driver(sanitized_build / "driver")


@pytest.fixture
def c_driver(sanitized_build):
    return Driver(sanitized_build / "c_driver")


@pytest.fixture(scope="session")
def cpu_bundle(bundle, workspace):
    """`body` for the CPU kernel alone. Its files of every short length try each way that SHA-256 is padded."""
    path, content = workspace / "cpp-body", np.random.default_rng(0).bytes(130)
    with FileLock(workspace / "cpp-body.lock"):
        if not path.exists():
            slim_copy(bundle, path, "fused-cpu", more_files={f"{size}.bin": content[:size] for size in range(130)})
    return path


@pytest.fixture(scope="session")
def python_lifter(cpu_bundle):
    return Lifter.load(cpu_bundle, "fused-cpu")


def execute(*words, status=0, cwd=None, input=""):
    environment = os.environ | SANITIZER_SETTINGS
    done = subprocess.run(
        list(map(str, words)), capture_output=True, encoding="utf-8", input=input, env=environment, cwd=cwd
    )
    assert done.returncode == status, done.stderr
    return done


@dataclass
class Driver:
    """Arrays and lists among a call's arguments go as files, None is left out, and the rest are settings."""

    program: Path
    launcher: tuple[str, ...] = ()

    def __call__(self, command, status=0, **arguments):
        """What it printed, its error, and each array that it wrote, flat."""
        with TemporaryDirectory() as directory:
            settings = [f"command={command}"]
            for name, value in arguments.items():
                if isinstance(value, np.ndarray | list):
                    np.asarray(value, np.float32).tofile(Path(directory, f"{name}.in"))
                elif value is not None:
                    settings.append(f"{name}={value}")
            done = execute(*self.launcher, self.program, *settings, status=status, cwd=directory)
            arrays = {path.stem: np.fromfile(path, np.float32) for path in Path(directory).glob("*.out")}
        return SimpleNamespace(printed=done.stdout, error=done.stderr, **arrays)

    def error_of(self, command, **arguments):
        return self(command, status=2, **arguments).error

    def load_many(self, prefix, count, bundles=None):
        """The C driver's status and error for each of the calibrations, or bundles, PREFIX0, PREFIX1 and so on."""
        printed = self("load_many", prefix=list(prefix.encode()), count=count, bundles=bundles).printed
        lines = printed.removesuffix("\n").split("\n")
        assert len(lines) == count, printed
        return lines


def slim_copy(source, path, *backends, more_files=(), **changes):
    """A bundle that loads quickly under emulation: only these backends, few probes, and `changes` to its manifest."""
    stripped = strip(read_bundle(source), backends)
    inputs, outputs = (npy_bytes(values[:PROBES]) for values in stripped.probes)
    files = stripped.files | {PROBE_INPUTS: inputs, PROBE_OUTPUTS: outputs} | dict(more_files)
    write_bundle(Bundle(replace(stripped.manifest, probes=PROBES, **changes), files), path)
    return path


def lifts_of(result, joints):
    poses, seen = result.poses.reshape(-1, joints, 3), result.seen.reshape(-1, joints) > 0
    return Lifts(poses, result.roots.reshape(-1, 3), result.valid > 0, seen, result.misfit)


def walking_crowd(frontend, layout, people, frames, seed=0):
    """A video as (rows, time) for each frame. People cross, come and go in any order, and some rows are junk.

    The clock jumps back once, stalls once and leaps ahead once.
    """
    rng, camera = np.random.default_rng(seed), CAMERAS["wide"]
    poses = synthetic_poses(frontend.skeleton, people, seed=seed).positions_m
    points = (poses - poses[:, :1])[:, frontend.layouts[layout].argmax(axis=0)]
    scale = 0.15 if frontend.skeleton.is_hand else 1
    places = scale * rng.uniform([-3, -1, 5], [3, 1, 8], (people, 1, 3))
    steps = scale * rng.normal(0, [0.05, 0.01, 0.02], (people, 1, 3))
    times_s = np.cumsum(np.select([np.arange(frames) == frames * n // 4 for n in (1, 2, 3)], [-9, 0, 3], 1 / 30))
    video = []
    for frame, time_s in enumerate(times_s.astype(np.float32).tolist()):
        shown = rng.permutation(people)[: rng.binomial(people, 0.85)]
        pixels = camera.project((points + places + frame * steps)[shown])
        rows = np.dstack([pixels + rng.normal(0, 2, pixels.shape), rng.uniform(0.2, 1, pixels.shape[:2])])
        junk = rng.random(len(rows)) < 0.1
        rows[junk, rng.integers(0, 3) :] = rng.choice([0, np.nan, np.inf, -1, 3e38])
        video.append((rows.astype(np.float32), time_s))
    return video


def video_arguments(video, **per_person):
    """For a driver's `pipeline`. `per_person` has a list of arrays for `ids` or `left`."""
    rows, times_s = zip(*video, strict=True)
    sizes = [len(frame) for frame in rows]
    arguments = {"points": np.concatenate(rows), "people": sum(sizes), "sizes": sizes, "times_s": list(times_s)}
    return arguments | {name: np.concatenate(values) for name, values in per_person.items()}


def assert_tracked(result, frames, within_mm=0):
    """`frames` are what Python's `Pipeline` gave."""
    tracks, poses, roots, valid, seen = (np.concatenate(values) for values in zip(*frames, strict=True))
    assert valid.mean() > 0.5
    assert result.tracks.tolist() == tracks.tolist()
    assert result.valid.tolist() == valid.tolist() and result.seen.tolist() == seen.ravel().tolist()
    assert_poses(result.poses, poses, within_mm)
    assert_poses(result.roots, roots, 20 * within_mm)


def assert_poses(flat, expected, within_mm):
    """NaN must be in the same places."""
    np.testing.assert_allclose(flat.reshape(expected.shape), expected, rtol=0, atol=within_mm / 1000)
