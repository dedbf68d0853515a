"""How the first rules of reading choose a format, and read a table."""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unlearning.data.identity import RowChecks
from unlearning.data.images import coco, folders
from unlearning.data.images.decoding import is_image
from unlearning.data.images.path_lists import read_path_lists
from unlearning.data.images.paths import Images
from unlearning.data.images.samples import Listing
from unlearning.data.layout import Place, name_within, split_named, split_of, test_split_of
from unlearning.data.plan import Use
from unlearning.data.reading import FORMAT, PATH_COLUMNS, TABLE_ROLES
from unlearning.data.source import Source
from unlearning.data.tables.features import NUMBER, table_source
from unlearning.data.tables.records import Records, missing_column
from unlearning.data.v1.rules import FIRST
from unlearning.errors import InputError, listing
from unlearning.io import delimited
from unlearning.io.table import Table

_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def first_format(
    found: Listing, path: Path, files: Sequence[Path], task: str
) -> Listing | Callable[[], Source]:
    """The first of Parquet, JSON, CSV and folders that is there, whatever else is."""
    root = found.plan.root
    images = [file for file in files if is_image(file, FIRST)]

    def of_kind(*suffixes: str) -> dict[Path, str]:
        matching = [file for file in files if file.suffix.lower() in suffixes]
        splits = {file: (path.is_dir() and split_of(file, root)) or "train" for file in matching}
        wanted = {"train": "train", test_split_of(splits.values()): "test"}
        return {f: wanted[name] for name in wanted for f, split in splits.items() if split == name}

    others = (*delimited.SUFFIXES, ".json")
    if path.is_file() and not images and path.suffix.lower() not in others:
        return functools.partial(_parquet, found, {path: "train"}, task)
    stays = found.reading.last_format == ".csv" and of_kind(*delimited.SUFFIXES)
    if not stays and (splits := of_kind(".parquet")):
        return functools.partial(_parquet, found, splits, task)
    if task in ("detect", "retrieve") and (splits := of_kind(".json")):
        if coco.list_coco(found, list(splits), splits.__getitem__, task):
            return found
    elif splits := of_kind(*delimited.SUFFIXES):
        found.plan.ways[FORMAT] = ".csv"
        tables = [read_table(file, (*PATH_COLUMNS, "label")) for file in splits]
        if task == "classify" and all(t.columns.keys().isdisjoint(PATH_COLUMNS) for t in tables):
            return functools.partial(_table, found, tables, splits)
        return read_path_lists(found, tables, splits.__getitem__, Images(root, ()), task)
    elif path.is_dir() and task == "segment":
        return folders.list_mask_folders(found, images)
    elif path.is_dir() and task == "classify":
        return folders.list_class_folders(found, images, _places)
    raise InputError(
        f"{path} holds no data for task={task}. docs/data-formats.md lists the formats."
    )


def read_table(path: Path, wanted: Sequence[str]) -> Table:
    table = delimited.read_delimited(path, wanted, lenient=True)
    if table.columns.keys().isdisjoint(wanted):
        raise InputError(
            f"{path} has no header row with any of the columns {listing(wanted)}. Add one."
        )
    for name in ("id", "subject"):
        table.require_unrounded(name, lenient=True)
    return table


def _parquet(found: Listing, splits: dict[Path, str], task: str) -> Source:
    from unlearning.data.parquet import ParquetFile, read_images  # slow to import

    files = [ParquetFile(path, found.reading) for path in splits]
    if task == "classify" and all(file.image is None for file in files):
        return _table(found, [file.as_table(found.plan) for file in files], splits)
    return read_images(found, files, splits.__getitem__, task)


def _table(found: Listing, tables: Sequence[Table], splits: dict[Path, str]) -> Source:
    """Its features are the columns that have a number in them."""
    reading = found.reading
    plan = found.plan
    for table in (table for table in tables if "label" not in table.columns):
        raise missing_column(table, "label", reading)
    records = Records(tables, lambda t: [splits[t.path]] * len(t), reading, plan, True, TABLE_ROLES)
    free = {name: records.texts(name) for name in sorted(records.names) if name not in TABLE_ROLES}
    features = {name: cells for name, cells in free.items() if any(map(NUMBER.fullmatch, cells))}
    if not features:
        raise InputError(f"{tables[0]} has neither images nor numbers.")
    plan.columns |= dict.fromkeys(features, Use("feature", "numbers"))
    records.leave_others("it has no numbers")
    checks = RowChecks.without_paths(records.place, len(records))
    return table_source(records, list(features), numbers_in(features, checks), checks)


def numbers_in(columns: dict[str, list[str]], checks: RowChecks) -> NDArray[np.float32]:
    numbers = np.zeros((len(checks.unusable), len(columns)), np.float32)
    for place, (name, cells) in enumerate(columns.items()):
        # A comma is a decimal one, unless no cell of the column shows that it cannot mean 1,000.
        decimal_commas = any(
            "," in c and NUMBER.fullmatch(c) and not _THOUSANDS.fullmatch(c) for c in cells
        )
        faults: dict[str, list[int]] = {}
        for row, cell in enumerate(cells):
            if not NUMBER.fullmatch(cell) or abs(value := float(cell.replace(",", "."))) > 1e38:
                fault = "is no plain number. Correct it or remove the row."
            elif ("." if decimal_commas else ",") in cell:
                fault = "may hold a thousands separator. Save numbers without."
            else:
                numbers[row, place] = value + 0.0  # -0 and 0 are one number
                continue
            faults.setdefault(fault, []).append(row)
        for fault, rows in faults.items():
            checks.refuse(rows, f"The {name} in {checks.place(rows[0])} {fault}", cells[rows[0]])
    return numbers


def _places(folders: Collection[Path], root: Path) -> dict[Path, Place]:
    """Any folder named train at the top makes splits of them all."""
    paths = {f: tuple(name_within(f, root).split("/")) if f != root else () for f in folders}
    if all(split_named(path[0]) != "train" for path in paths.values() if path):
        return {folder: Place(None, path) for folder, path in paths.items()}
    return {f: Place(split_named(path[0]) if path else None, path[1:]) for f, path in paths.items()}
