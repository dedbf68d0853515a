"""A client's rows as a table without raw ids, and the rows that a target names."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unlearning.data.partition import Partition
from unlearning.data.source import Indices, Source
from unlearning.keyed import id_draws
from unlearning.settings import Recipe
from unlearning.targets import DELETED, PSEUDONYM_PREFIX, ROWS, Target, pseudonym

UNKNOWN_LABEL, NO_LABEL = -1, -2  # the former marks every row that cannot be used
MAX_SHOWN = 255  # classes of a task in which an image can show several
STILL_IN_USE = np.iinfo(np.int32).max
_COMPARED_ONE_BY_ONE = 8
ROW = np.dtype(
    [
        ("key", "S32"),  # changes with the id, subject, class or content: an edited row is new
        ("samples", "S32"),  # the id's pseudonym, named after the kind of target that matches it
        ("subject", "S32"),
        ("content", "S32"),
        ("draw", "<u8"),
        ("subject_draw", "<u8"),
        ("label", "<i4"),
        ("shown", "u1", (32,)),  # a bit for each class that its boxes or its mask have
        ("held_out", "?"),
        ("first_round", "<i4"),
        ("last_round", "<i4"),
    ]
)
Rows = NDArray[np.void]
Mask = NDArray[np.bool_]


def tabulate(
    source: Source, partition: Partition, owner: int, recipe: Recipe, secret: bytes
) -> tuple[Rows, Indices]:
    """One client's rows in their fixed order, and where each is in the source."""
    places = np.flatnonzero(partition.owners == owner)
    ids, labels, contents, subjects = (
        [column[place] for place in places.tolist()]
        for column in (source.ids, source.labels, source.contents, source.subjects)
    )
    numbers = class_numbers(recipe)
    rows = np.zeros(len(places), ROW)
    rows["held_out"] = partition.held_out[places]
    rows["key"] = _keys(
        zip(ids, subjects, labels, contents, rows["held_out"].tolist(), strict=True)
    )
    rows["samples"] = _bare(pseudonym(secret, "samples", name) for name in ids)
    rows["subject"] = _bare(name and pseudonym(secret, "subject", name) for name in subjects)
    rows["content"] = [content[:32] for content in contents]
    rows["draw"] = partition.draws[places]
    people = (subject or name for subject, name in zip(subjects, ids, strict=True))
    rows["subject_draw"] = id_draws(recipe.seed, people)
    rows["label"] = [numbers.get(label, UNKNOWN_LABEL) for label in labels]
    if source.unusable is not None:
        rows["label"][source.unusable[places]] = UNKNOWN_LABEL
    for row, place in enumerate(places.tolist() if source.annotations else ()):
        shown = [numbers.get(name, UNKNOWN_LABEL) for name in source.annotations[place].shown]
        rows["shown"][row] = np.packbits(np.isin(np.arange(256), shown))
        rows["label"][row] = UNKNOWN_LABEL if UNKNOWN_LABEL in shown else rows["label"][row]
    rows["last_round"] = STILL_IN_USE
    order = fixed_order(rows)
    return rows[order], places[order]


def class_numbers(recipe: Recipe) -> dict[str, int]:
    """By the name that the data has for a class. A mask has only numbers."""
    numbered = enumerate(recipe.class_names)
    return {"": NO_LABEL} | {
        str(n) if recipe.task == "segment" else name: n for n, name in numbered
    }


def is_among(values: NDArray[Any], others: NDArray[Any]) -> Mask:
    """`np.isin`, which would sort: for long texts that takes five times as long as hashing."""
    if len(others) < _COMPARED_ONE_BY_ONE or values.dtype.kind != "S":
        return np.isin(values, others)
    known = set(others.tolist())
    return np.fromiter(map(known.__contains__, values.tolist()), bool, len(values))


def fixed_order(rows: Rows) -> Indices:
    """An order that owes nothing to the files' order or the federation's secret."""
    return np.lexsort((rows["key"], rows["draw"]))


def _keys(facts: Iterable[tuple[object, ...]]) -> list[str]:
    copies: Counter[tuple[object, ...]] = Counter()
    keys = []
    for fact in facts:
        copies[fact] += 1
        keys.append(hashlib.sha256(ascii((fact, copies[fact])).encode()).hexdigest()[:32])
    return keys


def _bare(pseudonyms: Iterable[str]) -> NDArray[np.bytes_]:
    return np.array([name.removeprefix(PSEUDONYM_PREFIX) for name in pseudonyms], "S32")


def _compared(
    rows: Rows, kind: str, values: Sequence[str], client: str, classes: Sequence[str]
) -> tuple[NDArray[np.generic], NDArray[np.generic]]:
    """The rows' column and the values, in forms that can be compared."""
    if kind == "client":
        return np.ones(len(rows), bool), np.array([value == client for value in values], bool)
    if kind == "class":
        return rows["label"], np.array([classes.index(value) for value in values])
    return rows[kind], _bare(values)


def named_by(rows: Rows, targets: Iterable[Target], client: str, classes: Sequence[str]) -> Mask:
    """Which of a client's rows any of the targets names."""
    by_kind: dict[str, list[str]] = {}
    for target in targets:
        if target.reaches(client) and target.kind != DELETED:
            by_kind.setdefault(target.kind, []).extend(target.values)
    mask = _admitted_by(rows, by_kind.pop(ROWS, ()))
    for kind, values in by_kind.items():
        mask |= is_among(*_compared(rows, kind, values, client, classes))
    return mask | _shows(rows, by_kind.get("class", ()), classes).any(1)


def _admitted_by(rows: Rows, versions: Sequence[str]) -> Mask:
    """Only entries of a manifest have a first round, so a row on disk is never among them."""
    if not versions:
        return np.zeros(len(rows), bool)
    pairs = sorted((int(n), key.encode()) for key, n in (one.split("@") for one in versions))
    latest = {key: number for number, key in pairs}
    until = np.array([latest.get(key, 0) for key in rows["key"].tolist()], np.int64)
    return (rows["first_round"] > 0) & (rows["first_round"] <= until)


def _shows(rows: Rows, names: Sequence[str], classes: Sequence[str]) -> Mask:
    """By row and name: whether its boxes or its mask have that class."""
    if not names or not rows["shown"].any():
        return np.zeros((len(rows), len(names)), bool)
    return np.unpackbits(rows["shown"], axis=1)[:, [classes.index(name) for name in names]] > 0


def values_found(rows: Rows, target: Target, client: str, classes: Sequence[str]) -> Mask:
    """Which of the target's values name any of a client's rows."""
    if target.kind in (DELETED, ROWS):  # the client itself has named these
        return np.full(len(target.values), target.reaches(client))
    column, values = _compared(rows, target.kind, target.values, client, classes)
    shown = _shows(rows, target.values, classes).any(0) if target.kind == "class" else False
    return (is_among(values, column) | shown) & target.reaches(client)
