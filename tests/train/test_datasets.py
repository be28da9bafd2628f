"""Small files in each data set's published layout, filled with generated poses.

Orders and calibrations are written out here as their publishers give them, so that a wrong table in a reader fails.
"""

import json
import pickle

import h5py
import numpy as np
import pytest
from graformer_train import paper
from graformer_train.datasets import read_dataset
from graformer_train.datasets.public_motion import borrow_toes
from graformer_train.evaluate import evaluate
from graformer_train.paper import is_partial, paper_figures
from helpers import gfdeploy, report, shared

from graformer_deploy import InputError
from graformer_deploy.bundle.config import PRESETS, ModelConfig
from graformer_deploy.model.load import load_model
from graformer_deploy.pose.skeleton import BODY16, H36M17, HAND21
from graformer_deploy.pose.synthetic.bodies import generate_bodies
from graformer_deploy.pose.synthetic.filming import project
from graformer_deploy.pose.synthetic.scenes import synthetic_poses

HANDS = synthetic_poses(HAND21, 12).positions_m

# Human3.6M's calibration as VideoPose3D lists it: quaternions (w, x, y, z) from each camera's axes to the world's.
H36M_ORIENTATIONS = {
    "S1": [(0.14071, -0.15007, -0.75524, 0.62233), (0.61572, -0.76484, -0.14834, 0.11795),
           (0.14651, -0.14648, 0.76530, -0.60942), (0.58340, -0.78532, 0.14549, -0.14750)],
    "S5": [(0.14674, -0.16237, -0.75519, 0.61789), (0.61598, -0.76268, -0.15728, 0.11898),
           (0.14291, -0.12908, 0.76784, -0.61101), (0.59205, -0.78142, 0.12747, -0.15036)],
    "S6": [(0.13379, -0.15692, -0.75711, 0.61989), (0.61472, -0.76288, -0.16175, 0.11819),
           (0.15299, -0.13529, 0.76461, -0.61128), (0.59161, -0.78048, 0.12832, -0.15616)],
    "S7": [(0.14352, -0.16313, -0.75483, 0.61888), (0.61417, -0.76383, -0.15966, 0.11779),
           (0.14550, -0.12875, 0.76605, -0.61271), (0.59128, -0.78218, 0.12445, -0.15196)],
    "S8": [(0.14111, -0.15590, -0.75619, 0.61964), (0.61696, -0.76477, -0.14846, 0.11158),
           (0.14714, -0.13377, 0.76701, -0.61004), (0.59278, -0.78259, 0.12148, -0.14632)],
    "S9": [(0.15541, -0.15548, -0.75321, 0.61996), (0.61878, -0.76347, -0.14132, 0.11934),
           (0.13358, -0.13671, 0.76895, -0.61007), (0.58794, -0.78234, 0.14276, -0.14795)],
    "S11": [(0.15232, -0.15442, -0.75476, 0.61911), (0.61894, -0.76009, -0.15301, 0.12553),
            (0.14943, -0.15650, 0.76812, -0.60263), (0.58943, -0.78189, 0.13991, -0.14715)],
}  # fmt: skip
H36M_ACTIONS = (("Walking 1", 15), ("Walking", 5), ("Photo", 5))


def in_camera_axes(points, orientation):
    w, *axis = orientation
    twice = 2 * np.cross(points, axis)
    return points + w * twice + np.cross(twice, axis)


@pytest.fixture(scope="module")
def human36m(tmp_path_factory):
    """The directory, and each subject's true poses in the cameras' axes."""
    directory, rng = tmp_path_factory.mktemp("h36m"), np.random.default_rng(0)
    worlds, views, truths = {}, {}, {}
    for subject, orientations in H36M_ORIENTATIONS.items():
        for action, count in H36M_ACTIONS:
            joints = generate_bodies(count, rng)
            stored = rng.normal(size=(count, 32, 3)).astype(np.float32)
            stored[:, [0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 15, 17, 18, 19, 25, 26, 27]] = joints + [1, 2, 0.9]
            turned = [in_camera_axes(joints, orientation) for orientation in orientations]
            seen = [project(poses + [0, 0, 5], (1000, 1000), 1145) for poses in turned]
            worlds.setdefault(subject, {})[action] = stored
            views.setdefault(subject, {})[action] = [np.concatenate([pixels, pixels[:2]]) for pixels in seen]
            truths.setdefault(subject, []).extend(turned)
    np.savez(directory / "data_3d_h36m.npz", positions_3d=worlds)
    for kind in ("gt", "cpn_ft_h36m_dbb"):
        np.savez(directory / f"data_2d_h36m_{kind}.npz", positions_2d=views, metadata={"num_joints": 17})
    return directory, truths


@pytest.mark.parametrize(("split", "subjects"), [("train", ["S1", "S5", "S6", "S7", "S8"]), ("test", ["S9", "S11"])])
def test_human36m_is_in_its_cameras_axes(human36m, split, subjects):
    directory, truths = human36m
    expected = np.concatenate([poses for subject in subjects for poses in truths[subject]])
    np.testing.assert_allclose(read_dataset("h36m-cpn", directory, split, H36M17).positions_m, expected, atol=2e-4)


