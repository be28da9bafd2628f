"""Small files in each data set's published layout, filled with generated poses."""

import pickle

import h5py
import numpy as np
import pytest
from graformer_train.datasets import h36m, hands, read_dataset
from graformer_train.evaluate import evaluate
from graformer_train.paper import paper_figures
from helpers import drift_mm, report

from graformer_deploy import InputError
from graformer_deploy.bundle.config import PRESETS, ModelConfig
from graformer_deploy.model.load import load_model
from graformer_deploy.pose.skeleton import BODY16, H36M17, HAND21
from graformer_deploy.pose.synthetic.bodies import generate_bodies
from graformer_deploy.pose.synthetic.scenes import project, synthetic_poses

HANDS = synthetic_poses(HAND21, 12).positions_m


@pytest.fixture
def human36m(tmp_path):
    rng, worlds, views = np.random.default_rng(0), {}, {}
    for subject in ("S1", "S9", "S11"):
        for action, count in (("Walking 1", 30), ("Walking", 10), ("Photo", 10)):
            joints, stored = generate_bodies(count, rng), rng.normal(size=(count, 32, 3)).astype(np.float32)
            stored[:, [0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 15, 17, 18, 19, 25, 26, 27]] = joints + [1, 2, 0.9]
            seen = [project(joints @ turn.T + [0, 0, 5], (1000, 1000), 1145) for turn in h36m.world_to_cameras(subject)]
            worlds.setdefault(subject, {})[action] = stored
            views.setdefault(subject, {})[action] = [np.concatenate([pixels, pixels[:2]]) for pixels in seen]
    np.savez_compressed(tmp_path / "data_3d_h36m.npz", positions_3d=worlds)
    for kind in ("gt", "cpn_ft_h36m_dbb"):
        np.savez_compressed(tmp_path / f"data_2d_h36m_{kind}.npz", positions_2d=views, metadata={"num_joints": 17})
    return tmp_path


def test_human36m(human36m):
    assert len(read_dataset("h36m-cpn", human36m, "train", BODY16)) == 200
    photo, walking, both = evaluate(load_model("body"), "h36m", human36m)
    assert [(score.group, score.poses) for score in (photo, walking)] == [("Photo", 80), ("Walking", 320)]
    assert both.mpjpe_mm == pytest.approx((photo.mpjpe_mm + walking.mpjpe_mm) / 2)
    assert both.mpjpe_mm < 60
    assert both.paper == {"mpjpe_mm": 35.17}


def test_the_papers_recipe_runs_on_human36m(human36m):
    arguments = "--recipe", "h36m-small", "--data", human36m, "--epochs", 2, "--out", human36m / "run"
    assert report("train", *arguments, "--device", "cpu")["log"][-1]["step"] == 2 * (200 // 64)


def test_3dhp(tmp_path):
    names = (
        "head thorax right_shoulder right_elbow right_wrist left_shoulder left_elbow left_wrist right_hip right_knee"
    )
    names += " right_ankle left_hip left_knee left_ankle pelvis spine neck_nose"
    poses = synthetic_poses(H36M17, 30).positions_m[:, [H36M17.joint_names.index(name) for name in names.split()]]
    for number, size, focal_px in ((1, (2048, 2048), 1500), (5, (1920, 1080), 1684)):
        (tmp_path / f"TS{number}").mkdir()
        with h5py.File(tmp_path / f"TS{number}" / "annot_data.mat", "w", userblock_size=512) as file:
            file["annot2"], file["univ_annot3"] = project(poses, size, focal_px)[:, None], 1000 * poses[:, None]
            file["valid_frame"] = (np.arange(30) >= number)[:, None].astype(float)
    scores = evaluate(load_model("body"), "3dhp", tmp_path)
    assert [(score.group, score.poses) for score in scores] == [("green screen", 29), ("outdoor", 25), ("all", 54)]
    assert scores[1].paper == {"pck": 74.1}
    assert 60 < scores[1].auc < 90 < scores[1].pck


def test_obman(tmp_path):
    (tmp_path / "test" / "meta").mkdir(parents=True)
    for n, pose in enumerate(HANDS):
        side, seen = ("left", pose * [-1, 1, 1]) if n % 2 else ("right", pose)
        record = {"coords_2d": project(seen, (256, 256), 480), "coords_3d": seen * [1, -1, -1], "side": side}
        (tmp_path / "test" / "meta" / f"{n:08}.pkl").write_bytes(pickle.dumps(record, protocol=2))
    assert evaluate(load_model("hand"), "obman", tmp_path)[0].mpjpe_mm < 15
    with pytest.raises(InputError, match=r"train/meta/\*.pkl"):
        read_dataset("obman", tmp_path, "train", HAND21)


def test_fhad(tmp_path):
    stored = [0, 1, 5, 9, 13, 17, 2, 3, 4, 6, 7, 8, 10, 11, 12, 14, 15, 16, 18, 19, 20]
    world_mm = (1000 * HANDS - hands.FHAD_SHIFT_MM) @ hands.FHAD_ROTATION
    for n, part in enumerate((world_mm[:5], world_mm[5:], world_mm[:0]), 1):
        (folder := tmp_path / "Hand_pose_annotation_v1" / f"Subject_1/pour_milk/{n}").mkdir(parents=True)
        np.savetxt(folder / "skeleton.txt", np.column_stack([np.arange(len(part)), part[:, stored].reshape(-1, 63)]))
    split = "Training 2\nSubject_1/pour_milk/1 5\nSubject_1/pour_milk/3 5\nTest 1\nSubject_1/pour_milk/2 5\n"
    (tmp_path / "data_split_action_recognition.txt").write_text(split)
    assert drift_mm(read_dataset("fhad", tmp_path, "train", HAND21).positions_m, HANDS[:5]) < 0.01
    (score,) = evaluate(load_model("hand"), "fhad", tmp_path)
    assert (score.poses, score.mpjpe_mm < 15) == (7, True)


def test_ganerated(tmp_path):
    for n, pose in enumerate(HANDS * [-1, 1, 1], 1):
        (folder := tmp_path / "data" / "noObject" / f"{n:04}").mkdir(parents=True)
        np.savetxt(folder / "0001_joint2D.txt", project(pose, (256, 256), 220).reshape(1, -1), delimiter=",")
        np.savetxt(folder / "0001_joint_pos_global.txt", 1000 * pose.reshape(1, -1), delimiter=",")
    assert len(read_dataset("ganerated", tmp_path, "train", HAND21)) == 1
    (score,) = evaluate(load_model("hand"), "ganerated", tmp_path)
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
