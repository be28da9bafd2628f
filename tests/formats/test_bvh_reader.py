"""BVH as training data, against positions worked out by hand."""

import numpy as np
import pytest
from bvh_files import RIGS, bvh_text, exercises
from helpers import DATA
from hypothesis import given, settings
from hypothesis import strategies as st

from graformer_deploy import InputError
from graformer_deploy.formats.bvh_reader import read_bvh
from graformer_deploy.pose.skeleton import BODY16, BODY20, HAND21, named_skeleton

FEET = named_skeleton("feet", [("left_ankle", "left_big_toe"), ("right_ankle", "right_big_toe")], "body16")
# With arms out, facing -y. The shoulders are 0.5 m above the hips.
STANDING = {
    "pelvis": (0, 0, 0.91),
    "right_hip": (-0.1, 0, 0.91),
    "right_knee": (-0.1, 0, 0.48),
    "right_ankle": (-0.1, 0, 0.06),
    "left_hip": (0.1, 0, 0.91),
    "left_knee": (0.1, 0, 0.48),
    "left_ankle": (0.1, 0, 0.06),
    "spine": (0, 0, 1.175),
    "thorax": (0, 0, 1.435),
    "head": (0, 0, 1.62),
    "left_shoulder": (0.18, 0, 1.41),
    "left_elbow": (0.48, 0, 1.41),
    "left_wrist": (0.73, 0, 1.41),
    "right_shoulder": (-0.18, 0, 1.41),
    "right_elbow": (-0.48, 0, 1.41),
    "right_wrist": (-0.73, 0, 1.41),
    "left_big_toe": (0.1, -0.18, 0),
    "right_big_toe": (-0.1, -0.18, 0),
}


def read(folder, text, skeleton=FEET, toml=None):
    (folder / "clip.bvh").write_bytes(text.encode())
    if toml:
        (folder / "bvh.toml").write_text(toml)
    return read_bvh(folder / "clip.bvh", skeleton).positions_m


@pytest.mark.parametrize(
    "options",
    [
        *({"rig": rig} for rig in RIGS),
        *({"unit_cm": unit} for unit in (100, 0.1, 2.54, 2.54 / 0.45)),
        {"z_up": True},
        {"six_channels": True},
    ],
    ids=str,
)
def test_names_units_and_axes(options, tmp_path):
    np.testing.assert_allclose(read(tmp_path, bvh_text([{}], **options))[0], list(STANDING.values()), atol=1e-5)


def test_rotations_apply_in_the_order_of_their_channels(tmp_path):
    # About y, the arm swings from the left to the front; about x, from the front down; about z, from down to the left.
    frames = [{"left_shoulder": angles} for angles in ((0, 0, -90), (0, 90, -90), (90, 90, -90))]
    elbows = read(tmp_path, bvh_text(frames))[:, 11]
    np.testing.assert_allclose(elbows, [(0.18, -0.3, 1.41), (0.18, 0, 1.11), (0.48, 0, 1.41)], atol=1e-5)


def test_someone_lying_on_the_floor_is_not_stood_up(tmp_path):
    text = bvh_text([{"root": (0, 90, 0)}]).replace("91.000000", "20.000000")
    np.testing.assert_allclose(read(tmp_path, text)[0, 9], (0, -0.71, 0.2), atol=1e-5)


@settings(max_examples=10)
@given(seed=st.integers(0, 1000))
def test_bones_keep_their_length(seed, tmp_path):
    poses = read(tmp_path, bvh_text(exercises(5, seed)))
    for joint, parent, length_m in ((2, 1, 0.43), (6, 5, 0.42), (14, 13, 0.3), (12, 11, 0.25)):
        np.testing.assert_allclose(np.linalg.norm(poses[:, joint] - poses[:, parent], axis=1), length_m, atol=1e-5)


def test_as_editors_save_it(tmp_path):
    clean = bvh_text(exercises(3))
    edited = "\ufeff" + clean.replace("End Site", "End site").replace("\n", " \r\n\r\n").replace(" ", "\t", 1)
    np.testing.assert_array_equal(read(tmp_path, edited), read(tmp_path, clean))


def test_a_folder_of_different_rigs_and_rates(tmp_path):
    (tmp_path / "day 2").mkdir()
    (tmp_path / "a.bvh").write_text(bvh_text([{}] * 8, "daz", fps=120))
    (tmp_path / "day 2" / "B.BVH").write_text(bvh_text([{}] * 3, "blender", unit_cm=100, z_up=True))
    (tmp_path / "._a.bvh").write_bytes(b"\0\5")  # macOS leaves these
    np.testing.assert_allclose(read_bvh(tmp_path, FEET).positions_m, [list(STANDING.values())] * (2 + 3), atol=1e-5)


