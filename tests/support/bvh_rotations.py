"""The rotations in a BVH file that `write_bvh` wrote, read with none of its code."""

from itertools import pairwise

import numpy as np
from moving_figures import rotation


def bvh_channels(path):
    """Each joint's z, x and y rotations (F, 3)."""
    head, table = path.read_text().split("Frame Time")
    names = [line.split()[1] for line in head.splitlines() if line.split()[0] in ("ROOT", "JOINT")]
    values = np.loadtxt(table.splitlines()[1:], ndmin=2)[:, 3:]
    return dict(zip(names, np.split(values, len(names), axis=1), strict=True))


def local_rotations(channels):
    return np.array([rotation([0, 0, 1], z) @ rotation([1, 0, 0], x) @ rotation([0, 1, 0], y) for z, x, y in channels])


def twists_deg(turns, along):
    """How far a bone that rests along this axis spins about itself from each of its rotations to the next."""
    along = np.array(along, float)
    across, twists = np.cross(along, [0, 0, 1]), []
    for before, after in pairwise(turns):
        start, end = before @ along, after @ along
        swing = rotation(np.cross(start, end) + 1e-12, np.degrees(np.arccos(np.clip(start @ end, -1, 1))))
        twists.append(np.degrees(np.arccos(np.clip((swing @ before @ across) @ (after @ across), -1, 1))))
    return np.array(twists)
