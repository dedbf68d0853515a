"""Parquet files: tables, and images in the Hugging Face layout."""

import functools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from unlearning.data.images import annotations
from unlearning.data.images.samples import Annotator, Listing, Sample, assembled
from unlearning.data.plan import UNUSED, Plan, Use
from unlearning.data.reading import TABLE_ROLES, Reading
from unlearning.data.source import Indices, Source
from unlearning.data.tables.adapting import adapted
from unlearning.data.tables.records import Records
from unlearning.errors import InputError, listing
from unlearning.io.table import Table, column_name

_CHUNK_ROWS = 256
_HEADERS_READ = 16  # of each file's images; decoding checks the rest
_NEEDED = {
    "detect": ("objects",),
    "segment": ("mask", "annotation"),
    "retrieve": ("captions", "caption"),
}


def read_images(
    found: Listing, files: Sequence["ParquetFile"], split: Callable[[Path], str], task: str
) -> Source:
    reading = found.reading
    by_path = {file.path: file for file in files}
    tables = [adapted(file.as_table(found.plan, task), reading) for file in files]
    roles = ("label", "id", "subject", *(["split"] if reading.rules.reads_all_of_parquet else []))
    labelled = task == "classify"
    records = Records(
        tables, lambda t: [split(t.path)] * len(t), reading, found.plan, labelled, roles
    )
    records.leave_others("a model of images takes no other columns")
    spans: list[tuple[ParquetFile, int, Indices]] = []
    for table in records.tables:
        start = len(found.samples)
        spans.append((by_path[table.path], start, np.array(table.numbers, np.intp) - 1))
        spans[-1][0].list_into(found, table, records.in_test[start:].tolist(), task)

    def read(rows: Indices) -> Iterator[bytes]:
        for file, start, kept in spans:
            yield from file.images(kept[rows[(start <= rows) & (rows < start + len(kept))] - start])

    return assembled(found, read)


class ParquetFile:
    def __init__(self, path: Path, reading: Reading) -> None:
        self.path = path
        self.reading = reading
        with self._reading():
            self.schema = pq.read_schema(path)
        self._reads_all = reading.rules.reads_all_of_parquet
        named = column_name if self._reads_all else (lambda name: name.strip().lower())
        self.stored = {named(name): name for name in self.schema.names}
        if len(self.stored) < len(self.schema.names):
            raise InputError(f"Two columns of {path} have the same name. Rename one.")
        candidates = filter(None, map(self.stored.get, reading.named("path") or ("image", "img")))
        self.image = next((name for name in candidates if self._holds_files(name)), None)

    def _holds_files(self, column: str) -> bool:
        kind = self.schema.field(column).type
        holds_paths = pa.types.is_string(kind) or pa.types.is_large_string(kind)
        return not (holds_paths and self._reads_all)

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
                    yield from map(file_in, chunk[0].take(rows[first:last] - start).to_pylist())
                    start += len(chunk)
                start = end

    def as_table(self, plan: Plan, task: str = "classify") -> Table:
        """Without the images and their annotations, which are read row by row."""
        reading = self.reading
        read = {}
        with_role = {name for role in TABLE_ROLES for name in reading.candidates(role)}
        annotation_column = self._annotations(task) if self.image else None
        for name, column in self.stored.items():
            nested = pa.types.is_nested(self.schema.field(column).type) and name not in with_role
            if column in (self.image, annotation_column):
                plan.columns[name] = Use("image" if column == self.image else "annotation")
            elif (nested and (self.image or task == "classify")) or (name == "mask" and self.image):
                plan.columns[name] = Use(UNUSED, "it holds lists, objects or files")
                if not self.image:
                    plan.warn(f"The column {name} is no feature, since it holds lists or objects.")
            else:
                read[name] = column
        with self._reading(), pq.ParquetFile(self.path) as file:
            whole = file.read(list(read.values()))
            count = file.metadata.num_rows
            columns = {name: whole[column].to_pylist() for name, column in read.items()}
        table = Table(self.path, columns, range(1, count + 1), "row")
        for name in columns.keys() & reading.candidates("label"):
            if names := self._class_names(self.stored[name]):
                withheld = "-1" if self._reads_all else None
                labels = ("" if label == withheld else label for label in table.texts(name))
                columns[name] = [annotations.class_named(label, names) for label in labels]
        return table

    def list_into(self, found: Listing, table: Table, in_test: Sequence[bool], task: str) -> None:
        """`table` has the rows that are used."""
        annotation_column = self._annotations(task)
        if self.image is None or (annotation_column is None and task != "classify"):
            needed = " and ".join(["image", *_NEEDED.get(task, ())[:1]])
            raise InputError(
                f"For task={task}, {self.path} needs the columns {needed}. It has: "
                f"{listing(self.schema.names)}. path-column can name the images'."
            )
        label = self.stored.get(self.reading.candidates("label")[0], "")
        names = self._class_names(annotation_column or label)
        found.classes = found.classes or names
        texts = {name: table.texts(name) for name in table.columns}
        rows = {number: row for row, number in enumerate(table.numbers)}
        for number, (image, cell) in enumerate(self.cells(self.image, annotation_column), 1):
            if (row := rows.get(number)) is None:
                continue
            name = image.get("path") if isinstance(image, dict) else ""
            columns = {key: column[row] for key, column in texts.items()}
            sample = Sample(table.place(row), name or "", in_test[row], columns)
            sample.annotator = self._annotator(task, cell, columns.get("label", ""), names)
            found.samples.append(sample)
            if encoded := file_in(image):
                wholly = row < _HEADERS_READ and self._reads_all
                sample.examine(encoded, self.reading, wholly)
            else:
                sample.fault = (
                    "There is no image in {}. The image column must hold each image file's bytes, "
                    "alone or as {bytes, path}."
                )

    def _annotations(self, task: str) -> str | None:
        return next(filter(None, map(self.stored.get, _NEEDED.get(task, ()))), None)

    def _annotator(self, task: str, cell: Any, label: str, names: list[str]) -> Annotator | None:
        if task == "detect":
            return annotations.of_objects(cell, names)
        if task == "segment":  # masks stay in memory, where compressed they take little
            return functools.partial(annotations.of_mask, lambda: file_in(cell), self.reading)
        if task == "retrieve":
            return annotations.captioner(cell if isinstance(cell, list) else [cell], label)
        return None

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
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            raise InputError(
                f"Cannot read {self.path} as Parquet: {str(error).strip().rstrip('.')}. "
                "Replace it with a whole copy."
            ) from None


def file_in(cell: Any) -> bytes:
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    return content if isinstance(content, bytes) else b""
