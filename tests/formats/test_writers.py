import csv
import json
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pybvh
import pytest
from bvh_rotations import bvh_channels, local_rotations, twists_deg
from moving_figures import (
    NAMES,
    extrinsics,
    figure,
    noisy,
    people_in,
    pixels_of,
    rotation,
    seen_from,
    squats,
    walking,
    with_feet,
)
from PIL import Image
from trc import TRCData

from graformer_deploy import Camera, InputError, Motion, write_bvh, write_trc
from graformer_deploy.formats.lifted import Lifted
from graformer_deploy.formats.writers import write_lifted
from graformer_deploy.formats.writers.json import frame_lines
from graformer_deploy.motion.options import MotionOptions
from graformer_deploy.pose.frames import Frames
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.geometry import Normalisation
from graformer_deploy.pose.skeleton import BODY16, HAND21, named_skeleton, parse_skeleton
from graformer_deploy.reports.plot import plot_lifted

BVH_NAMES = [
    *["Hips", "RightUpLeg", "RightLeg", "RightFoot", "LeftUpLeg", "LeftLeg", "LeftFoot", "Spine", "Spine1", "Head"],
    *["LeftArm", "LeftForeArm", "LeftHand", "RightArm", "RightForeArm", "RightHand"],
]
CAMERA = Camera((1000, 1000), 1000, world_to_camera=extrinsics(tilt=20))


def lifted_from(world, counts, track, timeline=None, **fields):
    """Poses in the world, with `counts` of them in each frame, as if they were lifted exactly."""
    frames = np.split(pixels_of(world, tilt=20), np.cumsum(counts)[:-1])
    poses, roots = (values.astype(np.float32) for values in seen_from(world, tilt=20))
    people = people_in(frames, timeline, camera=CAMERA, **fields)
    return Lifted(people, np.array(track), BODY16, poses, roots, np.isfinite(poses[..., 0]))


@pytest.fixture
def scene():
    """Two videos. The first has two people, then nobody, then one who cannot be lifted."""
    world = squats(4, fps=5)
    world[2] = np.nan
    names, times = np.array(["a.png", 'b,"].png', "c.png", "null"]), np.array([0.5, 0.54, 1798765432.125, 0])
    timeline = Frames(np.array([4, 5, 7, 4]), np.array([0, 0, 0, 1]), ("gym", "Zoë"), names, times)
    lifted = lifted_from(world, [2, 0, 1, 1], [0, 1, 1, 0], timeline, track_names={0: "Ann", 1: "100%d"})
    lifted.seen[0, 5] = False
    return lifted.refined(MotionOptions(angles=True))


def test_npz_holds_everything(scene, tmp_path):
    write_lifted(scene, tmp_path / "x.npz")
    arrays = np.load(tmp_path / "x.npz")
    expected = {
        "frame": [4, 4, 7, 4],
        "track": [0, 1, 1, 0],
        "track_name": ["Ann", "100%d", "100%d", "Ann"],
        "valid": [True, True, False, True],
        "video": ["gym", "gym", "gym", "Zoë"],
        "time_s": [0.5, 0.5, 1798765432.125, 0],
        "all_frames": [4, 5, 7, 4],
        "frame_names": ["a.png", 'b,"].png', "c.png", "null"],
        "frame_videos": ["gym", "gym", "gym", "Zoë"],
        "joint_names": NAMES,
        "axes": "camera",
    }
    assert {name: arrays[name].tolist() for name in expected} == expected
    assert arrays["seen"].sum(axis=1).tolist() == [15, 16, 0, 16]
    np.testing.assert_array_equal(arrays["positions_m"], scene.positions_m)
    np.testing.assert_array_equal(arrays["root_m"], scene.root_m)
    knee = arrays["angles_deg"][:, arrays["angle_names"].tolist().index("left_knee_flexion")]
    np.testing.assert_allclose(knee, [0, 9.55, np.nan, 65.45], atol=0.01)


