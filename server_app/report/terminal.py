"""Printing for people. Everything is plain text: names may hold any characters."""

from collections.abc import Callable, Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_out = Console(soft_wrap=False, highlight=False)


def printable(text: object) -> str:
    """Text with its control characters made visible, so that none can steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))


def say(text: str = "") -> None:
    _out.print(Text(printable(text)), soft_wrap=True)


def table(columns: Iterable[str], rows: Iterable[Iterable[object]], whole: int = 0) -> None:
    """The first `whole` columns are never folded, so that their ids can be copied."""
    shown = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for place, column in enumerate(columns):
        shown.add_column(column, overflow="fold", no_wrap=place < whole)
    for row in rows:
        shown.add_row(*(Text("-" if cell is None else printable(cell)) for cell in row))
    _out.print(shown)


def captured(show: Callable[[], None]) -> str:
    """What `show` would print."""
    with _out.capture() as capture:
        show()
    return capture.get().rstrip()
