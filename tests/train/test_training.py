import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from bvh_files import bvh_text, exercises
from graformer_train import devices, figures
from graformer_train.data import load_training_data
from graformer_train.loaders import PairLoader, ViewLoader
from graformer_train.loop import train
from graformer_train.losses import Objective
from graformer_train.recipes import RECIPES, make_recipe
from graformer_train.transfer import copy_weights
from graformer_train.views import Batch
from helpers import ROOT, SMALL, drift_mm, gfdeploy, shared
from PIL import Image

from graformer_deploy import CheckError, InputError, Lifter, UnavailableError, compile
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.formats.bvh_reader import read_bvh
from graformer_deploy.model.checkpoint import Checkpoint
from graformer_deploy.model.fold import fold
from graformer_deploy.model.load import load_model
from graformer_deploy.model.network import GraFormer
from graformer_deploy.pose.geometry import Normalisation
from graformer_deploy.pose.skeleton import BODY16, H36M17, HAND21, named_skeleton
from graformer_deploy.pose.synthetic.bodies import generate_bodies
from graformer_deploy.pose.synthetic.filming import project
from graformer_deploy.pose.synthetic.hands import generate_hands
from graformer_deploy.pose.synthetic.scenes import synthetic_poses
from graformer_deploy.reports.plot import save_figure

TINY = {"model.blocks": 1, "model.width": 32, "dataset": "npz", "batch_size": 32, "save_steps": 20}


def flags(changes):
    return [word for key, value in changes.items() for word in ("--set", f"{key}={value}")]


