import multiprocessing
import os
import pickle
import re
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import drift_mm, needs_no_gpu, python, shared
from lift_vectors import assert_same_lifts

from graformer_deploy import Camera, CheckError, InputError, Lifter, UnavailableError
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.pose.layouts import FILE_LAYOUTS, LAYOUTS
from graformer_deploy.pose.metrics import root_relative
from graformer_deploy.pose.skeleton import BODY16, HAND21
from graformer_deploy.pose.synthetic.filming import project
from graformer_deploy.pose.synthetic.rotations import Y, turn
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs, synthetic_poses
from graformer_deploy.runtime.runner import worth_running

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
        ({"scores": np.full((200, 16), 87)}, "scores are far above 1"),
        ({"pixels": np.ones((1, 16, 3)), "scores": np.ones((1, 16))}, "third column"),
        ({"image_size": (0, 5)}, "positive"),
        ({"image_size": None}, "needs the image size"),
        ({"scores": np.ones(3)}, "scores has shape"),
        ({"focal_px": 26}, "millimetres"),
        ({"focal_px": [1145, 1145, 1145]}, "3 people, but there are 200"),
        ({"camera": Camera((1000, 1000))}, "one or the other"),
        ({"camera": "camera.yaml", "image_size": None, "focal_px": None}, "Camera.load"),
        ({"min_score": np.nan}, "min_score"),
        ({"max_misfit": 0}, "max_misfit"),
        ({"out": np.empty((200, 16, 3))}, "GPU arrays"),
    ],
)
def test_lift_refuses(lifter, change, cause):
    with pytest.raises(InputError, match=cause):
        lifter.lift(**{"pixels": PEOPLE.keypoints_px, **CAMERA, **change})


@pytest.mark.parametrize(
    "change", [{"model": None}, {"model": 3}, {"backend": None}, {"threads": "2"}, {"threads": 1.5}]
)
def test_load_refuses(bundle, change):
    with pytest.raises(InputError, match=f"{next(iter(change))} is"):
        Lifter.load(**{"model": bundle, **change})


@pytest.mark.parametrize("full_score", [10, 100, 255])
def test_scores_on_another_scale_spoil_nobody_else_and_the_advice_works(lifter, full_score):
    pixels, scores = PEOPLE.keypoints_px[:3], np.where(np.arange(16) == 3, 0.02, np.full((3, 16), 0.8))
    expected = lifter.lift(pixels, scores=scores, **CAMERA)
    mixed = lifter.lift(pixels, scores=scores * [[1], [full_score], [1.4]], **CAMERA)
    assert np.isnan(mixed[1]).all()
    np.testing.assert_array_equal(mixed[::2], expected[::2])
    advised = lifter.lift(pixels, scores=full_score * scores, min_score=0.3 * full_score, **CAMERA)
    np.testing.assert_array_equal(advised, expected)


@pytest.mark.parametrize("layout", FILE_LAYOUTS)
def test_a_layout_of_files_gives_the_poses_of_the_same_points_in_cocos_order(lifter, layout):
    joints = dict(zip(BODY16.joint_names, PEOPLE.keypoints_px[:20].swapaxes(0, 1), strict=True))
    names, nowhere = FILE_LAYOUTS[layout], np.full((20, 2), np.nan)
    joints |= {"nose": joints["head"], "head_top": joints["head"]}
    pixels, in_coco = (
        np.stack([joints.get(name, nowhere) for name in order], 1) for order in (names, LAYOUTS["coco17"])
    )
    poses = lifter.lift(pixels, layout, (1000, 1000))
    assert np.isfinite(poses).all()
    np.testing.assert_allclose(poses, lifter.lift(in_coco, "coco17", (1000, 1000)), atol=1e-4)


def test_eighteen_points_still_mean_openposes(lifter):
    pixels = np.random.default_rng(0).uniform(100, 900, (2, 18, 2))
    np.testing.assert_array_equal(
        lifter.lift(pixels, max_misfit=np.inf), lifter.lift(pixels, "coco18", max_misfit=np.inf)
    )


