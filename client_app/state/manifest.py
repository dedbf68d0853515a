"""A client's manifest: which rows it has trained on, and in which rounds."""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from client_app.state.arrays import GROUPS, read_arrays, write_arrays
from unlearning.protocol.headers import ManifestRecord
from unlearning.rows.id_columns import is_among
from unlearning.rows.table import (
    ROW,
    STILL_IN_USE,
    Mask,
    Rows,
    fixed_order,
    relabelled,
)


@dataclass(frozen=True, eq=False)
class Manifest:
    """One entry for each run of rounds that a row was in use for.

    A round that changes the entries draws a stamp, which the server records with that round. A
    manifest that holds the recorded stamp is therefore the one that the model was trained from.
    """

    rows: Rows = field(default_factory=lambda: np.zeros(0, ROW))
    stamps: dict[str, int] = field(default_factory=dict)  # with their rounds

    @classmethod
    def read(cls, path: Path, classes: Sequence[str]) -> Self:
        """Its labels become places among these classes. Raises `Damaged`."""
        stored = read_arrays(path, "rows", "stamps", "rounds", "classes", GROUPS)
        if stored is None:
            return cls()
        rows = relabelled(stored["rows"], stored["classes"].tolist(), classes)
        stamps = zip(stored["stamps"].tolist(), stored["rounds"].tolist(), strict=True)
        return cls(rows, dict(stamps))

    def write(self, path: Path, classes: Sequence[str]) -> None:
        write_arrays(
            path,
            rows=self.rows,
            stamps=np.array(list(self.stamps), str),
            rounds=np.array(list(self.stamps.values()), int),
            classes=np.array(classes, str),
        )

    def without(self, named: Mask) -> Self:
        return replace(self, rows=self.rows.compress(~named)) if named.any() else self

    def as_of(self, round_number: int) -> Self:
        """Without the changes of later rounds, which the server may never have recorded."""
        rows = self.rows.compress(self.rows["first_round"] <= round_number)
        rows["last_round"][rows["last_round"] >= round_number] = STILL_IN_USE
        return type(self)(rows, {s: n for s, n in self.stamps.items() if n <= round_number})

    def admitting(self, round_number: int, staying: Mask, offered: Rows) -> Self:
        """From this round on, the entries in use are those that stay and the new offered rows.

        It is this very manifest if that changes nothing.
        """
        rows = self.rows.copy()
        in_use = rows["last_round"] == STILL_IN_USE
        rows["last_round"][in_use & ~staying] = round_number - 1
        new = offered.compress(~is_among(offered["key"], rows["key"][in_use & staying]))
        if not len(new) and not (in_use & ~staying).any() and self.stamps:
            return self
        new["first_round"] = round_number
        rows = np.concatenate([rows, new])
        return replace(self, rows=rows.take(fixed_order(rows))).stamped(round_number)

    def stamped(self, round_number: int, stamp: str = "") -> Self:
        earlier = {s: n for s, n in self.stamps.items() if n < round_number}
        return replace(self, stamps=earlier | {stamp or secrets.token_hex(16): round_number})

    def in_use(self, round_number: int) -> Rows:
        first = self.rows["first_round"]
        last = self.rows["last_round"]
        return self.rows.compress((first <= round_number) & (round_number <= last))

    def trained_on(self, until_round: int = STILL_IN_USE) -> Rows:
        """Each row once, by its latest entry."""
        rows, is_last = self._entries(until_round)
        return rows.compress(is_last)

    def first_rounds(self, until_round: int) -> NDArray[np.int32]:
        """For each row of `trained_on`: the round of its earliest entry."""
        rows, is_last = self._entries(until_round)
        return np.asarray(rows["first_round"].compress(np.roll(is_last, 1)))

    def _entries(self, until_round: int) -> tuple[Rows, Mask]:
        """In the fixed order, a row's entries are neighbours. The mask has the last of each."""
        rows = self.rows.compress(self.rows["first_round"] <= until_round)
        is_last = np.ones(len(rows), bool)
        is_last[:-1] = rows["key"][:-1] != rows["key"][1:]
        return rows, is_last

    @property
    def stamp(self) -> str:
        return max(self.stamps, key=self.stamps.__getitem__)

    @property
    def last_change(self) -> int:
        last = self.rows["last_round"]
        ended = last[last != STILL_IN_USE] + 1
        return int(max(self.rows["first_round"].max(initial=1), ended.max(initial=1)))

    @property
    def digest(self) -> str:
        hasher = hashlib.sha256()
        for column in ("key", "first_round", "last_round"):
            hasher.update(self.rows[column].tobytes())
        return f"sha256:{hasher.hexdigest()}"

    def record(self, rows: int, naming: str) -> ManifestRecord:
        stamp = self.stamp
        number = self.stamps[self.stamp]
        first = int(self.rows["first_round"].min(initial=number))
        return ManifestRecord(
            stamp=stamp,
            round=number,
            first_round=first,
            digest=self.digest,
            rows=rows,
            naming=naming,
        )
