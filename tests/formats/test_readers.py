"""What is read from a file. test_schema.py has what needs the model's judgement."""

import gzip
import io
import os
import pickle
import re
import zipfile

import detector_files as files
import numpy as np
import pytest
from helpers import python
from hypothesis import given, settings
from hypothesis import strategies as st

from graformer_deploy import InputError
from graformer_deploy.formats.convert import cut
from graformer_deploy.formats.hints import Hints
from graformer_deploy.formats.infer.runs import settle_run
from graformer_deploy.formats.pose_files import read_points, read_poses
from graformer_deploy.formats.readers import parse
from graformer_deploy.formats.schema import Schema
from graformer_deploy.formats.unpickle import unpickle
from graformer_deploy.lifting.file import lift_file, notes
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.geometry import Normalisation
from graformer_deploy.pose.names import canonical
from graformer_deploy.pose.skeleton import BODY16, HAND21, Skeleton

SIZED = Hints(image_size=files.SIZE)
FRONTEND = Frontend.of(BODY16, Normalisation("person", 1.0))
PERSON = files.points()[0]
HEADER = [f"{name}_{axis}" for name in files.NAMES for axis in "xy"]
CELLS = PERSON[:, :2].ravel().tolist()
WALK = PERSON + np.arange(12)[:, None, None] * [2, 0, 0]


def read(path, hints=SIZED, skeleton=BODY16):
    return read_poses(path, skeleton, hints)


def reading(path):
    return read_points(path, BODY16, Hints("coco17"))


def frames_of(people):
    """Each person's frame number."""
    frames, index = people.timeline
    return frames.number[index].tolist()


def videos_of(people):
    frames, index = people.timeline
    return [frames.video_names[video] for video in frames.video[index]]


def table(path, **columns):
    """One person in every row, after these columns."""
    rows = ([*labels, *CELLS] for labels in zip(*columns.values(), strict=True))
    return read(files.write_csv(path / "table", [[*columns, *HEADER], *rows]))


@pytest.fixture(scope="module")
def expected(lifter):
    return lifter.lift(files.points()[..., :2], "coco17", files.SIZE, files.points()[..., 2])


@pytest.mark.parametrize("write", files.WRITERS)
def test_every_format_gives_the_same_poses(write, lifter, expected, tmp_path):
    lifted = lift_file(write(tmp_path / "input"), lifter, SIZED).lifted
    assert lifted.valid.all()
    np.testing.assert_allclose(lifted.positions_m, expected, rtol=0, atol=2e-5)
    assert frames_of(lifted.people) == ([0, 1, 2, 3] if write in files.UNNUMBERED else files.FRAMES)
    if write in (files.alphapose, files.ultralytics_txt, files.ultralytics_json):
        assert lifted.track.tolist() == [3] * 4


@pytest.mark.parametrize("layout", files.ORDERS)
def test_each_upstream_order_puts_each_limb_in_its_place(layout, tmp_path):
    people = read(files.write_npy(tmp_path / "input", files.points(layout)), Hints(layout))
    joints, _ = FRONTEND.joints(people.keypoints_px, people.layout)
    for name in files.NAMES[5:]:
        np.testing.assert_allclose(joints[:, BODY16.joint_names.index(name)], files.BODY[name], atol=1e-3)
    np.testing.assert_allclose(joints[:, BODY16.joint_names.index("head")], files.BODY["nose"], atol=5.01)


def test_with_no_model_to_judge_an_ambiguous_count_asks_for_the_layout(tmp_path):
    with pytest.raises(InputError, match="--layout body25 or body25b"):
        read(files.openpose(tmp_path / "frames", "body25"))
    with pytest.raises(InputError, match="--layout coco18 or trt_pose18"):
        read(files.CASES / "trt_pose18.npy")


