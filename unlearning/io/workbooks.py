"""Reading an Excel workbook's sheets."""

import io
import warnings
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from unlearning.errors import InputError, listing
from unlearning.io.problems import BadData, Problem
from unlearning.io.table import HEADER_SEARCH_LINES, Line, Table, column_name, filled, header_among

SUFFIXES = (".xlsx", ".xlsm")


class Limits(NamedTuple):
    unpacked_bytes: int
    cells: int  # of the rectangle that a sheet's values span


OF_DATA = Limits(128 * 2**20, 20_000_000)


class Sheet(NamedTuple):
    lines: list[Line]  # those that hold anything
    hidden: int  # how many of them


def read_workbook(path: Path, wanted: Collection[str], sheet: str = "") -> Table:
    return chosen_sheet(path, read_sheets(path), wanted, sheet)


def chosen_sheet(
    path: Path, sheets: dict[str, Sheet], wanted: Collection[str], sheet: str
) -> Table:
    """The sheet of that name, or else the one whose header has a `wanted` name."""
    chosen = [name for name in sheets if column_name(name) == column_name(sheet)]
    if sheet and not chosen:
        text = f"{path} has no sheet {sheet!r}. Correct that setting."
        raise BadData(Problem(text, detail=f"It has: {listing(sheets)}."))
    tables = [as_table(path, name, sheets[name], wanted) for name in (chosen if sheet else sheets)]
    known = [table for table in tables if not table.columns.keys().isdisjoint(wanted)]
    if len(known) > 1:
        text = f"Several sheets of {path} could be the data. Choose one with sheet=NAME."
        raise BadData(Problem(text, detail=f"They are: {listing(t.sheet for t in known)}."))
    table = max(known or tables, key=lambda table: len(table.columns))
    if table.hidden:
        table.notes.append(f"{table} has {table.hidden:,} hidden rows, which are read too.")
    if not sheet and (others := [name for name in sheets if name != table.sheet]):
        table.notes.append(f"Only {table} is read, and not {listing(others)}. Set sheet to choose.")
    return table


def as_table(path: Path, name: str, sheet: Sheet, wanted: Collection[str]) -> Table:
    lines = sheet.lines
    candidates = [[*map(column_name, cells)] for _, cells in lines[:HEADER_SEARCH_LINES]]
    chosen = header_among(candidates, wanted)
    header = candidates[chosen]
    empty = Table(path, {}, (), "row", name, title=lines[:chosen], hidden=sheet.hidden)
    return filled(empty, header, lines[chosen + 1 :], strict=not {*header}.isdisjoint(wanted))


def read_sheets(
    path: Path, content: bytes | None = None, limits: Limits = OF_DATA
) -> dict[str, Sheet]:
    """Those that hold anything. A merged cell's value stands in each of its rows."""
    import openpyxl  # slow to import

    try:
        file = path.open("rb") if content is None else io.BytesIO(content)
        with file, zipfile.ZipFile(file) as archive, warnings.catch_warnings(action="ignore"):
            if sum(member.file_size for member in archive.infolist()) > limits.unpacked_bytes:
                most = f"{limits.unpacked_bytes // 2**20} MiB"
                raise InputError(f"{path} unpacks to more than {most}. Save it as 'CSV UTF-8'.")
            values = openpyxl.load_workbook(file, data_only=True, keep_links=False)
            sheets = {sheet.title: _read(path, sheet, limits.cells) for sheet in values.worksheets}
            if any("" in cells for sheet in sheets.values() for _, cells in sheet.lines):
                _require_computed(path, values, openpyxl.load_workbook(file, read_only=True))
    except InputError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl raise many kinds
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"Cannot read {path} as an Excel workbook: {cause}. "
            "Save it again as .xlsx, without a password."
        ) from None
    if not any(sheet.lines for sheet in sheets.values()):
        raise InputError(f"{path} is empty. Export it again, or remove it.")
    return {name: sheet for name, sheet in sheets.items() if sheet.lines}


def _read(path: Path, sheet: Any, most: int) -> Sheet:
    if sheet.max_row * sheet.max_column > most:
        raise InputError(
            f"Sheet {sheet.title} of {path} spans more than {most:,} cells. Delete its empty "
            "rows and columns, or save it as 'CSV UTF-8'."
        )
    rows = [
        ["" if cell is None else cell.strip() if isinstance(cell, str) else cell for cell in row]
        for row in sheet.iter_rows(min_row=1, min_col=1, values_only=True)
    ]
    present = [cells.count("") < len(cells) for cells in rows]  # a header may be merged downwards
    for merged in sheet.merged_cells.ranges:
        for cells in rows[merged.min_row : merged.max_row]:
            cells[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    lines: list[Line] = [(n, cells) for n, cells in enumerate(rows, 1) if present[n - 1]]
    hidden = {number for number, row in sheet.row_dimensions.items() if row.hidden}
    return Sheet(lines, sum(number in hidden for number, _ in lines))


def _require_computed(path: Path, values: Any, formulas: Any) -> None:
    """A workbook that a program wrote has formulas without their results."""
    for sheet in formulas.worksheets:
        sheet.reset_dimensions()
        for cell in (cell for row in sheet.iter_rows() for cell in row if cell.data_type == "f"):
            result = values[sheet.title][cell.coordinate]
            if result.value is None and result.data_type == "n":
                raise InputError(
                    f"The formula in cell {cell.coordinate} of sheet {sheet.title} of {path} has "
                    "no result. Open the workbook in a spreadsheet program, and save it."
                )
