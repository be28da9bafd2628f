"""Inferring a file's schema: each guess is right or stops, and the advice of an error leads to the right poses."""

import csv
import json
import re
import shlex
from datetime import datetime, timedelta

import detector_files as files
import numpy as np
import pytest
from helpers import ROOT, drift_mm, error_of, gfdeploy, report, shared

from graformer_deploy import Camera, InputError
from graformer_deploy.formats.hints import Hints
from graformer_deploy.formats.pose_files import read_points, read_poses
from graformer_deploy.formats.readers.tables import wide
from graformer_deploy.lifting.file import lift_file
from graformer_deploy.motion.options import MotionOptions
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.geometry import Normalisation
from graformer_deploy.pose.skeleton import BODY16, BODY20

SQUARE, WIDE, TALL = (1000, 1000), (1920, 1080), (1080, 1920)
CLIP = np.load(ROOT / "examples" / "balance.npz")
PIXELS, SCORES = CLIP["keypoints_px"][:100], CLIP["scores"][:100]
COCO = PIXELS[:, [files.ORDERS["mediapipe33"].index(name) for name in files.NAMES]]
PEOPLE = [COCO / 2 + [400 * place, 0] for place in range(3)]
SECONDS = np.arange(100) / 30
MISREAD_MM = 90  # against the truth, a clean file scores 40 to 60 mm, and a misread one 150 or more


def case(name):
    return shared(f"cases/{name}")


def truth(name):
    return np.load(case(f"{name.partition('.')[0]}.truth.npz"))["positions_m"]


def assert_poses(lifted, expected):
    np.testing.assert_allclose(lifted.positions_m, expected, rtol=0, atol=1e-3)


def timing(lifted):
    """Frames, tracks and seconds."""
    frames = lifted.people.frames
    return len(frames), len(set(lifted.track.tolist())), float(np.ptp(frames.seconds()))


@pytest.fixture
def lift(bundle, tmp_path):
    """`gfdeploy lift`, which gives the poses."""

    def run(path, *flags, model=bundle):
        gfdeploy("lift", path, *flags, "--model", model, "--backend", "onnxruntime", "--out", tmp_path / "o.npz")
        return np.load(tmp_path / "o.npz")["positions_m"]

    return run


@pytest.fixture
def advice(bundle, tmp_path):
    """Each flag that `gfdeploy lift` names as it refuses, with its value."""

    def run(path, *flags, model=bundle):
        message = error_of("lift", path, *flags, "--model", model, "--backend", "onnxruntime", "--out", "-")
        return [flag.split() for flag in re.findall(r"--(?:no-)?mirrored|--[\w-]+ [\w,-]*\w", message)]

    return run


@pytest.fixture
def lift_array(lifter, tmp_path):
    def run(*values, **hints):
        path = files.write_npy(tmp_path / "array", np.dstack(values) if len(values) > 1 else values[0])
        return lift_file(path, lifter, Hints(**{"image_size": TALL} | hints))

    return run


@pytest.fixture
def lift_table(lifter, tmp_path):
    """Rows of labels and a person's points, under these columns. They must keep their order."""

    def run(columns, rows):
        header = [*columns, *(f"{name}_{axis}" for name in files.NAMES for axis in "xy")]
        path = files.write_csv(tmp_path / "table", [header, *([*labels, *xy.ravel()] for *labels, xy in rows)])
        lifted = lift_file(path, lifter, Hints(image_size=WIDE)).lifted
        np.testing.assert_allclose(lifted.people.keypoints_px, [row[-1] for row in rows], atol=1e-3)
        return lifted

    return run


# What the points are.


@pytest.mark.parametrize("name", ["mirrored_x.json", "pairs_numbered.csv"])
def test_bodies_that_need_only_the_image_size(name, lift):
    assert drift_mm(lift(case(name), "--image-size", "1000x1000"), truth(name)) < MISREAD_MM


@pytest.mark.parametrize(("name", "flags"), [("number_label.csv", ["--side", "right"]), ("holistic_hands.npy", [])])
def test_hands_beside_a_label_or_a_body(name, flags, lift, hand_bundle):
    assert drift_mm(lift(case(name), "--image-size", "640x480", *flags, model=hand_bundle), truth(name)) < 25