def test_the_image_size_is_asked_for_only_where_needed(tmp_path):
    assert read(files.coco_results(tmp_path / "pixels"), Hints()).camera is None
    for write in (files.videopose3d, files.coco_annotations, files.mediapipe_objects):
        assert read(write(tmp_path / "sized"), Hints()).camera.image_size.tolist() == list(files.SIZE)
    for path, hints in (
        (files.mediapipe_wide(tmp_path / "wide"), Hints()),
        (files.ultralytics_txt(tmp_path / "labels"), Hints()),
        (tmp_path / "pixels", Hints(focal_px=900)),
    ):
        with pytest.raises(InputError, match="--image-size"):
            read(path, hints)


def test_a_layout_may_not_contradict_the_file(tmp_path):
    with pytest.raises(InputError, match="coco17's, not h36m17's"):
        read(files.named_csv(tmp_path / "named"), Hints("h36m17"))
    with pytest.raises(InputError, match="says that its layout is body25"):
        read(files.plain_npz(tmp_path / "npz"), Hints("body25b"))


def test_a_layout_gives_the_order_of_names_in_another_language(tmp_path):
    header = [
        f"{name}_{axis}" for name in (f"punto{letter}{letter}" for letter in "abdefghijklmnoqtu") for axis in "xy"
    ]
    path = files.write_csv(tmp_path / "table", [header, CELLS])
    with pytest.raises(InputError, match=r"puntoaa, puntobb.* are unknown.*--layout"):
        read(path)
    np.testing.assert_allclose(read(path, Hints("coco17")).keypoints_px[0], PERSON[:, :2])


@pytest.mark.parametrize(
    ("column", "cells", "seconds"),
    [
        ("time", [0, 0.04, 0.1], [0, 0.04, 0.1]),
        ("Time (ms)", [0, 1, 3], [0, 0.001, 0.003]),
        ("timestamp", [500, 540, 600], [0.5, 0.54, 0.6]),
        ("timestamp", [0, 40_000, 100_000], [0, 0.04, 0.1]),
        ("ts", [1_700_000_000_000, 1_700_000_000_040, 1_700_000_009_000], [1.7e9, 1.7e9 + 0.04, 1.7e9 + 9]),
        ("time", ["0:01:00.5", "0:01:00.75", "0:01:01"], [60.5, 60.75, 61]),
        (
            "datetime",
            ["1970-01-02T00:00:00.25", "1970-01-02 00:00:01", "1970-01-02 00:01:00"],
            [86400.25, 86401, 86460],
        ),
        (
            "file",
            ["cam_1700000000.25.png", "cam_1700000000.5.png", "cam_1700000001.0.png"],
            1.7e9 + np.r_[0.25, 0.5, 1],
        ),
    ],
)
def test_times_in_any_unit(column, cells, seconds, tmp_path):
    people = table(tmp_path, **{column: cells})
    np.testing.assert_allclose(people.frames.time_s, seconds, rtol=0, atol=1e-6)
    assert frames_of(people) == [0, 1, 2]


def test_the_rate_of_times_in_whole_milliseconds(tmp_path):
    assert table(tmp_path, time_ms=[0, 33, 67, 100, 900, 933, 967, 1000]).frames.rate() == pytest.approx(30)


def test_a_clock_of_whole_seconds_does_not_merge_frames(tmp_path):
    people = table(tmp_path, time=["12:00:01", "12:00:01", "12:00:02"])
    assert (frames_of(people), people.frames.time_s) == ([0, 1, 2], None)
    assert "times are not used" in next(notes(reading(tmp_path / "table")))
    assert frames_of(table(tmp_path, time=[0.5, 0.5, 0.55])) == [0, 0, 1]


def test_videos_keep_their_own_frames(tmp_path):
    for column, names in (("video", "aab"), ("filename", ["a.mp4", "a.mp4", "b.mp4"]), ("file", "aab")):
        people = table(tmp_path, frame=[0, 1, 0], **{column: names})
        assert (frames_of(people), videos_of(people)) == ([0, 1, 0], list(names))
    people = table(tmp_path, image=["cam1/07.jpg", "cam1/08.jpg", "cam2/07.jpg"])
    assert (frames_of(people), videos_of(people)) == ([7, 8, 7], ["cam1", "cam1", "cam2"])
    assert videos_of(table(tmp_path, frame=[*range(12), *range(12)])) == ["1"] * 12 + ["2"] * 12
    assert frames_of(table(tmp_path, file=["walk01"] * 30)) == list(range(30))
    assert videos_of(table(tmp_path, image=["cat.jpg", "dog.jpg"])) == ["cat.jpg", "dog.jpg"]


