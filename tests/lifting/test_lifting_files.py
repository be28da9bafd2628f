"""`gfdeploy lift`: files as people have them, and what it refuses."""

import json

import detector_files as files
import numpy as np
import pytest
from helpers import ROOT, drift_mm, error_of, gfdeploy, report, shared

from graformer_deploy import Camera, InputError
from graformer_deploy.formats.hints import Hints
from graformer_deploy.lifting.file import lift_file
from graformer_deploy.motion.options import MotionOptions

PERSON = files.points()[0]
CAMERA = {"image_size": (1000, 1000), "focal_px": 1145}
CAMERA_FLAGS = "--image-size", "1000x1000", "--focal-px", 1145


def lift_case(lifter, name, smooth=False, **hints):
    return lift_file(files.CASES / name, lifter, Hints(**CAMERA | hints), MotionOptions(smooth)).lifted


def error_mm(lifted, truth):
    valid = lifted.valid
    return drift_mm(lifted.positions_m[valid], np.load(files.CASES / truth)[: len(valid)][valid])


@pytest.mark.parametrize(
    ("name", "hints", "poses"),
    [
        ("control.npy", {}, 20),
        ("minus_one.npy", {"layout": "coco17"}, 20),
        ("trt_pose18.npy", {}, 20),
        ("movenet_yx.npy", {"axes": "yx"}, 20),
        ("movenet_5d.npy", {}, 20),
        ("y_up.csv", {"axes": "y-up"}, 20),
        ("mediapipe_xyz.npy", {}, 20),
        ("label_first.csv", {}, 20),
        ("pixels.trc", {}, 20),
        ("pyskl.pkl", {}, 20),
        ("point_objects.json", {}, 3),
        ("posenet.json", {}, 3),
        ("openpifpaf.json", {}, 2),
        ("coco_annotations.json", {}, 1),
        ("bare_frame_person.csv", {}, 50),
        ("pd_default_noindex.csv", {"layout": "coco17"}, 50),
        ("pd_empty_rows.csv", {}, 50),
        ("pd_multi.csv", {}, 50),
        ("savetxt_header.csv", {}, 50),
        ("cp1252.csv", {}, 50),
        ("lines.jsonl", {}, 50),
        ("scores100.npz", {}, 50),
        ("npz_score.npz", {}, 50),
    ],
)
def test_files_as_people_have_them(name, hints, poses, lifter):
    lifted = lift_case(lifter, name, **hints)
    assert len(lifted.valid) == poses
    assert lifted.valid.sum() >= 0.9 * (poses - 10 * (name == "pd_empty_rows.csv"))
    assert error_mm(lifted, "truth50.npy" if poses == 50 else "truth.npy") < 60  # misread, they are 380 and more


@pytest.mark.parametrize(
    ("name", "hints", "cause"),
    [
        ("control.npy", {"layout": "h36m17"}, "do not fit the layout h36m17, and they do fit coco17"),
        ("control.npy", {"focal_px": 26}, "no camera has a focal length of 26"),
        ("control.npy", {"image_size": (320, 240), "focal_px": None}, "no camera gives these points"),
        ("named_dlc.csv", {"layout": "coco17"}, "left_thigh_top, right_thigh_top, sternum, throat, belly are unknown"),
        ("movenet_yx.npy", {"layout": "coco17"}, "sideways; add --axes yx"),
        ("y_up.csv", {"layout": "coco17"}, "upside down; add --axes y-up"),
        ("sleap.slp", {}, "SLEAP"),
    ],
)
def test_what_would_be_wrong_is_refused(name, hints, cause, lifter):
    with pytest.raises(InputError, match=cause):
        lift_case(lifter, name, **hints)


