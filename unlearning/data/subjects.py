"""The people that a row belongs to. A `Source` holds them as one text for each row."""

import re
from collections.abc import Iterable

from unlearning.io.placeholders import placeholders_among
from unlearning.io.table import Cell, text_of
from unlearning.spelling import folds

MAX_SUBJECTS = 100  # of one row
LIST_MARK = ";"
_JOINER = "\0"
_POSSIBLE_LIST_MARKS = re.compile(r"""[],;|/&+\n'"{}()[]| and |(?<=\d) (?=\S*\d)""")


def subjects_in(cells: Iterable[Cell]) -> list[str]:
    """A cell with semicolons names each of its parts, and also whoever is called just that."""
    found = []
    for cell in cells:
        for text in map(text_of, cell if isinstance(cell, list) else [cell]):
            found += [text, *map(str.strip, text.split(LIST_MARK))] if LIST_MARK in text else [text]
    return found


def joined(subjects: Iterable[str]) -> str:
    """It also takes subjects that were joined before."""
    return _JOINER.join(sorted({one for some in subjects for one in each_subject(some)}))


def each_subject(text: str) -> list[str]:
    return [one for one in text.split(_JOINER) if one]


def names_nobody(text: str) -> bool:
    """`NA` or `Anonymous` stays in its rows' keys, but those rows count as having no subject."""
    subjects = {*each_subject(text)}
    return placeholders_among(subjects) == subjects


def people_in(texts: Iterable[str]) -> set[str]:
    """The subjects of these rows, without the placeholders."""
    subjects = {one for text in {*texts} for one in each_subject(text)}
    return subjects - placeholders_among(subjects)


def near_spellings(subject: str) -> list[str]:
    """The folded ids whose owners the row may belong to. The cell could be a list of them."""
    parts = [part for part in _POSSIBLE_LIST_MARKS.split(subject) if part.strip()]
    return [folded for one in {subject, *parts} for folded in folds(one)]