@pytest.mark.parametrize(
    ("tree", "frames", "videos"),
    [
        (PERSON, [0], ()),
        (WALK[:3], [0, 1, 2], ()),
        ([PERSON, PERSON + [300, 0, 0]], [0, 0], ()),
        ([PERSON, None, [], PERSON], [0, 3], ()),
        ([[PERSON, PERSON + [300, 0, 0]], [], [PERSON]], [0, 0, 2], ()),
        ([WALK, WALK], [*range(12)] * 2, ("0", "1")),
        ({"walk": WALK, "run": WALK}, [*range(12)] * 2, ("walk", "run")),
        ({"filename": "a.mp4", "timestamp": "2024-01-01 10:00:00", "frames": WALK[:2]}, [0, 1], ("a.mp4",)),
        ({"image": "a.jpg", "keypoints": [PERSON, PERSON + [300, 0, 0]]}, [0, 0], ()),
        ([{"frame_3": [PERSON]}, {"frame_4": []}, {"frame_5": [PERSON]}], [3, 5], ()),
        ({"world_4.jpg": {"people": [PERSON]}, "world_6.jpg": {"people": [PERSON]}}, [4, 6], ()),
    ],
)
def test_the_levels_of_a_tree(tree, frames, videos, tmp_path):
    people = reading(files.write_json(tmp_path / "tree", tree)).people
    assert (frames_of(people), people.frames.video_names) == (frames, videos)


def test_what_stands_beside_the_points_in_a_tree(tmp_path):
    frames = [
        {"frame": 4, "time_ms": 100, "track_ids": [7, 2], "keypoints": [PERSON, PERSON], "mood": "good"},
        {"frame": 5, "time_ms": 150, "track_ids": [], "keypoints": []},
        {"frame": 6, "time_ms": 200, "track_ids": [2], "keypoints": [PERSON]},
    ]
    result = reading(files.write_json(tmp_path / "tree", {"fps": 20, "img_shape": [960, 1280], "frames": frames}))
    people = result.people
    assert (people.track.tolist(), frames_of(people), people.frames.number.tolist()) == (
        [7, 2, 2],
        [4, 4, 6],
        [4, 5, 6],
    )
    assert (people.frames.time_s.tolist(), people.frames.fps) == ([0.1, 0.15, 0.2], 20)
    assert (people.camera.image_size.tolist(), result.unread) == ([1280, 960], ["mood"])


@pytest.mark.parametrize(
    ("array", "frames"),
    [
        (PERSON, [0]),
        (WALK[None], range(12)),
        (WALK[:, None, None], range(12)),
        (WALK.swapaxes(1, 2), range(12)),
        (np.stack([PERSON, PERSON + [300, 0, 0]])[None], [0, 0]),
        (np.stack([WALK, WALK + [300, 0, 0]], axis=1), np.arange(12).repeat(2)),
        (np.stack([WALK, WALK]).reshape(2, 12, 51), [*range(12)] * 2),
        (np.insert(WALK, 0, np.arange(17), axis=2), range(12)),
    ],
)
def test_the_axes_of_an_array(array, frames, tmp_path):
    people = reading(files.write_npy(tmp_path / "array", array)).people
    assert frames_of(people) == list(frames)
    np.testing.assert_allclose(np.column_stack([people.keypoints_px[0], people.scores[0]]), PERSON, rtol=1e-6)


def test_a_sentinel_stays_missing_when_it_is_scaled_or_flipped(tmp_path):
    values = files.fractions()[..., :2]
    values[0, 9], values[1, 10] = -1, 0
    people = read(files.write_npy(tmp_path / "array", values), Hints("coco17", files.SIZE, axes="y-up"))
    assert np.argwhere(np.isnan(people.keypoints_px[..., 0])).tolist() == [[0, 9], [1, 10]]
    np.testing.assert_allclose(people.keypoints_px[2, :, 1], 960 - files.points()[2, :, 1], atol=1e-3)


