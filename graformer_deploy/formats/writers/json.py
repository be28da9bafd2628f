"""Lifted poses as JSON: one document, or a line for each frame."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import orjson

from graformer_deploy.formats.lifted import Lifted
from graformer_deploy.formats.writers.columns import (
    DEGREE_DECIMALS,
    METRE_DECIMALS,
    blocks,
    frame_columns,
    is_text,
    person_columns,
    printed_rows,
)


def write_json(lifted: Lifted, path: Path) -> None:
    frames, _ = lifted.people.timeline
    head = {"joint_names": lifted.skeleton.joint_names, "axes": lifted.axes}
    rate = {} if frames.fps is None else {"fps": float(frames.fps)}
    with path.open("wb") as file:
        file.write(orjson.dumps(head | rate).removesuffix(b"}") + b',"frames":[\n')
        for number, lines in enumerate(_frames(lifted)):
            file.writelines([b",\n" if number else b"", b",\n".join(lines)])
        file.write(b"\n]}\n")


def write_json_lines(lifted: Lifted, path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(b"\n".join([*lines, b""]) for lines in _frames(lifted))


def frame_lines(lifted: Lifted) -> bytes:
    """A line of JSON for each frame."""
    return b"".join(line + b"\n" for lines in _frames(lifted) for line in lines)


def _frames(lifted: Lifted) -> Iterator[list[bytes]]:
    """Every frame, the empty ones too, as a JSON object; a block at a time."""
    of_frames, labels = frame_columns(lifted), person_columns(lifted)
    places = {"root_m": lifted.known_root_m, "positions_m": lifted.positions_m}
    metres = {name: values for name, values in places.items() if values is not None}
    flags = {"seen": lifted.seen} | ({} if lifted.contact is None else {"contact": lifted.contact})
    angles = b',"angles_deg":{%b}' % _template(lifted.angles_deg) if lifted.angles_deg else b""
    person_template = b"{%b%b}" % (_template(labels | metres | flags), angles)
    frame_template = b'{%b,"people":[%%b]}' % _template(of_frames)

    for frames, rows, counts in blocks(lifted):
        cells = [_printed(values[rows]) for values in labels.values()]
        cells += [printed_rows(values[rows], METRE_DECIMALS) for values in metres.values()]
        cells += [printed_rows(values[rows]) for values in flags.values()]
        cells += [printed_rows(values[rows], DEGREE_DECIMALS) for values in lifted.angles_deg.values()]
        people = [person_template % person for person in zip(*cells, strict=True)]
        by_frame = [b",".join(people[start:end]) for start, end in pairwise([0, *counts.cumsum().tolist()])]
        cells = [_printed(values[frames]) for values in of_frames.values()]
        yield [frame_template % frame for frame in zip(*cells, by_frame, strict=True)]


def _template(columns: dict[str, np.ndarray]) -> bytes:
    """An object's members, with `%b` where each column's printed row goes."""
    depths = ((name.encode(), values.ndim - 1) for name, values in columns.items())
    return b",".join(b'"%b":%b%%b%b' % (name, b"[" * depth, b"]" * depth) for name, depth in depths)


def _printed(values: np.ndarray) -> list[bytes]:
    return list(map(orjson.dumps, values.tolist())) if is_text(values) else printed_rows(values)
