import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import DATA, drift_mm, needs_no_gpu, python, shared

from graformer_deploy import InputError, Lifter, UnavailableError
from graformer_deploy.pose.geometry import face, gather_joints
from graformer_deploy.pose.layouts import LAYOUTS
from graformer_deploy.pose.metrics import root_relative
from graformer_deploy.pose.skeleton import BODY16, HAND21
from graformer_deploy.pose.synthetic.rotations import Y, turn
from graformer_deploy.pose.synthetic.scenes import project, synthetic_inputs, synthetic_poses

PEOPLE = synthetic_poses(BODY16, 200, seed=5)
CAMERA = {"layout": "body16", "image_size": (1000, 1000), "focal_px": 1145}


@pytest.mark.parametrize("backend", ["onnxruntime", "torchscript"])
def test_any_batch_from_several_threads(bundle, lifter, backend):
    chosen, x = Lifter.load(bundle, backend, threads=2), synthetic_inputs(lifter.frontend, 1100)
    expected, sizes = lifter.run(x), [0, 1, 7, 64, 65, 1100, 3, 130]
    with ThreadPoolExecutor(4) as pool:
        for size, poses in zip(sizes, pool.map(lambda size: chosen.run(x[:size]), sizes), strict=True):
            assert poses.dtype == np.float32
            np.testing.assert_allclose(poses, expected[:size], rtol=0, atol=1e-5 if chosen.device == "cpu" else 0.02)
            assert not poses[:, 0].any()


def test_any_array_like(lifter):
    x = synthetic_inputs(lifter.frontend, 4)
    for same in (x.astype(np.float64), np.asfortranarray(x), x.tolist(), torch.tensor(x), x.astype(">f4")):
        np.testing.assert_array_equal(lifter.run(same), lifter.run(x))


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (np.zeros((2, 17, 2)), r"\(2, 17, 2\); expected \(batch, 16, 2\)"),
        (np.zeros((16, 2)), "expected"),
        (np.full((1, 16, 2), np.nan), "NaN"),
        (np.full((1, 16, 2), -np.inf), "infinity"),
        (np.full((1, 16, 2), 500), "pixels"),
        ([[1, 2], [3]], "rectangular"),
        ("poses.npy", "real numbers"),
    ],
)
def test_run_refuses(lifter, x, cause):
    with pytest.raises(InputError, match=cause):
        lifter.run(x)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"layout": "coco17"}, r"expected \(people, 17, 2\)"),
        ({"layout": "hand21"}, "cannot feed"),
        ({"pixels": np.ones((1, 17, 2)), "layout": None}, "h36m17, coco17"),
        ({"pixels": PEOPLE.keypoints_px / 1000}, "fractions"),
        ({"image_size": (0, 5)}, "positive"),
        ({"image_size": None}, "needs the image size"),
        ({"scores": np.ones(3)}, "scores has shape"),
    ],
)
def test_lift_refuses(lifter, change, cause):
    with pytest.raises(InputError, match=cause):
        lifter.lift(**{"pixels": PEOPLE.keypoints_px, **CAMERA, **change})


def test_panning_the_camera_turns_the_pose_with_it(lifter):
    ahead = root_relative(PEOPLE.positions_m) + [0, 0, 5]
    pan = turn(Y, np.array([35.0]))[0]
    camera = {"layout": "body16", "image_size": (4000, 1500), "focal_px": 1700}
    turned = lifter.lift(project(ahead @ pan.T, (4000, 1500), 1700), **camera)
    assert drift_mm(turned, lifter.lift(project(ahead, (1000, 1000), 1145), **CAMERA) @ pan.T) < 3


def test_every_way_to_mark_a_missing_joint(lifter):
    scores, results = np.ones((200, 16)), []
    for value in (np.nan, 0, np.inf):
        pixels = PEOPLE.keypoints_px.copy()
        pixels[:, 12] = value
        results.append(lifter.lift(pixels, **CAMERA))
    scores[:, 12] = 0.1
    for poses in results:
        np.testing.assert_array_equal(poses, lifter.lift(PEOPLE.keypoints_px, scores=scores, **CAMERA))
        assert drift_mm(poses, PEOPLE.positions_m) < 80


def test_a_missing_point_does_not_drag_a_midpoint(lifter):
    pixels = np.random.default_rng(0).uniform(400, 600, (1, 17, 2))
    at = LAYOUTS["coco17"].index
    pixels[0, [at("left_hip"), at("left_eye"), at("right_eye"), at("nose")]] = 0
    joints, found = lifter.frontend.joints(pixels, "coco17")
    np.testing.assert_allclose(joints[0, 0], pixels[0, at("right_hip")])
    np.testing.assert_allclose(joints[0, 9], pixels[0, [at("left_ear"), at("right_ear")]].mean(axis=0))
    assert np.flatnonzero(~found[0]).tolist() == [BODY16.joint_names.index("left_hip")]


