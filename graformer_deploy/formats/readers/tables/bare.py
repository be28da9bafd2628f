"""A table whose rows are runs of numbers, under no header or one that only counts them."""

from graformer_deploy.formats.readers.assemble import assemble
from graformer_deploy.formats.readers.labels import as_numbers, as_sides, is_numeral
from graformer_deploy.formats.readers.points import flat_values
from graformer_deploy.formats.readers.tables.cells import Table
from graformer_deploy.formats.readers.tables.header import Header, numbered_run
from graformer_deploy.formats.reading import MAX_POSES, Reading


def read_bare(table: Table, header: Header, hands: bool) -> Reading:
    table.check_length(MAX_POSES)
    rows = [row.cells for row in table.head if row.line > header.last_line]
    numeric = list(numbered_run(header.names) or _numeric_columns(rows))
    roles = header.roles()
    unnamed = [column for column, name in enumerate(header.names) if not name and column not in numeric]
    text = [*roles.values(), *unnamed]
    body = table.body(header.last_line, len(header.names), numeric, text, keep_blanks=not roles)
    points, labels = flat_values(body.numbers, hands)
    labels |= {role: body.labels[column] for role, column in roles.items()}
    unread = header.other_names([*numeric, *text])
    for column in unnamed:
        cells = body.labels[column]
        if not any(cells) or as_numbers(cells) is not None:  # a separator that ends each row, or pandas's index
            continue
        if as_sides(cells) is not None:
            labels.setdefault("side", cells)
        elif all("." in cell for cell in cells):
            labels.setdefault("name", cells)
        else:
            unread.append(f"column {column + 1}")
    return assemble("bare table", points, labels, unread=unread)


def _numeric_columns(rows: list[list[str]]) -> range:
    """From the first column that holds a number to the last. Labels may stand on either side."""
    columns = [column for cells in rows for column, cell in enumerate(cells[: len(rows[0])]) if is_numeral(cell)]
    return range(min(columns), max(columns) + 1)