def test_people_a_few_pixels_tall_are_valid(lifter):
    held = np.load(shared("cases/tiny.npz"))
    assert lifter.lift_in_full(held["keypoints_px"], "h36m17", held["image_size"]).valid.all()


def test_the_bones_are_public(lifter):
    bones = {(lifter.joint_names[joint], lifter.joint_names[parent]) for joint, parent in lifter.bones}
    assert len(bones) == 15 and {("left_wrist", "left_elbow"), ("spine", "pelvis")} <= bones


def test_panning_the_camera_turns_the_pose_with_it(lifter):
    ahead = root_relative(PEOPLE.positions_m) + [0, 0, 5]
    pan = turn(Y, np.array([35.0]))[0]
    camera = {"layout": "body16", "image_size": (4000, 1500), "focal_px": 1700}
    turned = lifter.lift(project(ahead @ pan.T, (4000, 1500), 1700), **camera)
    assert drift_mm(turned, lifter.lift(project(ahead, (1000, 1000), 1145), **CAMERA) @ pan.T) < 3


def test_every_way_to_mark_a_missing_joint(lifter):
    scores, results = np.ones((200, 16)), []
    for value in (np.nan, 0, np.inf, -1, -999, 65535):
        pixels = PEOPLE.keypoints_px.copy()
        pixels[:, 12] = value
        results.append(lifter.lift(pixels, **CAMERA))
    masked = np.ma.array(PEOPLE.keypoints_px, mask=np.broadcast_to(np.arange(16)[:, None] == 12, (200, 16, 2)))
    results += [lifter.lift(masked, **CAMERA), lifter.lift(list(masked), **CAMERA)]
    results.append(lifter.lift(PEOPLE.keypoints_px, scores=np.ma.array(scores, mask=masked.mask[..., 0]), **CAMERA))
    scores[:, 12] = 0.01
    for poses in results:
        np.testing.assert_array_equal(poses, lifter.lift(PEOPLE.keypoints_px, scores=scores, **CAMERA))
        assert drift_mm(poses, PEOPLE.positions_m) < 80


def test_too_few_joints_is_nan_for_that_person_alone(lifter):
    pixels = PEOPLE.keypoints_px[:4].copy()
    pixels[1, 3:] = np.nan  # under a quarter of the joints
    pixels[2] = 500
    poses = lifter.lift(pixels, **CAMERA)
    assert np.isnan(poses[1:3]).all()
    np.testing.assert_allclose(poses[[0, 3]], lifter.lift(pixels[[0, 3]], **CAMERA), atol=1e-6)
    assert lifter.lift(pixels[:0], **CAMERA).shape == (0, 16, 3)


def test_locating_the_root(lifter):
    roots = lifter.locate(root_relative(PEOPLE.positions_m), PEOPLE.keypoints_px, **CAMERA)
    np.testing.assert_allclose(roots, PEOPLE.positions_m[:, 0], atol=1e-4)


def test_one_pass_gives_what_lift_and_locate_do(lifter):
    lifts = lifter.lift_people(PEOPLE)
    np.testing.assert_array_equal(lifts.poses, lifter.lift(PEOPLE.keypoints_px, **CAMERA))
    np.testing.assert_allclose(lifts.roots, lifter.locate(lifts.poses, PEOPLE.keypoints_px, **CAMERA), atol=1e-4)
    assert lifts.valid.all() and lifts.seen.all()
    assert np.median(np.linalg.norm(lifts.roots - PEOPLE.positions_m[:, 0], axis=1)) < 0.5
    with pytest.raises(InputError, match="focal length"):
        lifter.locate(lifts.poses, PEOPLE.keypoints_px, camera=Camera((1000, 1000)))


