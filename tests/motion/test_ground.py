"""The floor, the feet's contact with it, and travel over it."""

import numpy as np
import pytest
from moving_figures import (
    UP,
    bone_lengths,
    extrinsics,
    figure,
    noisy,
    on_the_floor,
    seen_from,
    squats,
    walking,
    widest_slide_m,
    with_feet,
)

from graformer_deploy import Camera, Motion

WALK, PLANTED = walking(120)
FOLLOWED_WALK = WALK - WALK[:, :1] * [1, 0, 0]
STANDING = np.array([on_the_floor(figure(spread=5))] * 240)
ANKLES = [3, 6]


def filmed(world, seed=None, **camera):
    """With a seed, as rough as lifted poses and roots are."""
    poses, roots = seen_from(world, **{"tilt": 10, "distance_m": 7} | camera)
    if seed is not None:
        poses, roots = noisy(poses, seed), roots * np.random.default_rng(seed).normal(1, 0.015, (len(roots), 1))
    return Motion(poses, 30, roots=roots)


def joints_of(motion):
    return motion.poses + motion.roots[:, None]


def travel_m(motion):
    return np.linalg.norm(motion.roots[-1, :2] - motion.roots[0, :2])


def assert_planted(motion, joints=ANKLES):
    feet = np.repeat([0, 1], len(joints) // 2)
    for foot, joint in zip(feet, joints, strict=True):
        assert widest_slide_m(joints_of(motion)[:, joint], motion.contact[:, foot]) < 0.03


@pytest.mark.parametrize("seed", range(6))
def test_a_walkers_feet_are_found_and_held_on_the_floor_from_any_side(seed):
    smooth = filmed(WALK - [2, 0, 0], seed, heading=60 * seed + 10).smoothed()
    motion = smooth.upright()
    assert (motion.contact == PLANTED).mean() > 0.85
    assert_planted(motion)
    np.testing.assert_allclose(joints_of(motion)[:, ANKLES, 2][motion.contact], 0.067, atol=0.02)
    np.testing.assert_allclose(bone_lengths(motion.poses), bone_lengths(smooth.poses), atol=1e-4)
    assert travel_m(motion) == pytest.approx(4, abs=0.3)


def test_planting_leaves_a_true_squat_as_it_is():
    world = squats(120)
    motion = filmed(world, heading=40).smoothed()
    free, planted = motion.upright(plant_feet=False), motion.upright()
    assert planted.contact.all()
    np.testing.assert_allclose(planted.angles()["left_knee_flexion"], free.angles()["left_knee_flexion"], atol=3)


def test_unsmoothed_poses_get_their_contact_and_are_only_turned():
    raw = filmed(WALK - [2, 0, 0])
    motion = raw.upright(tilt_deg=10)
    assert (motion.contact == PLANTED).mean() > 0.9
    np.testing.assert_allclose(motion.poses, WALK - WALK[:, :1], atol=1e-5)


@pytest.mark.parametrize(("toes_up", "expected"), [(12, 0), (-12, 0), (-45, -45)])
def test_a_planted_sole_is_laid_flat_unless_it_is_on_tiptoe(toes_up, expected):
    motion = filmed(with_feet(STANDING[:60], toes_up), seed=0).smoothed().upright(tilt_deg=10)
    assert motion.contact.all()
    assert_planted(motion, [16, 17, 18, 19])
    heel, toe = joints_of(motion)[30, 16:18]
    assert np.degrees(np.arcsin((toe - heel)[2] / np.linalg.norm(toe - heel))) == pytest.approx(expected, abs=4)
    assert min(heel[2], toe[2]) == pytest.approx(0, abs=0.015)


def test_a_raised_foot_that_is_still_is_not_planted():
    one_leg = np.array([figure(hips=(0, 50), knees=(0, 80)) + [0, 0, 0.91]] * 30)
    assert filmed(one_leg, seed=0).smoothed().upright().contact.tolist() == [[False, True]] * 30


def test_the_floor_follows_a_drifting_camera_but_not_a_jump():
    time_s = np.arange(240) / 30
    jump = np.maximum(0.4 - 4.9 * (time_s - 4) ** 2, 0)
    motion = filmed(STANDING + np.outer(jump + 0.04 * time_s, UP)[:, None]).upright()
    np.testing.assert_allclose(joints_of(motion)[:, 3, 2], 0.07 + jump, atol=0.04)
    assert not motion.contact[jump > 0].any() and motion.contact[abs(time_s - 4) > 0.5].all()


def test_a_camera_that_bobs_lifts_nobody():
    bob = 0.3 * np.sin(np.pi * np.arange(240) / 30)
    motion = filmed(STANDING + np.outer(bob, UP)[:, None]).smoothed().upright()
    np.testing.assert_allclose(joints_of(motion)[:, 3, 2], 0.07, atol=0.02)


@pytest.mark.parametrize(("step_m", "frame"), [(0.4, 75), (-0.4, 95)])
def test_extrinsics_keep_a_step_up_or_down(step_m, frame):
    climb = WALK - [2, 0, 0] + np.outer(np.arange(120) > frame, step_m * UP)[:, None]
    camera = Camera((1000, 1000), 1000, world_to_camera=extrinsics(tilt=10, distance_m=7))
    motion = filmed(climb).smoothed().upright(camera)
    np.testing.assert_allclose(motion.roots[[10, -5], 2], [0.84, 0.84 + step_m], atol=0.02)


def test_contact_needs_no_upright_axes_and_is_found_anew_after_smoothing(caplog):
    rough = filmed(FOLLOWED_WALK, seed=0)
    assert (rough.contact == PLANTED).mean() > 0.75
    assert not caplog.text
    np.testing.assert_array_equal(rough.smoothed().contact, rough.smoothed().upright().contact)


@pytest.mark.parametrize("way", [slice(None), slice(None, None, -1)], ids=["forwards", "backwards"])
def test_travel_is_from_the_feet_where_the_camera_follows(way, caplog):
    motion = filmed(FOLLOWED_WALK[way], seed=0).smoothed().upright()
    np.testing.assert_allclose(motion.roots[-1] - motion.roots[0], WALK[way][-1, 0] - WALK[way][0, 0], atol=0.5)
    assert_planted(motion)
    assert "taken from their steps" in caplog.text


def test_travel_that_is_missing_is_said_and_can_be_chosen(caplog):
    assert travel_m(filmed(FOLLOWED_WALK).upright()) < 0.01
    assert "travel is missing. --travel feet" in caplog.text
    caplog.clear()
    assert travel_m(filmed(FOLLOWED_WALK).smoothed().upright(travel="camera")) < 0.1
    assert travel_m(filmed(FOLLOWED_WALK).upright(travel="feet")) == pytest.approx(4, abs=0.3)
    assert not caplog.text


def test_a_glide_keeps_its_travel(caplog):
    motion = filmed(STANDING[:90] + np.outer(np.arange(90) / 30 - 1.5, [1, 0, 0])[:, None]).smoothed().upright()
    assert travel_m(motion) == pytest.approx(3, abs=0.1)
    assert not motion.contact.any()
    assert "feet glide" in caplog.text


def test_without_roots_people_stand_at_the_origin():
    motion = Motion(seen_from(squats(60), tilt=20)[0], 30).upright()
    assert not motion.roots[:, :2].any()
    np.testing.assert_allclose(joints_of(motion)[..., 2].min(axis=1), 0.07, atol=0.005)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(3))
def test_tracks_are_grounded_apart_in_any_order_of_rows(seed):
    counts = [1, 2, 60, 50]
    world = np.concatenate([WALK[:3], FOLLOWED_WALK[:60], squats(50)])
    raw, tracks = filmed(world, seed), np.repeat([7, 3, 9, 4], counts)
    time_s = np.concatenate([np.arange(count) / 30 for count in counts])
    motion = Motion(raw.poses, time_s=time_s, tracks=tracks, roots=raw.roots, videos=np.repeat(range(4), counts))
    motion = motion[np.random.default_rng(seed).permutation(len(motion))].smoothed()
    together = motion.upright()
    for track in (7, 3, 9, 4):
        rows = motion.tracks == track
        alone = motion[rows].upright()
        np.testing.assert_array_equal(together.contact[rows], alone.contact)
        np.testing.assert_allclose(joints_of(together[rows]), joints_of(alone), atol=2e-3)
