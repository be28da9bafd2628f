"""Lifted poses as files. A new format is a module here and a row in one of the two tables."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.lifted import Lifted
from graformer_deploy.formats.writers.bvh import write_bvh
from graformer_deploy.formats.writers.csv import write_csv
from graformer_deploy.formats.writers.json import write_json, write_json_lines
from graformer_deploy.formats.writers.npz import write_npz
from graformer_deploy.formats.writers.track_files import replacing_track_files
from graformer_deploy.formats.writers.trc import write_trc
from graformer_deploy.motion.motion import Motion
from graformer_deploy.motion.runs import rows_of_tracks
from graformer_deploy.system.files import replacing

_OF_EVERYONE: dict[str, Callable[[Lifted, Path], None]] = {
    ".npz": write_npz,
    ".json": write_json,
    ".jsonl": write_json_lines,
    ".csv": write_csv,
}
_OF_ONE_TRACK: dict[str, Callable[[Motion, Path, np.ndarray], None]] = {
    ".bvh": write_bvh,
    ".trc": lambda motion, path, clock_s: write_trc(motion, path),  # its rows have their own times
}
_MAX_FILES = 100
_MIN_POSES = 10  # a shorter track is a detector's stray
_log = logging.getLogger(__name__)


def check_suffix(path: Path, suffixes: tuple[str, ...] = (*_OF_EVERYONE, *_OF_ONE_TRACK)) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"cannot tell what to write to {path}; end its name with {' or '.join(suffixes)}")


def write_lifted(lifted: Lifted, path: Path) -> list[Path]:
    """Write in the format that the name ends with, and give the files written.

    Where a format holds one person, `path` takes the longest track, and the others go beside it as `NAME.track3.bvh`.
    """
    check_suffix(path)
    suffix = path.suffix.lower()
    if suffix in _OF_EVERYONE:
        with replacing(path) as draft:
            _OF_EVERYONE[suffix](lifted, draft)
        return [path]

    motion = lifted.motion()
    valid = motion.valid
    tracks = rows_of_tracks(motion.tracks, motion.time_s, valid)
    if not tracks:
        raise InputError(f"nobody has a pose, so there is nothing to write to {path}")
    lasting = [rows for rows in tracks if np.count_nonzero(valid[rows]) >= _MIN_POSES]
    if 0 < len(lasting) < len(tracks):
        strays = len(tracks) - len(lasting)
        _log.warning(f"Tracks of under {_MIN_POSES} poses get no file ({strays:,} of them); --track writes any one.")
        tracks = lasting
    if len(tracks) > _MAX_FILES:
        raise InputError(
            f"a {suffix} file holds one person, and {len(tracks):,} tracks are more than {_MAX_FILES} files; "
            f"choose one with --track (the longest is {lifted.track[tracks[0][0]]})"
        )
    others = (".".join([path.stem, *lifted.describe_track(rows[0])]) + path.suffix for rows in tracks[1:])
    paths = [path, *map(path.with_name, others)]
    frames, _ = lifted.people.timeline
    with replacing_track_files(path, paths[1:]):
        for rows, own_path in zip(tracks, paths, strict=True):
            clock_s = frames.seconds()[frames.video == motion.videos[rows[0]]]
            _OF_ONE_TRACK[suffix](motion[rows], own_path, clock_s)
    return paths
