"""The C++ library on the CPU, installed and used as an application would."""

import hashlib
import json
import platform
import re
import shutil

import numpy as np
import pytest
import torch
import yaml
from cpp_programs import (  # noqa: F401
    Driver,
    arm_build,
    assert_poses,
    cmake,
    default_build,
    execute,
    need_tools,
    sanitized_build,
    slim_copy,
)
from helpers import DATA, drift_mm, needs_no_gpu
from lift_vectors import CAMERAS, assert_same_lifts, vectors
from msgspec.structs import replace
from test_camera import MATRIX, OPENCV_JSON, OPENCV_YAML, PLAIN_JSON, ROS_TOPIC, ROS_YAML, WIDE

from graformer_deploy import Lifter, Smoother
from graformer_deploy.bundle.directory import PROBE_OUTPUTS, Bundle, npy_bytes, read_bundle, write_bundle
from graformer_deploy.pose.frontend import Lifts
from graformer_deploy.pose.layouts import LAYOUTS
from graformer_deploy.pose.skeleton import BODY16, HAND21, SKELETONS
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs, synthetic_poses

pytestmark = pytest.mark.xdist_group("cpp")
FORMAT1 = DATA / "format1" / "bundle"
FORMAT2 = DATA / "format2" / "bundle"
ARM = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu")
PERSON = vectors("body").batch.pixels[0]


@pytest.fixture
def driver(sanitized_build):  # noqa: F811
    return Driver(sanitized_build / "programs/driver")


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
        return Driver(request.getfixturevalue(built) / "programs/driver", launcher)

    return driver_on


@pytest.fixture(scope="module")
def cpu_bundle(bundle, tmp_path_factory):
    return slim_copy(bundle, tmp_path_factory.mktemp("cpp") / "body", "fused-cpu")


@pytest.fixture(scope="module")
def python_lifter(cpu_bundle):
    return Lifter.load(cpu_bundle, "fused-cpu")


def lifts_of(result, joints):
    poses, seen = result.poses.reshape(-1, joints, 3), result.seen.reshape(-1, joints) > 0
    return Lifts(poses, result.roots.reshape(-1, 3), result.valid > 0, seen, result.misfit)


# The CPU kernel


@pytest.mark.parametrize(("batch", "threads"), [(0, 1), (1, None), (131, 1), (131, 3)])
def test_the_cpu_kernel_gives_pythons_very_values(driver, cpu_bundle, python_lifter, batch, threads):
    inputs = synthetic_inputs(python_lifter.frontend, 131)[:batch]
    result = driver("run", bundle=cpu_bundle, backend="fused-cpu", threads=threads, inputs=inputs, twice=True)
    assert_poses(result.poses, python_lifter.run(inputs), within_mm=0)
    assert_poses(result.other_poses, python_lifter.run(inputs), within_mm=0)
    assert result.printed == python_lifter.description.replace(" on cpu", "") + "\n"


@pytest.mark.parametrize(("processor", "name"), [("Haswell", "AVX2"), ("cortex-a76", "Arm NEON")])
def test_other_processors_values(under_qemu, cpu_bundle, lifter, processor, name):
    inputs = synthetic_inputs(lifter.frontend, 9, seed=5)
    result = under_qemu(processor)("run", bundle=cpu_bundle, inputs=inputs, threads=2)
    assert re.match(rf"fused-cpu fp16 \(.+, {name}\)\n", result.printed)
    assert drift_mm(result.poses.reshape(9, 16, 3), lifter.run(inputs)) < 1


@pytest.mark.parametrize("processor", ["Nehalem", "Haswell,-fma", "cortex-a53"])
def test_an_older_processor_gets_a_reason(under_qemu, cpu_bundle, processor):
    error = under_qemu(processor).error_of("run", bundle=cpu_bundle)
    assert "fused-cpu: this processor has neither AVX2 with FMA, nor Arm's dot products" in error


def test_a_bundle_with_only_other_processors_code(driver, cpu_bundle, tmp_path):
    foreign = "avx2" if platform.machine() == "aarch64" else "neon"
    artifacts = [each for each in read_bundle(cpu_bundle).manifest.artifacts if each.code.instructions == foreign]
    bundle = slim_copy(cpu_bundle, tmp_path / "bundle", "fused-cpu", artifacts=artifacts)
    assert "the bundle has no code for A" in driver.error_of("run", bundle=bundle, backend="fused-cpu")