def test_frames_videos_names_and_times_are_written_out(bundle, tmp_path):
    def lift(name):
        report("lift", files.CASES / name, "--model", bundle, *CAMERA_FLAGS, "--smooth", "--out", tmp_path / "o.json")
        return json.loads((tmp_path / "o.json").read_text())["frames"]

    frames = lift("two_videos")
    assert [(frame["video"], frame["frame"]) for frame in frames] == [(name, n) for name in "ab" for n in range(3)]
    assert frames[4]["frame_name"] == "b_000000000001_keypoints.json"
    assert [frame["people"][0]["track"] for frame in frames] == [0, 0, 0, 1, 1, 1]
    assert [(frame["frame_name"], len(frame["people"])) for frame in lift("image_name.csv")] == [
        ("p0.jpg", 2),
        ("p1.jpg", 2),
    ]
    assert [frame["frame"] for frame in lift("yolo_sparse")] == [139, 9000, 18000]
    assert [frame["time_s"] for frame in lift("time_ms.csv")[:3]] == [0, 0.033, 0.066]
    assert lift("timestamp_names.csv")[1]["time_s"] == pytest.approx(1_700_000_000.033, abs=1e-4)


@pytest.mark.parametrize("name", ["time_ms.csv", "timestamp_names.csv"])
def test_smoothing_goes_by_the_files_own_times(name, lifter):
    raw, smooth = (np.diff(lift_case(lifter, name, smooth).positions_m, axis=0).std() for smooth in (False, True))
    assert smooth < raw / 2


def test_an_arrays_slot_is_no_id(lifter):
    lifted = lift_case(lifter, "two_people.npy")
    on_the_left = lifted.people.keypoints_px[:, 0, 0] < 500
    assert len(set(zip(on_the_left.tolist()[:60], lifted.track.tolist()[:60], strict=True))) == 2


def test_a_label_with_an_accent_in_another_encoding(lifter):
    assert lift_case(lifter, "cp1252.csv").people.track_names == {0: r"Jos\xe9"}


@pytest.mark.parametrize("layout", ["body25", "body25b", "coco18", "trt_pose18"])
def test_the_fit_tells_the_layout(layout, lifter, tmp_path):
    assert lift_file(files.write_npy(tmp_path / "array", files.points(layout)), lifter, Hints()).schema.layout == layout


def test_someone_lying_down_lifts_where_the_axes_are_known(lifter, tmp_path):
    lying = files.points()[..., [1, 0, 2]] * [1, -1, 1] + [0, 1000, 0]
    records = [{"image_id": frame, "keypoints": person.ravel()} for frame, person in enumerate(lying)]
    for path, axes in (
        (files.write_json(tmp_path / "coco", records), None),
        (files.write_npz(tmp_path / "npz", keypoints_px=lying, layout="coco17"), None),
        (files.write_npy(tmp_path / "npy", lying), "xy"),
    ):
        assert lift_file(path, lifter, Hints("coco17", axes=axes)).lifted.valid.sum() >= 3


def test_a_file_that_mostly_fails_names_the_likely_cause(lifter, tmp_path):
    def lift(values, **hints):
        path = files.write_npz(tmp_path / "npz", keypoints_px=values[..., :2], scores=values[..., 2], layout="coco17")
        return lift_file(path, lifter, Hints(**hints)).lifted

    with pytest.raises(InputError, match=r"do not fit their points.*another order"):
        lift(files.points()[:, np.random.default_rng(0).permutation(17)])
    with pytest.raises(InputError, match=r"only 0 of 4 people.*--min-score 0.1$"):
        lift(files.points() * [1, 1, 0.2])
    assert lift(files.points() * [1, 1, 0.2], min_score=0.1).valid.all()
    with pytest.raises(InputError, match=r"--min-score 0$"):
        lift(files.points() * [1, 1, 0])
    with pytest.raises(InputError, match="joints that this model needs"):
        lift(files.points() * (np.arange(17) < 5)[:, None])


def balance():
    """The real clip's pixels, scores and image size."""
    clip = np.load(ROOT / "examples" / "balance.npz")
    return clip["keypoints_px"][:30], clip["scores"][:30], tuple(clip["image_size"])


