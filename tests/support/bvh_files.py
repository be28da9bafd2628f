"""BVH text for one known person, under the names that different tools use."""

import numpy as np

# A joint's part, its offset in centimetres with y up (x is mirrored on the right), and its End Site's offset.
BACK = [("spine", (0, 20, 0), None), ("neck", (0, 32, 0), None), ("head", (0, 10, 0), (0, 18, 0))]
LEG = [("hip", (10, 0, 0), None), ("knee", (0, -43, 0), None), ("ankle", (0, -42, 0), (0, -6, 18))]
ARM = [
    ("collar", (3, 30, 0), None),
    ("shoulder", (15, 0, 0), None),
    ("elbow", (30, 0, 0), None),
    ("wrist", (25, 0, 0), (8, 0, 0)),
]
PARTS = ("root", "spine", "neck", "head", "hip", "knee", "ankle", "collar", "shoulder", "elbow", "wrist")

# The parts' names in that order, and what stands for each side.
RIGS = {
    "motionbuilder": ("Hips|Spine|Neck|Head|#UpLeg|#Leg|#Foot|#Shoulder|#Arm|#ForeArm|#Hand", "Left", "Right"),
    "biovision": ("Hips|Chest|Neck|Head|#Hip|#Knee|#Ankle|#Collar|#Shoulder|#Elbow|#Wrist", "Left", "Right"),
    "daz": ("hip|chest|neck|head|#Thigh|#Shin|#Foot|#Collar|#Shldr|#ForeArm|#Hand", "l", "r"),
    "blender": ("hips|spine|neck|head|thigh#|shin#|foot#|shoulder#|upper_arm#|forearm#|hand#", ".L", ".R"),
    "unreal": ("pelvis|spine_01|neck_01|head|thigh#|calf#|foot#|clavicle#|upperarm#|lowerarm#|hand#", "_l", "_r"),
    "biped": (
        "Bip01|Bip01 Spine|Bip01 Neck|Bip01 Head|#Thigh|#Calf|#Foot|#Clavicle|#UpperArm|#Forearm|#Hand",
        "Bip01 L ",
        "Bip01 R ",
    ),
    "mixamo": (
        "rig:Hips|rig:Spine|rig:Neck|rig:Head|#UpLeg|#Leg|#Foot|#Shoulder|#Arm|#ForeArm|#Hand",
        "rig:Left",
        "rig:Right",
    ),
}


def bvh_text(angles, rig="motionbuilder", unit_cm=1.0, z_up=False, six_channels=False, fps=30):
    """`angles` has for each frame a dict such as {"left_knee": (z, x, y)}, in degrees. The hips are 91 cm up."""
    listing, *sides = RIGS[rig]
    names = dict(zip(PARTS, listing.split("|"), strict=True))
    lines, joints = ["HIERARCHY"], []

    def open_joint(part, offset, side=""):
        name = names[part].replace("#", sides[side == "right"])
        moves = six_channels or part == "root"
        channels = ["Xposition Yposition Zposition"] * moves + ["Zrotation Xrotation Yrotation"]
        place = scaled(offset, side)
        lines.extend([f"{'ROOT' if part == 'root' else 'JOINT'} {name}", "{", f"OFFSET {place}"])
        lines.append(f"CHANNELS {3 + 3 * moves} {' '.join(channels)}")
        joints.append((f"{side}_{part}".lstrip("_"), place if moves else ""))

    def scaled(offset, side=""):
        x, y, z = np.multiply(offset, [-1 if side == "right" else 1, 1, 1]) / unit_cm
        return f"{x:.6f} {-z:.6f} {y:.6f}" if z_up else f"{x:.6f} {y:.6f} {z:.6f}"

    def chain(links, side=""):
        for part, offset, _ in links:
            open_joint(part, offset, side)
        lines.extend(["End Site", "{", f"OFFSET {scaled(links[-1][2], side)}", "}", *"}" * len(links)])

    open_joint("root", (0, 91, 0))
    chain(LEG, "left")
    chain(LEG, "right")
    open_joint(*BACK[0][:2])
    chain(ARM, "left")
    chain(ARM, "right")
    chain(BACK[1:])
    lines += ["}", "}", "MOTION", f"Frames: {len(angles)}", f"Frame Time: {1 / fps:.6f}"]
    for frame in angles:
        values = (f"{place} {' '.join(map(str, frame.get(joint, (0, 0, 0))))}" for joint, place in joints)
        lines.append(" ".join(values).strip())
    return "\n".join(lines) + "\n"


def exercises(frames, seed=0):
    """Angles for someone who turns about, and bends their limbs and feet at random."""
    rng = np.random.default_rng(seed)

    def frame():
        angles = {"root": (0, 0, rng.uniform(0, 360))}
        for side, sign in (("left", 1), ("right", -1)):
            angles[f"{side}_hip"] = (0, rng.uniform(-50, 15), 0)
            angles[f"{side}_knee"] = (0, rng.uniform(0, 70), 0)
            angles[f"{side}_ankle"] = (0, rng.uniform(-15, 25), sign * rng.uniform(0, 25))
            angles[f"{side}_shoulder"] = (-sign * rng.uniform(20, 85), 0, 0)
            angles[f"{side}_elbow"] = (0, 0, -sign * rng.uniform(0, 100))
        return angles

    return [frame() for _ in range(frames)]