def test_a_wide_distorted_lens_gives_the_poses_of_an_ideal_one(lifter):
    rng = np.random.default_rng(0)
    points_m = root_relative(PEOPLE.positions_m) + rng.uniform([-3, -0.8, 3.5], [3, 0.8, 5], (200, 1, 3))
    x, y = points_m[..., 0] / points_m[..., 2], points_m[..., 1] / points_m[..., 2]
    k1, k2, p1, p2, k3, r2 = -0.28, 0.08, 0.002, -0.001, -0.009, x * x + y * y
    radial = 1 + k1 * r2 + k2 * r2**2 + k3 * r2**3
    u = 900 * (x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)) + 1040
    v = 915 * (y * radial + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y) + 480
    camera = Camera.from_opencv([[900, 0, 1040], [0, 915, 480], [0, 0, 1]], [k1, k2, p1, p2, k3], (1920, 1080))
    wide = lifter.lift_in_full(np.dstack([u, v]), camera=camera)
    ideal = lifter.lift_in_full(1000 * np.dstack([x, y]) + 2000, image_size=(4000, 4000), focal_px=1000)
    assert ideal.valid.all()
    assert_same_lifts(wide, ideal)


def test_a_wrong_layout_fits_nobody_and_the_right_one_everybody(lifter):
    pixels, camera = np.load(shared("cases/control.npy")), Camera((1000, 1000), 1145)
    assert lifter.lift_in_full(pixels, "coco17", camera=camera).valid.all()
    wrong = lifter.lift_in_full(pixels, "h36m17", camera=camera)
    assert np.isnan(wrong.poses).all() and np.isnan(wrong.roots).all() and wrong.misfit.min() > 0.18
    assert np.isfinite(lifter.lift(pixels, "h36m17", camera=camera, max_misfit=np.inf)).all()


def lift_clip(lifter, name, **options):
    clip = np.load(shared(f"data/clips/{name}.npz"))
    return lifter.lift_in_full(clip["keypoints_px"], "mediapipe33", clip["image_size"], clip["scores"], **options)


@pytest.mark.parametrize("name", ["squat", "waist_up", "outdoor_sport", *(f"lab_camera{n}" for n in (1, 2, 3, 4))])
def test_the_fit_check_keeps_real_people(lifter, name):
    misfit = lift_clip(lifter, name).misfit
    assert len(lifted := misfit[~np.isnan(misfit)]) > 0.95 * len(misfit)
    assert np.mean(lifted > 0.15) <= 0.01


def test_weak_guesses_steady_a_hidden_knee(lifter):
    def jumps(lifts):
        return (np.linalg.norm(np.diff(lifts.poses, axis=0), axis=-1).max(axis=1) > 0.15).sum()

    default, cut = lift_clip(lifter, "squat"), lift_clip(lifter, "squat", min_score=0.3)
    assert jumps(default) < jumps(cut)
    np.testing.assert_array_equal(default.seen, cut.seen)


def test_an_empty_frame(lifter, hand_lifter):
    assert lifter.lift([]).shape == lifter.lift([], "coco17", (640, 480), []).shape == (0, 16, 3)
    assert hand_lifter.lift([], "wholebody133").shape == (0, 21, 3)
    assert lifter.locate([], [], **CAMERA).shape == (0, 3)
    assert [part.shape for part in lifter.lift_in_full([])] == [(0, 16, 3), (0, 3), (0,), (0, 16), (0,)]


def test_lift_takes_any_array_like(lifter):
    pixels, scores = PEOPLE.keypoints_px[:4].round(), np.ones((4, 16))
    scores[:, 3] = 0
    expected, triples = lifter.lift(pixels, scores=scores, **CAMERA), np.dstack([pixels, scores])
    forms = [np.asfortranarray, np.ndarray.tolist, torch.tensor, lambda array: np.broadcast_to(array, array.shape)]
    forms += [partial(np.asarray, dtype=dtype) for dtype in (">f8", "f4", "f2", "i4", "u2")]
    for form in forms:
        np.testing.assert_array_equal(lifter.lift(form(pixels), scores=form(scores), **CAMERA), expected)
        np.testing.assert_array_equal(lifter.lift(form(triples), **CAMERA), expected)
    np.testing.assert_array_equal(lifter.lift(triples[::-1], **CAMERA), expected[::-1])
    np.testing.assert_array_equal(lifter.lift(triples[..., :2], scores=triples[..., 2], **CAMERA), expected)
    np.testing.assert_array_equal(lifter.lift(triples[..., :2], scores=triples[..., 2] > 0, **CAMERA), expected)


