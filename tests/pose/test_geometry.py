"""Pre- and post-processing, on NumPy and as the CPU's machine code. No model is needed."""

from functools import cache

import msgspec
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lift_vectors import CASES, NORMALISATION, assert_same_lifts, vectors

from graformer_deploy import Camera, UnavailableError
from graformer_deploy.bundle.machine_code import MachineCode
from graformer_deploy.kernels.cpu.link import machine_code
from graformer_deploy.kernels.cpu.processors import PROCESSORS
from graformer_deploy.kernels.lift.cpu import lift_module
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.geometry import Normalisation, gather_joints, normalised_view
from graformer_deploy.pose.lift_probes import flat_network
from graformer_deploy.pose.operations import ArrayOperations
from graformer_deploy.pose.prior import likeliest
from graformer_deploy.pose.skeleton import BODY16, BODY20, H36M17, HAND21, parse_skeleton
from graformer_deploy.pose.synthetic.scenes import synthetic_poses
from graformer_deploy.runtime.lift_cpu import MachineFrontend
from graformer_deploy.runtime.machine_code import LoadedCode

BODY = Frontend.of(BODY16, NORMALISATION)
OFFICIAL = Frontend.of(BODY16, Normalisation("image", 0.2))
TWO_CONVENTIONS = Normalisation("person", 1.0, two_conventions=True)
FEET = Frontend.of(BODY20, TWO_CONVENTIONS)
CAMERA = Camera((1000, 1000), 1145)
# A person who faces the camera, in COCO's order: the face, shoulders, elbows, wrists, hips, knees and ankles.
STANDING = np.array(
    [
        [500, 512, 488, 525, 475, 550, 450, 570, 430, 580, 420, 530, 470, 532, 468, 534, 466],
        [320, 310, 310, 318, 318, 370, 370, 440, 440, 500, 500, 510, 510, 610, 610, 700, 700],
    ],
    float,
).T
seeds = st.integers(0, 2**16)


@cache
def compiled_processing(skeleton, instructions, normalisation):
    module, entry_points = lift_module(Frontend.of(skeleton, normalisation))
    code, entries = machine_code(module, PROCESSORS[instructions])
    try:
        loaded = LoadedCode(code, MachineCode(instructions, len(code), entries))
        return MachineFrontend(loaded, entry_points, skeleton.joints)
    except UnavailableError as reason:
        pytest.skip(str(reason))


def processing_of(frontend, form):
    return frontend if form == "numpy" else compiled_processing(frontend.skeleton, form, frontend.normalisation)


def inputs_of(pixels, scores=None, frontend=BODY, camera=CAMERA, **options):
    scores = None if scores is None else scores[None]
    return frontend.view(frontend.batch(pixels[None], "coco17", scores, camera, **options)).inputs[0]


def seen_names(pixels, scores=None):
    batch = BODY.batch(pixels[None], "coco17", None if scores is None else scores[None], CAMERA)
    return set(np.array(BODY16.joint_names)[BODY.lift(batch, flat_network).seen[0]])


def with_points(points, value, pixels=STANDING):
    changed = pixels.copy()
    changed[points] = value
    return changed


@pytest.mark.parametrize("form", ["numpy", "avx2", "sse2"])
@pytest.mark.parametrize("model", ["body", "hand"])
def test_the_shared_vectors(model, form):
    case, usable = vectors(model), ~np.isnan(vectors(model).expected.misfit)

    def network(inputs):
        assert np.abs(inputs).max() < 5
        np.testing.assert_allclose(inputs[usable], case.inputs[usable], atol=2e-5)
        return case.output.copy()

    assert_same_lifts(processing_of(case.frontend, form).lift(case.batch, network, 0.15), case.expected)


@pytest.mark.parametrize("model", ["body", "hand"])
def test_the_vectors_hold_the_truth_that_they_were_made_from(model):
    case = vectors(model)
    assert case.expected.valid.tolist() == [CASES[name.split(": ")[1]][-1] for name in case.names]
    true = synthetic_poses(case.frontend.skeleton, len(case.names), seed=3).positions_m
    true = true - true[:, :1]
    true[case.batch.left, :, 0] *= -1
    valid = case.expected.valid
    np.testing.assert_allclose(case.expected.poses[valid], true[valid], atol=1e-5)
    placed = valid & (case.batch.lens[:, 0] > 0)
    root, within_m = ([0.24, 0.04, 0.8], 1e-4) if model == "hand" else ([1.8, 0.3, 6], 0.15)  # COCO has no spine
    assert np.abs(case.expected.roots[placed] - root).max() < within_m
    assert np.isnan(case.expected.roots[~placed]).all()