def test_settings_give_what_cannot_be_told(tmp_path):
    text = bvh_text([{}], unit_cm=20).replace("LeftForeArm", "Coude_G")
    with pytest.raises(InputError, match=r"clip\.bvh: none of its joints is known as left_elbow; .*bvh\.toml"):
        read(tmp_path, text)
    joints = '[joints]\nleft_elbow = "Coude_G"\nhead = ["Head", "Head/end"]\n'
    with pytest.raises(InputError, match=r"legs are 4\.25 long.*metres_per_unit"):
        read(tmp_path, text, toml=joints)
    pose = read(tmp_path, text, toml=f"metres_per_unit = 0.2\n{joints}")[0]
    np.testing.assert_allclose(pose[[9, 11]], [(0, 0, 1.62), (0.48, 0, 1.41)], atol=1e-5)
    upside_down = read(tmp_path, text, toml=f'metres_per_unit = 0.2\nup = "-y"\n{joints}')[0]
    np.testing.assert_allclose(upside_down[16], (0.1, 0.18, 0), atol=1e-5)
    with pytest.raises(InputError, match="mapped to 'Coude'"):
        read(tmp_path, text, toml='[joints]\nleft_elbow = "Coude"')
    with pytest.raises(InputError, match="unknown field `unit`"):
        read(tmp_path, text, toml="unit = 1")


def test_a_mapped_hand_takes_its_side_from_its_wrist(tmp_path):
    fingers = "".join(f'{joint} = "LeftHand/end"\n' for joint in HAND21.joint_names[1:])
    read(tmp_path, bvh_text([{}]), HAND21, f'[joints]\nwrist = "LeftHand"\n{fingers}')
    assert read_bvh(tmp_path, HAND21).side.tolist() == ["left"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[: text.rindex("\n", 0, -1)], "declares 3 frames and holds 2"),
        (lambda text: text[:-9], "frame 3 has"),
        (lambda text: text[:300], "it is not BVH"),
        (lambda text: text[:-2] + "nan", "NaN"),
        (lambda text: text.replace("CHANNELS 3 Zrotation", "CHANNELS 2", 1), "3 or 6 channels"),
    ],
)
def test_damaged_files(damage, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, damage(bvh_text([{}] * 3)), BODY16)


def test_a_rig_whose_head_is_its_necks_last_bone():
    positions = read_bvh(DATA / "cases" / "bvh_no_head.bvh", BODY16).positions_m
    truth = np.load(DATA / "cases" / "bvh_no_head.truth.npz")["world_m"]
    assert np.linalg.norm(positions - truth, axis=2).mean(axis=0).max() < 0.05


def test_heels_are_placed_where_a_rig_has_none(tmp_path):
    right_heel, right_toe, left_heel, left_toe = read(tmp_path, bvh_text([{}]), BODY20)[0, 16:]
    np.testing.assert_allclose([right_toe, left_toe], [(-0.1, -0.18, 0), (0.1, -0.18, 0)], atol=1e-5)
    np.testing.assert_allclose([right_heel, left_heel], [(-0.1, 0.04, 0.01), (0.1, 0.04, 0.01)], atol=0.025)


def test_the_bone_that_cmus_conversion_drops_is_put_back(tmp_path):
    """The back of CMU's subject 1, whose own files put the shoulders 0.52 m above the hips. Units are 56.4 mm."""

    def joint(name, offset, *children):
        inside = "\n".join(children) or "End Site\n{\nOFFSET 0 0 1\n}"
        return f"JOINT {name}\n{{\nOFFSET {offset}\nCHANNELS 3 Zrotation Yrotation Xrotation\n{inside}\n}}"

    def chain(*links):
        return joint(*links[0], *([chain(*links[1:])] if links[1:] else []))

    legs, arms = [], []
    for side, x in (("Left", ""), ("Right", "-")):
        leg = [(f"{side}UpLeg", f"{x}1.3 -1.8 0"), (f"{side}Leg", "0 -7.2 0"), (f"{side}Foot", "0 -7.5 0")]
        arm = [(f"{side}Arm", f"{x}3.2 1.3 0"), (f"{side}ForeArm", f"{x}5 0 0"), (f"{side}Hand", f"{x}3.5 0 0")]
        legs.append(chain((f"{side[0]}HipJoint", "0 0 0"), *leg))
        arms.append(chain((f"{side}Shoulder", "0 0 0"), *arm))
    neck = chain(("Neck", "0 0 0"), ("Neck1", "0 1.75 0"), ("Head", "0 1.76 0"))
    back = joint("LowerBack", "0 0 0", joint("Spine", "0 2.04 0", joint("Spine1", "0 2.05 0", neck, *arms)))
    root = joint("Hips", "0 0 0", *legs, back).replace("JOINT", "ROOT", 1)
    root = root.replace("CHANNELS 3", "CHANNELS 6 Xposition Yposition Zposition", 1)
    values = "0 17 0" + " 0 0 0" * root.count("CHANNELS")
    pose = read(tmp_path, f"HIERARCHY\n{root}\nMOTION\nFrames: 1\nFrame Time: .0083333\n{values}\n", BODY16)[0]
    assert pose[[10, 13], 2] - pose[0, 2] == pytest.approx(0.52, abs=0.005)
