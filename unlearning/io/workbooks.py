"""Reading an Excel workbook's sheets."""

import io
import re
import warnings
import zipfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from unlearning.errors import InputError, listing
from unlearning.io.number_formats import shown_otherwise
from unlearning.io.problems import BadData, Problem
from unlearning.io.table import (
    HEADER_SEARCH_LINES,
    Cell,
    Line,
    Look,
    Table,
    column_name,
    filled,
    header_among,
)

SUFFIXES = (".xlsx", ".xlsm")
_STRICT = b"purl.oclc.org/ooxml/spreadsheetml"
_MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_AWAITS_RESULTS = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")
_CELLS_FOR_A_MERGED_ONE = 20  # in the time that they take


class Limits(NamedTuple):
    unpacked_bytes: int
    cells: int  # of the rectangle that a sheet's values span


OF_DATA = Limits(128 * 2**20, 20_000_000)


class Sheet(NamedTuple):
    lines: list[Line]  # those that hold anything
    hidden: int  # how many of them
    looks: dict[int, dict[int, Look]]  # by the column's place and the row's number
    uncomputed: set[int]  # the places of the columns whose formulas surely have no results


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
    looks = {
        header[place]: column_looks for place, column_looks in sheet.looks.items() if header[place]
    }
    empty = replace(empty, looks=looks, uncomputed={header[place] for place in sheet.uncomputed})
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
            awaits_results = _examined(path, archive, limits)
            values = openpyxl.load_workbook(file, data_only=True, keep_links=False)
            sheets = {sheet.title: _read(path, sheet, limits.cells) for sheet in values.worksheets}
            if any("" in c or 0 in c for sheet in sheets.values() for _, c in sheet.lines):
                for worksheet in openpyxl.load_workbook(file, read_only=True).worksheets:
                    _mark_zeros(
                        sheets[worksheet.title], _results(path, worksheet, values), awaits_results
                    )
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


def _examined(path: Path, archive: zipfile.ZipFile, limits: Limits) -> bool:
    """Whether its writer has left the formulas to be computed, which openpyxl does not tell."""
    parts = [name for name in archive.namelist() if name.endswith("/workbook.xml")]
    book = b"".join(map(archive.read, parts))
    if _STRICT in book:
        raise InputError(f"{path} is in Strict Open XML. Save it as an ordinary Excel workbook.")
    from openpyxl.utils import range_boundaries

    # openpyxl makes an object of each merged cell, before any limit could be checked.
    sheets = (archive.read(name) for name in archive.namelist() if "/worksheets/" in name)
    spans = (range_boundaries(span.decode()) for xml in sheets for span in _MERGED.findall(xml))
    corners = ([number or 0 for number in span] for span in spans)
    merged = sum((right - left + 1) * (low - top + 1) for left, top, right, low in corners)
    if merged > (most := limits.cells // _CELLS_FOR_A_MERGED_ONE):
        raise InputError(
            f"{path} has more than {most:,} merged cells. Unmerge them, or save it as 'CSV UTF-8'."
        )
    return bool(_AWAITS_RESULTS.search(book))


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
    return Sheet(lines, sum(number in hidden for number, _ in lines), _looks(sheet, rows), set())


def _looks(sheet: Any, rows: list[list[Cell]]) -> dict[int, dict[int, Look]]:
    looks: dict[int, dict[int, Look]] = {}
    for number, cells in enumerate(sheet.iter_rows(min_row=1, min_col=1), 1):
        for place, (cell, value) in enumerate(zip(cells, rows[number - 1], strict=True)):
            is_empty = value == "" or cell.value is None
            if not is_empty and (shown := shown_otherwise(value, cell.number_format)) is not None:
                looks.setdefault(place, {})[number] = Look(shown)
    for merged in sheet.merged_cells.ranges:
        column_looks = looks.get(merged.min_col - 1, {})
        if look := column_looks.get(merged.min_row):
            column_looks |= dict.fromkeys(range(merged.min_row, merged.max_row + 1), look)
    return looks


def _results(path: Path, formulas: Any, values: Any) -> dict[int, dict[int, Cell]]:
    """Of a sheet's formulas, by place and number. A workbook that a program wrote may have none."""
    formulas.reset_dimensions()
    results: dict[int, dict[int, Cell]] = {}
    for cell in (cell for row in formulas.iter_rows() for cell in row if cell.data_type == "f"):
        result = values[formulas.title][cell.coordinate]
        if result.value is None and result.data_type == "n":
            raise InputError(
                f"The formula in cell {cell.coordinate} of sheet {formulas.title} of {path} has "
                "no result. Open the workbook in a spreadsheet program, and save it."
            )
        results.setdefault(cell.column - 1, {})[cell.row] = result.value
    return results


def _mark_zeros(sheet: Sheet, results: dict[int, dict[int, Cell]], awaits_results: bool) -> None:
    """XlsxWriter stores 0 for every formula, and LibreOffice saves those zeros as results."""
    for place, column in results.items():
        zeros = [number for number, result in column.items() if result == 0 and result is not False]
        if zeros and (awaits_results or len(zeros) == len(column)):
            sheet.looks.setdefault(place, {}).update(dict.fromkeys(zeros, Look(is_formula=True)))
        if awaits_results and len(zeros) == len(column):
            sheet.uncomputed.add(place)