def test_stray_labels(tmp_path):
    assert table(tmp_path, person=["Ann", "ANN", "Bo", ""]).track.tolist() == [0, 0, 1, -1]
    with pytest.raises(InputError, match="one time is 'Total'"):
        table(tmp_path, time=[0.1, 0.2, "Total"])


@pytest.mark.parametrize("layout", ["coco18", "crowdpose14", "halpe26"])
def test_a_run_of_numbers_is_cut_into_the_right_points(layout, tmp_path):
    rows = parse(files.write_npy(tmp_path / "array", files.points(layout).reshape(4, -1)))
    points = cut(rows, settle_run(rows, Schema())).values[..., :2]
    np.testing.assert_allclose(points, files.points(layout)[..., :2], rtol=1e-6)


@pytest.mark.parametrize("missing", [0, float("nan")])
def test_a_large_json_file_gives_what_its_beginning_gives(missing, tmp_path):
    person = {"keypoints": PERSON[:, :2].tolist(), "keypoint_scores": [missing, *PERSON[1:, 2].tolist()]}
    frames = [{"time_ms": 1_700_000_000_000 + n, "people": [person] * (n % 3)} for n in range(3500)]
    small, large = (reading(files.write_json(tmp_path / "tree", {"frames": part})) for part in (frames[:9], frames))
    assert (tmp_path / "tree").stat().st_size > 2**20
    assert (len(large.people), frames_of(large.people)[:9]) == (3499, [1, 2, 2, 4, 5, 5, 7, 8, 8])
    np.testing.assert_array_equal(large.people.frames.time_s[:9], small.people.frames.time_s)
    for name in ("keypoints_px", "scores"):
        np.testing.assert_array_equal(getattr(large.people, name)[-9:], getattr(small.people, name))


def test_two_people_in_one_row(tmp_path):
    header = [f"person{n}_{name}" for n in (0, 1) for name in HEADER]
    people = read(files.write_csv(tmp_path / "table", [header, *[CELLS + [cell + 9 for cell in CELLS]] * 2]))
    assert (frames_of(people), people.track) == ([0, 0, 1, 1], None)
    np.testing.assert_allclose(people.keypoints_px[3], PERSON[:, :2] + 9)


def test_a_video_of_label_files_gets_its_empty_frames(tmp_path):
    folder = files.ultralytics_txt(tmp_path / "labels")
    (folder / "clip_11.txt").rename(folder / "clip_14.txt")
    assert read(folder).frames.number.tolist() == [8, 9, 10, 11, 12, 13, 14]


@pytest.mark.parametrize(("ending", "track"), [("", -1), ("0.99", -1), ("1", 1), ("2", 2), ("0.99 1", 1)])
def test_a_label_line_may_end_in_a_confidence_an_id_or_both(ending, track, tmp_path):
    points = " ".join(map(str, (PERSON[:, :2] / files.SIZE).ravel()))
    (tmp_path / "clip_1.txt").write_text(f"0 0.5 0.5 0.2 0.7 {points} {ending}\n")
    assert read(tmp_path).track.tolist() == [track]


