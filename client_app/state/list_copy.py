"""A site's copy of one of the server's lists: a file to which each change adds a line."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from client_app.state.arrays import FORMAT
from strategies.codec import ListChanges, entry_hash
from unlearning.io.files import write_file

Changed = Mapping[str, tuple[Any, Any]]  # by name: the old and the new value; None if absent


class OutOfStep(Exception):
    """The server's changes were not meant for the list that this site has."""


class ListCopy:
    """Its digest is computed from its entries, so a copy that agrees with the server is right.

    A line that is damaged ends the file, which then gives an earlier state of the list.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: dict[str, Any] = {}
        self.is_damaged = False
        self._digest = 0
        self._read_until = 0  # in bytes
        self._seen: tuple[int, ...] = ()

    @property
    def digest(self) -> str:
        return f"{self._digest:064x}"

    def follow_file(self) -> bool:
        """Read what another process has added. False if this copy is of some other file."""
        if (now := self._file_state()) == self._seen:
            return True
        if self._seen and not (now and now[0] == self._seen[0] and now[1] > self._seen[1]):
            return False
        is_new, self._seen = not self._seen, now
        with self.path.open("rb") as file:
            file.seek(self._read_until)
            for line in file:
                try:
                    stored = json.loads(line)
                    del stored["format"]
                    self._take(self.planned(ListChanges.model_validate(stored)))
                except (ValueError, KeyError, TypeError, OutOfStep):
                    self.is_damaged = True
                    break
                self.is_damaged |= not line.endswith(b"\n")
                self._read_until += len(line)
        return is_new or not self.is_damaged

    def planned(self, changes: ListChanges) -> Changed:
        """What they would change. Raises unless that gives the digest that they state."""
        wanted = dict.fromkeys(self.entries if changes.whole else ()) | changes.entries
        changed = {
            n: (old, new) for n, new in wanted.items() if (old := self.entries.get(n)) != new
        }
        if f"{self._digest ^ _hash_of(changed):064x}" != changes.digest:
            raise OutOfStep
        return changed

    def apply(self, changed: Changed) -> None:
        if not changed and not self.is_damaged:
            return
        try:
            self._take(changed)
            if self.is_damaged or not self._seen:
                self.rewrite()
            else:
                self._append({name: new for name, (_, new) in changed.items()})
        except BaseException:  # the file may lack it, so it is read again
            self._seen = (0, 0)
            raise

    def rewrite(self) -> None:
        """Without the entries that were removed or replaced."""
        if self.entries or self._seen:
            write_file(self.path, self._line(self.entries))
            self._wrote()

    def _append(self, entries: Mapping[str, Any]) -> None:
        with self.path.open("ab") as file:
            file.write(self._line(entries))
            file.flush()
            os.fsync(file.fileno())
        self._wrote()

    def _take(self, changed: Changed) -> None:
        self._digest ^= _hash_of(changed)
        for name, (_, new) in changed.items():
            if new is None:
                del self.entries[name]
            else:
                self.entries[name] = new

    def _line(self, entries: Mapping[str, Any]) -> bytes:
        line = {"format": FORMAT, "entries": entries, "digest": self.digest}
        return json.dumps(line).encode() + b"\n"

    def _wrote(self) -> None:
        self._seen, self.is_damaged = self._file_state(), False
        self._read_until = self._seen[1]

    def _file_state(self) -> tuple[int, ...]:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return ()
        return status.st_ino, status.st_size, status.st_ctime_ns


def _hash_of(changed: Changed) -> int:
    total = 0
    for name, values in changed.items():
        for value in values:
            total ^= 0 if value is None else entry_hash(name, value)
    return total
