"""Putting upright bodies on the ground: the floor, their travel over it, and their feet's contact with it."""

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

_BODY_SPEED_WINDOW_S = 0.1
_FLYING_M = 0.04  # a body whose lowest point is further above a floor that follows it
_ON_FOOT_M = 0.6  # the centre of mass of someone who may be walking is this far above their lower ankle

_FLOOR_MOVES = "The floor moves past the camera, which follows someone or films a treadmill, so their travel is "
_FROM_STEPS = _FLOOR_MOVES + "taken from their steps. --travel camera keeps it as the camera sees it."
_TRAVEL_MISSING = _FLOOR_MOVES + "missing. --travel feet takes it from their steps."
_FEET_GLIDE = (
    "Someone's feet glide over the floor, so their travel is as the camera sees it, and unknown if the camera "
    "moves. If they do take steps, --travel feet takes it from those."
)


class Bodies(NamedTuple):
    """In upright axes, sorted by track and time."""

    poses: np.ndarray  # (3, J, N)
    roots: np.ndarray  # (3, N)
    camera_places: np.ndarray  # (3, N)
    shows_a_foot: np.ndarray  # (N,), whether the detector saw either ankle
    tracks: np.ndarray  # (N,)
    runs: Runs


class GroundOptions(NamedTuple):
    camera_is_fixed: bool  # then each track has one floor
    travel: str | None  # "camera" or "feet"; None to choose for each run
    plants_feet: bool


class Grounded(NamedTuple):
    poses: np.ndarray  # (3, J, N)
    roots: np.ndarray  # (3, N)
    contact: np.ndarray  # (2, N)
    notes: list[str]  # on travel that is in doubt


def put_on_ground(bodies: Bodies, skeleton: Skeleton, options: GroundOptions) -> Grounded:
    poses, roots, camera_places, shows_a_foot, tracks, runs = bodies
    ankles = poses[:, ankles_of(skeleton)] + roots[:, None]
    feet = Feet.of(ankles, unit(ankles - camera_places[:, None]), runs)
    body_m_s = rate_of_change(roots, runs, _BODY_SPEED_WINDOW_S)
    has_feet = runs.mean(shows_a_foot) > 0.5  # otherwise they are only the network's guess

    soles, centre_m = sole_heights(poses, skeleton) + roots[2], centre_of_mass(poses, skeleton)[2] + roots[2]
    floor = fixed_floor(soles, tracks) if options.camera_is_fixed else following_floor(soles, centre_m, runs)
    roots = np.vstack([roots[:2], roots[2] - floor])
    foot_heights_m = ankles[2] - ankle_height_m(poses, skeleton) - floor
    may_stand = has_feet & (foot_heights_m - (soles - floor) < MAX_HEIGHT_M)
    if not options.camera_is_fixed:
        may_stand &= soles - floor < _FLYING_M

    is_on_foot = has_feet & (centre_m - ankles[2].min(axis=0) > _ON_FOOT_M)
    floor_m_s, notes = _moving_floor(feet, body_m_s, is_on_foot, runs, options)
    walked = -np.cumsum(floor_m_s[:2] * runs.steps_s, axis=1)
    walked -= walked[:, np.searchsorted(tracks, tracks)]
    feet.places[:2] += walked[:, None]
    feet = feet._replace(velocities=feet.velocities - floor_m_s[:, None])
    contact = find_contact(feet, body_m_s - floor_m_s, may_stand, runs)

    if options.plants_feet or options.travel == "feet":
        roots[:2] += walked
    if options.plants_feet:
        poses, roots = plant_feet(poses, roots, contact, foot_heights_m.min(axis=0), runs, skeleton)
    return Grounded(poses, roots, contact, notes)


def _moving_floor(
    feet: Feet, body_m_s: np.ndarray, is_on_foot: np.ndarray, runs: Runs, options: GroundOptions
) -> tuple[np.ndarray, list[str]]:
    """The floor's velocity (3, N) past the camera, 0 where it is taken to be still; and notes."""
    if options.travel == "camera" or (options.travel is None and options.camera_is_fixed):
        return np.zeros_like(body_m_s), []
    floor_m_s = floor_velocity(feet, runs) * is_on_foot  # feet in the air, as in a handstand, say nothing of it
    if options.travel == "feet":
        return floor_m_s, []
    slides, follows = slides_and_follows(floor_m_s, body_m_s, runs)
    notes = []
    if follows.any():
        notes.append(_FROM_STEPS if options.plants_feet else _TRAVEL_MISSING)
    if (slides & ~follows).any():
        notes.append(_FEET_GLIDE)
    return floor_m_s * follows, notes