def test_human36m_is_scored_by_action(human36m):
    photo, walking, both = evaluate(load_model("body"), "h36m", human36m[0]).results
    assert [(score.group, score.poses) for score in (photo, walking)] == [("Photo", 40), ("Walking", 160)]
    assert both.mpjpe_mm == pytest.approx((photo.mpjpe_mm + walking.mpjpe_mm) / 2)
    assert both.mpjpe_mm < 60


def test_the_papers_figure_stands_only_beside_its_whole_test_set(human36m, monkeypatch):
    arguments = ["eval", "--dataset", "h36m", "--data", str(human36m[0])]
    part = gfdeploy(*arguments)
    assert "not the paper's whole test set" in part.stderr
    assert "35.17" not in part.stdout
    assert [is_partial("h36m", 543_344), is_partial("3dhp", 2875), is_partial("3dhp", 2929)] == [False] * 3
    assert [is_partial("h36m", 300_000), is_partial("3dhp", 2500), is_partial("fhad", 50_000)] == [True] * 3
    monkeypatch.setitem(paper._TEST_POSES, "h36m", 200)
    assert "mpjpe_mm 35.17" in gfdeploy(*arguments).stdout


def test_the_papers_recipe_runs_on_human36m(human36m, tmp_path):
    arguments = ["--recipe", "h36m-small", "--data", human36m[0], "--epochs", 2, "--out", tmp_path]
    assert report("train", *arguments, "--device", "cpu")["log"][-1]["step"] == 2 * (500 // 64)


def write_3dhp(directory, poses, misplaced=()):
    """`misplaced` joints have a true position that is a metre from where the camera saw them."""
    stored = [
        *("head", "thorax", "right_shoulder", "right_elbow", "right_wrist", "left_shoulder", "left_elbow"),
        *("left_wrist", "right_hip", "right_knee", "right_ankle", "left_hip", "left_knee", "left_ankle"),
        *("pelvis", "spine", "neck_nose"),
    ]
    poses = poses[:, [H36M17.joint_names.index(name) for name in stored]]
    true = poses + np.isin(stored, misplaced)[:, None]
    for number, size, focal_px in ((1, (2048, 2048), 1500), (5, (1920, 1080), 1684)):
        (directory / f"TS{number}").mkdir(exist_ok=True)
        with h5py.File(directory / f"TS{number}" / "annot_data.mat", "w", userblock_size=512) as file:
            file["annot2"] = project(poses, size, focal_px)[:, None]
            file["univ_annot3"] = 1000 * true[:, None]
            file["valid_frame"] = (np.arange(len(poses)) >= number)[:, None].astype(float)


def test_3dhp(tmp_path):
    poses, model = synthetic_poses(H36M17, 30).positions_m, load_model("body")
    write_3dhp(tmp_path, poses)
    np.testing.assert_allclose(read_dataset("3dhp", tmp_path, "test", H36M17).positions_m[:29], poses[1:])
    scored = evaluate(model, "3dhp", tmp_path)
    groups = [(score.group, score.poses) for score in scored.results]
    assert groups == [("green screen", 29), ("outdoor", 25), ("all", 54)]
    assert 55 < scored.results[1].auc < 90 < scored.results[1].pck
    assert paper_figures("3dhp", "outdoor", PRESETS["base"]) == {"pck": 74.1}

    assert len(scored.joints) == 14
    write_3dhp(tmp_path, poses, misplaced=["spine"])
    assert evaluate(model, "3dhp", tmp_path).results == scored.results


def test_eval_counts_the_poses_that_it_drops(tmp_path):
    poses, path = synthetic_poses(BODY16, 40), tmp_path / "pairs.npz"

    def run_without(count, status=0):
        pixels = poses.keypoints_px.copy()
        pixels[:count, 1:] = np.nan
        np.savez(path, keypoints_px=pixels, positions_m=poses.positions_m, image_size=[1000, 1000])
        return gfdeploy("eval", "body-small", "--data", path, "--json", status=status)

    done = run_without(7)
    assert "Left out 7 poses" in done.stderr
    assert (json.loads(done.stdout)["dropped"], json.loads(done.stdout)["results"][0]["poses"]) == (7, 33)
    assert "only 2 of the 40 poses" in run_without(38, status=2).stderr


def test_real_takes_are_scored_from_mid_hip_with_one_scale_a_clip():
    """The figure for MediaPipe's own 3D is the one that comes with the data."""
    scored = report("eval", "body-small", "--data", shared("data/real/lab_mediapipe.npz"))
    take, mean = scored["results"]
    assert (scored["protocol"], take["group"], len(scored["joints"])) == ("real-takes", "lab_mediapipe balance", 12)
    assert take["detector_mpjpe_mm"] == pytest.approx(156, abs=0.5)
    assert mean["mpjpe_mm"] == take["mpjpe_mm"] > take["p_mpjpe_mm"]


def test_a_footless_body_borrows_the_toes_of_one_that_stands_like_it():
    bodies = np.delete(generate_bodies(50, np.random.default_rng(0)), 9, axis=1).astype(np.float32)
    toes = bodies[:, [3, 6]] + np.random.default_rng(1).normal(0, 0.1, (50, 2, 3)).astype(np.float32)
    quarter_turn = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]], np.float32)
    borrowed = borrow_toes(bodies[::-1] @ quarter_turn, np.concatenate([bodies, toes], axis=1))
    np.testing.assert_allclose(borrowed, toes[::-1] @ quarter_turn, atol=1e-5)


