"""One frame of causal smoothing for one track: state in, state out.

It is written in `Operations`, with no branch on data, so the same lines run on NumPy and are traced into machine
code. Its core is the One Euro filter (Casiez, Roussel and Vogel, 2012): steady when a joint is slow, quick when it
moves.
"""

import math
from typing import NamedTuple

import numpy as np

from graformer_deploy.motion.bones import height_of
from graformer_deploy.motion.swaps import leap_between, sides_can_swap, straight_margin, swap_evidence
from graformer_deploy.motion.vectors import clip
from graformer_deploy.pose.operations import Array, Operations
from graformer_deploy.pose.skeleton import Skeleton

FORGET_AFTER_S = 1.0
"""A track with no pose for longer begins afresh, so its state can be thrown away."""
BRIDGE_S = 0.25
"""For this long, a track with no pose keeps its last one."""

# All that there is to tune, beside `motion.swaps`. `python benchmarks/motion.py real` judges a change.
MIN_CUTOFF_HZ, BETA = 1.5, 6.0  # the defaults of `Settings`
SPEED_CUTOFF_HZ = 4.0  # of the speed that raises a joint's cutoff
DEPTH_SLOWNESS = 0.6  # the cutoff in depth, over that in the image
SPIKE_M = 0.06  # how much further a joint may move in a frame than its speed and acceleration explain
MAX_ACCELERATION_M_S2 = 100.0  # of a limb
CLEAN_ROUGHNESS = 0.75  # input whose steps change by less than this share of their length is let through
DISTANCE_CUTOFF_HZ = 1.6  # of the root's distance
DISTANCE_SPEED_CUTOFF_HZ = 0.1  # of its rate of change
WRONG_DISTANCE = 0.2  # a distance that two frames in a row dispute by more than this share is given up

_MIN_STEP_S = 1e-6
_MAX_M = 1e6  # larger numbers count as missing, so that nothing overflows
_TINY = 1e-12


class Settings(NamedTuple):
    """As `Smoother` takes them, each a number per person. A height of 0 or NaN leaves the size alone."""

    min_cutoff_hz: Array = MIN_CUTOFF_HZ
    beta: Array = BETA
    height_m: Array = math.nan


class JointState(NamedTuple):
    """A number per joint, in metres and seconds."""

    x: Array  # filtered
    y: Array
    z: Array
    velocity_x: Array
    velocity_y: Array
    given_x: Array  # the last input, with its sides as they came
    given_y: Array
    step_x: Array  # from the input before that to the last one
    step_y: Array


class BodyState(NamedTuple):
    """A number per person."""

    poses: Array  # how many the track has had
    height_m: Array  # their mean
    leap_m: Array  # see `motion.swaps`
    straight_margin: Array
    mean_step_m: Array
    mean_step_change_m: Array


class RootState(NamedTuple):
    """A number per person. The root is at (ray_x, ray_y, 1) times its distance, which is 0 until one is given."""

    ray_x: Array
    ray_y: Array
    distance_m: Array
    velocity_x: Array  # in metres a second
    velocity_y: Array
    velocity_z: Array
    given_distance_m: Array


class State(NamedTuple):
    """What is kept of a track. A new track's is all zeros."""

    joints: JointState
    body: BodyState
    root: RootState
    unseen_s: Array  # per person: the time since its last pose


class Smoothed(NamedTuple):
    """Poses and roots are x, y and z in the camera's axes, and NaN where the track has none."""

    state: State
    pose: tuple[Array, ...]
    root: tuple[Array, ...]


def new_state(count: int, joints: int) -> State:
    """For this many new tracks, on NumPy."""
    per_joint, per_person = np.zeros((count, joints), np.float32), np.zeros((count, 1), np.float32)
    return _filled(per_joint, per_person)


