"""Reading a spreadsheet of people who have asked to be forgotten, one request a row."""

import datetime
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pydantic import Field

from unlearning.data.reading import Reading
from unlearning.data.tables.cells import date_of, values_of
from unlearning.errors import InputError, listing
from unlearning.io import workbooks
from unlearning.io.delimited import lines_of, parse_delimited
from unlearning.io.placeholders import is_placeholder
from unlearning.io.table import RECALCULATE, Table, column_name, text_of
from unlearning.io.text_files import decoded
from unlearning.protocol.documents import MAX_SHEET_BYTES, MAX_SHEET_ROWS, Json, SheetRow
from unlearning.settings import DataSettings, Value
from unlearning.spelling import looks_like_several, unquoted

TOO_LARGE = "Split it into several sheets."
_SEVERAL = 'It seems to hold several ids. Give each person a row, or put one id in "double quotes".'
_FEWEST_FOR_A_HABIT = 10  # rows
_SERIAL_ZERO = datetime.date(1899, 12, 30)
_SERIALS = range(36_526, 73_051)  # of the years from 2000 to 2099
_LIMITS = workbooks.Limits(32 * 2**20, 1_000_000)
# A bare `id` is missing on purpose: it is as often the ticket's.
_USUAL_NAMES = {
    "subject": ("subject", "subject id", "person id", "patient id", "patient no", "patient number"),
    "reference": ("reference", "ticket", "ticket id", "ticket no", "ticket number", "case number"),
    "received": ("received", "received on", "received date", "date received"),
    "site": ("site", "client"),
}


class SheetSettings(DataSettings):
    reference_column: str = Field("", description="The column of the requests' references.")
    received_column: str = Field("", description="The column of the days on which they came.")
    site_column: str = Field("", description="The column of the clients that they concern.")

    @classmethod
    def names(cls) -> list[str]:
        return [*(f"{role}-column" for role in _USUAL_NAMES), "sheet", "encoding", "date-order"]


class RequestSheet(NamedTuple):
    rows: list[SheetRow]
    reading: Json  # the `columns` by role, the `unused` ones, and any `warnings`


def read_requests(
    name: str, content: bytes, given: Mapping[str, Value], site: str = ""
) -> RequestSheet:
    """It touches no disk, since the rows hold people's ids. `site` is for rows that name none."""
    settings = SheetSettings.checked(given)
    path = Path(name)
    if len(content) > MAX_SHEET_BYTES:
        raise InputError(f"{path} is larger than {MAX_SHEET_BYTES // 2**20} MiB. {TOO_LARGE}")
    table = _table(path, content, settings)
    columns = {role: one for role in _USUAL_NAMES if (one := _column(table, role, settings))}
    _require_readable(table, columns)
    days, warnings = _days(table, columns.get("received"), settings)
    rows = []
    shown = table.as_shown()
    # If most ids look like several, then that is how this organisation writes one.
    lists = [*map(looks_like_several, shown.texts(columns["subject"]))]
    is_usual = len(table) >= _FEWEST_FOR_A_HABIT and 2 * sum(lists) > len(table)
    for row, number in enumerate(table.numbers):
        cells = {role: shown.columns[column][row] for role, column in columns.items()}
        subject, at, reference = (text_of(cells.get(r)) for r in ("subject", "site", "reference"))
        problem = _subject_problem(table, columns["subject"], row)
        if (inner := unquoted(subject)) is not None:
            subject = inner
        elif (lists[row] and not is_usual) or any(mark in subject for mark in ",;\n"):
            problem = problem or _SEVERAL
        if "received" in columns and not days[row]:
            problem = problem or "It has no date of receipt. Write one such as 2026-03-31."
        rows.append(SheetRow(number, subject, at or site, reference, days[row], problem))
    if "received" not in columns:
        warnings.append("No column gives the date of receipt, so the deadlines run from today.")
    unused = [column for column in table.columns if column not in columns.values()]
    reading = {"columns": columns, "unused": unused, "warnings": [*table.notes, *warnings]}
    return RequestSheet(rows, reading)