def _zip(member):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(member, "")
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"\0\0\0\x20ftypisom\0\0\2\0", "a video"),
        (b"\xff\xd8\xff\xe0\0\x10JFIF", "a picture"),
        (gzip.compress(b"[]"), "gzip"),
        (_zip("[Content_Types].xml"), "spreadsheet"),
        (_zip("frames/0.json"), "zip archive"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("nose_x,nose_y".encode("utf-16"), "UTF-16"),
        (b'{"name": "app", "version": 2}', "its keys are name, version"),
        (rb'{"images": [{"\ud800": 1}], "annotations": []}', "not laid out as COCO's"),
        (b"epoch,loss\n1,0.5\n", "its first are epoch, loss"),
        ((files.CASES / "pixels.trc").read_bytes().replace(b"px", b"mm"), "3D markers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",  # archives hold the time, and workers must agree on ids
)
def test_a_file_that_is_not_ours_is_named(content, kind, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=kind):
        read(tmp_path / "file")


SAVED_AS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "quoted decimal commas": lambda text: re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', text),
    "a BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n,,,\n"),
    "a last row of dashes": lambda text: text + "-,-,-\n" * text[0].isalpha(),
    "a title row": lambda text: "Session 3, camera 2\n" + "," * 99 + "\n" + text,
    "a separator ending each row": lambda text: text.replace("\n", ",\n"),
    "upper case": str.upper,
    "a title in Latin-1": lambda text: "S\udce9ance 3\n" + text,
    "line ends of old Macs": lambda text: text.replace("\n", "\r"),
    "bars": lambda text: text.replace(",", "|"),
    "every cell quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "spaces": lambda text: text.replace(",", " , "),
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("write", files.TABLES)
def test_tables_as_people_save_them(write, form, tmp_path):
    clean = write(tmp_path / "clean")
    (tmp_path / "saved").write_bytes(SAVED_AS[form](clean.read_text()).encode(errors="surrogateescape"))
    saved, wanted = read(tmp_path / "saved"), read(clean)
    for name in ("keypoints_px", "scores", "layout"):
        np.testing.assert_array_equal(getattr(saved, name), getattr(wanted, name))
    assert frames_of(saved) == frames_of(wanted)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [('"1,234"', "one decimal mark"), ("12 px", "line 3 has '12 px'"), ("1,2", "line 3 has 53 cells")],
)
def test_a_doubtful_cell_names_its_line(cell, cause, tmp_path):
    lines = files.named_csv(tmp_path / "table").read_text().splitlines()
    lines[2] = re.sub(r",[^,]*", f",{cell}", lines[2], count=1)
    (tmp_path / "table").write_text("\n".join(lines))
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "table")


@pytest.mark.parametrize(
    ("write", "old", "new", "cause"),
    [
        (files.named_csv, "\n11,", "\nTotal,", "one frame is 'Total'"),
        (files.named_csv, "\n11,", "\nend of table\n11,", "line 5 has 1 cells"),
        (files.named_csv, "left_ear_", "LEye_", "two of its points are left_eye"),
        (files.mediapipe_long, "9,NOSE", "9,NOES", "'NOES', which is unknown"),
        (files.alphapose, '[{"', '// people\n[{"', "not valid JSON"),
    ],
)
def test_stray_text_is_named(write, old, new, cause, tmp_path):
    (tmp_path / "stray").write_text(write(tmp_path / "clean").read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "stray")


def test_one_row_in_another_case_is_the_same_point(tmp_path):
    clean = files.mediapipe_long(tmp_path / "clean")
    (tmp_path / "edited").write_text(clean.read_text().replace("9,LEFT_HIP", "9,Left hip"))
    np.testing.assert_array_equal(read(tmp_path / "edited").keypoints_px, read(clean).keypoints_px)


def test_empty_cells_are_missing_joints(tmp_path):
    lines = files.named_csv(tmp_path / "table").read_text().splitlines()
    lines[1], lines[2] = re.sub(r",[^,]*,[^,]*", ",,NA", lines[1], count=1), "9"
    (tmp_path / "table").write_text("\n".join(lines))
    missing = np.isnan(read(tmp_path / "table").keypoints_px).all(axis=2)
    assert missing.sum(axis=1).tolist() == [1, 17, 0, 0]


def test_names():
    assert {canonical(name) for name in ("LShoulder", "shoulder-left", "LEFT_SHOULDER", "l shoulder")} == {
        "left_shoulder"
    }
    hand = ["THUMB_CMC", "INDEX_FINGER_TIP", "pinky_finger2", "left_hand_root", "right_forefinger1"]
    assert [canonical(name) for name in hand] == [
        "thumb_1",
        "index_4",
        "little_2",
        "left_hand_wrist",
        "right_hand_index_1",
    ]


