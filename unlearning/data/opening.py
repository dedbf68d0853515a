"""Opening the data that the `data` setting names, and noticing when it changes."""

import functools
import hashlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from unlearning.data.datasets.named import NAMED
from unlearning.data.formats import (
    FORMATS,
    INDEX_SUFFIXES,
    account_for_the_rest,
    files_of,
    format_of,
    may_be_data,
    require_no_columns,
)
from unlearning.data.identity import point_out_misses, with_classes_joined
from unlearning.data.images.samples import Listing, from_files
from unlearning.data.labels import with_outcomes
from unlearning.data.reading import FORMAT, NEWEST, Reading
from unlearning.data.source import Source
from unlearning.errors import InputError, listing
from unlearning.factories import is_factory
from unlearning.io import queries
from unlearning.io.problems import BadData
from unlearning.settings import OUTCOME_TASKS, Recipe

_KEPT_READINGS = 1  # tests that play several sites in one process keep more
_latest: dict[tuple[str, str, Reading, str], tuple[Source, str]] = {}  # with its `last_format`


def is_dataset(data: str) -> bool:
    """Whether it names a factory. Reading one needs PyTorch, which is imported only then."""
    return is_factory(data) and not Path(data).exists()


def is_slow_to_watch(data: str) -> bool:
    """Whether only a pass over all of it shows that it has changed."""
    return is_dataset(data) or queries.is_query(Path(data))


def is_path(data: str) -> bool:
    return data not in NAMED and not is_dataset(data)


def absolute(data: str) -> str:
    """The setting as it holds in any directory."""
    if is_dataset(data):
        return data
    if data in NAMED or (data.lower() in NAMED and not Path(data).exists()):
        return data.lower()
    return str(Path(data).expanduser().resolve())


def source_of(recipe: Recipe) -> Source:
    return open_source(recipe.data, recipe.task, Reading.of(recipe))


def open_source(data: str, task: str = "classify", reading: Reading = NEWEST) -> Source:
    source = open_unchecked(data, task, reading)
    if source.problems:
        raise BadData(*source.problems)
    return source


def open_unchecked(data: str, task: str, reading: Reading = NEWEST) -> Source:
    """Read the data, or reuse the last reading if no file has changed since."""
    stamp = fingerprint(data, task, reading)
    bare = reading.model_copy(update={"remembered": ()})
    key = data, task, bare, stamp
    # The reading by which a federation's features were chosen still holds once they are fixed.
    first = _kept((data, task, bare.model_copy(update={"features": ()}), stamp), reading)
    if first and first.description.features == reading.features:
        return first
    if (source := _kept(key, reading)) is None:
        for earlier in list(_latest)[::-1][_KEPT_READINGS - 1 :]:
            del _latest[earlier]
        source = _read(data, task, reading)
        _latest[key] = source, reading.last_format
    return source


def _kept(key: tuple[str, str, Reading, str], reading: Reading) -> Source | None:
    """A kept reading holds unless what is remembered now would have led to another."""
    if key not in _latest:
        return None
    source, last_format = _latest[key]
    same_format = reading.last_format in (last_format, source.plan.ways.get(FORMAT, ""))
    return source if same_format and source.plan.assumed <= {*reading.remembered} else None


def fingerprint(data: str, task: str, reading: Reading) -> str:
    """Text that changes whenever one of the data's files does, or with a Dataset's next pass."""
    if is_dataset(data):
        from unlearning.data.datasets.from_items import items_of

        return items_of(data, reading).digest
    if queries.is_query(Path(data)):
        return queries.result_digest(Path(data))
    return data if data in NAMED else stamp_of(watched_files(data, task, reading))


def watched_files(data: str, task: str, reading: Reading) -> list[Path]:
    """Those whose change can change the reading."""
    if not is_path(data):
        return []
    if not (path := Path(data)).exists():
        raise InputError(
            f"There is no data at {path}. Give the path of {FORMATS}, or one of: {listing(NAMED)}."
        )
    everything = files_of(path, reading)
    files = [file for file in everything if may_be_data(file, reading)] or everything
    indexes = [file for file in files if file == path or file.suffix.lower() in INDEX_SUFFIXES]
    if reading.is_table or not indexes or queries.is_query(path):
        return files
    seen = stamp_of(indexes) + hashlib.sha256(ascii(files).encode()).hexdigest()
    listed, searched, stamp = _listed(path, task, reading, seen)
    if stamp_of(searched) != stamp:  # a file that was missing may have come
        _listed.cache_clear()
        listed, searched, stamp = _listed(path, task, reading, seen)
    return [*files, *listed]


def stamp_of(files: Iterable[Path]) -> str:
    def state(file: Path) -> tuple[int, ...]:
        try:
            status = file.stat()
        except OSError:  # reading it will say why
            return ()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    return hashlib.sha256(ascii([(str(file), state(file)) for file in files]).encode()).hexdigest()


@functools.lru_cache(maxsize=1)
def _listed(
    path: Path, task: str, reading: Reading, _seen: str
) -> tuple[list[Path], list[Path], str]:
    """The files that an index points to, which may lie anywhere, and the folders it searched."""
    found = format_of(path, files_of(path, reading), task, reading)
    files, searched = (found.files, found.searched) if isinstance(found, Listing) else ([], [])
    return files, searched, stamp_of(searched)


def _read(data: str, task: str, reading: Reading) -> Source:
    if data in NAMED:
        require_no_columns(data, reading)
        source = replace(NAMED[data](), stated_classes=True)
    elif is_dataset(data):
        from unlearning.data.datasets.from_items import read_dataset

        source = read_dataset(data, reading)
    else:
        files = files_of(Path(data), reading)
        found = format_of(Path(data), files, task, reading)
        source = from_files(found) if isinstance(found, Listing) else found()
        source.plan.data = Path(data)
        account_for_the_rest(source.plan, files)
    source = with_outcomes(source, task) if task in OUTCOME_TASKS else source
    description = source.description
    serves = description.text if task == "generate" else source.annotations
    if task != "classify" and not serves and not source.problems:
        raise InputError(
            f"{data} has only labels, so it cannot serve task={task}. Change one of the two."
        )
    if source.in_test.all() and not source.problems:
        fix = f"Put {FORMATS} there."
        named = "What has test or val in its name or its split is held out, so rename some."
        raise InputError(f"{data} holds no training data. {named if source.ids else fix}")
    if reading.text_column and (reading.path_column or not description.text):
        raise InputError(f"{data} is read as images, so text-column cannot apply. Leave one out.")
    if reading.bit_depth and (description.text or description.features or description.side):
        raise InputError(f"{data} has no image files, so bit-depth cannot apply. Leave it out.")
    if reading.feature_columns and not description.features:
        raise InputError(f"{data} is no table, so feature-columns cannot apply. Leave it out.")
    if (reading.prompt_column or reading.completion_column) and task != "generate":
        raise InputError("Prompts and completions are for task=generate. Set that, or text-column.")
    if reading.dicom_issuers != "auto" and (description.text or description.features):
        raise InputError(f"{data} has no DICOM files, so dicom-issuers cannot apply. Leave it out.")
    if reading.masks == "binary" and task != "segment":
        raise InputError("masks=binary is for task=segment. Leave it out.")
    source = with_classes_joined(source) if reading.rules.joins_spellings else source
    point_out_misses(source)
    return source
