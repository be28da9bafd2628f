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
from graformer_deploy.formats.resolve import Hints, read_detections
from graformer_deploy.formats.unpickle import unpickle
from graformer_deploy.lifting.file import lift_all
from graformer_deploy.pose.layouts import LAYOUTS
from graformer_deploy.pose.names import canonical
from graformer_deploy.pose.skeleton import BODY16, HAND21
from graformer_deploy.pose.synthetic.scenes import synthetic_poses

SIZED = Hints(image_size=files.SIZE)


def read(path, hints=SIZED):
    return read_detections(path, BODY16, hints)


@pytest.fixture(scope="module")
def expected(lifter):
    return lifter.lift(files.points()[..., :2], "coco17", files.SIZE, files.points()[..., 2])


@pytest.mark.parametrize("write", files.WRITERS)
def test_every_format_gives_the_same_poses(write, lifter, expected, tmp_path):
    found = read(write(tmp_path / "input"))
    np.testing.assert_allclose(lift_all(lifter, found).positions_m, expected, rtol=0, atol=2e-5)
    unnumbered = write in (files.bare_csv, files.plain_npy, files.videopose3d)
    assert found.frame.tolist() == ([0, 1, 2, 3] if unnumbered else files.FRAMES)
    if write in (files.alphapose, files.ultralytics_txt, files.ultralytics_json):
        assert found.track.tolist() == [3] * 4


@pytest.mark.parametrize("layout", ["body25", "body25b"])
def test_an_ambiguous_count_asks_for_the_layout(layout, lifter, expected, tmp_path):
    folder = files.openpose(tmp_path / "frames", layout)
    with pytest.raises(InputError, match="--layout body25 or body25b"):
        read(folder)
    found = read(folder, Hints(layout, files.SIZE))
    np.testing.assert_allclose(lift_all(lifter, found).positions_m, expected, rtol=0, atol=2e-5)


def test_the_image_size_is_asked_for_only_where_needed(tmp_path):
    assert read(files.coco_results(tmp_path / "pixels"), Hints()).image_size is None
    assert read(files.videopose3d(tmp_path / "sized"), Hints()).image_size[0].tolist() == list(files.SIZE)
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


SAVED_AS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "quoted decimal commas": lambda text: re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', text),
    "a BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n,,,\n"),
    "a title row": lambda text: "Session 3, camera 2\n" + text,
    "a separator ending each row": lambda text: text.replace("\n", ",\n"),
    "upper case": str.upper,
    "spaces": lambda text: text.replace(",", " , "),
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("write", files.TABLES)
def test_tables_as_people_save_them(write, form, tmp_path):
    clean = write(tmp_path / "clean")
    (tmp_path / "saved").write_bytes(SAVED_AS[form](clean.read_text()).encode())
    found, wanted = read(tmp_path / "saved"), read(clean)
    for name in ("points", "scores", "frame", "layout"):
        np.testing.assert_array_equal(getattr(found, name), getattr(wanted, name))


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
    np.testing.assert_array_equal(read(tmp_path / "edited").points, read(clean).points)


def test_empty_cells_are_missing_joints(tmp_path):
    lines = files.named_csv(tmp_path / "table").read_text().splitlines()
    lines[1], lines[2] = re.sub(r",[^,]*,[^,]*", ",,NA", lines[1], count=1), "9"
    (tmp_path / "table").write_text("\n".join(lines))
    missing = np.isnan(read(tmp_path / "table").points).all(axis=2)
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
    left, right = np.pad(synthetic_poses(HAND21, 2).keypoints_px, ((0, 0), (0, 0), (0, 1)), constant_values=1)
    person = {"hand_left_keypoints_2d": left.ravel(), "hand_right_keypoints_2d": right.ravel()}
    whole = np.concatenate([np.ones((len(LAYOUTS["wholebody133"]) - 42, 3)), left, right])
    np.save(tmp_path / "whole.npy", whole)
    for path in (files.write_json(tmp_path / "openpose", {"people": [person]}), tmp_path / "whole.npy"):
        found = read_detections(path, HAND21, Hints())
        assert found.side.tolist() == ["left", "right"]
        np.testing.assert_allclose(found.points, np.stack([left, right])[..., :2], rtol=1e-6)
        assert read_detections(path, HAND21, Hints(side="left")).side.tolist() == ["left"]
    np.save(tmp_path / "one.npy", left)
    with pytest.raises(InputError, match="--side"):
        read_detections(tmp_path / "one.npy", HAND21, Hints())
    with pytest.raises(InputError, match="--model hand"):
        read(tmp_path / "one.npy")


@settings(max_examples=600)
@given(data=st.data(), write=st.sampled_from(files.WRITERS))
def test_a_mutated_file_gives_poses_or_our_error(data, write, lifter, tmp_path_factory):
    path = write(tmp_path_factory.mktemp("mutated") / "input")
    file = min(path.iterdir()) if path.is_dir() else path
    content = file.read_bytes()
    at = data.draw(st.integers(0, min(len(content), 300)) | st.integers(0, len(content)))
    inserted = data.draw(st.binary(max_size=3) | st.sampled_from([b"null", b"[]", b'"', b",", b"\n", b"1e999", b"-"]))
    file.write_bytes(content[:at] + inserted + content[at + data.draw(st.sampled_from([0, 1, 7, 60, 10**6])) :])
    try:
        lifted = lift_all(lifter, read(path))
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
from graformer_deploy.formats.readers import InputError, read_raw
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
for name in "rows values memo zipped sparse".split():
    try:
        read_raw(pathlib.Path(sys.argv[1], name))
    except InputError as error:
        print(error)
"""
    causes = ["limit is 2,000,000", "claims the shape", "memo is corrupt", "claims the shape", "limit is 4,294,967,296"]
    assert all(cause in line for cause, line in zip(causes, python(code, tmp_path).splitlines(), strict=True))
