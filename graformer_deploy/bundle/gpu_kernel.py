"""How the manifest describes a GPU kernel, and the arguments that every one takes. docs/gpu.md explains each."""

import numpy as np
from msgspec import Struct

WARP = 32
"""Threads that work on one pose. Each joint has one of them, so this is also the most joints."""
BLOCK_POSES = 8
BLOCK_THREADS = WARP * BLOCK_POSES

LIFT_STEPS = "lift.sm_75.ptx"
"""The file with the two halves of `lift`, to go round a network that another backend runs."""
BEFORE_ENTRY, AFTER_ENTRY = "lift_before", "lift_after"

LENS = ("fx", "fy", "cx", "cy", "k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")

ARGUMENTS = {
    "inputs": "u8",
    "poses": "u8",
    "constants": "u8",
    "batch": "u4",
    "table": "u8",  # null for the bare network, which ignores all that follow
    "scores": "u8",
    "inputs_person_stride": "u4",
    "inputs_point_stride": "u4",
    "scores_person_stride": "u4",
    "scores_point_stride": "u4",
    "cameras": "u8",
    "left_flags": "u8",
    "left_bits": "u8",
    "min_score": "f4",
    **dict.fromkeys(LENS, "f4"),
}
"""Each argument's NumPy type, in order."""

TABLE = np.dtype([("points", "i4", WARP), ("weights", "f4", (WARP, WARP))])
"""A layout as `lift` reads it: which of the detector's points it uses, and each one's weight in each joint."""


class Kernel(Struct):
    """One file of PTX, which the driver assembles for its GPU."""

    file: str
    arch: int
    """The oldest GPU that it runs on, such as 80 for sm_80."""
    entry: str
    poses: int
    """The most for each thread block."""
    threads: int
