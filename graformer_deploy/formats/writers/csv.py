"""Lifted poses as a table: a row for each person, and one for each empty frame."""

import re
from pathlib import Path

import numpy as np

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
from graformer_deploy.motion.feet import SIDES

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(t|e|y|ch|il|ust|r?uary|t?ember|ober)?"
_NOT_TEXT_TO_A_SPREADSHEET = re.compile(
    rf"""
    [\t\r] | \s*[=+\-@']                            # a formula, or the apostrophe itself
    | \s*(true|false)\s*$
    | (?=.*\d) ([\W\d] | e | [ap]m | {_MONTH})*$    # a number, a time or a date
    """,
    re.IGNORECASE | re.VERBOSE,
)
_NEEDS_QUOTES = re.compile(r'[,;"\t\r\n]')


def as_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula, or reading it as a number or date."""
    return f"'{text}" if _NOT_TEXT_TO_A_SPREADSHEET.match(text) else text


def write_csv(lifted: Lifted, path: Path) -> None:
    of_frames, labels, joints = frame_columns(lifted), person_columns(lifted), lifted.skeleton.joint_names
    roots = lifted.known_root_m
    points = joints if roots is None else ("root", *joints)
    header = [*of_frames, *labels, *(f"{point}_{axis}_m" for point in points for axis in "xyz")]
    header += [f"{joint}_seen" for joint in joints] + [f"{name}_deg" for name in lifted.angles_deg]
    header += [] if lifted.contact is None else [f"{side}_foot_contact" for side in SIDES]
    nobody = b"," * (len(header) - len(of_frames) - 1)

    with path.open("wb") as file:
        file.write(b",".join(map(_text_cell, header)) + b"\r\n")
        for frames, rows, counts in blocks(lifted):
            numbers = [] if roots is None else [printed_rows(roots[rows], METRE_DECIMALS)]
            numbers += [printed_rows(lifted.positions_m[rows].reshape(-1, 3 * len(joints)), METRE_DECIMALS)]
            numbers += [_cells(lifted.seen[rows])]
            numbers += [printed_rows(values[rows], DEGREE_DECIMALS) for values in lifted.angles_deg.values()]
            numbers += [] if lifted.contact is None else [_cells(lifted.contact[rows])]
            for row in np.flatnonzero(~labels["valid"][rows]).tolist():
                for cells in numbers:
                    cells[row] = cells[row].replace(b"null", b"")
            people = map(b",".join, zip(*(_cells(values[rows]) for values in labels.values()), *numbers, strict=True))

            frame_of_line = np.arange(len(counts)).repeat(np.maximum(counts, 1))
            starts = [_cells(values[frames][frame_of_line]) for values in of_frames.values()]
            ends = [next(people) if count else nobody for count in counts[frame_of_line].tolist()]
            file.write(b"\r\n".join([*map(b",".join, zip(*starts, ends, strict=True)), b""]))


def _cells(values: np.ndarray) -> list[bytes]:
    if is_text(values):
        texts = values.tolist()
        cells = {text: _text_cell(text) for text in set(texts)}
        return [cells[text] for text in texts]
    return printed_rows(values.view(np.uint8) if values.dtype == bool else values)


def _text_cell(text: str) -> bytes:
    text = as_text(text)
    if _NEEDS_QUOTES.search(text):
        text = '"' + text.replace('"', '""') + '"'
    return text.encode()