def test_a_batch_of_many_blocks_with_a_camera_each(lifter, monkeypatch):
    focal_px = np.linspace(900, 1400, 200)
    alone = [lifter.lift_in_full(PEOPLE.keypoints_px[[n]], None, (1000, 1000), None, focal_px[n]) for n in (0, 70, 199)]
    monkeypatch.setattr("graformer_deploy.lifter._ROWS_AT_ONCE", 64)
    together = lifter.lift_in_full(PEOPLE.keypoints_px, image_size=(1000, 1000), focal_px=focal_px)
    np.testing.assert_allclose(together.roots[[0, 70, 199]], np.vstack([each.roots for each in alone]), atol=1e-4)


@pytest.mark.parametrize("machine_code", [True, False])
def test_a_network_that_overflows_is_an_error_and_not_a_missing_person(bundle, machine_code):
    held = read_bundle(bundle)
    if not machine_code:
        held = replace(held, manifest=msgspec.structs.replace(held.manifest, lift_artifacts=[]))
    broken = Lifter(held, worth_running(held, "onnxruntime")[0])
    broken.runner.run = lambda inputs: np.full((len(inputs), 16, 3), np.inf, np.float32)
    for call in (partial(broken.lift, PEOPLE.keypoints_px), partial(broken.run, np.zeros((1, 16, 2)))):
        with pytest.raises(CheckError, match="overflowed"):
            call()


def test_a_pickled_lifter_needs_no_files(own_bundle):
    lifter = Lifter.load(own_bundle, threads=1)
    shutil.rmtree(own_bundle)
    lift = partial(lifter.lift, camera=Camera((1000, 1000), 1145))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        poses = np.concatenate(list(pool.map(lift, np.split(PEOPLE.keypoints_px, 4))))
    np.testing.assert_allclose(poses, lift(PEOPLE.keypoints_px), atol=1e-6)
    assert pickle.loads(pickle.dumps(lifter)).description == lifter.description


def test_a_left_hand_is_a_mirrored_right_one(hand_lifter):
    pixels = synthetic_poses(HAND21, 20).keypoints_px
    right = hand_lifter.lift(pixels, "hand21", (1000, 1000), side="right")
    left = hand_lifter.lift([1000, 0] + pixels * [-1, 1], "hand21", (1000, 1000), side=["left"] * 20)
    np.testing.assert_allclose(left, right * [-1, 1, 1], atol=1e-6)
    with pytest.raises(InputError, match="side"):
        hand_lifter.lift(pixels, "hand21", (1000, 1000))


@pytest.fixture(scope="module")
def official_bundle(compiled):
    """Trained with the paper's recipe, and so only on whole people."""
    return compiled("base", shared("reference/base_trained.pth.tar"), "--target", "onnx")


@pytest.fixture(scope="module")
def official(official_bundle):
    return Lifter.load(official_bundle)