def test_a_forked_child_needs_no_threads(driver, cpu_bundle, python_lifter):
    inputs = synthetic_inputs(python_lifter.frontend, 40)
    result = driver("run_in_child", bundle=cpu_bundle, threads=3, inputs=inputs)
    assert_poses(result.poses, python_lifter.run(inputs), within_mm=0)


@pytest.mark.parametrize("processor", [None, "Haswell", "cortex-a76"])  # Haswell has no SHA instructions
def test_sha256_of_every_length(driver, under_qemu, tmp_path, processor):
    content = np.random.default_rng(0).bytes(200)
    (tmp_path / "content").write_bytes(content)
    result = (under_qemu(processor) if processor else driver)("hash", file=tmp_path / "content")
    assert result.printed.split() == [hashlib.sha256(content[:size]).hexdigest() for size in range(201)]


# Builds and backends


def test_the_default_build_needs_no_cuda(default_build, bundle):  # noqa: F811
    assert "no cuda.h was found, so the GPU backend is off" in (default_build / "configured.txt").read_text()
    printed = execute(default_build / "programs/example/lift_example", bundle, 4).stdout
    assert float(re.search(r"^head +\S+ +(\S+)", printed, re.MULTILINE)[1]) < -0.5  # above the pelvis
    assert "passed over fused: this library was built without the fused backend" in printed
    assert re.search(r"^fused-cpu fp16 .*loaded in .*\nrun +batch 4.*median.*\nlift batch 4.*median", printed, re.M)


@needs_no_gpu
def test_auto_says_what_it_passed_over(driver, tiny_bundle):
    chosen, gpu, tensorrt = driver("run", bundle=tiny_bundle).printed.splitlines()
    assert chosen.startswith("fused-cpu")
    assert gpu.startswith("fused: no NVIDIA driver") and "-DGRAFORMER_TENSORRT=ON" in tensorrt
    assert "no NVIDIA driver" in driver.error_of("run", bundle=tiny_bundle, backend="fused")
    assert re.search("not fused-cpu.*no NVIDIA driver", driver.error_of("enqueue_on_host", bundle=tiny_bundle))


def test_format_1_withdraws_its_gpu_kernel_and_int8(driver):
    assert driver("list_graphs", bundle=FORMAT1).printed.split() == ["model.fp32.onnx", "model.fp16.onnx"]
    upgrade = "upgrade it with `gfdeploy compile OLD_BUNDLE --precision int8 --out NEW_BUNDLE`"
    assert f"gives wrong poses; {upgrade}" in driver.error_of("run", bundle=FORMAT1, backend="fused")
    assert f"nothing for fused-cpu: {upgrade}" in driver.error_of("run", bundle=FORMAT1, backend="fused-cpu")


def test_format_2_opens(driver):
    inputs, expected = read_bundle(FORMAT2).probes
    assert_poses(driver("run", bundle=FORMAT2, backend="fused-cpu", inputs=inputs).poses, expected, within_mm=0.5)


def test_libtorch_runs_format_1_and_hands(default_build, hand_bundle, hand_lifter):  # noqa: F811
    library = default_build / "library"  # what was installed from it stays as it is
    cmake(library, "-DGRAFORMER_LIBTORCH=ON", f"-DCMAKE_PREFIX_PATH={torch.utils.cmake_prefix_path}")
    cmake("--build", library)
    with_libtorch = Driver(default_build / "programs/driver", ("env", f"LD_LIBRARY_PATH={library}"))

    inputs, expected = read_bundle(FORMAT1).probes
    result = with_libtorch("run", bundle=FORMAT1, inputs=inputs[:130])
    assert result.printed.startswith("libtorch fp32\n")
    assert_poses(result.poses, expected[:130], within_mm=0.05)

    pixels = np.zeros((5, len(LAYOUTS["wholebody133"]), 2), np.float32)
    pixels[:, 91:112] = synthetic_poses(HAND21, 5).keypoints_px * [-1, 1] + [1000, 0]  # COCO-WholeBody's left hand
    hands = {"layout": "wholebody133", "side": "left", "max_misfit": np.inf}
    result = with_libtorch("lift", bundle=hand_bundle, pixels=pixels, people=5, width=1000, height=1000, **hands)
    assert result.valid.all()
    assert_poses(result.poses, hand_lifter.lift(pixels, image_size=(1000, 1000), **hands), within_mm=0.05)


