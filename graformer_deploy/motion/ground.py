"""Putting upright bodies on the ground: the floor, their travel over it, and their feet's contact with it."""

import logging
from typing import NamedTuple

import numpy as np

from graformer_deploy.motion.bones import centre_of_mass
from graformer_deploy.motion.contact import MAX_HEIGHT_M, Feet, find_contact, floor_velocity, slides_and_follows
from graformer_deploy.motion.feet import ankles_of
from graformer_deploy.motion.floor import ankle_height_m, fixed_floor, following_floor, sole_heights
from graformer_deploy.motion.planting import plant_feet
from graformer_deploy.motion.runs import Runs
from graformer_deploy.motion.vectors import unit
from graformer_deploy.motion.windows import rate_of_change
from graformer_deploy.pose.skeleton import Skeleton

_log = logging.getLogger(__name__)
_BODY_SPEED_WINDOW_S = 0.1
_FLYING_M = 0.04  # a body whose lowest point is further above a floor that follows it


class Ground(NamedTuple):
    """What is known of the scene, and what is asked."""

    camera_is_fixed: bool  # then each track has one floor
    travel: str | None  # "camera" or "feet"; None to choose for each run
    plants_feet: bool


class Grounded(NamedTuple):
    poses: np.ndarray  # (3, J, N)
    roots: np.ndarray  # (3, N)
    contact: np.ndarray  # (2, N)


def put_on_ground(
    poses: np.ndarray,
    roots: np.ndarray,
    camera_places: np.ndarray,
    tracks: np.ndarray,
    runs: Runs,
    skeleton: Skeleton,
    ground: Ground,
) -> Grounded:
    """From upright poses (3, J, N), their roots and the camera's place (3, N), sorted by track and time."""
    places = poses[:, ankles_of(skeleton)] + roots[:, None]
    feet = Feet.of(places, unit(places - camera_places[:, None]), runs)
    body_m_s = rate_of_change(roots, runs, _BODY_SPEED_WINDOW_S)

    soles = sole_heights(poses, skeleton) + roots[2]
    if ground.camera_is_fixed:
        floor = fixed_floor(soles, tracks)
    else:
        floor = following_floor(soles, centre_of_mass(poses, skeleton)[2] + roots[2], runs)
    foot_heights_m = places[2] - ankle_height_m(poses, skeleton) - floor
    may_stand = foot_heights_m - (soles - floor) < MAX_HEIGHT_M
    if not ground.camera_is_fixed:
        may_stand &= soles - floor < _FLYING_M

    roots = np.vstack([roots[:2], roots[2] - floor])
    floor_m_s, takes_travel = _moving_floor(feet, body_m_s, runs, ground)
    feet = feet._replace(velocities=feet.velocities - floor_m_s[:, None])
    walked = -np.cumsum(floor_m_s[:2] * runs.steps_s, axis=1)
    walked -= walked[:, np.searchsorted(tracks, tracks)]
    feet.places[:2] += walked[:, None]
    contact = find_contact(feet, body_m_s - floor_m_s, may_stand, runs)
    if takes_travel:
        roots[:2] += walked
    if ground.plants_feet:
        poses, roots = plant_feet(poses, roots, contact, foot_heights_m.min(axis=0), runs, skeleton)
    return Grounded(poses, roots, contact)


def _moving_floor(feet: Feet, body_m_s: np.ndarray, runs: Runs, ground: Ground) -> tuple[np.ndarray, bool]:
    """The floor's velocity (3, N) past the camera, 0 where it is taken to be still; and whether to travel by it."""
    if ground.travel == "camera" or (ground.travel is None and ground.camera_is_fixed):
        return np.zeros_like(body_m_s), False
    floor_m_s = floor_velocity(feet, runs)
    if ground.travel == "feet":
        return floor_m_s, True
    slides, follows = slides_and_follows(floor_m_s, body_m_s, runs)
    if follows.any() and ground.plants_feet:
        _log.warning(
            "The floor moves past the camera, which follows someone or films a treadmill, so their travel is taken "
            "from their steps. --travel camera keeps it as the camera sees it."
        )
    elif follows.any():
        _log.warning(
            "The floor moves past the camera, which follows someone or films a treadmill, so their travel is missing. "
            "--travel feet takes it from their steps."
        )
    if (slides & ~follows).any():
        _log.warning(
            "Someone's feet glide over the floor, so their travel is as the camera sees it, and unknown if the camera "
            "moves. If they do take steps, --travel feet takes it from those."
        )
    return floor_m_s * follows, ground.plants_feet