def test_json_and_its_lines_hold_everything(scene, tmp_path):
    for name in ("x.json", "x.jsonl"):
        write_lifted(scene, tmp_path / name)
    document = json.loads((tmp_path / "x.json").read_bytes())
    frames = document.pop("frames")
    assert document == {"joint_names": NAMES, "axes": "camera"}
    assert (tmp_path / "x.jsonl").read_bytes() == frame_lines(scene)
    assert [json.loads(line) for line in frame_lines(scene).splitlines()] == frames
    assert frames[1] == {"video": "gym", "frame": 5, "frame_name": 'b,"].png', "time_s": 0.54, "people": []}
    assert [len(frame["people"]) for frame in frames] == [2, 0, 1, 1]
    people = [person for frame in frames for person in frame["people"]]
    assert [(person["track_name"], person["valid"]) for person in people[1:3]] == [("100%d", True), ("100%d", False)]
    assert people[0]["seen"] == [joint != 5 for joint in range(16)]
    assert [person["angles_deg"]["right_knee_flexion"] for person in people] == [0, 9.55, None, 65.45]
    for name in ("positions_m", "root_m"):
        np.testing.assert_allclose(np.array([p[name] for p in people], float), getattr(scene, name), atol=1e-5)


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_csv_holds_everything(scene, tmp_path):
    write_lifted(scene, tmp_path / "x.csv")
    rows = read_csv(tmp_path / "x.csv")
    expected = {
        "video": ["gym", "gym", "gym", "gym", "Zoë"],
        "frame": ["4", "4", "5", "7", "4"],
        "frame_name": ["a.png", "a.png", 'b,"].png', "c.png", "null"],
        "time_s": ["0.5", "0.5", "0.54", "1798765432.125", "0.0"],
        "valid": ["1", "1", "", "0", "1"],
        "left_knee_seen": ["0", "1", "", "0", "1"],
        "left_knee_flexion_deg": ["0.0", "9.55", "", "", "65.45"],
    }
    assert {name: [row[name] for row in rows] for name in expected} == expected
    assert all(None not in row and None not in row.values() for row in rows)  # no cell too many or too few
    del rows[2]
    metres = [[[float(row[f"{name}_{c}_m"] or "nan") for c in "xyz"] for name in ["root", *NAMES]] for row in rows]
    np.testing.assert_allclose(metres, np.hstack([scene.root_m[:, None], scene.positions_m]), atol=1e-5)


def test_contact_is_in_every_table(tmp_path):
    one_leg = figure(hips=(0, 50), knees=(0, 80)) + [0, 0, 0.91]
    lifted = lifted_from(np.array([one_leg, one_leg * np.nan]), [1, 1], [0, 0]).refined(MotionOptions())
    for name in ("x.npz", "x.csv"):
        write_lifted(lifted, tmp_path / name)
    expected = [[False, True], [False, False]]
    assert np.load(tmp_path / "x.npz")["contact"].tolist() == expected
    assert [json.loads(line)["people"][0]["contact"] for line in frame_lines(lifted).splitlines()] == expected
    rows = read_csv(tmp_path / "x.csv")
    assert [[row["right_foot_contact"] == "1", row["left_foot_contact"] == "1"] for row in rows] == expected


def test_rows_keep_their_frames_through_a_long_file(tmp_path):
    counts = np.random.default_rng(0).choice([0, 0, 1, 3], 2500)
    counts[1000] = 2500
    index = np.arange(2500).repeat(counts)
    lifted = lifted_from(np.repeat([figure()], len(index), axis=0), counts, index)
    for name in ("x.json", "x.csv"):
        write_lifted(lifted, tmp_path / name)
    frames = json.loads((tmp_path / "x.json").read_bytes())["frames"]
    assert [[person["track"] for person in frame["people"]] for frame in frames] == [
        [n] * c for n, c in enumerate(counts)
    ]
    lines = [(str(n), str(n) if count else "") for n, count in enumerate(counts) for _ in range(max(count, 1))]
    assert [(row["frame"], row["track"]) for row in read_csv(tmp_path / "x.csv")] == lines