@pytest.mark.parametrize(
    ("hidden", "is_filled_in"),
    [
        *((parts, True) for parts in ("knee ankle", "ankle", "elbow wrist", "left_hip", "left_shoulder", "head")),
        *((parts, False) for parts in ("hip knee ankle", "hip", "ankle wrist", "knee right_elbow head", "left")),
    ],
)
@pytest.mark.parametrize("layout", ["body16", "coco17"])
def test_an_official_models_hidden_joints_are_filled_in_well_or_the_person_is_not_valid(
    official, layout, hidden, is_filled_in
):
    held = np.load(shared("data/body_val.npz"))
    pixels, true = (np.delete(held[key][::60], 9, axis=1) for key in ("keypoints_px", "positions_m"))
    is_hidden = np.array([any(part in name for part in hidden.split()) for name in BODY16.joint_names])
    if layout == "body16" and hidden == "hip":
        is_hidden[0] = True  # as in COCO's, where the pelvis is made from the hips
    order = list(range(16)) if layout == "body16" else [9, 9, 9, 9, 9, 10, 13, 11, 14, 12, 15, 4, 1, 5, 2, 6, 3]
    whole, cut = (
        official.lift_in_full(points[:, order], layout, (1000, 1000), focal_px=1145)
        for points in (pixels, np.where(is_hidden[:, None], np.nan, pixels))
    )
    if not is_filled_in:
        assert not cut.valid.any()
        return
    both = whole.valid & cut.valid
    errors = [np.linalg.norm(lifts.poses - root_relative(true), axis=-1)[both][:, ~is_hidden] for lifts in (cut, whole)]
    assert both.mean() > 0.9 and errors[0].mean() < 1.5 * errors[1].mean()


def test_an_official_models_lift_graph_fills_in_hidden_legs_too(official, official_bundle):
    points = np.dstack([np.load(shared("cases/control.npy"))[:8], np.ones((8, 17))]).astype(np.float32)
    points[:4, 13:, 2] = 0  # the knees and ankles
    points[4:, 11:, 2] = 0  # and the hips
    camera = Camera((1000, 1000), 1145)
    graph = onnxruntime.InferenceSession(official_bundle / "lift.fp32.onnx")
    poses, valid = graph.run(None, {"points": points, "camera": np.tile(camera.vector(), (8, 1))})
    assert valid.tolist() == [True] * 4 + [False] * 4
    np.testing.assert_allclose(poses, official.lift(points, "coco17", camera=camera), atol=1e-4)


def test_an_official_model_works_on_other_cameras(official):
    true = root_relative(np.delete(np.load(shared("data/body_val.npz"))["positions_m"][::8], 9, axis=1)) + [1.5, 0, 8]
    assert drift_mm(official.lift(project(true, (1920, 1080), 1400), "body16", (1920, 1080), focal_px=1400), true) < 50


@needs_no_gpu
def test_auto_says_what_it_runs_and_a_named_backend_is_never_swapped(bundle):
    assert re.fullmatch(r"fused-cpu fp16 on cpu \((16-bit integer|FP16|FP32), .+\)", Lifter.load(bundle).description)
    assert Lifter.load(bundle, "onnxruntime").description.startswith("onnxruntime fp32 on cpu (the bundle is fp16")
    for backend in ("fused", "tensorrt"):
        with pytest.raises(UnavailableError, match=r"driver|cuda"):
            Lifter.load(bundle, backend)


def test_running_a_bundle_imports_no_torch(bundle):
    code = """
import sys, numpy, graformer_deploy
graformer_deploy.Lifter.load(sys.argv[1]).lift(numpy.zeros((1, 16, 2)))
print([name for name in ("torch", "llvmlite", "onnx") if name in sys.modules])
"""
    assert python(code, bundle).strip() == "[]"


def test_two_first_loads_into_one_cache(tmp_path):
    code = "import graformer_deploy as g, sys; g.Lifter.load('body-small'); print('torch' in sys.modules)"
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
def test_calls_leak_no_memory(bundle):
    code = """
import sys, numpy, graformer_deploy
lifter = graformer_deploy.Lifter.load(sys.argv[1], threads=2)
pixels = numpy.random.default_rng(0).uniform(100, 900, (9, 17, 2))
def pages_after(calls):
    for n in range(calls):
        lifter.lift(pixels[: 1 + n % 3], "coco17", (1000, 1000))
    return int(open("/proc/self/statm").read().split()[1])
print(numpy.diff([pages_after(2000) for _ in range(4)]).min())
"""
    # The allocator grows now and then, but a leak of even 16 bytes a call would add 8 pages in every round.
    assert int(python(code, bundle)) < 4
