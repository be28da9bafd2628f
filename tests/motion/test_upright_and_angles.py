import numpy as np
import pytest
from moving_figures import (
    LEFT,
    UP,
    degrees_between,
    extrinsics,
    figure,
    noisy,
    on_the_floor,
    rotation,
    running,
    seen_from,
    squats,
    with_feet,
)

from graformer_deploy import Camera, InputError, Motion

# People balance with their weight a little ahead of their ankles.
STANDING = np.repeat([on_the_floor(figure(spread=5) @ rotation(LEFT, 4).T)], 30, axis=0)


def filmed(world, **camera):
    poses, roots = seen_from(world, **camera)
    return Motion(poses, 30, roots=roots)


def joints_of(motion):
    return motion.poses + motion.roots[:, None]


def camera_at(world_to_camera):
    return Camera((1000, 1000), 1000, world_to_camera=world_to_camera)


@pytest.mark.parametrize("seed", range(8))
def test_up_is_found_from_any_usual_camera(seed):
    rng = np.random.default_rng(seed)
    camera = {"tilt": rng.uniform(-20, 45), "roll": rng.uniform(-15, 15), "heading": rng.uniform(0, 360)}
    poses, roots = seen_from(STANDING, **camera)
    motion = Motion(noisy(poses, seed), 30, roots=roots).smoothed().upright()
    assert degrees_between(motion.up[0], extrinsics(**camera)[:, 2]) < 2
    np.testing.assert_allclose(np.median(joints_of(motion)[..., 2], axis=0), STANDING[0, :, 2], atol=0.03)


def test_upright_axes_are_right_away_and_up():
    walk = STANDING + np.outer(np.arange(30) / 30, [0.5, 1, 0])[:, None]
    expected = walk - [*walk[0, 0, :2], 0]
    np.testing.assert_allclose(joints_of(filmed(walk, tilt=30).upright()), expected, atol=0.02)


def test_a_lifted_foot_bears_no_weight():
    one_leg = figure(hips=(0, 80)) @ rotation([0, 1, 0], 6).T  # over the left foot
    motion = filmed(np.array([one_leg + [0, 0, 0.9]] * 5), tilt=20).upright()
    assert degrees_between(motion.up[0], extrinsics(tilt=20)[:, 2]) < 2


def test_extrinsics_give_the_worlds_own_axes():
    world, camera = squats(60) + [0.7, -0.4, 0], {"tilt": 25, "roll": 5, "heading": 130}
    motion = filmed(world, **camera).upright(camera_at(extrinsics(**camera)))
    np.testing.assert_allclose(joints_of(motion), world, atol=0.005)


@pytest.mark.parametrize(("factors", "message"), [([1, -1, -1, 1], "whose z is up"), ([1, 1, 1, 1000], "in metres")])
def test_extrinsics_with_z_down_or_in_millimetres_are_refused(factors, message):
    with pytest.raises(InputError, match=message):
        filmed(STANDING, tilt=20).upright(camera_at(extrinsics(tilt=20) * factors))


@pytest.mark.parametrize("pose", [figure() @ rotation(LEFT, 90).T, figure(hips=(90, 90), knees=(90, 90))])
def test_people_who_lie_or_sit_are_not_stood_up(pose, caplog):
    motion = filmed(np.array([pose] * 5), heading=60).upright()
    np.testing.assert_allclose(motion.up[0], [0, -1, 0])
    assert "Up is unknown" in caplog.text and "--tilt-deg" in caplog.text


def test_a_given_tilt_lays_down_someone_who_is_seen_from_above(caplog):
    lying = np.array([figure(spread=5) @ rotation(LEFT, -90).T + [0, 0, 0.07]] * 5)
    motion = filmed(lying, tilt=90)
    motion.upright()
    assert "would look the same lying under the camera" in caplog.text
    caplog.clear()
    np.testing.assert_allclose(joints_of(motion.upright(tilt_deg=90)), lying, atol=0.005)
    filmed(squats(60)).upright()
    assert not caplog.text


def test_a_push_up_is_levelled_from_hands_to_feet():
    plank = figure(shoulders=(70, 70)) @ rotation(LEFT, 70).T
    motion = filmed(np.array([plank] * 5), tilt=20, heading=30).upright()
    assert degrees_between(motion.up[0], extrinsics(tilt=20, heading=30)[:, 2]) < 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tilt_deg": 120}, "from -90"),
        ({"tilt_deg": np.nan}, "from -90"),
        ({"tilt_deg": 10, "camera": camera_at(extrinsics())}, "gives its tilt already"),
        ({"travel": "car"}, "camera or feet"),
    ],
)
def test_a_bad_tilt_or_travel_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        filmed(STANDING).upright(**arguments)