def test_obman(tmp_path):
    (tmp_path / "test" / "meta").mkdir(parents=True)
    for n, pose in enumerate(HANDS):
        side, seen = ("left", pose * [-1, 1, 1]) if n % 2 else ("right", pose)
        record = {"coords_2d": project(seen, (256, 256), 480), "coords_3d": seen * [1, -1, -1], "side": side}
        (tmp_path / "test" / "meta" / f"{n:08}.pkl").write_bytes(pickle.dumps(record, protocol=2))
    assert evaluate(load_model("hand"), "obman", tmp_path).results[0].mpjpe_mm < 15
    with pytest.raises(InputError, match=r"train/meta/\*.pkl"):
        read_dataset("obman", tmp_path, "train", HAND21)


@pytest.mark.parametrize("annotations", ["Hand_pose_annotation_v1", "Hand_pose_annotation_v1_1"])
def test_fhad(annotations, tmp_path):
    stored = [0, 1, 5, 9, 13, 17, 2, 3, 4, 6, 7, 8, 10, 11, 12, 14, 15, 16, 18, 19, 20]
    to_camera = [
        [0.9999885, -0.0046885, 0.0009826],
        [0.0046912, 0.9999852, -0.0027385],
        [-0.0009697, 0.0027430, 0.9999958],
    ]
    world_mm = (1000 * HANDS - [25.7, 1.22, 3.902]) @ to_camera
    for n, part in enumerate((world_mm[:5], world_mm[5:], world_mm[:0]), 1):
        (folder := tmp_path / annotations / f"Subject_1/pour_milk/{n}").mkdir(parents=True)
        np.savetxt(folder / "skeleton.txt", np.column_stack([np.arange(len(part)), part[:, stored].reshape(-1, 63)]))
    split = "Training 2\nSubject_1/pour_milk/1 5\nSubject_1/pour_milk/3 5\nTest 1\nSubject_1/pour_milk/2 5\n"
    (tmp_path / "data_split_action_recognition.txt").write_text(split)
    for archive in (f"{annotations}.zip", "Object_6D_pose_annotation_v1_1.zip"):
        (tmp_path / archive).touch()

    training = read_dataset("fhad", tmp_path, "train", HAND21)
    np.testing.assert_allclose(training.positions_m, HANDS[:5], atol=1e-5)
    pixels = HANDS[:5, :, :2] / HANDS[:5, :, 2:] * 1395.749 + [935.733, 540.681]
    np.testing.assert_allclose(training.keypoints_px, pixels, atol=0.05)
    (score,) = evaluate(load_model("hand"), "fhad", tmp_path).results
    assert (score.poses, score.mpjpe_mm < 15) == (7, True)

    (tmp_path / "Object_6D_pose_annotation_v1_1/Subject_1/pour_milk/1").mkdir(parents=True)
    assert len(read_dataset("fhad", tmp_path, "train", HAND21)) == 5
    with pytest.raises(InputError, match="holds no poses"):
        read_dataset("fhad", tmp_path, "test", HAND21)


def test_ganerated(tmp_path):
    for n, pose in enumerate(HANDS * [-1, 1, 1], 1):
        (folder := tmp_path / "data" / "noObject" / f"{n:04}").mkdir(parents=True)
        np.savetxt(folder / "0001_joint2D.txt", project(pose, (256, 256), 220).reshape(1, -1), delimiter=",")
        np.savetxt(folder / "0001_joint_pos_global.txt", 1000 * pose.reshape(1, -1), delimiter=",")
    assert len(read_dataset("ganerated", tmp_path, "train", HAND21)) == 1
    (score,) = evaluate(load_model("hand"), "ganerated", tmp_path).results
    assert (score.poses, score.mpjpe_mm < 15) == (11, True)


def test_the_papers_figure_is_that_of_the_same_model():
    cases = [
        ("h36m", PRESETS["small"], 38.9),
        ("h36m", ModelConfig(width=64, convolution="semantic"), 38.53),
        ("h36m-cpn", PRESETS["large"], 51.8),
        ("fhad", ModelConfig(ablation="M"), 13.52),
        ("obman", ModelConfig(convolution="semantic"), 1.71),
        ("h36m", ModelConfig(blocks=3), None),
    ]
    assert [paper_figures(name, "all", config).get("mpjpe_mm") for name, config, _ in cases] == [
        case[2] for case in cases
    ]
