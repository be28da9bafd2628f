"""What a 2D detector and the edge of the frame do to people. Each fault works on real people as on generated ones."""

from dataclasses import replace

import numpy as np

from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.layouts import LAYOUTS
from graformer_deploy.pose.people import People

_FACE = ("nose", "eye", "ear")
_LEGS = ("knee", "ankle", "heel", "foot", "foot_index", "toe")
_FINGER_ENDS = [[f"{finger}_{n}" for n in (2, 3, 4)] for finger in ("thumb", "index", "middle", "ring", "little")]
_LIMB_ENDS = [
    ["left_elbow", "left_wrist"],
    ["right_elbow", "right_wrist"],
    ["left_knee", "left_ankle"],
    ["right_knee", "right_ankle"],
]


def as_coco(bodies: People, frontend: Frontend, rng: np.random.Generator) -> People:
    """Generated bodies as COCO's 17 points, from which `lift` has to make a pelvis, a spine and a thorax."""
    pixels, joint_names = _pixels(bodies), frontend.skeleton.joint_names
    names = LAYOUTS["coco17"]
    on_face = np.array([name.endswith(_FACE) for name in names])
    sources = [joint_names.index("head" if name.endswith(_FACE) else name) for name in names]
    glance = rng.normal(0, 0.08, (len(pixels), 1, 2)) * _size_px(bodies, frontend)
    return replace(bodies, keypoints_px=pixels[:, sources] + glance * on_face[:, None], layout="coco17")


def jittery(people: People, frontend: Frontend, rng: np.random.Generator) -> People:
    """The slight noise of a good detector."""
    return _with_noise(people, frontend, rng, 0.0, 0.03)


def noisy(people: People, frontend: Frontend, rng: np.random.Generator) -> People:
    """The noise of a poor detector, or of a small person: 3 to 8 px on a body 5 m from Human3.6M's cameras."""
    return _with_noise(people, frontend, rng, 0.03, 0.08)


def partly_hidden(people: People, frontend: Frontend, rng: np.random.Generator) -> People:
    """Points missing anywhere, and in half the people the far part of a limb, or a finger."""
    names = _point_names(people, frontend)
    hidden = rng.random((len(people), len(names))) < rng.uniform(0.03, 0.25, (len(people), 1))
    limbs = _FINGER_ENDS if frontend.skeleton.is_hand else _LIMB_ENDS
    limb_points = np.array([_among(names, *limb) for limb in limbs])
    hidden |= limb_points[rng.integers(len(limbs), size=len(people))] & _chance(0.5, people, rng)
    return _without(people, hidden)


def cut_off(people: People, frontend: Frontend, rng: np.random.Generator) -> People:
    """Joints beyond a straight edge on any side: from one, to as many as the model can do without."""
    joints, found = _joints(people, frontend)
    outward = rng.normal(size=(len(people), 2, 1))
    joints_out = np.sort(np.where(found, (joints @ outward)[..., 0], -np.inf), axis=1)
    dispensable = int((1 - frontend.normalisation.min_joint_share) * frontend.skeleton.joints)
    lost = rng.integers(1, max(dispensable, 1), len(people), endpoint=True)
    edge = joints_out[np.arange(len(people)), -lost]
    return _without(people, (_pixels(people) @ outward)[..., 0] >= edge[:, None])


def waist_up(people: People, frontend: Frontend, rng: np.random.Generator) -> People:
    """No legs, in half the people no hips either, and now and then no wrist."""
    names = _point_names(people, frontend)
    hidden = _among(names, *_LEGS) | _among(names, "hip", "pelvis") & _chance(0.5, people, rng)
    hidden |= _among(names, "wrist") & _chance(0.2, people, rng, len(names))
    return _without(people, hidden)


def head_and_shoulders(people: People, frontend: Frontend, rng: np.random.Generator) -> People:
    """As at a desk: nothing below the chest, and each elbow and wrist in half the people."""
    names = _point_names(people, frontend)
    hidden = _among(names, *_LEGS, "hip", "pelvis", "spine")
    arms_out_of_frame = _among(names, "elbow", "wrist") & _chance(0.5, people, rng, len(names))
    return _without(people, hidden | arms_out_of_frame)


def _with_noise(people: People, frontend: Frontend, rng: np.random.Generator, least: float, most: float) -> People:
    """Each person's deviation is between these shares of their size. One point in a hundred strays further."""
    pixels = _pixels(people)
    deviation = rng.uniform(least, most, (len(people), 1, 1)) * _size_px(people, frontend)
    strays = np.where(rng.random((*pixels.shape[:2], 1)) < 0.01, 4, 1)
    moved = pixels + rng.normal(size=pixels.shape) * deviation * strays
    return replace(people, keypoints_px=np.where(pixels > 0, moved, pixels))  # 0 and -1 mark missing points


def _without(people: People, hidden: np.ndarray) -> People:
    return replace(people, keypoints_px=np.where(hidden[..., None], np.nan, _pixels(people)))


def _chance(probability: float, people: People, rng: np.random.Generator, draws: int = 1) -> np.ndarray:
    """A mask (N, draws) that is true with this probability."""
    return rng.random((len(people), draws)) < probability


def _among(names: tuple[str, ...], *endings: str) -> np.ndarray:
    """Which of the names end in one of these ways."""
    return np.array([name.endswith(endings) for name in names])


def _point_names(people: People, frontend: Frontend) -> tuple[str, ...]:
    return LAYOUTS.get(people.layout or "", frontend.skeleton.joint_names)


def _pixels(people: People) -> np.ndarray:
    assert people.keypoints_px is not None
    return people.keypoints_px


def _joints(people: People, frontend: Frontend) -> tuple[np.ndarray, np.ndarray]:
    return frontend.joints(_pixels(people), people.layout, people.scores, people.side)


def _size_px(people: People, frontend: Frontend) -> np.ndarray:
    """The root mean square distance (N, 1, 1) of each person's joints from their centre."""
    joints, found = _joints(people, frontend)
    share = (found / np.maximum(found.sum(axis=1, keepdims=True), 1))[:, None]
    variance = share @ np.square(joints - share @ joints)
    return np.sqrt(variance.sum(axis=2, keepdims=True))
