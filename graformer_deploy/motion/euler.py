"""Rotations as the Euler angles of an animation's curves."""

import numpy as np


def euler_zxy_deg(rotation: np.ndarray) -> np.ndarray:
    """The angles (N, 3) with which rotations (N, 3, 3) are Rz Rx Ry, chosen to change little from row to row."""
    cos_x = np.hypot(rotation[:, 0, 1], rotation[:, 1, 1])
    x = np.arctan2(rotation[:, 2, 1], cos_x)
    # Where x is 90 degrees, z and y turn about one axis: z stays as it was, and y takes what is left.
    last_clear = np.maximum.accumulate(np.arange(len(x)) * (cos_x > 1e-5))
    z = np.arctan2(-rotation[:, 0, 1], rotation[:, 1, 1])[last_clear]
    first_row = np.cos(z)[:, None] * rotation[:, 0] + np.sin(z)[:, None] * rotation[:, 1]
    y = np.arctan2(first_row[:, 2], first_row[:, 0])

    # (z + 180, 180 - x, y + 180) is the same rotation. Each row takes the form that is nearer to the last row's.
    last_x = np.append(0, x[:-1])
    outer = np.cos(np.diff(z, prepend=0)) + np.cos(np.diff(y, prepend=0))
    changes_form = -outer - np.cos(x + last_x) > outer + np.cos(x - last_x)
    other = changes_form.cumsum() % 2 == 1
    angles = np.column_stack([z + np.pi * other, np.where(other, np.pi - x, x), y + np.pi * other])
    return np.degrees(np.unwrap(np.vstack([np.zeros(3), angles]), axis=0)[1:])
