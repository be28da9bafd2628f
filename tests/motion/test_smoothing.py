import itertools

import numpy as np
import pytest
import torch
from moving_figures import (
    TWINS,
    bone_lengths,
    degrees_between,
    error_m,
    figure,
    noisy,
    running,
    seen_from,
    squats,
)

from graformer_deploy import InputError, Motion, Smoother
from graformer_deploy.motion.swaps import likeliest_swaps

SQUATS, SQUAT_ROOTS = seen_from(squats(180), tilt=15, heading=35)
LEGS_SWAPPED = [0, 1, 5, 6, 4, 2, 3, *range(7, 16)]


def in_a_file(poses, roots=None, fps=30, **options):
    motion = Motion(poses, fps, roots=roots).smoothed(**options)
    return motion.poses, motion.roots


def live(poses, roots=None, fps=30, **options):
    smoother = Smoother(**options)
    frames = [
        smoother.update_with_roots(poses[[n]], None if roots is None else roots[[n]], ["someone"], n / fps)
        for n in range(len(poses))
    ]
    return [np.concatenate(part) for part in zip(*frames, strict=True)]


both = pytest.mark.parametrize("smooth", [in_a_file, live])


def knee_deg(poses):
    return degrees_between(poses[:, 5] - poses[:, 4], poses[:, 6] - poses[:, 5])


@both
def test_noise_falls_and_a_squat_keeps_its_depth(smooth):
    given = noisy(SQUATS)
    poses, _ = smooth(given)
    assert error_m(poses, SQUATS) < 0.75 * error_m(given, SQUATS)
    assert np.diff(poses, 2, axis=0).std() < 0.3 * np.diff(given, 2, axis=0).std()
    assert np.ptp(knee_deg(smooth(SQUATS)[0])) > 95


@pytest.mark.parametrize("fps", [12, 30, 60, 240])
@pytest.mark.parametrize("heading", [40, 90])
def test_a_runner_is_improved_and_passing_legs_are_no_swap(fps, heading):
    truth, _ = seen_from(running(2 * fps, fps), heading=heading)
    given = noisy(truth)
    assert error_m(in_a_file(given, fps=fps)[0], truth) < error_m(given, truth)
    assert np.abs(live(given, fps=fps)[0] - truth)[..., 0].max() < 0.15


def test_the_filter_for_files_has_no_lag():
    given = noisy(SQUATS)
    np.testing.assert_allclose(in_a_file(given[::-1])[0][::-1], in_a_file(given)[0], atol=2e-3)


def test_the_live_filter_lags_less_than_a_frame():
    poses, _ = live(SQUATS)
    assert error_m(poses[1:], SQUATS[1:]) < error_m(SQUATS[:-1], SQUATS[1:])


def test_a_files_bones_are_constant_and_alike_on_both_sides():
    lengths = bone_lengths(in_a_file(noisy(SQUATS))[0])
    assert np.ptp(lengths, axis=0).max() < 1e-5
    np.testing.assert_allclose(lengths[0, [1, 2, 4, 5, 10, 11]], [0.42, 0.42, 0.42, 0.42, 0.28, 0.25], atol=0.012)
    np.testing.assert_allclose(lengths[0, :3], lengths[0, 3:6], atol=1e-5)


@both
def test_a_height_scales_the_bones_and_the_distance(smooth):
    poses, roots = smooth(SQUATS, SQUAT_ROOTS, height_m=2.0)
    scale = 2.0 * 0.897 / (0.42 + 0.42 + 0.7)  # from ankle to eyes is 89.7% of a person
    np.testing.assert_allclose(bone_lengths(poses)[-1], scale * bone_lengths(SQUATS)[0], rtol=0.02)
    assert error_m(roots, scale * SQUAT_ROOTS) < 0.05
    with pytest.raises(InputError, match="expected metres"):
        smooth(SQUATS, height_m=180)
    with pytest.raises(InputError, match="bones of a body"):
        smooth(np.ones((3, 21, 3)), height_m=1.8)


@both
def test_a_spike_is_taken_out(smooth):
    given = SQUATS.copy()
    given[50, 12] += [0.3, -0.3, 0.6]
    assert np.abs(smooth(given)[0] - smooth(SQUATS)[0]).max() < (0.05 if smooth is in_a_file else 0.1)


@both
def test_a_swap_is_ridden_out_and_its_depth_is_not_trusted(smooth):
    given = SQUATS.copy()
    given[25:33] = given[25:33, TWINS] * [1, 1, -1]  # the network sees a swapped person from the other side
    assert np.abs(smooth(given)[0] - SQUATS).max() < 0.08


@both
def test_legs_that_swap_for_a_frame_are_a_spike(smooth):
    given = SQUATS.copy()
    given[60] = given[60, LEGS_SWAPPED]
    assert np.abs(smooth(given)[0] - SQUATS).max() < 0.1