def test_each_hand_gets_its_side(lift, advice, hand_bundle):
    arguments = case("two_hands.json"), "--image-size", "1280x720"
    assert ["--side", "left,right"] in advice(*arguments, model=hand_bundle)
    for sides in ("right,left", "1=left,0=right"):
        assert drift_mm(lift(*arguments, "--side", sides, model=hand_bundle), truth("two_hands")) < 25


def test_the_advice_on_people_who_are_upside_down(lift, advice):
    arguments = case("y_up_mediapipe.txt"), "--image-size", "1000x1000"
    assert drift_mm(lift(*arguments, *advice(*arguments)[0]), truth("y_up_mediapipe")) < MISREAD_MM


def test_no_advice_on_people_who_are_sideways_mirrors_them(lift, advice):
    arguments = case("sideways_advice.npy"), "--image-size", "1000x1000", "--layout", "coco17"
    as_filmed, turned = advice(*arguments)
    assert (as_filmed, turned) == (["--axes", "xy"], ["--rotate", "270"])
    true = truth("sideways_advice")
    assert drift_mm(lift(*arguments, *as_filmed), true) < MISREAD_MM
    assert drift_mm(lift(*arguments, *turned), true[..., [1, 0, 2]] * [1, -1, 1]) < MISREAD_MM


def test_a_turned_camera_keeps_its_calibration(lift_array):
    upright = Camera(TALL, (1500, 1520), centre_px=(530, 975), distortion=[-0.1, 0.02, 0.003, -0.002, 0])
    on_its_side = Camera(WIDE, (1520, 1500), centre_px=(975, 550), distortion=[-0.1, 0.02, 0.002, 0.003, 0])
    turned = lift_array(PIXELS[..., 1], 1080 - PIXELS[..., 0], image_size=None, camera=on_its_side, rotate=90).lifted
    expected = lift_array(PIXELS, image_size=None, camera=upright).lifted
    assert_poses(turned, expected.positions_m)
    np.testing.assert_allclose(turned.root_m, expected.root_m, atol=1e-3)


def test_mirrored_points_give_the_mirror_image_and_upright_the_real_person(lifter, tmp_path):
    real = files.write_npy(tmp_path / "real", PIXELS)
    selfie = files.write_npy(tmp_path / "selfie", PIXELS * [-1, 1] + [1080, 0])
    for options, axes in ((MotionOptions(), [-1, 1, 1]), (MotionOptions(upright=True), [1, 1, 1])):
        expected = lift_file(real, lifter, Hints(image_size=TALL), options).lifted.positions_m * axes
        assert_poses(lift_file(selfie, lifter, Hints(image_size=TALL, mirrored=True), options).lifted, expected)


@pytest.mark.parametrize("layout", [None, "mediapipe33"])
def test_the_first_points_of_a_layout(layout, lifter):
    pixels = np.where(np.arange(33)[:, None] < 25, PIXELS, np.nan)
    lifted = lift_file(case("mediapipe_first25.npy"), lifter, Hints(layout, TALL)).lifted
    assert_poses(lifted, lifter.lift(pixels, "mediapipe33", TALL, SCORES))


def test_too_few_points_to_tell_their_layout_by(lift_array):
    for part in (PIXELS[:, :23], PIXELS[:, 11:]):
        with pytest.raises(InputError, match=r"add --layout .*mediapipe33"):
            lift_array(part)


@pytest.mark.parametrize("axes", [(2, 1, 0), (1, 2, 0)])
@pytest.mark.parametrize(
    "clip", [np.dstack([PIXELS, SCORES]), PIXELS[:66], COCO[:51], COCO[:17]], ids=["100", "66", "51", "17"]
)
def test_the_advice_on_an_array_whose_frames_are_last(clip, axes, lift_array):
    """Each of these counts of frames could be a layout's points, or all of their numbers."""
    with pytest.raises(InputError, match="frames last") as refusal:
        lift_array(clip.transpose(axes))
    advised = map(int, re.findall(r"\d", str(refusal.value).rpartition("transpose")[2]))
    np.testing.assert_array_equal(clip.transpose(axes).transpose(*advised), clip)


@pytest.mark.parametrize("rows", [COCO[:17].swapaxes(1, 2), np.stack([COCO[:17].reshape(17, -1)] * 2)])
def test_seventeen_frames_are_not_taken_for_points(rows, lift_array):
    np.testing.assert_allclose(lift_array(rows).lifted.people.keypoints_px[:17], COCO[:17], atol=1e-3)


