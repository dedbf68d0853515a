"""Reading a list of ids, whole or not at all: one a line, or a column of a table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from unlearning.errors import InputError
from unlearning.io import json_lines, workbooks
from unlearning.io.delimited import CODE_FENCE, DELIMITERS, parse_delimited
from unlearning.io.placeholders import placeholders_among
from unlearning.io.table import HEADER_SEARCH_LINES, Line, Table, column_name, text_of
from unlearning.io.text_files import read_text
from unlearning.spelling import unquoted

MAX_IDS = 100_000
MAX_BYTES = 16 * 2**20


def read_id_list(path: Path, names: Sequence[str] = ("id",)) -> list[str]:
    """The distinct ids, in order, from the first of these columns. Leading zeros count."""
    table = _table(path, names)
    name = next((name for name in names if name in table.columns), None)
    if name is None:
        raise InputError(f"{table} has no column named {names[0]}. Give that name to the ids'.")
    table.require_unrounded(name)
    table = table.as_shown()
    table.require_as_shown(name)
    ids = table.texts(name)
    position = list(table.columns).index(name)
    table.require_no_hidden_rows()
    spaced = 2 * sum(" " in one for one in ids) > len(ids)  # otherwise, words make a title
    for number, cells in table.title:
        above = text_of(cells[position]) if len(cells) >= len(table.columns) else ""
        if above and (spaced or " " not in above) and not above.startswith("sep="):
            raise InputError(
                f"{table.unit.capitalize()} {number} of {table} looks like an id, but stands above "
                "the header. Move it below, or remove it."
            )
    for row, cell in enumerate(table.columns[name]):
        if not ids[row] or "\n" in ids[row] or isinstance(cell, list | dict):
            raise InputError(
                f"There is no single {name} in {table.place(row)}. Correct it, or remove that row."
            )
    if void := placeholders_among(ids):
        row = next(row for row, one in enumerate(ids) if one in void)
        raise InputError(
            f"The {name} in {table.place(row)} is a placeholder or an error value. Correct it, or "
            "remove that row."
        )
    if not ids:
        raise InputError(f"{path} holds no ids. Give one a line, or a column named {names[0]}.")
    return list(dict.fromkeys(ids))


def _table(path: Path, names: Sequence[str]) -> Table:
    if path.suffix.lower() in workbooks.SUFFIXES:
        return _sheet(path, names)
    usage = "The target takes the path of an id list, a file with one id a line."
    text = CODE_FENCE.sub("", read_text(path, MAX_BYTES, "Split it into several requests.", usage))
    if path.suffix.lower() in json_lines.SUFFIXES and text.lstrip().startswith("{"):
        return json_lines.read_json_lines(path)
    lines = text.split("\n")
    values = [line.strip().rstrip(DELIMITERS).strip() for line in lines]
    top = [value for value in values if value][:HEADER_SEARCH_LINES]
    if any(_has_several(value) or "|" in value for value in top):
        table = parse_delimited(path, lines, names)
        if len(table.columns) + table.unnamed > 1 and not table.columns.keys().isdisjoint(names):
            return table
    return _one_column(Table(path, {}, ()), [(n, [v]) for n, v in enumerate(values, 1) if v], names)


def _sheet(path: Path, names: Sequence[str]) -> Table:
    (name, sheet), *others = workbooks.read_sheets(path).items()
    if others:
        raise InputError(f"{path} has several sheets. Keep the one with the ids, or join them.")
    filled = [(number, [cell for cell in cells if cell != ""]) for number, cells in sheet.lines]
    if all(len(cells) == 1 for _, cells in filled):
        looks = {
            number: look
            for column_looks in sheet.looks.values()
            for number, look in column_looks.items()
        }
        empty = Table(path, {}, (), "row", name, hidden=sheet.hidden, looks={names[0]: looks})
        return _one_column(empty, list(filled), names)
    return workbooks.as_table(path, name, sheet, names)


def _one_column(empty: Table, lines: list[Line], names: Sequence[str]) -> Table:
    """It needs no header."""
    headers = [n for n, (_, (cell,)) in enumerate(lines) if column_name(cell).strip('"') in names]
    start = headers[0] if headers and headers[0] < HEADER_SEARCH_LINES else 0
    body = [line for n, line in enumerate(lines) if n >= start and n not in headers]
    ids = [cell if empty.sheet else _unquoted(empty, n, cell, names[0]) for n, (cell,) in body]
    numbers = [number for number, _ in body]
    return replace(empty, columns={names[0]: ids}, numbers=numbers, title=lines[:start])


def _has_several(value: str) -> bool:
    return unquoted(value) is None and any(delimiter in value for delimiter in ",;\t")


def _unquoted(table: Table, number: int, value: str, name: str) -> str:
    if (inner := unquoted(value)) is not None:
        return inner
    if _has_several(value):
        raise InputError(
            f"Line {number} of {table} has several values, and no header says which is the id. "
            f'Add a header row with a column named {name}, or put the id in "double quotes".'
        )
    if value.startswith('"'):
        raise InputError(f"A quote in line {number} of {table} is not closed. Close or remove it.")
    return value
