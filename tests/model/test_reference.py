"""Against the outputs of the authors' implementation."""

import numpy as np
import pytest
from helpers import DATA, HAND_OPTIONS, SMALL, drift_mm, need, shared

from graformer_deploy import Lifter
from graformer_deploy.bundle.config import PRESETS
from graformer_deploy.compiler import Options, build
from graformer_deploy.formats.pose_files import read_poses
from graformer_deploy.model.fold import fold
from graformer_deploy.model.load import load_model
from graformer_deploy.model.network import GraFormer
from graformer_deploy.pose.metrics import root_relative
from graformer_deploy.pose.skeleton import BODY16, HAND21
from graformer_deploy.reports.check import check
from graformer_deploy.runtime.runner import runnable_artifacts, start


@pytest.fixture(params=["small_random", "hand_random", "large_random", "base_trained"])
def reference(request):
    name = f"{request.param}.pth.tar"
    path = DATA / name if (DATA / name).exists() else shared(f"reference/{name}")
    recorded = np.load(path.with_name(f"{request.param}.npz"))
    return path, recorded["inputs"], recorded["outputs"]


def batches(inputs, outputs):
    for batch in (1, 7, 64, 150):
        rows = np.arange(batch) % len(inputs)
        yield inputs[rows], outputs[rows]


def test_unfolded_and_folded(reference):
    path, inputs, outputs = reference
    network = load_model(path, HAND_OPTIONS).network
    folded = fold(network)
    for x, expected in batches(inputs, outputs):
        np.testing.assert_allclose(network.run(x), expected, rtol=0, atol=1e-5)
        np.testing.assert_allclose(folded.run(x), root_relative(expected), rtol=0, atol=2e-4)


def built(path, targets):
    """Only what runs here, which is the quickest."""
    return build(path, Options("fp32", targets, required=targets, official=HAND_OPTIONS, only_here=True))


def test_every_cpu_backend(reference):
    path, inputs, outputs = reference
    bundle = built(path, ["onnx", "torchscript", "fused-cpu"])
    for backend in ("onnxruntime", "torchscript", "fused-cpu"):
        runner = start(bundle, runnable_artifacts(bundle, backend)[0])
        for x, expected in batches(inputs, outputs):
            np.testing.assert_allclose(runner.run(x), root_relative(expected), rtol=0, atol=2e-4)


def test_tensorrt_builds_an_fp32_engine():
    need("tensorrt_rtx")
    assert len(built(SMALL, ["onnx", "tensorrt"]).files["model.fp32.engine"]) > 100_000


def test_base_trained_through_check():
    bundle = built(shared("reference/base_trained.pth.tar"), ["fused-cpu"])
    people = read_poses(shared("data/body_val.npz"), BODY16)
    checked = check(bundle, people, "fused-cpu")
    assert checked.paper_protocol_mpjpe_mm == pytest.approx(45.2, abs=0.1)
    (result,) = checked.results
    lifter = Lifter(bundle, runnable_artifacts(bundle, "fused-cpu")[0])
    lifted = lifter.lift(people.keypoints_px, people.layout, camera=people.camera, max_misfit=np.inf)
    assert result.mpjpe_mm == pytest.approx(drift_mm(lifted, people.positions_for(BODY16)), abs=0.05)
    assert result.mean_drift_mm < 0.01


@pytest.mark.parametrize(
    ("preset", "skeleton", "count"),
    [("small", BODY16, 117_891), ("base", BODY16, 654_179), ("base", HAND21, 655_104), ("large", BODY16, 1_389_827)],
)
def test_parameter_counts(preset, skeleton, count):
    assert sum(parameter.numel() for parameter in GraFormer(PRESETS[preset], skeleton).parameters()) == count