def test_visibility_beside_presence_is_the_score(lifter):
    clip = np.load(shared("data/clips/desk.npz"))
    lifted = lift_file(case("desk_xy_vis_presence.npy"), lifter, Hints(image_size=(640, 480))).lifted
    assert_poses(lifted, lifter.lift(clip["keypoints_px"], "mediapipe33", (640, 480), clip["scores"]))


DOUBTS = np.where(np.arange(33) % 7 == 0, 0.1, 0.96) * np.ones((100, 1))
DEPTHS = np.linspace(-0.3, 0.3, 33) * np.ones((100, 1))


@pytest.mark.parametrize(
    "rest",
    [
        *([scale * DOUBTS] for scale in (10, 100, 255, 1000)),
        [np.log(DOUBTS / (1 - DOUBTS))],
        [DOUBTS, DOUBTS**0.5],
        [6 + DEPTHS, DOUBTS],
    ],
    ids=["10", "100", "255", "1000", "logits", "presence", "depth"],
)
def test_scores_on_any_scale(rest, lift_array):
    np.testing.assert_allclose(lift_array(PIXELS, *rest).lifted.people.scores, DOUBTS, atol=1e-4)


@pytest.mark.parametrize("distance", [2 + DEPTHS, 6 + DEPTHS, 6000 + 1000 * DEPTHS], ids=["2 m", "6 m", "mm"])
def test_a_distance_hides_no_joint(distance, lift_array, lifter):
    assert_poses(lift_array(PIXELS, distance, mirrored=False).lifted, lifter.lift(PIXELS, "mediapipe33", TALL))


def test_presence_alone_is_a_score_and_an_error_lists_what_was_not_read(tmp_path):
    def write(name):
        rows = ([frame, point, *xy, 0.25] for frame in range(3) for point, xy in enumerate(COCO[frame]))
        return files.write_csv(tmp_path / "table", [["frame", "landmark", "x", "y", name], *rows])

    assert (read_poses(write("presence"), BODY16, Hints("coco17")).scores == 0.25).all()
    with pytest.raises(InputError, match=r"Not read: sureness\.$"):
        read_poses(write("sureness"), BODY16, Hints("halpe136"))


def test_a_row_between_two_recordings_is_named(lifter):
    with pytest.raises(InputError, match="'next', on line 442"):
        lift_file(case("separator_row.csv"), lifter, Hints(image_size=SQUARE))


# Units and the image's size.


@pytest.mark.parametrize(("name", "flags"), [("percent.npy", []), ("permille.npy", ["--image-size", "1080x1920"])])
def test_the_advice_on_hundredths_and_thousandths(name, flags, lift, advice, lifter):
    poses = lift(case(name), *advice(case(name), *flags)[0], "--image-size", "1080x1920")
    assert drift_mm(poses, lifter.lift(PIXELS, "mediapipe33", TALL, SCORES)) < 3


def test_feet_below_the_frame_are_no_wrong_size(lifter):
    for size in (None, (854, 480)):
        assert lift_file(case("feet_below_frame.npz"), lifter, Hints(image_size=size)).lifted.valid.mean() > 0.9


def test_no_real_clip_is_refused_its_true_size_and_most_are_the_exchanged_one(lifter, tmp_path):
    def is_refused(clip, points, size):
        path = files.write_npy(tmp_path / "clip", np.dstack([points, clip["scores"]]))
        try:
            read_points(path, BODY16, Hints(str(clip["layout"]), tuple(size), axes="xy"), lifter.lift_people)
        except InputError:
            return True
        return False

    caught = []
    for path in sorted(shared("data/clips").glob("*.npz")):
        clip = dict(np.load(path))
        pixels, size = clip["keypoints_px"], clip["image_size"]
        assert not is_refused(clip, pixels, size) and not is_refused(clip, pixels / size, size), path.name
        caught.append(is_refused(clip, pixels / size, size[::-1]))
    assert np.mean(caught) > 0.8


def test_a_size_that_may_be_exchanged_is_noted(lift_array):
    def notes(size):
        return [note for note in lift_array(PIXELS, image_size=size).notes if "exchanged" in note]

    assert (len(notes(WIDE)), len(notes(TALL))) == (1, 0)


