"""The rows of a data set's tables, with each column in its role and each row in its split."""

import bisect
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from unlearning.data.identity import RowChecks
from unlearning.data.labels import NO_LABELS, label_cells
from unlearning.data.layout import split_named, test_split_of
from unlearning.data.plan import UNUSED, Plan, Use
from unlearning.data.reading import PERSON, ROLES, Reading, names_in
from unlearning.data.source import Decoder, Description, Source
from unlearning.data.subjects import joined, subjects_in
from unlearning.data.tables.adapting import require_named_columns
from unlearning.errors import InputError, listing
from unlearning.io.problems import BadData, Problem
from unlearning.io.table import Cell, Table
from unlearning.spelling import GAPS

Splits = Callable[[Table], Sequence[str]]  # for each row: train, test or validation
_VALUE = re.compile(r"[-+.,\d]+|.*\.\w{3,4}|.*@.*")  # a number, a file or an address
_SKIPPED = "unlabelled"  # in the place of a row's split
UNUSED_VALIDATION = "it is for validation, and the test split is held out instead"


class Records:
    """A column that has a role bears that role's name here."""

    def __init__(
        self,
        tables: Sequence[Table],
        splits: Splits,
        reading: Reading,
        plan: Plan,
        needs_label: bool = False,
        roles: Sequence[str] = ROLES,
    ) -> None:
        """`splits` holds for the rows that no `split` column speaks of."""
        self.reading = reading
        self.plan = plan
        self.roles = roles
        self._require_ignored(tables)
        require_named_columns(tables, reading)
        with_roles = [self._with_roles(table) for table in tables]
        by_row = [_splits_of(t, splits(t)) if "split" in roles else splits(t) for t in with_roles]
        needs_labels = reading.rules.skips_unlabelled_splits and not reading.generates
        unlabelled = _unlabelled(with_roles, by_row) if needs_labels else set()
        if reading.unlabelled_rows == "skip":
            by_row = [_skipping(t, some) for t, some in zip(with_roles, by_row, strict=True)]
            unlabelled |= {_SKIPPED}
        test = test_split_of(split for some in by_row for split in {*some} - unlabelled)
        used = {"train", test} - unlabelled
        self.tables: list[Table] = []
        for given, table, some in zip(tables, with_roles, by_row, strict=True):
            self._account_for(table, some, used, unlabelled)
            plan.leave_rows(given, [split not in used for split in some])
            if len(kept := table.subset([split in used for split in some])) or not len(table):
                if "label" not in table.columns and (needs_label or reading.label_column):
                    raise missing_column(given, "label", reading)
                self.tables.append(_with_empty_lists(kept, reading))
        self.in_test = np.array([p == test for some in by_row for p in some if p in used], bool)
        self._starts = [0, *itertools.accumulate(map(len, self.tables))]

    def __len__(self) -> int:
        return self._starts[-1]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for table in self.tables for name in table.columns))

    def texts(self, name: str) -> list[str]:
        return [text for table in self.tables for text in table.texts(name)]

    def in_test_by_file(self) -> dict[Path, list[bool]]:
        spans = zip(self.tables, self._starts, self._starts[1:], strict=False)
        return {table.path: self.in_test[start:stop].tolist() for table, start, stop in spans}

    def place(self, row: int) -> str:
        number = bisect.bisect_right(self._starts, row) - 1
        return self.tables[number].place(row - self._starts[number])

    def leave_others(self, why: str) -> None:
        """Every column that has no role so far is unused."""
        for name in self.names:
            if name == self.reading.partition_column:
                self.plan.columns.setdefault(name, Use("partition"))
            elif name not in self.roles:
                nameless = "subject" not in self.names and name not in self.plan.columns
                if nameless and PERSON.fullmatch(name):
                    self.plan.warn(f"If the column {name} names people, set subject-column={name}.")
                self.plan.columns.setdefault(name, Use(UNUSED, why))

    def source(
        self,
        description: Description,
        labels: Sequence[str],
        contents: Sequence[str],
        decode: Decoder,
        columns: Mapping[str, Sequence[str]],
        checks: RowChecks,
    ) -> Source:
        """These rows as a data set. `checks` also gets the faults of their ids."""
        return Source(
            description,
            checks.ids(columns.get("id"), contents, self.in_test),
            labels,
            contents,
            self.in_test,
            decode,
            columns,
            plan=self.plan,
            problems=checks.problems,
            unusable=checks.unusable,
        )

    def _require_ignored(self, tables: Sequence[Table]) -> None:
        """Once the features are fixed, a site may well delete such a column."""
        for name in () if self.reading.features else self.reading.ignored:
            if all(name not in table.columns for table in tables):
                raise no_such_column(tables[0], name, "Correct ignore-columns.")

    def _with_roles(self, table: Table) -> Table:
        reading = self.reading
        uses = dict[str, Use]()
        ignored = [name for name in reading.ignored if name in table.columns]
        by_role: dict[str, list[Cell]] = {}
        for role in self.roles:
            if not (names := role_columns(table, role, reading)):
                continue
            for name in names:
                uses[name] = Use(f"{uses[name].role} and {role}" if name in uses else role)
                _require_single_values(table, name, role, reading)
            by_role[role] = table.columns[names[0]]
            if role == "label" and reading.outcome:
                if len(names) < len(reading.named(role)):
                    raise missing_column(table, role, reading)
                by_role[role] = label_cells(table, names, reading)
            if role == "subject" and reading.rules.has_subject_lists:
                cells = zip(*(table.columns[name] for name in names), strict=True)
                by_role[role] = [joined(subjects_in(row)) for row in cells]
        if any("text and label" in use.role for use in uses.values()):
            raise InputError("text-column and label-column are the same. Change one of them.")
        for name in ignored:
            if name in uses:
                raise InputError(f"{name} is in ignore-columns, and is the {uses[name].role} too.")
            uses[name] = Use(UNUSED, "it is in ignore-columns")
        for role in [role for role in self.roles if role in table.columns and role not in uses]:
            uses[role] = Use(UNUSED, f"another column is the {role}")
        self.plan.columns |= uses
        dropped = uses.keys() - {reading.partition_column}
        others = {name: cells for name, cells in table.columns.items() if name not in dropped}
        return replace(table, columns=others | by_role)

    def _account_for(
        self, table: Table, splits: Sequence[str], used: set[str], unlabelled: set[str]
    ) -> None:
        plan = self.plan
        present = {*splits}
        plan.sheets |= {table.path: table.sheet} if table.sheet else {}
        for note in table.notes:
            plan.warn(note)
        if table.unnamed:
            plan.columns["(no name)"] = Use(UNUSED, "it has no name, as a row index has none")
        if table.short:
            count = len(table.short)
            first = f"{table.unit} {table.short[0]} of {table}"
            plan.warn(f"{count:,} rows end before the last column, such as {first}. Is it whole?")
        roles = [("training", "test")[split != "train"] for split in sorted(present & used)]
        if roles or not present:
            plan.use([table.path], " and ".join(sorted(roles, reverse=True)) or "training")
        for split in sorted(present - used):
            why = f"its {split} split has no labels" if split in unlabelled else UNUSED_VALIDATION
            if roles:
                plan.warn(f"{splits.count(split):,} {split} rows of {table} are left out.")
            else:
                plan.leave([table.path], why)