@pytest.fixture(scope="module")
def motion(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "motion.npz"
    np.savez(path, positions_m=generate_bodies(500, np.random.default_rng(0)))
    return path


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    path, poses = tmp_path_factory.mktemp("data") / "pairs.npz", synthetic_poses(BODY16, 500)
    np.savez(path, keypoints_px=poses.keypoints_px, positions_m=poses.positions_m, image_size=[1000, 1000])
    return path


def run(name, data, out, start=None, val=None, options=None, **changes):
    recipe = make_recipe(name, None, TINY | changes, start)
    return train(recipe, load_training_data(recipe, data, val, start), out, start, "cpu", **options or {}).log


@pytest.mark.parametrize(
    "variant",
    [
        *({"model.ablation": name} for name in ("T", "C", "M", "AT", "AM")),
        {"model.order": 1},
        {"model.order": 3, "model.laplacian": "symmetric"},
        {"model.convolution": "semantic"},
    ],
    ids=str,
)
def test_each_variant_trains_and_folds(variant, pairs, tmp_path):
    log = run("h36m", pairs, tmp_path, steps=60, **variant)
    assert log[-1].loss < 0.8 * log[0].loss
    network = load_model(tmp_path / "best.safetensors").network
    inputs = np.random.default_rng(0).normal(0, 0.2, (8, 16, 2))
    assert drift_mm(fold(network).run(inputs), network.run(inputs)) < 0.05


@pytest.mark.parametrize(("recipe", "data"), [("h36m", "pairs"), ("body", "motion")])
def test_an_interrupted_run_resumes_exactly(recipe, data, request, tmp_path):
    def interrupt(step, steps, record):
        if step == 27:
            raise KeyboardInterrupt

    data = request.getfixturevalue(data)
    whole = run(recipe, data, tmp_path / "whole", steps=40)
    with pytest.raises(KeyboardInterrupt):
        run(recipe, data, tmp_path / "cut", steps=40, options={"on_step": interrupt})
    (tmp_path / "cut" / "last.safetensors").unlink()  # as if it had stopped in the middle of a save
    arguments = ["train", "--recipe", recipe, "--data", data, "--device", "cpu", "--steps", 40, *flags(TINY)]
    resumed = gfdeploy(*arguments, "--out", tmp_path / "cut", "--json")
    assert [record["loss"] for record in json.loads(resumed.stdout)["log"]] == [record.loss for record in whole]
    for name in ("best.safetensors", "last.safetensors"):
        assert (tmp_path / "cut" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert "nothing was trained" not in resumed.stderr
    assert "nothing was trained" in gfdeploy(*arguments, "--out", tmp_path / "cut").stderr


def test_another_run_is_not_overwritten_or_passed_off_as_this_one(pairs, tmp_path):
    first = run("h36m", pairs, tmp_path / "a", steps=2)
    arrays = dict(np.load(pairs))
    np.savez(tmp_path / "points.npz", **arrays | {"keypoints_px": arrays["keypoints_px"] + 1})
    np.savez(tmp_path / "camera.npz", **arrays | {"image_size": [1200, 1000]})
    for data, changes in ((pairs, {"seed": 1}), (tmp_path / "points.npz", {}), (tmp_path / "camera.npz", {})):
        with pytest.raises(InputError, match="another recipe, data"):
            run("h36m", data, tmp_path / "a", steps=2, **changes)
    assert run("h36m", pairs, tmp_path / "b", val=pairs, steps=2, seed=1)[0].loss != first[0].loss
    with pytest.raises(InputError, match="validation set"):
        run("h36m", pairs, tmp_path / "b", val=tmp_path / "points.npz", steps=2, seed=1)


def test_divergence_stops_before_it_is_saved(pairs, tmp_path):
    with pytest.raises(CheckError, match="lower the learning rate"):
        run("h36m", pairs, tmp_path, steps=20, learning_rate=1e12)
    assert not (tmp_path / "last.safetensors").exists()


def test_two_processes_equal_one_with_twice_the_batch(pairs, tmp_path):
    still = {"model.dropout": 0, "model.inner_dropout": 0, "steps": 10}
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    arguments = ["train", "--recipe", "h36m", "--data", pairs, "--device", "cpu", "--out", tmp_path / "two", "--json"]
    words = [*launch, "-m", "graformer_deploy", *arguments, *flags(TINY | still | {"batch_size": 16})]
    done = subprocess.run(words, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    (together,), (alone,) = json.loads(done.stdout)["log"], run("h36m", pairs, tmp_path / "one", **still)
    assert together["val_mpjpe_mm"] == pytest.approx(alone.val_mpjpe_mm, rel=1e-3)
    assert together["loss"] == pytest.approx(alone.loss, rel=1e-3)


def test_fine_tuning_starts_from_the_checkpoint(pairs, tmp_path):
    start = load_model(SMALL)
    log = run("h36m", pairs, tmp_path, start, steps=2)
    tuned = load_model(tmp_path / "last.safetensors")
    assert [record.step for record in log] == [0, 2]
    assert tuned.normalisation == start.normalisation
    # Adam moves a weight by about its rate at each step, and the paper's rate is 1e-3.
    assert 0 < (tuned.network.input.weight - start.network.input.weight).abs().max() < 1.1e-4


def test_fine_tuning_an_official_checkpoint_starts_from_what_lift_gives(pairs, tmp_path):
    """Whatever the recipe: `body` has another normalisation than this model."""
    model, data = shared("reference/base_trained.pth.tar"), np.load(pairs)
    poses = Lifter.load(model, "onnxruntime").lift(data["keypoints_px"], "body16", (1000, 1000), max_misfit=np.inf)
    start = load_model(model)
    log = run("body", pairs, tmp_path, start, val=pairs, steps=2)
    assert log[0].val_mpjpe_mm == pytest.approx(drift_mm(poses, data["positions_m"]), abs=0.1)
    assert log[-1].val_mpjpe_mm < 1.05 * log[0].val_mpjpe_mm
    assert load_model(tmp_path / "last.safetensors").normalisation == start.normalisation


def test_a_model_trained_on_whole_pairs_lifts_only_whole_people(pairs, tmp_path):
    run("body", pairs, tmp_path / "whole", steps=1)
    assert load_model(tmp_path / "whole" / "last.safetensors").normalisation.min_joint_share == 1
    arrays = dict(np.load(pairs))
    arrays["keypoints_px"][::5, [2, 3, 5, 6]] = np.nan
    np.savez(tmp_path / "legless.npz", **arrays)
    run("body", tmp_path / "legless.npz", tmp_path / "legless", steps=1)
    assert load_model(tmp_path / "legless" / "last.safetensors").normalisation.min_joint_share == 12 / 16


def test_fine_tuning_keeps_the_start_until_it_is_beaten(motion, pairs, tmp_path):
    arguments = ["--init", "body-small", "--data", motion, "--val", pairs, "--batch-size", 16, "--steps", 4]
    done = gfdeploy("train", *arguments, "--learning-rate", 0.05, "--device", "cpu", "--out", tmp_path)
    assert "did not beat the starting model" in done.stdout
    start, best, last = (
        load_model(model).network.input.weight
        for model in ("body-small", tmp_path / "best.safetensors", tmp_path / "last.safetensors")
    )
    assert torch.equal(best, start)
    assert not torch.equal(last, start)


def test_a_student_follows_its_teacher(pairs, tmp_path):
    teacher = Checkpoint(load_model("body-small").network, Normalisation("person", 1.0))
    with torch.no_grad():  # a teacher who says that every joint is at the root
        teacher.network.output.weight.zero_()
    alone = run("body", pairs, tmp_path / "alone", steps=40)
    taught = run("body", pairs, tmp_path / "taught", steps=40, options={"teacher": teacher})
    assert taught[-1].val_mpjpe_mm > 1.5 * alone[-1].val_mpjpe_mm
    with pytest.raises(InputError, match="same joints and normalisation"):
        run("h36m", pairs, tmp_path / "other", options={"teacher": teacher})


def test_weights_follow_their_joints_names():
    trained = load_model("body-small").network
    bones = [(BODY16.joint_names[parent], BODY16.joint_names[joint]) for joint, parent in BODY16.bones]
    reordered = named_skeleton("breadth-first", bones)
    fresh = GraFormer(trained.config, reordered).eval()
    copy_weights(trained, fresh)
    order = [BODY16.joint_names.index(name) for name in reordered.joint_names]
    inputs = np.random.default_rng(0).normal(size=(4, 16, 2))
    assert order != sorted(order)
    np.testing.assert_allclose(fresh.run(inputs[:, order]), trained.run(inputs)[:, order], atol=1e-4)


def test_own_skeleton_from_bvh_to_lift(tmp_path):
    (tmp_path / "capture").mkdir()
    (tmp_path / "capture" / "take.bvh").write_text(bvh_text(exercises(300)))
    recipe = ["--config", ROOT / "examples" / "body_with_feet.toml", "--init", "body-small", "--batch-size", 32]
    gfdeploy("train", *recipe, "--data", tmp_path / "capture", "--steps", 150, "--device", "cpu", "--out", tmp_path)
    model = tmp_path / "best.safetensors"
    bundle = compile(model, out=tmp_path / "bundle", targets=["fused-cpu", "fused"])
    verified = {artifact.target for artifact in read_bundle(bundle).manifest.artifacts}
    assert verified >= {"fused-cpu", "fused"}

    (tmp_path / "unseen.bvh").write_text(bvh_text(exercises(30, seed=1)))
    skeleton = load_model(model).network.skeleton
    world = read_bvh(tmp_path / "unseen.bvh", skeleton).positions_m
    true = world[..., [0, 2, 1]] * [1, -1, 1] + [0, 1, 4]
    # Halpe's 26 points from ours: the face is all at the head, and only the big toes are given of the feet.
    halpe = [9, 9, 9, 9, 9, 10, 13, 11, 14, 12, 15, 4, 1, 5, 2, 6, 3, 9, 8, 0, 16, 17]
    pixels = np.full((30, 26, 2), np.nan)
    pixels[:, :22] = project(true, (1280, 720), 900)[:, halpe]
    poses = Lifter.load(bundle, "fused-cpu").lift(pixels, "halpe26", image_size=(1280, 720), focal_px=900)
    assert skeleton.joint_names[16:] == ("left_big_toe", "right_big_toe")
    assert drift_mm(poses, true) < 70
    assert drift_mm(poses[:, [6, 16]], true[:, [6, 16]]) < 40  # half the toe's error from its ankle


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('name = "a"\nbones = [["root", "tip"], ["other", "end"]]', "no bones lead from root to other"),
        ('name = "body16"\nbones = [["root", "tip"]]', "built-in"),
        ('name = "coco17"\nbones = [["root", "tip"]]', "built-in"),
        ('name = "a"\nextends = "dog"\nbones = []', "extends 'dog'"),
        ('name = "a"\nbones = [["root"]]', "length 2"),
    ],
)
def test_unusable_skeletons(table, cause, tmp_path):
    (tmp_path / "recipe.toml").write_text(f"[skeleton]\n{table}")
    with pytest.raises(InputError, match=cause):
        make_recipe("body", tmp_path / "recipe.toml").make_skeleton()


@pytest.mark.parametrize(
    ("capability", "triton", "expected"),
    [
        ((8, 7), True, (True, True)),
        ((7, 5), True, (False, True)),
        ((6, 1), True, (False, False)),
        ((8, 9), False, (True, False)),
    ],
)
def test_a_gpu_gets_only_the_speed_ups_that_it_has(capability, triton, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(devices, "find_spec", lambda name: triton or None)
    gpu = torch.device("cuda")
    assert devices.choose_speed_ups(gpu, None, None) == expected
    assert devices.choose_speed_ups(gpu, False, False) == (False, False)
    if not all(expected):
        with pytest.raises(UnavailableError, match="leave out --"):
            devices.choose_speed_ups(gpu, True, True)


def test_a_shrunken_guess_costs_more_than_a_turned_one():
    def loss(wrist):
        network = GraFormer(RECIPES["body-small"].model, BODY16)
        targets, poses = torch.zeros(2, 1, 16, 3)
        targets[0, 15], poses[0, 15] = torch.tensor([0.25, 0, 0]), torch.tensor(wrist)
        network.output.forward = lambda tokens: poses
        seen = (torch.arange(16) != 15)[None]
        return Objective(network, "mpjpe", False)(Batch(torch.zeros(1, 16, 2), targets, seen))

    assert loss([0.0, 0, 0]) > 1.2 * loss([0.125, 0.2165, 0])  # each is 0.25 m from the truth


def test_recipes(tmp_path):
    (tmp_path / "recipe.toml").write_text("epochs = 3\nseed = 5\n[model]\norder = 3\n", encoding="utf-8-sig")
    recipe = make_recipe("body", tmp_path / "recipe.toml", {"seed": "6"})
    assert (recipe.steps, recipe.epochs, recipe.seed, recipe.model.order, recipe.model.width) == (None, 3, 6, 3, 96)
    assert [RECIPES["h36m"].rate_factor(step, 10**6, 100) for step in (74_999, 75_000)] == [1, 0.9]
    assert RECIPES["h36m-code"].rate_factor(25_000, 10**6, 100) == 0.9**0.5
    assert RECIPES["obman"].rate_factor(6000, 10**6, 100) == 0.9**2
    for wrong in ({"batch_size": 0}, {"model.heads": 5}, {"optimiser": "adam"}):
        with pytest.raises(InputError):
            make_recipe("body", None, wrong)


def test_an_epoch_shows_each_pair_once():
    rows = torch.arange(40)
    loaders = [PairLoader(rows, rows, 5, 0, rank, 2) for rank in (0, 1)]
    assert sorted(torch.cat([each.batch(step)[0] for step in range(4) for each in loaders]).tolist()) == rows.tolist()


@pytest.mark.parametrize("skeleton", [H36M17, HAND21], ids=lambda skeleton: skeleton.name)
def test_drawn_views_show_their_targets(skeleton):
    poses = (generate_hands if skeleton.is_hand else generate_bodies)(200, np.random.default_rng(0))
    norm = Normalisation("person", 1.0, min_joint_share=0.2)
    inputs, targets, seen, nudged = ViewLoader(torch.tensor(poses).float(), skeleton, norm, 1, 0).sample(2000, 0)
    flat = (targets - targets.mean(dim=1, keepdim=True))[..., :2]
    assert inputs.isfinite().all()
    assert torch.cosine_similarity(inputs.flatten(1), flat.flatten(1))[seen.all(dim=1)].median() > 0.98
    assert 0.005 < (nudged - inputs).abs().median() < 0.03

    def share_without(*joints):
        return (~seen[:, joints]).all(dim=1).float().mean()

    if skeleton.is_hand:
        assert share_without(6, 7, 8) > 0.02  # a whole finger
        return
    assert 0.1 < share_without(0, 1, 2, 3, 4, 5, 6) < 0.2  # from the waist up
    assert 0.01 < share_without(0, 12, 13, 15, 16) < 0.05  # head and shoulders
    # Upright in the image, facing forwards after mirroring, and as wide as Human3.6M's hips.
    assert targets[:, 8, 1].median() < -0.4
    thigh, shin = targets[:, 2] - targets[:, 1], targets[:, 3] - targets[:, 2]
    assert ((torch.linalg.cross(thigh, shin) * targets[:, 4]).sum(dim=1) > 0).float().mean() > 0.85
    assert targets[:, 1].norm(dim=1).quantile(0.9) > 0.125


def test_motion_must_be_upright(motion, tmp_path):
    np.savez(tmp_path / "y-up.npz", positions_m=np.load(motion)["positions_m"][..., [0, 2, 1]])
    with pytest.raises(InputError, match="z to point up"):
        run("body", tmp_path / "y-up.npz", tmp_path)


def test_plots(pairs, tmp_path):
    run("h36m", pairs, tmp_path, steps=40)
    checkpoint = load_model("body")
    assert len(figures.adjacency(checkpoint.network).axes) == 5 + 1
    np.testing.assert_array_equal(figures.basis(checkpoint.network).axes[0].images[0].get_array(), np.eye(16))
    assert figures.curves(tmp_path).axes[0].lines[0].get_xdata().tolist() == [20, 40]
    save_figure(figures.predictions(checkpoint, "npz", pairs), tmp_path / "predictions.png")
    gfdeploy("plot", "curves", tmp_path, "--out", tmp_path / "curves.png")
    assert [Image.open(tmp_path / name).width for name in ("predictions.png", "curves.png")] == [1200, 900]
