"""What a caller gives a model to predict from: files, or rows that are in memory."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from unlearning.errors import InputError
from unlearning.io.json_lines import sparse_table
from unlearning.io.table import Cell, Table

Source = Path | Table
ROWS = Path("the rows that were given")
_FORMS = "Give a path, a list of paths, a DataFrame, or a dict or a list of dicts by column name."


def sources_of(given: Any) -> list[Source]:
    if isinstance(given, str | os.PathLike):
        return [Path(given)]
    if hasattr(given, "notna") and hasattr(given, "columns"):  # pandas
        if given.columns.has_duplicates:
            raise InputError("Two columns of the DataFrame have the same name. Rename one.")
        given = given.astype(object).where(given.notna(), None).to_dict("records")
    elif hasattr(given, "__arrow_c_stream__"):  # such as Polars and Arrow
        import pyarrow  # slow to import

        given = pyarrow.table(given).to_pylist()
    elif isinstance(given, Mapping):
        given = _rows_of(given)
    items = list(given) if isinstance(given, Iterable) else [given]
    if all(isinstance(item, str | os.PathLike) for item in items):
        return list(map(Path, items))
    if not all(isinstance(item, Mapping) for item in items):
        raise InputError(f"Values without the names of their columns could be misread. {_FORMS}")
    rows = [{str(name): _plain(cell) for name, cell in item.items()} for item in items]
    return [sparse_table(ROWS, rows, range(1, len(rows) + 1), "row")]


def _rows_of(columns: Mapping[Any, Any]) -> list[Mapping[Any, Any]]:
    """One row, unless every value is a column of cells."""
    if not all(np.ndim(cells) for cells in columns.values()):
        return [columns]
    if len({len(cells) for cells in columns.values()}) > 1:
        raise InputError("The columns differ in length. Give each a cell for every row.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _plain(cell: Any) -> Cell:
    if isinstance(cell, np.datetime64):
        cell = cell.astype("datetime64[us]")  # a finer one would become a number
    return cell.item() if isinstance(cell, np.generic) else cell
