"""A table as spreadsheets and scripts save it: its delimiter, its rows, and its cells as numbers or labels."""

import csv
import itertools
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TextIO

import numpy as np

from graformer_deploy.errors import InputError, parsing
from graformer_deploy.formats.readers.labels import Labels, is_numeral, objects
from graformer_deploy.formats.readers.times import TIME_ROLES

HEAD_ROWS = 40  # the header and any titles above it are among these
_BLOCK = 4096
_BLANKS = {"", "na", "n/a", "#n/a", "null", "none", "-", "--"}
_MAX_LABELS = 2**24  # a label's code is held in a float32


class Row(NamedTuple):
    line: int  # the number of its last line, from 1
    cells: list[str]


class Table:
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.delimiter = _delimiter(list(itertools.islice(filter(str.strip, file), HEAD_ROWS)))
        self.head = list(itertools.islice((row for row in self.rows() if any(map(str.strip, row.cells))), HEAD_ROWS))

    def rows(self, after_line: int = 0) -> Iterator[Row]:
        self._file.seek(0)
        reader = csv.reader(self._file, delimiter=self.delimiter, skipinitialspace=True)
        with parsing("it is not a table", csv.Error):
            yield from (Row(reader.line_num, cells) for cells in reader if reader.line_num > after_line)

    def check_length(self, limit: int) -> None:
        self._file.seek(0, 2)
        if self._file.tell() < 8 * limit:  # too short to hold so many rows
            return
        self._file.seek(0)
        lines = sum(block.count("\n") for block in iter(lambda: self._file.read(2**22), ""))
        if lines > limit + HEAD_ROWS:
            raise InputError(f"it has {lines:,} rows and the limit is {limit:,}; split it")

    def body(
        self, after_line: int, width: int, numeric: Sequence[int], roles: dict[str, int], keep_blanks: bool
    ) -> tuple[np.ndarray, Labels]:
        """The cells under a header: the numbers, which are NaN where a cell is empty, and the labels.

        Args:
            after_line: The header's last line.
            width: The number of cells in a row.
            numeric: The columns to read as numbers.
            roles: The column of each label.
            keep_blanks: Whether a whole row of empty cells, between other rows, is a frame with nobody in it.
        """
        codes: dict[int, dict[str, int]] = {
            column: defaultdict(itertools.count().__next__) for column in roles.values()
        }
        try:
            cells = self._clean_cells(after_line, width, numeric, codes)
        except ValueError:
            codes = {column: defaultdict(itertools.count().__next__) for column in codes}
            cells = self._untidy_cells(after_line, width, numeric, codes, keep_blanks)
        if not len(cells):
            raise InputError("it holds no people")
        labels = {}
        for role, column in roles.items():
            if len(codes[column]) > _MAX_LABELS:
                raise InputError(f"a column has over {_MAX_LABELS:,} different labels; split the file")
            distinct = [label.strip() for label in codes[column]]
            if role == "frame" or role in TIME_ROLES:
                self._refuse_words(distinct, role.partition("_")[0], column)
                distinct = self._without_thousands(distinct)
            labels[role] = objects(distinct)[cells[:, column].astype(np.int64)]
        side_by_side = list(numeric) == list(range(numeric[0], numeric[-1] + 1))  # which needs no copy
        return cells[:, numeric[0] : numeric[-1] + 1] if side_by_side else cells.take(numeric, axis=1), labels

    def _refuse_words(self, labels: list[str], what: str, column: int) -> None:
        """A word among numbers or clock times is a row of units or totals, or one that separates two recordings."""
        words = [label for label in labels if label.lower() not in _BLANKS | {"nan"} and not re.search(r"\d", label)]
        if words and any(is_numeral(label) or ":" in label for label in labels[:HEAD_ROWS] if label not in words):
            line = next(line for line, cells in self.rows() if words[0] in map(str.strip, cells[column : column + 1]))
            raise InputError(f"one {what} is {words[0][:40]!r}, on line {line}; correct or remove that row")

    def _without_thousands(self, labels: list[str]) -> list[str]:
        """`1,023` as 1023, if every label suits that and the table's decimal mark is the other one."""
        numerals = "".join(cell for row in self.head for cell in row.cells if is_numeral(cell))
        has_commas, has_points = (numerals.count(mark) > 2 * len(self.head) for mark in ",.")
        if not (has_commas or has_points or self.delimiter == ","):
            return labels
        marks, decimal = (r"[.'\s]", ",") if has_commas else (r"[,'\s]", r"\.")
        grouped = re.compile(rf"(\d{{0,3}}|[1-9]\d{{0,2}}({marks}\d{{3}})+)({decimal}\d+)?")
        return [re.sub(marks, "", label) for label in labels] if all(map(grouped.fullmatch, labels)) else labels

    def _clean_cells(self, after_line: int, width: int, numeric: Sequence[int], codes: dict) -> np.ndarray:
        """NumPy's parser is ten times as fast as `_untidy_cells`, but takes only even rows of plain numbers."""
        converters: dict = {column: len for column in range(width) if column not in numeric}  # any number will do
        converters |= {column: labels.__getitem__ for column, labels in codes.items()}
        self._file.seek(0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # that there are no rows
            cells = np.loadtxt(
                self._file,
                np.float32,
                comments=None,
                delimiter=self.delimiter.strip(" ") or None,
                converters=converters,
                skiprows=after_line,
                ndmin=2,
                encoding="utf-8",
                quotechar='"',
            )
        if cells.shape[1] != width:
            raise ValueError("the rows are not as wide as the header")
        return cells

    def _untidy_cells(
        self, after_line: int, width: int, numeric: Sequence[int], codes: dict, keep_blanks: bool
    ) -> np.ndarray:
        """In blocks, so that memory follows the numbers and not their text."""
        rows = self._even_rows(after_line, width, numeric, max([*numeric, *codes]) + 1, keep_blanks)
        numerals, blocks = _Numerals(), [np.empty((0, width), np.float32)]
        while block := list(itertools.islice(rows, _BLOCK)):
            cells = np.zeros((len(block), width), np.float32)
            picked = [Row(row.line, [row.cells[column] for column in numeric]) for row in block]
            cells[:, numeric] = numerals.parse(picked).reshape(len(block), -1)
            for column, labels in codes.items():
                cells[:, column] = [labels[row.cells[column]] for row in block]
            blocks.append(cells)
        return np.concatenate(blocks)

    def _even_rows(
        self, after_line: int, width: int, numeric: Sequence[int], needed: int, keep_blanks: bool
    ) -> Iterator[Row]:
        """The rows that hold data, each with at least `needed` cells."""
        header = [row.cells for row in self.head if row.line <= after_line]
        blanks: list[Row] = []
        for row in self.rows(after_line):
            cells = row.cells
            if not any(map(str.strip, cells)):
                if keep_blanks and len(cells) >= needed:
                    blanks.append(row)
                continue
            only_dashes = not keep_blanks and all(cell.strip().lower() in _BLANKS for cell in cells)
            if only_dashes or cells in header:  # files that were joined end to end repeat it
                continue
            if len(cells) <= min(numeric) and re.search(r"\d", cells[0]):  # a frame with nobody in it
                cells += [""] * (needed - len(cells))
            if len(cells) < needed or any(map(str.strip, cells[width:])):
                raise InputError(f"line {row.line} has {len(cells)} cells; expected {width}")
            yield from blanks
            blanks.clear()
            yield row


def _delimiter(lines: list[str]) -> str:
    """Decimal commas are as many as the semicolons or tabs between them, so those come before the comma."""
    unquoted = re.sub(r'"[^"]*("|\Z)', "_", "".join(lines)).splitlines()
    lines = [line.strip(" ") for line in unquoted[len(unquoted) // 2 :]]  # the first may be titles
    for mark in ";\t|, ":
        if 2 * sum(mark in line for line in lines) >= len(lines):
            return mark
    return ","


class _Numerals:
    """A file's decimal mark is the point or the comma. With both, one of them marks thousands, and we do not guess."""

    def __init__(self) -> None:
        self._examples: dict[str, str] = {}

    def parse(self, rows: list[Row]) -> np.ndarray:
        text = "\0".join("\0".join(row.cells) for row in rows)
        for mark in ".,":
            if mark in text and mark not in self._examples:
                examples = (f"{cell!r} on line {line}" for line, cells in rows for cell in cells if mark in cell)
                self._examples[mark] = next(examples)
        if len(self._examples) == 2:
            raise InputError(
                f"it has both {self._examples['.']} and {self._examples[',']}; "
                "save it with one decimal mark and no thousands separators"
            )
        with np.errstate(over="ignore"):
            try:
                return np.array([cell or "nan" for cell in text.replace(",", ".").split("\0")], np.float32)
            except ValueError:
                return np.array([self._number(line, cell) for line, cells in rows for cell in cells], np.float32)

    @staticmethod
    def _number(line: int, cell: str) -> float:
        printed_tensor = re.fullmatch(r"\s*(?:tensor|np\.float\d+)\((.*)\)\s*", cell)
        numeral = (printed_tensor[1] if printed_tensor else cell).strip().replace("\N{MINUS SIGN}", "-")
        try:
            return np.nan if numeral.lower() in _BLANKS else float(numeral.replace(",", "."))
        except ValueError:
            raise InputError(f"line {line} has {cell[:40]!r} where a number or an empty cell is expected") from None
