"""CSV manifests: a line for each image file."""

import functools
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from unlearning.data import annotations
from unlearning.data.layout import composed, name_within
from unlearning.data.problems import Problem
from unlearning.data.samples import Annotator, Listing, read_file
from unlearning.data.tables import samples_of
from unlearning.errors import InputError, listing
from unlearning.io.delimited import Table

PATH_COLUMNS = ("path", "file", "file_name", "filename", "image")


def path_column(table: Table) -> str | None:
    return next((name for name in PATH_COLUMNS if name in table.header), None)


def list_manifests(tables: Sequence[Table], root: Path, task: str) -> Listing:
    """Without a label column, an image's label is the name of its folder."""
    found = Listing([])
    for table in tables:
        needed = {"segment": "mask", "retrieve": "caption", "detect": "boxes"}.get(task)
        if (
            task == "detect"
            or path_column(table) is None
            or (needed and needed not in table.header)
        ):
            has = f"It has: {listing(table.header)}."
            fix = "Give COCO JSON or Parquet." if task == "detect" else has
            raise InputError(
                f"{table.path} lacks the {needed or 'path'} column for task={task}. {fix}"
            )
    captions: dict[Path, list[str]] = {}
    for table, sample in samples_of(tables):
        if not (written := sample.columns.pop(path_column(table) or "")):
            found.problems.append(
                Problem(f"The path in {sample.place} is empty. Fill it in or remove the row.")
            )
            continue
        sample.file = located(written, table.path.parent)
        sample.name = name_within(sample.file, root)
        if task == "classify":
            sample.columns.setdefault("label", composed(sample.file.parent.name))
        elif task == "segment":
            found.masks.append(located(sample.columns["mask"], table.path.parent))
            mask = functools.partial(read_file, found.masks[-1])
            sample.annotator = functools.partial(annotations.of_mask, mask)
        else:  # an image has a line for each of its captions
            own = captions.setdefault(sample.file, [])
            own.append(sample.columns.pop("caption"))
            if len(own) > 1:
                continue
            sample.annotator = captioner(own, sample.columns.get("label", ""))
        found.samples.append(sample)
    return found


def captioner(captions: list[str], label: str) -> Annotator:
    return lambda _: annotations.of_captions(captions, label)


def located(written: str, directory: Path) -> Path:
    """The file, also if its path was written on Windows or its name on macOS."""
    spellings = [written, forward := written.replace("\\", "/")]
    spellings += [unicodedata.normalize(form, forward) for form in ("NFC", "NFD")]
    paths = [Path(os.path.normpath(directory / spelling)) for spelling in spellings]
    return next(filter(os.path.isfile, paths), paths[0])
