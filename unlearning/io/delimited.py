"""Reading a CSV file as a spreadsheet saves it."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from unlearning.errors import InputError
from unlearning.io.table import HEADER_SEARCH_LINES, Line, Table, column_name, filled, header_among
from unlearning.io.text_files import read_text

SUFFIXES = (".csv", ".tsv")
MAX_BYTES = 512 * 2**20
DELIMITERS = ",;\t|"
_HEADER_LINES = 20  # a name may have line breaks
CODE_FENCE = re.compile(r"^```\w*$", re.MULTILINE)  # left by copying from a ticket or a chat


def read_delimited(
    path: Path,
    wanted: Collection[str],
    encoding: str = "",
    lenient: bool = False,
    prose: Collection[str] = (),
) -> Table:
    text = read_text(path, MAX_BYTES, "Split it into several files.", encoding=encoding)
    return parse_delimited(path, lines_of(text), wanted, lenient, prose)


def lines_of(text: str) -> list[str]:
    return CODE_FENCE.sub("", text).split("\n")


def parse_delimited(
    path: Path,
    lines: Sequence[str],
    wanted: Collection[str],
    lenient: bool = False,
    prose: Collection[str] = (),
) -> Table:
    """Its header, which may stand below a title, is the first line with a `wanted` name.

    With `lenient`, for the first rules of reading, a stray quote takes the next lines along. The
    columns in `prose` hold free text, which may well look like several rows.
    """
    named = str.casefold if lenient else column_name

    def names(start: int) -> tuple[str, list[str], int]:
        """Its delimiter, its names, and the lines that it takes."""
        span = [f"{line}\n" for line in lines[start : start + (1 if lenient else _HEADER_LINES)]]
        found = []
        for delimiter in DELIMITERS:
            reader = csv.reader(span, delimiter=delimiter, skipinitialspace=True)
            found.append((delimiter, [named(c.strip()) for c in next(reader)], reader.line_num))
        return max(found, key=lambda one: (not {*one[1]}.isdisjoint(wanted), len(one[1])))

    starts = (number for number, line in enumerate(lines) if line.strip(DELIMITERS + " "))
    top = [start for start, _ in zip(starts, range(HEADER_SEARCH_LINES), strict=False)]
    if not top:
        raise InputError(f"{path} is empty. Export it again, or remove it.")
    try:
        candidates = [*map(names, top)]
        chosen = header_among([header for _, header, _ in candidates], wanted, lenient)
        delimiter, header, height = candidates[chosen]
        title = [(start + 1, cells_of(lines[start], delimiter)) for start in top[:chosen]]
        empty = Table(path, {}, (), delimiter=delimiter, title=title)
        known = not {*header}.isdisjoint(wanted)
        width = len(header) if known and not lenient else 0
        start = top[chosen]
        next(_lines(empty, lines[: start + height], start, width))  # its quotes must be closed too
        free = [place for place, name in enumerate(header) if name in prose]
        body = _lines(empty, lines, start + height, width, free)
        return filled(empty, header, body, known, named)
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV ({error}). Check its quotes.") from None


def cells_of(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _lines(
    table: Table, lines: Sequence[str], start: int, width: int, free: Collection[int] = ()
) -> Iterator[Line]:
    """With a `width`, a value that runs over several lines must not have swallowed rows."""
    ended = (f"{lines[number]}\n" for number in range(start, len(lines)))
    reader = csv.reader(ended, delimiter=table.delimiter, skipinitialspace=True)
    before = start
    try:
        for cells in reader:
            done = start + reader.line_num
            if width and (done - before > 1 or (cells and cells[-1].endswith("\n"))):
                checked = [cell for place, cell in enumerate(cells) if place not in free]
                _require_closed(table, lines[before:done], checked, width)
            yield (before := done), [*map(str.strip, cells)]
    except csv.Error:
        raise InputError(
            f"A quote that opens in line {before + 1} of {table} is not closed there, so the next "
            "lines would be lost. Close or remove it. If the value really has several lines, join "
            "them."
        ) from None


def _require_closed(table: Table, lines: Sequence[str], cells: Sequence[str], width: int) -> None:
    list(csv.reader(lines, delimiter=table.delimiter, skipinitialspace=True, strict=True))
    for cell in cells:
        if 0 < cell.count("\n") * (width - 1) <= cell.count(table.delimiter):
            raise csv.Error
