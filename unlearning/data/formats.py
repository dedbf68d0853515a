"""Telling which format a data set has, and which of its files are no part of it."""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from unlearning.data.images import coco, decoding, dicom, folders
from unlearning.data.images.idx import idx_files, read_idx
from unlearning.data.images.npz import read_npz
from unlearning.data.images.path_lists import read_path_lists
from unlearning.data.images.paths import Images
from unlearning.data.images.samples import Listing
from unlearning.data.layout import split_of, visible_files
from unlearning.data.plan import Plan
from unlearning.data.reading import FORMAT, TABLE_ROLES, Reading
from unlearning.data.source import Source
from unlearning.data.tables.adapting import adapted, renamings
from unlearning.data.tables.completions import from_completions
from unlearning.data.tables.features import from_tables
from unlearning.data.tables.records import Records, Splits, missing_column, role_columns
from unlearning.data.tables.texts import from_texts
from unlearning.data.v1.formats import first_format
from unlearning.errors import InputError, listing
from unlearning.io import delimited, json_lines, queries, workbooks
from unlearning.io.problems import BadData, Problem
from unlearning.io.table import Table
from unlearning.settings import OUTCOME_TASKS

Format = Listing | Callable[[], Source]  # image files that are listed, or a way to read the rest
FORMATS = "images, DICOM, CSV, Excel (.xlsx), JSON Lines, Parquet, COCO JSON, .npz or IDX files"
# A directory's data is in the first of these that has any.
_TABLES: Sequence[Sequence[str]] = (
    (".parquet",),
    delimited.SUFFIXES,
    json_lines.SUFFIXES,
    workbooks.SUFFIXES,
)
INDEX_SUFFIXES = (*(suffix for kind in _TABLES for suffix in kind), ".json")
TEXT_SUFFIXES = (".txt", ".tab", ".data")  # a table only if `data` names the file itself
FOREIGN_SUFFIXES = (  # of data that no reader takes
    *(".xls", ".xlsb", ".ods", ".numbers", ".sav", ".dta", ".sas7bdat", ".xpt", ".rds", ".rdata"),
    *(".feather", ".arrow", ".avro", ".orc", ".h5", ".hdf5", ".mat", ".npy", ".pkl", ".nii"),
    *(".db", ".sqlite", ".mdb", ".accdb", ".zip", ".gz", ".xz", ".bz2", ".tar", ".7z"),
)
_DATA_SUFFIXES = (*INDEX_SUFFIXES, ".npz", ".tab", *FOREIGN_SUFFIXES)
_UNLISTED = "the data does not list that image"
_SUBMISSION = re.compile(r".*submission", re.IGNORECASE)
_PROSE = ("", ".md", ".txt", ".rst", ".pdf", ".html", ".py", ".ipynb", ".toml", ".yaml", ".names")
_VOLUMES = (".nii", ".nrrd", ".mha", ".mhd", ".mgz")


def files_of(path: Path, reading: Reading) -> list[Path]:
    return visible_files(path, reading.rules) if path.is_dir() else [path]


def may_be_data(file: Path, reading: Reading) -> bool:
    """Whether a change to it can change the reading, or what the plan says is hidden."""
    suffixes = (*decoding.SUFFIXES, *_DATA_SUFFIXES)
    named = file.name == folders.CLASS_LIST or "idx" in file.name.lower()
    scan = reading.rules.reads_dicom and dicom.may_be_dicom(file)
    return named or scan or file.suffix.lower() in suffixes


def read_table(
    path: Path, wanted: Collection[str], reading: Reading, plan: Plan, task: str
) -> Table:
    """Any file that has columns."""
    as_written = _table_in(path, [*wanted, *renamings(reading)], reading, plan, task)
    return adapted(as_written, reading)


def _table_in(
    path: Path, wanted: Collection[str], reading: Reading, plan: Plan, task: str
) -> Table:
    suffix = path.suffix.lower()
    if queries.is_query(path):
        return queries.read_query(path)
    if suffix in json_lines.SUFFIXES:
        return json_lines.read_json_lines(path, reading.encoding)
    if suffix in workbooks.SUFFIXES:
        return workbooks.read_workbook(path, wanted, reading.sheet)
    if suffix in (*delimited.SUFFIXES, *TEXT_SUFFIXES):
        return delimited.read_delimited(path, wanted, reading.encoding, prose=reading.prose)
    if not _is_parquet(path):
        raise _unknown_format(path)
    from unlearning.data.parquet import ParquetFile  # slow to import

    return ParquetFile(path, reading).as_table(plan, task)


def from_columns(tables: Sequence[Table], splits: Splits, reading: Reading, plan: Plan) -> Source:
    """Data whose inputs are in its tables' cells."""
    if reading.generates:
        return from_completions(tables, splits, reading, plan)
    if reading.text_column:
        return from_texts(Records(tables, splits, reading, plan, True, ("text", *TABLE_ROLES)))
    return from_tables(Records(tables, splits, reading, plan, needs_label=True))


