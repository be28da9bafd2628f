import json
import random
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import DATA, ROOT, SMALL, drift_mm, error_of, need, needs_no_gpu

from graformer_deploy import CheckError, InputError, Lifter, compile
from graformer_deploy.bundle.directory import PROBE_OUTPUTS, npy_bytes, read_bundle, write_bundle
from graformer_deploy.export.writers import Simulations
from graformer_deploy.model.load import load_model

# Writes one of two versions of a bundle, over and over.
WRITER = """
import sys, itertools, pathlib
from graformer_deploy.bundle.directory import read_bundle, write_bundle
bundles = [read_bundle(path) for path in sys.argv[2:]]
print(flush=True)
for bundle in itertools.cycle(bundles):
    write_bundle(bundle, pathlib.Path(sys.argv[1]))
"""


def contents(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


@needs_no_gpu
def test_what_a_default_compile_holds(bundle):
    need("triton"), need("tensorrt_rtx")
    manifest = read_bundle(bundle).manifest
    assert {artifact.file: artifact.verified for artifact in manifest.artifacts} == {
        "model.fp32.onnx": True,
        "model.fp16.onnx": False,
        "model.fp32.scripted.pt": True,
        "model.fp16.scripted.pt": True,
        "model.fp16.traced.pt": True,
        "model.fp16.engine": False,
        "fused.bin": False,
    }
    assert {kernel.arch for kernel in manifest.artifacts[-1].kernels} == {86, 87}
    assert list(manifest.skipped) == ["torch-tensorrt"]


def test_a_bundle_holds_no_path_of_this_machine(bundle):
    for name, content in contents(bundle).items():
        assert str(ROOT).encode() not in content, name
        assert sys.prefix.encode() not in content, name


def test_the_simulation_agrees_with_real_fp16(bundle):
    opened = read_bundle(bundle)
    by_file = {artifact.file: artifact for artifact in opened.manifest.artifacts}
    inputs, expected = opened.probes
    simulated_mm = drift_mm(Simulations(inputs).of(opened, by_file["model.fp16.onnx"]), expected)
    assert simulated_mm == pytest.approx(by_file["model.fp16.scripted.pt"].mean_drift_mm, rel=0.2)


@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_each_file_damaged_in_turn(own_bundle, damage):
    for name, content in contents(own_bundle).items():
        middle, file = len(content) // 2, own_bundle / name
        file.unlink()
        if damage != "remove":
            file.write_bytes(
                content[:middle] + (bytes([content[middle] ^ 1]) + content[middle + 1 :]) * (damage == "flip")
            )
        with pytest.raises(InputError, match=name.split(".")[0]):
            Lifter.load(own_bundle)
        file.write_bytes(content)


@pytest.mark.parametrize("name", ["../outside", "/etc/hostname", "link"])
def test_a_manifest_cannot_name_a_file_outside(own_bundle, name):
    (own_bundle.parent / "outside").write_text("secret")
    (own_bundle / "link").symlink_to(own_bundle.parent / "outside")
    manifest = json.loads((own_bundle / "manifest.json").read_text())
    manifest["files"][name] = "0" * 64
    (own_bundle / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="outside the bundle"):
        read_bundle(own_bundle)


def test_a_name_with_numbers_in_brackets_is_kept(own_bundle):
    opened = read_bundle(own_bundle)
    opened.manifest.model = "run [1, 2].pth.tar"
    write_bundle(opened, own_bundle)
    assert read_bundle(own_bundle).manifest.model == "run [1, 2].pth.tar"


def test_a_newer_format(own_bundle):
    (own_bundle / "manifest.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="version 2"):
        read_bundle(own_bundle)


def test_no_runner_serves_without_passing_the_probes(own_bundle):
    opened = read_bundle(own_bundle)
    opened.files[PROBE_OUTPUTS] = npy_bytes(opened.probes[1] * 1.1)
    write_bundle(opened, own_bundle)
    with pytest.raises(CheckError, match="probe poses"):
        Lifter.load(own_bundle)


def test_a_failed_compile_leaves_the_bundle(own_bundle):
    before = contents(own_bundle)
    arguments = "compile", SMALL, "--out", own_bundle, "--target"
    assert "over the budget of 0.01 mm" in error_of(*arguments, "onnx", "--max-drift-mm", 0.01, status=1)
    assert "cannot build fused" in error_of(*arguments, "fused", "--precision", "fp32")
    assert contents(own_bundle) == before


def test_a_full_disk_leaves_the_bundle(own_bundle, hand_bundle):
    before, other, limits = contents(own_bundle), read_bundle(hand_bundle), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            write_bundle(other, own_bundle)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(own_bundle) == before
    assert list(own_bundle.parent.iterdir()) == [own_bundle]


def test_only_a_bundle_is_replaced_and_added_files_stay(own_bundle, hand_bundle, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "manifest.json").write_text("{}")
    with pytest.raises(InputError, match="not a bundle"):
        compile(out=tmp_path / "site")
    (own_bundle / "notes.txt").write_text("mine")
    write_bundle(read_bundle(hand_bundle), own_bundle)
    assert contents(own_bundle) == contents(hand_bundle) | {"notes.txt": b"mine"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux swaps directories in one step")
def test_two_writers_killed_at_random(own_bundle, bundle, hand_bundle):
    rng, versions = random.Random(0), [contents(bundle), contents(hand_bundle)]
    for _ in range(5):
        command = [sys.executable, "-c", WRITER, own_bundle, hand_bundle, bundle]
        writers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
        for writer in writers:
            writer.stdout.readline()
        end = time.monotonic() + rng.uniform(0.1, 0.6)
        while time.monotonic() < end:
            assert read_bundle(own_bundle).manifest.model in ("body", "hand")
        for writer in writers:
            writer.kill()
            writer.communicate()
            assert writer.returncode == -signal.SIGKILL
        assert contents(own_bundle) in versions


def test_format_version_1_still_opens():
    """Made once and never again: whatever a release stored, every later one must open."""
    bundle = read_bundle(DATA / "format1" / "bundle")
    inputs, expected = bundle.probes
    assert (bundle.manifest.format_version, bundle.manifest.int8.int8_layers != []) == (1, True)
    assert drift_mm(load_model(DATA / "format1" / "checkpoint.safetensors").network.run(inputs), expected) < 0.01
    for backend in ("onnxruntime", "torchscript"):
        lifter = Lifter.load(DATA / "format1" / "bundle", backend)
        assert drift_mm(lifter.run(inputs), expected) < 3
        assert np.isfinite(lifter.lift(100 * inputs + 500, "body16", (1000, 1000))).all()
