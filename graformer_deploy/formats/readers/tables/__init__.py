"""Tables of text, such as CSV and TRC. The header tells the shape: wide, long, or a bare run of numbers."""

from typing import TextIO

from graformer_deploy.formats.readers.rows import MAX_POSES, Rows
from graformer_deploy.formats.readers.tables.bare import read_bare
from graformer_deploy.formats.readers.tables.cells import Table
from graformer_deploy.formats.readers.tables.header import find_header
from graformer_deploy.formats.readers.tables.long import read_long
from graformer_deploy.formats.readers.tables.nested import read_nested
from graformer_deploy.formats.readers.tables.wide import read_wide


def read_table(file: TextIO, hands: bool) -> Rows:
    """Read a seekable text file. `hands` chooses hands over the body where it holds both."""
    table = Table(file)
    header = find_header(table)
    table.check_length(MAX_POSES * (33 if header.shape == "long" else 1))
    read = {"wide": read_wide, "long": read_long, "bare": read_bare, "nested": read_nested}[header.shape]
    return read(table, header, hands)
