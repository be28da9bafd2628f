"""Our files in real Blender and OpenSim, which `make test-apps` installs."""

import os
import subprocess

import numpy as np
import pytest
from helpers import ROOT, shared
from moving_figures import LEFT, UP, figure, rotation, seen_from, walking, with_feet
from test_writers import BVH_NAMES, crowd, exactly

from graformer_deploy import Motion, write_bvh, write_trc
from graformer_deploy.formats.hints import Hints
from graformer_deploy.formats.writers import write_lifted
from graformer_deploy.lifting.file import lift_file
from graformer_deploy.motion.options import MotionOptions

pytestmark = pytest.mark.apps

BLENDER, OPENSIM = ROOT / ".venv/blender", ROOT / ".venv/opensim"
# Pose2Sim's wheel carries a model that is derived from Rajagopal's. The variable names another, such as the original.
MODEL = os.environ.get("GFDEPLOY_TEST_OSIM", OPENSIM / "pose2sim/Pose2Sim/OpenSim_Setup/Model_Pose2Sim_simple.osim")


def run(environment, *arguments, cwd):
    done = subprocess.run([environment / "bin/python", *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def in_blender(path):
    """Each bone's head (F, 3) and turn from rest (F, 3, 3) by name, and the frame rate."""
    printed = run(BLENDER, ROOT / "tests/formats/import_in_blender.py", path, "blender.npz", cwd=path.parent)
    assert "zero length" not in printed
    arrays = np.load(path.with_name("blender.npz"))
    assert arrays["lengths_m"].min() > 0.005
    heads, turns = (dict(zip(arrays["names"], arrays[key].swapaxes(0, 1), strict=True)) for key in ("heads_m", "turns"))
    return heads, turns, float(arrays["fps"])


def knees_in_opensim_deg(trc):
    run(OPENSIM, ROOT / "examples/opensim_ik.py", MODEL, trc, "x.mot", cwd=trc.parent)
    header, *rows = trc.with_name("x.mot").read_text().split("endheader\n")[1].splitlines()
    columns = dict(zip(header.split(), np.loadtxt(rows).T, strict=True))
    return np.array([columns["knee_angle_r"], columns["knee_angle_l"]])


def own_knees_deg(motion):
    return np.array([motion.angles()[f"{side}_knee_flexion"] for side in ("right", "left")])


def lifted_into(path, clip, lifter, **options):
    options = MotionOptions(**options).for_output(path)
    lifted = lift_file(shared(f"data/clips/{clip}.npz"), lifter, Hints(), options).lifted
    write_lifted(lifted, path)
    return lifted


def test_blender_gives_a_known_figure_its_places_and_rotations(tmp_path):
    steps = np.arange(31)
    poses = [figure(hips=(2 * n, 0), knees=(3 * n, 0), elbows=(0, 3 * n), twist=n) for n in steps]
    headings = np.array([rotation(UP, 10 * n) for n in steps])
    motion = exactly(with_feet(np.array(poses), toes_up=-steps) @ headings.swapaxes(1, 2), fps=25)
    write_bvh(motion, tmp_path / "x.bvh")
    heads, turns, fps = in_blender(tmp_path / "x.bvh")

    assert fps == pytest.approx(25)
    places = np.stack([heads[name] for name in [*BVH_NAMES, "RightToeBase", "LeftToeBase"]], axis=1)
    np.testing.assert_allclose(places, (motion.poses + motion.roots[:, None])[:, [*range(16), 17, 19]], atol=1e-4)
    arm_down = rotation([0, 1, 0], -90)  # the right one, from a T
    expected = {
        "Hips": lambda n: np.eye(3),
        "Spine1": lambda n: rotation(UP, n),
        "LeftUpLeg": lambda n: rotation(LEFT, -2 * n),
        "LeftLeg": lambda n: rotation(LEFT, n),
        "LeftFoot": lambda n: rotation(LEFT, n),
        "RightFoot": lambda n: rotation(LEFT, n),
        "RightArm": lambda n: rotation(UP, n) @ arm_down,
        "RightForeArm": lambda n: rotation(UP, n) @ rotation(LEFT, -3 * n) @ arm_down,
    }
    for name, turn in expected.items():
        np.testing.assert_allclose(turns[name], headings @ [turn(n) for n in steps], atol=1e-3, err_msg=name)


@pytest.mark.parametrize("clip", ["golf", "axel"])
def test_blender_plays_a_real_clip_as_it_was_lifted(clip, lifter, tmp_path):
    lifted = lifted_into(tmp_path / "x.bvh", clip, lifter)
    heads, _, _ = in_blender(tmp_path / "x.bvh")
    places = np.stack([heads[name] for name in BVH_NAMES], axis=1)
    np.testing.assert_allclose(places, lifted.positions_m + lifted.root_m[:, None], atol=0.005)


def test_blender_plays_two_people_together(tmp_path):
    first, second = (in_blender(path)[0]["Hips"] for path in write_lifted(crowd((0, 40), (25, 50)), tmp_path / "x.bvh"))
    np.testing.assert_allclose(first[25:40, 2], second[25:40, 2], atol=0.01)  # they squat in time with each other
    assert len(first) == len(second) == 50


@pytest.mark.parametrize(("model", "smooth"), [("lifter", False), ("lifter", True), ("feet_lifter", True)])
def test_opensim_finds_the_knees_of_a_runner_who_faces_minus_x(model, smooth, request, tmp_path):
    lifted = lifted_into(tmp_path / "x.trc", "run", request.getfixturevalue(model), smooth=smooth)
    errors_deg = abs(knees_in_opensim_deg(tmp_path / "x.trc") - own_knees_deg(lifted.motion()))
    assert (errors_deg.max() if smooth else errors_deg.mean()) < 3  # only smoothed bones are constant, as a model's are


def test_opensim_follows_a_walker_with_feet_who_turns_right_round_and_is_lost_for_a_second(tmp_path):
    poses, _ = walking(90)
    poses = with_feet(poses - poses[:, :1] * [1, 0, 0], heading=90)
    world = np.array([pose @ rotation(UP, 180 + 7 * n).T for n, pose in enumerate(poses)])
    world[np.r_[:3, 55:85]] = np.nan
    motion = Motion(seen_from(world)[0], 30).upright(tilt_deg=0)
    write_trc(motion, tmp_path / "x.trc")
    np.testing.assert_allclose(knees_in_opensim_deg(tmp_path / "x.trc"), own_knees_deg(motion[motion.valid]), atol=3)
