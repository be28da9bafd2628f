"""`Pipeline`, on the bundle's machine code and, as for older bundles, on NumPy."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
from helpers import DATA, ROOT, drift_mm
from hypothesis import given, settings
from hypothesis import strategies as st

from graformer_deploy import Camera, InputError, Lifter, Pipeline, Smoother, Tracker
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.pose.skeleton import HAND21
from graformer_deploy.pose.synthetic.scenes import synthetic_poses
from graformer_deploy.runtime.runner import worth_running

CLIP = np.load(ROOT / "examples" / "balance.npz")
CAMERA = Camera.from_opencv(CLIP["camera_matrix"], image_size=CLIP["image_size"])
IN_MEDIAPIPE = [0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28]
ROWS = np.dstack([CLIP["keypoints_px"], CLIP["scores"]])[:, IN_MEDIAPIPE].astype(np.float32)
WRIST_AND_ANKLE = np.isin(np.arange(17), [9, 16])  # enough to follow, and too little to lift
ASIDE = np.float32([900, 0, 0])
TWO = np.stack([ROWS, ROWS[::-1] + ASIDE], axis=1)  # (frames, 2, 17, 3)


@pytest.fixture(scope="module")
def machine_code(bundle):
    return Lifter.load(bundle, "fused-cpu", threads=1)


@pytest.fixture(scope="module")
def on_numpy(bundle):
    held = read_bundle(bundle)
    held = replace(held, manifest=msgspec.structs.replace(held.manifest, lift_artifacts=[]))
    return Lifter(held, worth_running(held, "fused-cpu")[0], threads=1)


@pytest.fixture(params=["machine_code", "on_numpy"])
def either(request):
    return request.getfixturevalue(request.param)


def play(pipeline, frames, start_s=0.0):
    return [pipeline.update(frame, start_s + n / 30) for n, frame in enumerate(frames)]


def assert_same(got, expected, within_m=0.0):
    for name in ("tracks", "valid", "seen"):
        np.testing.assert_array_equal(getattr(got, name), getattr(expected, name))
    np.testing.assert_allclose(got.poses, expected.poses, rtol=0, atol=within_m)
    np.testing.assert_allclose(got.roots, expected.roots, rtol=0, atol=10 * within_m)


@pytest.mark.parametrize("height_m", [None, 1.6])
@given(seed=st.integers(0, 2**16))
@settings(max_examples=4)
def test_it_is_lift_then_the_tracker_then_the_smoother(machine_code, height_m, seed):
    pipeline = Pipeline(machine_code, "coco17", CAMERA, height_m=height_m)
    rng, tracker, smoother = np.random.default_rng(seed), Tracker(), Smoother(height_m=height_m)
    time_s = 1.8e9  # as time.time() gives
    for frame in TWO[:40]:
        frame = rng.permutation(frame)[: rng.choice([0, 1, 2, 2, 2])]
        frame[rng.random(len(frame)) < 0.15, :, 2] *= WRIST_AND_ANKLE
        time_s += rng.choice([0.033, 0.07, 0, -5, 3], p=[0.7, 0.15, 0.05, 0.05, 0.05])
        lifts, tracks = machine_code.lift_in_full(frame, "coco17", camera=CAMERA), tracker.update(frame)
        poses, roots = smoother.update_with_roots(lifts.poses, lifts.roots, tracks, time_s)
        got = pipeline.update(frame, time_s)
        expected = got._replace(
            tracks=tracks, poses=poses, roots=roots, valid=~np.isnan(poses[:, 0, 0]), seen=lifts.seen
        )
        assert_same(got, expected, within_m=1e-4)


def test_people_keep_their_tracks_and_lose_their_jitter(either):
    rng, pipeline = np.random.default_rng(0), Pipeline(either, "coco17", CAMERA)
    frames = TWO[0] + rng.normal(0, [3, 3, 0], (40, 2, 17, 3))
    orders = [[0, 1], *(rng.permutation(2).tolist() for _ in frames[1:])]
    results = play(pipeline, [frame[order] for frame, order in zip(frames, orders, strict=True)])
    assert [result.tracks.tolist() for result in results] == orders
    smoothed = np.array([result.poses[result.tracks == 0][0] for result in results])
    raw = either.lift(frames[:, 0], "coco17", camera=CAMERA)
    assert drift_mm(smoothed[11:], smoothed[10:-1]) < 0.6 * drift_mm(raw[11:], raw[10:-1])


def test_without_smoothing_it_gives_what_lift_does(either):
    for frame, result in zip(TWO, play(Pipeline(either, "coco17", CAMERA, smooth=False), TWO[:3]), strict=False):
        lifts = either.lift_in_full(frame, "coco17", camera=CAMERA)
        assert_same(result, result._replace(poses=lifts.poses, roots=lifts.roots, valid=[True, True]))


def test_a_replay_with_its_clock_back_at_zero_gives_the_same_again(either):
    pipeline = Pipeline(either, "coco17", CAMERA)
    for first, again in zip(play(pipeline, TWO[:10]), play(pipeline, TWO[:10]), strict=True):
        assert_same(again, first)


def test_reset_forgets_the_tracks(either):
    pipeline = Pipeline(either, "coco17")
    play(pipeline, TWO[:3])
    pipeline.reset()
    result = pipeline.update(TWO[50, ::-1], 0.1)
    assert_same(result, Pipeline(either, "coco17").update(TWO[50, ::-1], 0.1))
    assert result.tracks.tolist() == [0, 1] and np.isnan(result.roots).all()


def test_a_lost_pose_is_held_for_a_quarter_of_a_second(either):
    frames = ROWS[:12, None].copy()
    frames[2:, ..., 2] *= WRIST_AND_ANKLE
    results = play(Pipeline(either, "coco17"), frames)
    assert [bool(result.valid[0]) for result in results] == [True] * 9 + [False] * 3
    np.testing.assert_array_equal(results[8].poses, results[1].poses)
    assert np.isnan(results[9].poses).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1, 0, 3e38, 0.5, 50])
def test_a_bad_person_spoils_nobody_else(either, bad):
    crowded = np.concatenate([TWO[:5], np.full((5, 1, 17, 3), bad, np.float32)], axis=1)
    with_them, alone = (play(Pipeline(either, "coco17", CAMERA), frames)[-1] for frames in (crowded, TWO[:5]))
    assert_same(type(alone)(*(field[:2] for field in with_them)), alone, within_m=1e-6)
    assert not with_them.valid[2]


def test_a_detectors_ids(either):
    pipeline = Pipeline(either, "coco17")
    assert pipeline.update(TWO[0, :1], 0).tracks.tolist() == [0]
    claimed = pipeline.update(TWO[1], 0.03, ids=torch.tensor([-1.0, 0.0]))
    assert claimed.tracks.tolist() == [1, 0]
    np.testing.assert_allclose(claimed.poses[1], either.lift(TWO[1], "coco17")[1], atol=1e-6)  # with no stranger's past
    assert pipeline.update(TWO[2], 0.06, ids=[7, 7]).tracks.tolist() == [1, 2]


def test_two_hands_in_one_place_stay_apart(hand_lifter):
    hand = synthetic_poses(HAND21, 1).keypoints_px[0]
    hands = np.stack([hand, hand * [-1, 1] + [2 * hand[:, 0].mean(), 0]])
    expected = hand_lifter.lift(hands, "hand21", side=["right", "left"])
    for ids, tracks in ((None, [1, 0]), ([4, 4], [4, 4])):
        pipeline = Pipeline(hand_lifter, "hand21")
        pipeline.update(hands, 0, ids, side=["right", "left"])
        result = pipeline.update(hands[::-1], 0.03, ids, side=["left", "right"])
        assert result.tracks.tolist() == tracks
        np.testing.assert_allclose(result.poses, expected[::-1], atol=1e-5)
    assert Pipeline(hand_lifter, "hand21", side="right").update(hands[:1], 0).valid.all()
    with pytest.raises(InputError, match="got 'up'"):
        Pipeline(hand_lifter, "hand21", side="up")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"time_s": np.nan}, "the time is nan s"),
        ({"time_s": None}, "the time is None"),
        ({"points": TWO[3, :, :16]}, r"expected \(people, 17, 2\)"),
        ({"points": TWO[3, 0]}, "has shape"),
        ({"points": TWO[3] / [2000, 2000, 1]}, "fractions"),
        ({"points": TWO[3] * [1, 1, 100]}, "scores are far above 1"),
        ({"ids": [1]}, "ids has shape"),
    ],
)
def test_a_refused_frame_changes_nothing(either, change, cause):
    pipeline = Pipeline(either, "coco17", CAMERA)
    play(pipeline, TWO[:3])
    with pytest.raises(InputError, match=cause):
        pipeline.update(**{"points": TWO[3], "time_s": 0.09, **change})
    assert_same(pipeline.update(TWO[3], 3 / 30), play(Pipeline(either, "coco17", CAMERA), TWO[:4])[-1])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lifter": "body"}, "expected a Lifter"),
        ({"layout": "hand21"}, "cannot feed"),
        ({"camera": (1920, 1080)}, "expected a Camera"),
        ({"height_m": 170}, "expected metres"),
        ({"height_m": 1.7, "smooth": False}, "smooth=True"),
        ({"min_score": "high"}, "min_score"),
        ({"max_misfit": -1}, "max_misfit"),
    ],
)
def test_bad_options_are_refused_before_any_frame(machine_code, change, cause):
    with pytest.raises(InputError, match=cause):
        Pipeline(**{"lifter": machine_code, "layout": "coco17", **change})


def test_tracks_that_have_ended_take_no_memory(machine_code):
    pipeline = Pipeline(machine_code, "coco17")
    for frame in range(200):
        pipeline.update(ROWS[:1], frame / 30, ids=[frame])
    assert len(pipeline._smoother._tracks) <= 31


@pytest.mark.parametrize("version", [1, 2])
def test_stored_bundles_serve_it(version):
    lifter = Lifter.load(DATA / f"format{version}" / "bundle", "onnxruntime")
    with_neck = np.pad(TWO[:3], ((0, 0), (0, 0), (0, 1), (0, 0)))
    results = play(Pipeline(lifter, "trt_pose18", CAMERA, max_misfit=np.inf), with_neck)
    assert [result.tracks.tolist() for result in results] == [[0, 1]] * 3
    np.testing.assert_allclose(
        results[0].poses, lifter.lift(TWO[0], "coco17", camera=CAMERA, max_misfit=np.inf), atol=1e-6
    )
    assert results[-1].valid.all()
