"""Lifted poses as NumPy arrays."""

from pathlib import Path
from typing import Any

import numpy as np

from graformer_deploy.formats.lifted import Lifted
from graformer_deploy.formats.writers.columns import frame_columns, is_text, person_columns


def write_npz(lifted: Lifted, path: Path) -> None:
    frames, index = lifted.people.timeline
    of_frames = frame_columns(lifted)
    arrays: dict[str, Any] = {
        "positions_m": lifted.positions_m,
        "root_m": lifted.known_root_m,
        "seen": lifted.seen,
        **person_columns(lifted),
        **{name: values[index] for name, values in of_frames.items() if name != "frame_name"},
        "joint_names": np.array(lifted.skeleton.joint_names),
        "axes": np.array(lifted.axes),
        "fps": None if frames.fps is None else np.array(frames.fps),
        "all_frames": frames.number,
        "frame_names": frames.names,
        "frame_videos": of_frames.get("video"),
        "frame_times_s": frames.time_s,
        "up": lifted.up,
        "contact": lifted.contact,
    }
    if lifted.angles_deg:
        arrays["angles_deg"] = np.column_stack(list(lifted.angles_deg.values()))
        arrays["angle_names"] = np.array(list(lifted.angles_deg))
    plain: dict[str, Any] = {
        name: values.astype(str) if is_text(values) else values for name, values in arrays.items() if values is not None
    }
    with path.open("wb") as file:
        np.savez(file, **plain)
