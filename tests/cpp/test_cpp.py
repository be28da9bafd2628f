"""The C++ library on the CPU, built and used as an application would."""

import platform
import re

import numpy as np
import pytest
import torch
from cpp_programs import (
    Driver,
    assert_poses,
    assert_tracked,
    cmake,
    execute,
    lifts_of,
    need_tools,
    slim_copy,
    video_arguments,
    walking_crowd,
)
from helpers import DATA, ROOT, drift_mm, needs_no_gpu
from lift_vectors import CAMERAS, assert_same_lifts, vectors
from msgspec.structs import replace

from graformer_deploy import InputError, Lifter, Pipeline, Smoother
from graformer_deploy.bundle.directory import Bundle, read_bundle, write_bundle
from graformer_deploy.pose.layouts import LAYOUTS
from graformer_deploy.pose.skeleton import BODY16, HAND21
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs, synthetic_poses

pytestmark = pytest.mark.xdist_group("cpp")
FORMAT1 = DATA / "format1" / "bundle"
FORMAT2 = DATA / "format2" / "bundle"
FORMAT3 = DATA / "format3" / "bundle"
ARM = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu")
PERSON = vectors("body").batch.pixels[0]


@pytest.fixture
def under_qemu(request):
    def driver_on(processor):
        if processor.startswith("cortex"):
            built, launcher = "arm_build", (*ARM, processor)
        elif platform.machine() == "x86_64":
            built, launcher = "default_build", ("qemu-x86_64", "-cpu", processor)
        else:
            pytest.skip("needs an x86-64 build")
        need_tools(launcher[0])
        return Driver(request.getfixturevalue(built) / "c_driver", launcher)

    return driver_on


# The CPU kernel


@pytest.mark.parametrize(("batch", "threads"), [(0, 1), (1, None), (131, 1), (131, 3)])
def test_the_cpu_kernel_gives_pythons_very_values(driver, cpu_bundle, python_lifter, batch, threads):
    inputs = synthetic_inputs(python_lifter.frontend, 131)[:batch]
    result = driver("run", bundle=cpu_bundle, backend="fused-cpu", threads=threads, inputs=inputs, twice=True)
    assert_poses(result.poses, python_lifter.run(inputs), within_mm=0)
    assert_poses(result.other_poses, python_lifter.run(inputs), within_mm=0)
    assert result.printed == python_lifter.description.replace(" on cpu", "") + "\n"


@pytest.mark.parametrize(
    ("processor", "name"),
    [
        ("qemu64,-sse3", "SSE2"),
        ("Haswell,-fma", "SSE2"),
        ("Haswell", "AVX2"),
        ("cortex-a53", "Armv8.0 NEON"),
        ("cortex-a72", "Armv8.0 NEON"),
        ("cortex-a76", "Arm NEON"),
    ],
)
def test_other_processors_lift_track_and_smooth(under_qemu, cpu_bundle, python_lifter, processor, name):
    video, camera = walking_crowd(python_lifter.frontend, "coco17", people=2, frames=6), CAMERAS["wide"]
    arguments = video_arguments(video) | {"layout": "coco17", "camera": camera.lens_numbers()}
    result = under_qemu(processor)("pipeline", bundle=cpu_bundle, describe=True, **arguments)
    assert re.match(rf"fused-cpu fp16 \(.+, {name}\)\n", result.printed)
    pipeline = Pipeline(python_lifter, "coco17", camera)
    assert_tracked(result, [pipeline.update(*frame) for frame in video], within_mm=3)


def test_a_bundle_with_only_other_processors_code(driver, cpu_bundle, tmp_path):
    foreign = "avx2" if platform.machine() == "aarch64" else "neon"
    artifacts = [each for each in read_bundle(cpu_bundle).manifest.artifacts if each.code.instructions == foreign]
    bundle = slim_copy(cpu_bundle, tmp_path / "bundle", "fused-cpu", artifacts=artifacts)
    assert "the bundle has no code for A" in driver.error_of("run", bundle=bundle, backend="fused-cpu")


def test_a_forked_child_needs_no_threads(driver, cpu_bundle, python_lifter):
    inputs = synthetic_inputs(python_lifter.frontend, 40)
    result = driver("run_in_child", bundle=cpu_bundle, threads=3, inputs=inputs)
    assert_poses(result.poses, python_lifter.run(inputs), within_mm=0)