def format_of(path: Path, files: Sequence[Path], task: str, reading: Reading) -> Format:
    task = "classify" if task in OUTCOME_TASKS else task  # they have the same files
    found = Listing(reading, Plan(path if path.is_dir() else path.parent))
    if path.is_dir() or "idx" in path.name.lower():
        idx = idx_files(found.plan.root)
        if idx and (path.is_dir() or path in idx.values()):
            require_no_columns(path, reading)
            for (split, _), file in idx.items():
                found.plan.use([file], "training" if split == "train" else "test")
            return lambda: replace(read_idx(found.plan.root), plan=found.plan)
    if not reading.rules.weighs_formats:
        return first_format(found, path, files, task)
    return _Finder(found, path, files, task).format()


def require_no_columns(data: Path | str, reading: Reading) -> None:
    if settings := reading.column_settings:
        raise InputError(
            f"{data} has no table or list of paths, so {listing(settings)} cannot apply. "
            f"Add one, or leave that out. A site can unset the federation's with {settings[0]}="
        )


def account_for_the_rest(plan: Plan, files: Sequence[Path]) -> None:
    """Notes at the top of the directory surprise nobody."""
    rest = [f for f in files if f not in plan.files]
    by_reason = dict[str, list[Path]]()
    for file in rest:
        if decoding.is_image(file):
            why = _UNLISTED
        elif file.suffix.lower() in (*INDEX_SUFFIXES, ".npz"):
            why = "the data is in files of another format"
        elif is_note(file, plan.root):
            why = ""
        else:
            why = f"fedforget reads no {file.suffix.lower() or 'such'} files"
        by_reason.setdefault(why, []).append(file)
    for why, some in by_reason.items():
        plan.leave(some, why or "it is no data", surprising=bool(why))
    plan.unlisted_images = len(by_reason.get(_UNLISTED, ()))
    plan.other_formats = sum(map(_looks_like_data, rest))


def is_note(file: Path, root: Path) -> bool:
    return file.suffix.lower() in _PROSE and file.parent == root


def _looks_like_data(file: Path) -> bool:
    """A JSON file that is no list of rows tends to describe the data."""
    if file.suffix.lower() != ".json":
        return file.suffix.lower() in _DATA_SUFFIXES
    with suppress(OSError), file.open("rb") as opened:
        return bool(re.match(rb"\W*\[\s*\{", opened.read(256)))
    return False


