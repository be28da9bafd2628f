"""TensorRT engines, by the account of TensorRT-RTX's own builder. No engine is run."""

import logging
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx
import pytest
from helpers import DATA, TINY, drift_mm, need, needs_no_gpu
from msgspec.structs import replace

from benchmarks.engine_plan import accumulator_types, planned_kernels, replay
from graformer_deploy import InputError, Lifter, UnavailableError
from graformer_deploy.bundle.directory import Bundle, read_bundle, write_bundle
from graformer_deploy.cache import open_model
from graformer_deploy.compiler import Options, build
from graformer_deploy.export import tensorrt as engine_writer
from graformer_deploy.export.lift_graph import OUTPUTS, graph_errors_mm
from graformer_deploy.export.repository import export_repository
from graformer_deploy.pose.synthetic.slices import sample_slices
from graformer_deploy.runtime import engine_builder
from graformer_deploy.runtime.onnxruntime import OnnxRunner
from graformer_deploy.system.builtin import BUILTIN_MODELS

pytestmark = needs_no_gpu  # with one, standard TensorRT may be the builder, and the engines themselves are run
each_model = pytest.mark.parametrize(
    "model", [pytest.param(name, marks=pytest.mark.xdist_group(f"{name}-int8")) for name in BUILTIN_MODELS]
)
on_a_desktop_gpu = pytest.mark.parametrize("gpu", ["rtx4090"], indirect=True)
BUDGETS_MM = {"fp16": 1, "int8": 3}
FORMAT2 = DATA / "format2" / "bundle"


@pytest.fixture(autouse=True)
def builder():
    need("tensorrt_rtx")


@pytest.fixture(scope="module")
def planned(compiled):
    """A built-in model's INT8 bundle, one of its graphs, and that graph's kernels."""
    plans = {}

    def plan(model, file):
        target = "fused-cpu" if model == "body" else "onnx"  # test_int8.py shares body's
        bundle = read_bundle(compiled(f"{model}-int8", model, "--precision", "int8", "--target", target))
        if (model, file) not in plans:
            plans[model, file] = planned_kernels(bundle.files[file], min_batch=0 if file.startswith("lift") else 1)
        return bundle, bundle.files[file], plans[model, file]

    return plan


@each_model
@pytest.mark.parametrize("precision", BUDGETS_MM)
def test_the_networks_plan_replays_inside_the_budget(planned, model, precision):
    bundle, graph, kernels = planned(model, f"model.{precision}.onnx")
    people = sample_slices(bundle.frontend, 512, seed=20)
    (poses,) = replay(graph, accumulator_types(graph, kernels)).run(None, {"keypoints": people.inputs})
    assert np.isfinite(poses).all()
    expected = OnnxRunner(bundle.files["model.fp32.onnx"]).run(people.inputs)
    for kind in set(people.slices):
        assert drift_mm(poses[people.slices == kind], expected[people.slices == kind]) <= BUDGETS_MM[precision], kind


@each_model
@pytest.mark.parametrize("precision", BUDGETS_MM)
def test_the_lift_graphs_plan_replays_inside_the_budget(planned, model, precision):
    bundle, graph, kernels = planned(model, f"lift.{precision}.onnx")
    (artifact,) = (each for each in bundle.manifest.lift_artifacts if each.file == f"lift.{precision}.onnx")
    session = replay(graph, accumulator_types(graph, kernels))
    errors_mm = graph_errors_mm(bundle, artifact, lambda inputs: session.run(OUTPUTS, inputs))
    assert errors_mm.mean() <= BUDGETS_MM[precision]
    outside_the_blocks = [kernel for kernel in kernels if not any("layers" in node for node in kernel.nodes)]
    assert len(outside_the_blocks) > 8
    assert not any("Half" in kernel.output_types for kernel in outside_the_blocks)


@each_model
@pytest.mark.parametrize(("file", "prefix"), [("model.int8.onnx", ""), ("lift.int8.onnx", "network/")])
def test_the_planned_gemms_are_int8_and_write_fp32(planned, model, file, prefix):
    bundle, graph, kernels = planned(model, file)
    names = bundle.manifest.int8.tensorrt_layers
    assert names
    assert accumulator_types(graph, kernels) == {prefix + name: "Float" for name in names}


@each_model
def test_launches(planned, model):
    fp16, int8, lift = (len(planned(model, f"{name}.onnx")[2]) for name in ("model.fp16", "model.int8", "lift.fp16"))
    assert int8 <= fp16 + 10
    assert lift <= fp16 + 11
    if model == "body":
        assert fp16 <= 85


def test_format_2s_way_of_quantising_fails_these_checks():
    """Its FP16 scales had the builder write every INT8 GEMM's accumulators as FP16."""
    stored = read_bundle(FORMAT2).files["model.int8.onnx"]
    assert set(accumulator_types(stored, planned_kernels(stored)).values()) == {"Half"}