def test_each_video_has_its_own_up():
    poses, roots = map(np.concatenate, zip(seen_from(STANDING, tilt=5), seen_from(STANDING, tilt=40), strict=True))
    video = np.repeat([0, 1], 30)
    motion = Motion(poses, time_s=np.arange(60) % 30 / 30, tracks=video, videos=video, roots=roots).upright()
    np.testing.assert_allclose(degrees_between(motion.up[[0, -1]], [0, -1, 0]), [5, 40], atol=1.5)


def test_the_order_of_steps_is_checked():
    motion = filmed(running(9)).upright()
    for step in (motion.smoothed, motion.upright):
        with pytest.raises(InputError, match="upright"):
            step()


@pytest.mark.parametrize(
    ("pose", "expected"),
    [
        (figure(), {}),
        (figure(hips=(120, -20)), {"left_hip_flexion": 120, "right_hip_flexion": -20}),
        (figure(knees=(30, 140)), {"left_knee_flexion": 30, "right_knee_flexion": 140}),
        (figure(shoulders=(170, 90)), {"left_shoulder_flexion": 170, "right_shoulder_flexion": 90}),
        (figure(elbows=(90, 10)), {"left_elbow_flexion": 90, "right_elbow_flexion": 10}),
        *(
            (
                figure(spread=spread),
                {f"{side}_{joint}_abduction": spread for side in ("left", "right") for joint in ("hip", "shoulder")},
            )
            for spread in (-10, 90, 150)
        ),
        (figure(lean=35), {"trunk_flexion": 35, "left_hip_flexion": 35, "right_hip_flexion": 35}),
        (figure(twist=25), {"trunk_rotation": 25}),
        (figure() @ rotation([0, 1, 0], -20).T, {"trunk_side_bend": 20}),  # the head goes to the figure's right
    ],
)
def test_body_angles(pose, expected):
    camera = {"tilt": 20, "roll": -7, "heading": 200}
    angles = filmed(pose[None], **camera).upright(camera_at(extrinsics(**camera))).angles()
    assert len(angles) == 15
    assert {name: round(float(degrees[0]), 1) for name, degrees in angles.items()} == dict.fromkeys(
        angles, 0
    ) | expected


def test_an_ankles_angle_is_the_soles_against_the_shin():
    poses = with_feet(np.array([figure(), figure(), figure(hips=(20, 0), knees=(50, 0))]), toes_up=[15, -30, 0])
    angles = filmed(poses, tilt=20, heading=70).angles()
    np.testing.assert_allclose(angles["left_ankle_dorsiflexion"], [15, -30, 30], atol=0.1)
    np.testing.assert_allclose(angles["right_ankle_dorsiflexion"], [15, -30, 0], atol=0.1)


def test_the_trunks_lean_is_not_told_in_the_cameras_axes():
    assert [name for name in filmed(STANDING).angles() if "trunk" in name] == ["trunk_rotation"]


def right_hand(bends):
    """Fingers along y, thumb towards +x, palm facing +z; each finger with these three bends."""
    joints = [[0, 0, 0], [0.03, 0.03, 0], [0.06, 0.06, 0], [0.09, 0.06, 0], [0.12, 0.06, 0]]
    for x in (0.02, 0, -0.02, -0.04):
        joints.append(np.array([x, 0.09, 0]))
        along = joints[-1] / np.linalg.norm(joints[-1])
        for bend in np.radians(np.cumsum(bends)):
            joints.append(joints[-1] + 0.03 * (np.cos(bend) * along + np.sin(bend) * UP))
    return np.array(joints)


@pytest.mark.parametrize("bends", [(70, 95, 40), (-20, 0, 0)])
def test_finger_flexion_is_the_same_for_either_hand(bends):
    hands = np.array([right_hand(bends), right_hand(bends) * [-1, 1, 1]]) @ rotation([1, 2, 3], 70)
    angles = Motion(hands, 30, side=np.array(["right", "left"])).angles()
    expected = {"thumb_mcp_flexion": 45, "thumb_ip_flexion": 0}
    for finger in ("index", "middle", "ring", "little"):
        expected |= {f"{finger}_{joint}_flexion": b for joint, b in zip(("mcp", "pip", "dip"), bends, strict=True)}
    assert list(angles) == list(expected)
    np.testing.assert_allclose(np.transpose(list(angles.values())), [list(expected.values())] * 2, atol=0.1)
    with pytest.raises(InputError, match="side"):
        Motion(hands, 30).angles()
