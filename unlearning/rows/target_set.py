"""Many targets as sets, so that testing a row takes the same time however many there are."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from unlearning.protocol.targets import DELETED, OWNED, OWNERS, PSEUDONYM_PREFIX, ROWS, Target
from unlearning.rows.id_columns import Tokens, any_token, is_among
from unlearning.rows.table import ID_COLUMNS, Mask, Rows, folded_ids, is_owned, named_by

_FOLDED = "folded"  # the folded ids of all targets
_NEAR = "near"  # those of the targets that take their near matches
_MARKS = "marks"


class TargetCounts:
    """By kind: how many targets name each value."""

    def __init__(self, client: str) -> None:
        self.client = client
        self.by_kind: defaultdict[str, Counter[bytes]] = defaultdict(Counter)
        self.with_ids = self.size = 0
        self.sum_of_marks = 0  # it changes whenever they do

    def add(self, target: Target, times: int = 1) -> None:
        if not target.reaches(self.client) or target.kind == DELETED:
            return
        self.size += times
        self.with_ids += times * target.has_ids
        marks = [(_MARKS, mark.encode()) for mark in target.marks]
        self.sum_of_marks += times * sum(zlib.crc32(mark) for _, mark in marks)
        for kind, value in (*values_of(target, self.client), *marks):
            counts = self.by_kind[kind]
            counts[value] += times
            if not counts[value]:
                del counts[value]


def values_of(target: Target, client: str) -> Iterator[tuple[str, bytes]]:
    """Each with its kind."""
    for kind, value in target.names_at(client):
        if kind == ROWS:
            key, _, until = value.partition("@")
            yield from ((ROWS, key.encode()), (f"{ROWS}@{until}", key.encode()))
        else:
            yield kind, (value.removeprefix(PSEUDONYM_PREFIX) if target.has_ids else value).encode()
    for kind in (_FOLDED, _NEAR)[: target.has_ids * (1 + target.near)]:
        yield from ((kind, folded) for folded in folded_ids([target]).tolist())


class TargetSet:
    """Lasting counts, which it never changes, with a few targets more or less."""

    def __init__(
        self,
        counts: TargetCounts,
        classes: Sequence[str],
        more: Iterable[Target] = (),
        less: Iterable[Target] = (),
    ) -> None:
        self._counts = counts
        self._classes = classes
        self._changes = TargetCounts(counts.client)
        for times, targets in ((1, more), (-1, less)):
            for target in targets:
                self._changes.add(target, times)

    def __bool__(self) -> bool:
        return self._counts.size + self._changes.size > 0

    @property
    def has_ids(self) -> bool:
        return self._counts.with_ids + self._changes.with_ids > 0

    @property
    def has_client(self) -> bool:
        return self._counts.client in self._values("client")

    @property
    def classes(self) -> tuple[str, ...]:
        return self._values("class")

    @property
    def marks(self) -> tuple[str, ...]:
        return self._values(_MARKS)

    @property
    def sum_of_marks(self) -> int:
        return self._counts.sum_of_marks + self._changes.sum_of_marks

    def emptied(self) -> "TargetSet":
        return TargetSet(TargetCounts(self._counts.client), self._classes)

    def named(self, rows: Rows) -> Mask:
        """As `named_by` has it."""
        client = self._counts.client
        wholes = [
            Target(kind, names) for kind in ("client", "class") if (names := self._values(kind))
        ]
        mask = named_by(rows, wholes, client, self._classes) | self.deleted(rows)
        for kind in ("samples", "subject", "key"):
            mask |= self._among(kind, rows[kind])
        mask |= is_owned(rows, self._among(OWNED, rows["samples"]), self._is_owner)
        for name in ID_COLUMNS:
            mask |= self._among(_NEAR, rows[name])
        return mask

    def without(self, rows: Rows) -> Rows:
        return rows.compress(~self.named(rows)) if self else rows

    def deleted(self, rows: Rows) -> Mask:
        """The entries of a manifest that were forgotten because their rows had been deleted."""
        mask = np.zeros(len(rows), bool)
        places = np.flatnonzero(self._among(ROWS, rows["key"]))
        keys = rows["key"][places]
        first = rows["first_round"][places]
        for kind in {*self._counts.by_kind, *self._changes.by_kind} if len(places) else ():
            if until := kind.partition("@")[2]:
                mask[places] |= self._among(kind, keys) & (first > 0) & (first <= int(until))
        return mask

    def spelled_like(self, rows: Rows) -> Mask:
        mask: Mask = np.any([self._among(_FOLDED, rows[name]) for name in ID_COLUMNS], 0)
        return mask

    def knows(self, targets: Iterable[Target]) -> bool:
        """Whether it has one of their ids, in some spelling."""
        return bool(self._among(_FOLDED, folded_ids(t for t in targets if t.has_ids)).any())

    def _values(self, kind: str) -> tuple[str, ...]:
        counts = self._counts.by_kind[kind].copy()
        counts.update(self._changes.by_kind[kind])
        return tuple(value.decode() for value in +counts)

    def _is_owner(self, pair: bytes) -> bool:
        return self._counts.by_kind[OWNERS][pair] + self._changes.by_kind[OWNERS][pair] > 0

    def _among(self, kind: str, column: Tokens) -> Mask:
        lasting = self._counts.by_kind[kind]
        changes = self._changes.by_kind[kind]
        if not (lasting or changes):
            return np.zeros(len(column), bool)
        changed = np.array(list(changes), "S32")
        present = np.array([lasting[value] + times > 0 for value, times in changes.items()], bool)

        def is_counted(tokens: Tokens) -> Mask:
            mask = np.fromiter(map(lasting.__contains__, tokens.tolist()), bool, len(tokens))
            if not changes:
                return mask
            mask |= is_among(tokens, changed[present])
            return np.asarray(mask & ~is_among(tokens, changed[~present]))

        return any_token(column, is_counted)