def test_the_live_filter_gives_in_to_a_lasting_swap():
    given = np.concatenate([SQUATS[:10, TWINS], SQUATS[10:]])
    assert error_m(live(given)[0][45:], SQUATS[45:]) < 0.03


@both
def test_short_gaps_are_bridged_and_long_ones_are_not(smooth):
    given, roots = SQUATS.copy(), SQUAT_ROOTS.copy()
    for gap in (slice(0, 2), slice(58, 63), slice(100, 140)):
        given[gap] = roots[gap] = np.nan
    poses, roots = smooth(given, roots)
    assert np.abs(poses[58:63] - SQUATS[58:63]).max() < 0.1
    assert np.abs(roots[58:63] - SQUAT_ROOTS[58:63]).max() < 0.1
    assert np.isnan(poses[[0, 1, *range(110, 140)]]).all()
    assert np.isfinite(poses[140:]).all()


@both
def test_the_distance_is_steadied(smooth):
    roots = SQUAT_ROOTS * np.random.default_rng(0).normal(1, 0.015, (180, 1))  # along the line of sight
    before = np.std(roots[:, 2] + SQUATS[:, 6, 2])
    poses, roots = smooth(SQUATS, roots)
    assert np.std(roots[30:, 2] + poses[30:, 6, 2]) < before * (0.3 if smooth is in_a_file else 0.7)


@both
def test_a_walk_towards_the_camera_is_not_held_back(smooth):
    poses, roots = seen_from(running(90) + np.outer(np.arange(90) / 30, [0, -1.5, 0])[:, None], tilt=20, distance_m=9)
    assert error_m(smooth(poses, roots)[1][45:], roots[45:]) < 0.06


