"""A stick figure whose joints and angles are known, for the tests of motion. Its joints are in body16's order."""

import numpy as np

from graformer_deploy.pose.frames import Frames
from graformer_deploy.pose.people import People

NAMES = [
    *["pelvis", "right_hip", "right_knee", "right_ankle", "left_hip", "left_knee", "left_ankle", "spine", "thorax"],
    *["head", "left_shoulder", "left_elbow", "left_wrist", "right_shoulder", "right_elbow", "right_wrist"],
]
PARENTS = [0, 0, 1, 2, 0, 4, 5, 0, 7, 8, 8, 10, 11, 8, 13, 14]
TWINS = [0, 4, 5, 6, 1, 2, 3, 7, 8, 9, 13, 14, 15, 10, 11, 12]
LEFT, BACK, UP = np.eye(3)  # the figure faces a camera that looks along +y


def rotation(axis, degrees):
    """Right-handed, by Rodrigues's formula."""
    skew, angle = np.cross(np.eye(3), np.divide(axis, np.linalg.norm(axis))), np.radians(degrees)
    return np.eye(3) + np.sin(angle) * skew + (1 - np.cos(angle)) * skew @ skew


def figure(hips=(0, 0), knees=(0, 0), shoulders=(0, 0), elbows=(0, 0), spread=0, lean=0, twist=0):
    """A pose in the world, z up, with its pelvis at the origin. Pairs are (left, right) flexions in degrees.

    `spread` abducts all four limbs, `lean` tips the trunk forwards, and `twist` turns the shoulders to the left.
    """
    trunk = rotation(LEFT, lean)
    chest = trunk @ rotation(UP, twist)
    at = {"pelvis": np.zeros(3), "spine": trunk @ UP * 0.25, "thorax": trunk @ UP * 0.5, "head": trunk @ UP * 0.7}
    for n, (side, sign) in enumerate([("left", 1), ("right", -1)]):
        thigh = rotation(BACK, -sign * spread) @ rotation(LEFT, -hips[n])
        at[f"{side}_hip"] = sign * 0.1 * LEFT
        at[f"{side}_knee"] = at[f"{side}_hip"] - 0.42 * thigh @ UP
        at[f"{side}_ankle"] = at[f"{side}_knee"] - 0.42 * thigh @ rotation(LEFT, knees[n]) @ UP
        arm = chest @ rotation(BACK, -sign * spread) @ rotation(LEFT, -shoulders[n])
        at[f"{side}_shoulder"] = at["thorax"] + sign * 0.18 * chest @ LEFT
        at[f"{side}_elbow"] = at[f"{side}_shoulder"] - 0.28 * arm @ UP
        at[f"{side}_wrist"] = at[f"{side}_elbow"] - 0.25 * arm @ rotation(LEFT, -elbows[n]) @ UP
    return np.array([at[name] for name in NAMES])


def on_the_floor(poses):
    """World poses moved so that the point between the ankles is 7 cm above the origin."""
    return poses - poses[..., [3, 6], :].mean(axis=-2, keepdims=True) + [0, 0, 0.07]


def squats(frames, fps=30, period_s=2.0):
    """Down to 100 degrees at the knees and up again, with the feet planted."""
    bends = 50 - 50 * np.cos(2 * np.pi * np.arange(frames) / fps / period_s)
    poses = [figure((0.6 * b, 0.6 * b), (b, b), (b, b), (20, 20), spread=8, lean=4 + 0.4 * b) for b in bends]
    return on_the_floor(np.array(poses))


def running(frames, fps=30):
    """On the spot, at three steps a second."""
    swings = np.sin(2 * np.pi * 1.5 * np.arange(frames) / fps)
    poses = [figure((40 * s, -40 * s), (30 - 20 * s, 30 + 20 * s), (-40 * s, 40 * s), (80, 80)) for s in swings]
    return np.array(poses) + [0, 0, 0.9]