# Frames, people and times.


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ten_lines.jsonl", (10, 2, 0.3)),
        ("per_row_clock.csv", (100, 2, 3.3)),
        ("person_no_frame.csv", (100, 2, 3.3)),
        ("time_rounded.csv", (100, 1, 3.3)),
        ("time_thousands.csv", (50, 1, 1.617)),
        ("time_midnight.csv", (100, 1, 3.3)),
        ("time_noon12h.csv", (100, 1, 3.3)),
        ("time_s_every5s.csv", (20, 1, 95)),
        ("time_ms_300fps.csv", (20, 1, 0.0633)),
    ],
)
def test_frames_tracks_and_seconds(name, expected, lifter):
    lifted = lift_file(case(name), lifter, Hints(image_size=SQUARE if "thousands" in name else WIDE)).lifted
    assert timing(lifted) == pytest.approx(expected, rel=0.02 if "rounded" in name else 1e-3)
    if name == "ten_lines.jsonl":
        assert set(lifted.track.tolist()) == {7, 9}
    elif name.startswith("time"):
        first_x = [float(row[1]) for row in list(csv.reader(case(name).read_text().splitlines()))[1:]]
        np.testing.assert_allclose(lifted.people.keypoints_px[:, 0, 0], first_x, atol=1e-3)


@pytest.mark.parametrize(("frames", "people"), [(30, 11), (30, 10), (5, 11), (1, 11), (1, 2), (8, 1), (11, 1)])
def test_no_count_of_ten_tells_frames_from_people(frames, people, tmp_path):
    crowd = np.stack(
        [COCO[::9].repeat(3, axis=0)[:: 3 if people == 1 else 1] / 4 + [150 * n, 0] for n in range(people)], 1
    )
    content = crowd[:frames].squeeze()
    for path in [files.write_json(tmp_path / "json", content), files.write_npy(tmp_path / "npy", crowd[:frames])]:
        read = read_poses(path, BODY16, Hints("coco17"))
        assert (len(read.frames), len(read), read.frames.video_names) == (frames, frames * people, ())


@pytest.mark.parametrize("frames", [3, 10, 11])
def test_no_count_of_ten_tells_a_video_from_a_picture(frames, lift_table):
    assert timing(lift_table(["file"], [("walk", xy) for xy in PEOPLE[0][:frames]]))[:2] == (frames, 1)
    joined = lift_table(["frame"], [(n, PEOPLE[0][n]) for n in [*range(frames + 1)] * 2])
    assert len(joined.people.frames.video_names) == 2


@pytest.mark.parametrize("others_stay", [range(100), range(30, 36)], ids=["throughout", "briefly"])
@pytest.mark.parametrize(
    ("column", "label"),
    [
        ("timestamp", lambda time_s, person: 1714564800 + time_s + 0.002 * person),
        ("timestamp", lambda time_s, person: int(1000 * time_s + 0.4 * person)),
        ("person", lambda time_s, person: ["Ann", "Bo", "Cy"][person]),
    ],
    ids=["a clock for each row", "whole milliseconds", "names"],
)
def test_several_people_with_no_frame_numbers(column, label, others_stay, lift_table):
    present = [(frame, person) for frame in range(100) for person in range(3) if frame in others_stay or not person]
    lifted = lift_table([column], [(label(frame / 30, person), PEOPLE[person][frame]) for frame, person in present])
    assert timing(lifted) == pytest.approx((100, 3, 3.3), rel=1e-3)


def clock(start, form):
    return [(datetime.fromisoformat(f"2024-05-31 {start}") + timedelta(seconds=s)).strftime(form) for s in SECONDS]


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("time", clock("23:59:58", "%I:%M:%S.%f %p")),
        ("time", clock("12:59:58", "%I:%M:%S.%f")),
        ("time", clock("23:59:58", "%m/%d/%Y %H:%M:%S.%f")),
        ("time", clock("10:00:58", "%M:%S.%f")),
        ("time", clock("10:00:58", "%H:%M:%S")),
        ("time", (86398 + SECONDS) % 86400),
        ("elapsed_ms", [f"{1000 * s:,.1f}" for s in SECONDS]),
        ("frame", [f"{950 + n:_}".replace("_", " ") for n in range(100)]),
    ],
)
def test_times_as_clocks_and_spreadsheets_print_them(column, cells, lift_table):
    lifted = lift_table([column], list(zip(cells, PEOPLE[0], strict=True)))
    assert timing(lifted) == pytest.approx((100, 1, 3.3), rel=1e-3)


