"""Lifted poses as npz, JSON or CSV."""

import csv
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.lifted import Lifted
from graformer_deploy.system.files import replacing

_DECIMALS = 5  # a hundredth of a millimetre
_BLOCK = 4096


def _write_npz(lifted: Lifted, path: Path) -> None:
    found, frames = lifted.detections, lifted.detections.all_frames
    arrays: dict[str, Any] = {
        "positions_m": lifted.positions_m,
        "frame": found.frame,
        "track": lifted.track,
        "valid": lifted.valid,
        "joint_names": np.array(lifted.skeleton.joint_names),
        "all_frames": frames,
        "root_m": lifted.root_m,
        "side": found.side,
    }
    if found.frame_names:
        arrays["frame_names"] = np.array([found.frame_names.get(frame, "") for frame in frames.tolist()])
    if found.track_names:
        arrays["track_name"] = np.array([found.track_names.get(track, "") for track in lifted.track.tolist()])
    with path.open("wb") as file:
        np.savez(file, **{name: array for name, array in arrays.items() if array is not None})


def _people(lifted: Lifted) -> Iterator[dict[str, Any]]:
    """Each row as plain values."""
    found, valid = lifted.detections, lifted.valid
    for start in range(0, len(found), _BLOCK):
        rows = slice(start, start + _BLOCK)
        tracks = lifted.track[rows].tolist()
        columns = {"track": tracks}
        if found.track_names:
            columns["track_name"] = [found.track_names.get(track, "") for track in tracks]
        if found.side is not None:
            columns["side"] = found.side[rows].tolist()
        columns["valid"] = valid[rows].tolist()
        for name, metres in (("root_m", lifted.root_m), ("positions_m", lifted.positions_m)):
            if metres is not None:
                columns[name] = metres[rows].astype(float).round(_DECIMALS).tolist()
        yield from (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))


def _frames(lifted: Lifted) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
    """Every frame, the empty ones too, and its people."""
    found, people = lifted.detections, _people(lifted)
    frames = found.all_frames
    counts = np.diff(np.searchsorted(found.frame, frames, side="right"), prepend=0)
    for frame, count in zip(frames.tolist(), counts.tolist(), strict=True):
        name = {"frame_name": found.frame_names.get(frame, "")} if found.frame_names else {}
        yield {"frame": frame, **name}, [next(people) for _ in range(count)]


def _write_json(lifted: Lifted, path: Path) -> None:
    with path.open("wb") as file:
        file.write(b'{"joint_names":' + msgspec.json.encode(lifted.skeleton.joint_names) + b',"frames":[')
        for n, (frame, people) in enumerate(_frames(lifted)):
            file.write((b",\n" if n else b"\n") + msgspec.json.encode(frame | {"people": people}))  # NaN is null
        file.write(b"\n]}\n")


def as_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula, or reading it as a number or date."""
    risky = text.lstrip()[:1] in tuple("=+-@'") or text[:1] in ("\t", "\r") or text.lower() in ("true", "false")
    return (
        f"'{text}" if risky or (text[:1].isdigit() and not any(c.isalpha() and c not in "eE" for c in text)) else text
    )


def _write_csv(lifted: Lifted, path: Path) -> None:
    def line(cells: list[Any]) -> str:
        buffer = io.StringIO()
        csv.writer(buffer).writerow(as_text(cell) if isinstance(cell, str) else int(cell) for cell in cells)
        return buffer.getvalue()[:-2]

    frame, _ = next(_frames(lifted))
    labels = [key for key in next(_people(lifted)) if not key.endswith("_m")]
    points = ["root"] * (lifted.root_m is not None) + list(lifted.skeleton.joint_names)
    header = [*frame, *labels, *(f"{point}_{axis}_m" for point in points for axis in "xyz")]
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(line(header) + "\r\n")
        for frame, people in _frames(lifted):
            if not people:
                file.write(line([*frame.values(), *[""] * (len(header) - len(frame))]) + "\r\n")
            for person in people:
                # The JSON encoder prints floats ten times faster than `csv` does.
                metres = msgspec.json.encode([person[key] for key in person if key.endswith("_m")])
                cells = metres.translate(None, b"[]nul").decode()
                file.write(f"{line([*frame.values(), *(person[key] for key in labels)])},{cells}\r\n")


_WRITERS: dict[str, Callable[[Lifted, Path], None]] = {".npz": _write_npz, ".json": _write_json, ".csv": _write_csv}


def check_suffix(path: Path, suffixes: tuple[str, ...] = tuple(_WRITERS)) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"cannot tell what to write to {path}; end its name with {' or '.join(suffixes)}")


def write_lifted(lifted: Lifted, path: Path) -> None:
    check_suffix(path)
    with replacing(path) as draft:
        _WRITERS[path.suffix.lower()](lifted, draft)