@pytest.mark.parametrize(
    ("skeleton", "normalisation"),
    [
        *((skeleton, NORMALISATION) for skeleton in (BODY16, H36M17, HAND21)),
        *((parse_skeleton(edges), NORMALISATION) for edges in ("0-1", "0-1,1-2,0-3,3-4")),
        (BODY16, Normalisation("image", 0.2)),
        (BODY20, TWO_CONVENTIONS),
    ],
)
@settings(max_examples=15)
@given(seed=seeds)
def test_machine_code_equals_numpy_in_every_layout(skeleton, normalisation, seed):
    frontend, rng = Frontend.of(skeleton, normalisation), np.random.default_rng(seed)
    layout = str(rng.choice(list(frontend.layouts)))
    shape = (20, frontend.layouts[layout].shape[1])
    pixels = rng.normal(rng.uniform(200, 800, (20, 1, 2)), 80, (*shape, 2))
    pixels[rng.random(shape) < 0.1] = rng.choice([np.nan, 0, -1, np.inf, 1e30])
    scores = rng.choice([0, 0.05, 0.2, 0.3, 0.9, 1, 1, 1], shape)
    camera = [None, CAMERA, Camera((1000, 1000), 700, (480, 530), (-0.2, 0.05, 0.001, 0.002))][seed % 3]
    min_score = [None, None, 0.1, 0][seed % 4]
    batch = frontend.batch(pixels, layout, scores, camera, rng.choice(["left", "right"], 20), min_score)
    expected = frontend.lift(batch, flat_network, np.inf)
    machine = compiled_processing(skeleton, "avx2", normalisation)
    lifts, extents = machine.lift_and_survey(batch, flat_network, np.inf)
    assert_same_lifts(lifts, expected, within_mm=0.2)
    np.testing.assert_allclose(extents, frontend.survey(batch)[0], atol=0.01)
    np.testing.assert_allclose(machine.locate(batch, expected.poses), expected.roots, atol=0.004)


@pytest.mark.parametrize("form", ["numpy", "avx2"])
@pytest.mark.parametrize("frontend", [BODY, OFFICIAL], ids=["body", "official"])
@given(seed=seeds)
@settings(max_examples=30)
def test_no_numbers_spoil_a_neighbour_or_reach_the_network(form, frontend, seed):
    rng, wild = np.random.default_rng(seed), [np.nan, np.inf, -np.inf, 0, -1, 1e-38, 3e38, -9e5, 9e5, 0.5]
    points, camera = np.tile(np.c_[STANDING, np.ones(17)], (8, 1, 1)), np.tile(CAMERA.vector(), (8, 1))
    for array in (points[1:], camera[1:]):
        spoilt = rng.random(array.shape) < rng.uniform(0, 0.3)
        array[spoilt] = rng.choice(wild, spoilt.sum())

    def network(inputs):
        assert np.abs(inputs).max() < 5
        return flat_network(inputs)

    lifts = processing_of(frontend, form).lift(frontend.graph_batch(points, camera, None, "coco17"), network, 0.15)
    alone = frontend.lift(frontend.batch(STANDING[None], "coco17", None, CAMERA), flat_network)
    np.testing.assert_allclose(lifts.poses[0], alone.poses[0], atol=1e-5)
    assert np.isfinite(lifts.poses[lifts.valid]).all() and np.isnan(lifts.poses[~lifts.valid]).all()


def test_the_input_by_hand():
    chain = Frontend.of(parse_skeleton("0-1,1-2,2-3,3-4,4-5"), Normalisation("person", 2.0, centre=(10, 20)))
    pixels = np.array([[[np.nan, 0], [103, 104], [0, 0], [97, 96], [103, 96], [97, 104]]])
    # The centre is (100, 100) and the radius 5. The root goes to the centre, and joint 2 to its parent.
    expected = np.array([[0, 0], [3, 4], [3, 4], [-3, -4], [3, -4], [-3, 4]]) * 2 / 5 + [10, 20]
    np.testing.assert_allclose(chain.view(chain.batch(pixels)).inputs[0], expected, atol=1e-6)