def step(
    state: State,
    pose: tuple[Array, ...],
    root: tuple[Array, ...],
    step_s: Array,
    settings: Settings,
    skeleton: Skeleton | None,
    xp: Operations,
) -> Smoothed:
    """Take in a track's next frame.

    Args:
        state: From the track's last step.
        pose: x, y and z per joint. Any NaN means that the track has no pose in this frame.
        root: x, y and z per person, or NaN.
        step_s: The time since the track's last step. Unless it is positive, the track begins afresh.
        settings: The filter's.
        skeleton: None treats the joints as loose points, which have no sides and no height.
        xp: The operations.
    """
    x, y, z = pose
    has_pose = xp.total(abs(x) + abs(y) + abs(z)) < _MAX_M
    pose = tuple(xp.where(has_pose, axis, 0.0) for axis in pose)
    unseen_s = state.unseen_s + step_s
    goes_on = (state.body.poses > 0) & (step_s > 0) & (unseen_s <= FORGET_AFTER_S)
    before = _choose(goes_on, state, _at_rest(pose, xp), xp)

    since_pose_s = xp.where(goes_on, xp.at_least(unseen_s, _MIN_STEP_S), 1.0)
    joints, body, swapped = _step_pose(before, pose, since_pose_s, settings, skeleton, xp)
    place = _step_root(before.root, root, swapped, since_pose_s, settings, xp)
    updated = State(joints, body, place, xp.where(has_pose | ~goes_on, 0.0, unseen_s))
    after = _choose(has_pose, updated, before._replace(unseen_s=updated.unseen_s), xp)

    is_shown = has_pose | (goes_on & (unseen_s <= BRIDGE_S))
    scale = xp.where(settings.height_m > 0, settings.height_m / (after.body.height_m + _TINY), 1.0)
    scale = xp.where(is_shown, scale, math.nan)
    distance_m = xp.where(after.root.distance_m > 0, after.root.distance_m * scale, math.nan)
    return Smoothed(
        state=after,
        pose=(after.joints.x * scale, after.joints.y * scale, after.joints.z * scale),
        root=(after.root.ray_x * distance_m, after.root.ray_y * distance_m, distance_m),
    )


def _at_rest(pose: tuple[Array, ...], xp: Operations) -> State:
    """The state of a track that has had no pose yet, and that this one will not move."""
    x, y, z = pose
    zeros = _filled(x * 0.0, xp.total(x) * 0.0)
    return zeros._replace(joints=zeros.joints._replace(x=x, y=y, z=z, given_x=x, given_y=y))


def _filled(per_joint: Array, per_person: Array) -> State:
    return State(
        joints=JointState(*[per_joint] * len(JointState._fields)),
        body=BodyState(*[per_person] * len(BodyState._fields)),
        root=RootState(*[per_person] * len(RootState._fields)),
        unseen_s=per_person,
    )


def _step_pose(
    before: State, pose: tuple[Array, ...], step_s: Array, settings: Settings, skeleton: Skeleton | None, xp: Operations
) -> tuple[JointState, BodyState, Array]:
    """The joints' and the body's next state, and whether the detector has left and right swapped."""
    last, body = before.joints, before.body
    given_x, given_y, z = pose
    x, y = given_x, given_y

    leap_m, margin = body.leap_m, body.straight_margin
    if skeleton is not None and sides_can_swap(skeleton):
        leap = leap_between((last.given_x, last.given_y), (x, y), skeleton, xp)
        leap_m = leap.shorter_m
        # A track's first pose is no evidence, nor has it lasted.
        margin = straight_margin(margin, swap_evidence(leap, body.leap_m, xp), step_s * xp.number(body.poses > 0), xp)
        x, y = (xp.where(margin < 0, xp.take(axis, skeleton.mirror), axis) for axis in (x, y))
        z = xp.where(margin < 0, last.z, z)  # the network gives a swapped person the wrong depth

    # A step that no limb's acceleration explains is a spike, and takes the joint little further than its speed does.
    step_x, step_y = given_x - last.given_x, given_y - last.given_y
    step_m, step_change_m = _length(step_x, step_y, xp), _length(step_x - last.step_x, step_y - last.step_y, xp)
    is_spike = (step_change_m > SPIKE_M + MAX_ACCELERATION_M_S2 * step_s * step_s) & (body.poses > 1)
    reach_m = SPIKE_M + step_s * _length(last.velocity_x, last.velocity_y, xp) + xp.where(is_spike, 0.0, step_m)
    move_x, move_y, move_z = (clip(move, reach_m, xp) for move in (x - last.x, y - last.y, z - last.z))

    # The speed in the image sets the cutoff, in depth too: what happens in depth alone is mostly noise.
    speed_gain = _gain(SPEED_CUTOFF_HZ, step_s)
    velocity_x = _towards(last.velocity_x, move_x / step_s, speed_gain)
    velocity_y = _towards(last.velocity_y, move_y / step_s, speed_gain)
    cutoff_hz = settings.min_cutoff_hz + settings.beta * _length(velocity_x, velocity_y, xp)

    # Where the input has no jitter, as from a detector that smooths, a filter would only add lag.
    mean_step_m = _towards(body.mean_step_m, xp.total(step_m), speed_gain)
    mean_step_change_m = _towards(body.mean_step_change_m, xp.total(step_change_m), speed_gain)
    roughness = xp.at_least((mean_step_change_m + _TINY) / (mean_step_m + _TINY) / CLEAN_ROUGHNESS, 0.1)
    cutoff_hz = cutoff_hz * (1 + 1 / (roughness * roughness * roughness * roughness))

    gain, depth_gain = _gain(cutoff_hz, step_s), _gain(DEPTH_SLOWNESS * cutoff_hz, step_s)
    filtered = last.x + gain * move_x, last.y + gain * move_y, last.z + depth_gain * move_z

    poses, height_m = body.poses + 1, body.height_m
    if skeleton is not None and skeleton.extends_body:
        height_m = _towards(height_m, height_of(filtered, skeleton, xp), 1 / poses)
    return (
        JointState(*filtered, velocity_x, velocity_y, given_x, given_y, step_x, step_y),
        BodyState(poses, height_m, leap_m, margin, mean_step_m, mean_step_change_m),
        margin < 0,
    )


