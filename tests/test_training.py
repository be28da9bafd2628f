import json
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from graformer_train import figures
from graformer_train.data import load_training_data
from graformer_train.feeds import MotionFeed, PairFeed
from graformer_train.loop import train
from graformer_train.recipes import RECIPES, for_checkpoint, make_recipe
from helpers import SMALL, error_of, gfdeploy, need, report
from PIL import Image

from graformer_deploy import CheckError, InputError, compile
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.model.load import load_model
from graformer_deploy.pose.skeleton import BODY16, H36M17, HAND21
from graformer_deploy.pose.synthetic.bodies import generate_bodies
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


def run(name, data, out, start=None, **changes):
    recipe = make_recipe(name, None, TINY | changes)
    recipe = for_checkpoint(recipe, start) if start else recipe
    return train(recipe, load_training_data(recipe, data, None, start), out, start, "cpu")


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
def test_each_variant_trains_and_compiles(variant, pairs, tmp_path):
    need("tensorrt_rtx")
    log = run("h36m", pairs, tmp_path, steps=60, **variant)
    assert log[-1].loss < 0.8 * log[0].loss
    bundle = compile(tmp_path / "best.safetensors", out=tmp_path / "bundle", targets=["torchscript", "tensorrt"])
    assert {artifact.target for artifact in read_bundle(bundle).manifest.artifacts} == {
        "onnx",
        "torchscript",
        "tensorrt",
    }


@pytest.mark.parametrize(("recipe", "data"), [("h36m", "pairs"), ("body", "motion")])
def test_a_killed_run_resumes_exactly(recipe, data, request, tmp_path):
    data = request.getfixturevalue(data)
    arguments = ["train", "--recipe", recipe, "--data", data, "--device", "cpu", "--steps", 200, *flags(TINY)]
    whole = run(recipe, data, tmp_path / "whole", steps=200)
    process = subprocess.Popen(
        [sys.executable, "-m", "graformer_deploy", *map(str, arguments), "--out", tmp_path / "cut"]
    )
    while not (tmp_path / "cut" / "metrics.jsonl").exists():
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert len((tmp_path / "cut" / "metrics.jsonl").read_text().splitlines()) < len(whole)
    resumed = report(*arguments, "--out", tmp_path / "cut")["log"]
    assert [record["loss"] for record in resumed] == [record.loss for record in whole]
    for name in ("best.safetensors", "last.safetensors"):
        assert (tmp_path / "cut" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_another_run_is_not_overwritten(pairs, tmp_path):
    first = run("h36m", pairs, tmp_path / "a", steps=20)
    with pytest.raises(InputError, match="another recipe"):
        run("h36m", pairs, tmp_path / "a", steps=20, seed=1)
    assert run("h36m", pairs, tmp_path / "b", steps=20, seed=1)[0].loss != first[0].loss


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
    command = [*launch, "-m", "graformer_deploy", *arguments, *flags(TINY | still | {"batch_size": 16})]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    (together,), (alone,) = json.loads(done.stdout)["log"], run("h36m", pairs, tmp_path / "one", **still)
    assert together["val_mpjpe_mm"] == pytest.approx(alone.val_mpjpe_mm, rel=1e-3)
    assert together["loss"] == pytest.approx(alone.loss, rel=1e-3)


def test_fine_tuning(pairs, motion, tmp_path):
    assert run("body", motion, tmp_path / "a", load_model("body-small"), steps=2)[0].val_mpjpe_mm < 100
    run("h36m", pairs, tmp_path / "b", load_model(SMALL), steps=2)
    tuned, start = load_model(tmp_path / "b" / "last.safetensors"), load_model(SMALL)
    assert tuned.normalisation == start.normalisation
    assert 0 < (tuned.network.input.weight - start.network.input.weight).abs().max() < 0.003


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
    feeds = [PairFeed(rows, rows, 5, 0, rank, 2) for rank in (0, 1)]
    assert sorted(torch.cat([feed.batch(step)[0] for step in range(4) for feed in feeds]).tolist()) == rows.tolist()


@pytest.mark.parametrize("skeleton", [H36M17, HAND21], ids=lambda skeleton: skeleton.name)
def test_drawn_views_show_their_targets(skeleton, lifter):
    poses = (generate_hands if skeleton.is_hand else generate_bodies)(200, np.random.default_rng(0))
    feed = MotionFeed(torch.tensor(poses).float(), skeleton, lifter.frontend.normalisation, 1, 0)
    inputs, targets = feed.sample(2000, 0)
    flat = (targets - targets.mean(dim=1, keepdim=True))[..., :2]
    assert inputs.isfinite().all()
    assert torch.cosine_similarity(inputs.flatten(1), flat.flatten(1)).median() > 0.98
    if skeleton.is_body:  # upright in the image, facing forwards after mirroring, and as wide as Human3.6M's hips
        assert targets[:, 8, 1].median() < -0.4
        thigh, shin = targets[:, 2] - targets[:, 1], targets[:, 3] - targets[:, 2]
        assert ((torch.linalg.cross(thigh, shin) * targets[:, 4]).sum(dim=1) > 0).float().mean() > 0.85
        assert targets[:, 1].norm(dim=1).quantile(0.9) > 0.125


def test_motion_must_be_upright(motion, tmp_path):
    np.savez(tmp_path / "y-up.npz", positions_m=np.load(motion)["positions_m"][..., [0, 2, 1]])
    assert "z to point up" in error_of("train", "--data", tmp_path / "y-up.npz", cwd=tmp_path)


def test_plots(pairs, tmp_path):
    run("h36m", pairs, tmp_path, steps=40)
    checkpoint = load_model("body")
    assert len(figures.adjacency(checkpoint.network).axes) == 5 + 1
    np.testing.assert_array_equal(figures.basis(checkpoint.network).axes[0].images[0].get_array(), np.eye(16))
    assert figures.curves(tmp_path).axes[0].lines[0].get_xdata().tolist() == [20, 40]
    save_figure(figures.predictions(checkpoint, "npz", pairs), tmp_path / "predictions.png")
    gfdeploy("plot", "curves", tmp_path, cwd=tmp_path)
    assert [Image.open(tmp_path / name).width for name in ("predictions.png", "curves.png")] == [1200, 900]
