"""Reading a CSV file as a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from unlearning.errors import InputError, listing
from unlearning.io.text_files import read_text

SUFFIXES = (".csv", ".tsv")
MAX_BYTES = 512 * 2**20
DELIMITERS = ",;\t|"
HEADER_SEARCH_LINES = 10
ROUNDED_BY_SPREADSHEET = re.compile(r"\d[.,]\d+E\+\d+")
CODE_FENCE = re.compile(r"^```\w*$", re.MULTILINE)  # left by copying from a ticket or a chat


@dataclass(frozen=True)
class Table:
    path: Path
    in_test: bool
    header: list[str]  # in lower case
    rows: list[tuple[int, dict[str, str]]]  # each with its number
    unit: str = "line"

    def place(self, number: int) -> str:
        return f"{self.unit} {number} of {self.path}"


def read_table(path: Path, in_test: bool, wanted: Collection[str]) -> Table:
    """Its header, which may stand below a title, has one of the `wanted` names."""
    lines = CODE_FENCE.sub("", read_text(path, MAX_BYTES, "Split it into several files.")).split(
        "\n"
    )
    filled = [number for number, line in enumerate(lines) if line.strip(DELIMITERS + " ")]
    try:
        for start in filled[:HEADER_SEARCH_LINES]:
            headers = {
                d: [cell.casefold() for cell in cells_of(lines[start], d)[0]] for d in DELIMITERS
            }
            delimiter = max(
                headers, key=lambda d: (len(set(headers[d]) & set(wanted)) > 0, len(headers[d]))
            )
            if set(headers[delimiter]) & set(wanted):
                return Table(
                    path, in_test, *_body(path, headers[delimiter], lines, start + 1, delimiter)
                )
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV ({error}). Check its quotes.") from None
    raise InputError(
        f"{path} has no header row with any of the columns {listing(wanted)}. Add one."
    )


def cells_of(text: str, delimiter: str) -> list[list[str]]:
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in rows]


def _body(
    path: Path, header: list[str], lines: list[str], start: int, delimiter: str
) -> tuple[list[str], list[tuple[int, dict[str, str]]]]:
    named = list(filter(None, header))  # a column without a name is an index, or empty
    if len(set(named)) < len(named):
        raise InputError(f"Two columns of {path} have the same name. Rename one.")
    reader = csv.reader(
        (f"{line}\n" for line in lines[start:]), delimiter=delimiter, skipinitialspace=True
    )
    rows = []
    for raw in reader:
        cells, number = [cell.strip() for cell in raw], start + reader.line_num
        if not any(cells) or [cell.casefold() for cell in cells] == header:
            continue
        if any(cells[len(header) :]):
            raise InputError(
                f"Line {number} of {path} has more values than the header has names. Put a value "
                f'that holds {delimiter!r} in "double quotes".'
            )
        row = dict.fromkeys(named, "") | {
            name: cell for name, cell in zip(header, cells, strict=False) if name
        }
        for name in ("id", "subject"):
            if ROUNDED_BY_SPREADSHEET.fullmatch(row.get(name, "")):
                raise InputError(
                    f"The {name} in line {number} of {path} is a long number that a spreadsheet "
                    "has rounded. Format the column as text and export it again."
                )
        rows.append((number, row))
    return named, rows
