"""gfdeploy-runtime in Python for Windows, under Wine, against the same code on Linux."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from helpers import DATA, ROOT, gfdeploy, unavailable

from graformer_deploy import Lifter
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.runtime.runner import runnable_artifacts, start

pytestmark = pytest.mark.wine
WINDOWS = ROOT / ".venv/windows"
CLIP = ROOT / "examples/balance.npz"


@pytest.fixture(scope="module")
def cpu_bundle(compiled):
    return compiled("body-cpu", "--target", "fused-cpu")


@pytest.fixture
def windows_python(tmp_path):
    """Runs in `tmp_path`, on this checkout's code. Wine's drive Z: is the root, so absolute paths work as they are."""
    if not shutil.which("wine") or not (WINDOWS / "python/python.exe").exists():
        unavailable("needs Wine and Python for Windows; run `make test-windows`")
    env = os.environ | {"WINEPREFIX": str(WINDOWS / "wine"), "WINEDEBUG": "-all", "PYTHONPATH": f"Z:{ROOT}"}
    env["WINEDLLOVERRIDES"] = "ucrtbase=n,b"  # Microsoft's C runtime, since Wine's lacks functions that NumPy calls

    def run(*arguments, status=0):
        command = ["wine", WINDOWS / "python/python.exe", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, env=env, input="", capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    return run


def test_every_instruction_set_gives_linuxs_poses_on_two_threads(windows_python, cpu_bundle, tmp_path):
    code = """
import sys, numpy as np
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.runtime.runner import runnable_artifacts, start
assert sys.platform == "win32"
bundle = read_bundle(sys.argv[1])
artifacts = runnable_artifacts(bundle, "fused-cpu")
np.savez("poses.npz", **{each.file: start(bundle, each, threads=2).run(bundle.probes[0]) for each in artifacts})
"""
    windows_python("-c", code, cpu_bundle)
    bundle, poses = read_bundle(cpu_bundle), np.load(tmp_path / "poses.npz")
    artifacts = runnable_artifacts(bundle, "fused-cpu")
    assert poses.files == [artifact.file for artifact in artifacts]
    for artifact in artifacts:
        np.testing.assert_array_equal(poses[artifact.file], start(bundle, artifact).run(bundle.probes[0]))


def test_lift_writes_what_it_does_on_linux(windows_python, cpu_bundle, tmp_path):
    arguments = "lift", CLIP, "--model", cpu_bundle, "--smooth", "--out"
    done = windows_python("-m", "graformer_deploy", *arguments, "windows.npz")
    gfdeploy(*arguments, tmp_path / "linux.npz")
    assert Lifter.load(cpu_bundle, "fused-cpu").description in done.stdout + done.stderr
    windows, linux = (np.load(tmp_path / f"{system}.npz") for system in ("windows", "linux"))
    for name in ("positions_m", "root_m"):
        np.testing.assert_allclose(windows[name], linux[name], atol=1e-3)


def test_check_passes(windows_python, cpu_bundle):
    report = json.loads(windows_python("-m", "graformer_deploy", "check", cpu_bundle, "--json").stdout)
    assert "fused-cpu" in [row["backend"] for row in report["results"]]


def test_a_stored_bundle_with_no_windows_entry_is_refused_with_the_remedy(windows_python):
    arguments = "check", DATA / "format2/bundle", "--backend", "fused-cpu"
    assert "compile the bundle again" in windows_python("-m", "graformer_deploy", *arguments, status=2).stderr
