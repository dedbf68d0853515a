"""Gathering every id and every person that a file may name, without reading it as data."""

import csv
import hashlib
import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from unlearning.data.formats import INDEX_SUFFIXES, TEXT_SUFFIXES
from unlearning.data.images import coco, decoding, dicom
from unlearning.data.images.npz import arrays_in
from unlearning.data.images.paths import located
from unlearning.data.images.samples import read_file
from unlearning.data.layout import name_within
from unlearning.data.plan import UNUSED
from unlearning.data.reading import Reading
from unlearning.data.source import Source
from unlearning.data.subjects import joined, names_nobody, subjects_in
from unlearning.data.tables.cells import values_of
from unlearning.data.tables.chats import as_pairs
from unlearning.data.tables.completions import pair_contents, with_plain_breaks
from unlearning.data.tables.features import contents_of
from unlearning.data.tables.texts import text_contents, tidied
from unlearning.errors import InputError
from unlearning.io import delimited, json_lines, workbooks
from unlearning.io.table import Cell, Table, column_name, text_of
from unlearning.io.text_files import read_text
from unlearning.protocol.targets import MAX_ID_LENGTH
from unlearning.spelling import composed

SEARCHED_SUFFIXES = (*INDEX_SUFFIXES, *TEXT_SUFFIXES, ".npz", *dicom.SUFFIXES)
# What may be an id within a longer text: a word, a part of one, or digits in groups.
_WITHIN = tuple(map(re.compile, (r"\w+(?:[-./@+]\w+)*", r"[^\W_]+", r"[0-9]+(?: [0-9]+)+")))
_PROSE_AS_ID = re.compile(r"[0-9@]")  # other words would make anyone called May a match
_DECIMAL = re.compile(r"[-+]?[0-9]*[.,][0-9]+(e[-+]?[0-9]+)?", re.IGNORECASE)


