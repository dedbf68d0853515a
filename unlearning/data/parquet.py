"""Parquet files in the Hugging Face layout, and tables of numbers in Parquet."""

import functools
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from unlearning.data import annotations
from unlearning.data.layout import Part
from unlearning.data.samples import Annotator, Listing, Sample, assembled
from unlearning.data.source import Indices, Source
from unlearning.data.tables import from_tables
from unlearning.errors import InputError, listing
from unlearning.io.delimited import Table

_CHUNK_ROWS = 256
_NEEDED = {
    "classify": ("label",),
    "detect": ("objects",),
    "segment": ("mask", "annotation"),
    "retrieve": ("captions", "caption"),
}


def read_parquet(parts: list[Part], task: str) -> Source:
    files = [_File(part) for part in parts]
    if task == "classify" and all(file.image is None and "label" in file.stored for file in files):
        return from_tables([file.as_table() for file in files])
    found, starts = Listing([]), []
    for file in files:
        starts.append(len(found.samples))
        file.list_into(found, task)

    def read(rows: Indices) -> Iterator[bytes]:
        for file, start, end in zip(files, starts, [*starts[1:], len(found.samples)], strict=True):
            yield from file.images(rows[(start <= rows) & (rows < end)] - start)

    return assembled(found, read)


class _File:
    def __init__(self, part: Part) -> None:
        self.path, self.in_test = part
        with self._reading():
            self.schema = pq.read_schema(self.path)
        self.stored = {name.strip().lower(): name for name in self.schema.names}
        if len(self.stored) < len(self.schema.names):
            raise InputError(f"Two columns of {self.path} have the same name. Rename one.")
        self.image = self.stored.get("image") or self.stored.get("img")

    def cells(self, *columns: str | None) -> Iterator[tuple[Any, ...]]:
        """Row by row, so that a file larger than memory can be read."""
        with self._reading(), pq.ParquetFile(self.path, buffer_size=2**20) as file:
            for chunk in file.iter_batches(_CHUNK_ROWS, columns=list(filter(None, columns))):
                yield from zip(
                    *(chunk[c].to_pylist() if c else [None] * len(chunk) for c in columns),
                    strict=True,
                )

    def images(self, rows: Indices) -> Iterator[bytes]:
        """Of ascending rows. A simulated client has few of them, and reads only their groups."""
        with self._reading(), pq.ParquetFile(self.path, buffer_size=2**20) as file:
            start = 0
            for group in range(file.num_row_groups):
                end = start + file.metadata.row_group(group).num_rows
                wanted = np.searchsorted(rows, start) < np.searchsorted(rows, end)
                for chunk in (
                    file.iter_batches(_CHUNK_ROWS, [group], [self.image], use_threads=False)
                    if wanted
                    else ()
                ):
                    first, last = np.searchsorted(rows, (start, start + len(chunk)))
                    yield from map(_file_in, chunk[0].take(rows[first:last] - start).to_pylist())
                    start += len(chunk)
                start = end

    def as_table(self) -> Table:
        columns = self._plain_columns()
        rows = [
            dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)
        ]
        return Table(self.path, self.in_test, list(columns), list(enumerate(rows, 1)), unit="row")

    def list_into(self, found: Listing, task: str) -> None:
        own = next((self.stored[name] for name in _NEEDED[task] if name in self.stored), None)
        if self.image is None or own is None:
            raise InputError(
                f"For task={task}, {self.path} needs columns named image and {_NEEDED[task][0]}. "
                f"It has: {listing(self.schema.names)}."
            )
        columns, names = self._plain_columns(), self._class_names(own)
        found.classes = found.classes or names
        for row, (image, cell) in enumerate(
            self.cells(self.image, None if task == "classify" else own)
        ):
            name = image.get("path") if isinstance(image, dict) else ""
            place, cells = f"row {row + 1} of {self.path}", {n: c[row] for n, c in columns.items()}
            sample = Sample(place, name or "", self.in_test, cells)
            sample.annotator = _annotator(task, cell, sample.columns.get("label", ""), names)
            found.samples.append(sample)
            if encoded := _file_in(image):
                found.problems += filter(None, [sample.examine(encoded)])
            else:
                found.problems.append(
                    sample.problem(
                        f"Row {row + 1} of {self.path} has no image. The image column must hold "
                        "each image file's bytes, alone or as {bytes, path}."
                    )
                )

    def _plain_columns(self) -> dict[str, list[str]]:
        files = (self.image, self.stored.get("mask"))
        plain = {
            name: column
            for name, column in self.stored.items()
            if column not in files and not pa.types.is_nested(self.schema.field(column).type)
        }
        for name in {"label", "id", "subject"} & (self.stored.keys() - plain.keys()):
            raise InputError(
                f"The {name} column of {self.path} must hold one text or number a row."
            )
        columns: dict[str, list[str]] = {name: [] for name in plain}
        texts: dict[str, str] = {}  # labels and subjects repeat, and each is kept once
        for cells in self.cells(*plain.values()) if plain else ():
            for column, text in zip(columns.values(), map(_text, cells), strict=True):
                column.append(texts.setdefault(text, text))
        if "label" in columns:
            names = self._class_names(self.stored["label"])
            columns["label"] = [_named(label, names) for label in columns["label"]]
        return columns

    def _class_names(self, column: str) -> list[str]:
        """The names that Hugging Face stores beside class numbers, however deep in the column."""
        try:
            feature = json.loads(self.schema.metadata[b"huggingface"])["info"]["features"][column]
        except (TypeError, KeyError, ValueError):
            return []
        found = re.search(r'"names": (\[(?:"(?:[^"\\]|\\.)*"|[^]"])*\])', json.dumps(feature))
        is_text = pa.types.is_string(self.schema.field(column).type)
        return [str(name) for name in json.loads(found[1])] if found and not is_text else []

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"Cannot read {self.path} as Parquet: {str(error).strip().rstrip('.')}. "
                "Replace it with a whole copy."
            ) from None


def _annotator(task: str, cell: Any, label: str, names: list[str]) -> Annotator | None:
    if task == "detect":
        return lambda size: annotations.of_boxes(_boxes_in(cell, names), size)
    if task == "segment":  # masks stay in memory, where compressed they take little
        return functools.partial(annotations.of_mask, lambda: _file_in(cell))
    if task == "retrieve":
        return lambda _: annotations.of_captions(cell if isinstance(cell, list) else [cell], label)
    return None


def _boxes_in(cell: Any, names: list[str]) -> list[tuple[Any, str]]:
    """A list of objects, or one object of lists."""
    try:
        if isinstance(cell, dict):
            pairs = list(zip(cell["bbox"] or (), cell["category"] or (), strict=True))
        else:
            pairs = [(one["bbox"], one["category"]) for one in cell or ()]
    except (KeyError, TypeError, ValueError):
        raise ValueError("objects must hold a bbox and a category for each box") from None
    return [(box, _named(_text(category), names)) for box, category in pairs]


def _file_in(cell: Any) -> bytes:
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    return content if isinstance(content, bytes) else b""


def _named(label: str, names: list[str]) -> str:
    return names[int(label)] if label.isdecimal() and int(label) < len(names) else label


def _text(value: Any) -> str:
    if isinstance(value, float):  # a column of whole numbers with gaps is saved as floats
        return "" if np.isnan(value) else str(int(value)) if value.is_integer() else str(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    return "" if value is None else str(value).strip()