@pytest.mark.parametrize("fractions", [False, True])
def test_a_height_given_for_the_width_is_refused(fractions, lifter, tmp_path):
    pixels, scores, size = balance()
    np.save(tmp_path / "clip.npy", np.dstack([pixels / (size if fractions else 1), scores]))
    assert lift_file(tmp_path / "clip.npy", lifter, Hints(image_size=size)).lifted.valid.all()
    with pytest.raises(InputError, match="suit images of 1080x1920 far better than 1920x1080"):
        lift_file(tmp_path / "clip.npy", lifter, Hints(image_size=size[::-1]))
    assert lift_file(
        tmp_path / "clip.npy", lifter, Hints(image_size=size[::-1], size_check=False), max_misfit=1
    ).lifted.valid.all()


def test_percentages_are_not_taken_for_pixels(lifter, tmp_path):
    pixels, scores, size = balance()
    np.save(tmp_path / "clip.npy", np.dstack([100 * pixels / size, scores]))
    with pytest.raises(InputError, match="if they are percentages"):
        lift_file(tmp_path / "clip.npy", lifter, Hints(image_size=size))


@pytest.mark.parametrize("told_by", ["file", "flag"])
def test_a_calibration_for_other_images_is_refused(told_by, lifter, tmp_path):
    pixels, _, size = balance()
    np.savez(
        tmp_path / "clip.npz", keypoints_px=pixels, **({"width": 1080, "height": 1920} if told_by == "file" else {})
    )
    camera = Camera((900, 1600), 1400, centre_px=(452, 790))
    with pytest.raises(InputError, match="is for images of 900x1600, not 1080x1920"):
        lift_file(tmp_path / "clip.npz", lifter, Hints(camera=camera, image_size=size if told_by == "flag" else None))


@pytest.mark.parametrize(
    ("layout", "numbers", "asked"),
    [("coco17", range(1, 17), "coco17"), ("mediapipe33", range(25), "mediapipe33"), ("mediapipe33", range(25), None)],
)
def test_numbered_points_may_be_part_of_a_layout(layout, numbers, asked, lifter, tmp_path):
    pixels, _, size = balance()
    if layout == "coco17":
        pixels = pixels[:, [0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28]]
    rows = [(frame, number, *person[number]) for frame, person in enumerate(pixels) for number in numbers]
    np.savetxt(tmp_path / "clip.csv", rows, "%g", ",", header="frame,keypoint,x,y", comments="")
    pixels[:, np.setdiff1d(range(pixels.shape[1]), numbers)] = np.nan
    lifted = lift_file(tmp_path / "clip.csv", lifter, Hints(asked, size)).lifted
    np.testing.assert_allclose(lifted.positions_m, lifter.lift(pixels, layout, size), atol=1e-3)


@pytest.mark.parametrize("values", [2, 3])
def test_all_the_x_may_come_before_all_the_y(values, lifter, tmp_path):
    pixels, scores, size = balance()
    np.savetxt(tmp_path / "clip.csv", np.hstack([pixels[..., 0], pixels[..., 1], scores][:values]), delimiter=",")
    lifted = lift_file(tmp_path / "clip.csv", lifter, Hints(image_size=size)).lifted
    expected = lifter.lift(pixels, "mediapipe33", size, scores if values == 3 else None)
    np.testing.assert_allclose(lifted.positions_m, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("column", "cell", "note"),
    [("idx", "{}", None), ("time", "00:00:00:{:02}", "times are not used"), ("fps", "12.{}", "rate is not used")],
)
def test_a_column_that_is_not_what_it_seems(column, cell, note, lifter, tmp_path):
    """A count of rows is no id, a timecode's last field no hundredths, and a loop's changing speed no frame rate."""
    pixels, _, size = balance()
    lines = [",".join([column, *(f"{axis}{n}" for n in range(33) for axis in "xy")])]
    lines += [",".join([cell.format(row), *map(str, person.ravel())]) for row, person in enumerate(pixels)]
    (tmp_path / "clip.csv").write_text("\n".join(lines))
    result = lift_file(tmp_path / "clip.csv", lifter, Hints(image_size=size))
    assert result.lifted.track.tolist() == [0] * 30 and result.lifted.people.frames.rate() == 30
    assert [note in remark for remark in result.notes if "heels" not in remark] == [True] * bool(note)