def role_columns(table: Table, role: str, reading: Reading) -> list[str]:
    """Raises if a setting names one that the table lacks. A label may be missing for now."""
    if named := reading.named(role):
        if role != "label" and any(name not in table.columns for name in named):
            raise missing_column(table, role, reading)
        return [name for name in named if name in table.columns]
    taken = {*reading.ignored, *names_in(reading.feature_columns)}
    taken |= {*reading.inputs, *(reading.named("label") if role != "label" else ())}
    taken |= {*reading.named("subject")} if role == "id" else set()
    if role == "path" and reading.is_table and reading.rules.knows_tables:
        return []
    return [name for name in reading.candidates(role) if name in table.columns.keys() - taken][:1]


def missing_column(table: Table, role: str, reading: Reading) -> InputError:
    candidates = reading.candidates(role)
    fix = f"Set {role}-column to the right one."
    for name in (name for name in candidates if name not in table.columns):
        return no_such_column(table, name, fix)
    return InputError(f"The settings give the column {candidates[0]} another role. {fix}")


def no_such_column(table: Table, name: str, fix: str) -> InputError:
    """Without a header row the names are a person's values, so they stay at the site."""
    doubt = ", and perhaps no header row" * any(map(_VALUE.fullmatch, table.columns))
    names = f"Its columns are: {listing(table.columns, 60)}."
    return BadData(Problem(f"{table} has no column {name}{doubt}. {fix}", detail=names))


def _require_single_values(table: Table, name: str, role: str, reading: Reading) -> None:
    takes_lists = role == "subject" and reading.rules.has_subject_lists
    takes_lists |= role == "label" and reading.outcome == "multilabel"
    nested = (dict,) if takes_lists else (list, dict)
    if not {*map(type, table.columns[name])}.isdisjoint(nested):
        raise InputError(f"The {name} column of {table} must hold one text or number a row.")
    if role in ("id", "subject") and reading.rules.checks_ids:
        table.require_unrounded(name)
        table.require_as_shown(name)
    table.require_computed(name)


def _skipping(table: Table, splits: Sequence[str]) -> list[str]:
    labels = table.texts("label")
    return [split if label else _SKIPPED for split, label in zip(splits, labels, strict=True)]


def _with_empty_lists(table: Table, reading: Reading) -> Table:
    if reading.outcome != "multilabel" or "label" not in table.columns:
        return table
    labels: list[Cell] = [text or NO_LABELS for text in table.texts("label")]
    return replace(table, columns=table.columns | {"label": labels})


def _splits_of(table: Table, otherwise: Sequence[str]) -> Sequence[str]:
    if "split" not in table.columns:
        return otherwise
    stated = table.texts("split")
    known = {text: split_named(text) for text in {*stated} - {""}}
    for row in (row for row, text in enumerate(stated) if text and not known[text]):
        raise InputError(
            f"The split in {table.place(row)} is none of train, test and val. Correct it, or name "
            "that column in ignore-columns."
        )
    return [known.get(text) or split for text, split in zip(stated, otherwise, strict=True)]


def _unlabelled(tables: Sequence[Table], splits: Iterable[Sequence[str]]) -> set[str]:
    """The splits whose labels are withheld, as a competition's test split has them."""
    labels: dict[str, set[str]] = {}
    for table, row_splits in zip(tables, splits, strict=True):
        for split, label in {*zip(row_splits, table.texts("label"), strict=True)}:
            labels.setdefault(split, set()).add(label.casefold())
    trained = labels.get("train", set()) - {""}
    withheld = {"-1", *GAPS} - trained
    return {split for split, split_labels in labels.items() if trained and split_labels <= withheld}
