"""Who is in the parts of a site's data that the reader leaves out of training.

A site may say that it holds nothing of a person only once it has searched these too.
"""

import functools
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from unlearning.data.formats import FOREIGN_SUFFIXES, files_of, is_note
from unlearning.data.opening import stamp_of
from unlearning.data.plan import UNUSED, Plan
from unlearning.data.reading import Reading
from unlearning.data.searching import SEARCHED_SUFFIXES, Search
from unlearning.data.source import Source
from unlearning.errors import InputError, listing

# Any other ending could be a part of a person's name, and is not told.
_TOLD_SUFFIXES = (
    *SEARCHED_SUFFIXES,
    *FOREIGN_SUFFIXES,
    *(".pdf", ".doc", ".docx", ".odt", ".rtf", ".md", ".html", ".xml", ".hl7", ".eml", ".log"),
)
_ABOUT_THE_DATA = re.compile(
    r"(read.?me|licen[cs]e).*|copying|notice|change(s|log)|citation|authors|requirements",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class LeftOut:
    ids: frozenset[str] = frozenset()
    subjects: frozenset[str] = frozenset()
    rows: int = 0  # that were searched
    unsearched: str = ""  # what could not be, and the fix; it names no file and no cell
    without_subject: int = 0  # the searched rows that do not say whose they are, such as photos


def left_out_of(source: Source, reading: Reading, task: str) -> LeftOut:
    """The files are listed anew, since a reading outlives a change to one that it does not use."""
    plan = source.plan
    present = files_of(plan.data, reading) if plan.data else []
    unused = (file for file in dict.fromkeys([*present, *plan.files]) if not _is_used(file, plan))
    files = list(filter(os.path.lexists, unused))
    return _searched(source, reading, task, tuple(files), stamp_of(files))


def _is_used(file: Path, plan: Plan) -> bool:
    return file in plan.files and plan.files[file].role != UNUSED


@functools.lru_cache(maxsize=1)
def _searched(
    source: Source, reading: Reading, task: str, files: tuple[Path, ...], _stamp: str
) -> LeftOut:
    plan = source.plan
    search = Search(source, reading)
    failed = Counter[str]()
    partly_used = (table for table in plan.left_rows if _is_used(table.path, plan))
    steps = [
        *((t.path, functools.partial(search.rows_of, t)) for t in partly_used),
        *((f, functools.partial(search.rest_of, f)) for f in plan.files if _is_used(f, plan)),
        *((f, functools.partial(search.file, f)) for f in files if not _is_readme(f, plan)),
    ]
    for file, step in steps:
        try:
            is_searched = step() or is_note(file, plan.root)
        except (InputError, OSError, ValueError, RecursionError):
            is_searched = False
        if not is_searched:
            failed[file.suffix.lower() if file.suffix.lower() in _TOLD_SUFFIXES else ""] += 1
    ids = frozenset(search.ids - {""})
    subjects = frozenset(search.subjects - {""})
    return LeftOut(ids, subjects, search.rows, _in_words(failed), search.without_subject)


def _is_readme(file: Path, plan: Plan) -> bool:
    return is_note(file, plan.root) and bool(_ABOUT_THE_DATA.fullmatch(file.stem))


def _in_words(failed: Mapping[str, int]) -> str:
    if not (total := sum(failed.values())):
        return ""
    kinds = listing(
        f"{count:,} {suffix or 'of another kind'}"
        for suffix, count in sorted(failed.items(), reverse=True)
    )
    files, them = ("1 file", "it") if total == 1 else (f"{total:,} files", "them")
    return (
        f"{files} among its data cannot be searched ({kinds}). Move {them} out of the data's "
        f"folder, or convert {them} to CSV in UTF-8 with their ids in full."
    )
