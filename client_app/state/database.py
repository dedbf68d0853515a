"""A site's database: what it knows of its federation, and its copies of the server's lists."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict

from client_app.state.files import DATABASE, FORMAT, Damaged, require_known_format
from unlearning.privacy.roster import Roster
from unlearning.protocol.documents import Json
from unlearning.protocol.headers import RecoveryRecord

_TABLES = (
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "CREATE TABLE changes (number INTEGER PRIMARY KEY AUTOINCREMENT, list TEXT, change TEXT)",
)
# A purge must leave no byte behind, in free pages or in a journal.
_SETTINGS = ("journal_mode=TRUNCATE", "synchronous=FULL", "secure_delete=ON")
_FAULTS_OF_THE_DISK = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
}


class Facts(BaseModel):
    """They hold for every model."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    federation: str = ""  # a hash of its secret; empty until it has been initialised
    client: str = ""
    purge: str = ""  # the id of the last one that was carried out in full
    wary: bool = False  # whether it has admitted rows only because they were protected
    data_settings: Json = {}  # its own, so that a start without them changes nothing
    ways: dict[str, str] = {}  # how it has read its files
    marks_key: str = ""
    roster: Roster = Roster()  # the newest that it has seen
    # Purged targets that the server's list has lost, as after a restore. They stay out here.
    unlisted: list[Json] = []
    recovery_record: RecoveryRecord | None = None
    unstamped_round: int = 0  # that a manifest without stamps has reached


class Change(NamedTuple):
    number: int
    text: str


class SiteDatabase:
    """It raises `Damaged`, or an `OSError` if the fault is the disk's."""

    def __init__(self, state: Path, read_only: bool = False) -> None:
        self.path = state / DATABASE
        self.facts = Facts()
        self._read_only = read_only
        self._connection: sqlite3.Connection | None = None  # until there is something to store

    def open(self) -> None:
        if not self.path.exists():
            return
        with self._translating():
            connection = self._connect()
            (found,) = connection.execute("PRAGMA user_version").fetchone()
            require_known_format(found, self.path.parent)
            if not found:  # a crash came before its first commit
                self.close()
                return
            rows = connection.execute("SELECT name, value FROM facts").fetchall()
            self.facts = Facts.model_validate({name: json.loads(value) for name, value in rows})

    @property
    def exists(self) -> bool:
        return self._connection is not None

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def update(self, **facts: Any) -> None:
        """It writes only those that change."""
        changed = {name: new for name, new in facts.items() if getattr(self.facts, name) != new}
        if not changed:
            return
        with self.transaction() as connection:
            self.facts = self.facts.model_copy(update=changed)
            _write_facts(connection, self.facts.model_dump(mode="json", include={*changed}))

    def begin_again(self, facts: Facts) -> None:
        """Replace the file by one with just these facts. The server then sends the lists anew."""
        self.close()
        for path in self.path.parent.glob(f"{DATABASE}*"):
            path.unlink()
        self.facts = Facts()
        self.update(**dict(facts))

    def changes(self, list_name: str, first: int) -> list[Change]:
        """Those of a list from this number on, in their order."""
        if self._connection is None:
            return []
        query = "SELECT number, change FROM changes WHERE number >= ? AND list = ? ORDER BY number"
        with self._translating():
            return [Change(*row) for row in self._connection.execute(query, (first, list_name))]

    def add_change(self, list_name: str, text: str, replacing_all: bool = False) -> Change:
        with self.transaction() as connection:
            if replacing_all:
                connection.execute("DELETE FROM changes WHERE list = ?", (list_name,))
            adding = "INSERT INTO changes (list, change) VALUES (?, ?)"
            number = connection.execute(adding, (list_name, text)).lastrowid
        assert number is not None
        return Change(number, text)

    def require_whole(self) -> None:
        """It reads every page."""
        with self._translating():
            found = self._connection and self._connection.execute("PRAGMA integrity_check(1)")
            if found and found.fetchone() != ("ok",):
                raise Damaged(self.path)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """One that is within another becomes part of it."""
        if self._connection and self._connection.in_transaction:
            yield self._connection
            return
        facts_before = self.facts
        is_new = not self.exists
        try:
            with self._translating(), self._connection or self._connect() as connection:
                connection.execute("BEGIN IMMEDIATE")
                for statement in (*_TABLES, f"PRAGMA user_version={FORMAT}") if is_new else ():
                    connection.execute(statement)
                yield connection
        except BaseException as error:
            self.facts = facts_before
            if is_new:
                self.close()
            elif isinstance(error, Damaged):  # reading has not shown it, so it would stay for good
                self.begin_again(facts_before)
                raise OSError(f"{error} It has been rebuilt") from None
            raise

    def _connect(self) -> sqlite3.Connection:
        if not (self._read_only or self.path.exists()):
            self.path.touch(mode=0o600)
        address = f"{self.path.resolve().as_uri()}?mode={'ro' if self._read_only else 'rw'}"
        self._connection = sqlite3.connect(address, isolation_level=None, uri=True)
        for setting in () if self._read_only else _SETTINGS:
            self._connection.execute(f"PRAGMA {setting}")
        return self._connection

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, ValueError, TypeError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _FAULTS_OF_THE_DISK:
                raise OSError(f"{self.path}: {error}") from None
            raise Damaged(self.path) from None


def _write_facts(connection: sqlite3.Connection, facts: Json) -> None:
    rows = [(name, json.dumps(value)) for name, value in facts.items()]
    connection.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)
