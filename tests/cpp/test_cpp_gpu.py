"""The C++ library on this machine's GPU, or else on an emulated one."""

import re

import numpy as np
import pytest
from cpp_programs import Driver, assert_poses, assert_tracked, execute, slim_copy, video_arguments, walking_crowd
from gpu_backends import fused_bundle  # noqa: F401
from helpers import DATA, drift_mm
from lift_vectors import CAMERAS, vectors
from msgspec.structs import replace

from graformer_deploy import Lifter, Pipeline
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs
from graformer_deploy.runtime.engine_builder import engine_identity

pytestmark = pytest.mark.xdist_group("cpp")
# "buffered" is the fused kernel in an engine's place: see cpp/tests/gpu_driver.cpp.
LAUNCHES = {"fused": 1, "buffered": 3}


@pytest.fixture
def driver(sanitized_build, gpu):
    return Driver(sanitized_build / "driver")


@pytest.fixture
def gpu_driver(sanitized_build, gpu):
    return Driver(sanitized_build / "gpu_driver")


@pytest.fixture(scope="module")
def models(fused_bundle, compiled, tmp_path_factory):  # noqa: F811
    """For `body` and `hand`: a bundle with only the GPU kernel, and the same model in FP32 on the CPU."""
    whole = {"body": fused_bundle, "hand": compiled("hand-fused", "hand", "--target", "fused")}
    directory = tmp_path_factory.mktemp("cpp")
    return {
        name: (slim_copy(path, directory / name, "fused"), Lifter.load(path, "onnxruntime"))
        for name, path in whole.items()
    }


def assert_lifted(result, expected):
    lifted = ~np.isnan(expected[:, 0, 0])
    assert lifted.any() and not lifted.all()
    assert_poses(result.poses, expected, within_mm=5)
    assert drift_mm(result.poses.reshape(expected.shape)[lifted], expected[lifted]) < 0.5
    np.testing.assert_array_equal(result.replayed_poses, result.poses)


@pytest.mark.parametrize(("gpu", "batch"), [("t4", 3), ("orin", 19), ("rtx4090", 257)], indirect=["gpu"])
def test_auto_takes_the_fused_kernel(driver, models, gpu, batch):
    bundle, reference = models["body"]
    inputs = synthetic_inputs(reference.frontend, batch)
    result = driver("run", bundle=bundle, inputs=inputs)
    assert result.printed == "fused fp16\n"
    assert drift_mm(result.poses.reshape(batch, 16, 3), reference.run(inputs)) < 0.5


def test_auto_follows_the_bundles_order(driver, tiny_bundle, tmp_path):
    bundle = slim_copy(tiny_bundle, tmp_path / "bundle", "fused", "fused-cpu", backend_order=["fused-cpu", "fused"])
    assert driver("run", bundle=bundle).printed.startswith("fused-cpu")


def test_a_gpu_that_is_too_old_leaves_it_to_the_cpu(driver, tiny_bundle, tmp_path):
    artifacts = [
        replace(artifact, kernels=[replace(kernel, arch=999) for kernel in artifact.kernels])
        for artifact in read_bundle(tiny_bundle).manifest.artifacts
    ]
    bundle = slim_copy(tiny_bundle, tmp_path / "bundle", "fused", "fused-cpu", artifacts=artifacts)
    assert re.match(r"fused-cpu.*\nfused: .* for newer GPUs than sm_", driver("run", bundle=bundle).printed)


@pytest.mark.parametrize("backend", LAUNCHES)
def test_the_bare_network_on_two_streams_and_the_host(gpu_driver, models, tmp_path, backend):
    whole, reference = models["body"]
    bundle = slim_copy(whole, tmp_path / "bundle", "fused", max_batch=4)
    inputs = synthetic_inputs(reference.frontend, 11)
    result = gpu_driver("enqueue", bundle=bundle, backend=backend, inputs=inputs)
    assert drift_mm(result.poses.reshape(11, 16, 3), reference.run(inputs)) < 0.5
    np.testing.assert_array_equal(result.host_poses, result.poses)


def test_an_engines_kernels_are_captured_on_loading_and_then_only_replayed(gpu_driver, models, tmp_path):
    whole, reference = models["body"]
    bundle = slim_copy(whole, tmp_path / "bundle", "fused", max_batch=21)
    inputs = synthetic_inputs(reference.frontend, 19)  # as 9 and 10, and then as 19
    result = gpu_driver("enqueue", bundle=bundle, backend="buffered", inputs=inputs)
    assert result.launched_batches.tolist() == [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 21]
    assert drift_mm(result.poses.reshape(19, 16, 3), reference.run(inputs)) < 0.5


@pytest.mark.parametrize("surplus", [0, 1], ids=["complete", "cut short"])
def test_whoever_uses_an_engines_buffers_waits_for_the_call_before(
    sanitized_build, emulated, models, tmp_path, surplus
):
    """The emulator runs a stream's work only when something waits for it."""
    whole, reference = models["body"]
    bundle = slim_copy(whole, tmp_path / "bundle", "fused", max_batch=2)
    inputs, gpu_driver = synthetic_inputs(reference.frontend, 2), Driver(sanitized_build / "gpu_driver")
    result = gpu_driver("take_turns", bundle=bundle, backend="buffered", inputs=inputs, surplus=surplus)
    assert result.printed.count("cuMemcpyDtoDAsync") == emulated.take_complaints().count("\n") == surplus
    for poses in (result.before_a_stream, result.before_the_host):
        assert drift_mm(poses.reshape(2, 16, 3), reference.run(inputs)) < 0.5


