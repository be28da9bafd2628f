"""A bundle's directory: damage, replacing it whole, and older formats."""

import json
import logging
import random
import resource
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from emulator.device import GpuArray
from helpers import DATA, ROOT, TINY, drift_mm, gfdeploy, report
from lift_vectors import CAMERAS
from msgspec.structs import replace

from graformer_deploy import InputError, Lifter, Pipeline, UnavailableError, compile
from graformer_deploy.bundle.directory import Bundle, read_bundle, write_bundle
from graformer_deploy.model.load import load_model
from graformer_deploy.pose.frontend import Lifts
from graformer_deploy.runtime.lift_cpu import MachineFrontend

FORMAT1 = DATA / "format1" / "bundle"
FORMAT2 = DATA / "format2" / "bundle"
FORMAT3 = DATA / "format3" / "bundle"

# Writes one of two versions of a bundle, over and over.
WRITER = """
import sys, itertools, pathlib
from graformer_deploy.bundle.directory import read_bundle, write_bundle
bundles = [read_bundle(path) for path in sys.argv[2:]]
print(flush=True)
for bundle in itertools.cycle(bundles):
    write_bundle(bundle, pathlib.Path(sys.argv[1]))
"""


@pytest.fixture
def own_bundle(tiny_bundle, tmp_path):
    return shutil.copytree(tiny_bundle, tmp_path / "bundle")


def contents(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


def test_a_bundle_holds_no_path_of_this_machine(bundle):
    for name, content in contents(bundle).items():
        assert str(ROOT).encode() not in content, name
        assert sys.prefix.encode() not in content, name


@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_each_file_damaged_in_turn(own_bundle, damage):
    for name, content in contents(own_bundle).items():
        middle, file = len(content) // 2, own_bundle / name
        file.unlink()
        if damage == "flip":
            file.write_bytes(content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :])
        elif damage == "cut":
            file.write_bytes(content[:middle])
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
    write_bundle(Bundle(replace(opened.manifest, model="run [1, 2].pth.tar"), opened.files), own_bundle)
    assert read_bundle(own_bundle).manifest.model == "run [1, 2].pth.tar"


def test_a_backend_of_a_later_release_is_passed_over(own_bundle):
    opened = read_bundle(own_bundle)
    write_bundle(Bundle(replace(opened.manifest, backend_order=["npu", "onnxruntime"]), opened.files), own_bundle)
    assert Lifter.load(own_bundle).backend == "onnxruntime"


