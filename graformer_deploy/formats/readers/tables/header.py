"""Finding a table's header among its first rows, and telling the table's shape from it."""

import itertools
import re
from dataclasses import dataclass, field
from typing import Literal

from graformer_deploy.errors import InputError
from graformer_deploy.formats.readers.labels import is_numeral
from graformer_deploy.formats.readers.rows import MIN_RUN
from graformer_deploy.formats.readers.tables.cells import Row, Table
from graformer_deploy.formats.readers.vocabulary import ROW_ROLES, coordinate_of, find_roles, point_fields
from graformer_deploy.pose.names import is_known

_LIST_OF_NUMBERS = re.compile(r"\s*[\[({].*\d.*[,\s].*\d", re.DOTALL)


@dataclass(frozen=True)
class Header:
    shape: Literal["wide", "long", "bare", "nested"]
    names: list[str]  # one for each column; empty where it has none
    last_line: int  # the data follow it
    owners: list[str] = field(default_factory=list)  # for each column, whose it is, where a row of the header says
    titles: list[str] = field(default_factory=list)  # the first cells of the header's other rows

    def roles(self, wanted: tuple[str, ...] = ROW_ROLES) -> dict[str, int]:
        """The column of each wanted role that the table has."""
        return {role: self.names.index(name) for role, name in find_roles(tuple(self.names), wanted).items()}

    def other_names(self, used: list[int]) -> list[str]:
        read = set(used)
        return [name for column, name in enumerate(self.names) if name and column not in read]


def find_header(table: Table) -> Header:
    """Rows above the header are titles, and are passed over."""
    for place, row in enumerate(table.head):
        above, below = table.head[:place], table.head[place + 1 : place + 2]
        names = _names(row)
        x_columns = [coordinate for name in names if (coordinate := coordinate_of(name)) and coordinate.axis == "x"]
        if len(x_columns) > 2 and above and _names_the_points(above[-1], [x.point for x in x_columns]):
            return _stacked(above, row, below)
        if len({coordinate.point for coordinate in x_columns}) > 2 and not _is_data(row):
            return Header("wide", names, row.line)
        if {"x", "y"} <= set(point_fields(tuple(names))):
            return Header("long", names, row.line)
        if below and len(below[0].cells) == len(names) and any(map(_LIST_OF_NUMBERS.match, below[0].cells)):
            has_header = not any(map(_LIST_OF_NUMBERS.match, names))
            numbers = [str(column) for column in range(len(names))]
            return Header("nested", names, row.line) if has_header else Header("nested", numbers, row.line - 1)
        if numbered_run(names) and not any(_LIST_OF_NUMBERS.match(cell) for row in table.head for cell in row.cells):
            return Header("bare", names, row.line)
        if _is_data(row) or (not above and len(names) > 1 and all(map(is_numeral, names)) and len(table.head) > 12):
            if above and sum(map(bool, above[-1].cells)) > len(names) // 2:
                break
            return Header("bare", [""] * len(names), row.line - 1)
    widest = max((row.cells for row in table.head), key=len, default=[])
    raise InputError(
        "it has no columns of 2D points, such as nose_x, nose_y or x0, y0, or landmark, x, y with a row for each; "
        f"its first are {' '.join(', '.join(widest[:4]).split())[:80]}"
    )


def numbered_run(names: list[str]) -> range | None:
    """The columns of a person's numbers, where they are only counted: pandas's 0, 1, 2, or f1, f2, f3."""
    matches = [re.fullmatch(r"(\D*)(\d{1,4})", name) for name in names]
    # Along such a run, the prefix and the number's distance from its column both stay the same.
    keys = [match and (match[1], int(match[2]) - column) for column, match in enumerate(matches)]
    for key, members in itertools.groupby(range(len(names)), keys.__getitem__):
        columns = list(members)
        if key and len(columns) >= MIN_RUN:
            return range(columns[0], columns[-1] + 1)
    return None


def _names(row: Row) -> list[str]:
    return [cell.strip().removeprefix("#").strip() for cell in row.cells]  # NumPy writes a header as a comment


def _is_data(row: Row) -> bool:
    return sum(map(is_numeral, row.cells)) > 8


def _names_the_points(row: Row, points_below: list[str]) -> bool:
    """Whether the row says whose the x, y, x, y or X1, Y1, X2, Y2 under it are."""
    return not any(points_below) or (all(map(str.isdigit, points_below)) and sum(map(is_known, row.cells)) > 2)


def _stacked(above: list[Row], axes_row: Row, below: list[Row]) -> Header:
    """A row of axes under one of points, and perhaps one of people: DeepLabCut's, pandas's, or a TRC file's."""
    _refuse_3d_markers(above)
    axes = _names(axes_row)
    width = max(len(axes), len(above[-1].cells))
    axes += [""] * (width - len(axes))
    first = next(column for column, name in enumerate(axes) if coordinate_of(name))
    points = _spread(above[-1], width)
    names = [f"{point} {re.sub(r'[0-9]', '', axis)}" if axis else "" for point, axis in zip(points, axes, strict=True)]
    names[:first] = [axis or point for point, axis in zip(points[:first], axes, strict=False)]
    last_line = axes_row.line
    if below and not any(map(str.strip, below[0].cells[first:])) and not is_numeral(below[0].cells[0]):
        names[:first], last_line = _spread(below[0], first), below[0].line  # pandas gives the index's name a row
    titles = [row.cells[0].strip().lower() for row in above]
    if "bodyparts" in titles:
        names[:first] = [""] * first
    has_owners = len(above) > 1 and titles[-2] != "scorer" and len(above[-2].cells) >= len(axes_row.cells)
    owners = _spread(above[-2], width) if has_owners and any(map(str.strip, above[-2].cells[first:])) else []
    return Header("wide", names, last_line, owners, titles)


def _spread(row: Row, width: int) -> list[str]:
    """A name stands for the empty cells after it too, as in a merged cell."""
    cells = (_names(row) + [""] * width)[:width]
    for column in range(1, width):
        cells[column] = cells[column] or cells[column - 1]
    return cells


def _refuse_3d_markers(above: list[Row]) -> None:
    for titles, values in itertools.pairwise(above):
        facts = {title.strip().lower(): value.strip() for title, value in zip(titles.cells, values.cells, strict=False)}
        if facts.get("units", "").lower() in ("m", "cm", "mm"):
            raise InputError(f"it is a TRC file of 3D markers in {facts['units']}; expected 2D points in pixels")