def test_what_numpy_and_mediapipe_print(lifter, tmp_path):
    pixels, _, size = balance()
    marks = {
        "LEFT_SHOULDER": 11,
        "RIGHT_SHOULDER": 12,
        "LEFT_ELBOW": 13,
        "RIGHT_ELBOW": 14,
        "LEFT_HIP": 23,
        "RIGHT_HIP": 24,
    }
    cells = [f"(np.float32({x}), np.float32({y}))" for x, y in pixels[0, list(marks.values())].tolist()]
    (tmp_path / "clip.csv").write_text(";".join(f"PoseLandmark.{name}" for name in marks) + "\n" + ";".join(cells))
    pixels[:, np.setdiff1d(range(33), list(marks.values()))] = np.nan
    lifted = lift_file(tmp_path / "clip.csv", lifter, Hints(image_size=size), max_misfit=np.inf).lifted
    np.testing.assert_allclose(
        lifted.positions_m, lifter.lift(pixels[:1], "mediapipe33", size, max_misfit=np.inf), atol=1e-4
    )


def test_low_scores_are_lifted_or_name_the_flag(bundle, tmp_path):
    done = gfdeploy("lift", files.CASES / "low_scores.npy", "--model", bundle, "--out", tmp_path / "o.npz")
    assert np.load(tmp_path / "o.npz")["valid"].mean() > 0.5 or "--min-score 0.2" in done.stderr


def test_a_hands_side_is_the_one_that_it_appears_to_be(hand_lifter, tmp_path):
    with pytest.raises(InputError, match="--side-labels swapped"):
        lift_case(hand_lifter, "selfie_hand.csv")
    for hints in ({"side_labels": "swapped"}, {"side": "left"}):
        assert error_mm(lift_case(hand_lifter, "selfie_hand.csv", **hints), "truth_hand.npy") < 35
    pixels = np.loadtxt(files.CASES / "selfie_hand.csv", delimiter=",", skiprows=1, usecols=(3, 4)).reshape(20, 21, 2)
    with_depth = np.concatenate([pixels, np.load(files.CASES / "truth_hand.npy")[..., 2:]], axis=2)
    for label, side in (("Left", None), ("Right", None), (None, None), (None, "right")):
        frames = [{"frame": n, "handedness": label, "landmarks": hand} for n, hand in enumerate(with_depth)]
        lifted = lift_file(files.write_json(tmp_path / "hands", frames), hand_lifter, Hints(**CAMERA, side=side)).lifted
        assert np.mean(lifted.people.side == "left") >= 0.9
        assert error_mm(lifted, "truth_hand.npy") < 35


def test_a_z_of_zeros_tells_no_side(hand_lifter, tmp_path):
    hand = np.column_stack([np.random.default_rng(0).uniform(100, 900, (21, 2)), np.zeros(21)])
    path = files.write_json(tmp_path / "hand", [[dict(zip("xyz", point, strict=True)) for point in hand.tolist()]])
    with pytest.raises(InputError, match="add --side left or --side right"):
        lift_file(path, hand_lifter, Hints())


def test_a_calibration_from_a_file_or_inside_the_npz(bundle, lifter, tmp_path):
    matrix, distortion = [[900, 0, 610], [0, 910, 470], [0, 0, 1]], [-0.2, 0.05, 0, 0, 0]
    pixels = files.points()[..., :2]
    expected = lifter.lift(pixels, "coco17", camera=Camera.from_opencv(matrix, distortion, files.SIZE))
    calibration = {
        "camera_matrix": matrix,
        "distortion_coefficients": distortion,
        "image_width": 1280,
        "image_height": 960,
    }
    flags = "--camera", files.write_json(tmp_path / "camera.json", calibration)
    inside = files.write_npz(tmp_path / "b", keypoints_px=pixels, camera_matrix=matrix, distortion=distortion)
    for arguments in ((files.write_npy(tmp_path / "a", pixels), *flags), (inside,)):
        gfdeploy("lift", *arguments, "--model", bundle, "--backend", "onnxruntime", "--out", tmp_path / "o.npz")
        with np.load(tmp_path / "o.npz") as arrays:
            np.testing.assert_allclose(arrays["positions_m"], expected, atol=1e-5)
            assert (arrays["root_m"][:, 2] > 2).all()
    arguments = "lift", tmp_path / "a", *flags, "--model", bundle, "--out", tmp_path / "o.npz"
    assert "for images of 1280x960" in error_of(*arguments, "--image-size", "3840x2160")