def test_a_long_gap_takes_the_nearest_joint_towards_the_root():
    chain = parse_skeleton(",".join(f"{joint}-{joint + 1}" for joint in range(11)))
    frontend = Frontend.of(chain, Normalisation("person", 1.0, min_joint_share=0.25))
    pixels = np.full((1, 12, 2), np.nan)
    pixels[0, [0, 1, 11]] = [[100, 110], [150, 120], [130, 190]]
    inputs = frontend.view(frontend.batch(pixels)).inputs[0]
    assert (inputs[2:11] == inputs[1]).all() and len(np.unique(inputs, axis=0)) == 3


@given(seed=seeds, count=st.integers(1, 4))
@settings(max_examples=20)
def test_the_prior_gives_the_conditional_mean(seed, count):
    rng, precision = np.random.default_rng(seed), OFFICIAL.prior[seed % 2]
    values, missing = rng.normal(size=16), rng.permutation(16) < count
    expected = values.copy()
    expected[missing] = np.linalg.solve(
        precision[missing][:, missing], -precision[missing][:, ~missing] @ values[~missing]
    )
    filled = likeliest(values[None], missing[None], precision, ArrayOperations(np, values))
    np.testing.assert_allclose(filled[0], expected, atol=1e-6)


def test_hidden_legs_are_put_below_the_hips_for_a_model_that_knows_only_whole_people():
    whole, cut = (inputs_of(pixels, frontend=OFFICIAL) for pixels in (STANDING, with_points([13, 14, 15, 16], np.nan)))
    assert np.abs(cut - whole).max() < 0.4 * OFFICIAL.normalisation.radius


def test_such_a_model_of_any_other_skeleton_needs_every_joint():
    hand, pixels = Frontend.of(HAND21, Normalisation("image", 0.2)), synthetic_poses(HAND21, 2).keypoints_px.copy()
    pixels[1, 8] = np.nan
    assert hand.view(hand.batch(pixels, side="right")).valid.tolist() == [True, False]


def test_a_detectors_layout_leaves_the_spine_missing_for_a_model_of_two_conventions():
    frontend, spine = Frontend.of(BODY16, TWO_CONVENTIONS), BODY16.joint_names.index("spine")
    from_coco = inputs_of(STANDING, frontend=frontend)
    joints, _ = frontend.joints(STANDING[None], "coco17")
    from_markers = frontend.view(frontend.batch(joints, "body16", None, CAMERA)).inputs[0]
    assert (from_coco[spine] == from_coco[0]).all() and from_markers[spine, 1] < from_markers[0, 1] - 0.3


@pytest.mark.parametrize("form", ["numpy", "avx2"])
@pytest.mark.parametrize(
    ("layout", "sources"),
    [  # the right heel and toe, then the left, by each detector's own documentation
        ("mediapipe33", [30, 32, 29, 31]),
        ("halpe26", [25, 21, 24, 20]),
        ("halpe136", [25, 21, 24, 20]),
        ("body25", [24, 22, 21, 19]),
        ("body25b", [24, 22, 21, 19]),
        ("wholebody133", [22, 20, 19, 17]),
    ],
)
def test_body20_takes_heels_and_toes_from_a_detector_that_has_them(layout, sources, form):
    pixels = np.random.default_rng(0).uniform(300, 700, (1, FEET.table(layout).count, 2))
    np.testing.assert_allclose(FEET.joints(pixels, layout)[0][:, 16:], pixels[:, sources])
    assert processing_of(FEET, form).lift(FEET.batch(pixels, layout), flat_network, np.inf).seen.all()


@pytest.mark.parametrize("form", ["numpy", "avx2"])
@pytest.mark.parametrize(("layout", "points"), [("coco17", 17), ("h36m17", 17), ("trt_pose18", 18), (None, 16)])
def test_body20_lifts_points_that_have_no_feet(layout, points, form):
    def network(inputs):
        np.testing.assert_allclose(inputs[:, 16:], inputs[:, [3, 3, 6, 6]], atol=1e-6)  # at the ankles
        return flat_network(inputs)

    pixels = np.random.default_rng(0).uniform(300, 700, (1, points, 2))
    lifts = processing_of(FEET, form).lift(FEET.batch(pixels, layout), network, np.inf)
    assert np.isfinite(lifts.poses).all()
    assert lifts.seen[0].tolist() == [True] * 16 + [False] * 4