@pytest.mark.parametrize(("accumulator", "expected"), [("Float", 5 * 127 * 127 / 4 + 1), ("Half", np.inf)])
def test_a_replay_overflows_where_the_accumulators_would(accumulator, expected):
    """Five products of 127 by 127 pass FP16's 65,504, although the scaled result is far inside it."""
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 19]>
        one_gemm (float[1, 5] x) => (float[1, 1] y)
        <float scale = {0.5}, int8 zero = {0}, int8[5, 1] weight = {127, 127, 127, 127, 127}, float[1] bias = {1}> {
            integers = QuantizeLinear(x, scale, zero)
            activations = DequantizeLinear(integers, scale, zero)
            weights = DequantizeLinear(weight, scale, zero)
            y = Gemm(activations, weights, bias)
        }""")
    model.graph.node[-1].name = "gemm"
    (result,) = replay(model.SerializeToString(), {"gemm": accumulator}).run(None, {"x": np.full((1, 5), 63.5, "f4")})
    assert result == expected


def offered_to_tensorrt(path):
    """The file that loading would build an engine from."""
    return open_model(path, "tensorrt", lambda bundle, artifact: artifact.file)


@pytest.mark.parametrize("path", [DATA / "format1" / "bundle", FORMAT2])
@on_a_desktop_gpu
def test_a_stored_int8_graph_gives_way_to_fp16(gpu, path, caplog):
    assert offered_to_tensorrt(path) == "model.fp16.onnx"
    (warning,) = caplog.messages
    assert warning.startswith("Running FP16, since the INT8 of a format")
    assert "gfdeploy compile OLD_BUNDLE --precision int8" in warning


def test_format_2s_int8_still_serves_on_the_cpu(caplog):
    assert Lifter.load(FORMAT2, "onnxruntime").precision == "int8"
    assert "Running" not in caplog.text


def format_2_with_lift_engines(*precisions):
    """Each graph stands in for the engine that standard TensorRT would have built from it."""
    stored = read_bundle(FORMAT2)
    graphs = {artifact.file: artifact for artifact in stored.manifest.lift_artifacts}
    built = {"target": "tensorrt", "built_for": "TensorRT 10.3.0 on Orin, Linux aarch64"}
    engines = [replace(graphs[f"lift.{precision}.onnx"], **built) for precision in precisions]
    return Bundle(replace(stored.manifest, lift_artifacts=engines), stored.files)


def test_a_stored_int8_engine_never_reaches_a_model_repository(tmp_path, caplog):
    with pytest.raises(InputError, match=r"overflows in TensorRT.*gfdeploy compile OLD_BUNDLE"):
        export_repository(format_2_with_lift_engines("int8"), tmp_path, "a", "tensorrt")
    assert not list(tmp_path.iterdir())
    bundle = format_2_with_lift_engines("int8", "fp16")
    model = export_repository(bundle, tmp_path, "a", "tensorrt")
    assert (model / "1" / "model.plan").read_bytes() == bundle.files["lift.fp16.onnx"]
    assert "Serving FP16, since the INT8 of a format 2 bundle overflows" in caplog.text


@pytest.fixture(scope="module")
def without_int8_engine():
    """An INT8 bundle whose INT8 engine the builder refused."""

    def build_engine(graph, max_batch, min_batch):
        if b"QuantizeLinear" in graph:
            raise UnavailableError("no INT8 tactic")
        return engine_builder.build_engine(graph, max_batch, min_batch)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine_writer, "build_engine", build_engine)
        return build(TINY, Options("int8", ["onnx", "tensorrt"], ["onnx"], max_drift_mm=100))


@pytest.mark.xdist_group("without-int8-engine")
def test_compile_keeps_fp16_when_the_int8_engine_fails(without_int8_engine):
    manifest = without_int8_engine.manifest
    assert manifest.skipped["tensorrt int8"] == "no INT8 tactic"
    engines = {"model.fp16.engine", "lift.fp16.engine"}
    assert {name for name in without_int8_engine.files if name.endswith(".engine")} == engines
    assert {each.file for each in manifest.artifacts + manifest.lift_artifacts if each.target == "tensorrt"} == engines


@pytest.mark.xdist_group("without-int8-engine")
@on_a_desktop_gpu
def test_loading_says_why_there_is_no_int8_engine(gpu, without_int8_engine, tmp_path, caplog):
    write_bundle(without_int8_engine, tmp_path / "bundle")
    assert offered_to_tensorrt(tmp_path / "bundle") == "model.fp16.engine"
    assert caplog.messages == ["Running FP16, since no INT8 tactic."]


def test_loading_tries_the_next_precision_before_the_next_backend(tmp_path, caplog):
    stored = read_bundle(FORMAT2)
    strict = [
        replace(each, probe_limit_mm=0) if each.precision == "int8" else each for each in stored.manifest.artifacts
    ]
    manifest = replace(stored.manifest, artifacts=strict, backend_order=["onnxruntime", "fused-cpu"])
    write_bundle(Bundle(manifest, stored.files), tmp_path / "bundle")
    with caplog.at_level(logging.WARNING):
        lifter = Lifter.load(tmp_path / "bundle")
    assert (lifter.backend, lifter.precision) == ("onnxruntime", "fp32")
    assert "Running FP32, since onnxruntime int8 drifts" in caplog.text


@pytest.mark.parametrize(
    ("version", "system", "machine", "expected"),
    [
        ("10.3.0", "Linux", "aarch64", "TensorRT 10.3.0 on Orin (sm_87, 8 multiprocessors), Linux aarch64"),
        ("10.13.3.9.post1", "Windows", "AMD64", "TensorRT 10.13.3 on Orin (sm_87, 8 multiprocessors), Windows x86_64"),
    ],
)
def test_an_engines_identity(monkeypatch, version, system, machine, expected):
    monkeypatch.setattr(engine_builder, "platform", SimpleNamespace(system=lambda: system, machine=lambda: machine))
    assert engine_builder.engine_identity(version, SimpleNamespace(name="Orin", arch=87, multiprocessors=8)) == expected


@on_a_desktop_gpu
def test_torch_tensorrts_alias_is_not_taken_for_standard_tensorrt(gpu, monkeypatch):
    alias = ModuleType("tensorrt")
    alias.__package__ = "tensorrt_rtx"
    monkeypatch.setitem(sys.modules, "tensorrt", alias)
    assert engine_builder.load_tensorrt().version.startswith("TensorRT-RTX 1.")
