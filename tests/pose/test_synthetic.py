"""Generated people of every evaluation slice."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.geometry import Normalisation
from graformer_deploy.pose.people import People
from graformer_deploy.pose.skeleton import BODY16, H36M17, HAND21, parse_skeleton
from graformer_deploy.pose.synthetic import faults, filming
from graformer_deploy.pose.synthetic.bodies import generate_bodies
from graformer_deploy.pose.synthetic.scenes import synthetic_poses
from graformer_deploy.pose.synthetic.slices import Sample, sample_slices

OWN = parse_skeleton("0-1,1-2,0-3,3-4,0-5")
ANY_SKELETON = {"clean", "noisy", "partly-hidden", "cut-off", "close-up"}
ANY_BODY = ANY_SKELETON | {"side-on", "lying", "any-angle", "waist-up"}
BODY = Frontend.of(BODY16, Normalisation("person", 1.0, min_joint_share=0.25))


def inputs_of(slice_name):
    sample = sample_slices(BODY, 1000)
    return sample.inputs[sample.slices == slice_name]


def missing(people):
    return np.isnan(people.keypoints_px).any(axis=2)


@pytest.mark.parametrize(
    ("skeleton", "normalisation", "slices"),
    [
        (BODY16, Normalisation("person", 1.0, min_joint_share=0.25), ANY_BODY | {"head-and-shoulders"}),
        (BODY16, Normalisation("person", 1.0, min_joint_share=0.5), ANY_BODY | {"head-and-shoulders"}),
        (BODY16, Normalisation("person", 1.0, min_joint_share=0.7), ANY_BODY),
        (H36M17, Normalisation("image", 0.2), ANY_BODY | {"whole-image"}),  # it can do without four joints at most
        (HAND21, Normalisation("person", 1.0), ANY_SKELETON | {"side-on"}),
        (OWN, Normalisation("person", 1.0), ANY_SKELETON),
    ],
)
def test_the_slices_that_a_model_accepts_come_in_even_shares(skeleton, normalisation, slices):
    counts = Counter(sample_slices(Frontend.of(skeleton, normalisation), 1000).slices)
    assert set(counts) == slices
    assert min(counts.values()) >= 0.85 * 1000 / len(slices)


@settings(max_examples=40)
@given(
    st.sampled_from([BODY16, H36M17, HAND21, OWN, parse_skeleton("0-1")]),
    st.floats(0.05, 1),
    st.integers(0, 300),
    st.integers(0, 1000),
)
def test_any_count_of_usable_inputs_and_the_same_again(skeleton, share, count, seed):
    frontend = Frontend.of(skeleton, Normalisation("person", 1.0, min_joint_share=share))
    sample = sample_slices(frontend, count, seed)
    assert (sample.inputs.shape, sample.inputs.dtype) == ((count, skeleton.joints, 2), np.float32)
    assert np.isfinite(sample.inputs).all()
    assert (np.ptp(sample.inputs, axis=1).max(axis=1) > 0).all()
    np.testing.assert_array_equal(sample_slices(frontend, count, seed).inputs, sample.inputs)


def test_lying_and_side_on_people_look_it():
    pelvis, thorax, left_shoulder, right_shoulder = 0, 8, 10, 13

    def upright_share(inputs):
        across, down = (inputs[:, thorax] - inputs[:, pelvis]).T
        return np.mean(-down > 2 * np.abs(across))

    def shoulder_width(inputs):
        return np.median(np.abs(inputs[:, left_shoulder, 0] - inputs[:, right_shoulder, 0]))

    assert upright_share(inputs_of("clean")) > 0.7
    assert upright_share(inputs_of("lying")) < 0.25
    assert shoulder_width(inputs_of("side-on")) < 0.3 * shoulder_width(inputs_of("clean"))


def test_cropped_people_lose_the_right_points():
    """COCO's order is the face (0 to 4), shoulders, elbows, wrists, hips (11, 12), knees and ankles."""
    rng = np.random.default_rng(0)
    people = faults.as_coco(synthetic_poses(BODY16, 400), BODY, rng)
    waist_up = missing(faults.waist_up(people, BODY, rng)).mean(axis=0)
    np.testing.assert_allclose(waist_up, [0] * 9 + [0.2] * 2 + [0.5] * 2 + [1] * 4, atol=0.08)
    at_a_desk = missing(faults.head_and_shoulders(people, BODY, rng)).mean(axis=0)
    np.testing.assert_allclose(at_a_desk, [0] * 7 + [0.5] * 4 + [1] * 6, atol=0.08)


def test_the_frame_cuts_off_as_much_as_the_model_accepts():
    lost = missing(faults.cut_off(synthetic_poses(BODY16, 400), BODY, np.random.default_rng(0))).sum(axis=1)
    assert set(lost) == set(range(1, 13))


@pytest.mark.parametrize("sentinel", [0, -1])
def test_noise_is_a_few_pixels_and_does_not_bring_back_missing_points(sentinel):
    people = synthetic_poses(BODY16, 100)
    people.keypoints_px[:50, 3] = sentinel
    moved = faults.noisy(people, BODY, np.random.default_rng(0)).keypoints_px - people.keypoints_px
    assert not moved[:50, 3].any()
    assert 3 < moved[50:].std() < 9


def test_filmed_motion_is_upright_and_whole():
    rng = np.random.default_rng(0)
    world = generate_bodies(200, rng) + np.array([40.0, -7.0, 1.0])
    filmed = filming.film_motion(People("walk.bvh", positions_m=world), H36M17, rng)
    assert filmed.name == "walk.bvh"
    assert np.mean(filmed.keypoints_px[:, 10, 1] < filmed.keypoints_px[:, 0, 1]) > 0.9  # the head is above the pelvis
    assert np.abs(filmed.keypoints_px - 500).max() < 500


def test_the_worst_kind_is_not_hidden_by_the_rest():
    sample = Sample.interleave({"many": np.zeros((3, 2, 2)), "few": np.zeros((1, 2, 2))})
    assert sample.slices.tolist() == ["many", "few", "many", "many"]
    errors_mm = np.array([[1.0, 1.0], [4.0, 6.0], [2.0, 2.0], [3.0, 3.0]])
    assert sample.drift_by_slice(errors_mm) == {"many": 2.0, "few": 5.0}
    assert sample.worst(errors_mm) == ("few", 5.0)
    errors_mm[3, 0] = np.nan
    assert sample.worst(errors_mm)[0] == "many"
