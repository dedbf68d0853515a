"""A site's copy of one of the server's lists, which its database keeps as a series of changes."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from client_app.state.database import Change, SiteDatabase
from unlearning.protocol.headers import ListChanges, entry_hash


class Difference(NamedTuple):
    """Of one entry. None stands for its absence."""

    old: Any
    new: Any


Differences = Mapping[str, Difference]  # by the entry's name


class OutOfStep(Exception):
    """The server's changes were not meant for the list that this site has."""


class ListCopy:
    """Its digest is computed from its entries, so a copy that agrees with the server is right.

    A damaged change ends the series, which then gives an earlier state of the list.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.entries: dict[str, Any] = {}
        self.is_damaged = False
        self._digest = 0
        self._last: Change | None = None  # that it has taken

    @property
    def digest(self) -> str:
        return f"{self._digest:064x}"

    def follow(self, database: SiteDatabase) -> bool:
        """Take what other processes have stored. Returns False if that is another series."""
        if self.is_damaged:
            return False
        changes = database.changes(self.name, self._last.number if self._last else 0)
        if self._last:
            if changes[:1] != [self._last]:
                return False
            del changes[0]
        for change in changes:
            try:
                self._take(self.differences(ListChanges.model_validate_json(change.text)))
            except (ValueError, KeyError, TypeError, OutOfStep):
                self.is_damaged = True
                break
            self._last = change
        return True

    def differences(self, changes: ListChanges) -> Differences:
        """What they would change. Raises `OutOfStep` unless that gives the digest they state."""
        removed = dict.fromkeys(self.entries) if changes.whole else {}
        differences = {
            name: Difference(self.entries.get(name), new)
            for name, new in (removed | changes.entries).items()
            if self.entries.get(name) != new
        }
        if f"{self._digest ^ _hash_of(differences):064x}" != changes.digest:
            raise OutOfStep
        return differences

    def apply(self, differences: Differences, database: SiteDatabase) -> None:
        self._take(differences)
        if self.is_damaged:
            self.compact(database)
        elif differences:
            entries = {name: difference.new for name, difference in differences.items()}
            self._last = database.add_change(self.name, self._as_text(entries))

    def compact(self, database: SiteDatabase) -> None:
        """Store it as one change, without the entries that were removed or replaced."""
        if self._last or self.is_damaged:
            text = self._as_text(self.entries)
            self._last = database.add_change(self.name, text, replacing_all=True)
            self.is_damaged = False

    def _take(self, differences: Differences) -> None:
        self._digest ^= _hash_of(differences)
        for name, difference in differences.items():
            if difference.new is None:
                del self.entries[name]
            else:
                self.entries[name] = difference.new

    def _as_text(self, entries: Mapping[str, Any]) -> str:
        return json.dumps({"entries": entries, "digest": self.digest})


def _hash_of(differences: Differences) -> int:
    total = 0
    for name, difference in differences.items():
        for value in difference:
            if value is not None:
                total ^= entry_hash(name, value)
    return total
