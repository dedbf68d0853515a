"""Many targets as sets, so that testing a row takes the same time however many there are."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unlearning.data.rows import ID_COLUMNS, Mask, Rows, folded_ids, is_among, named_by, tokens_of
from unlearning.targets import DELETED, PSEUDONYM_PREFIX, ROWS, Target

_FOLDED, _NEAR = "folded", "near"  # the folded ids of all targets, and of those that take them


class TargetCounts:
    """By kind: how many targets name each value."""

    def __init__(self, client: str) -> None:
        self.client = client
        self.by_kind: defaultdict[str, Counter[bytes]] = defaultdict(Counter)
        self.with_ids = self.size = 0

    def add(self, target: Target, times: int = 1) -> None:
        if not target.reaches(self.client) or target.kind == DELETED:
            return
        self.size += times
        self.with_ids += times * target.has_ids
        for kind, value in values_of(target, self.client):
            counts = self.by_kind[kind]
            counts[value] += times
            if not counts[value]:
                del counts[value]


def values_of(target: Target, client: str) -> Iterator[tuple[str, bytes]]:
    """Each with its kind."""
    for value in (*target.values, *target.spellings):
        if target.kind == ROWS:
            key, _, until = value.partition("@")
            yield from ((ROWS, key.encode()), (f"{ROWS}@{until}", key.encode()))
        else:
            bare = value.removeprefix(PSEUDONYM_PREFIX) if target.has_ids else value
            yield target.kind, bare.encode()
    yield from (("samples", name.encode()) for name in target.sample_ids_at(client))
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
        self._counts, self._classes = counts, classes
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

    def emptied(self) -> "TargetSet":
        return TargetSet(TargetCounts(self._counts.client), self._classes)

    def named(self, rows: Rows) -> Mask:
        """As `named_by` has it."""
        client = self._counts.client
        wholes = [
            Target(kind, names) for kind in ("client", "class") if (names := self._values(kind))
        ]
        mask = named_by(rows, wholes, client, self._classes) | self.deleted(rows)
        for kind in ("samples", "subject"):
            mask |= self._among(kind, rows[kind])
        for name in ID_COLUMNS:
            mask |= self._among(_NEAR, rows[name])
        return mask

    def without(self, rows: Rows) -> Rows:
        return rows.compress(~self.named(rows)) if self else rows

    def deleted(self, rows: Rows) -> Mask:
        """The entries of a manifest that were forgotten because their rows had been deleted."""
        mask, places = np.zeros(len(rows), bool), np.flatnonzero(self._among(ROWS, rows["key"]))
        keys, first = rows["key"][places], rows["first_round"][places]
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

    def _among(self, kind: str, column: NDArray[Any]) -> Mask:
        lasting, changes = self._counts.by_kind[kind], self._changes.by_kind[kind]
        if not (lasting or changes):
            return np.zeros(len(column), bool)
        tokens = tokens_of(column)
        flat = tokens.ravel()
        mask = np.fromiter(map(lasting.__contains__, flat.tolist()), bool, len(flat))
        if changes:
            present = np.array([lasting[value] + times > 0 for value, times in changes.items()])
            changed = np.array(list(changes), "S32")
            mask = (mask | is_among(flat, changed[present])) & ~is_among(flat, changed[~present])
        return np.asarray(mask.reshape(tokens.shape).any(1))
