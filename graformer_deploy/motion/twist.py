"""A bone's twist about itself, which no joint's place shows, as an angle in radians for each frame."""

import numpy as np

from graformer_deploy.motion.vectors import angle_between, ramp

MAX_TWIST_DEG_S = 450

_UP, _FORWARD = np.eye(3)[1:]
_CLEAR_BEND = np.radians([10, 30])  # a straighter limb does not show which way its hinge faces
_POSSIBLE_TWIST = np.radians([130, 180])  # from the middle of its range; further, the limb is only overextended
_ARMS_MIDDLE = np.radians(45)  # outwards, from a T with the palms down


def hinge_twist(hinge: str, along: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """The twist of a thigh or an upper arm that makes its `knee` or `elbow` a hinge, as far as the bend shows.

    Args:
        hinge: Which of the two.
        along: The bone's direction at rest.
        lower: The shin or the forearm (3, N), in the axes of the untwisted bone.
    """
    bends_towards = _FORWARD if hinge == "elbow" else -_FORWARD
    sideways = np.cross(along, bends_towards)
    middle = _ARMS_MIDDLE * (sideways @ _UP)
    from_middle = _wrapped(np.arctan2(sideways @ lower, bends_towards @ lower) - middle)
    is_bent = ramp(angle_between(along[:, None], lower), *_CLEAR_BEND)
    return (middle + from_middle) * is_bent * (1 - ramp(abs(from_middle), *_POSSIBLE_TWIST))


def within_speed(wanted: np.ndarray, along: np.ndarray, swings: np.ndarray, fps: float) -> np.ndarray:
    """The twist nearest to the wanted one with which the bone spins no faster than a person's can.

    Swings (N, 3, 3) spin a bone too, and without limit where it points away from its direction at rest.
    """
    steps = swings[:-1].swapaxes(1, 2) @ swings[1:]
    # Each step's quaternion, times four times its real part.
    real = 1 + np.trace(steps, axis1=1, axis2=2)
    imaginary = (steps - steps.swapaxes(1, 2))[:, [2, 0, 1], [1, 2, 0]]
    by_swings = np.append(0, np.cumsum(2 * np.arctan2(imaginary @ along, real)))

    spin = np.unwrap(by_swings + wanted)
    allowed = np.radians(MAX_TWIST_DEG_S) / fps * np.arange(len(spin))
    return (_below(spin, allowed) - _below(-spin, allowed)) / 2 - by_swings


def twist_about(along: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Rotations (N, 3, 3) about a unit vector, by Rodrigues's formula."""
    skew = np.cross(np.eye(3), along)
    return np.eye(3) + np.multiply.outer(np.sin(angles), skew) + np.multiply.outer(1 - np.cos(angles), skew @ skew)


def _below(curve: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The highest curve under this one that changes no faster than `allowed` rises."""
    forwards = np.minimum.accumulate(curve - allowed) + allowed
    backwards = np.minimum.accumulate((curve + allowed)[::-1])[::-1] - allowed
    return np.minimum(forwards, backwards)


def _wrapped(angles: np.ndarray) -> np.ndarray:
    return (angles + np.pi) % (2 * np.pi) - np.pi
