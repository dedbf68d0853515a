"""Parquet files in the Hugging Face layout: `image`, `label`, and optionally `id` and `subject`.

Messages give row numbers, never ids, because they travel to the server and its logs.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from unlearning.data.images import decode_image
from unlearning.data.source import Description, Indices, Pixels, Source
from unlearning.errors import InputError, listing
from unlearning.targets import natural_order

_CHUNK_ROWS = 512


@dataclass(frozen=True)
class _File:
    path: Path
    image_column: str
    contents: list[str]
    image_paths: list[str]
    columns: dict[str, list[str]]
    class_names: list[str]


def parquet_files(path: Path) -> list[tuple[Path, bool]]:
    """The files of a data set, each with whether it belongs to the test part."""
    if path.is_file():
        return [(path, False)]
    parts: dict[str, list[Path]] = {}
    for file in sorted(path.rglob("*")):
        inside = file.relative_to(path)
        hidden = any(piece.startswith(".") for piece in inside.parts)
        if file.suffix.lower() == ".parquet" and file.is_file() and not hidden:
            words = re.split(r"[^a-z]+", str(inside).lower())
            part = next((w for w in words if w in ("train", "test", "val", "validation")), "train")
            parts.setdefault(part, []).append(file)
    test = parts.get("test") or parts.get("validation") or parts.get("val") or []
    return [(file, False) for file in parts.get("train", [])] + [(file, True) for file in test]


def read_parquet(paths: list[tuple[Path, bool]]) -> Source:
    files = [_read_file(path) for path, _ in paths]
    sizes = [len(file.contents) for file in files]
    in_test = np.repeat([test for _, test in paths], sizes)
    contents = [content for file in files for content in file.contents]
    columns = {
        name: [v for file in files for v in file.columns.get(name, [""] * len(file.contents))]
        for name in {name for file in files for name in file.columns}
    }
    starts = np.cumsum([0, *sizes])

    def place(row: int) -> str:
        number = int(np.searchsorted(starts, row, side="right")) - 1
        return f"row {row - starts[number] + 1} of {files[number].path}"

    def decode(rows: Indices, side: int) -> Iterator[Pixels]:
        for row, encoded in _encoded_rows(files, starts.tolist(), rows):
            try:
                yield decode_image(encoded, side)[None]
            except ValueError as error:
                raise InputError(
                    f"Cannot read the image in {place(row)}: {error}. Replace or remove it."
                ) from None

    for name in ("label", "id"):
        if "" in columns.get(name, ()):
            row = columns[name].index("")
            raise InputError(f"The {name} in {place(row)} is empty. Fill it in or remove the row.")
    ids = columns.get("id") or [path for file in files for path in file.image_paths]
    if clash := _first_clash(ids, contents, in_test.tolist()):
        if "id" in columns:
            raise InputError(
                f"Different images share an id: {place(clash[0])} and {place(clash[1])}. "
                "Give each sample an id of its own; a subject column can group them."
            )
        ids = contents  # bare file names often repeat, and then they identify nothing
    classes = files[0].class_names or natural_order(set(columns["label"]))
    return Source(
        Description(tuple(classes), side=0),
        [given or content for given, content in zip(ids, contents, strict=True)],
        columns["label"],
        contents,
        in_test,
        decode,
        columns,
    )


def _first_clash(
    ids: list[str], contents: list[str], in_test: list[bool]
) -> tuple[int, int] | None:
    seen: dict[tuple[str, bool], int] = {}
    for row, key in enumerate(zip(ids, in_test, strict=True)):
        if key[0] and contents[seen.setdefault(key, row)] != contents[row]:
            return seen[key], row
    return None


def _read_file(path: Path) -> _File:
    try:
        schema = pq.read_schema(path)
        stored = {name.strip().lower(): name for name in schema.names}
        if len(stored) < len(schema.names):
            raise InputError(f"Two columns of {path} have the same name. Rename one.")
        image_column = stored.get("image") or stored.get("img")
        if image_column is None or "label" not in stored:
            raise InputError(
                f"{path} needs columns named image and label, and has: {listing(schema.names)}."
            )
        plain = {
            name: column
            for name, column in stored.items()
            if column != image_column and not pa.types.is_nested(schema.field(column).type)
        }
        for name in {"label", "id", "subject"} & (stored.keys() - plain.keys()):
            raise InputError(f"The {name} column of {path} must hold one text or number a row.")
        table = pq.read_table(path, columns=list(plain.values()))
        columns = {name: list(map(_text, table[c].to_pylist())) for name, c in plain.items()}
        contents, image_paths = [], []
        for encoded, image_path in _images(path, image_column):
            contents.append(hashlib.sha256(encoded).hexdigest())
            image_paths.append(image_path)
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"Cannot read {path} as Parquet: {str(error).strip().rstrip('.')}. "
            "Replace it with a whole copy."
        ) from None
    names = _class_names(schema, stored["label"])
    by_number = {str(number): name for number, name in enumerate(names)}
    columns["label"] = [by_number.get(label, label) for label in columns["label"]]
    return _File(path, image_column, contents, image_paths, columns, names)


def _text(value: Any) -> str:
    if isinstance(value, float):  # a column of whole numbers with gaps is saved as floats
        return "" if np.isnan(value) else str(int(value)) if value.is_integer() else str(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    return "" if value is None else str(value).strip()


def _class_names(schema: pa.Schema, column: str) -> list[str]:
    """The names that Hugging Face stores beside a column of class numbers."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        names = [str(name) for name in features[column]["names"]]
    except (TypeError, KeyError, ValueError):
        return []
    return names if pa.types.is_integer(schema.field(column).type) else []


def _images(path: Path, column: str) -> Iterator[tuple[bytes, str]]:
    with pq.ParquetFile(path) as file:
        chunks = file.iter_batches(_CHUNK_ROWS, columns=[column])
        cells = (cell for chunk in chunks for cell in chunk.column(0).to_pylist())
        for row, cell in enumerate(cells, 1):
            image = cell if isinstance(cell, dict) else {"bytes": cell}
            if not isinstance(image.get("bytes"), bytes):
                raise InputError(
                    f"Row {row} of {path} has no image. The image column must hold each image "
                    "file's bytes, alone or as {bytes, path}."
                )
            yield image["bytes"], image.get("path") or ""


def _encoded_rows(
    files: list[_File], starts: list[int], rows: Indices
) -> Iterator[tuple[int, bytes]]:
    wanted = set(rows.tolist())
    for file, start in zip(files, starts, strict=False):
        if wanted.isdisjoint(range(start, start + len(file.contents))):
            continue
        for offset, (encoded, _) in enumerate(_images(file.path, file.image_column)):
            if start + offset in wanted:
                if hashlib.sha256(encoded).hexdigest() != file.contents[offset]:
                    raise InputError(f"{file.path} changed while it was read. Try again.")
                yield start + offset, encoded