def test_the_summary(bundle, tmp_path):
    (tmp_path / "graformer-bundle").symlink_to(bundle)
    hidden = PERSON * (np.arange(17) < 3)[:, None]
    frames = {4: [PERSON, PERSON + [400, 0, 0]], 5: [], 7: [PERSON + [405, 0, 0], hidden]}
    files.write_json(tmp_path / "in", [{"frame": n, "people": people, "mood": 1} for n, people in frames.items()])
    done = gfdeploy("lift", "in", "--out", "o.csv", cwd=tmp_path)
    assert "(coco17): 4 poses, 3 frames" in done.stdout
    assert "1 had too few joints and 0 did not fit" in done.stdout
    assert "Lifted by body in graformer-bundle" in done.stdout
    assert "Not read: mood." in done.stderr


def test_nothing_is_lost_and_the_output_is_checked_first(bundle, tmp_path):
    source = files.coco_results(tmp_path / "in.json")
    before = source.read_bytes()
    assert "is the input" in error_of("lift", source, "--model", bundle, "--out", source)
    (tmp_path / "out.csv").write_text("earlier")
    assert "h36m17" in error_of("lift", source, "--model", bundle, "--layout", "h36m17", "--out", tmp_path / "out.csv")
    assert (source.read_bytes(), (tmp_path / "out.csv").read_text()) == (before, "earlier")
    assert "cannot write" in error_of("lift", "absent", "--model", "absent", "--out", source / "out.csv")


def test_motion_options_reach_the_output(bundle, tmp_path):
    clip = "lift", shared("data/clips/lab_camera1.npz"), "--model", bundle
    facts = report(*clip, "--height-m", 1.7, "--upright", "--angles", "--track", 0, "--out", tmp_path / "o.npz")
    assert (facts["fps"], facts["smoothed"], facts["axes"], facts["invalid"]) == (60, True, "upright", 0)
    with np.load(tmp_path / "o.npz") as arrays:
        head = arrays["positions_m"][:, 9] + arrays["root_m"]
        assert 1.3 < head[0, 2] < 1.8
        assert any("angle" in name for name in arrays)
    gfdeploy(*clip, "--fps", 50, "--out", tmp_path / "o.bvh", "--plot", tmp_path / "o.png")
    assert "Frame Time: 0.02" in (tmp_path / "o.bvh").read_text()
    assert (tmp_path / "o.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["lab_camera2", "outdoor_sport", "squat", "waist_up"])
def test_real_clips_lift_as_they_stand(name, lifter):
    path = shared(f"data/clips/{name}.npz")
    lifted = lift_file(path, lifter, Hints()).lifted
    assert lifted.valid.mean() > 0.9
    assert lifted.people.frames.rate() == np.load(path)["fps"]


@pytest.mark.parametrize(
    ("name", "people"), [("alphapose_halpe26.json", 1), ("openpose_body25b", 2), ("mmpose_wholebody133.json", 6)]
)
def test_real_detector_files_give_plausible_people(name, people, lifter):
    lifted = lift_file(shared(f"data/detectors/{name}"), lifter, Hints()).lifted
    assert lifted.valid.all()
    assert len(set(lifted.track)) == people
    poses = lifted.positions_m
    limbs = np.linalg.norm(
        poses[:, [[2, 3, 14, 15], [5, 6, 11, 12]]] - poses[:, [[1, 2, 13, 14], [4, 5, 10, 11]]], axis=-1
    )
    np.testing.assert_allclose(limbs.mean(axis=(0, 1)), [0.43, 0.43, 0.28, 0.22], atol=0.05)
    assert np.mean(np.abs(limbs[:, 0] / limbs[:, 1] - 1)) < 0.12
    assert np.mean(limbs.std(axis=0) / limbs.mean(axis=0)) < 0.12