@pytest.mark.parametrize(
    ("name", "marked"),
    [
        *((name, True) for name in ("=HYPERLINK(1)", " +a", "@a", "\tx", "'a", "1-2", "007", "1e5", ".5", "TRUE")),
        *((name, True) for name in ("Mar-1", "SEPT2", "3 pm", "$5")),
        *((name, False) for name in ('Zoë, "Z"', "a;b", "two\nlines", "001.jpg", "May", "person 1", "")),
    ],
)
def test_text_stays_text_in_a_spreadsheet(name, marked, tmp_path):
    timeline = Frames(np.array([0]), np.array([0]), (name,), np.array([name]))
    write_lifted(lifted_from(squats(1), [1], [0], timeline, track_names={0: name}), tmp_path / "x.csv")
    (row,) = read_csv(tmp_path / "x.csv")
    assert [row["video"], row["frame_name"], row["track_name"]] == ["'" * marked + name] * 3


def test_roots_from_an_assumed_focal_length_are_written_only_when_upright(scene):
    guessed = replace(scene, people=replace(scene.people, camera=Camera((1000, 1000))))
    assert b"root_m" not in frame_lines(guessed)
    assert b"root_m" in frame_lines(guessed.refined(MotionOptions(upright=True)))


def test_videos_that_share_an_id_are_smoothed_apart():
    world = squats(31)[[0] * 5 + [30] * 5]
    timeline = Frames(np.arange(10), np.repeat([0, 1], 5), ("a", "b"))
    lifted = lifted_from(world, [1] * 10, [0] * 10, timeline)
    np.testing.assert_allclose(lifted.refined(MotionOptions(smooth=True)).positions_m, lifted.positions_m, atol=1e-4)


def test_the_files_own_times_set_the_smoothing():
    world = squats(31)[[0, 30] * 4]
    stills = lifted_from(world, [1] * 8, [0] * 8, replace(Frames.counted(8), time_s=np.arange(8) * 2.0))
    np.testing.assert_allclose(stills.refined(MotionOptions(smooth=True)).positions_m, stills.positions_m, atol=1e-4)


def read_bvh(path, names=BVH_NAMES):
    """Joints in metres, z up, and the frame rate."""
    bvh = pybvh.read_bvh_file(path)
    nodes = [node.name for node in bvh.nodes]
    x, y, z = np.moveaxis(bvh.node_positions()[:, [nodes.index(name) for name in names]] / 100, -1, 0)
    return np.stack([x, -z, y], axis=-1), 1 / bvh.frame_time


def test_a_body_with_toes_keeps_a_bodys_names_angles_and_floor(tmp_path):
    feet = named_skeleton("feet", [("right_ankle", "right_big_toe"), ("left_ankle", "left_big_toe")], "body16")
    body = squats(60)
    toes = body[:, [3, 6]] + [0, -0.15, -0.03]
    bodies, footed = (
        Motion(seen_from(world)[0], fps=30, skeleton=skeleton).upright()
        for world, skeleton in ((body, BODY16), (np.hstack([body, toes]), feet))
    )
    np.testing.assert_allclose(footed.roots, bodies.roots, atol=1e-4)
    np.testing.assert_allclose(footed.angles()["left_knee_flexion"], bodies.angles()["left_knee_flexion"], atol=0.01)
    write_bvh(footed, tmp_path / "feet.bvh")
    joints, _ = read_bvh(tmp_path / "feet.bvh", [*BVH_NAMES, "right_big_toe", "left_big_toe"])
    np.testing.assert_allclose(joints, footed.poses + footed.roots[:, None], atol=0.005)


def read_trc(path, names=NAMES):
    trc = TRCData()
    trc.load(str(path))
    assert (trc["Units"], trc["Markers"]) == ("m", names)
    x, y, z = np.moveaxis(np.stack([trc[name] for name in names], axis=1), -1, 0)
    return np.stack([x, -z, y], axis=-1), trc["DataRate"]


def exactly(world, fps=30):
    poses, roots = seen_from(world, tilt=20)
    return Motion(poses, fps, roots=roots).upright(CAMERA)


@pytest.mark.parametrize(
    ("write", "read", "name"), [(write_bvh, read_bvh, "x.bvh"), (partial(write_trc, face_x=False), read_trc, "a b.trc")]
)
def test_another_library_reads_the_same_joints(write, read, name, tmp_path):
    world = np.array([pose @ rotation([0, 0, 1], 9 * n) + [n / 50, 0, 0] for n, pose in enumerate(squats(60))])
    write(exactly(world, 25), tmp_path / name)
    joints, fps = read(tmp_path / name)
    np.testing.assert_allclose(joints, world, atol=0.004)
    assert fps == pytest.approx(25)