def test_a_newer_format(own_bundle):
    (own_bundle / "manifest.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="version 99"):
        read_bundle(own_bundle)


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


def test_a_users_folder_stays_whole_even_with_names_like_the_bundles(tmp_path):
    path = shutil.copytree(FORMAT1, tmp_path / "bundle")
    backup = shutil.copytree(FORMAT1, path / "backup")
    write_bundle(read_bundle(path), path)
    assert contents(backup) == contents(FORMAT1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux swaps directories in one step")
def test_two_writers_killed_at_random(own_bundle, tiny_bundle, hand_bundle):
    rng, versions = random.Random(0), [contents(tiny_bundle), contents(hand_bundle)]
    for _ in range(4):
        command = [sys.executable, "-c", WRITER, own_bundle, hand_bundle, tiny_bundle]
        writers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
        for writer in writers:
            writer.stdout.readline()
        end = time.monotonic() + rng.uniform(0.05, 0.3)
        while time.monotonic() < end:
            assert read_bundle(own_bundle).manifest.model in (TINY.name, "hand")
        for writer in writers:
            writer.kill()
            writer.communicate()
            assert writer.returncode == -signal.SIGKILL
        assert contents(own_bundle) in versions


def test_a_replaced_bundle_keeps_its_link_and_its_modes(own_bundle, hand_bundle, tmp_path):
    own_bundle.chmod(0o700)
    (own_bundle / "model.safetensors").chmod(0o600)
    (tmp_path / "current").symlink_to(own_bundle)
    write_bundle(read_bundle(hand_bundle), tmp_path / "current")
    assert (tmp_path / "current").is_symlink()
    assert read_bundle(own_bundle).manifest.model == "hand"
    assert own_bundle.stat().st_mode & 0o777 == 0o700
    assert (own_bundle / "model.safetensors").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("backend", ["auto", "onnxruntime", "torchscript"])
def test_format_1_serves_its_float_graph_and_says_how_to_upgrade(backend, caplog):
    """Made once and never again: whatever a release stored, every later one must open."""
    bundle = read_bundle(FORMAT1)
    inputs, expected = bundle.probes
    assert (bundle.manifest.format_version, bundle.manifest.precision) == (1, "int8")
    assert bundle.manifest.int8.int8_layers
    assert drift_mm(load_model(TINY).network.run(inputs), expected) < 0.01
    with caplog.at_level(logging.WARNING):
        lifter = Lifter.load(FORMAT1, backend)
    assert lifter.precision != "int8"
    assert "gfdeploy compile OLD_BUNDLE --precision int8" in caplog.text
    assert drift_mm(lifter.run(inputs), expected) < 1
    assert np.isfinite(lifter.lift(100 * inputs + 500, "body16", (1000, 1000), max_misfit=np.inf)).all()


@pytest.mark.parametrize(("backend", "reason"), [("fused", "wrong poses"), ("fused-cpu", "older than this backend")])
def test_format_1_has_no_kernel_to_serve(backend, reason):
    with pytest.raises(UnavailableError, match=f"{reason}.*gfdeploy compile OLD_BUNDLE"):
        Lifter.load(FORMAT1, backend)


def test_format_1_is_described_and_checked_without_what_it_no_longer_serves():
    assert gfdeploy("inspect", FORMAT1).stdout.count("not served") == 3  # the cubins and both INT8 graphs
    assert "int8" not in {result["precision"] for result in report("check", FORMAT1)["results"]}


def test_compile_upgrades_format_1_in_place(tmp_path):
    old = shutil.copytree(FORMAT1, tmp_path / "bundle")
    before = read_bundle(old)
    gfdeploy("compile", old, "--target", "onnx", "--out", old)
    after = read_bundle(old)
    assert (after.manifest.format_version, after.manifest.model) == (3, before.manifest.model)
    assert not list(old.glob("*.cubin"))
    assert drift_mm(Lifter.load(old).run(before.probes[0]), before.probes[1]) < 1


@pytest.mark.parametrize("backend", ["fused-cpu", "onnxruntime"])
def test_format_2_opens(backend):
    """Made once and never again, like format 1's."""
    bundle = read_bundle(FORMAT2)
    inputs, expected = bundle.probes
    assert bundle.manifest.format_version == 2
    assert drift_mm(load_model(FORMAT2).network.run(inputs), expected) < 0.01
    lifter = Lifter.load(FORMAT2, backend)
    assert drift_mm(lifter.run(inputs), expected) < 3
    assert np.isfinite(lifter.lift(100 * inputs + 500, "body16", (1000, 1000), max_misfit=np.inf)).all()


@pytest.mark.parametrize(("version", "processing"), [(1, "Frontend"), (2, "Format2Frontend")])
def test_earlier_formats_give_what_their_release_gave(version, processing):
    """The results were stored by release 0.2.0, which wrote format 2."""
    bundle, held = read_bundle(DATA / f"format{version}" / "bundle"), np.load(DATA / "released_lifts.npz")
    lifter = Lifter(bundle, next(each for each in bundle.manifest.artifacts if each.file == "model.fp32.onnx"))
    assert type(lifter.processing).__name__ == processing
    lifts = lifter.lift_in_full(held["points"], "coco17", camera=CAMERAS["wide"], max_misfit=np.inf)
    for name in Lifts._fields:
        np.testing.assert_allclose(getattr(lifts, name), held[f"format{version}_{name}"], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("kind", "warns"), [("image", True), ("person", False)])
def test_an_earlier_format_warns_if_its_model_needs_hidden_joints_filled_in(kind, warns, caplog):
    held = read_bundle(FORMAT1)
    manifest = replace(held.manifest, normalisation=replace(held.manifest.normalisation, kind=kind))
    Lifter(Bundle(manifest, held.files), next(each for each in manifest.artifacts if each.file == "model.fp32.onnx"))
    assert ("hidden joints; upgrade it" in caplog.text) == warns


@pytest.mark.parametrize("backend", ["fused-cpu", "onnxruntime"])
def test_format_3_opens_whole(backend):
    """Made once and never again, from format 1's network as a whole-image model, so that it holds a prior."""
    bundle, lifter = read_bundle(FORMAT3), Lifter.load(FORMAT3, backend)
    inputs, expected = bundle.probes
    assert (bundle.manifest.format_version, lifter.precision) == (3, "int8")
    assert isinstance(lifter.processing, MachineFrontend) and lifter.frontend.prior.shape == (2, 16, 16)
    assert drift_mm(load_model(FORMAT3).network.run(inputs), expected) < 0.01
    assert drift_mm(lifter.run(inputs), expected) < 3


def test_format_3_lifts_tracks_and_smooths_as_its_release_did():
    """The results are NumPy's, stored by release 0.3.0, for two people who lose their legs and change places."""
    bundle, held = read_bundle(FORMAT3), np.load(FORMAT3.parent / "results.npz")
    lifter = Lifter(bundle, next(each for each in bundle.manifest.artifacts if each.file == "model.fp32.onnx"))
    pipeline = Pipeline(lifter, "coco17", CAMERAS["wide"], max_misfit=np.inf)
    for frame, points in enumerate(held["points"]):
        for name, values in pipeline.update(points, frame / 30)._asdict().items():
            np.testing.assert_allclose(values, held[name][frame], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("path", [FORMAT2, FORMAT3], ids=["format2", "format3"])
def test_a_stored_gpu_kernel_lifts_as_the_host_does(gpu, path):
    lifter, points = Lifter.load(path, "fused"), np.load(FORMAT3.parent / "results.npz")["points"][2]
    options = {"layout": "coco17", "camera": CAMERAS["wide"], "max_misfit": np.inf}
    assert drift_mm(lifter.lift(GpuArray(points), **options).numpy(), lifter.lift(points, **options)) < 1