def test_bad_bundles(driver, cpu_bundle, tmp_path):
    bundle, sound = shutil.copytree(cpu_bundle, tmp_path / "bundle"), read_bundle(cpu_bundle)

    def error():
        return driver.error_of("run", bundle=bundle, backend="fused-cpu")

    write_bundle(Bundle(sound.manifest, {**sound.files, PROBE_OUTPUTS: npy_bytes(sound.probes[1] * 1.1)}), bundle)
    assert "on the probe poses, over its limit" in error()
    overlong = [replace(each, code=replace(each.code, code_bytes=2**30)) for each in sound.manifest.artifacts]
    for change, cause in (
        ({"bones": [(1, 99)] * 15}, "bones"),
        ({"artifacts": overlong}, "does not hold the code"),
        ({"layouts": {"short": [[1.0]]}}, "cannot be read"),
    ):
        write_bundle(Bundle(replace(sound.manifest, **change), sound.files), bundle)
        assert cause in error()

    manifest = json.loads((bundle / "manifest.json").read_text())
    for text, cause in (
        (json.dumps(manifest), "manifest.json does not match"),
        (json.dumps(manifest | {"files": {"model.safetensors": ""}}), "model.safetensors does not match its SHA-256"),
        (json.dumps(manifest | {"files": {"../secret": ""}}), "outside the bundle"),
        (json.dumps(manifest | {"format_version": 99}), "format version 99"),
        ("{", "cannot be read"),
    ):
        (bundle / "manifest.json").write_text(text)
        assert cause in error()
    (bundle / "manifest.json").unlink()
    assert "not a bundle" in error()


# Lifting


def bundle_for(shared_vectors, tiny_bundle, path):
    """Only the front end that the vectors were made with."""
    frontend = shared_vectors.frontend
    layouts = {name: matrix.tolist() for name, matrix in frontend.layouts.items()}
    skeleton = {"skeleton": frontend.skeleton, "bones": frontend.skeleton.bones}
    return slim_copy(tiny_bundle, path, normalisation=frontend.normalisation, layouts=layouts, **skeleton)


@pytest.mark.parametrize("model", ["body", "hand"])
def test_the_shared_vectors(driver, tiny_bundle, tmp_path, model):
    shared = vectors(model)
    batch, bundle = shared.batch, bundle_for(shared, tiny_bundle, tmp_path / "bundle")
    has_camera = batch.lens[:, 0] > 0
    for rows, cameras in ((has_camera, batch.lens[has_camera]), (~has_camera, None)):
        result = driver(
            "lift_around",
            bundle=bundle,
            layout=shared.layout,
            people=rows.sum(),
            pixels=batch.pixels[rows],
            scores=batch.scores[rows],
            cameras=cameras,
            left=batch.left[rows],
            output=shared.output[rows],
        )
        expected = Lifts(*(values[rows] for values in shared.expected))
        assert_same_lifts(lifts_of(result, shared.frontend.skeleton.joints), expected, within_mm=0.005)
        inputs, usable = result.inputs.reshape(shared.inputs[rows].shape), ~np.isnan(expected.misfit)
        np.testing.assert_allclose(inputs[usable], shared.inputs[rows][usable], atol=1e-5)
        assert (np.abs(inputs) < 20).all()


