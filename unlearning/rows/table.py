"""A client's rows as a table without raw ids, and the rows that a target names."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from unlearning.data.source import Indices, Source
from unlearning.data.subjects import each_subject, names_nobody, near_spellings
from unlearning.keyed import id_draws
from unlearning.protocol.targets import (
    DELETED,
    OWNED,
    OWNERS,
    PSEUDONYM_PREFIX,
    ROWS,
    Target,
    bare_pseudonyms,
    pseudonym,
)
from unlearning.rows.id_columns import (
    SIZE,
    cell_of,
    every_token,
    has_any,
    is_among,
    tokens_in,
)
from unlearning.rows.partition import Partition
from unlearning.settings import Recipe
from unlearning.spelling import class_key, folds

UNKNOWN_LABEL = -1  # it marks every row that cannot be used
NO_LABEL = -2
MAX_SHOWN = 255  # classes of a task in which an image can show several
STILL_IN_USE = np.iinfo(np.int32).max
_MOST_TOKENS = {"subject": 3, "near": 6}  # in a cell; more make a group
_NOBODY = "0" * 32  # in `near`, for a subject such as NA
_SOMEBODY = b"1" * 32  # the subject of a row that stands for an id alone
ROW = np.dtype(
    [
        ("key", "S32"),  # changes with the id, subject, class or content: an edited row is new
        ("samples", "S32"),  # the id's pseudonym, named after the kind of target that matches it
        ("subject", "S32"),  # one pseudonym after another, as `token_columns` has it
        ("near", "S32"),  # in the same way, those of its ids' folded spellings
        ("content", "S32"),
        ("draw", "<u8"),
        ("subject_draw", "<u8"),
        ("label", "<i4"),
        ("shown", "u1", (32,)),  # a bit for each class of an annotation; or a numeric label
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
    numbers = class_numbers(recipe)
    by_subject = {s: _subject_tokens(secret, s) for s in {*subjects}}
    near_ids = (_near_tokens(secret, "samples", [name], folds(name)) for name in ids)
    rows = _table_of(
        subject=[by_subject[subject][0] for subject in subjects],
        near=[
            by_subject[subject][1] + near for subject, near in zip(subjects, near_ids, strict=True)
        ],
    )
    rows["held_out"] = partition.held_out[places]
    annotations = [source.annotations[place] for place in places.tolist() if source.annotations]
    outcomes = [one.digest for one in annotations] if recipe.has_outcomes else labels
    rows["key"] = _keys(
        zip(ids, subjects, outcomes, contents, rows["held_out"].tolist(), strict=True)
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
    if recipe.task == "regress":
        values = np.array([one.load() for one in annotations], "<f4")
        rows["shown"][:, :4] = values.view(np.uint8).reshape(-1, 4)
    elif annotations:
        _show(rows, [tuple(one.shown) for one in annotations], numbers)
    rows["last_round"] = STILL_IN_USE
    order = fixed_order(rows)
    return rows[order], places[order]


def _show(rows: Rows, names: Sequence[tuple[str, ...]], numbers: dict[str, int]) -> None:
    shown = {some: [numbers.get(name, UNKNOWN_LABEL) for name in some] for some in {*names}}
    bits = {some: np.packbits(np.isin(np.arange(256), one)) for some, one in shown.items()}
    rows["shown"] = [bits[some] for some in names]
    rows["label"][[UNKNOWN_LABEL in shown[some] for some in names]] = UNKNOWN_LABEL


def numbers_of(rows: Rows) -> NDArray[np.float32]:
    """Their numeric labels."""
    return rows["shown"][:, :4].copy().view("<f4")[:, 0]


def tabulate_names(ids: Sequence[str], subjects: Iterable[str], secret: bytes) -> Rows:
    """A row for each id and each subject of data that is not read into rows, to search them."""
    people = [_subject_tokens(secret, subject) for subject in subjects]
    near_ids = [_near_tokens(secret, "samples", [name], folds(name)) for name in ids]
    rows = _table_of(
        subject=[*[_SOMEBODY.decode()] * len(ids), *(subject for subject, _ in people)],
        near=[*near_ids, *(near for _, near in people)],
    )
    rows["samples"][: len(ids)] = _bare(pseudonym(secret, "samples", name) for name in ids)
    rows["key"] = _keys(rows[["samples", "subject"]].tolist())
    rows["label"] = NO_LABEL
    rows["held_out"] = True
    return rows


def _table_of(**joined: Sequence[str]) -> Rows:
    """A table that is empty but for these columns of joined tokens."""
    cells = {
        name: [cell_of(one.encode(), _MOST_TOKENS[name]) for one in column]
        for name, column in joined.items()
    }
    widths = {name: f"S{max([SIZE, *map(len, column)])}" for name, column in cells.items()}
    kind = [(name, widths.get(name, ROW[name])) for name in ROW.names or ()]
    rows = np.zeros(len(cells["subject"]), kind)
    for name, column in cells.items():
        rows[name] = column
    return rows


def classes_of(rows: Rows, classes: Sequence[str]) -> list[str]:
    """Those that any of the rows has or shows."""
    shown = np.flatnonzero(np.unpackbits(np.bitwise_or.reduce(rows["shown"], axis=0)))
    numbers = {*np.unique(rows["label"]).tolist(), *shown.tolist()}
    return [name for number, name in enumerate(classes) if number in numbers]


def relabelled(rows: Rows, old: Sequence[str], new: Sequence[str]) -> Rows:
    """With the numbers that their classes have in another list."""
    if tuple(old) == tuple(new):
        return rows
    numbers = {name: number for number, name in enumerate(new)}
    rows = rows.copy()
    # A class that has left the list has the number after the last, as in `_number`.
    renumbered = np.array([*(numbers.get(name, len(new)) for name in old), len(new)])
    labelled = rows["label"] >= 0
    rows["label"][labelled] = renumbered[rows["label"][labelled].clip(max=len(old))]
    if rows["shown"].any():
        was = np.unpackbits(rows["shown"], axis=1)
        now = np.zeros((len(rows), 256), np.uint8)
        for number in range(len(old)):
            now[:, renumbered[number]] |= was[:, number]
        rows["shown"] = np.packbits(now, axis=1)
    return rows


def _subject_tokens(secret: bytes, subjects: str) -> tuple[str, str]:
    people = each_subject(subjects)
    near = _near_tokens(secret, "subject", people, (s for p in people for s in near_spellings(p)))
    nobody = _NOBODY if people and names_nobody(subjects) else ""
    return bare_pseudonyms(secret, "subject", people), near + nobody


def _near_tokens(secret: bytes, kind: str, names: Sequence[str], folded: Iterable[str]) -> str:
    """A name that is its own folded spelling has that pseudonym already."""
    return bare_pseudonyms(secret, kind, sorted({*folded}.difference(names)))


def table_with_ids(subjects: list[str], near: list[str]) -> Rows:
    """Rows that have only these two columns, each cell given as its hashes joined."""
    return _table_of(subject=subjects, near=near)


def class_numbers(recipe: Recipe) -> dict[str, int]:
    """By the name that the data has for a class. A mask has only numbers."""
    names: Sequence[str] = recipe.class_names
    if recipe.task == "segment":
        names = [str(number) for number in range(len(names))]
    keys = (
        {class_key(name): n for n, name in enumerate(names)} if recipe.rules.joins_spellings else {}
    )
    return {"": NO_LABEL} | keys | {name: n for n, name in enumerate(names)}


def spelled_like(rows: Rows, targets: Iterable[Target]) -> Mask:
    """Which rows have an id that folds as one of the targets' does."""
    known = folded_ids(targets)
    mask = np.zeros(len(rows), bool)
    for name in ID_COLUMNS if len(known) else ():
        mask |= has_any(rows[name], known)
    return mask