def test_too_few_joints_is_nan_for_that_person_alone(lifter):
    pixels = PEOPLE.keypoints_px[:4].copy()
    pixels[1, 7:], pixels[2] = np.nan, 500
    poses = lifter.lift(pixels, **CAMERA)
    assert np.isnan(poses[1:3]).all()
    np.testing.assert_allclose(poses[[0, 3]], lifter.lift(pixels[[0, 3]], **CAMERA), atol=1e-6)
    assert lifter.lift(pixels[:0], **CAMERA).shape == (0, 16, 3)


def test_locating_the_root(lifter):
    roots = lifter.locate(root_relative(PEOPLE.positions_m), PEOPLE.keypoints_px, **CAMERA)
    np.testing.assert_allclose(roots, PEOPLE.positions_m[:, 0], atol=1e-4)


def test_a_left_hand_is_a_mirrored_right_one(hand_lifter):
    pixels = synthetic_poses(HAND21, 20).keypoints_px
    right = hand_lifter.lift(pixels, "hand21", (1000, 1000), side="right")
    left = hand_lifter.lift([1000, 0] + pixels * [-1, 1], "hand21", (1000, 1000), side=["left"] * 20)
    np.testing.assert_allclose(left, right * [-1, 1, 1], atol=1e-6)
    with pytest.raises(InputError, match="side"):
        hand_lifter.lift(pixels, "hand21", (1000, 1000))


def test_training_sees_what_lift_does(lifter):
    rng, frontend = np.random.default_rng(0), lifter.frontend
    arrays = rng.normal(0.2, 0.1, (50, 17, 2)), rng.random((50, 17)) < 0.7, frontend.layouts["coco17"]
    with_numpy = face(*gather_joints(*arrays), BODY16, frontend.normalisation)
    with_torch = face(*gather_joints(*map(torch.tensor, arrays), torch), BODY16, frontend.normalisation, torch)
    for ours, theirs in zip(with_numpy, with_torch, strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-5)


def test_an_official_model_works_on_other_cameras(compiled):
    official = Lifter.load(compiled("base", shared("reference/base_trained.pth.tar"), "--target", "fused"))
    true = root_relative(np.delete(np.load(shared("data/body_val.npz"))["positions_m"][::8], 9, axis=1)) + [1.5, 0, 8]
    assert drift_mm(official.lift(project(true, (1920, 1080), 1400), "body16", (1920, 1080), focal_px=1400), true) < 50


@needs_no_gpu
def test_auto_says_what_it_runs_and_a_named_backend_is_never_swapped(bundle):
    assert Lifter.load(bundle).description.startswith("onnxruntime fp32 on cpu (the bundle is fp16")
    for backend in ("fused", "tensorrt"):
        with pytest.raises(UnavailableError, match=r"driver|cuda"):
            Lifter.load(bundle, backend)


def test_running_a_bundle_imports_no_torch(bundle):
    code = """
import sys, numpy, graformer_deploy
graformer_deploy.Lifter.load(sys.argv[1]).run(numpy.zeros((1, 16, 2)))
print([name for name in ("torch", "triton", "onnx") if name in sys.modules])
"""
    assert python(code, bundle).strip() == "[]"


def test_two_first_loads_into_one_cache(tmp_path):
    code = (
        "import graformer_deploy as g, sys; g.Lifter.load('body-small', 'onnxruntime'); print('torch' in sys.modules)"
    )
    env = os.environ | {"GFDEPLOY_CACHE": str(tmp_path)}
    loads = [subprocess.Popen([sys.executable, "-c", code], env=env) for _ in range(2)]
    assert [load.wait() for load in loads] == [0, 0]
    assert len(list((tmp_path / "bundles").iterdir())) == 1
    assert python(code, env=env).strip() == "False"


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_can_use_its_parents_lifter(bundle):
    code = """
import os, sys, numpy, graformer_deploy
lifter, x = graformer_deploy.Lifter.load(sys.argv[1], "onnxruntime", threads=2), numpy.zeros((200, 16, 2))
expected = lifter.run(x)
if not os.fork():
    os._exit(0 if numpy.array_equal(lifter.run(x), expected) else 1)
print(os.wait()[1])
"""
    assert python(code, bundle, timeout=120).strip() == "0"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_calls_leak_no_memory():
    code = """
import sys, numpy, graformer_deploy
lifter = graformer_deploy.Lifter.load(sys.argv[1], threads=2)
pixels = numpy.random.default_rng(0).uniform(100, 900, (9, 17, 2))
def pages_after(calls):
    for n in range(calls):
        lifter.lift(pixels[: 1 + n % 9], "coco17", (1000, 1000))
    return int(open("/proc/self/statm").read().split()[1])
print(numpy.diff([pages_after(2000) for _ in range(5)]).min())
"""
    # The allocator grows now and then, but a leak of even 16 bytes a call would add 8 pages in every round.
    assert int(python(code, DATA / "format1" / "bundle")) < 4
