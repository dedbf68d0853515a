"""Finding the data that the `data` setting names, and its format."""

import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

from unlearning.data import folders, manifests
from unlearning.data.coco import list_coco
from unlearning.data.idx import idx_files, read_idx
from unlearning.data.layout import Part, as_parts, name_within, visible_files
from unlearning.data.named import NAMED
from unlearning.data.problems import BadData, Problem
from unlearning.data.samples import Listing, from_files
from unlearning.data.source import Source
from unlearning.data.tables import from_tables
from unlearning.errors import InputError, listing
from unlearning.io import delimited

_FORMATS = "image folders, a CSV manifest or table, Parquet, COCO JSON or IDX files"


def absolute(data: str) -> str:
    """The setting as it holds in any directory."""
    if data in NAMED or (data.lower() in NAMED and not Path(data).exists()):
        return data.lower()
    return str(Path(data).expanduser().resolve())


def open_source(data: str, task: str = "classify") -> Source:
    """Read the data, or reuse the last reading if no file has changed since."""
    source = open_unchecked(data, task)
    if source.problems:
        raise BadData(*source.problems)
    return source


def open_unchecked(data: str, task: str) -> Source:
    return _read(data, task, fingerprint(data, task))


def fingerprint(data: str, task: str = "classify") -> str:
    """Text that changes whenever one of the data's files does."""
    if data in NAMED:
        return data
    path = Path(data)
    if not path.exists():
        raise InputError(
            f"There is no data at {path}. Give the path of {_FORMATS}, or one of: {listing(NAMED)}."
        )
    files = [file for file in _files(path) if _kind(file)] or _files(path)
    indexes = [file for file in files if _kind(file) in ("csv", "json")]
    listed = _listed_files(path, task, _stamp(indexes)) if indexes else []
    return _stamp([*files, *listed])


def _files(path: Path) -> list[Path]:
    return visible_files(path) if path.is_dir() else [path]


def _kind(file: Path) -> str | None:
    suffix = file.suffix.lower()
    if suffix in delimited.SUFFIXES:
        return "csv"
    if folders.is_image(file) or file.name == folders.CLASS_LIST:
        return "image"
    if suffix in (".parquet", ".json"):
        return suffix[1:]
    return "idx" if "idx" in file.name.lower() else None


def _stamp(files: Iterable[Path]) -> str:
    def state(file: Path) -> tuple[int, ...]:
        try:
            status = file.stat()
        except OSError:  # reading it will say why
            return ()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    return hashlib.sha256(ascii([(str(file), state(file)) for file in files]).encode()).hexdigest()


@functools.lru_cache(maxsize=1)
def _listed_files(path: Path, task: str, _stamp_of_indexes: str) -> list[Path]:
    """The files that a manifest or COCO file points to, which may lie anywhere."""
    found = _from_indexes(path, task)
    if isinstance(found, Source | None):
        return []
    return [*filter(None, (sample.file for sample in found.samples)), *found.masks]


def _parts(path: Path, kind: str) -> list[Part]:
    if path.is_file():
        return [Part(path, False)] if (_kind(path) or "parquet") == kind else []
    return as_parts((file for file in _files(path) if _kind(file) == kind), path)


def _from_indexes(path: Path, task: str) -> Listing | Source | None:
    root = path if path.is_dir() else path.parent
    if _parts(path, "parquet"):
        return None
    if task in ("detect", "retrieve") and (parts := _parts(path, "json")):
        return list_coco(parts, root, task)
    if not (parts := _parts(path, "csv")):
        return None
    tables = [delimited.read_table(*part, (*manifests.PATH_COLUMNS, "label")) for part in parts]
    if task == "classify" and not any(map(manifests.path_column, tables)):
        return from_tables(tables)
    return manifests.list_manifests(tables, root, task)


@functools.lru_cache(maxsize=1)
def _read(data: str, task: str, _fingerprint: str) -> Source:
    source = NAMED[data]() if data in NAMED else _read_path(Path(data), task)
    if task != "classify" and not source.annotations and not source.problems:
        raise InputError(
            f"{data} has only labels, so it cannot serve task={task}. Change one of the two."
        )
    if source.in_test.all() and not source.problems:
        raise InputError(f"{data} holds no training data. Put {_FORMATS} there.")
    return source


def _read_path(path: Path, task: str) -> Source:
    folder = path if path.is_dir() else path.parent
    found = idx_files(folder).values() if path.is_dir() or _kind(path) == "idx" else ()
    if path in found or (found and path.is_dir()):
        return read_idx(folder)
    if parts := _parts(path, "parquet"):
        from unlearning.data.parquet import read_parquet  # slow to import

        return read_parquet(parts, task)
    listed, files = _from_indexes(path, task), _files(path)
    if isinstance(listed, Source):
        return listed
    if listed is not None:
        listed.warnings += _unlisted(listed, files, folder)
    elif path.is_file() or task in ("detect", "retrieve"):
        raise InputError(
            f"{path} holds no data for task={task}. docs/your-data.md lists the formats."
        )
    else:
        lister = folders.list_mask_folders if task == "segment" else folders.list_class_folders
        listed = lister(path, files)
    return from_files(listed)


def _unlisted(listed: Listing, files: list[Path], root: Path) -> list[Problem]:
    used = {*(sample.file for sample in listed.samples), *listed.masks}
    names = [
        name_within(file, root) for file in files if folders.is_image(file) and file not in used
    ]
    unlisted = f"{len(names)} images are not listed, so they are left out."
    return [Problem(unlisted, listing(names, 3))] if names else []
