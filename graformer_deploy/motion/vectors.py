"""Vectors whose coordinates are along the first axis."""

import numpy as np

from graformer_deploy.pose.operations import Array, Operations

_TINY = 1e-12


def norm(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(dot(vectors, vectors))


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (norm(vectors) + _TINY)


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("c...,c...->...", a, b)


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.cross(a, b, axis=0)


def axes_from(first: np.ndarray, near_second: np.ndarray) -> np.ndarray:
    """Three right-handed unit vectors (3, 3, N): along `first`, towards `near_second`, and their cross product."""
    first = unit(first)
    third = unit(cross(first, near_second))
    return np.stack([first, cross(third, first), third])


def in_axes(axes: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The coordinates (3, N) of vectors along each of the axes (3, 3, N)."""
    return np.einsum("acn,cn->an", axes, vectors)


def angle_between(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """In radians, from 0 to pi."""
    return np.arctan2(norm(cross(a, b)), dot(a, b))


def turned(vectors: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Vectors under the least rotation from one unit vector to another: a mirror across it, and across the middle."""
    for normal in (start, unit(start + end)):
        vectors = vectors - 2 * dot(vectors, normal) * normal
    return vectors


def ramp(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """0 up to `low`, rising to 1 at `high`."""
    return ((values - low) / (high - low)).clip(0, 1)


def clip(values: Array, limit: Array, xp: Operations) -> Array:
    """The values, kept within `limit` of zero, in the operations that can be traced."""
    return xp.where(values > limit, limit, xp.where(values < 0 - limit, 0 - limit, values))
