"""What `compile` builds, what a fault in one backend does, and the cache."""

import io
import json
import logging
import os
import shutil
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from helpers import ROOT, TINY, drift_mm, error_of, need, needs_no_gpu, python, random_checkpoint

import graformer_deploy
from graformer_deploy import CheckError, Lifter, UnavailableError, compile
from graformer_deploy.bundle.config import ModelConfig
from graformer_deploy.bundle.directory import PROBE_OUTPUTS, Bundle, npy_bytes, read_bundle, write_bundle
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.compiler import Options, build
from graformer_deploy.export.writers import Simulations
from graformer_deploy.model.checkpoint import checkpoint_bytes
from graformer_deploy.model.load import load_model
from graformer_deploy.pose.skeleton import BODY16
from graformer_deploy.pose.synthetic.slices import sample_slices
from graformer_deploy.reports.check import check
from graformer_deploy.runtime import backends, fused_cpu

# Loads a model, and prints its backend and which heavy packages that took.
LOAD = """
import sys
from graformer_deploy import Lifter
print(Lifter.load(sys.argv[1]).backend, *(name for name in ("torch", "onnx", "onnxruntime") if name in sys.modules))
"""


@needs_no_gpu
def test_what_a_default_compile_holds(bundle):
    need("tensorrt_rtx")
    manifest = read_bundle(bundle).manifest
    verified = {artifact.file: artifact.verified for artifact in manifest.artifacts}
    instruction_sets = ("avx512", "avxvnni", "avx2", "sse2", "neon", "armv8")
    on_cpus = [verified.pop(f"fused-cpu.{instructions}.bin") for instructions in instruction_sets]
    assert any(on_cpus)
    assert not all(on_cpus)
    assert verified == {
        "model.fp32.onnx": True,
        "model.fp16.onnx": False,
        "model.fp32.scripted.pt": True,
        "model.fp16.scripted.pt": True,
        "model.fp16.traced.pt": True,
        "model.fp16.engine": False,
        "fused.bin": False,
    }
    assert {"lift.fp32.onnx", "lift.fp16.onnx"} <= {artifact.file for artifact in manifest.lift_artifacts}
    assert list(manifest.skipped) == ["torch-tensorrt"]
    assert manifest.backend_order == ["fused", "tensorrt", "fused-cpu", "onnxruntime"]


def test_layout_picks_what_the_lift_graph_takes(tmp_path):
    bundle = read_bundle(compile(TINY, "fp32", out=tmp_path / "bundle", targets=["onnx"], layout="mediapipe33"))
    points = onnx.load_from_string(bundle.files["lift.fp32.onnx"]).graph.input[0]
    assert [size.dim_value for size in points.type.tensor_type.shape.dim[1:]] == [33, 3]


def test_the_simulation_agrees_with_real_fp16(bundle):
    opened = read_bundle(bundle)
    by_file = {artifact.file: artifact for artifact in opened.manifest.artifacts}
    inputs, expected = opened.probes
    simulated_mm = drift_mm(Simulations(inputs).of(opened, by_file["model.fp16.onnx"]), expected)
    assert simulated_mm == pytest.approx(by_file["model.fp16.scripted.pt"].mean_drift_mm, rel=0.2)


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
def test_the_bare_graphs_say_what_they_take(tiny_bundle):
    files, extra = read_bundle(tiny_bundle).files, {"metadata.json": ""}
    stated = {entry.key: entry.value for entry in onnx.load_from_string(files["model.fp16.onnx"]).metadata_props}
    assert "does not take pixels" in stated["description"]
    assert stated["keypoints"].startswith("float32 (batch, 16, 2), normalised")
    assert json.loads(stated["joint_names"])[:2] == ["pelvis", "right_hip"]
    torch.jit.load(io.BytesIO(files["model.fp32.scripted.pt"]), "cpu", extra)
    assert json.loads(extra["metadata.json"]) == stated


@pytest.fixture
def toy(monkeypatch):
    """A new backend, as a writer, a runner and a row. It runs the network, and then `toy.spoil` on its poses."""
    network = load_model(TINY).network
    toy = SimpleNamespace(spoil=lambda poses: poses, stage=lambda name: None)

    def write(job):
        job.files["toy.bin"] = b"toy"
        toy.stage("write")
        return [Artifact("toy", "toy", job.precision, "toy.bin", "a test")]

    def run(inputs):
        toy.stage("run")
        return toy.spoil(network.run(inputs))

    def open_runner(bundle, artifact, threads):
        toy.stage("open")
        return SimpleNamespace(device="cpu", run=run)

    for package, function in [("export", write), ("runtime", open_runner)]:
        module = ModuleType(f"graformer_deploy.{package}.toy")
        setattr(module, function.__name__, function)
        monkeypatch.setitem(sys.modules, module.__name__, module)
    row = backends.Backend(name="toy", target="toy", writer="toy", runner="toy")
    monkeypatch.setitem(backends.BACKENDS, "toy", row)
    monkeypatch.setitem(backends.TARGETS, "toy", row)
    return toy


def test_a_backend_is_a_writer_a_runner_and_a_row(toy, tmp_path):
    bundle = read_bundle(compile(TINY, "fp32", out=tmp_path / "bundle", targets=["toy"]))
    assert "toy" in {result.backend for result in check(bundle).results}
    for model in (tmp_path / "bundle", TINY):
        lifter = Lifter.load(model, "toy")
        assert lifter.backend == "toy"
        assert drift_mm(lifter.run(bundle.probes[0]), bundle.probes[1]) < 0.01


