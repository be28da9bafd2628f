"""Real clips, and cases with a known truth, through the built-in body model."""

import numpy as np
import pytest
from bvh_rotations import bvh_channels, local_rotations, twists_deg
from helpers import gfdeploy, shared
from moving_figures import degrees_between, widest_slide_m

from benchmarks.motion import in_a_file, joint_error_mm, live, real_takes, unsmoothed
from graformer_deploy.formats.hints import Hints
from graformer_deploy.formats.writers import write_lifted
from graformer_deploy.lifting.file import lift_file
from graformer_deploy.motion.options import MotionOptions

ANKLES = [3, 6]


@pytest.fixture
def lift(lifter):
    """As `lift --smooth --upright`."""
    return lambda name, **options: (
        lift_file(shared(name), lifter, Hints(), MotionOptions(smooth=True, upright=True, **options)).lifted
    )


def travel_m(roots):
    return np.linalg.norm(roots[-1] - roots[0])


def ankles_of(lifted):
    return (lifted.positions_m + lifted.root_m[:, None])[:, ANKLES]


@pytest.mark.parametrize(("clip", "fps"), [("golf", 14.985), ("axel", 30)])
def test_no_limb_twists_faster_than_a_persons(lift, clip, fps, tmp_path):
    write_lifted(lift(f"data/clips/{clip}.npz"), tmp_path / "x.bvh")
    channels = bvh_channels(tmp_path / "x.bvh")
    turns = {name: local_rotations(angles) for name, angles in channels.items()}
    for side in ("Left", "Right"):
        arm, thigh = turns[f"{side}Shoulder"] @ turns[f"{side}Arm"], turns[f"{side}HipJoint"] @ turns[f"{side}UpLeg"]
        for bones, along in (((arm, turns[f"{side}ForeArm"]), [1, 0, 0]), ((thigh, turns[f"{side}Leg"]), [0, 1, 0])):
            assert max(twists_deg(bone, along).max() for bone in bones) * fps < 455


def test_a_skater_is_on_the_ice_but_for_her_jump(lift):
    lower_ankle_m = ankles_of(lift("data/clips/axel.npz"))[..., 2].min(axis=1)
    assert np.delete(lower_ankle_m, range(62, 81)).max() < 0.2
    assert lower_ankle_m[64:79].max() > 0.25


@pytest.mark.parametrize("clip", ["golf", "squat", "pushup"])
def test_planted_feet_stay_within_three_centimetres(lift, clip):
    lifted = lift(f"data/clips/{clip}.npz")
    ankles = ankles_of(lifted)
    assert lifted.contact.mean() > 0.85
    assert max(widest_slide_m(ankles[:, foot], lifted.contact[:, foot]) for foot in (0, 1)) < 0.03
    assert ankles[..., 2][lifted.contact].max() < (0.2 if clip == "pushup" else 0.1)  # a push-up is on the toes


@pytest.mark.parametrize(
    ("name", "flag"),
    [
        ("cases/handstand_upright.npz", "--tilt-deg"),
        ("cases/level_fallback.npz", "--rotate"),
        ("data/clips/pushup_from_above.npz", "--tilt-deg"),
    ],
)
def test_an_unknown_up_is_said_with_the_way_to_give_it(lift, name, flag, caplog):
    lift(name)
    assert "Up is unknown" in caplog.text and flag in caplog.text


def test_a_handstand_is_not_tipped_and_its_feet_give_no_travel(lift):
    truth, lifted = np.load(shared("cases/handstand_upright.truth.npz")), lift("cases/handstand_upright.npz")
    assert degrees_between(lifted.up[0], truth["up"]) < 6
    assert travel_m(lifted.root_m) == pytest.approx(travel_m(truth["world_m"][:, 0]), abs=0.5)


def test_the_flags_give_up_for_a_camera_on_its_side(bundle, tmp_path):
    flags = ["--rotate", 270, "--tilt-deg", 3.3, "--travel", "camera", "--smooth", "--model", bundle]
    gfdeploy("lift", shared("cases/level_fallback.npz"), "--out", tmp_path / "x.npz", *flags)
    world = np.load(shared("cases/level_fallback.truth.npz"))["world_m"]
    heights_m = np.load(tmp_path / "x.npz")["positions_m"][..., 2]
    assert abs(heights_m - (world - world[:, :1])[..., 2]).mean() < 0.05


def test_a_floor_dancer_gives_no_false_up_or_travel(lifter, caplog):
    clips = real_takes(shared("data"), every=4)["break"]
    for motion, clip in zip(in_a_file(unsmoothed(lifter, clips)), clips, strict=True):
        assert degrees_between(motion.upright().up[0], clip.up) < 10
    assert "Up is unknown" in caplog.text and "floor moves" not in caplog.text


def test_feet_that_are_out_of_view_are_not_planted(lift):
    assert not lift("data/clips/waist_up.npz").contact.any()


def test_a_plain_lift_has_contact_and_no_notes_on_up_or_travel(lifter, caplog):
    contact = lift_file(shared("data/clips/run.npz"), lifter, Hints()).lifted.contact
    assert 0.1 < contact.mean() < 0.4 and contact.all(axis=1).mean() < 0.05  # a runner has one foot down at a time
    assert not caplog.text


def test_a_push_up_from_above_lies_down_once_the_tilt_is_given(lift):
    heights_m = lift("data/clips/pushup_from_above.npz", tilt_deg=90).positions_m[..., 2]
    assert np.ptp(heights_m, axis=1).max() < 0.7


def test_a_walk_before_a_panning_camera_keeps_its_length(lift, caplog):
    true_m = travel_m(np.load(shared("cases/panning.truth.npz"))["world_m"][:, 0])
    assert travel_m(lift("cases/panning.npz").root_m) == pytest.approx(true_m, rel=0.2)
    assert "taken from their steps" in caplog.text


def test_on_real_takes_the_file_filter_gains_nine_percent_and_the_live_one_loses_on_none(lifter):
    errors_mm = []
    for clips in real_takes(shared("data")).values():
        raw = unsmoothed(lifter, clips)
        errors_mm.append([joint_error_mm(motions, clips) for motions in (raw, in_a_file(raw), live(raw))])
    raw_mm, file_mm, live_mm = np.transpose(errors_mm)
    assert file_mm.mean() < 0.91 * raw_mm.mean()
    assert (live_mm.round(1) <= raw_mm.round(1)).all()


@pytest.mark.parametrize("every", [1, 2, 4])
def test_a_real_detectors_swapped_sides_are_undone_in_a_file_as_well_as_live(lifter, every):
    clips = real_takes(shared("data"), every)["MediaPipe"]
    raw = unsmoothed(lifter, clips)
    assert joint_error_mm(in_a_file(raw), clips) <= joint_error_mm(live(raw), clips)
    assert all(motion.valid.all() for motion in in_a_file(raw))


def test_a_detectors_hops_between_two_people_are_not_blended(lifter):
    def hops(**options):
        return lift_file(shared("cases/hop.npy"), lifter, Hints(image_size=(1920, 1080)), MotionOptions(**options))

    raw, smooth = hops().lifted, hops(smooth=True).lifted
    assert set(smooth.track) == {0, 1}
    moved_m = np.linalg.norm(smooth.positions_m - raw.positions_m, axis=-1).mean(axis=1)
    assert moved_m.mean() < 0.02 and moved_m.max() < 0.1
