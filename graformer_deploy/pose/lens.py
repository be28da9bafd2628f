"""OpenCV's lens model, in both directions. Points are on the plane z = 1."""

from typing import NamedTuple

import numpy as np

from graformer_deploy.pose.operations import Array, Operations

_NEWTON_STEPS = 7
_MIN_SLOPE = 0.02  # of the lens's Jacobian determinant: where it is flatter, the model is about to turn back
_MAX_MISS = 1e-4  # a tenth of a pixel at a focal length of 1,000


class Lens(NamedTuple):
    """A camera's numbers, each per person. With `fx` at 0 there is no camera."""

    fx: Array
    fy: Array
    cx: Array
    cy: Array
    k1: Array
    k2: Array
    p1: Array
    p2: Array
    k3: Array
    k4: Array = 0.0
    k5: Array = 0.0
    k6: Array = 0.0

    @classmethod
    def of_rows(cls, rows: np.ndarray) -> "Lens":
        """From the numbers in the order above, once or with a row for each person."""
        return cls(*np.atleast_2d(rows).T[..., None])

    @property
    def distorts(self) -> Array:
        return ~(sum(abs(coefficient) for coefficient in self[4:]) == 0)


def distort(x: Array, y: Array, lens: Lens) -> tuple[Array, Array]:
    """Where the lens shows the rays (x, y, 1)."""
    return _Bend.at(x, y, lens)[:2]


def undistort(seen_x: Array, seen_y: Array, lens: Lens, xp: Operations) -> tuple[Array, Array, Array]:
    """The rays that the lens shows at these points, and a mask of the points that have one.

    This is Newton's method. OpenCV's own fixed-point iteration stalls towards the edges of a wide lens.
    """
    x, y = seen_x, seen_y
    for _ in range(_NEWTON_STEPS):
        bend = _Bend.at(x, y, lens)
        miss_x, miss_y = bend.x - seen_x, bend.y - seen_y
        slope = bend.xx * bend.yy - bend.xy * bend.xy
        step = 1 / xp.at_least(slope, _MIN_SLOPE)
        x = x - (bend.yy * miss_x - bend.xy * miss_y) * step
        y = y - (bend.xx * miss_y - bend.xy * miss_x) * step
    # The last miss was measured before the last step, which made it smaller still.
    return x, y, (abs(miss_x) + abs(miss_y) < _MAX_MISS) & (slope > 0) & (bend.xx > 0)


class _Bend(NamedTuple):
    """Where a ray is seen, and the derivatives of that place by the ray. Their matrix is symmetric."""

    x: Array
    y: Array
    xx: Array
    xy: Array
    yy: Array

    @classmethod
    def at(cls, x: Array, y: Array, lens: Lens) -> "_Bend":
        r2 = x * x + y * y
        above, above_slope = _cubic(r2, lens.k1, lens.k2, lens.k3)
        below, below_slope = _cubic(r2, lens.k4, lens.k5, lens.k6)
        radial = above / below
        radial_slope = 2 * (above_slope - radial * below_slope) / below
        # OpenCV's formula, with the terms that are multiples of (x, y) gathered into one factor.
        factor = radial + 2 * (lens.p2 * x + lens.p1 * y)
        return cls(
            x=x * factor + lens.p2 * r2,
            y=y * factor + lens.p1 * r2,
            xx=factor + x * (x * radial_slope + 4 * lens.p2),
            xy=x * y * radial_slope + 2 * (lens.p1 * x + lens.p2 * y),
            yy=factor + y * (y * radial_slope + 4 * lens.p1),
        )


def _cubic(t: Array, first: Array, second: Array, third: Array) -> tuple[Array, Array]:
    """1 + first t + second t^2 + third t^3, and its derivative."""
    if all(isinstance(coefficient, float) and coefficient == 0 for coefficient in (first, second, third)):
        return 1.0, 0.0  # keeps the terms that a lens does not have out of an exported graph
    return 1 + t * (first + t * (second + t * third)), first + t * (2 * second + t * (3 * third))
