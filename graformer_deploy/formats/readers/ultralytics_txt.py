"""Ultralytics label files, one for each frame: `class cx cy w h (x y [score]) x K [confidence] [id]` on each line."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.readers.assemble import assemble
from graformer_deploy.formats.readers.labels import objects
from graformer_deploy.formats.readers.points import named_values
from graformer_deploy.formats.reading import Reading
from graformer_deploy.pose.frames import Frames
from graformer_deploy.system.files import printable

_BOX = 5
_SHAPES = [(points, values) for points in (17, 21) for values in (2, 3)]
_MAX_GAP = 10_000  # past this, the numbers in the names are not frames of one video


def _shape(cells: int) -> tuple[int, int] | None:
    return next((shape for shape in _SHAPES if 0 <= cells - _BOX - shape[0] * shape[1] <= 2), None)


def is_label_line(line: str) -> bool:
    """A class, and then a box in fractions of the image."""
    return _shape(len(line.split())) is not None and re.match(r"\d+(\s+([01]?\.[\de-]*|[01])){4}\s", line) is not None


def read_labels(paths: list[Path]) -> Reading:
    people, names, ids, somebody = [], [], [], []
    for path in paths:
        rows = _read_file(path)
        people += [values for values, _ in rows]
        ids += [track for _, track in rows] or [None]
        somebody += [True] * len(rows) or [False]
        names += [printable(path.name)] * max(1, len(rows))
    if not people:
        raise InputError("it holds no people")
    if len(shapes := {values.shape for values in people}) > 1:
        raise InputError(f"expected the same points on every line, got {' and '.join(map(str, sorted(shapes)))}")
    values = np.stack(people)
    points = named_values(values, ["x", "y", "score"] if values.shape[2] == 3 else ["x", "y"])
    reading = assemble("Ultralytics txt", points, {"name": objects(names), "track": objects(ids)}, np.array(somebody))
    frames, frame_index = reading.people.timeline
    frames, places = _with_gaps_filled(frames)
    reading = reading.with_people(frames=frames, frame_index=places[frame_index])
    return replace(reading, usual_layouts=("coco17", "hand21"), fractions=True, axes_certain=True)


def _read_file(path: Path) -> list[tuple[np.ndarray, float | None]]:
    """Each person's points and id."""
    people = []
    for place, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
        if not (cells := line.split()):
            continue
        if (shape := _shape(len(cells))) is None:
            expected = "a class, a box and 17 or 21 points"
            raise InputError(f"{path.name} line {place} has {len(cells)} values; expected {expected}")
        row = np.array(cells[_BOX:], np.float32)
        values, extras = np.split(row, [shape[0] * shape[1]])
        # One extra value is a confidence, below 1, or an id, which counts from 1.
        has_id = len(extras) == 2 or (len(extras) == 1 and extras[0] >= 1)
        people.append((values.reshape(shape), float(extras[-1]) if has_id else None))
    return people


def _with_gaps_filled(frames: Frames) -> tuple[Frames, np.ndarray]:
    """A video's frame with nobody in it has no file. Returns every frame, and where those with a file now are."""
    steps = np.where(np.diff(frames.video) == 0, np.diff(frames.number), _MAX_GAP)
    if frames.time_s is not None or frames.names is None or 2 * np.count_nonzero(steps == 1) < len(steps):
        return frames, np.arange(len(frames))  # stills, whose numbers are only names
    spans = np.append(np.where(steps < _MAX_GAP, steps, 1), 1)
    places = spans.cumsum() - spans
    offsets = np.arange(spans.sum()) - places.repeat(spans)
    names = np.where(offsets == 0, frames.names.repeat(spans), "")
    return replace(
        frames, number=frames.number.repeat(spans) + offsets, video=frames.video.repeat(spans), names=names
    ), places
