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
from msgspec.structs import replace

from graformer_deploy.bundle.directory import PROBE_INPUTS, PROBE_OUTPUTS, Bundle, npy_bytes, read_bundle, write_bundle
from graformer_deploy.bundle.gpu_kernel import LIFT_STEPS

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
    """Install the library in `directory`, and build these programs against it as an application would."""
    need_tools("cmake", "c++")
    if not Path("/usr/include/nlohmann").exists():
        unavailable("needs nlohmann-json3-dev")
    with FileLock(directory.with_suffix(".lock")):
        if (directory / "configured.txt").exists():
            return directory
        # Not optimised, and as one translation unit, so that the standard headers are read once.
        quickly = ["-DCMAKE_BUILD_TYPE=Plain", "-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_UNITY_BUILD_BATCH_SIZE=0"]
        printed = cmake("-S", ROOT / "cpp", "-B", directory / "library", "-DGRAFORMER_WERROR=ON", *quickly, *options)
        cmake("--build", directory / "library")
        cmake("--install", directory / "library", "--prefix", directory / "installed")
        installed = f"-DCMAKE_PREFIX_PATH={directory / 'installed'}"
        cmake("-S", ROOT / "cpp/tests", "-B", directory / "programs", installed, *options)
        cmake("--build", directory / "programs", "--target", *programs)
        (directory / "configured.txt").write_text(printed)
    return directory


@pytest.fixture(scope="session")
def sanitized_build(workspace):
    """With the GPU backend, under the address and undefined-behaviour sanitizers."""
    options = [
        "-DCMAKE_CXX_FLAGS=-fsanitize=address,undefined -fno-sanitize-recover=all",
        f"-DCUDA_INCLUDE_DIR={cuda_include_dir()}",
    ]
    if not HAS_REAL_GPU:
        options.append(f"-DCUDA_DRIVER_LIBRARY={driver_library()}")
    return build(workspace / "cpp-sanitized", options, ["driver", "gpu_driver", "stream_example"])


@pytest.fixture(scope="session")
def default_build(workspace):
    """With no option, where CMake can find no cuda.h. qemu cannot run the address sanitizer, so it runs this."""
    no_headers = [f"-DCMAKE_FIND_ROOT_PATH={workspace / 'nothing'}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    return build(workspace / "cpp-default", no_headers, ["driver", "lift_example"])


@pytest.fixture(scope="session")
def arm_build(workspace):
    """As for a Jetson."""
    need_tools("aarch64-linux-gnu-g++")
    cross = ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++"]
    return build(workspace / "cpp-arm", [*cross, f"-DCUDA_INCLUDE_DIR={cuda_include_dir()}"], ["driver"])


def execute(*words, status=0, cwd=None):
    environment = os.environ | SANITIZER_SETTINGS
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, env=environment, cwd=cwd)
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


def slim_copy(source, path, *targets, **changes):
    """A bundle that loads quickly under emulation: only these targets, few probes, and `changes` to its manifest."""
    whole = read_bundle(source)
    kept = [artifact for artifact in whole.manifest.artifacts if artifact.target in targets]
    dropped = {artifact.file for artifact in whole.manifest.artifacts + whole.manifest.lift_artifacts}
    if "fused" not in targets:
        dropped |= {LIFT_STEPS, *(kernel.file for each in whole.manifest.artifacts for kernel in each.kernels)}
    dropped -= {artifact.file for artifact in kept}
    files = {name: content for name, content in whole.files.items() if name not in dropped}
    for name, values in zip((PROBE_INPUTS, PROBE_OUTPUTS), whole.probes, strict=True):
        files[name] = npy_bytes(values[:PROBES])
    manifest = replace(whole.manifest, artifacts=kept, lift_artifacts=[], probes=PROBES)
    write_bundle(Bundle(replace(manifest, **changes), files), path)
    return path


def assert_poses(flat, expected, within_mm):
    """NaN must be in the same places."""
    np.testing.assert_allclose(flat.reshape(expected.shape), expected, rtol=0, atol=within_mm / 1000)