@pytest.mark.parametrize("skeleton", ["body16", "h36m17", "hand21", "0-1,1-2,1-3,3-4"])
def test_any_pose_with_constant_bones_and_a_rigid_root_is_exact_in_a_bvh(skeleton, tmp_path):
    skeleton, rng = parse_skeleton(skeleton), np.random.default_rng(0)
    poses = np.zeros((60, skeleton.joints, 3))
    turns = np.array([rotation(rng.normal(size=3), rng.uniform(0, 360)) for _ in poses])
    for joint, parent in skeleton.bones:
        along_axes = np.eye(3)[rng.integers(3, size=40)] * rng.choice([-1, 1], (40, 1))  # where rotations are singular
        bones = np.vstack([rng.normal(size=(20, 3)), along_axes])
        if parent == 0:
            bones = bones[0] @ turns
        poses[:, joint] = poses[:, parent] + 0.3 * bones / np.linalg.norm(bones, axis=1, keepdims=True)
    motion = Motion(poses, 30, skeleton=skeleton).upright(replace(CAMERA, world_to_camera=extrinsics()))
    write_bvh(motion, tmp_path / "x.bvh")
    offsets = [line.split()[1:] for line in (tmp_path / "x.bvh").read_text().splitlines() if "OFFSET" in line]
    assert np.linalg.norm(np.array(offsets[1:], float), axis=1).min() > 1  # no bone of zero length
    names = {"body16": BVH_NAMES, "h36m17": [*BVH_NAMES[:9], "Neck1", *BVH_NAMES[9:]]}
    joints, _ = read_bvh(tmp_path / "x.bvh", names.get(skeleton.name, skeleton.joint_names))
    np.testing.assert_allclose(joints, motion.poses + motion.roots[:, None], atol=1e-4)


def test_a_bvh_rests_in_a_t_and_bends_knees_and_elbows_as_hinges(tmp_path):
    t_pose = np.vstack([figure()[:10], figure(spread=90)[10:]])
    turned_out = figure(knees=(70, 0), elbows=(0, 50))
    turned_out[6] = turned_out[5] + rotation([0, 0, 1], 30) @ (turned_out[6] - turned_out[5])
    write_bvh(exactly(np.array([t_pose, turned_out]), fps=1), tmp_path / "x.bvh")
    channels = bvh_channels(tmp_path / "x.bvh")
    np.testing.assert_allclose([angles[0] for angles in channels.values()], 0, atol=0.01)
    expected = {"LeftUpLeg": [0, 0, 30], "LeftLeg": [0, 70, 0], "RightForeArm": [0, 0, 50], "LeftFoot": [0, 0, 0]}
    np.testing.assert_allclose([channels[name][1] for name in expected], list(expected.values()), atol=0.01)


def test_a_bvhs_curves_do_not_leap(tmp_path):
    world = [figure(hips=(2 * n, 0), knees=(2 * n, 0)) @ rotation([0, 0, 1], 9 * n) for n in range(65)]
    write_bvh(exactly(np.array(world)), tmp_path / "x.bvh")
    assert max(np.abs(np.diff(angles, axis=0)).max() for angles in bvh_channels(tmp_path / "x.bvh").values()) < 10


def test_a_side_bend_costs_a_bvh_under_three_millimetres(tmp_path):
    world = np.array([figure()] * 41) + [0, 0, 0.91]
    for pose, degrees in zip(world, range(-20, 21), strict=True):
        pose[7:] = pose[0] + (pose[7:] - pose[0]) @ rotation([0, 1, 0], degrees).T
    motion = exactly(world)
    write_bvh(motion, tmp_path / "x.bvh")
    np.testing.assert_allclose(read_bvh(tmp_path / "x.bvh")[0], motion.poses + motion.roots[:, None], atol=0.003)


