"""Ultralytics label files, one for each frame: `class cx cy w h (x y [score]) x K [confidence] [id]` on each line."""

from pathlib import Path

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.detections import Detections, number_frames, number_tracks, split_scores, stack

_BOX = 5
_SHAPES = [(points, values) for points in (17, 21) for values in (2, 3)]
_MAX_GAP = 10_000  # past this, the numbers in the names are not frames of one video


def _shape(cells: int) -> tuple[int, int] | None:
    return next((shape for shape in _SHAPES if 0 <= cells - _BOX - shape[0] * shape[1] <= 2), None)


def is_label_line(line: str) -> bool:
    cells = line.split()
    return _shape(len(cells)) is not None and cells[0].isdigit() and not set(line) & set(",;")


def read_labels(paths: list[Path]) -> Detections:
    numbers, names = number_frames([path.name for path in paths])
    rows, frame, ids = [], [], []
    for path, number in zip(paths, numbers, strict=True):
        for place, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
            if not (cells := line.split()):
                continue
            if (shape := _shape(len(cells))) is None:
                expected = "a class, a box and 17 or 21 points"
                raise InputError(f"{path.name} line {place} has {len(cells)} values; expected {expected}")
            (points, values), row = shape, np.array(cells[_BOX:], np.float64)
            extras = row[points * values :]
            rows.append(row[: points * values].reshape(points, values))
            frame.append(number)
            # One extra value is a confidence, below 1, or an id, which counts from 1.
            ids.append(extras[-1] if len(extras) == 2 or (len(extras) == 1 and extras[0] >= 1) else None)
    known = np.sort(numbers)  # a frame with nobody in it has no file
    gaps = [range(a, b) for a, b in zip(known[:-1] + 1, known[1:], strict=True) if b - a < _MAX_GAP]
    return Detections(
        "Ultralytics txt",
        frame=np.array(frame),
        layouts=("coco17", "hand21"),
        fractions=True,
        empty_frames=[*known, *(number for gap in gaps for number in gap)],
        frame_names=names,
        **split_scores(stack(rows, *(rows[0].shape if rows else ()))),
        **number_tracks(ids),
    )
