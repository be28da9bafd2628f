"""Real clips through the built-in model with heels and toes."""

import numpy as np
import pytest
from bvh_rotations import bvh_channels
from helpers import shared
from moving_figures import NAMES, widest_slide_m
from test_writers import read_bvh, read_trc

from graformer_deploy.formats.hints import Hints
from graformer_deploy.formats.writers import write_lifted
from graformer_deploy.lifting.file import lift_file
from graformer_deploy.motion.options import MotionOptions

HEEL_AND_TOE = [16, 17], [18, 19]  # of the right foot and the left


def lift(clip, lifter):
    options = MotionOptions(smooth=True, upright=True, angles=True)
    return lift_file(shared(f"data/clips/{clip}.npz"), lifter, Hints(), options).lifted


@pytest.mark.parametrize("clip", ["golf", "squat", "pushup"])
def test_planted_heels_and_toes_stay_within_three_centimetres_and_on_the_floor(clip, feet_lifter):
    lifted = lift(clip, feet_lifter)
    joints = lifted.positions_m + lifted.root_m[:, None]
    assert lifted.contact.mean() > 0.85
    for sole, planted in zip(HEEL_AND_TOE, lifted.contact.T, strict=True):
        assert max(widest_slide_m(joints[:, joint], planted) for joint in sole) < 0.03
        np.testing.assert_allclose(joints[planted][:, sole, 2].min(axis=1), 0, atol=0.03)


def test_a_runners_ankles_bend_in_the_angles_and_the_bvh_and_the_trc_has_feet(feet_lifter, tmp_path):
    lifted = lift("run", feet_lifter)
    for name in ("x.bvh", "x.trc"):
        write_lifted(lifted, tmp_path / name)
    for side in ("right", "left"):
        assert 15 < np.ptp(lifted.angles_deg[f"{side}_ankle_dorsiflexion"]) < 80
        assert np.ptp(bvh_channels(tmp_path / "x.bvh")[f"{side.title()}Foot"][:, 1]) > 15
    toes, _ = read_bvh(tmp_path / "x.bvh", ["RightToeBase", "LeftToeBase"])
    np.testing.assert_allclose(toes, (lifted.positions_m + lifted.root_m[:, None])[:, [17, 19]], atol=0.005)
    markers, _ = read_trc(tmp_path / "x.trc", [*NAMES, "right_heel", "right_toe", "left_heel", "left_toe"])
    assert (markers[:, 17, 0] - markers[:, 16, 0]).mean() > 0.05  # toes are ahead of heels, along +x
