"""Printing. Results go to stdout and everything else to stderr; no text is read as markup."""

import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout


def print_json(value: object) -> None:
    import msgspec

    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def note(text: str) -> None:
    print(text, file=sys.stderr)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], markdown: bool = False) -> None:
    """Columns with nothing in them are left out. In a pipe no line is wrapped."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    cells = [["" if cell is None else str(cell) for cell in row] for row in rows]
    used = [n for n in range(len(header)) if any(row[n] for row in cells)]
    if markdown:
        table = Table(box=box.MARKDOWN)
        header = [title.replace("\n", " ") for title in header]
    else:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
    for n in used:
        numeric = all(row[n][:1] in "+-0123456789" for row in cells)
        table.add_column(header[n], justify="right" if numeric else "left", overflow="fold")
    for row in cells:
        table.add_row(*(row[n] for n in used))
    fitted = sys.stdout.isatty() and not markdown
    console = Console(markup=False, highlight=False, emoji=False, width=None if fitted else 400, force_terminal=fitted)
    with console.capture() as capture:
        console.print(table)
    print(*(line.rstrip() for line in capture.get().splitlines()), sep="\n")


def print_text(text: str) -> None:
    """Wrapped between words, on a terminal."""
    print(
        textwrap.fill(text, shutil.get_terminal_size().columns, subsequent_indent="  ") if sys.stdout.isatty() else text
    )


def print_reasons(title: str, reasons: dict[str, str]) -> None:
    """Each reason once, after all that it holds for. One that only leads up to another counts as that other."""
    causes = {name: min(filter(reason.endswith, reasons.values()), key=len) for name, reason in reasons.items()}
    for cause in dict.fromkeys(causes.values()):
        print_text(f"{title}: {', '.join(name for name in causes if causes[name] == cause)}: {cause}")


def number(value: float | None, form: str, unit: str = "") -> str | None:
    """A cell of a table, which is empty where there is no value."""
    return None if value is None else format(value, form) + unit


@contextmanager
def working(stage: str) -> Iterator[Callable[[str], object]]:
    """On a terminal a spinner, and a way to change its text. What libraries print meanwhile stays out of stdout."""
    if not sys.stderr.isatty():
        with redirect_stdout(sys.stderr):
            yield lambda text: None
        return
    from rich.console import Console

    with Console(stderr=True).status(stage) as status, redirect_stdout(sys.stderr):
        yield status.update