def _table(path: Path, content: bytes, settings: SheetSettings) -> Table:
    usual = [one for names in _USUAL_NAMES.values() for one in names]
    wanted = {spelt for one in usual for spelt in (one, one.replace(" ", "_"))}
    wanted = {column_name(settings.subject_column)} if settings.subject_column else wanted
    if path.suffix.lower() in workbooks.SUFFIXES:
        sheets = workbooks.read_sheets(path, content, _LIMITS)
        return workbooks.chosen_sheet(path, sheets, wanted, settings.sheet)
    if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise InputError(f"{path} is neither CSV nor an Excel workbook. Save it as .xlsx or .csv.")
    if settings.sheet:
        raise InputError(f"{path} is no workbook, so it has no sheets. Leave out sheet.")
    return parse_delimited(path, lines_of(decoded(content, path, settings.encoding)), wanted)


def _column(table: Table, role: str, settings: SheetSettings) -> str | None:
    stated = {one: column_name(getattr(settings, f"{one}_column")) for one in _USUAL_NAMES}
    free = [name for name in table.columns if name not in stated.values()]
    found = [name for name in free if name.replace("_", " ").rstrip(".:") in _USUAL_NAMES[role]]
    if stated[role]:
        found = [stated[role]] if stated[role] in table.columns else []
    if len(found) > 1:
        raise InputError(
            f"Both {found[0]} and {found[1]} could be the {role}. Choose one with {role}-column."
        )
    if not found and (stated[role] or role == "subject"):
        raise InputError(
            f"{table} has no column {stated[role] or 'with the ids of the people'}. Set "
            f"{role}-column to the right one. Its columns are: {listing(table.columns)}."
        )
    return next(iter(found), None)


def _require_readable(table: Table, columns: Mapping[str, str]) -> None:
    if len({*columns.values()}) < len(columns):
        raise InputError("One column is named for two roles. Give each its own.")
    table.require_no_hidden_rows()
    if not len(table):
        raise InputError(f"{table} has no rows below its header. Add one for each person.")
    if len(table) > MAX_SHEET_ROWS:
        raise InputError(f"{table} has more than {MAX_SHEET_ROWS:,} rows. {TOO_LARGE}")


def _days(table: Table, column: str | None, settings: DataSettings) -> tuple[list[str], list[str]]:
    """For each row in ISO 8601, or empty; with any warnings."""
    if column is None:
        return [""] * len(table), []
    values, warnings = values_of(table, [column], Reading.model_construct(**dict(settings)))
    days = values[:, 0].tolist()
    notes = list(map(str, warnings))
    if serials := {
        n: _SERIAL_ZERO + datetime.timedelta(int(n)) for n in days if int(n) in _SERIALS
    }:
        notes.append("Dates of receipt that are numbers are taken as Excel's days. Check them.")
    return [str(serials.get(day) or date_of(day) or "") for day in days], notes


def _subject_problem(table: Table, column: str, row: int) -> str:
    cell = table.columns[column][row]
    number = table.numbers[row]
    look = table.looks.get(column, {}).get(number)
    if is_placeholder(text_of(cell)):
        return "It has no person's id."
    if isinstance(cell, bool | datetime.date | datetime.time | datetime.timedelta):
        return "The spreadsheet has turned its id into a date or the like. Format it as text."
    if look and look.is_formula:
        return f"Its id is a formula whose stored result is 0. {RECALCULATE}"
    if look and not look.shown:
        return "Its number format shows another id than the cell holds. Type the id as text."
    try:
        replace(table, columns={column: [cell]}, numbers=[number]).require_unrounded(column)
    except InputError:
        return "Its id is a long number that the spreadsheet has rounded. Format it as text."
    return ""