def test_hands_and_their_sides(tmp_path):
    left, right = np.random.default_rng(0).uniform(100, 900, (2, 21, 3)) * [1, 1, 0] + [0, 0, 1]
    person = {"pose_keypoints_2d": PERSON.ravel()}
    person |= {"hand_left_keypoints_2d": left.ravel(), "hand_right_keypoints_2d": right.ravel()}
    listed = [
        {"handedness": [{"category_name": "Left"}], "landmarks": left},
        {"handedness": "Right", "landmarks": right},
    ]
    header = [f"{side}_hand_{n}_{axis}" for side in ("left", "right") for n in range(21) for axis in "xyc"]
    for path in (
        files.write_json(tmp_path / "openpose", {"people": [person]}),
        files.write_json(tmp_path / "listed", {"hands": listed}),
        files.write_npy(tmp_path / "whole", np.concatenate([np.full((91, 3), (5, 6, 1)), left, right])),
        files.write_csv(tmp_path / "table", [header, [*left.ravel(), *right.ravel()]]),
    ):
        hands = read(path, Hints(), HAND21)
        assert (hands.side.tolist(), frames_of(hands)) == (["left", "right"], [0, 0])
        np.testing.assert_allclose(hands.keypoints_px, np.stack([left, right])[..., :2], rtol=1e-6)
        assert read(path, Hints(side="left"), HAND21).side.tolist() == ["left"]
    files.write_npy(tmp_path / "one", left)
    with pytest.raises(InputError, match="--side"):
        read(tmp_path / "one", Hints(), HAND21)
    with pytest.raises(InputError, match="--model hand"):
        read(tmp_path / "one")


WITH_TOES = Skeleton(
    "with_toes", (*BODY16.joint_names, "left_big_toe", "right_big_toe"), (*BODY16.edges, (6, 16), (3, 17))
)


def test_an_own_skeleton_is_fed_by_layouts_and_by_names(tmp_path):
    values = files.points("mediapipe33")
    values[:, 31:, :2] = [(11, 12), (21, 22)]  # the left and the right foot's index
    header = [f"{name}_{axis}" for name in files.ORDERS["mediapipe33"] for axis in "xyv"]
    frontend = Frontend.of(WITH_TOES, Normalisation("person", 1.0))
    for path in (
        files.write_npy(tmp_path / "array", values),
        files.write_csv(tmp_path / "table", [header, *values.reshape(4, -1)]),
    ):
        people = read(path, SIZED, WITH_TOES)
        joints, _ = frontend.joints(people.keypoints_px, people.layout)
        np.testing.assert_allclose(joints[0, 16:], [(11, 12), (21, 22)])
        np.testing.assert_allclose(joints[:, 0], (files.BODY["left_hip"] + files.BODY["right_hip"]) / 2, atol=1e-3)
    for write in (files.named_csv, files.coco_results):
        with pytest.raises(InputError, match="left_big_toe, right_big_toe"):
            read(write(tmp_path / "no toes"), SIZED, WITH_TOES)


def test_3d_joints_are_taken_by_name(tmp_path):
    positions = np.random.default_rng(0).uniform(-1, 1, (3, 18, 3)).astype(np.float32)
    path = files.write_npz(tmp_path / "own", positions_m=positions[:, ::-1], joint_names=WITH_TOES.joint_names[::-1])
    np.testing.assert_array_equal(read(path, Hints(), WITH_TOES).positions_m, positions)
    np.testing.assert_array_equal(read(path, Hints()).positions_m, positions[:, :16])
    files.write_npz(path, positions_m=positions[:, :17], joint_names=files.NAMES)
    with pytest.raises(InputError, match="lack pelvis, spine, thorax, head"):
        read(path, Hints())
    files.write_npz(path, positions_m=positions[:, :17], joint_names=files.NAMES[:5])
    with pytest.raises(InputError, match="5 joint_names and 17"):
        read(path, Hints())


