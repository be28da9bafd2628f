from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from graformer_calib import calibrate
from graformer_calib.data import calibration_inputs
from graformer_calib.quantised import Quantised
from graformer_calib.ranges import METHODS, Histogram, clip_limit
from graformer_calib.rounding import as_scale, refit
from graformer_calib.smoothing import smooth
from helpers import SMALL, drift_mm, error_of, need, report, shared

from graformer_deploy import InputError, Lifter, compile
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.model.fold import fold
from graformer_deploy.model.folded import Product
from graformer_deploy.model.load import load_model
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.skeleton import BODY16
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs, synthetic_poses
from graformer_deploy.reports.check import Outputs

POSES = synthetic_poses(BODY16, 600, seed=7)


@pytest.fixture(scope="module")
def small_bundle(compiled):
    return compiled("int8", "body-small", "--precision", "int8", "--target", "torchscript")


@pytest.mark.parametrize(("name", "budget_mm", "share"), [("body", 3, 0.9), ("base_trained", 2, 0.8)])
def test_budget_and_share_on_real_poses(name, budget_mm, share, tmp_path):
    need("tensorrt_rtx")
    validation = dict(np.load(shared("data/body_val.npz")))
    np.savez(
        tmp_path / "val.npz", **validation | {key: validation[key][::4] for key in ("keypoints_px", "positions_m")}
    )
    model = name if name == "body" else shared("reference/base_trained.pth.tar")
    bundle = compile(model, "int8", out=tmp_path / "bundle", targets=["tensorrt"], max_drift_mm=budget_mm)
    plan = read_bundle(bundle).manifest.int8
    assert min(plan.int8_share, len(plan.int8_layers) / len(plan.layers)) >= share
    assert (bundle / "model.int8.engine").stat().st_size > 100_000
    results = [
        r for r in report("check", bundle, "--data", tmp_path / "val.npz")["results"] if r["precision"] == "int8"
    ]
    assert len(results) == 2
    for result in results:
        assert 0.5 < result["mean_drift_mm"] <= budget_mm
        assert result["mpjpe_delta_mm"] <= 0.3


def test_the_graphs_agree_with_the_search(small_bundle):
    bundle, checkpoint = read_bundle(small_bundle), load_model("body-small")
    adjusted, plan, held_out = calibrate(fold(checkpoint.network), bundle.frontend, None, 3.0)
    scales = {layer.name: layer.input_scale for layer in plan.int8_layers}
    simulated = Quantised(adjusted, scales, dict.fromkeys(scales)).run(held_out)
    expected, on_cpu = checkpoint.network.run(held_out), Lifter.load(small_bundle, "onnxruntime")
    assert on_cpu.precision == "int8"
    # One tie rounded the other way sends a pose down another path, so most poses agree and all agree on average.
    assert np.median(np.abs(on_cpu.run(held_out) - simulated).max(axis=(1, 2))) < 1e-5
    (for_tensorrt,) = (artifact for artifact in bundle.manifest.artifacts if artifact.file == "model.int8.onnx")
    for poses in (on_cpu.run(held_out), Outputs(bundle, held_out).simulated(for_tensorrt)):
        assert drift_mm(poses, expected) == pytest.approx(drift_mm(simulated, expected), rel=0.05)


def test_qdq_is_in_the_form_tensorrt_fuses(small_bundle):
    model, plan = onnx.load(small_bundle / "model.int8.onnx"), read_bundle(small_bundle).manifest.int8
    onnx.checker.check_model(model, full_check=True)
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    made_by = {node.output[0]: node for node in model.graph.node}
    products = [node for node in model.graph.node if node.op_type == "Gemm" and node.input[1] in made_by]
    assert len(products) == len(plan.int8_layers)
    for node in products:
        activations, weights = made_by[node.input[0]], made_by[node.input[1]]
        assert made_by[activations.input[0]].op_type == "QuantizeLinear"
        assert (constants[activations.input[1]].shape, constants[activations.input[2]]) == ((), 0)
        integers, scales, zeros = (constants[name] for name in weights.input)
        assert (integers.dtype, scales.dtype, scales.shape) == (np.int8, np.float16, integers.shape[1:])
        assert weights.attribute[0].i == 1
        assert not zeros.any()
    kinds = [node.op_type for node in onnx.load(small_bundle / "model.int8.cpu.onnx").graph.node]
    assert kinds.count("MatMulIntegerToFloat") == len(plan.int8_layers)


