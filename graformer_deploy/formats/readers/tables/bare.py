"""A table whose rows are runs of numbers, under no header or one that only counts them."""

from graformer_deploy.formats.readers.labels import as_numbers, as_sides, is_numeral
from graformer_deploy.formats.readers.rows import Rows
from graformer_deploy.formats.readers.tables.cells import Table
from graformer_deploy.formats.readers.tables.header import Header, numbered_run


def read_bare(table: Table, header: Header, hands: bool) -> Rows:
    head = [row.cells for row in table.head if row.line > header.last_line]
    numeric = list(numbered_run(header.names) or _numeric_columns(head))
    roles = header.roles()
    others = [column for column, name in enumerate(header.names) if not name and column not in numeric]
    unnamed = {f"column {column + 1}": column for column in others}
    numbers, labels = table.body(header.last_line, len(header.names), numeric, roles | unnamed, keep_blanks=not roles)
    unread = header.other_names([*numeric, *roles.values()])
    for title in unnamed:
        cells = labels.pop(title)
        if not any(cells) or as_numbers(cells) is not None:  # a separator that ends each row, or pandas's index
            continue
        if as_sides(cells) is not None:
            labels.setdefault("side", cells)
        elif all("." in cell for cell in cells):
            labels.setdefault("name", cells)
        else:
            unread.append(title)
    return Rows("bare table", numbers, labels, unread=unread)


def _numeric_columns(rows: list[list[str]]) -> range:
    """From the first column that holds a number to the last. Labels may stand on either side."""
    columns = [column for cells in rows for column, cell in enumerate(cells[: len(rows[0])]) if is_numeral(cell)]
    return range(min(columns, default=0), max(columns, default=0) + 1)
