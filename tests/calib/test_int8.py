"""INT8 plans: their parts, the search, and the bundles made from them."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from graformer_calib import search_plans
from graformer_calib.data import calibration_inputs
from graformer_calib.ranges import METHODS, Histogram, clip_limit
from graformer_calib.rounding import Moments, refit
from graformer_calib.smoothquant import smooth
from helpers import drift_mm, random_checkpoint, shared

from graformer_deploy import CheckError, InputError, Lifter, compile
from graformer_deploy.bundle.config import ModelConfig
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.export.int8 import DynamicQuantiser, StaticQuantiser
from graformer_deploy.export.writers import Simulations
from graformer_deploy.formats.pose_files import read_poses
from graformer_deploy.model.checkpoint import checkpoint_bytes
from graformer_deploy.model.fold import fold
from graformer_deploy.model.folded import Gemm
from graformer_deploy.model.load import load_model
from graformer_deploy.pose.examples import make_examples
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.geometry import Normalisation
from graformer_deploy.pose.metrics import joint_errors_mm
from graformer_deploy.pose.people import People
from graformer_deploy.pose.skeleton import BODY16, parse_skeleton
from graformer_deploy.pose.synthetic.bodies import generate_bodies
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs, synthetic_poses
from graformer_deploy.pose.synthetic.slices import sample_slices

POSES = synthetic_poses(BODY16, 600, seed=7)
TINY = random_checkpoint(ModelConfig(blocks=1, width=32, heads=2), BODY16)
FRONTEND = Frontend.of(BODY16, TINY.normalisation)
LOOSE_MM = 100.0  # every layer of the tiny model fits this
# The search's margin was set from the first of these. The second had no part in that, nor in calibration.
MARGIN_CLIPS = ["desk", "waist_up", "squat", "outdoor_sport", "lab_camera2"]
INDEPENDENT_CLIPS = ["run", "run_movenet", "axel", "golf", "pushup", "pushup_from_above"]


@pytest.fixture(scope="module")
def body_bundle(compiled):
    return compiled("body-int8", "body", "--precision", "int8", "--target", "fused-cpu")


@pytest.fixture(scope="module")
def tiny_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("int8") / "tiny.safetensors"
    path.write_bytes(checkpoint_bytes(TINY))
    return path


@pytest.fixture(scope="module")
def tiny_bundle(tiny_path):
    return compile(tiny_path, "int8", out=tiny_path.parent / "tiny", targets=["onnx"], max_drift_mm=LOOSE_MM)


@pytest.fixture(scope="module")
def tiny_plans():
    return search_plans(fold(TINY.network), FRONTEND, None, LOOSE_MM)


@pytest.mark.xdist_group("body-int8")
def test_most_of_body_is_int8_and_nearly_all_in_the_cpu_kernel(body_bundle):
    manifest = read_bundle(body_bundle).manifest
    assert manifest.int8.int8_share >= 0.6
    assert manifest.int8_fused_cpu.int8_share >= 0.95


@pytest.mark.parametrize("backend", ["onnxruntime", "fused-cpu"])
@pytest.mark.parametrize("clips", [MARGIN_CLIPS, INDEPENDENT_CLIPS], ids=["margin", "independent"])
@pytest.mark.xdist_group("body-int8")
def test_the_default_budget_holds_for_real_people(body_bundle, backend, clips):
    lifter, network = Lifter.load(body_bundle, backend), load_model("body").network
    assert lifter.precision == "int8"
    drifts_mm = {}
    for name in clips:
        people = read_poses(shared(f"data/clips/{name}.npz"), BODY16)
        inputs = make_examples(people[:: max(1, len(people) // 100)], lifter.frontend, as_lifted=True).inputs
        drifts_mm[name] = drift_mm(lifter.run(inputs), network.run(inputs))
    assert all(0.2 < drift <= 3 for drift in drifts_mm.values()), drifts_mm


def test_the_graphs_agree_with_the_search(tiny_bundle, tiny_plans):
    inputs = synthetic_inputs(FRONTEND, 500, seed=9)
    expected, simulated = TINY.network.run(inputs), tiny_plans.static.int8.run(inputs)
    bundle, on_cpu = read_bundle(tiny_bundle), Lifter.load(tiny_bundle, "onnxruntime")
    assert on_cpu.precision == "int8"
    # One tie rounded the other way sends a pose down another path, so most poses agree and all agree on average.
    assert np.median(np.abs(on_cpu.run(inputs) - simulated).max(axis=(1, 2))) < 1e-5
    (for_tensorrt,) = (artifact for artifact in bundle.manifest.artifacts if artifact.file == "model.int8.onnx")
    for poses in (on_cpu.run(inputs), Simulations(inputs).of(bundle, for_tensorrt)):
        assert drift_mm(poses, expected) == pytest.approx(drift_mm(simulated, expected), rel=0.05)


def test_qdq_is_in_the_form_tensorrt_fuses(tiny_bundle):
    model = onnx.load(tiny_bundle / "model.int8.onnx")
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    made_by = {node.output[0]: node for node in model.graph.node}
    gemms = [node for node in model.graph.node if node.op_type == "Gemm" and node.input[1] in made_by]
    assert len(gemms) == 6
    for node in gemms:
        activations, weights = made_by[node.input[0]], made_by[node.input[1]]
        assert made_by[activations.input[0]].op_type == "QuantizeLinear"
        assert (constants[activations.input[1]].shape, constants[activations.input[2]]) == ((), 0)
        integers, scales, zeros = (constants[name] for name in weights.input)
        assert (integers.dtype, scales.dtype, scales.shape) == (np.int8, np.float32, integers.shape[1:])
        assert weights.attribute[0].i == 1
        assert not zeros.any()
    kinds = [node.op_type for node in onnx.load(tiny_bundle / "model.int8.cpu.onnx").graph.node]
    assert kinds.count("MatMulIntegerToFloat") == 6


def test_weights_are_whole_multiples_of_their_scales(tiny_plans):
    int8 = tiny_plans.dynamic.int8
    assert len(int8.weight_scales) == 6
    for name, scales in int8.weight_scales.items():
        steps = int8.model.gemms()[name].weight.numpy() / scales
        np.testing.assert_allclose(steps, steps.round(), rtol=0, atol=1e-4)
        assert np.abs(steps).round().max() == 127


def test_a_tight_budget_holds_for_each_kind_of_fresh_people(tiny_plans):
    """Whole people, which is all that the user gives here, must not make the plan forget the others."""
    budget_mm = 0.8 * tiny_plans.dynamic.plan.mean_drift_mm
    plans = search_plans(fold(TINY.network), FRONTEND, POSES, budget_mm, "percentile")
    fresh = sample_slices(FRONTEND, 2000, seed=9)
    expected = TINY.network.run(fresh.inputs)
    for planned in (plans.static, plans.dynamic):
        precisions = {layer.name: layer.precision for layer in planned.plan.layers}
        assert set(precisions.values()) == {"fp16", "int8"}
        assert {"waist-up", "yours, as given", "yours, waist-up"} <= set(planned.plan.drift_by_kind_mm)
        _, worst_mm = fresh.worst(joint_errors_mm(planned.int8.run(fresh.inputs), expected))
        assert worst_mm <= budget_mm


def test_a_budget_that_only_a_kinds_mean_would_meet_is_not_enough(tiny_plans):
    """One video may show only the harder people of a kind: here, the half that drift most."""
    budget_mm = 1.02 * tiny_plans.static.plan.mean_drift_mm
    plans = search_plans(fold(TINY.network), FRONTEND, None, budget_mm, dynamic=False)
    fresh = sample_slices(FRONTEND, 2000, seed=9)
    drifts_mm = joint_errors_mm(plans.static.int8.run(fresh.inputs), TINY.network.run(fresh.inputs)).mean(axis=1)
    for kind, of_kind_mm in fresh.by_slice(drifts_mm).items():
        assert of_kind_mm[of_kind_mm > np.median(of_kind_mm)].mean() <= budget_mm, kind


@pytest.mark.parametrize("ablation", ["T", "C"])
def test_a_users_own_skeleton_and_other_blocks(ablation):
    skeleton = parse_skeleton("0-1,1-2,0-3,3-4")
    checkpoint = random_checkpoint(ModelConfig(blocks=1, width=16, heads=2, ablation=ablation), skeleton)
    frontend = Frontend.of(skeleton, checkpoint.normalisation)
    plans = search_plans(fold(checkpoint.network), frontend, synthetic_poses(skeleton, 100), LOOSE_MM)
    fresh = sample_slices(frontend, 1000, seed=9)
    for planned in (plans.static, plans.dynamic):
        _, worst_mm = fresh.worst(joint_errors_mm(planned.int8.run(fresh.inputs), checkpoint.network.run(fresh.inputs)))
        assert worst_mm == pytest.approx(planned.plan.mean_drift_mm, rel=0.3)


def test_dynamic_quantisation_serves_where_no_static_range_does(tiny_plans, tiny_path, tmp_path, monkeypatch):
    budget_mm = 2 * tiny_plans.dynamic.plan.mean_drift_mm
    monkeypatch.setitem(METHODS, "far too narrow", lambda histogram: histogram.largest / 1000)
    options = {"max_drift_mm": budget_mm, "ranges": "far too narrow"}
    bundle = compile(tiny_path, "int8", out=tmp_path / "bundle", targets=["fused-cpu"], **options)
    manifest = read_bundle(bundle).manifest
    assert manifest.int8 is None
    assert "only fused-cpu runs INT8" in manifest.int8_fused_cpu.warnings[0]
    assert Lifter.load(bundle, "fused-cpu").precision == "int8"
    assert Lifter.load(bundle, "onnxruntime").precision == "fp32"


def test_an_impossible_budget_writes_nothing(tiny_path, tmp_path):
    with pytest.raises(CheckError, match="no layer can be INT8"):
        compile(tiny_path, "int8", max_drift_mm=0.001, out=tmp_path / "bundle")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (POSES.keypoints_px[:0], "no people"),
        (POSES.keypoints_px[[0] * 100], "constant"),
        (POSES.keypoints_px * 0 + 500, "finite, distinct"),
        (POSES.keypoints_px * np.nan, "no people"),
        (POSES.keypoints_px[:5], "only 5"),
    ],
)
def test_unusable_calibration_data(pixels, cause, tiny_path, tmp_path):
    np.save(tmp_path / "poses.npy", pixels)
    with pytest.raises(InputError, match=cause):
        compile(tiny_path, "int8", calib=tmp_path / "poses.npy", out=tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


def test_warnings_and_the_held_out_split():
    good = calibration_inputs(FRONTEND, POSES)
    assert good.warnings == []
    assert not {pose.tobytes() for pose in good.fit} & {pose.tobytes() for pose in good.held_out.inputs}
    assert "only 40" in calibration_inputs(FRONTEND, POSES[:40]).warnings[0]
    scrambled = replace(POSES, keypoints_px=POSES.keypoints_px[:, np.random.default_rng(0).permutation(16)])
    assert "unlike" in calibration_inputs(FRONTEND, scrambled).warnings[0]


def test_a_whole_image_model_is_calibrated_as_trained_and_as_lifted():
    frontend = Frontend.of(BODY16, Normalisation("image", 0.2))
    assert {"yours, as given", "yours, whole-image"} <= set(calibration_inputs(frontend, POSES).held_out.slices)
    distant = replace(POSES, keypoints_px=POSES.keypoints_px / 4)
    assert "times the size" in calibration_inputs(frontend, distant).warnings[0]
    with pytest.raises(InputError, match="far outside its image"):
        calibration_inputs(frontend, replace(POSES, keypoints_px=POSES.keypoints_px + 20_000))
    one_handed = POSES.keypoints_px.copy()
    one_handed[:, BODY16.joint_names.index("left_wrist")] = np.nan
    kinds = calibration_inputs(frontend, replace(POSES, keypoints_px=one_handed)).held_out.slices
    assert "yours, as given" in kinds
    assert "yours, whole-image" not in kinds  # the model was trained on nobody with a gap


def test_motion_alone_is_filmed():
    motion = People("walk.bvh", positions_m=generate_bodies(600, np.random.default_rng(0)))
    data = calibration_inputs(FRONTEND, motion)
    assert data.warnings == []
    assert np.count_nonzero(data.held_out.slices == "yours, as given") == 200


def test_the_two_arithmetics():
    x = torch.tensor([[254.0, -3.0, 5.2], [0.0, 0.0, 0.0], [-1.27, 0.014, 1.0]])
    by_row = [[254, -4, 6], [0, 0, 0], [-1.27, 0.01, 1]]
    np.testing.assert_allclose(DynamicQuantiser()("layers.1.up", x), by_row, rtol=1e-6)
    assert DynamicQuantiser()("layers.1.down", torch.tensor([[255.0, 3.2, 0.0]])).tolist() == [[255, 3, 0]]
    assert StaticQuantiser({"up": 0.5})("up", x).tolist() == [[63.5, -3, 5], [0, 0, 0], [-1.5, 0, 1]]


@pytest.mark.parametrize(
    "variant", [{}, {"ablation": "AM", "order": 3}, {"convolution": "semantic"}, {"laplacian": "symmetric"}]
)
def test_smoothquant_leaves_the_function_as_it_was(variant):
    model = fold(random_checkpoint(ModelConfig(blocks=2, width=16, heads=2, **variant), BODY16).network)
    inputs = synthetic_inputs(FRONTEND, 64)
    smoothed = smooth(model, inputs[:32], 0.9)
    assert not torch.equal(smoothed.layers[0].norm.gain, model.layers[0].norm.gain)
    np.testing.assert_allclose(smoothed.run(inputs), model.run(inputs), rtol=0, atol=1e-4)
    first_terms = [net.layers[-1].second.mix.basis.view(16, -1, 16)[:, 0] for net in (model, smoothed)]
    assert torch.equal(*first_terms)


def test_ranges():
    histogram, generator = Histogram(), torch.Generator().manual_seed(0)
    for deviation in (0, 0.1, 1, 1, 1, 1):
        histogram.add(deviation * torch.randn(500_000, generator=generator))
    histogram.add(torch.tensor([20.0]))
    assert histogram.counts.sum() == 2_500_001
    limits = {method: clip_limit(histogram, method) for method in METHODS}
    assert limits.pop("minmax") == 20
    assert all(3 < limit < 10 for limit in limits.values()), limits


def refitted_error(exact, rounded, weight):
    gemm = Gemm(weight, torch.zeros(weight.shape[1]))
    moments = Moments(gemm)
    for exact_rows, rounded_rows in zip(exact.split(500), rounded.split(500), strict=True):
        moments.add(exact_rows, rounded_rows)
    refit(gemm, moments)
    return (gemm(rounded) - exact @ weight).norm()


def test_compensated_rounding_beats_nearest():
    torch.manual_seed(0)
    x = torch.randn(2000, 8) @ torch.randn(8, 48) + 0.1 * torch.randn(2000, 48) + 3
    weight = torch.randn(48, 32)
    scales = weight.abs().amax(dim=0) / 127
    nearest = (weight / scales).round() * scales
    assert refitted_error(x, x, weight) < 0.5 * (x @ (nearest - weight)).norm()


def test_refitting_makes_up_for_clipped_inputs():
    torch.manual_seed(0)
    x, weight = torch.randn(2000, 4) @ torch.randn(4, 48), torch.randn(48, 32)
    clipped = x.clamp(max=2)
    assert refitted_error(x, clipped, weight) < 0.4 * ((x - clipped) @ weight).norm()