def test_labelled_hands_keep_their_own_points_and_joints(tmp_path):
    rng = np.random.default_rng(0)
    pixels, positions = rng.uniform(100, 900, (3, 133, 2)), rng.uniform(-0.1, 0.1, (3, 21, 3))
    path = files.write_npz(
        tmp_path / "pairs", keypoints_px=pixels, positions_m=positions, side=["left", "right", "left"]
    )
    hands = read(path, Hints(), HAND21)
    np.testing.assert_allclose(hands.keypoints_px, [pixels[0, 91:112], pixels[1, 112:], pixels[2, 91:112]], rtol=1e-6)
    lefts = read(path, Hints(side="left"), HAND21)
    np.testing.assert_allclose(lefts.positions_m, positions[[0, 2]], rtol=1e-6)
    np.testing.assert_allclose(lefts.keypoints_px, pixels[[0, 2], 91:112], rtol=1e-6)


def test_a_labelled_file_past_the_limit_is_refused_from_its_header(tmp_path):
    header = {"descr": "<f4", "fortran_order": False, "shape": (3_000_000, 17, 3)}
    with zipfile.ZipFile(tmp_path / "big", "w") as archive, archive.open("positions_m.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(InputError, match="limit is 2,000,000"):
        read(tmp_path / "big")


@settings(max_examples=300)
@given(data=st.data(), write=st.sampled_from(files.WRITERS))
def test_a_mutated_file_gives_poses_or_our_error(data, write, lifter, tmp_path_factory):
    path = write(tmp_path_factory.mktemp("mutated") / "input")
    file = min(path.iterdir()) if path.is_dir() else path
    content = file.read_bytes()
    at = data.draw(st.integers(0, min(len(content), 300)) | st.integers(0, len(content)))
    inserted = data.draw(st.binary(max_size=3) | st.sampled_from([b"null", b"[]", b'"', b",", b"\n", b"1e999", b"-"]))
    file.write_bytes(content[:at] + inserted + content[at + data.draw(st.sampled_from([0, 1, 7, 60, 10**6])) :])
    try:
        lifted = lift_file(path, lifter, SIZED).lifted
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert np.isfinite(lifted.positions_m[lifted.valid]).all()


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_plain_pickles_load(protocol):
    arrays = [np.arange(6.0).reshape(2, 3).T, np.array(["a", "bc"]), np.array([1, 2], ">i2"), np.zeros((0, 2))]
    loaded = unpickle(pickle.dumps({"arrays": arrays, "scalar": np.float32(1.5), "rest": (None, "é")}, protocol), "it")
    assert (loaded["scalar"], loaded["rest"]) == (1.5, (None, "é"))
    for got, wanted in zip(loaded["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_pickled_code_is_not_run(tmp_path):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    np.savez(tmp_path / "custom.npz", positions_2d={"clip": Hostile()}, metadata={})
    with pytest.raises(InputError, match="pickled code"):
        read(tmp_path / "custom.npz")
    assert not (tmp_path / "ran").exists()


def test_huge_claims_are_refused_under_a_memory_cap(tmp_path):
    def header(shape, kind="<f4"):
        np.lib.format.write_array_header_1_0(
            text := io.BytesIO(), {"descr": kind, "fortran_order": False, "shape": shape}
        )
        return text.getvalue()

    (tmp_path / "rows").write_bytes(header((3_000_000, 17, 2)))
    (tmp_path / "values").write_bytes(header((1, 10**6, 10**6)))
    (tmp_path / "memo").write_bytes(header((), "|O") + b"\x80\x02]r\xff\xff\xff\x7f.")
    with zipfile.ZipFile(tmp_path / "zipped", "w") as archive:
        archive.writestr("keypoints_px.npy", header((1, 10**6, 10**6)))
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(5 * 2**30)
    code = """
import resource, sys, pathlib
from graformer_deploy.formats.readers import InputError, parse
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
for name in "rows values memo zipped sparse".split():
    try:
        parse(pathlib.Path(sys.argv[1], name))
    except InputError as error:
        print(error)
"""
    causes = ["limit is 2,000,000", "claims the shape", "memo is corrupt", "claims the shape", "limit is 4,294,967,296"]
    assert all(cause in line for cause, line in zip(causes, python(code, tmp_path).splitlines(), strict=True))