def test_an_engine_has_one_identity_in_python_and_cpp(gpu_driver, gpu):
    """Python's bindings give more of the version than the library does."""
    assert gpu_driver("identify_engine").printed == engine_identity("10.13.3.9.post1", gpu)


@pytest.mark.parametrize("backend", LAUNCHES)
@pytest.mark.parametrize("model", ["body", "hand"])
def test_lift_with_everything_on_the_device(gpu_driver, models, model, backend):
    (bundle, reference), shared = models[model], vectors(model, rational=False)
    batch = shared.batch
    result = gpu_driver(
        "enqueue_lift",
        bundle=bundle,
        backend=backend,
        layout=shared.layout,
        people=len(batch.pixels),
        pixels=np.dstack([batch.pixels, batch.scores]),
        point_stride=3,
        scores_at=2,
        device_cameras=batch.lens[:, :9],
        device_left=batch.left,
    )
    assert_lifted(result, reference.frontend.lift(batch, reference.run).poses)
    assert int(result.printed) == LAUNCHES[backend]


@pytest.mark.parametrize("backend", LAUNCHES)
def test_a_launch_for_each_camera_from_the_host(gpu_driver, models, backend):
    (bundle, reference), batch = models["body"], vectors("body").batch.rows(slice(30, 60))  # wide, then rational
    batch = batch._replace(thresholds=reference.frontend.thresholds(0.1))
    arguments = {"pixels": batch.pixels, "scores": batch.scores, "cameras": batch.lens, "min_score": 0.1}
    result = gpu_driver("enqueue_lift", bundle=bundle, backend=backend, layout="coco17", people=30, **arguments)
    assert_lifted(result, reference.frontend.lift(batch, reference.run).poses)
    assert int(result.printed) == 2 * LAUNCHES[backend]


def test_a_launch_holds_the_sides_of_64_hands(gpu_driver, models):
    (bundle, reference), batch = models["hand"], vectors("hand").batch
    pixels, left = np.resize(batch.pixels[:21], (67, 21, 2)), np.resize(batch.left[:21], 67)
    camera = {"width": 1920, "height": 1080, "focal_px": 1400}
    result = gpu_driver("enqueue_lift", bundle=bundle, layout="hand21", people=67, pixels=pixels, left=left, **camera)
    sides = np.where(left, "left", "right")
    assert_lifted(result, reference.lift(pixels, "hand21", (1920, 1080), focal_px=1400, side=sides))
    assert int(result.printed) == 2


@pytest.mark.parametrize("program", ["driver", "c_driver"])
def test_a_pipeline_of_hands(sanitized_build, gpu, models, program):
    (bundle, reference), camera = models["hand"], CAMERAS["wide"]
    video = walking_crowd(reference.frontend, "hand21", people=3, frames=5)
    left = [np.arange(len(rows)) == 1 for rows, _ in video]
    pipeline = Pipeline(reference, "hand21", camera, max_misfit=np.inf)
    expected = [
        pipeline.update(*frame, side=np.where(each, "left", "right")) for frame, each in zip(video, left, strict=True)
    ]
    arguments = video_arguments(video, left=left) | {"camera": camera.lens_numbers(), "max_misfit": np.inf}
    result = Driver(sanitized_build / program)("pipeline", bundle=bundle, layout="hand21", **arguments)
    assert_tracked(result, expected, within_mm=2)


def test_what_a_hand_needs_and_refuses(driver, models):
    hands = {"bundle": models["hand"][0], "people": 1, "pixels": np.ones((1, 133, 2))}
    assert "needs the side" in driver.error_of("lift", layout="hand21", **hands)
    assert "holds both hands" in driver.error_of("lift", layout="wholebody133", left=[1], **hands)
    assert "bones of a body" in driver.error_of("pipeline", layout="hand21", height_m=1.8, **hands)


def test_format_2_lifts_on_the_device(gpu_driver, tmp_path):
    bundle, pixels = slim_copy(DATA / "format2/bundle", tmp_path / "bundle", "fused"), vectors("body").batch.pixels[:3]
    arguments = {"pixels": pixels, "layout": "coco17", "max_misfit": np.inf}
    result = gpu_driver("enqueue_lift", bundle=bundle, people=3, width=1920, height=1080, **arguments)
    expected = Lifter.load(DATA / "format2/bundle", "fused").lift(image_size=(1920, 1080), **arguments)
    assert np.isfinite(expected).all()
    assert_poses(result.poses, expected, within_mm=5)


def test_loading_leaves_another_threads_capture_alone(gpu_driver, models):
    assert int(gpu_driver("load_during_capture", bundle=models["body"][0], backend="fused").printed) == 1


def test_the_stream_example(sanitized_build, gpu, models):
    printed = execute(sanitized_build / "example/stream_example", models["body"][0]).stdout
    assert float(re.search(r"^head +\S+ +(\S+)", printed, re.MULTILINE)[1]) < -0.5  # above the pelvis