def test_a_missing_point_does_not_drag_a_midpoint():
    joints, has_joint = BODY.joints(with_points([0, 1, 2, 11], 0)[None], "coco17")  # the nose, eyes and left hip
    np.testing.assert_allclose(joints[0, [0, 9]], [[470, 510], [500, 318]])
    assert np.flatnonzero(~has_joint[0]).tolist() == [4]


def test_a_joint_is_seen_only_if_all_that_places_it_was():
    every = set(BODY16.joint_names)
    assert seen_names(with_points([0, 1, 3], 0)) == every
    assert seen_names(with_points([11], 0)) == every - {"left_hip", "pelvis", "spine"}
    assert seen_names(STANDING, np.where(np.arange(17) == 14, 0.29, 0.3)) == every - {"right_knee"}


@pytest.mark.parametrize(
    ("place", "score", "min_score", "is_used"),
    [
        ((534, 700), 0.29, None, True),
        ((534, 700), 0.06, None, True),
        ((534, 700), 0.05, None, False),
        ((534, 700), 0.29, 0.3, False),
        ((534, 700), 0.01, 0.01, True),
        ((534, 700), 0, 0, True),
        ((534, 700), 0.4, 0.5, False),
        ((850, 300), 0.29, None, False),  # no shin reaches there
        ((850, 300), 0.3, None, True),
    ],
)
def test_which_weak_ankles_are_used(place, score, min_score, is_used):
    pixels, scores = with_points([15], place), np.where(np.arange(17) == 15, score, 0.9)
    expected = inputs_of(pixels if is_used else with_points([15], np.nan))
    np.testing.assert_allclose(inputs_of(pixels, scores, min_score=min_score), expected, atol=1e-9)


@pytest.mark.parametrize("shift", [299, 320])
def test_a_weak_point_at_or_beyond_the_frame_is_missing(shift):
    pixels, scores = STANDING + [0, shift], np.where(np.arange(17) == 15, 0.2, 0.9)
    np.testing.assert_allclose(inputs_of(pixels, scores), inputs_of(with_points([15], np.nan, pixels)), atol=1e-9)


@pytest.mark.parametrize(
    ("share", "kept", "is_usable"),
    [(0.25, [1, 2, 5, 6], True), (0.5, [1, 2, 5, 6], False), (0.25, [0, 5], False)],
)
def test_the_model_says_whether_head_and_shoulders_are_enough(share, kept, is_usable):
    frontend = Frontend.of(BODY16, msgspec.structs.replace(NORMALISATION, min_joint_share=share))
    pixels = with_points(np.delete(np.arange(17), kept), np.nan)
    assert frontend.view(frontend.batch(pixels[None], "coco17", None, CAMERA)).valid[0] == is_usable


def test_the_misfit_is_the_error_over_the_size():
    square = Frontend.of(parse_skeleton("0-1,1-2,2-3"), NORMALISATION)
    corners = np.array([[[-1.0, -1], [1, -1], [1, 1], [-1, 1]]])
    # At its best size, a rectangle of 1.1 by 0.9 misses each corner of the square by a tenth of the radius.
    pose = np.dstack([corners * [1.1, 0.9], np.zeros((1, 4))]).astype(np.float32)
    batch = square.batch(500 + 100 * corners, camera=CAMERA)
    lifts = square.lift(batch, lambda _: pose - pose[:, :1])
    np.testing.assert_allclose(lifts.misfit, 0.1, atol=1e-6)
    np.testing.assert_allclose(lifts.roots, [[-1.1, -0.9, 11.45]], atol=1e-5)
    assert not square.lift(batch, lambda _: pose, max_misfit=0.09).valid[0]
    assert not square.lift(batch, lambda _: -pose).valid[0]  # upside down, it fits only behind the camera


def test_training_sees_what_lift_does():
    rng = np.random.default_rng(0)
    rays, present = rng.normal(0.2, 0.1, (50, 17, 2)), rng.random((50, 17)) < 0.8
    lifted = BODY.view(BODY.batch(500 + 1145 * rays, "coco17", present, CAMERA))
    joints, has_joint = gather_joints(*map(torch.tensor, (rays, present, BODY.layouts["coco17"])), torch)
    for ours, theirs in zip(lifted, normalised_view(joints, has_joint, BODY16, NORMALISATION, torch), strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-5)
