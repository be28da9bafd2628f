import csv
import json

import detector_files as files
import numpy as np
import pytest
from helpers import error_of, gfdeploy, report, shared
from PIL import Image

from examples.live_loop import lift_live, pretend_detector
from graformer_deploy import InputError, Smoother, Tracker
from graformer_deploy.formats.resolve import Hints, read_detections
from graformer_deploy.formats.writers import write_lifted
from graformer_deploy.lifting.file import lift_all, smoothed
from graformer_deploy.pose.skeleton import BODY16

PERSON = files.points()[0]


@pytest.fixture
def scene(tmp_path):
    """Two people, then nobody, then the two in the other order, one of them mostly hidden."""
    hidden = PERSON * (np.arange(17) < 6)[:, None]
    frames = {4: [PERSON, PERSON + [400, 0, 0]], 5: [], 7: [PERSON + [405, 0, 0], hidden]}
    people = [[{"keypoints": p[:, :2], "keypoint_scores": p[:, 2]} for p in frame] for frame in frames.values()]
    records = [{"frame_id": frame, "instances": found} for frame, found in zip(frames, people, strict=True)]
    return files.write_json(tmp_path / "scene.json", records)


def test_nothing_is_dropped_in_any_output(scene, bundle, tmp_path):
    arguments = "lift", scene, "--model", bundle, "--layout", "coco17", "--image-size", "1280x960", "--focal-px", 1145
    facts, *_ = (report(*arguments, "--out", tmp_path / f"out.{suffix}") for suffix in ("npz", "json", "csv"))
    assert (facts["poses"], facts["invalid"], facts["frames"]) == (4, 1, 3)
    arrays = np.load(tmp_path / "out.npz")
    assert (arrays["frame"].tolist(), arrays["all_frames"].tolist()) == ([4, 4, 7, 7], [4, 5, 7])
    assert (arrays["track"][:3].tolist(), arrays["valid"].tolist()) == ([0, 1, 1], [True, True, True, False])
    assert tuple(arrays["joint_names"]) == BODY16.joint_names
    assert 3 < arrays["root_m"][0, 2] < 8
    expected = np.concatenate([arrays["root_m"][:, None], arrays["positions_m"]], axis=1)

    frames = json.loads((tmp_path / "out.json").read_text())["frames"]
    assert [(frame["frame"], len(frame["people"])) for frame in frames] == [(4, 2), (5, 0), (7, 2)]
    people = [[person["root_m"], *person["positions_m"]] for frame in frames for person in frame["people"]]
    np.testing.assert_allclose(np.array(people, float), expected, atol=1e-5)
    table = np.genfromtxt(tmp_path / "out.csv", delimiter=",", skip_header=1)
    assert table[:, 0].tolist() == [4, 4, 5, 7, 7]
    np.testing.assert_allclose(np.delete(table, 2, axis=0)[:, 3:].reshape(4, 17, 3), expected, atol=1e-5)


def test_pictures(scene, bundle, tmp_path):
    for name, count in (("still.png", 1), ("moving.gif", 2)):
        arguments = "--layout", "coco17", "--smooth", "--out", tmp_path / "out.npz", "--plot", tmp_path / name
        gfdeploy("lift", scene, "--model", bundle, *arguments)
        with Image.open(tmp_path / name) as picture:
            assert picture.n_frames == count
            assert len(picture.convert("RGB").getcolors(10**6)) > 50


def test_neither_the_input_nor_an_earlier_output_is_lost(scene, bundle, tmp_path):
    before = scene.read_bytes()
    assert "is the input" in error_of("lift", scene, "--model", bundle, "--out", scene)
    (tmp_path / "out.csv").write_text("earlier")
    assert "--layout" in error_of("lift", scene, "--model", bundle, "--out", tmp_path / "out.csv")
    assert (scene.read_bytes(), (tmp_path / "out.csv").read_text()) == (before, "earlier")


