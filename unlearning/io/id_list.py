"""Reading a list of sample ids: one a line, or the `id` column of a CSV file."""

import csv
import re
from pathlib import Path

from unlearning.errors import InputError
from unlearning.io.delimited import (
    CODE_FENCE,
    DELIMITERS,
    HEADER_SEARCH_LINES,
    ROUNDED_BY_SPREADSHEET,
    cells_of,
)
from unlearning.io.text_files import read_text

MAX_IDS = 100_000
MAX_BYTES = 16 * 2**20


def read_id_list(path: Path) -> list[str]:
    """The distinct ids in a file, in order. Ids are text, so leading zeros count."""
    usage = "samples: takes the path of an id list, a file with one id a line."
    text = CODE_FENCE.sub("", read_text(path, MAX_BYTES, "Split it into several requests.", usage))
    try:
        ids = _id_column(text, path)
        if ids is None:
            ids = _one_a_line(text, path)
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV ({error}). Check its quotes.") from None
    distinct = list(dict.fromkeys(filter(None, ids)))
    if not distinct:
        raise InputError(f"{path} holds no ids. Give one a line, or a CSV column named id.")
    for value in filter(ROUNDED_BY_SPREADSHEET.fullmatch, distinct):
        raise InputError(
            f"{path} holds {value}, a long number that a spreadsheet has rounded. "
            "Format the column as text and export it again."
        )
    return distinct


def _id_column(text: str, path: Path) -> list[str] | None:
    """The cells under a header named `id`, which may stand below a title."""
    lines = text.lstrip().split("\n")
    for number, line in enumerate(lines[:HEADER_SEARCH_LINES]):
        for delimiter in DELIMITERS:
            header = [cell.casefold() for row in cells_of(line, delimiter) for cell in row]
            if "id" not in header:
                continue
            if header.count("id") > 1:
                raise InputError(f"{path} has two columns named id. Keep one.")
            body = "\n".join(lines[number + 1 :])
            if len(header) == 1:
                return [v for v in _one_a_line(body, path, number + 2) if v.casefold() != "id"]
            column = header.index("id")
            cells = [row[column] for row in cells_of(body, delimiter) if len(row) > column]
            return [cell for cell in cells if cell.casefold() != "id"]
    return None


def _one_a_line(text: str, path: Path, first_line: int = 1) -> list[str]:
    ids = []
    for number, line in enumerate(text.split("\n"), first_line):
        value = line.strip().rstrip(DELIMITERS).strip()
        if re.fullmatch(r'"([^"]|"")*"', value):
            value = value[1:-1].replace('""', '"').strip()
        elif any(delimiter in value for delimiter in ",;\t"):
            raise InputError(
                f"Line {number} of {path} has several values, and no header says which is the "
                'id. Add a header row with a column named id, or put the id in "double quotes".'
            )
        ids.append(value)
    return ids