def walking(frames, fps=30, speed_m_s=1.0):
    """Towards +x at two steps a second. Gives the poses, and whether the right and the left foot are planted."""
    time_s = np.arange(frames) / fps
    poses = np.array([figure(spread=5, lean=4)] * frames) @ rotation(UP, 90).T
    poses += np.outer(speed_m_s * time_s, [1, 0, 0])[:, None] + [0, 0, 0.84]
    planted = []
    for hip, lag in ((1, 0), (4, 0.5)):
        strides, phase = np.divmod(time_s + lag, 1)
        swung = ((phase - 0.6) / 0.4).clip(0, 1)  # a foot stands for 60% of a stride
        ahead = speed_m_s * (strides - lag + 0.3 + (1 - np.cos(np.pi * swung)) / 2)
        ankle = np.column_stack([ahead, poses[:, hip, 1], 0.067 + 0.12 * np.sin(np.pi * swung)])
        leg = ankle - poses[:, hip]
        span = np.linalg.norm(leg, axis=1, keepdims=True)
        poses[:, hip + 1] = ankle - leg / 2 + np.cross(leg / span, [0, 1, 0]) * np.sqrt(0.42**2 - span**2 / 4)
        poses[:, hip + 2] = ankle
        planted.append(swung == 0)
    return poses, np.transpose(planted)


def with_feet(poses, toes_up=0, heading=0):
    """In body20's order. The feet point `heading` degrees to the left of -y, pitched by `toes_up` for each pose."""
    turns = np.array([rotation(UP, heading) @ rotation(LEFT, -each) for each in np.broadcast_to(toes_up, len(poses))])
    heel, toe = turns @ [0, 0.05, -0.07], turns @ [0, -0.16, -0.07]
    return np.concatenate([poses, poses[:, [3, 3, 6, 6]] + np.stack([heel, toe, heel, toe], axis=1)], axis=1)


def widest_slide_m(places, planted):
    """The furthest that a point (N, 3) gets from itself within one unbroken stretch in which it is planted."""
    rows = np.flatnonzero(planted)
    stances = np.split(places[rows], np.flatnonzero(np.diff(rows) > 1) + 1)
    return max(np.linalg.norm(stance[:, None] - stance, axis=-1).max(initial=0) for stance in stances)


def extrinsics(tilt=0, roll=0, heading=0, distance_m=4):
    """[R|t] of a camera that looks down by `tilt` at the point 1 m above the origin."""
    turn = rotation([0, 0, 1], roll) @ rotation([1, 0, 0], 90 + tilt) @ rotation(UP, heading)
    return np.column_stack([turn, [0, 0, distance_m] - turn @ UP])


def seen_from(world, **camera):
    """Poses and roots in the axes of that camera."""
    matrix = extrinsics(**camera)
    joints = world @ matrix[:, :3].T + matrix[:, 3]
    return joints - joints[..., :1, :], joints[..., 0, :]


def pixels_of(world, **camera):
    poses, roots = seen_from(world, **camera)
    joints = poses + roots[..., None, :]
    return 1000 * joints[..., :2] / joints[..., 2:] + 500


def noisy(poses, seed=0):
    """With a lifted pose's noise: three times as much in depth."""
    noise = np.random.default_rng(seed).normal(0, [0.01, 0.01, 0.03], poses.shape)
    noise[..., 0, :] = 0
    return poses + noise


def people_in(frames, timeline=None, **fields):
    """`People` from a list, for each frame, of each person's pixels."""
    index = np.repeat(np.arange(len(frames)), [len(frame) for frame in frames])
    points = np.array([person for frame in frames for person in frame], np.float32)
    return People("test", points, "body16", frames=timeline or Frames.counted(len(frames)), frame_index=index, **fields)


def bone_lengths(poses):
    return np.linalg.norm(poses - poses[..., PARENTS, :], axis=-1)[..., 1:]


def error_m(poses, truth):
    return np.linalg.norm(poses - truth, axis=-1).mean()


def degrees_between(a, b):
    cosine = np.sum(a * b, axis=-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
    return np.degrees(np.arccos(np.clip(cosine, -1, 1)))