def _step_root(
    last: RootState, root: tuple[Array, ...], swapped: Array, step_s: Array, settings: Settings, xp: Operations
) -> RootState:
    """A One Euro filter for the ray, and for the distance a slow alpha-beta filter, which keeps up with a walk."""
    x, y, distance_m = root
    is_given = (distance_m > 1 / _MAX_M) & (abs(x) + abs(y) + distance_m < _MAX_M)
    ray_x, ray_y = x / distance_m, y / distance_m

    speed_gain = _gain(SPEED_CUTOFF_HZ, step_s)
    velocity_x = _towards(last.velocity_x, (ray_x - last.ray_x) * last.distance_m / step_s, speed_gain)
    velocity_y = _towards(last.velocity_y, (ray_y - last.ray_y) * last.distance_m / step_s, speed_gain)
    ray_gain = _gain(settings.min_cutoff_hz + settings.beta * _length(velocity_x, velocity_y, xp), step_s)

    expected_m = last.distance_m + last.velocity_z * step_s
    tolerance_m = WRONG_DISTANCE * expected_m
    surprise_m = xp.where(swapped, 0.0, clip(distance_m - expected_m, tolerance_m, xp))
    gain = _gain(DISTANCE_CUTOFF_HZ, step_s)
    filtered = RootState(
        ray_x=_towards(last.ray_x, ray_x, ray_gain),
        ray_y=_towards(last.ray_y, ray_y, ray_gain),
        distance_m=expected_m + gain * surprise_m,
        velocity_x=velocity_x,
        velocity_y=velocity_y,
        velocity_z=last.velocity_z + _gain(DISTANCE_SPEED_CUTOFF_HZ, step_s) * gain * surprise_m / step_s,
        given_distance_m=distance_m,
    )

    too_near = (distance_m > expected_m + tolerance_m) & (last.given_distance_m > expected_m + tolerance_m)
    too_far = (distance_m < expected_m - tolerance_m) & (last.given_distance_m < expected_m - tolerance_m)
    begins = (last.distance_m <= 0) | ((too_near | too_far) & ~swapped)
    still = last.distance_m * 0.0
    fresh = RootState(ray_x, ray_y, distance_m, still, still, still, distance_m)
    return _choose(is_given, _choose(begins, fresh, filtered, xp), last, xp)


def _choose(mask: Array, chosen: Array, otherwise: Array, xp: Operations) -> Array:
    """`where`, for every number of a state."""
    if not isinstance(chosen, tuple):
        return xp.where(mask, chosen, otherwise)
    return type(chosen)(*(_choose(mask, a, b, xp) for a, b in zip(chosen, otherwise, strict=True)))


def _gain(cutoff_hz: Array, step_s: Array) -> Array:
    """The share of the way to its input that a first-order low-pass filter goes in one step."""
    return 1 - 1 / (1 + 2 * math.pi * cutoff_hz * step_s)


def _towards(value: Array, target: Array, share: Array) -> Array:
    return value + share * (target - value)


def _length(x: Array, y: Array, xp: Operations) -> Array:
    return xp.sqrt(x * x + y * y)