def test_a_fork_during_another_threads_call_gives_an_error(driver, cpu_bundle, python_lifter):
    inputs = synthetic_inputs(python_lifter.frontend, 100)
    error = driver("fork_during_a_call", bundle=cpu_bundle, threads=2, inputs=inputs).error
    assert "forked during another thread's call" in error


def test_two_callers_get_right_poses_when_the_system_refuses_threads(driver, cpu_bundle, python_lifter):
    inputs = synthetic_inputs(python_lifter.frontend, 131)
    result = driver("run_with_no_new_threads", bundle=cpu_bundle, threads=3, inputs=inputs)
    assert result.printed == "refused\n"
    assert_poses(result.poses, python_lifter.run(inputs), within_mm=0)
    assert_poses(result.other_poses, python_lifter.run(inputs), within_mm=0)


def test_what_was_moved_from_gives_an_error(driver, cpu_bundle):
    printed = driver("use_after_a_move", bundle=cpu_bundle).printed
    assert re.findall(r"this (\w+) was moved from", printed) == [*["Lifter"] * 3, "Smoother", "Pipeline"]


@pytest.mark.parametrize(("output_at", "errors"), [(52, 0), (53, 2), (100, 2), (131, 2), (132, 0)])
def test_an_output_over_the_input_gives_an_error(driver, cpu_bundle, output_at, errors):
    printed = driver("overlap", bundle=cpu_bundle, output_at=output_at).printed  # 32 floats at 100 in, and 48 out
    assert printed == "the output overlaps the input; give it memory of its own\n" * errors


# Builds and backends