class _Finder:
    def __init__(self, found: Listing, path: Path, files: Sequence[Path], task: str) -> None:
        self.found = found
        self.reading = found.reading
        self.plan = found.plan
        self.path = path
        self.files = files
        self.task = task
        self.image_files = list(filter(decoding.is_image, files)) if path.is_dir() else []
        self.images = Images(self.plan.root, self.image_files if path.is_dir() else None)
        self.strays: list[Table] = []

    def format(self) -> Format:
        path = self.path
        task = self.task
        documents = self._ending_in(".json") if task in ("detect", "retrieve") else []
        # A file of another format that comes later must not take the place of the data.
        for suffixes in _TABLES[1:] if path.is_dir() else ():
            if suffixes[0] == self.reading.last_format and (listed := self._in_format(suffixes)):
                return listed
        if packed := self._with_images():
            self.plan.ways[FORMAT] = ".parquet"
            return packed
        if documents and coco.list_coco(self.found, documents, self._split, task):
            return self.found
        if path.is_file() and path.suffix.lower() not in (".npz", ".json"):
            return self._from_tables([path]) or self._refuse()
        for suffixes in _TABLES:
            if listed := self._in_format(suffixes):
                return listed
        archives = [] if self.reading.generates else self._ending_in(".npz")
        if self.image_files and task in ("classify", "segment"):
            lister = folders.list_mask_folders if task == "segment" else folders.list_class_folders
            self._require_no_settings()
            reports = {*filter(dicom.is_document, self.image_files)}
            self.found.plan.leave(sorted(reports), "it is a DICOM document, and no image")
            return lister(self.found, [one for one in self.image_files if one not in reports])
        if len(archives) > 1:
            raise InputError(f"{path} holds several .npz files. Give the path of one as data.")
        if archives:
            self._require_no_settings()
            return functools.partial(read_npz, archives[0], self.plan)
        return self._refuse()

    def _ending_in(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    def _in_format(self, suffixes: Sequence[str]) -> Format | None:
        if listed := self._from_tables(self._ending_in(*suffixes)):
            self.plan.ways[FORMAT] = suffixes[0]
        return listed

    def _split(self, file: Path) -> str:
        return (self.path.is_dir() and split_of(file, self.plan.root)) or "train"

    def _with_images(self) -> Format | None:
        """Parquet files that hold the images themselves."""
        alone = self.path.is_file() and _is_parquet(self.path)
        if not (paths := [self.path] if alone else self._ending_in(".parquet")):
            return None
        from unlearning.data.parquet import ParquetFile, read_images  # slow to import

        files = [ParquetFile(path, self.reading) for path in self._training_first(paths)]
        if self.reading.is_table or not any(file.image for file in files):
            return None
        return functools.partial(read_images, self.found, files, self._split, self.task)

    def _training_first(self, files: Sequence[Path]) -> list[Path]:
        named = [split_of(file, self.plan.root) for file in files if self.path.is_dir()]
        if "train" not in named and (held_out := [f for f in files if self._split(f) != "train"]):
            self.plan.warn(
                "A file with test or val in its name is not trained on. To use it, rename it.",
                listing((file.name for file in held_out), 3),
            )
        return sorted(files, key=lambda file: self._split(file) != "train")

    def _from_tables(self, files: Sequence[Path]) -> Format | None:
        reading = self.reading
        plan = self.plan
        task = self.task
        wanted = reading.header_names
        examples = [f for f in files if _SUBMISSION.fullmatch(f.stem)]
        if any(split_of(file, plan.root) == "train" for file in files):
            plan.leave(examples, "it is a competition's example of a submission")
            files = [file for file in files if file not in examples]
        tables = [read_table(f, wanted, reading, plan, task) for f in self._training_first(files)]
        with_paths = [table for table in tables if self._has(table, "path")]
        for table in () if with_paths or reading.is_table else tables:
            self._require_no_image_names(table)
        chosen = with_paths or [table for table in tables if self._has(table, "label")]
        if not with_paths and (task != "classify" or reading.path_column):
            chosen = []
        if reading.generates:  # without any, the reader says which columns it lacks
            chosen = [t for t in tables if not t.columns.keys().isdisjoint(wanted)] or tables
        known = {name for table in chosen for name in table.columns} | {*reading.inputs}
        # A file that has any of the data's columns may hold people's rows, and must not be skipped.
        strays = [table for table in tables if known.isdisjoint(table.columns)]
        self.strays += strays
        plan.leave((t.path for t in strays), "it has no column of paths or of labels")
        if not (tables := [table for table in tables if table not in strays]):
            return None
        if with_paths:
            return read_path_lists(self.found, tables, self._split, self.images, task)
        if len(self.image_files) > sum(map(len, tables)) and not reading.is_table:
            raise InputError(
                f"{self.path} holds both a table, {tables[0].path.name}, and images that it does "
                "not name. To use the table, give it as data. To use the images, move it away, or "
                "set path-column."
            )
        return functools.partial(from_columns, tables, self._splits, reading, plan)

    def _splits(self, table: Table) -> list[str]:
        return [self._split(table.path)] * len(table)

    def _has(self, table: Table, role: str) -> bool:
        known = not table.columns.keys().isdisjoint(self.reading.candidates(role))
        return known and bool(role_columns(table, role, self.reading))

    def _require_no_image_names(self, table: Table) -> None:
        ignored = self.reading.ignored
        for name in table.columns if self.image_files and not self.reading.path_column else ():
            if name not in ignored and self.images.are_named_by(table.texts(name)):
                label = "" if self._has(table, "label") else " and label-column"
                text = (
                    f"A column of {table} seems to name the images. Give it as path-column, or "
                    "name it in ignore-columns."
                )
                names = f"the columns are: {listing(table.columns, 60)}."
                fix = f"To train on the images, set path-column={name}{label}; {names}"
                raise BadData(Problem(text, detail=fix))

    def _require_no_settings(self) -> None:
        if self.strays and self.reading.column_settings:
            raise missing_column(self.strays[0], "path", self.reading)
        require_no_columns(self.path, self.reading)

    def _refuse(self) -> Format:
        if self.strays:
            of_images = self.task != "classify" or self.reading.path_column
            raise missing_column(self.strays[0], "path" if of_images else "label", self.reading)
        if self.task != "classify":
            raise InputError(
                f"{self.path} holds no data for task={self.task}. docs/data-formats.md lists the "
                "formats of each task."
            )
        if others := [file for file in self.files if file.suffix.lower() not in _PROSE]:
            raise _unknown_format(others[0], self.path)
        raise InputError(f"{self.path} holds no training data. Put {FORMATS} there.")


def _is_parquet(path: Path) -> bool:
    if path.suffix.lower() in INDEX_SUFFIXES:
        return path.suffix.lower() == ".parquet"
    try:
        with path.open("rb") as file:
            return file.read(4) == b"PAR1"
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _unknown_format(file: Path, data: Path | None = None) -> InputError:
    """The file's own name may be a person's, so it is named only if it is the setting."""
    if decoding.is_image(file):
        return InputError(f"{file} is a single image. Give the folder that holds the classes.")
    ending = "".join(file.suffixes[-2:] if file.suffix in (".gz", ".xz", ".bz2") else file.suffix)
    what = f"{data} holds" if data and data != file else f"{file} is one of the"
    fix = f"Unpack or convert it to one of these: {FORMATS}."
    if ending.lower().startswith(_VOLUMES):
        fix = "Give volumes such as NIfTI through a Dataset of your own, as data=MODULE:FUNCTION."
    elif ending.lower() == ".json":
        fix = (
            "If it is a list of rows, save it as JSON Lines (.jsonl), with one object on each line."
        )
    return InputError(
        f"{what} {ending.lower() or 'ending-less'} files, which fedforget does not read as data. "
        f"{fix}"
    )