@pytest.mark.parametrize("seed", range(3))
def test_an_arm_that_sweeps_across_the_chest_with_a_flickering_elbow_does_not_spin(seed, tmp_path):
    rng, world = np.random.default_rng(seed), np.array([figure()] * 60)
    for n, pose in enumerate(world):  # the left arm passes close by the opposite of its rest
        pose[11] = pose[10] + 0.28 * rotation([0, 1, 0], 3 * n - 90) @ [-0.9987, -0.05, 0]
        pose[12] = pose[11] + 0.25 * rotation(rng.normal(size=3), 40) @ (pose[11] - pose[10]) / 0.28
    write_bvh(exactly(world), tmp_path / "x.bvh")
    turns = local_rotations(bvh_channels(tmp_path / "x.bvh")["LeftArm"])
    assert twists_deg(turns, [1, 0, 0]).max() < 15.1  # 450 degrees a second


def test_feet_turn_in_a_bvh_and_have_heels_and_toes_in_a_trc(tmp_path):
    world = with_feet(np.array([figure()] * 3), toes_up=[0, 20, -35])
    motion = exactly(world)
    write_bvh(motion, tmp_path / "x.bvh")
    np.testing.assert_allclose(bvh_channels(tmp_path / "x.bvh")["LeftFoot"][:, 1], [0, -20, 35], atol=0.01)
    joints = motion.poses + motion.roots[:, None]
    toes, _ = read_bvh(tmp_path / "x.bvh", ["RightToeBase", "LeftToeBase"])
    np.testing.assert_allclose(toes, joints[:, [17, 19]], atol=1e-4)
    write_trc(motion, tmp_path / "x.trc", face_x=False)
    markers, _ = read_trc(tmp_path / "x.trc", [*NAMES, "right_heel", "right_toe", "left_heel", "left_toe"])
    np.testing.assert_allclose(markers, joints, atol=1e-4)


@pytest.mark.parametrize("heading", [0, 100, 180, 270])
def test_a_trc_faces_x_whichever_way_the_person_walks(heading, tmp_path, caplog):
    world, _ = walking(30)
    write_trc(exactly(world @ rotation([0, 0, 1], heading).T), tmp_path / "x.trc")
    np.testing.assert_allclose(read_trc(tmp_path / "x.trc")[0], world, atol=0.002)
    assert ("is turned" in caplog.text) == (heading != 0)


def test_gaps_keep_the_timing(tmp_path):
    world, frames = squats(60), np.r_[0:10, 12:20, 50:60]
    poses, roots = seen_from(world, tilt=20)
    poses[0] = np.nan
    motion = Motion(poses[frames], time_s=7 + frames / 30, roots=roots[frames]).upright(CAMERA)
    write_trc(motion, tmp_path / "x.trc", face_x=False)
    write_bvh(motion, tmp_path / "x.bvh")
    np.testing.assert_allclose(
        read_bvh(tmp_path / "x.bvh")[0][np.r_[1:20, 50:60]], world[np.r_[1:20, 50:60]], atol=0.01
    )
    kept, (numbers, times_s) = np.r_[1:20, 50:60], np.loadtxt(tmp_path / "x.trc", skiprows=6, usecols=(0, 1)).T
    np.testing.assert_allclose(read_trc(tmp_path / "x.trc")[0], world[kept], atol=0.01)
    np.testing.assert_allclose([numbers, times_s], [kept + 1, 7 + kept / 30], atol=1e-4)


def test_times_in_whole_milliseconds_keep_their_frames(tmp_path):
    write_trc(Motion(seen_from(squats(301))[0], time_s=(np.arange(301) / 30).round(3)), tmp_path / "x.trc")
    joints, fps = read_trc(tmp_path / "x.trc")
    assert (len(joints), fps) == (301, 30)


def test_each_track_gets_a_file_and_the_longest_the_name(tmp_path):
    lifted = lifted_from(squats(5), [2, 2, 1], [3, 8, 3, 8, 8])
    assert [path.name for path in write_lifted(lifted, tmp_path / "x.bvh")] == ["x.bvh", "x.track3.bvh"]
    assert [len(read_bvh(tmp_path / name)[0]) for name in ("x.bvh", "x.track3.bvh")] == [3, 3]
    assert write_lifted(lifted.only_track(3), tmp_path / "y.trc") == [tmp_path / "y.trc"]
    with pytest.raises(InputError, match="the longest are 8, 3"):
        lifted.only_track(0)
    with pytest.raises(InputError, match="one person, not 2"):
        write_bvh(lifted.motion(), tmp_path / "z.bvh")


