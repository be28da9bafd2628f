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
    "inputs": "Q",
    "poses": "Q",
    "constants": "Q",
    "batch": "I",
    "table": "Q",  # null for the bare network, which ignores all that follow
    "scores": "Q",
    "inputs_person_stride": "I",
    "inputs_point_stride": "I",
    "scores_person_stride": "I",
    "scores_point_stride": "I",
    "cameras": "Q",
    "left_flags": "Q",
    "left_bits": "Q",
    "min_score": "f",
    "max_misfit": "f",
    **dict.fromkeys(LENS, "f"),
}
"""Each argument in order, with its type as `struct` writes it: 64 or 32 bits unsigned, or a float."""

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