def test_a_decimal_comma_beside_whole_pixels_marks_no_thousands(tmp_path):
    rows = [["time_s", *(f"{axis}{n}" for n in range(17) for axis in "xy")]]
    rows += [[time, *COCO[0].astype(int).ravel()] for time in ("1,000", "1,033", "1,067")]
    (tmp_path / "table").write_text("\n".join(";".join(map(str, row)) for row in rows))
    assert read_poses(tmp_path / "table", BODY16, Hints("coco17")).frames.time_s.tolist() == [1, 1.033, 1.067]


def test_a_long_table_sorted_by_point_is_one_video(tmp_path):
    rows = ([frame, name, *COCO[frame, point]] for point, name in enumerate(files.NAMES) for frame in range(20))
    people = read_poses(files.write_csv(tmp_path / "table", [["frame", "joint", "x", "y"], *rows]), BODY16)
    np.testing.assert_allclose(people.keypoints_px, COCO[:20], atol=1e-3)


# Feet.


def feet_of(path, hints):
    people = read_poses(path, BODY20, hints)
    joints, seen = Frontend.of(BODY20, Normalisation("person", 1.0)).joints(people.keypoints_px, people.layout)
    assert seen[:, :16].all()
    return np.where(seen[..., None], joints, np.nan)[:, 16:]


def test_heels_and_toes_are_kept_where_a_file_has_them(tmp_path):
    names = files.ORDERS["mediapipe33"]
    feet = [names.index(f"{side}_{part}") for side in ("right", "left") for part in ("heel", "foot_index")]
    for spelling in ("foot_index", "big_toe", "toe"):
        header = [f"{name.replace('foot_index', spelling)}_{axis}" for name in names for axis in "xy"]
        path = files.write_csv(tmp_path / "table", [header, *PIXELS.reshape(100, -1)])
        np.testing.assert_allclose(feet_of(path, Hints()), PIXELS[:, feet], atol=1e-3)
    np.testing.assert_allclose(feet_of(files.write_npy(tmp_path / "npy", PIXELS), Hints()), PIXELS[:, feet], atol=1e-3)
    for write in (files.named_csv, files.coco_results):
        assert np.isnan(feet_of(write(tmp_path / "no feet"), Hints())).all()
        assert read_points(tmp_path / "no feet", BODY20, Hints()).schema.layout == "coco17"
    assert np.isnan(feet_of(files.write_npy(tmp_path / "npy", files.points("aic14")), Hints("aic14"))).all()


@pytest.mark.parametrize("skeleton", [BODY16, BODY20])
def test_twenty_unnamed_points_are_not_guessed_at(skeleton, lifter, tmp_path):
    header = [f"{axis}{n}" for n in range(20) for axis in "xy"]
    table = files.write_csv(tmp_path / "table", [header, *PIXELS[:, :20].reshape(100, -1)])
    for path in (files.write_npy(tmp_path / "array", PIXELS[:, :20]), table):
        with pytest.raises(InputError, match="20 points do not tell"):
            read_poses(path, skeleton, Hints(), lifter.lift_people)
        assert read_poses(path, skeleton, Hints("body20", axes="xy")).layout == "body20"


def test_labels_with_no_feet_are_read_for_a_model_with_feet(tmp_path):
    positions = np.random.default_rng(0).uniform(-1, 1, (100, 16, 3))
    for names in ({}, {"joint_names": BODY16.joint_names}):
        path = files.write_npz(tmp_path / "pairs", keypoints_px=PIXELS, positions_m=positions, **names)
        np.testing.assert_allclose(read_poses(path, BODY20).positions_m, positions, atol=1e-6)


def test_feet_that_the_model_leaves_out_are_noted(lift_array):
    def is_noted(points):
        return any("--model body-feet" in note for note in lift_array(points).notes)

    assert (is_noted(PIXELS), is_noted(COCO), is_noted(PIXELS[:, :25])) == (True, False, False)


# What is said.


def test_lift_says_what_it_guessed_and_explain_gives_a_flag_for_each_field(bundle, lift, tmp_path):
    rows = np.dstack([PIXELS / TALL, 100 * SCORES]).reshape(100, -1)
    path = files.write_csv(tmp_path / "table", np.column_stack([np.arange(100), rows]))
    arguments = "lift", path, "--model", bundle, "--image-size", "1080x1920"
    assert (
        "Guessed --columns frame,points --values x,y,score" in gfdeploy(*arguments, "--out", tmp_path / "o.csv").stdout
    )
    assert re.search(r"--score-scale 100 +guess", gfdeploy(*arguments, "--explain").stdout)
    flags = shlex.split(" ".join(field["flag"] for field in report(*arguments, "--explain")["schema"].values()))
    assert {field["source"] for field in report(*arguments, *flags, "--explain")["schema"].values()} == {"flag"}
    np.testing.assert_array_equal(lift(path, *flags), lift(path, "--image-size", "1080x1920"))