@pytest.mark.parametrize(
    ("name", "cell"),
    [("=HYPERLINK(1)", "'=HYPERLINK(1)"), ("@a", "'@a"), ("1-2", "'1-2"), ("007", "'007"), ('Zoë, "Z"', 'Zoë, "Z"')],
)
def test_text_stays_text_in_a_spreadsheet(name, cell, lifter, tmp_path):
    found = read_detections(files.deeplabcut(tmp_path / "input", name), BODY16, Hints())
    write_lifted(lift_all(lifter, found), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        assert {row["track_name"] for row in csv.DictReader(file)} == {cell}


def test_tracks_survive_crossing_and_gaps():
    tracker, rng = Tracker(), np.random.default_rng(0)
    for frame in range(80):
        people = np.stack([PERSON[:, :2] + [8 * frame, 0], PERSON[:, :2] + [640 - 8 * frame, 10]])
        order = np.array([0, 1]) if frame == 0 else np.array([1]) if 60 < frame < 66 else rng.permutation(2)
        assert tracker.update(people[order] + rng.normal(0, 1, (17, 2))).tolist() == order.tolist()
    assert tracker.update(np.empty((0, 17, 2))).tolist() == []
    assert tracker.update([PERSON[:, :2] + 5000, PERSON[:, :2] * np.nan]).tolist() == [2, -1]


def test_a_placeholder_id_is_not_a_track(lifter, tmp_path):
    records = [
        {"image_id": frame, "idx": 0, "keypoints": (PERSON + [x, 0, 0]).ravel()} for frame in (1, 2) for x in (0, 500)
    ]
    found = read_detections(files.write_json(tmp_path / "input", records), BODY16, Hints())
    assert lift_all(lifter, found).track.tolist() == [0, 1, 0, 1]


def test_smoothing_steadies_jitter_and_follows_motion():
    smoother, rng = Smoother(), np.random.default_rng(0)
    still, moving = rng.normal(0, 0.01, (90, 16, 3)), np.arange(90)[:, None, None] / 30 * np.ones((16, 3))
    out = np.array(
        [smoother.update([a, b], ["a", "b"], n / 30) for n, (a, b) in enumerate(zip(still, moving, strict=True))]
    )
    assert out[30:, 0].std() < 0.55 * still.std()
    assert np.abs(out[30:, 1] - moving[30:]).max() < 0.02
    assert np.isnan(smoother.update(still[:1] * np.nan, ["a"], 3.0)).all()
    np.testing.assert_allclose(smoother.update(still[:1], ["b"], 9.0), still[:1], atol=1e-7)
    with pytest.raises(InputError, match="after the last"):
        smoother.update(still[:1], ["b"], 9.0)


def test_smoothing_a_file_is_causal(lifter, tmp_path):
    found = read_detections(files.named_csv(tmp_path / "input"), BODY16, Hints())
    whole, start = (smoothed(lift_all(lifter, part), 30).positions_m for part in (found, found[:2]))
    np.testing.assert_allclose(whole[:2], start, atol=1e-6)


def test_the_live_loop_example(lifter):
    frames = list(lift_live(pretend_detector(40)))
    assert all(list(frame) == [0, 1] for frame in frames)
    raw = np.array([lifter.lift(pixels, "coco17", (1920, 1080))[0] for pixels, _ in pretend_detector(40)])
    assert np.diff([frame[0] for frame in frames], axis=0).std() < 0.5 * np.diff(raw, axis=0).std()


@pytest.mark.parametrize(
    ("name", "layout", "people"),
    [("alphapose_halpe26.json", None, 1), ("openpose_body25b", "body25b", 2), ("mmpose_wholebody133.json", None, 6)],
)
def test_real_detector_files_give_plausible_people(name, layout, people, lifter):
    lifted = lift_all(lifter, read_detections(shared(f"data/detectors/{name}"), BODY16, Hints(layout)))
    assert lifted.valid.all()
    assert len(set(lifted.track)) == people
    poses = lifted.positions_m
    limbs = np.linalg.norm(
        poses[:, [[2, 3, 14, 15], [5, 6, 11, 12]]] - poses[:, [[1, 2, 13, 14], [4, 5, 10, 11]]], axis=-1
    )
    np.testing.assert_allclose(limbs.mean(axis=(0, 1)), [0.43, 0.43, 0.28, 0.22], atol=0.05)
    assert np.mean(np.abs(limbs[:, 0] / limbs[:, 1] - 1)) < 0.12
    assert np.mean(limbs.std(axis=0) / limbs.mean(axis=0)) < 0.12
