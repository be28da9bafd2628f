"""A CSV file as spreadsheets save it: its delimiter, its rows, and its cells as numbers."""

import csv
import itertools
import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

import numpy as np

from graformer_deploy.errors import InputError

_BLOCK = 4096
_BLANKS = {"", "na", "n/a", "#n/a", "null", "none", "-"}
Row = tuple[int, list[str]]  # its line, and its cells


def rows_of(path: Path) -> Iterator[Row]:
    """The rows that hold anything."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        sample = [re.sub(r'"[^"]*"', "", line) for line in itertools.islice(file, 50) if line.strip()]
        # Decimal commas are as many as the semicolons or tabs between them, so those two come first.
        common = (mark for mark in ";\t" if 2 * sum(line.count(mark) >= 2 for line in sample) >= len(sample))
        file.seek(0)
        reader = csv.reader(file, delimiter=next(common, ","), skipinitialspace=True)
        for cells in reader:
            if any(map(str.strip, cells)):
                yield reader.line_num, cells


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan", cell.strip(), re.IGNORECASE) is not None


@dataclass(frozen=True)
class Columns:
    numbers: np.ndarray  # (rows, numeric columns), NaN where a cell is empty
    codes: dict[str, np.ndarray]
    """Each text column's cells, as places in its `labels`."""
    labels: dict[str, list[str]]

    def texts(self, rows: np.ndarray | slice = slice(None)) -> dict[str, list[str]]:
        return {name: [self.labels[name][code] for code in codes[rows].tolist()] for name, codes in self.codes.items()}


def read_columns(rows: Iterator[Row], header: list[str], numeric: Sequence[int], text: dict[str, int]) -> Columns:
    """The cells under the header, in blocks so that memory follows the numbers and not their text."""
    blocks, codes, labels = [], {name: array("q") for name in text}, {name: dict[str, int]() for name in text}
    width, pick, numerals = len(header), itemgetter(*numeric), _Numerals()
    needed = max([*numeric, *text.values()]) + 1
    while block := list(itertools.islice(rows, _BLOCK)):
        block = [(line, cells) for line, cells in block if cells != header]  # files joined end to end repeat it
        for line, cells in block:
            if len(cells) <= min(numeric) and re.search(r"\d", cells[0]):  # a frame with nobody in it
                cells += [""] * (needed - len(cells))
            if len(cells) < needed or (len(cells) > width and any(map(str.strip, cells[width:]))):
                raise InputError(f"line {line} has {len(cells)} cells; expected {width}")
        blocks.append(numerals.parse([(line, pick(cells)) for line, cells in block]).reshape(-1, len(numeric)))
        for name, column in text.items():
            seen = labels[name]
            codes[name].extend([seen.setdefault(cells[column].strip(), len(seen)) for _, cells in block])
    if not sum(map(len, blocks)):
        raise InputError("it holds no people")
    return Columns(
        np.concatenate(blocks),
        {name: np.array(codes[name]) for name in text},
        {name: list(labels[name]) for name in text},
    )


class _Numerals:
    """A file's decimal mark is the point or the comma. With both, one of them marks thousands, and we do not guess."""

    def __init__(self) -> None:
        self._marks: dict[str, str] = {}

    def parse(self, rows: list[tuple[int, Sequence[str]]]) -> np.ndarray:
        text = "\0".join("\0".join(cells) for _, cells in rows)
        for mark in ".,":
            if mark in text and mark not in self._marks:
                examples = (f"{cell!r} on line {line}" for line, cells in rows for cell in cells if mark in cell)
                self._marks[mark] = next(examples)
        if len(self._marks) == 2:
            raise InputError(
                f"it has both {self._marks['.']} and {self._marks[',']}; "
                "save it with one decimal mark and no thousands separators"
            )
        try:
            cells = text.replace(",", ".").split("\0") if rows else []
            return np.array([cell or "nan" for cell in cells], np.float32)
        except ValueError:
            return np.array([self._number(line, cell) for line, cells in rows for cell in cells], np.float32)

    @staticmethod
    def _number(line: int, cell: str) -> float:
        try:
            return np.nan if cell.strip().lower() in _BLANKS else float(cell.replace(",", "."))
        except ValueError:
            raise InputError(f"line {line} has {cell[:40]!r} where a number or an empty cell is expected") from None