class Search:
    """Each public method returns whether it could search, and raises if a file is unreadable."""

    def __init__(self, source: Source, reading: Reading) -> None:
        self.source = source
        self.reading = reading
        self.plan = source.plan
        self.ids = set[str]()
        self.subjects = set[str]()
        self.rows = self.without_subject = 0
        self._wanted = reading.candidates("subject")

    def file(self, path: Path) -> bool:
        """One of which nothing is used. Its name may be a person's, whatever its format."""
        suffix = path.suffix.lower()
        name = name_within(path, self.plan.root)
        if not path.is_file():
            return False
        if decoding.is_image(path):
            self._image(name, read_file(path))
        elif suffix in workbooks.SUFFIXES:
            self._workbook(path)
        elif suffix in json_lines.SUFFIXES:
            self._rows(json_lines.read_json_lines(path, self.reading.encoding))
        elif suffix in (*delimited.SUFFIXES, *TEXT_SUFFIXES, ""):
            self._delimited(path)
        elif suffix == ".parquet":
            self._parquet(path)
        elif suffix == ".json":
            self._json(path)
        elif suffix == ".npz":
            self._arrays(path)
        else:
            self._path(name)
            return False
        return True

    def rest_of(self, path: Path) -> bool:
        """The other sheets or arrays of a file that is used."""
        if path in self.plan.sheets:
            self._workbook(path, but=self.plan.sheets[path])
        elif path.suffix.lower() == ".npz":
            self._arrays(path, [n for n, use in self.plan.columns.items() if use.role != UNUSED])
        return True

    def rows_of(self, table: Table) -> bool:
        """The unused rows of a table that was read. A Parquet file's images are not in it."""
        if table.path.suffix.lower() == ".parquet":
            self._parquet(table.path, {*table.numbers})
        else:
            self._rows(table)
        return True

    def _rows(self, table: Table) -> None:
        """By the columns of ids and subjects, or in all cells if it lacks one that the data has."""
        reading = self.reading
        self.rows = self.rows + len(table)
        self._shown(table)
        named = [table.columns[name] for name in self._wanted if name in table.columns]
        people = [subjects_in(cells) for cells in zip(*named, strict=True)]
        self.subjects.update(one for some in people for one in some)
        self.without_subject += sum(names_nobody(joined(some)) for some in people)
        (id_column,) = reading.candidates("id")
        self.ids.update(table.texts(id_column), self._contents(table))
        for name in table.columns.keys() & reading.candidates("path"):
            for written in filter(None, table.columns[name]):
                if isinstance(written, str):
                    file = located(written, table.path.parent)
                    self.ids.update([text_of(written), name_within(file, self.plan.root)])
        cells = (cell for column in table.columns.values() for cell in column)
        if not self._names_people(table) or any(isinstance(c, dict) for n in named for c in n):
            self._cells(cells)
        elif id_column not in table.columns and "id" in self.source.columns:
            self.ids.update(_texts_in(cells))

    def _shown(self, table: Table) -> None:
        """A person may ask by what a cell shows, or by what it holds. Raises if an id is lost."""
        shown = table.as_shown()
        (id_column,) = self.reading.candidates("id")
        for name in (*self._wanted, id_column):
            table.require_unrounded(name)
            shown.require_as_shown(name)
            if name in table.looks:
                (self.subjects if name in self._wanted else self.ids).update(shown.texts(name))

    def _names_people(self, table: Table) -> bool:
        return all(name in table.columns for name in self._wanted)

    def _contents(self, table: Table) -> list[str]:
        """The ids that its rows would have without a column of them."""
        reading = self.reading
        features = self.source.description.features
        if "id" in self.source.columns:
            return []
        if reading.generates:
            with suppress(InputError):
                table = as_pairs(table) if self.source.description.chats else table
            names = (reading.candidates(role)[0] for role in ("prompt", "completion", "text"))
            prompts, completions, texts = (with_plain_breaks(table.texts(name)) for name in names)
            return pair_contents([*prompts, *[""] * len(texts)], [*completions, *texts])
        if reading.text_column:
            return text_contents(tidied(table.texts(reading.named("text")[0])))
        if not table.columns.keys().isdisjoint(features):
            with suppress(InputError):  # rows that cannot be read have no such id
                return contents_of(values_of(table, features, reading)[0], reading.dropped_features)
        return []

    def _cells(self, cells: Iterable[Cell]) -> None:
        texts = {*_texts_in(cells)}
        wordy = (text for text in texts if not _DECIMAL.fullmatch(text))
        words = (word for text in wordy for one in _WITHIN for word in one.findall(text))
        found = {*subjects_in(texts), *filter(_PROSE_AS_ID.search, words)}
        found = {text for text in found if len(text) <= MAX_ID_LENGTH}
        self.ids |= found
        self.subjects |= found

    def _grid(self, table: Table | None, lines: Collection[Iterable[Cell]]) -> None:
        """A table leaves out its title, its header and its nameless columns, so all lines count."""
        if table is None or not self._names_people(table) or table.unnamed:
            self._cells(cell for line in lines for cell in line)
        if table is None:
            self.rows += len(lines)
        else:
            self._cells(cell for _, line in table.title for cell in line)
            self._rows(table)

    def _delimited(self, path: Path) -> None:
        text = read_text(path, delimited.MAX_BYTES, "", encoding=self.reading.encoding)
        lines = delimited.lines_of(text)
        table = None
        with suppress(InputError):
            table = delimited.parse_delimited(path, lines, self._wanted, prose=self.reading.prose)
        self._grid(table, [_cells_of(line) for line in lines if line.strip()])

    def _workbook(self, path: Path, but: str | None = None) -> None:
        for name, sheet in workbooks.read_sheets(path).items():
            if name == but:
                continue
            table = None
            with suppress(InputError):
                table = workbooks.as_table(path, name, sheet, self._wanted)
            if table is None or not self._names_people(table):
                if sheet.uncomputed:
                    raise ValueError("its formulas have no results")
                looks = (
                    look for column_looks in sheet.looks.values() for look in column_looks.values()
                )
                self._cells([name, *(look.shown for look in looks)])
            self._grid(table, [cells for _, cells in sheet.lines])

    def _parquet(self, path: Path, only: Collection[int] | None = None) -> None:
        from unlearning.data.parquet import ParquetFile, file_in  # slow to import

        file = ParquetFile(path, self.reading)
        rows = []
        for number, cells in enumerate(file.cells(*file.stored.values()), 1):
            if only is None or number in only:
                row = dict(zip(file.stored, cells, strict=True))
                if file.image:
                    image = row.pop(column_name(file.image))
                    name = image.get("path") if isinstance(image, dict) else ""
                    self._within_image(name or "", file_in(image))
                rows.append(row)
        self._objects(path, rows)

    def _json(self, path: Path) -> None:
        document = json.loads(read_text(path, coco.MAX_BYTES, "", encoding=self.reading.encoding))
        is_coco = isinstance(document, dict) and document.keys() >= {"images", "annotations"}
        rows = document["images"] if is_coco else document
        if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
            self.rows += 1
            return self._cells([document])
        if is_coco and "id" not in self.reading.named("id"):  # it is only a link
            rows = [{key: cell for key, cell in row.items() if key != "id"} for row in rows]
        return self._objects(path, rows)

    def _objects(self, path: Path, rows: list[dict[str, Any]]) -> None:
        self._rows(Table(path, json_lines.columns_of(rows, path), range(1, len(rows) + 1)))

    def _arrays(self, path: Path, but: Collection[str] = ()) -> None:
        for name, array in arrays_in(path).items():
            if name in but or name.endswith("_labels"):
                continue
            if array.ndim < 3:
                self._cells(array.ravel().tolist())
                continue
            stack = array.transpose(0, 3, 1, 2) if array.ndim == 4 else array
            self.ids.update(hashlib.sha256(image.tobytes()).hexdigest() for image in stack)
            self.rows += len(stack)
            self.without_subject += len(stack)

    def _image(self, name: str, encoded: bytes) -> None:
        self.rows += 1
        if not self._within_image(name, encoded):
            self.without_subject += 1
            self._path(name)

    def _within_image(self, name: str, encoded: bytes) -> bool:
        """Returns whether the image itself says whose it is."""
        self.ids.update([name, hashlib.sha256(encoded).hexdigest()])
        people = [*map(composed, dicom.patient_names(encoded))] if dicom.is_dicom(encoded) else []
        self.subjects.update(people)
        return not names_nobody(joined(people[:1]))

    def _path(self, name: str) -> None:
        """Folders and files are often named after people."""
        self._cells([*Path(name).parent.parts, Path(name).stem])


def _cells_of(line: str) -> Iterator[str]:
    """By every delimiter, for a file whose own is in doubt."""
    yield from (cell.strip(' "') for cell in re.split(f"[{delimited.DELIMITERS}]", line))
    for delimiter in (one for one in delimited.DELIMITERS if one in line):
        with suppress(csv.Error):
            yield from delimited.cells_of(line, delimiter)


def _texts_in(cells: Iterable[Cell]) -> Iterator[str]:
    """However deep they lie in lists and objects. An object's keys may be ids too."""
    for cell in cells:
        if isinstance(cell, dict):
            yield from _texts_in([*cell, *cell.values()])
        elif isinstance(cell, list | tuple):
            yield from _texts_in(cell)
        elif not isinstance(cell, bytes) or len(cell) <= MAX_ID_LENGTH:
            yield text_of(cell)
