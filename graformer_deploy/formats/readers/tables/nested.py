"""A table whose cells hold printed lists: a whole person in one cell, or `(x, y)` under each point's name."""

import re
from dataclasses import replace
from typing import Any

from graformer_deploy.formats.readers.rows import Rows
from graformer_deploy.formats.readers.tables.cells import Table
from graformer_deploy.formats.readers.tables.header import Header
from graformer_deploy.formats.readers.trees import read_tree
from graformer_deploy.formats.readers.trees.parse import Lines, parse_json


def read_nested(table: Table, header: Header, hands: bool) -> Rows:
    records = [
        {name: _value(cell.strip(), line) for name, cell in zip(header.names, cells, strict=False)}
        for line, cells in table.rows(header.last_line)
        if any(cells)
    ]
    return replace(read_tree(Lines(records), hands), format="table of lists")


def _value(cell: str, line: int) -> Any:
    """Python's and NumPy's printed lists differ from JSON only in their punctuation."""
    if not cell.startswith(("[", "(", "{")):
        return cell or None
    text = re.sub(r"(?:np\.(?:float|int)\d+|tensor)\(([^()]*)\)", r"\1", cell)
    text = text.translate(str.maketrans("()'", '[]"')).replace("None", "null").replace("nan", "null")
    text = re.sub(r"(?<=\d)\.(?!\d)", ".0", text)
    text = re.sub(r"(?<=[\d\]l])\s+(?=[-\d\[n])", ",", text)
    return parse_json(text.encode(), f"the cell {cell[:40]!r} on line {line}")
