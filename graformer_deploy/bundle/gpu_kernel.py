"""How the manifest describes a GPU kernel, and the arguments that every one takes. docs/gpu.md explains each."""

import numpy as np
from msgspec import Struct

from graformer_deploy.bundle.entry_points import EntryPoint

WARP = 32
"""Threads that work on one pose. Each joint has one of them, so this is also the most joints."""
BLOCK_POSES = 8
BLOCK_THREADS = WARP * BLOCK_POSES

PRE_POST_PTX = "lift.sm_75.ptx"
"""The file with the pre- and post-processing kernels, to go round a network that another backend runs."""
BEFORE_ENTRY, AFTER_ENTRY = "lift_before", "lift_after"

LENS = ("fx", "fy", "cx", "cy", "k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")

ARGUMENTS = {
    "inputs": "pointer",
    "poses": "pointer",
    "constants": "pointer",
    "batch": "u32",
    "table": "pointer",  # null for the bare network, which ignores all that follow
    "scores": "pointer",
    "inputs_person_stride": "u32",
    "inputs_point_stride": "u32",
    "scores_person_stride": "u32",
    "scores_point_stride": "u32",
    "cameras": "pointer",
    "left_flags": "pointer",
    "left_bits": "u64",
    "min_score": "f32",
    "max_misfit": "f32",
    **dict.fromkeys(LENS, "f32"),
}
"""Each argument in order, with its type."""

GPU_KERNEL = EntryPoint.of("direct", ARGUMENTS)
"""What the manifest records of them. Format 2 has the same, and does not record it."""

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
