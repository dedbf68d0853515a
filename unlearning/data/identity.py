"""Giving each row its id and its subjects, with the checks that all formats share."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from unlearning.data.source import Indices, Pixels, Source
from unlearning.data.subjects import LIST_MARK, MAX_SUBJECTS, each_subject, joined, names_nobody
from unlearning.errors import InputError, listing
from unlearning.io.placeholders import placeholders_among
from unlearning.io.problems import Problem, with_count
from unlearning.protocol.targets import natural_order
from unlearning.spelling import GAPS, alike, class_key, folds

_EXAMPLES = 5
_MANY_ROWS = 20


@dataclass
class RowChecks:
    """A fault that many rows share gives one message."""

    place: Callable[[int], str]  # where a row is, in words that hold no id
    names: Sequence[str]  # each row's path, or nothing
    unusable: NDArray[np.bool_]
    problems: list[Problem] = field(default_factory=list)

    @classmethod
    def without_paths(cls, place: Callable[[int], str], count: int) -> Self:
        return cls(place, [""] * count, np.zeros(count, bool))

    def refuse(self, rows: Sequence[int], text: str, name: str = "") -> None:
        """`text` speaks of the first of the rows."""
        self.unusable[list(rows)] = True
        names = listing(filter(None, (self.names[row] for row in rows)), _EXAMPLES)
        self.problems.append(Problem(with_count(text, len(rows), "rows"), name or names))

    def require_filled(self, name: str, cells: Sequence[str]) -> None:
        if rows := [row for row, cell in enumerate(cells) if not cell]:
            text = f"The {name} in {self.place(rows[0])} is empty. Fill it in or remove the row."
            text += " To leave all such rows out, set unlabelled-rows=skip." * (name == "label")
            self.refuse(rows, text)

    def ids(
        self, stated: Sequence[str] | None, contents: Sequence[str], in_test: NDArray[np.bool_]
    ) -> list[str]:
        """Each row's id column, else its path, else the hash of its content."""
        if stated is not None:
            self.require_filled("id", stated)
        ids = self.names if stated is None else self._without_placeholders(stated)
        clashes = [] if len({*ids}) == len(ids) else _clashes(ids, contents, in_test)
        if clashes and stated is None:  # bare file names often repeat, and then identify nothing
            return list(contents)
        if clashes:
            other, row = clashes[0]
            self.refuse(
                [row for _, row in clashes],
                f"Different samples share an id: {self.place(other)} and {self.place(row)}. Give "
                "each an id of its own. If that column names people, make it the subject-column.",
                listing(dict.fromkeys(ids[row] for _, row in clashes), _EXAMPLES),
            )
        return [name or content for name, content in zip(stated or ids, contents, strict=True)]

    def _without_placeholders(self, ids: Sequence[str]) -> Sequence[str]:
        if not (void := placeholders_among(ids)):
            return ids
        rows = [row for row, name in enumerate(ids) if name in void]
        self.refuse(
            rows,
            f"The id in {self.place(rows[0])} is a placeholder or an error value, so no request "
            "could name that row. Give it an id or remove the row.",
            listing(sorted(void), _EXAMPLES),
        )
        return ["" if name in void else name for name in ids]


def _clashes(
    ids: Sequence[str], contents: Sequence[str], in_test: NDArray[np.bool_]
) -> list[tuple[int, int]]:
    first: dict[tuple[str, bool], int] = {}
    keys = enumerate(zip(ids, in_test.tolist(), strict=True))
    pairs = ((first.setdefault(key, row), row) for row, key in keys if key[0])
    return [(other, row) for other, row in pairs if contents[other] != contents[row]]


def class_names(labels: Iterable[str]) -> tuple[str, ...]:
    """One name for each class: the shortest of its spellings."""
    longest_first = sorted({*labels} - {""}, key=lambda name: (len(name), name), reverse=True)
    return tuple(natural_order({class_key(name): name for name in longest_first}.values()))


def with_classes_joined(source: Source) -> Source:
    """Its labels become the classes' keys, so that no row's depends on how others are spelt."""
    keys = {label: class_key(label) for label in {*source.labels}}
    for group in _groups(keys):
        source.plan.warn("These labels are spellings of one class.", listing(group))
    joined_names = class_names(source.description.classes)
    if len(joined_names) < len(source.description.classes):
        source = replace(source, description=replace(source.description, classes=joined_names))
    labels = [keys[label] for label in source.labels]
    return replace(source, labels=labels, written_labels=source.labels)