@pytest.mark.parametrize(
    ("layout", "camera", "min_score"),
    [("coco17", "wide", None), ("body25", "rational", 0.5), ("mediapipe33", "none", None), ("halpe136", "ideal", None)],
)
def test_random_faults_are_met_as_in_python(driver, cpu_bundle, python_lifter, layout, camera, min_score):
    frontend, rng, count = python_lifter.frontend, np.random.default_rng(len(layout)), 300
    poses = synthetic_poses(BODY16, count).positions_m
    poses = poses - poses[:, :1]
    places = rng.uniform([-3, -1.5, 3], [3, 1.5, 7], (count, 1, 3))
    pixels = (CAMERAS[camera] or CAMERAS["ideal"]).project((poses + places)[:, frontend.layouts[layout].argmax(axis=0)])
    pixels = (pixels + rng.normal(0, 3, pixels.shape)).astype(np.float32)
    faulty = rng.random(pixels.shape[:2]) < rng.uniform(0, 0.4, (count, 1))
    pixels[faulty] = rng.choice([np.nan, 0, -1, 9999, np.inf, 700], (faulty.sum(), 1))
    scores = rng.uniform(rng.uniform(-0.3, 0.6, (count, 1)), 1, faulty.shape).astype(np.float32)

    batch = frontend.batch(pixels, layout, scores, CAMERAS[camera], min_score=min_score)
    view = frontend.view(batch)
    output = (poses @ view.rotation.swapaxes(1, 2)).astype(np.float32)
    lens = batch.lens if CAMERAS[camera] else None
    arguments = {"pixels": pixels, "scores": scores, "camera": lens, "min_score": min_score, "output": output}
    result = driver("lift_around", bundle=cpu_bundle, layout=layout, people=count, **arguments)
    assert 20 < result.valid.sum() < count - 20
    assert_same_lifts(lifts_of(result, 16), frontend.lift(batch, lambda _: output))
    np.testing.assert_allclose(result.inputs.reshape(count, 16, 2)[view.valid], view.inputs[view.valid], atol=1e-4)


def test_lift_and_locate_allocate_nothing(driver, cpu_bundle, python_lifter):
    shared = vectors("body")
    rows = np.resize(np.flatnonzero([name.startswith("wide") for name in shared.names]), 1030)
    pixels, scores, camera = shared.batch.pixels[rows], shared.batch.scores[rows], CAMERAS["wide"]
    arguments = {"pixels": pixels, "scores": scores, "camera": camera.lens_numbers(), "locate": True}
    result = driver("lift", bundle=cpu_bundle, threads=2, layout="coco17", people=1030, **arguments)
    assert result.allocations == 0
    expected = python_lifter.lift_in_full(pixels, "coco17", scores=scores, camera=camera)
    assert expected.valid.any() and not expected.valid.all()
    assert_same_lifts(lifts_of(result, 16), expected, within_mm=1)
    located = python_lifter.locate(result.poses.reshape(-1, 16, 3), pixels, "coco17", scores=scores, camera=camera)
    assert_poses(result.located, located, within_mm=0.05)


@pytest.mark.parametrize(("size", "focal_px"), [((1920, 1080), 1400), ((1920, 1080), None), (None, None)])
def test_a_detectors_rows_in_a_vector(driver, cpu_bundle, python_lifter, size, focal_px):
    batch = vectors("body").batch
    pixels, scores = batch.pixels[:22], batch.scores[:22]
    rows = np.hstack([np.dstack([pixels, scores]).reshape(22, 51), np.full((22, 6), np.nan)])
    width, height = size or (0, 0)
    camera = {"width": width, "height": height, "focal_px": focal_px, "locate": focal_px}
    strides = {"scores_at": 2, "point_stride": 3, "person_stride": 57}
    result = driver("lift_vector", bundle=cpu_bundle, layout="coco17", pixels=rows, **camera, **strides)
    assert_poses(result.poses, python_lifter.lift(pixels, "coco17", size, scores, focal_px), within_mm=1)
    if focal_px:
        located = python_lifter.locate(result.poses.reshape(22, 16, 3), pixels, "coco17", size, scores, focal_px)
        assert_poses(result.located, located, within_mm=0.05)