def test_the_example_builds_against_the_installed_library(default_build, installed, bundle, tmp_path):
    assert "no cuda.h was found, so the GPU backend is off" in (default_build / "configured.txt").read_text()
    cmake("-S", ROOT / "cpp/example", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={installed}")
    cmake("--build", tmp_path, "--target", "lift_example")
    printed = execute(tmp_path / "lift_example", bundle, 4).stdout
    assert float(re.search(r"^head +\S+ +(\S+)", printed, re.MULTILINE)[1]) < -0.5  # above the pelvis
    assert "passed over fused: this library was built without the fused backend" in printed
    assert re.search(r"^fused-cpu fp16 .*loaded in", printed, re.MULTILINE)
    timed = re.findall(r"^(\S+) +(\w+) +batch 4.*median", printed, re.MULTILINE)
    assert timed == [(api, call) for api in ("C++", "C") for call in ("run", "lift", "pipeline")]


def test_only_the_public_names_are_exported(installed):
    (library,) = installed.glob("lib*/**/libgraformer.so")
    names = execute("nm", "--dynamic", "--defined-only", "--demangle", "--format=just-symbols", library).stdout
    public = r"graformer_\w+|graformer::(Camera|Lifter|Smoother|Pipeline)::(?!State).*|.* for graformer::Error"
    assert [name for name in names.splitlines() if not re.fullmatch(public, name)] == []
    assert len(names.splitlines()) <= 150
    declared = re.findall(
        r"GRAFORMER_API .*?(graformer_\w+)\(", (ROOT / "cpp/include/graformer/graformer.h").read_text()
    )
    assert sorted(declared) == sorted(re.findall(r"^graformer_\w+", names, re.MULTILINE))


@needs_no_gpu
def test_auto_says_what_it_passed_over(driver, tiny_bundle):
    chosen, gpu, tensorrt = driver("run", bundle=tiny_bundle).printed.splitlines()
    assert chosen.startswith("fused-cpu")
    assert gpu.startswith("fused: no NVIDIA driver") and "-DGRAFORMER_TENSORRT=ON" in tensorrt
    assert "no NVIDIA driver" in driver.error_of("run", bundle=tiny_bundle, backend="fused")
    assert re.search("not fused-cpu.*no NVIDIA driver", driver.error_of("enqueue_on_host", bundle=tiny_bundle))


def test_a_precision_that_fails_its_probes_gives_way_to_the_next(driver, cpu_bundle, tmp_path):
    sound = read_bundle(cpu_bundle).manifest.artifacts
    failing = [replace(artifact, precision="int8", probe_limit_mm=0) for artifact in sound]
    bundle = slim_copy(cpu_bundle, tmp_path / "bundle", "fused-cpu", artifacts=failing + sound)
    chosen, passed_over = driver("run", bundle=bundle, backend="fused-cpu").printed.splitlines()
    assert chosen.startswith("fused-cpu fp16") and re.match("fused-cpu int8: .* over its limit", passed_over)


def test_a_precision_that_compile_dropped_is_passed_over_with_its_reason(driver, tmp_path):
    stored = read_bundle(FORMAT3)
    manifest = replace(stored.manifest, skipped={"tensorrt int8": "it drifts 9 mm"})
    write_bundle(Bundle(manifest, stored.files), tmp_path / "bundle")
    error = driver.error_of("run", bundle=tmp_path / "bundle", backend="tensorrt")
    assert error.startswith("tensorrt int8: it drifts 9 mm. tensorrt: this library was built without")


def test_what_older_formats_hold_in_vain_is_withdrawn(driver):
    upgrade = "upgrade it with `gfdeploy compile OLD_BUNDLE --precision int8 --out NEW_BUNDLE`"
    assert f"gives wrong poses; {upgrade}" in driver.error_of("run", bundle=FORMAT1, backend="fused")
    assert f"nothing for fused-cpu: {upgrade}" in driver.error_of("run", bundle=FORMAT1, backend="fused-cpu")
    for bundle, fault in ((FORMAT1, "drifts far past its budget"), (FORMAT2, "overflows in TensorRT")):
        error = driver.error_of("run", bundle=bundle, backend="tensorrt")
        assert re.match(f"tensorrt int8: .*{fault}.*{upgrade}. tensorrt fp16: .* built without", error)


def test_format_2_runs_the_network_and_names_the_upgrade_for_the_rest(driver):
    inputs, expected = read_bundle(FORMAT2).probes
    assert_poses(driver("run", bundle=FORMAT2, backend="fused-cpu", inputs=inputs).poses, expected, within_mm=0.5)
    for command in ("lift_vector", "pipeline", "smooth"):
        assert "gfdeploy compile OLD_BUNDLE" in driver.error_of(command, bundle=FORMAT2, layout="coco17", pixels=PERSON)


def test_format_3_lifts_tracks_and_smooths_as_its_release_did(driver):
    """The stored results are the FP32 graph's, and this runs INT8."""
    stored = np.load(FORMAT3.parent / "results.npz")
    arguments = video_arguments([(rows, number / 30) for number, rows in enumerate(stored["points"])])
    options = {"layout": "coco17", "camera": CAMERAS["wide"].lens_numbers(), "max_misfit": np.inf}
    result = driver("pipeline", bundle=FORMAT3, backend="fused-cpu", **arguments, **options)
    for name in ("tracks", "valid", "seen"):
        assert getattr(result, name).tolist() == stored[name].ravel().tolist()
    assert drift_mm(result.poses.reshape(-1, 16, 3), stored["poses"].reshape(-1, 16, 3)) < 3


def test_libtorch_runs_format_1_and_hands(default_build, installed, hand_bundle, hand_lifter, tmp_path):
    """It adds to the default build, once that is installed, which costs less than a build of its own."""
    libtorch = "-DGRAFORMER_LIBTORCH=ON", f"-DCMAKE_PREFIX_PATH={torch.utils.cmake_prefix_path}"
    cmake(default_build, *libtorch, f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={tmp_path}")
    cmake("--build", default_build, "--target", "graformer")
    with_libtorch = Driver(default_build / "c_driver", ("env", f"LD_LIBRARY_PATH={tmp_path}"))
    inputs, expected = read_bundle(FORMAT1).probes
    result = with_libtorch("run", bundle=FORMAT1, describe=True, inputs=inputs[:130])
    assert result.printed.startswith("libtorch fp32\n")
    assert_poses(result.poses, expected[:130], within_mm=0.05)

    rows = np.ones((5, len(LAYOUTS["wholebody133"]), 3), np.float32)
    rows[:, 91:112, :2] = synthetic_poses(HAND21, 5).keypoints_px * [-1, 1] + [1000, 0]  # COCO-WholeBody's left hand
    hands = {"layout": "wholebody133", "side": "left", "max_misfit": np.inf}
    result = with_libtorch("lift", bundle=hand_bundle, rows=rows, people=5, **hands)
    assert result.valid.all()
    assert_poses(result.poses, hand_lifter.lift(rows, **hands), within_mm=0.05)


# Lifting


@pytest.mark.parametrize("has_cameras", [True, False])
def test_the_shared_vectors(driver, cpu_bundle, python_lifter, has_cameras):
    batch = vectors("body").batch
    rows = (batch.lens[:, 0] > 0) == has_cameras
    pixels, scores, lens = batch.pixels[rows], batch.scores[rows], batch.lens[rows]
    arguments = {"pixels": pixels, "scores": scores, "cameras": lens if has_cameras else None}
    result = driver("lift", bundle=cpu_bundle, layout="coco17", people=rows.sum(), **arguments)
    frontend = python_lifter.frontend
    expected = frontend.lift(frontend.batch(pixels, "coco17", scores)._replace(lens=lens), python_lifter.run)
    assert expected.valid.any() and not expected.valid.all()
    assert_same_lifts(lifts_of(result, 16), expected, within_mm=1)


def test_lift_and_locate_allocate_nothing(driver, cpu_bundle, python_lifter):
    shared = vectors("body")
    rows = np.resize(np.flatnonzero([name.startswith("wide") for name in shared.names]), 1030)
    pixels, scores, camera = shared.batch.pixels[rows], shared.batch.scores[rows], CAMERAS["wide"]
    arguments = {"pixels": pixels, "scores": scores, "camera": camera.lens_numbers(), "min_score": 0.1, "locate": True}
    result = driver("lift", bundle=cpu_bundle, threads=2, layout="coco17", people=1030, **arguments)
    assert result.allocations == 0
    options = {"scores": scores, "camera": camera, "min_score": 0.1}
    expected = python_lifter.lift_in_full(pixels, "coco17", **options)
    assert expected.valid.any() and not expected.valid.all()
    assert_same_lifts(lifts_of(result, 16), expected, within_mm=0)
    assert_poses(result.located, python_lifter.locate(expected.poses, pixels, "coco17", **options), within_mm=0)


@pytest.mark.parametrize(("size", "focal_px"), [((1920, 1080), 1400), ((1920, 1080), None), (None, None)])
def test_a_detectors_rows_in_a_vector(driver, cpu_bundle, python_lifter, size, focal_px):
    batch = vectors("body").batch
    pixels, scores = batch.pixels[:22], batch.scores[:22]
    rows = np.hstack([np.dstack([pixels, scores]).reshape(22, 51), np.full((22, 6), np.nan)])
    width, height = size or (0, 0)
    camera = {"width": width, "height": height, "focal_px": focal_px, "locate": focal_px}
    strides = {"scores_at": 2, "point_stride": 3, "person_stride": 57}
    result = driver("lift_vector", bundle=cpu_bundle, layout="coco17", pixels=rows, **camera, **strides)
    assert_poses(result.poses, python_lifter.lift(pixels, "coco17", size, scores, focal_px), within_mm=0)
    if focal_px:
        located = python_lifter.locate(result.poses.reshape(22, 16, 3), pixels, "coco17", size, scores, focal_px)
        assert_poses(result.located, located, within_mm=0)


def test_a_model_trained_on_whole_people_has_hidden_legs_filled_in(c_driver):
    rows, camera = np.dstack([[PERSON, PERSON], np.ones((2, 17))]), CAMERAS["wide"]
    rows[0, 13:, 2] = 0  # the knees and ankles
    rows[1, 11:, 2] = 0  # and the hips, which is too much
    options = {"layout": "coco17", "max_misfit": np.inf}  # the weights are random
    arguments = {"rows": rows, "people": 2, "camera": camera.lens_numbers()}
    result = c_driver("lift", bundle=FORMAT3, backend="fused-cpu", **arguments, **options)
    assert result.valid.tolist() == [True, False]
    assert_poses(result.poses, Lifter.load(FORMAT3, "fused-cpu").lift(rows, camera=camera, **options), within_mm=0)


@pytest.mark.parametrize("pixels", [np.empty(0), np.full((17, 2), -1), np.full((17, 2), 0.5)])
def test_a_frame_with_nobody_to_lift_is_no_error(driver, cpu_bundle, pixels):
    result = driver("lift_vector", bundle=cpu_bundle, layout="coco17", pixels=pixels)
    assert len(result.poses) == 48 * bool(pixels.size) and np.isnan(result.poses).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"layout": "coco"}, "coco17"),
        ({"pixels": PERSON[:16]}, "got 32 values; expected 34 a person"),
        ({"width": 1920, "height": 1080, "camera": CAMERAS["wide"].lens_numbers()}, "two ways"),
        ({"width": 1920, "height": 1080, "locate": True}, "placing a person needs"),
        ({"point_stride": 1}, "strides"),
        ({"person_stride": 17}, "take 34 floats"),
    ],
)
def test_bad_arguments(driver, cpu_bundle, change, cause):
    assert cause in driver.error_of("lift_vector", bundle=cpu_bundle, **{"layout": "coco17", "pixels": PERSON} | change)


