"""Ultralytics label files, one for each frame: `class cx cy w h (x y [score]) x K [confidence] [id]` on each line."""

import re
from pathlib import Path

import numpy as np

from graformer_deploy.errors import InputError, parsing
from graformer_deploy.formats.readers.labels import objects
from graformer_deploy.formats.readers.rows import Rows
from graformer_deploy.system.files import printable

FORMAT = "Ultralytics txt"
_BOX = 5
_SHAPES = [(points, values) for points in (17, 21) for values in (2, 3)]


def _shape(cells: int) -> tuple[int, int] | None:
    return next((shape for shape in _SHAPES if 0 <= cells - _BOX - shape[0] * shape[1] <= 2), None)


def is_label_line(line: str) -> bool:
    """A class, and then a box in fractions of the image."""
    return _shape(len(line.split())) is not None and re.match(r"\d+(\s+([01]?\.[\de-]*|[01])){4}\s", line) is not None


def read_labels(paths: list[Path]) -> Rows:
    rows = [(printable(path.name), *person) for path in paths for person in _read_file(path) or [(None, None)]]
    names, people, ids = zip(*rows, strict=True)
    shapes = sorted({values.shape for values in people if values is not None})
    if len(shapes) != 1:
        raise InputError(f"expected the same points on every line, got {' and '.join(map(str, shapes)) or 'no people'}")
    somebody = np.array([values is not None for values in people])
    values = np.stack([np.full(shapes[0], np.nan, np.float32) if person is None else person for person in people])
    labels, value_names = {"name": objects(names), "track": objects(ids)}, ("x", "y", "score")[: values.shape[2]]
    return Rows(FORMAT, values, labels, value_names, somebody=somebody, keys=[FORMAT])


def _read_file(path: Path) -> list[tuple[np.ndarray | None, float | None]]:
    """Each person's points and id."""
    people: list = []
    for place, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
        if not (cells := line.split()):
            continue
        if (shape := _shape(len(cells))) is None:
            expected = "a class, a box and 17 or 21 points"
            raise InputError(f"{path.name} line {place} has {len(cells)} values; expected {expected}")
        with parsing(f"{path.name} line {place} is not all numbers", ValueError):
            values, extras = np.split(np.array(cells[_BOX:], np.float32), [shape[0] * shape[1]])
        # One extra value is a confidence, below 1, or an id, which counts from 1.
        has_id = len(extras) == 2 or (len(extras) == 1 and extras[0] >= 1)
        people.append((values.reshape(shape), float(extras[-1]) if has_id else None))
    return people
