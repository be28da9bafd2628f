"""`Pipeline` in C++ and C against Python's, and the rest of the C API from C and from Rust."""

import re

import numpy as np
import pytest
from cpp_programs import (
    Driver,
    assert_poses,
    assert_tracked,
    cmake,
    execute,
    lifts_of,
    need_tools,
    video_arguments,
    walking_crowd,
)
from helpers import ROOT, blocks
from lift_vectors import CAMERAS, assert_same_lifts, vectors

from graformer_deploy import Camera, InputError, Pipeline
from graformer_deploy.pose.skeleton import BODY16
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs

pytestmark = pytest.mark.xdist_group("cpp")
CAMERA = CAMERAS["wide"]
PAGE = ROOT / "docs/c.md"


@pytest.fixture(params=["driver", "c_driver"])
def replay(request, sanitized_build, cpu_bundle):
    """A video through the pipeline, in each language."""

    def run(video, layout="coco17", ids=None, **settings):
        arguments = video_arguments(video, **({"ids": ids} if ids else {})) | {"camera": CAMERA.lens_numbers()}
        return Driver(sanitized_build / request.param)(
            "pipeline", bundle=cpu_bundle, layout=layout, **arguments | settings
        )

    return run


@pytest.mark.parametrize(("layout", "people", "frames"), [("coco17", 5, 80), ("trt_pose18", 150, 8), ("lsp14", 2, 8)])
def test_a_crowd_gives_pythons_very_results(replay, python_lifter, layout, people, frames):
    video = walking_crowd(python_lifter.frontend, layout, people, frames)
    pipeline = Pipeline(python_lifter, layout, CAMERA)
    assert_tracked(replay(video, layout), [pipeline.update(*frame) for frame in video])


def test_the_detectors_ids_a_height_and_a_reset(replay, python_lifter):
    video, rng = walking_crowd(python_lifter.frontend, "coco17", people=4, frames=60, seed=1), np.random.default_rng(0)
    ids = [rng.integers(-9, 6, len(rows)) for rows, _ in video]  # most are none, some repeat, and some were ours
    pipeline, expected = Pipeline(python_lifter, "coco17", CAMERA, height_m=1.9, min_score=0.25), []
    for number, frame in enumerate(video):
        if number == 40:
            pipeline.reset()
        expected.append(pipeline.update(*frame, ids[number]))
    assert_tracked(replay(video, ids=ids, height_m=1.9, min_score=0.25, reset_at=40), expected)


def test_a_track_ends_after_30_frames_unseen(replay):
    person, nobody = np.dstack([vectors("body").batch.pixels[:1], np.ones((1, 17))]), np.empty((0, 17, 3))
    frames = [person, *[nobody] * 29, person, *[nobody] * 30, person]
    assert replay([(rows, number / 30) for number, rows in enumerate(frames)]).tracks.tolist() == [0, 0, 1]


def test_a_track_that_was_forgotten_stays_so_when_the_clock_goes_back(replay):
    person, nobody = np.dstack([vectors("body").batch.pixels[:1], np.ones((1, 17))]), np.empty((0, 17, 3))
    moved = person.copy()
    moved[0, 9, 0] += 40  # a wrist
    returned = replay([(person, 0), (nobody, 1.5), (moved, 0.03125)])
    assert returned.tracks.tolist() == [0, 0]
    assert_poses(returned.poses[48:], replay([(moved, 0)]).poses, within_mm=0)


def test_points_with_no_scores_no_camera_and_no_smoothing(replay, python_lifter):
    video = [(rows[..., :2], time_s) for rows, time_s in walking_crowd(python_lifter.frontend, "coco17", 3, 8)]
    pipeline = Pipeline(python_lifter, "coco17", smooth=False)
    result = replay(video, camera=None, no_scores=True, no_smoothing=True)
    assert_tracked(result, [pipeline.update(*frame) for frame in video])


def test_a_detectors_rows_are_read_where_they_lie(replay, python_lifter):
    video = walking_crowd(python_lifter.frontend, "coco17", people=3, frames=8)
    padded = [(np.pad(rows, [(0, 0), (0, 2), (0, 1)], constant_values=700), time_s) for rows, time_s in video]
    pipeline = Pipeline(python_lifter, "coco17", CAMERA)
    assert_tracked(replay(padded, point_stride=4, person_stride=76), [pipeline.update(*frame) for frame in video])


def test_a_bad_frame_gets_pythons_error_and_changes_nothing(replay, python_lifter):
    video = walking_crowd(python_lifter.frontend, "coco17", people=2, frames=12, seed=2)
    person = np.dstack([vectors("body").batch.pixels[:1], np.ones((1, 17))])
    bad_frames = [(person, np.nan), (person / [1920, 1080, 1], 99), (person * [1, 1, 100], 99)]
    pipeline, errors = Pipeline(python_lifter, "coco17", CAMERA), []
    for frame in bad_frames:
        with pytest.raises(InputError) as refusal:
            pipeline.update(*frame)
        errors.append(str(refusal.value))
    result = replay(video[:2] + bad_frames + video[2:])
    assert result.printed.splitlines() == errors
    assert_tracked(result, [pipeline.update(*frame) for frame in video])


def test_a_bad_person_spoils_nobody_else(replay):
    person = np.dstack([vectors("body").batch.pixels[:1], np.ones((1, 17))])
    others = [person / [1920, 1080, 1], person * [1, 1, 100] - [700, 0, 0], person * np.nan, person * 1e30]
    alone, among = (
        replay([(np.concatenate(rows), n / 30) for n in range(3)]) for rows in ([person], [person, *others])
    )
    assert among.valid.tolist() == [1, 0, 0, 0, 0] * 3
    assert_poses(among.poses.reshape(3, 5, 48)[:, 0], alone.poses.reshape(3, 48), within_mm=0)


