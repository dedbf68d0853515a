"""A client's rows as a table without raw ids, and the rows that a target names."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unlearning.data.partition import Partition
from unlearning.data.source import Indices, Source
from unlearning.data.subjects import each_subject, names_nobody, near_spellings
from unlearning.keyed import id_draws
from unlearning.settings import Recipe
from unlearning.spelling import class_key, folds
from unlearning.targets import DELETED, PSEUDONYM_PREFIX, ROWS, Target, bare_pseudonyms, pseudonym

UNKNOWN_LABEL, NO_LABEL = -1, -2  # the former marks every row that cannot be used
MAX_SHOWN = 255  # classes of a task in which an image can show several
STILL_IN_USE = np.iinfo(np.int32).max
_COMPARED_ONE_BY_ONE = 8
_NOBODY = "0" * 32  # in `near`, for a subject such as NA
ROW = np.dtype(
    [
        ("key", "S32"),  # changes with the id, subject, class or content: an edited row is new
        ("samples", "S32"),  # the id's pseudonym, named after the kind of target that matches it
        ("subject", "S32"),  # one pseudonym after another; a table is as wide as its longest
        ("near", "S32"),  # in the same way, those of its ids' folded spellings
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
ID_COLUMNS = ("samples", "subject", "near")
Rows = NDArray[np.void]
Mask = NDArray[np.bool_]


def tabulate(
    source: Source, partition: Partition, places: Indices, recipe: Recipe, secret: bytes
) -> tuple[Rows, Indices]:
    """These rows of the source in their fixed order, and their places in that order."""
    ids, labels, contents, subjects = (
        [column[place] for place in places.tolist()]
        for column in (source.ids, source.labels, source.contents, source.subjects)
    )
    numbers, own = class_numbers(recipe), {s: _subject_tokens(secret, s) for s in {*subjects}}
    near_ids = (_near_tokens(secret, "samples", [name], folds(name)) for name in ids)
    several = {
        "subject": [own[subject][0] for subject in subjects],
        "near": [own[subject][1] + near for subject, near in zip(subjects, near_ids, strict=True)],
    }
    widths = {name: f"S{max([32, *map(len, cells)])}" for name, cells in several.items()}
    rows = np.zeros(len(places), [(name, widths.get(name, ROW[name])) for name in ROW.names or ()])
    rows["subject"], rows["near"] = several.values()
    rows["held_out"] = partition.held_out[places]
    rows["key"] = _keys(
        zip(ids, subjects, labels, contents, rows["held_out"].tolist(), strict=True)
    )
    rows["samples"] = _bare(pseudonym(secret, "samples", name) for name in ids)
    rows["content"] = [content[:32] for content in contents]
    rows["draw"] = partition.draws[places]
    people = (
        [*each_subject(subject), name][0] for subject, name in zip(subjects, ids, strict=True)
    )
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


def _subject_tokens(secret: bytes, subjects: str) -> tuple[str, str]:
    people = each_subject(subjects)
    near = _near_tokens(secret, "subject", people, (s for p in people for s in near_spellings(p)))
    nobody = _NOBODY if people and names_nobody(subjects) else ""
    return bare_pseudonyms(secret, "subject", people), near + nobody


def _near_tokens(secret: bytes, kind: str, names: Sequence[str], folded: Iterable[str]) -> str:
    """A name that is its own folded spelling has that pseudonym already."""
    return bare_pseudonyms(secret, kind, sorted({*folded}.difference(names)))


def upgraded(stored: Rows) -> Rows:
    """A table of format 1 lacks `near`."""
    if "near" in (stored.dtype.names or ()):
        return stored
    rows = np.zeros(len(stored), ROW)
    for name in stored.dtype.names or ():
        rows[name] = stored[name]
    return rows


def class_numbers(recipe: Recipe) -> dict[str, int]:
    """By the name that the data has for a class. A mask has only numbers."""
    names: Sequence[str] = recipe.class_names
    if recipe.task == "segment":
        names = [str(number) for number in range(len(names))]
    keys = {class_key(name): n for n, name in enumerate(names)} if recipe.reading > 1 else {}
    return {"": NO_LABEL} | keys | {name: n for n, name in enumerate(names)}


def tokens_of(column: NDArray[Any]) -> NDArray[np.bytes_]:
    """By row: its pseudonyms, and then empty ones."""
    return np.ascontiguousarray(column).view("S32").reshape(len(column), column.itemsize // 32)


def has_any(column: NDArray[Any], values: NDArray[Any]) -> Mask:
    if column.itemsize <= 32:
        return is_among(column, values)
    tokens = tokens_of(column)
    return np.asarray(is_among(tokens.ravel(), values).reshape(tokens.shape).any(1))


def spelled_like(rows: Rows, targets: Iterable[Target]) -> Mask:
    """Which rows have an id that folds as one of the targets' does."""
    known, mask = folded_ids(targets), np.zeros(len(rows), bool)
    for name in ID_COLUMNS if len(known) else ():
        mask |= has_any(rows[name], known)
    return mask


def folded_ids(targets: Iterable[Target]) -> NDArray[np.bytes_]:
    folded = tokens_of(np.array([one for target in targets for one in _folded(target)], "S64"))
    return np.asarray(folded[folded != b""])


def _folded(target: Target) -> Sequence[str]:
    return target.folded or [value.removeprefix(PSEUDONYM_PREFIX) for value in target.values]


def without_subject(rows: Rows) -> Mask:
    mask: Mask = (rows["subject"] == b"") | has_any(rows["near"], np.array([_NOBODY], "S32"))
    return mask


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
        return rows["label"], np.array([_number(value, classes) for value in values])
    return rows[kind], _bare(values)


def _number(name: str, classes: Sequence[str]) -> int:
    """A server that was restored from a backup may lack a class that has been forgotten."""
    return classes.index(name) if name in classes else len(classes)


def named_by(rows: Rows, targets: Iterable[Target], client: str, classes: Sequence[str]) -> Mask:
    """Which of a client's rows any of the targets names."""
    by_kind, near = dict[str, list[str]](), []
    for target in targets:
        if target.reaches(client) and target.kind != DELETED:
            by_kind.setdefault(target.kind, []).extend([*target.values, *target.spellings])
            near += [target] * (target.near and target.has_ids)
            if target.sample_ids:
                by_kind.setdefault("samples", []).extend(target.sample_ids_at(client))
    mask = _admitted_by(rows, by_kind.pop(ROWS, ()))
    mask |= spelled_like(rows, near) if near else False
    for kind, values in by_kind.items():
        mask |= has_any(*_compared(rows, kind, values, client, classes))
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
    present = tokens_of(column).ravel() if target.has_ids else column
    return (is_among(values, present) | shown) & target.reaches(client)


def values_near(rows: Rows, target: Target) -> Mask:
    """Which of the target's ids fold as one of these rows' does."""
    present = np.concatenate([tokens_of(rows[n]).ravel() for n in ID_COLUMNS])
    return has_any(np.array(_folded(target), "S64"), present[present != b""])