@pytest.mark.parametrize("pixels", [np.empty(0), np.full((17, 2), -1), np.full((17, 2), 0.5)])
def test_a_frame_with_nobody_to_lift_is_no_error(driver, cpu_bundle, pixels):
    result = driver("lift_vector", bundle=cpu_bundle, layout="coco17", pixels=pixels)
    assert len(result.poses) == 48 * bool(pixels.size) and np.isnan(result.poses).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"layout": "coco"}, "coco17"),
        ({"pixels": PERSON[:16]}, "got 32 values; expected 34 a person"),
        ({"pixels": PERSON / [1920, 1080]}, "like fractions of the image"),
        ({"focal_px": 900}, "needs the image size"),
        ({"width": 1920}, "height must be positive"),
        ({"width": 1920, "height": 1080, "focal_px": 26}, "millimetres"),
        ({"width": 1920, "height": 1080, "camera": CAMERAS["wide"].lens_numbers()}, "two ways"),
        ({"width": 1920, "height": 1080, "locate": True}, "placing a person needs"),
        ({"min_score": np.nan}, "min_score"),
        ({"max_misfit": 0}, "max_misfit"),
        ({"point_stride": 1}, "strides"),
        ({"person_stride": 17}, "take 34 floats"),
    ],
)
def test_bad_arguments(driver, cpu_bundle, change, cause):
    assert cause in driver.error_of("lift_vector", bundle=cpu_bundle, **{"layout": "coco17", "pixels": PERSON} | change)


def test_run_refuses_pixels_and_nan(driver, cpu_bundle):
    assert "lift() takes pixels" in driver.error_of("run", bundle=cpu_bundle, inputs=PERSON[:16])
    assert "finite" in driver.error_of("run", bundle=cpu_bundle, inputs=np.full(32, np.nan))


def test_a_hand_needs_its_side(driver, tiny_bundle, tmp_path):
    hands = {"bundle": bundle_for(vectors("hand"), tiny_bundle, tmp_path / "bundle"), "people": 1}
    assert "needs the side" in driver.error_of("lift_around", layout="hand21", **hands)
    assert "holds both hands" in driver.error_of("lift_around", layout="wholebody133", left=[1], **hands)


# Calibration files


def save(tmp_path, content):
    path = tmp_path / "camera"
    path.write_bytes((content if isinstance(content, str) else json.dumps(content, indent="\t")).encode())
    return path


CALIBRATIONS = {
    "opencv": OPENCV_YAML,
    "windows": "\ufeff" + OPENCV_YAML.replace("\n", "\r\n"),
    "ros": ROS_YAML,
    "topic": ROS_TOPIC * 2,
    "json": OPENCV_JSON,
    "plain json": PLAIN_JSON,
    "commented json": json.dumps(PLAIN_JSON, indent=1).replace("{", "{\n // flags: +fix_k4, 'a'", 1),
    "block lists": yaml.safe_dump(PLAIN_JSON),
    "notes": "# it's: a note\nnote: |\n  lens: wide\nname: 'Ann''s: #1' # too\nurl: http://a\nempty:\n" + ROS_YAML,
}


@pytest.mark.parametrize("name", CALIBRATIONS)
def test_calibration_files(driver, tmp_path, name):
    printed = driver("load_camera", file=save(tmp_path, CALIBRATIONS[name])).printed
    assert printed == "1920 1080 900 910 1010 500 -0.28 0.08 0.002 -0.001 -0.009 0 0 0\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no named values"),
        ("width: 3", "no camera_matrix"),
        ("a: 1\nb: [1, 2", "line 2: expected ,"),
        ('a: "\\', "cannot be parsed"),
        ("[" * 2000, "too deeply nested"),
        ("<?xml version='1.0'?><opencv_storage/>", "XML"),
        ("PK\x03\x04", "npz"),
        ("#" * 2**21, "too large"),
        (ROS_YAML.replace("\ndistortion_c", "\n distortion_c"), "indented too far"),
        (ROS_YAML.replace("plumb_bob", "equidistant"), "equidistant"),
        (OPENCV_YAML.replace("fisheye_model: 0", "fisheye_model: 1"), "fisheye"),
        ({"K": MATRIX, "D": [-0.04, 0.01, -0.02, 0.003]}, "fisheye"),
        ({"K": MATRIX, "k1": -0.3}, "'k1'"),
        ({"K": MATRIX, "D": WIDE[:3]}, "3 coefficients"),
        ({"K": MATRIX, "D": [-9, 0, 0, 0, 0]}, "no lens"),
        ({"K": MATRIX, "D": [0] * 8 + [0.1] * 4}, "thin prism"),
        ({"K": MATRIX, "size": [320, 240]}, "outside the image"),
        ({"K": np.transpose(MATRIX).tolist()}, "transpose"),
        (ROS_YAML.replace("900, 0, 1010, ", "900, 1010, "), "has 8 numbers"),
        (ROS_YAML.replace("900, 0,", "900, 50,"), "skew"),
        (ROS_YAML.replace("910", "9100"), "alike"),
        (ROS_YAML.replace("910", "910px"), "not a number"),
        (ROS_TOPIC.replace("900.0", "0").replace("910.0", "0"), "positive"),
    ],
    ids=lambda value: ascii(value)[:14],
)
def test_a_bad_calibration_is_named_with_the_cause(driver, tmp_path, content, cause):
    path = save(tmp_path, content)
    error = driver.error_of("load_camera", file=path)
    assert error.startswith(str(path)) and cause in error.removeprefix(str(path)) and error.count("\n") == 1


