"""The lift graphs as they ship, against `Lifter.lift`."""

import json
import os

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import ROOT, python, unavailable
from lift_vectors import vectors

from graformer_deploy import InputError, Lifter, compile
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.pose.frontend import Lifts
from graformer_deploy.pose.lift_probes import graph_inputs, lift_errors_mm

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*")
OLDEST_ONNXRUNTIME = ROOT / ".venv" / "oldest-onnxruntime"
RUN_SAVED_INPUTS = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
poses, valid = session.run(["poses", "valid"], dict(numpy.load("inputs.npz")))
numpy.savez("outputs.npz", poses=poses, valid=valid)
print(onnxruntime.__version__)
"""


@pytest.fixture(params=["body", "hand"])
def case(request):
    """A bundle, the shared vectors' people as its graph takes them, and what `Lifter` makes of them."""
    prefix = "hand_" if request.param == "hand" else ""
    bundle, lifter = (request.getfixturevalue(prefix + name) for name in ("bundle", "lifter"))
    people = vectors(request.param, rational=False)
    inputs = graph_inputs(people.batch, people.frontend)
    expected = lifter.lift_graph_inputs(**inputs, layout=people.layout)
    assert 35 < expected.valid.sum() < 50
    return bundle, inputs, expected


def run_onnx(path, inputs):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(["poses", "valid"], inputs)


def assert_lifted(poses, valid, expected, rows=slice(None)):
    assert np.asarray(valid).tolist() == expected.valid[rows].tolist()
    np.testing.assert_allclose(poses, expected.poses[rows], rtol=0, atol=1e-4)


@pytest.mark.parametrize("rows", [slice(None), slice(0, 1), slice(0, 0)])
def test_onnx(case, rows):
    bundle, inputs, expected = case
    outputs = run_onnx(bundle / "lift.fp32.onnx", {name: array[rows] for name, array in inputs.items()})
    assert_lifted(*outputs, expected, rows)


@pytest.mark.device
@pytest.mark.parametrize("rows", [slice(None), slice(0, 0)])
def test_the_oldest_onnx_runtime(case, rows, tmp_path):
    if not OLDEST_ONNXRUNTIME.is_dir():
        unavailable("needs the oldest ONNX Runtime: make test-device")
    bundle, inputs, expected = case
    np.savez(tmp_path / "inputs.npz", **{name: array[rows] for name, array in inputs.items()})
    environment = os.environ | {"PYTHONPATH": str(OLDEST_ONNXRUNTIME)}
    assert python(RUN_SAVED_INPUTS, bundle / "lift.fp32.onnx", env=environment, cwd=tmp_path).strip() == "1.20.0"
    with np.load(tmp_path / "outputs.npz") as outputs:
        assert_lifted(outputs["poses"], outputs["valid"], expected, rows)


def test_torchscript(case):
    bundle, inputs, expected = case
    module, tensors = torch.jit.load(bundle / "lift.fp32.pt"), [torch.tensor(array) for array in inputs.values()]
    with torch.inference_mode(), torch.jit.optimized_execution(False):
        assert_lifted(*module(*tensors), expected)
        assert_lifted(*module(*(tensor[:0] for tensor in tensors)), expected, slice(0, 0))
        poses, _ = module.to("meta")(*(tensor[:2].to("meta") for tensor in tensors))  # nothing is tied to the CPU
    assert poses.is_meta and poses.shape == expected.poses[:2].shape


def test_the_graph_states_its_interface_and_has_no_branch(case):
    bundle, inputs, expected = case
    model = onnx.load(bundle / "lift.fp32.onnx")
    shapes = {
        value.name: [size.dim_param or size.dim_value for size in value.type.tensor_type.shape.dim]
        for value in [*model.graph.input, *model.graph.output]
    }
    arrays = inputs | {"poses": expected.poses, "valid": expected.valid}
    assert shapes == {name: ["batch", *array.shape[1:]] for name, array in arrays.items()}
    assert not {node.op_type for node in model.graph.node} & {"If", "Loop", "Scan", "NonZero"}
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert set(arrays) < set(metadata) and metadata["layout"] == ("hand21" if "left" in inputs else "coco17")
    assert len(json.loads(metadata["joint_names"])) == expected.poses.shape[1]


def test_compile_verifies_each_lift_artifact(bundle):
    artifacts = {artifact.file: artifact for artifact in read_bundle(bundle).manifest.lift_artifacts}
    assert {"lift.fp32.onnx", "lift.fp16.onnx", "lift.fp32.pt", "lift.fp16.pt", "lift.armv8.bin"} <= set(artifacts)
    assert artifacts["lift.fp32.onnx"].verified and 0 < artifacts["lift.fp32.onnx"].max_drift_mm < 0.1
    assert not artifacts["lift.fp16.onnx"].verified and 0.01 < artifacts["lift.fp16.onnx"].mean_drift_mm < 1


def test_verifying_counts_a_wrong_verdict_as_an_infinite_error():
    poses = np.array([0, np.nan])[:, None, None] * np.ones((2, 4, 3))
    expected = Lifts(poses, None, np.array([True, False]), None, np.array([0.05, 0.5]))
    np.testing.assert_allclose(lift_errors_mm(poses + [0, 0.003, 0.004], expected.valid, expected), [[5] * 4])
    assert np.isinf(lift_errors_mm(poses * np.nan, np.array([False, False]), expected)).any()
    assert np.isinf(lift_errors_mm(np.zeros((2, 4, 3)), expected.valid, expected)).any()


def test_another_layout(tmp_path):
    bundle = compile("body-small", "fp32", out=tmp_path / "bundle", targets=["onnx"], layout="mediapipe33")
    coco = vectors("body").batch.pixels[:1]
    points = np.zeros((1, 33, 3), np.float32)
    points[0, [0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28]] = np.c_[coco[0], np.ones(17)]
    poses, valid = run_onnx(bundle / "lift.fp32.onnx", {"points": points, "camera": np.zeros((1, 9), np.float32)})
    assert valid[0]
    np.testing.assert_allclose(poses, Lifter.load(bundle).lift(coco, "coco17"), atol=1e-4)
    with pytest.raises(InputError, match="cannot feed a body16 model"):
        compile("body-small", "fp32", out=tmp_path / "other", targets=["onnx"], layout="hand21")