def test_steady_tracks_allocate_nothing(driver, cpu_bundle, python_lifter):
    rows, _ = walking_crowd(python_lifter.frontend, "coco17", people=12, frames=1)[0]
    arguments = video_arguments([(rows, number / 30) for number in range(6)])
    assert driver("pipeline", bundle=cpu_bundle, layout="coco17", **arguments).allocations[2:].tolist() == [0] * 4


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"layout": "coco"}, "layout 'coco' cannot feed a body16 model; expected one of: "),
        ({"height_m": 1.8, "no_smoothing": True}, "height_m is held by the smoother"),
        ({"point_stride": 2}, "a point takes 3 floats"),
        ({"person_stride": 50}, "take 51 floats"),
    ],
)
def test_bad_options_are_refused_before_any_frame(driver, cpu_bundle, settings, cause):
    assert cause in driver.error_of("pipeline", bundle=cpu_bundle, **{"layout": "coco17"} | settings)


# The rest of the C API


def test_c_describes_the_model_and_runs_its_network(c_driver, cpu_bundle, python_lifter):
    inputs = synthetic_inputs(python_lifter.frontend, 3)
    result = c_driver("run", bundle=cpu_bundle, backend="auto", describe=True, inputs=inputs)
    assert_poses(result.poses, python_lifter.run(inputs), within_mm=0)
    parents = [-1, 0, 1, 2, 0, 4, 5, 0, 7, 8, 8, 10, 11, 8, 13, 14]
    joints = [f"{name} {parent}" for name, parent in zip(BODY16.joint_names, parents, strict=True)]
    assert result.printed.splitlines() == [python_lifter.description.replace(" on cpu", ""), *joints]


def test_c_lifts_with_every_detail(c_driver, cpu_bundle, python_lifter):
    batch = vectors("body").batch.rows(slice(22, 44))
    rows = np.dstack([batch.pixels, batch.scores])
    result = c_driver("lift", bundle=cpu_bundle, layout="coco17", rows=rows, people=22, camera=CAMERA.lens_numbers())
    expected = python_lifter.lift_in_full(batch.pixels, "coco17", scores=batch.scores, camera=CAMERA)
    assert_same_lifts(lifts_of(result, 16), expected, within_mm=0)


def test_each_misuse_of_c_gives_a_status_and_a_cause(c_driver, cpu_bundle):
    expected = [
        "1 the bundle's path is a null pointer",
        "1 the place for the handle is a null pointer",
        "1 backend is 'cuda'; expected one of: auto, fused, tensorrt, fused-cpu, libtorch",
        "1 threads is 4294967295; expected at most 1024",
        "2 tensorrt: the bundle holds no engine and no fp16 graph for tensorrt: stripped without --backend tensorrt",
        "1 image_size must be positive, got -1",
        "1 the distortion is a null pointer",
        "1 distortion has 18446744073709551615 coefficients",
        "1 the lifter is a null pointer",
        "1 the layout is a null pointer",
        "1 the input or the output is a null pointer",
        "1 the number of people is 18446744073709551615",
        "1 the output overlaps the input",
        "2 device memory needs the fused or TensorRT backend",
        "1 the pipeline is a null pointer",
        "1 a side is 7",
        "1 the result is a null pointer",
    ]
    printed = c_driver("misuse", bundle=cpu_bundle).printed.splitlines()
    assert [line[: len(start)] for line, start in zip(printed, expected, strict=True)] == expected


def assert_prints_pythons_head(program, cpu_bundle, python_lifter):
    """The manual's programs take a bundle, and read one person's x, y and score for each frame from stdin."""
    person = np.dstack([vectors("body").batch.pixels[:1], np.ones((1, 17))]).astype(np.float32)
    frames = [person + np.float32([9 * number, 0, 0]) for number in range(4)]
    pipeline = Pipeline(python_lifter, "coco17", Camera((1920, 1080)))
    expected = [[0, *pipeline.update(rows, number / 30).poses[0, 9]] for number, rows in enumerate(frames)]
    lines = "".join(" ".join(map(repr, rows.ravel().tolist())) + "\n" for rows in frames)
    printed = execute(program, cpu_bundle, input=lines).stdout
    np.testing.assert_allclose(np.array(re.findall(r"-?\d[\d.]*", printed), float).reshape(4, 4), expected, atol=1e-3)
    assert "is not a bundle" in execute(program, ROOT, status=1).stderr


def test_the_manuals_c_program(installed, cpu_bundle, python_lifter, tmp_path):
    (tmp_path / "live.c").write_text(blocks(PAGE, "c"))
    (tmp_path / "CMakeLists.txt").write_text(blocks(PAGE, "cmake"))
    cmake("-S", tmp_path, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={installed}", "-DCMAKE_C_FLAGS=-Wall -Wextra -Werror")
    cmake("--build", tmp_path)
    assert_prints_pythons_head(tmp_path / "live", cpu_bundle, python_lifter)


def test_the_manuals_rust_program(installed, cpu_bundle, python_lifter, tmp_path):
    need_tools("rustc")
    (tmp_path / "live.rs").write_text(blocks(PAGE, "rust"))
    (library,) = installed.glob("lib*/**/libgraformer.so")
    linking = "-L", library.parent, "-C", f"link-arg=-Wl,-rpath,{library.parent}"
    execute("rustc", "--edition", "2021", "-D", "warnings", *linking, "live.rs", cwd=tmp_path)
    assert_prints_pythons_head(tmp_path / "live", cpu_bundle, python_lifter)