def folded_ids(targets: Iterable[Target]) -> NDArray[np.bytes_]:
    return every_token(np.array([one for target in targets for one in _folded(target)], "S64"))[0]


def _folded(target: Target) -> Sequence[str]:
    return target.folded or [value.removeprefix(PSEUDONYM_PREFIX) for value in target.values]


def without_subject(rows: Rows) -> Mask:
    mask: Mask = (rows["subject"] == b"") | has_any(rows["near"], np.array([_NOBODY], "S32"))
    return mask


def people_of(row: np.void) -> list[bytes]:
    """The pseudonyms of a row's subjects. A placeholder is nobody's."""
    is_placeholder = _NOBODY.encode() in tokens_in(bytes(row["near"]))
    return [] if is_placeholder else tokens_in(bytes(row["subject"]))


def owners_of(rows: Rows) -> list[str]:
    """The pseudonym of each row's id, joined to that of each of its subjects."""
    return sorted({(row["samples"] + person).decode() for row in rows for person in people_of(row)})


def is_owned(rows: Rows, with_such_id: Mask, is_owner: Callable[[bytes], bool]) -> Mask:
    """Which of the rows with a forgotten id name its owner or nobody. Any other is a stranger's."""
    mask = with_such_id.copy()
    for place in np.flatnonzero(with_such_id).tolist():
        row = rows[place]
        pairs = [row["samples"] + person for person in people_of(row)]
        mask[place] = not pairs or any(map(is_owner, pairs))
    return mask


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