def test_flags_read_what_no_guess_does(lift, advice, lifter, tmp_path):
    points = np.dstack([SCORES, PIXELS]).reshape(100, -1)
    path = files.write_csv(tmp_path / "table", np.column_stack([points, np.full((100, 3), 0.5), 40 * np.arange(100)]))
    assert advice(path)[0][0] == "--columns"
    poses = lift(path, "--columns", "points,skip,skip,skip,time", "--values", "score,x,y", "--image-size", "1080x1920")
    np.testing.assert_allclose(poses, lifter.lift(PIXELS, "mediapipe33", TALL, SCORES), atol=1e-3)
    (tmp_path / "json").write_text(json.dumps(np.stack(PEOPLE).tolist()))
    people = read_poses(tmp_path / "json", BODY16, Hints("coco17", levels=("people", "frames")))
    assert (len(people.frames), len(people)) == (100, 300)


@pytest.mark.parametrize("bug", [AttributeError, TypeError, ValueError, KeyError, IndexError])
def test_our_own_bug_is_not_blamed_on_the_file(bug, monkeypatch, tmp_path):
    def broken(*arguments):
        raise bug("a typo")

    monkeypatch.setattr(wide, "_point_columns", broken)
    with pytest.raises(bug) as raised:
        read_poses(files.named_csv(tmp_path / "table"), BODY16)
    assert not isinstance(raised.value, InputError)


@pytest.mark.parametrize("values", [None, ("x", "y", "scores")])
def test_scores_that_follow_all_the_points(values, lift_array, lifter):
    lifted = lift_array(np.hstack([PIXELS.reshape(100, -1), SCORES]), values=values).lifted
    assert_poses(lifted, lifter.lift(PIXELS, "mediapipe33", TALL, SCORES))


@pytest.mark.parametrize("absent", [[3], [0, 1, 2, 3, 4]])
@pytest.mark.parametrize("layout", [None, "coco17"])
def test_points_numbered_from_one_with_some_never_found(absent, layout, lifter, tmp_path):
    rows = [[n, k + 1, *COCO[n, k]] for n in range(100) for k in range(17) if k not in absent]
    path = files.write_csv(tmp_path / "long", [["frame", "keypoint", "x", "y"], *rows])
    points = np.where(np.isin(np.arange(17), absent)[:, None], np.nan, COCO)
    assert_poses(lift_file(path, lifter, Hints(layout, TALL)).lifted, lifter.lift(points, "coco17", TALL))


def test_a_spreadsheets_days_are_not_taken_for_seconds(lift_table):
    lifted = lift_table(["time"], [[46_000 + second / 86_400, xy] for second, xy in zip(SECONDS, COCO, strict=True)])
    assert timing(lifted) == (100, 1, pytest.approx(3.3))


def test_a_lower_threshold_is_not_advised_where_the_weak_points_are_noise(lift_array):
    noise = np.random.default_rng(0).uniform(0, (1000, 1000, 0.04), (100, 33, 3))
    result = lift_array(np.concatenate([noise, np.dstack([PIXELS, SCORES])]))
    assert result.lifted.valid.tolist() == [False] * 100 + [True] * 100
    assert not any("--min-score" in note for note in result.notes)


def test_a_model_that_needs_whole_people_says_so():
    model = shared("reference/base_trained.pth.tar")
    clip = shared("data/clips/desk.npz")
    done = gfdeploy("lift", clip, "--model", model, "--backend", "onnxruntime", "--out", "-", status=2)
    assert "trained on whole people" in done.stderr
    assert "--min-score" not in done.stderr


def test_feet_that_the_file_lacks_are_said_to_be_guessed(feet_lifter, tmp_path):
    for points, is_guessed in ((COCO, True), (PIXELS, False)):
        notes = lift_file(files.write_npy(tmp_path / "points", points), feet_lifter, Hints(image_size=TALL)).notes
        assert any("only the model's guess" in note for note in notes) == is_guessed
