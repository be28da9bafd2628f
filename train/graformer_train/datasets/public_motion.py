"""The motion capture that the built-in bodies are trained on. docs/models.md gives its layout."""

from pathlib import Path

import numpy as np
import torch

from graformer_deploy.formats.arrays import read_arrays
from graformer_deploy.pose.names import places_by_name
from graformer_deploy.pose.people import People
from graformer_deploy.pose.skeleton import BODY16
from graformer_deploy.pose.synthetic.bodies import heel_of

# Each file with toes, and how many frames go to one that is kept: about 15 a second, and fewer of ten exercises.
_WITH_TOES = {"mocap/cmu.npz": 2, "mocap/accad.npz": 2, "mocap/uiprmd.npz": 6}
_NAME = "the public motion capture"
_WITHOUT_FEET = "body_train.npz"
_TEST_EVERY = 100  # clips
_MAX_POSES = 10**7
_LENDERS = 30_000
_SIDES = ("right", "left")


def read(folder: Path, split: str, with_feet: bool) -> People:
    """Bodies as `body16`, or `with_feet` as `body20`. Every hundredth clip of each file is the test."""
    toe_names = tuple(f"{side}_toe" for side in _SIDES)
    footed = np.concatenate(
        [_joints(folder / name, BODY16.joint_names + toe_names, split)[::step] for name, step in _WITH_TOES.items()]
    )
    footless = _joints(folder / _WITHOUT_FEET, BODY16.joint_names, split)
    bodies = np.concatenate([footed[:, : BODY16.joints], footless])
    if not with_feet:
        return People(_NAME, positions_m=bodies)
    toes = np.concatenate([footed[:, BODY16.joints :], borrow_toes(footless, footed)])
    feet = []
    for toe, side in zip(toes.swapaxes(0, 1), _SIDES, strict=True):
        knee, ankle = (bodies[:, BODY16.joint_names.index(f"{side}_{part}")] for part in ("knee", "ankle"))
        feet += [heel_of(knee, ankle, toe), toe]
    positions_m = np.concatenate([bodies, np.stack(feet, axis=1)], axis=1, dtype=np.float32)
    return People(_NAME, positions_m=positions_m)


def borrow_toes(bodies: np.ndarray, lenders: np.ndarray) -> np.ndarray:
    """The right and left toe (N, 2, 3) of bodies (N, 16, 3), each from the lender whose legs are most like theirs.

    `lenders` (M, 18, 3) have those toes after their body16 joints. All are in world metres, with z up.
    """
    lenders = lenders[:: max(1, len(lenders) // _LENDERS)]
    ankles = [BODY16.joint_names.index(f"{side}_ankle") for side in _SIDES]
    lent_feet = (lenders[:, BODY16.joints :] - lenders[:, ankles]) @ _heading_axes(lenders).swapaxes(1, 2)
    feet = []
    for foot, side in enumerate(_SIDES):
        candidates = _stance(lenders, side)
        nearest = [torch.cdist(some, candidates).argmin(dim=1) for some in _stance(bodies, side).split(256)]
        feet.append(lent_feet[torch.cat(nearest).numpy(), foot])
    return bodies[:, ankles] + np.stack(feet, axis=1) @ _heading_axes(bodies)


def _stance(bodies: np.ndarray, side: str) -> torch.Tensor:
    """What decides how a foot is held: the way of its thigh and shin, and how far it is from the other foot."""
    hip, knee, ankle = (BODY16.joint_names.index(f"{side}_{part}") for part in ("hip", "knee", "ankle"))
    bones = bodies[:, [knee, ankle, ankle]] - bodies[:, [hip, knee, BODY16.mirror[ankle]]]
    weights = np.array([1.0, 2.0, 0.7], np.float32)[:, None]
    return torch.from_numpy(weights * bones @ _heading_axes(bodies).swapaxes(1, 2)).flatten(1).float()


def _heading_axes(bodies: np.ndarray) -> np.ndarray:
    """(N, 3, 3) whose rows are level and to the hips' left, level and behind them, and up."""
    across = bodies[:, BODY16.joint_names.index("left_hip")] - bodies[:, BODY16.joint_names.index("right_hip")]
    heading = np.arctan2(across[:, 1], across[:, 0])
    cos, sin, zero = np.cos(heading), np.sin(heading), np.zeros_like(heading)
    return np.stack([cos, sin, zero, -sin, cos, zero, zero, zero, zero + 1], axis=1).reshape(-1, 3, 3)


def _joints(file: Path, names: tuple[str, ...], split: str) -> np.ndarray:
    arrays = read_arrays(file, _MAX_POSES)
    positions_m = arrays["positions_m"] if "positions_m" in arrays else arrays["positions_mm"] / np.float32(1000)
    places = places_by_name(arrays["joint_names"].tolist())
    in_split = (arrays["clip"] % _TEST_EVERY == 0) == (split == "test")
    return positions_m[in_split][:, [places[name] for name in names]]