def _number(name: str, classes: Sequence[str]) -> int:
    """A class that has been forgotten may have left the list."""
    return classes.index(name) if name in classes else len(classes)


def named_by(rows: Rows, targets: Iterable[Target], client: str, classes: Sequence[str]) -> Mask:
    """Which of a client's rows any of the targets names."""
    reaching = [target for target in targets if target.reaches(client)]
    if any(target.kind == "client" for target in reaching):
        return np.ones(len(rows), bool)
    by_kind = defaultdict[str, list[str]](list)
    for target in reaching:
        for kind, value in target.names_at(client):
            by_kind[kind].append(value)
    mask = _admitted_by(rows, by_kind[ROWS])
    for column in {"samples", "subject", "key"} & by_kind.keys():
        mask |= has_any(rows[column], _bare(by_kind[column]))
    if owners := {one.encode() for one in by_kind[OWNERS]}:
        with_such_id = is_among(rows["samples"], _bare(by_kind[OWNED]))
        mask |= is_owned(rows, with_such_id, owners.__contains__)
    if names := by_kind["class"]:
        mask |= np.isin(rows["label"], [_number(name, classes) for name in names])
        mask |= _shows(rows, names, classes).any(1)
    return mask | spelled_like(rows, [t for t in reaching if t.near and t.has_ids])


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
    return np.unpackbits(rows["shown"], axis=1)[:, [_number(name, classes) for name in names]] > 0


def values_found(rows: Rows, target: Target, client: str, classes: Sequence[str]) -> Mask:
    """Which of the target's values name any of a client's rows."""
    if target.kind in (DELETED, ROWS):  # the client itself has named these
        return np.full(len(target.values), target.reaches(client))
    if target.kind == "client":
        found = np.array([value == client and len(rows) > 0 for value in target.values])
    elif target.kind == "class":
        numbers = [_number(name, classes) for name in target.values]
        found = np.isin(numbers, rows["label"]) | _shows(rows, target.values, classes).any(0)
    else:
        found = is_among(_bare(target.values), every_token(rows[target.kind])[0])
    return np.asarray(found & target.reaches(client))


def values_near(rows: Rows, target: Target) -> Mask:
    """Which of the target's ids fold as one of these rows' does."""
    present = np.concatenate([every_token(rows[name])[0] for name in ID_COLUMNS])
    return has_any(np.array(_folded(target), "S64"), present)
