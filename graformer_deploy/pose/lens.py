"""OpenCV's lens model, in both directions. Points are on the plane z = 1."""

from typing import NamedTuple

import numpy as np

from graformer_deploy.pose.operations import Array, Operations

_NEWTON_STEPS = 7
_MIN_SLOPE = 0.02  # of the lens's Jacobian determinant: where it is flatter, the model is about to turn back
_MAX_MISS = 1e-4  # a tenth of a pixel at a focal length of 1,000


class Lens(NamedTuple):
    """A camera's numbers, each per person. With `fx` at 0 there is no camera. The lift graph has no k4 to k6."""

    fx: Array
    fy: Array
    cx: Array
    cy: Array
    k1: Array
    k2: Array
    p1: Array
    p2: Array
    k3: Array
    k4: Array = None
    k5: Array = None
    k6: Array = None

    @classmethod
    def of_rows(cls, rows: np.ndarray) -> "Lens":
        """From the numbers in the order above, once or with a row for each person."""
        return cls(*np.atleast_2d(rows).T[..., None])

    @property
    def distorts(self) -> Array:
        return ~(sum(abs(coefficient) for coefficient in self[4:] if coefficient is not None) == 0)


def distort(x: Array, y: Array, lens: Lens) -> tuple[Array, Array]:
    """Where the lens shows the rays (x, y, 1)."""
    return _Bend.at(x, y, lens)[:2]


def undistort(seen_x: Array, seen_y: Array, lens: Lens, xp: Operations) -> tuple[Array, Array, Array]:
    """The rays that the lens shows at these points, and a mask of the points that have one.

    This is Newton's method. OpenCV's own fixed-point iteration stalls towards the edges of a wide lens.
    """

    def improve(x: Array, y: Array, _: Array) -> tuple[Array, Array, Array]:
        bend = _Bend.at(x, y, lens)
        miss_x, miss_y = bend.x - seen_x, bend.y - seen_y
        slope = bend.xx * bend.yy - bend.xy * bend.xy
        solved = (abs(miss_x) + abs(miss_y) < _MAX_MISS) & (slope > 0) & (bend.xx > 0)  # even before this step
        divisor = xp.at_least(slope, _MIN_SLOPE)
        step_x = (bend.yy * miss_x - bend.xy * miss_y) / divisor
        step_y = (bend.xx * miss_y - bend.xy * miss_x) / divisor
        return x - step_x, y - step_y, solved

    nowhere = seen_x < seen_x
    return xp.repeat(_NEWTON_STEPS, improve, (seen_x, seen_y, nowhere))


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
        radial, radial_slope = _cubic(r2, lens.k1, lens.k2, lens.k3)
        if lens.k4 is not None:
            divisor, divisor_slope = _cubic(r2, lens.k4, lens.k5, lens.k6)
            radial = radial / divisor
            radial_slope = (radial_slope - radial * divisor_slope) / divisor
        radial_slope = 2 * radial_slope  # r2 grows by 2x and 2y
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
    return 1 + t * (first + t * (second + t * third)), first + t * (2 * second + t * (3 * third))