@pytest.mark.parametrize(
    ("stage", "error"), [("write", OSError), ("open", UnavailableError), ("open", ValueError), ("run", RuntimeError)]
)
def test_a_fault_skips_an_optional_backend(toy, stage, error):
    def fail(name):
        if name == stage:
            raise error("the vendor's own words")

    toy.stage = fail
    bundle = build(TINY, Options("fp32", ["toy", "torchscript"], only_here=True))
    assert "the vendor's own words" in bundle.manifest.skipped["toy"]
    assert "toy.bin" not in bundle.files
    assert [artifact.target for artifact in bundle.manifest.artifacts] == ["torchscript"]
    with pytest.raises(UnavailableError, match=r"cannot build toy.*the vendor's own words"):
        build(TINY, Options("fp32", ["toy"], required=["toy"], only_here=True))


@pytest.mark.parametrize(("shift_m", "reason"), [(0.003, "drifts 2.81 mm"), (np.nan, "overflows")])
def test_one_kind_of_person_over_the_budget_fails_an_artifact(toy, tiny_bundle, shift_m, reason):
    """3 mm on 15 joints of 16, for a tenth of the people: their mean is well inside the budget of 1 mm."""
    kinds = sample_slices(read_bundle(tiny_bundle).frontend, 256).slices

    def spoil(poses):
        poses[kinds == "lying", 1:, 0] += shift_m
        return poses

    toy.spoil = spoil
    assert f"{reason} on lying poses" in build(TINY, Options("fp16", ["toy"], only_here=True)).manifest.skipped["toy"]
    with pytest.raises(CheckError, match="over the budget of 1 mm"):
        build(TINY, Options("fp16", ["toy"], required=["toy"], only_here=True))


def test_a_failed_compile_leaves_the_bundle(tiny_bundle, tmp_path):
    out = shutil.copytree(tiny_bundle, tmp_path / "bundle")
    arguments = "compile", TINY, "--out", out, "--target"
    assert "over the budget of 0.001 mm" in error_of(*arguments, "onnx", "--max-drift-mm", 0.001, status=1)
    assert "cannot build fused" in error_of(*arguments, "fused", "--precision", "fp32")
    assert read_bundle(out) == read_bundle(tiny_bundle)


def test_no_runner_serves_without_passing_the_probes(tiny_bundle, tmp_path):
    opened = read_bundle(tiny_bundle)
    wrong = {**opened.files, PROBE_OUTPUTS: npy_bytes(opened.probes[1] + np.linspace(0, 0.01, 16)[:, None])}
    write_bundle(Bundle(opened.manifest, wrong), tmp_path / "bundle")
    with pytest.raises(CheckError, match="probe poses"):
        Lifter.load(tmp_path / "bundle")


def test_a_runner_that_gives_nan_does_not_serve(tiny_bundle, monkeypatch):
    monkeypatch.setattr(fused_cpu.FusedCpuRunner, "run", lambda self, inputs: np.full((len(inputs), 16, 3), np.nan))
    with pytest.raises(CheckError, match="probe poses"):
        Lifter.load(tiny_bundle, "fused-cpu")


@pytest.mark.parametrize(("asked_mm", "fp32_mm"), [(4, 0.2), (0.9, 0.05)])
def test_only_a_looser_budget_carries_over_to_finer_precisions(asked_mm, fp32_mm):
    """The defaults are 1 mm and 0.05 mm."""
    bundle = build(TINY, Options("fp16", ["torchscript"], max_drift_mm=asked_mm))
    budgets_mm = {artifact.precision: artifact.budget_mm for artifact in bundle.manifest.artifacts}
    assert budgets_mm == pytest.approx({"fp16": asked_mm, "fp32": fp32_mm})


def test_a_checkpoint_saved_over_another_is_compiled_anew(tmp_path):
    path = tmp_path / "best.safetensors"
    for seed in (0, 1):
        checkpoint = random_checkpoint(ModelConfig(blocks=1, width=16, heads=2), BODY16, seed)
        path.write_bytes(checkpoint_bytes(checkpoint))
        inputs = np.random.default_rng(0).normal(0, 0.5, (4, 16, 2)).astype(np.float32)
        assert drift_mm(Lifter.load(path, "fused-cpu").run(inputs), checkpoint.network.run(inputs)) < 1


@needs_no_gpu
def test_the_cache_compiles_once_and_never_serves_what_other_code_made(tmp_path):
    environment = os.environ | {"GFDEPLOY_CACHE": str(tmp_path / "cache")}
    assert python(LOAD, TINY, env=environment, cwd=ROOT).split() == ["fused-cpu", "torch"]
    assert python(LOAD, TINY, env=environment, cwd=ROOT).split() == ["fused-cpu"]
    copy = shutil.copytree(graformer_deploy.__path__[0], tmp_path / "graformer_deploy")
    with (copy / "model" / "fold.py").open("a") as source:
        source.write("# another release with the same version number\n")
    assert python(LOAD, TINY, env=environment, cwd=tmp_path).split() == ["fused-cpu", "torch"]


@needs_no_gpu
@pytest.mark.parametrize("compiled_before", [True, False])
def test_an_unserved_processor_gets_onnx_runtime_and_the_reason(tiny_bundle, compiled_before, monkeypatch, caplog):
    def refuse():
        raise UnavailableError("this processor is too old")

    monkeypatch.setattr(fused_cpu, "runnable_instructions", refuse)
    with caplog.at_level(logging.WARNING):
        assert Lifter.load(tiny_bundle if compiled_before else TINY).backend == "onnxruntime"
    assert [text for text in caplog.messages if text.startswith("Not ")] == ["Not fused-cpu: this processor is too old"]
    with pytest.raises(UnavailableError, match="too old"):
        Lifter.load(tiny_bundle if compiled_before else TINY, "fused-cpu")
