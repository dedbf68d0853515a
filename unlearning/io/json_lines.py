"""Reading JSON Lines: an object for each row."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unlearning.errors import InputError
from unlearning.io.delimited import MAX_BYTES, lines_of
from unlearning.io.table import Cell, Table, column_name
from unlearning.io.text_files import read_text

SUFFIXES = (".jsonl", ".ndjson")
MAX_COLUMNS = 10_000


def read_json_lines(path: Path, encoding: str = "") -> Table:
    text = read_text(path, MAX_BYTES, "Split it into several files.", encoding=encoding)
    rows = []
    numbers = []
    for number, line in enumerate(lines_of(text), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line.removeprefix("\ufeff"), object_pairs_hook=_without_repeats)
            if not isinstance(row, dict):
                raise ValueError("it is no object")
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"Line {number} of {path} is not valid JSON Lines: {getattr(error, 'msg', error)}. "
                "Each line must be one whole object."
            ) from None
        rows.append(row)
        numbers.append(number)
    if not rows:
        raise InputError(f"{path} is empty. Export it again, or remove it.")
    return sparse_table(path, rows, numbers)


def sparse_table(
    path: Path, rows: Sequence[dict[str, Cell]], numbers: Sequence[int], unit: str = "line"
) -> Table:
    columns = columns_of(rows, path)
    named = functools.cache(column_name)
    nulls: dict[str, set[int]] = {}
    for number, row in zip(numbers, rows, strict=True):
        for key in (key for key, cell in row.items() if cell is None):
            nulls.setdefault(named(key), set()).add(number)
    return Table(path, columns, numbers, unit, sparse=True, nulls=nulls)


def columns_of(rows: Sequence[dict[str, Cell]], path: Path) -> dict[str, list[Cell]]:
    """A key that a row lacks is a gap."""
    keys = dict.fromkeys(key for row in rows for key in row)
    if len(keys) > MAX_COLUMNS:
        raise InputError(
            f"{path} has more than {MAX_COLUMNS:,} keys. Give every row the same ones."
        )
    columns: dict[str, list[Cell]] = {}
    for key in keys:
        cells = [row.get(key) for row in rows]
        name = column_name(key)
        if name in columns:  # the key has another letter case in some rows
            pairs = list(zip(columns[name], cells, strict=True))
            if any(None not in pair for pair in pairs):
                raise InputError(f"Two columns of {path} have the same name, {name}. Rename one.")
            cells = [first if second is None else second for first, second in pairs]
        columns[name] = cells
    return columns


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("it has a key twice")
    return found