@pytest.mark.parametrize(
    "change",
    [
        {"pixels": PERSON[None] / [1920, 1080]},
        {"scores": np.full((1, 17), 90.0)},
        {"focal_px": 900},
        {"image_size": (1920, 0)},
        {"image_size": (1920, np.inf)},
        {"image_size": (1920, 1080), "focal_px": 26},
        {"min_score": np.nan},
        {"max_misfit": 0},
    ],
    ids=lambda change: " ".join(change),
)
def test_bad_input_gets_pythons_very_error(driver, cpu_bundle, python_lifter, change):
    arguments = {"pixels": PERSON[None], "layout": "coco17"} | change
    with pytest.raises(InputError) as refusal:
        python_lifter.lift(**arguments)
    width, height = arguments.pop("image_size", (0, 0))
    error = driver.error_of("lift_vector", bundle=cpu_bundle, width=width, height=height, **arguments)
    assert error == f"{refusal.value}\n"


def test_run_refuses_pixels_and_nan(driver, cpu_bundle):
    assert "lift() takes pixels" in driver.error_of("run", bundle=cpu_bundle, inputs=PERSON[:16])
    assert "finite" in driver.error_of("run", bundle=cpu_bundle, inputs=np.full(32, np.nan))


# Smoothing


@pytest.mark.parametrize(("with_roots", "settings"), [(True, {"height_m": 1.9}), (False, {"beta": 2})])
def test_random_tracks_are_smoothed_as_in_python(driver, cpu_bundle, with_roots, settings):
    rng, smoother, frames, expected = np.random.default_rng(1), Smoother(**settings), [], []
    people = synthetic_poses(BODY16, 4).positions_m
    times_s = np.cumsum(rng.choice([1 / 64, 1 / 16, 5 / 16, -1], 120, p=[0.6, 0.3, 0.07, 0.03])).tolist()
    for frame, time_s in enumerate(times_s):
        tracks = rng.integers(0, 4, rng.integers(0, 5))  # some frames are empty, and some ids repeat
        poses = (people[tracks] + rng.normal(0, 0.03, people[tracks].shape)).astype(np.float32)
        roots = rng.normal([0, 0, 2], 1, (len(tracks), 3)).astype(np.float32)  # a few are behind the camera
        poses[rng.random(len(tracks)) < 0.15, 3] = np.nan
        if frame == 50:
            smoother.reset()
        frames.append((tracks, poses, roots))
        expected.append(smoother.update_with_roots(poses, roots if with_roots else None, tracks, time_s))

    tracks, poses, roots = (np.concatenate(values) for values in zip(*frames, strict=True))
    arguments = {"sizes": [len(frame[0]) for frame in frames], "times_s": times_s, "tracks": tracks, "poses": poses}
    result = driver(
        "smooth", bundle=cpu_bundle, roots=roots if with_roots else None, reset_at=50, **arguments, **settings
    )
    assert_poses(result.poses, np.concatenate([poses for poses, _ in expected]), within_mm=0.05)
    if with_roots:
        assert_poses(result.roots, np.concatenate([roots for _, roots in expected]), within_mm=0.5)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"times_s": [np.inf]}, "the time is inf s; expected a finite number"),
        ({"beta": -1}, "at least 0"),
        ({"height_m": 180}, "the height is 180; expected metres, from 0.3 to 2.8"),
        ({"no_bones": True}, "expected a Lifter's skeleton(), unchanged"),
        ({"by_hand": True}, "expected a Lifter's skeleton(), unchanged"),
    ],
)
def test_bad_smoothing(driver, cpu_bundle, change, cause):
    assert cause in driver.error_of("smooth", bundle=cpu_bundle, **{"sizes": [0], "times_s": [0]} | change)