def test_a_missing_calibration(driver, tmp_path):
    assert "No such file" in driver.error_of("load_camera", file=tmp_path / "absent.yaml")


# Smoothing


def smoother_arguments(frames, skeleton=None, with_roots=True, **settings):
    def joined(key):
        return np.array([row for frame in frames for row in frame[key]], float)

    poses, bones = joined("poses"), SKELETONS[skeleton].bones if skeleton else ()
    names = SKELETONS[skeleton].joint_names if skeleton else ["point"] * poses.shape[1]
    return settings | {
        "skeleton": skeleton,
        "joint_names": " ".join(names),
        "bones": list(bones),
        "sizes": [len(frame["tracks"]) for frame in frames],
        "times_s": " ".join(str(frame["time_s"]) for frame in frames),
        "tracks": joined("tracks"),
        "poses": poses,
        "roots": joined("roots") if with_roots else None,
    }


def test_the_smoothers_shared_vectors(driver):
    for case in json.loads((DATA / "smoother_vectors.json").read_text()):
        result = driver("smooth", **smoother_arguments(case["frames"], **case["settings"]))
        for name in ("poses", "roots"):
            expected = np.array([row for frame in case["frames"] for row in frame[f"out_{name}"]], float)
            assert_poses(getattr(result, name), expected, within_mm=0.1)


@pytest.mark.parametrize(("skeleton", "with_roots"), [("body16", True), ("hand21", False)])
def test_random_tracks_are_smoothed_as_in_python(driver, skeleton, with_roots):
    rng, smoother, frames, expected = np.random.default_rng(1), Smoother(skeleton=skeleton), [], []
    people = synthetic_poses(SKELETONS[skeleton], 4).positions_m
    for time_s in np.cumsum(rng.choice([0.02, 0.07, 0.3], 120, p=[0.6, 0.3, 0.1])).tolist():
        tracks = rng.integers(0, 4, rng.integers(0, 5))  # some frames are empty, and some ids repeat
        poses = (people[tracks] + rng.normal(0, 0.03, people[tracks].shape)).astype(np.float32)
        roots = rng.normal([0, 0, 2], 1, (len(tracks), 3)).astype(np.float32)  # a few are behind the camera
        poses[rng.random(len(tracks)) < 0.15, 3] = np.nan
        swapped = rng.random(len(tracks)) < 0.2
        poses[swapped] = poses[swapped][:, SKELETONS[skeleton].mirror]
        frames.append({"time_s": time_s, "tracks": tracks, "poses": poses, "roots": roots})
        expected.append(smoother.update_with_roots(poses, roots if with_roots else None, tracks.tolist(), time_s))
    result = driver("smooth", **smoother_arguments(frames, skeleton, with_roots))
    assert_poses(result.poses, np.concatenate([poses for poses, _ in expected]), within_mm=0.01)
    if with_roots:
        assert_poses(result.roots, np.concatenate([roots for _, roots in expected]), within_mm=0.1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"times_s": "1 1"}, "expected one after the last frame's"),
        ({"beta": -1}, "at least 0"),
        ({"height_m": 180}, "expected metres"),
        ({"height_m": 1.8, "skeleton": "hand21"}, "bones of a body"),
        ({"bones": [(1, 2)] * 15}, "must lead from joint 0"),
    ],
)
def test_bad_smoothing(driver, change, cause):
    frames = [{"time_s": n, "tracks": [7], "poses": np.ones((1, 16, 3))} for n in range(2)]
    assert cause in driver.error_of("smooth", **smoother_arguments(frames, "body16", with_roots=False) | change)