def _groups(keys: Mapping[str, str]) -> list[list[str]]:
    repeated = [key for key, count in Counter(keys.values()).items() if count > 1]
    return sorted(sorted(name for name in keys if keys[name] == key) for key in repeated)


def with_subjects_joined(source: Source) -> Source:
    """Lines that repeat a sample for another subject become one row, which has all of them."""
    if "subject" not in source.columns or len({*source.ids}) == len(source.ids):
        return source
    samples = list(zip(source.ids, source.contents, strict=True))
    people: dict[tuple[str, str], set[str]] = {}
    for sample, subject in zip(samples, source.subjects, strict=True):
        people.setdefault(sample, set()).add(subject)
    first: dict[tuple[object, ...], int] = {}
    lines = enumerate(zip(samples, source.labels, source.in_test.tolist(), strict=True))
    kept = [n for n, line in lines if len(people[line[0]]) == 1 or first.setdefault(line, n) == n]
    columns = {**source.columns, "subject": [joined(people[sample]) for sample in samples]}
    return _subset(replace(source, columns=columns), np.array(kept, np.intp))


def _subset(source: Source, rows: Indices) -> Source:
    def decode(some: Indices, side: int) -> Iterator[Pixels]:
        return source.decode(rows[some], side)

    places = rows.tolist()
    return replace(
        source,
        ids=[source.ids[row] for row in places],
        labels=[source.labels[row] for row in places],
        contents=[source.contents[row] for row in places],
        in_test=source.in_test[rows],
        decode=decode,
        columns={name: [cells[row] for row in places] for name, cells in source.columns.items()},
        annotations=[source.annotations[row] for row in places if source.annotations],
        unusable=None if source.unusable is None else source.unusable[rows],
        feature_rows={name: some[rows] for name, some in source.feature_rows.items()},
    )


def point_out_misses(source: Source) -> None:
    """Warn of the rows that a request would miss."""
    plan = source.plan
    classes = source.description.classes
    counts = Counter(source.subjects)
    subjects = {one for text in counts for one in each_subject(text)}
    if max((len(each_subject(text)) for text in counts), default=0) > MAX_SUBJECTS:
        raise InputError(f"A row has more than {MAX_SUBJECTS} subjects. Check subject-column.")
    if void := placeholders_among(subjects):
        plan.warn(
            "A subject that is a placeholder or an error value names nobody. Put each person's id "
            "in its place.",
            listing(sorted(void), _EXAMPLES),
        )
    for kind, groups, marks in (
        ("classes", alike(classes), ""),
        ("subjects", alike(subjects - void, folds), " punctuation,"),
    ):
        if groups:
            plan.warn(
                f"These {kind} differ only in letter case,{marks} invisible characters or the "
                "spelling of a number, and are kept apart. Spell them alike, or forget them with "
                "--near.",
                listing(
                    (" and ".join(map(repr, group[:_EXAMPLES])) for group in groups), _EXAMPLES
                ),
            )
    if gaps := [name for name in classes if name.casefold() in GAPS]:
        plan.warn(f"The label {listing(gaps)} looks like a gap, but is taken as a class.")
    sizes = Counter(source.labels if not source.annotations else ())
    lone = [name for name, size in sizes.items() if size == 1]
    if lone and sizes.total() >= _MANY_ROWS:
        plan.warn(
            "Each of these classes has a single row. Is it a line of totals, a second header, or "
            "a label that is a measurement?",
            listing(lone, _EXAMPLES),
        )
    without = sum(count for text, count in counts.items() if names_nobody(text))
    if without and "subject" in source.columns:
        plan.warn(
            f"{without:,} of {len(source.ids):,} rows have no subject, so no request for a person "
            "finds them. Were cells merged? Fill in each row's."
        )
    if lists := [subject for subject in subjects if LIST_MARK in subject]:
        text = "A subject with semicolons is taken as a list of people."
        plan.warn(text, listing(sorted(lists), _EXAMPLES))