def test_a_tighter_budget_keeps_the_most_sensitive_layers(lifter):
    checkpoint = load_model("body-small")
    _, plan, _ = calibrate(fold(checkpoint.network), lifter.frontend, POSES, 1.2, "percentile")
    ranked = [layer.precision for layer in sorted(plan.layers, key=lambda layer: -layer.sensitivity_mm)]
    assert ranked == sorted(ranked)
    assert set(ranked) == {"fp16", "int8"}
    assert plan.mean_drift_mm <= 1.2


def test_an_impossible_budget_writes_nothing(tmp_path):
    arguments = "compile", "body-small", "--precision", "int8", "--max-drift-mm", 0.05
    assert "no layer can be INT8" in error_of(*arguments, status=1, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (POSES.keypoints_px[:0], "no people"),
        (POSES.keypoints_px[[0] * 100], "constant"),
        (POSES.keypoints_px * 0 + 5, "finite, distinct"),
        (POSES.keypoints_px * np.nan, "finite, distinct"),
        (POSES.keypoints_px[:5], "only 5"),
    ],
)
def test_unusable_calibration_data(pixels, cause, tmp_path):
    np.save(tmp_path / "poses.npy", pixels)
    with pytest.raises(InputError, match=cause):
        compile("body-small", "int8", calib=tmp_path / "poses.npy", out=tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


def test_warnings_and_the_held_out_split(lifter):
    good = calibration_inputs(lifter.frontend, POSES)
    assert good.warnings == []
    assert not {pose.tobytes() for pose in good.fit} & {pose.tobytes() for pose in good.held_out}
    assert "only 40" in calibration_inputs(lifter.frontend, POSES[:40]).warnings[0]
    scrambled = replace(POSES, keypoints_px=POSES.keypoints_px[:, np.random.default_rng(0).permutation(16)])
    assert "unlike" in calibration_inputs(lifter.frontend, scrambled).warnings[0]


def test_smoothing_leaves_the_function_as_it_was():
    checkpoint = load_model(SMALL)
    model, x = fold(checkpoint.network), synthetic_inputs(Frontend.of(BODY16, checkpoint.normalisation), 64)
    smoothed = smooth(model, x[:32])
    assert not torch.equal(smoothed.layers[0].norm.gain, model.layers[0].norm.gain)
    np.testing.assert_allclose(smoothed.run(x), model.run(x), rtol=0, atol=1e-4)


def test_ranges():
    histogram, generator = Histogram(), torch.Generator().manual_seed(0)
    for deviation in (0, 0.1, 1, 1, 1, 1):
        histogram.add(deviation * torch.randn(500_000, generator=generator))
    histogram.add(torch.tensor([20.0]))
    assert histogram.counts.sum() == 2_500_001
    limits = {method: clip_limit(histogram, method) for method in METHODS}
    assert limits.pop("minmax") == 20
    assert all(3 < limit < 10 for limit in limits.values()), limits


def test_compensated_rounding_beats_nearest():
    torch.manual_seed(0)
    x, weight = torch.randn(2000, 8) @ torch.randn(8, 48) + 0.1 * torch.randn(2000, 48), torch.randn(48, 32)
    scales, product = as_scale(weight.abs().amax(dim=0)), Product(weight, torch.zeros(32))
    refit(product, x, x @ weight)
    assert (product(x) - x @ weight).norm() < 0.5 * (x @ ((weight / scales).round() * scales - weight)).norm()