def crowd(*spans):
    """Tracks 0, 1 and so on, each squatting in its own place from one frame to another."""
    frames = range(max(end for _, end in spans))
    rows = [(frame, track) for frame in frames for track, (start, end) in enumerate(spans) if start <= frame < end]
    frame, track = np.transpose(rows)
    return lifted_from(squats(len(frames))[frame] + np.outer(track, [1, 0, 0])[:, None], np.bincount(frame), track)


def test_several_peoples_files_play_together_and_strays_get_none(tmp_path, caplog):
    lifted = crowd((0, 40), (25, 50), (5, 9)).refined(MotionOptions(upright=True))
    assert [path.name for path in write_lifted(lifted, tmp_path / "x.bvh")] == ["x.bvh", "x.track1.bvh"]
    assert "under 10 poses" in caplog.text
    first, second = (read_bvh(tmp_path / name)[0] for name in ("x.bvh", "x.track1.bvh"))
    np.testing.assert_allclose(first, squats(50)[np.arange(50).clip(0, 39)], atol=0.01)
    np.testing.assert_allclose(second, squats(50)[np.arange(50).clip(25, 49)] + [1, 0, 0], atol=0.01)


def test_only_an_earlier_runs_untouched_tracks_are_replaced_or_removed(tmp_path):
    def names():
        return sorted(path.name for path in tmp_path.iterdir())

    three, out = crowd((0, 3), (0, 2), (0, 2)), tmp_path / "x[1].bvh"
    for _ in range(2):
        _, track1, _ = write_lifted(three, out)
    shutil.copy(track1, tmp_path / "x[1].track9.bvh")
    track1.write_text("edited")
    before = out.stat().st_mtime_ns
    with pytest.raises(InputError, match=r"track1\.bvh exists"):
        write_lifted(three, out)
    assert (track1.read_text(), out.stat().st_mtime_ns) == ("edited", before)
    write_lifted(crowd((0, 3)), out)
    assert names() == ["x[1].bvh", "x[1].track1.bvh", "x[1].track9.bvh"]


def test_too_many_files_or_frames_are_refused(tmp_path):
    with pytest.raises(InputError, match="--track"):
        write_lifted(lifted_from(squats(101), [101], range(101)), tmp_path / "x.bvh")
    with pytest.raises(InputError, match="2,000,000 frames"):
        write_trc(Motion(seen_from(squats(2))[0], 30, time_s=[0, 1e9]), tmp_path / "x.trc")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "given", "smooth", "upright"),
    [
        ("x.npz", {}, False, False),
        ("x.csv", {"height_m": 1.6}, True, False),
        ("x.npz", {"tilt_deg": 0}, False, True),
        ("x.npz", {"travel": "feet"}, True, True),
        ("x.TRC", {}, False, True),
        ("x.bvh", {}, True, True),
    ],
)
def test_what_a_format_implies(name, given, smooth, upright, tmp_path):
    options = MotionOptions(**given).for_output(tmp_path / name)
    assert (options.smooth, options.upright) == (smooth, upright)


def test_what_a_skeleton_cannot_give_is_refused():
    with pytest.raises(InputError, match="bones of a body"):
        MotionOptions(height_m=1.8).check(HAND21)
    with pytest.raises(InputError, match="bodies and hands"):
        MotionOptions(angles=True).check(parse_skeleton("0-1"))


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [("x.png", {}, 1), ("x.gif", {"upright": True, "angles": True}, 2), ("x.png", {"angles": True}, 1)],
)
def test_pictures(name, options, count, tmp_path):
    lifted = lifted_from(noisy(squats(3, fps=2)), [2, 0, 1], [0, 1, 1]).refined(MotionOptions(**options))
    plot_lifted(lifted, Frontend.of(BODY16, Normalisation("person", 0.3)), tmp_path / name)
    with Image.open(tmp_path / name) as picture:
        assert picture.n_frames == count
        red, _, blue = np.asarray(picture.convert("RGB"), int).T
    assert min((red - blue > 150).sum(), (blue - red > 150).sum()) > 100  # the orange left and the blue right