def test_a_leap_across_the_image_is_not_blended():
    poses = np.concatenate([SQUATS[[0] * 20], SQUATS[[30] * 20]])
    roots = np.repeat([[-2.0, 0, 5], [2.0, 0, 5]], 20, axis=0)
    smooth_poses, smooth_roots = in_a_file(poses, roots)
    np.testing.assert_allclose(smooth_roots, roots, atol=1e-3)
    np.testing.assert_allclose(smooth_poses, poses, atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_tracks_do_not_affect_each_other_in_any_order_of_rows(seed):
    rng = np.random.default_rng(seed)
    tracks = np.repeat([7, 3, 9, 4, -1], [1, 2, 3, 60, 4])
    poses, roots = noisy(SQUATS[:70], seed), SQUAT_ROOTS[:70]
    time_s = np.concatenate([np.arange(count) / 30 for count in (1, 2, 3, 60, 4)])
    motion = Motion(poses, time_s=time_s, tracks=tracks, roots=roots)[rng.permutation(70)]
    together = motion.smoothed()
    for track in (7, 3, 9, 4):
        alone = motion[motion.tracks == track].smoothed()
        np.testing.assert_allclose(together[motion.tracks == track].poses, alone.poses, atol=1e-4)
        np.testing.assert_allclose(together[motion.tracks == track].roots, alone.roots, atol=1e-3)
    np.testing.assert_array_equal(together.poses[motion.tracks < 0], motion.poses[motion.tracks < 0])


def test_live_tracks_do_not_affect_each_other():
    rng, given = np.random.default_rng(0), [noisy(SQUATS[:40]), noisy(SQUATS[20:60, TWINS])]
    smoother, results = Smoother(), [[], []]
    for frame in range(40):
        order = rng.permutation(2).tolist()
        for track, pose in zip(
            order, smoother.update([given[n][frame] for n in order], order, frame / 30), strict=True
        ):
            results[track].append(pose)
    np.testing.assert_allclose(results, [live(poses)[0] for poses in given], atol=1e-6)


def test_live_poses_that_share_an_id_are_left_as_they_are():
    smoother, poses = Smoother(), SQUATS[[0, 30]].astype(np.float32)
    for frame in range(3):
        np.testing.assert_array_equal(smoother.update(poses, [0, 0], frame / 30), poses)


def test_a_long_recording_has_no_seams():
    period = noisy(SQUATS[:60])
    poses, roots = in_a_file(np.tile(period, (150, 1, 1)), np.tile(SQUAT_ROOTS[:60], (150, 1)))
    assert np.ptp(poses.reshape(150, 60, -1)[2:-2], axis=0).max() < 1e-4
    assert np.ptp(roots.reshape(150, 60, -1)[2:-2], axis=0).max() < 1e-3


def test_uneven_times_are_used():
    kept = np.sort(np.random.default_rng(0).choice(180, 110, replace=False))
    assert error_m(Motion(SQUATS[kept], time_s=kept / 30).smoothed().poses, SQUATS[kept]) < 0.01


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("poses", [np.zeros((0, 16, 3)), np.zeros((9, 21, 3)), np.zeros((9, 16, 3)), SQUATS * np.nan])
def test_degenerate_poses_pass_through(poses):
    motion = Motion(poses, 30, roots=poses[:, 0] + [0, 0, 3]).smoothed()
    np.testing.assert_allclose(motion.poses, poses)
    np.testing.assert_allclose(motion.upright().poses, poses)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "give fps"),
        ({"fps": 0}, "positive"),
        ({"fps": 30, "tracks": [0, 1, 0]}, "time_s for each row"),
        ({"time_s": [0, 1, 1]}, "two rows at 1 s"),
        ({"time_s": [0, 1, np.nan]}, "NaN"),
        ({"time_s": [0, 1, 2], "videos": [0, 0, 1]}, "two videos"),
        ({"fps": 30, "roots": np.zeros((2, 3))}, "roots has shape"),
        ({"fps": 30, "roots": np.full((3, 3), np.nan)}, "no root"),
        ({"fps": 30, "skeleton": "hand21"}, "16 joints"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        Motion(SQUATS[:3], **arguments)


def test_loose_points_are_steadied_and_followed():
    smoother, rng = Smoother(1.5, 6.0), np.random.default_rng(0)
    still, moving = rng.normal(0, 0.01, (90, 5, 3)), np.arange(90)[:, None, None] / 30 * np.ones((5, 3))
    out = np.array([smoother.update(pair, "ab", n / 30) for n, pair in enumerate(zip(still, moving, strict=True))])
    assert out[30:, 0].std() < 0.55 * still.std()
    assert np.abs(out[30:, 1] - moving[30:]).max() < 0.02
    np.testing.assert_allclose(smoother.update(still[:1], ["b"], 9.0), still[:1], atol=1e-7)
    with pytest.raises(InputError, match="expected 5, as before"):
        smoother.update([figure()], ["b"], 10.0)


def test_ids_in_a_torch_tensor_are_followed():
    given, smoother = noisy(SQUATS[:20]), Smoother()
    poses = [smoother.update(pose[None], torch.tensor([7]), n / 30)[0] for n, pose in enumerate(given)]
    np.testing.assert_array_equal(poses, live(given)[0])


@pytest.mark.parametrize(("start_s", "resets"), [(0.0, False), (0.5, False), (19 / 30, False), (20 / 30, True)])
def test_a_replay_or_a_reset_begins_afresh(start_s, resets):
    given, smoother = noisy(SQUATS[:20]), Smoother()
    first = [smoother.update(pose[None], [0], n / 30) for n, pose in enumerate(given)]
    if resets:
        smoother.reset()
    again = [smoother.update(pose[None], [0], start_s + n / 30) for n, pose in enumerate(given)]
    np.testing.assert_allclose(again, first, atol=1e-6)


@pytest.mark.parametrize("off_m", [2.5, -2.0])
def test_a_first_root_at_the_wrong_distance_is_soon_given_up(off_m):
    roots = SQUAT_ROOTS[:20].copy()
    roots[0] *= 1 + off_m / roots[0, 2]
    assert np.abs(live(SQUATS[:20], roots)[1] - SQUAT_ROOTS[:20])[2:].max() < 0.1


def test_one_root_at_the_wrong_distance_is_not_followed():
    roots = SQUAT_ROOTS[:20].copy()
    roots[10] *= 2
    assert np.abs(live(SQUATS[:20], roots)[1] - SQUAT_ROOTS[:20]).max() < 0.3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(3))
def test_the_live_filter_recovers_from_any_numbers(seed):
    rng, smoother = np.random.default_rng(seed), Smoother(height_m=1.54 / 0.897)
    time_s = 0.0
    for _ in range(60):
        size = rng.choice([0, 1e-30, 1, 1e4, 1e30, np.inf, np.nan], 2)
        time_s += rng.choice([1e-9, 0.03, 0.3])
        smoother.update_with_roots(size[0] * rng.normal(size=(1, 16, 3)), size[1] * rng.random((1, 3)), [0], time_s)
    poses, roots = smoother.update_with_roots(SQUATS[:1], SQUAT_ROOTS[:1], [0], time_s + 0.03)
    assert np.isfinite(poses).all() and np.isfinite(roots).all()


@pytest.mark.parametrize("seed", range(20))
def test_the_swaps_chosen_are_the_cheapest_of_all(seed):
    rng = np.random.default_rng(seed)
    evidence, costs = np.append(0, rng.uniform(-1, 1, 7)), rng.uniform(0, 0.3, 8)

    def cost(swapped):
        against = np.diff(swapped) != (evidence[1:] > 0)
        return costs @ swapped + np.abs(evidence[1:]) @ against

    best = min(map(np.array, itertools.product([False, True], repeat=8)), key=cost)
    assert likeliest_swaps(evidence.tolist(), costs.tolist()) == best.tolist()
