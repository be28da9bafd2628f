"""Batches of rotation matrices."""

import numpy as np

X, Y, Z = range(3)


def turn(axis: int, degrees: np.ndarray) -> np.ndarray:
    """Right-handed rotations (N, 3, 3) about one axis."""
    a, b = (axis + 1) % 3, (axis + 2) % 3
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    matrices = np.zeros((len(degrees), 3, 3))
    matrices[:, axis, axis] = 1
    matrices[:, a, a], matrices[:, a, b], matrices[:, b, a], matrices[:, b, b] = cos, -sin, sin, cos
    return matrices


def any_rotation(count: int, rng: np.random.Generator) -> np.ndarray:
    """Rotations drawn evenly from all that there are."""
    tilt = np.degrees(np.arccos(rng.uniform(-1, 1, count)))
    return turn(Z, rng.uniform(0, 360, count)) @ turn(Y, tilt) @ turn(Z, rng.uniform(0, 360, count))
