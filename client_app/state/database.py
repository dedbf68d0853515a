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
from unlearning.protocol.documents import DEFAULT_MODEL, Json
from unlearning.protocol.headers import FORGOTTEN, RecoveryRecord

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
    """They hold for every model, except those in `_OF_A_MODEL`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    federation: str = ""  # a hash of its secret; empty until it has been initialised
    client: str = ""
    purge: str = ""  # the id of the last one that was carried out in full
    wary: bool = False  # whether it has admitted rows only because they were protected
    data_settings: Json = {}  # its own, so that a start without them changes nothing
    set_settings: dict[str, Json] = {}  # the same, for each of its named data sets
    first_label: str = ""  # the column that the first model was to predict, if it named one
    spent: dict[str, float] = {}  # by model with noise, retired or not: its `noise_ratio`
    ways: dict[str, str] = {}  # how it has read its files
    marks_key: str = ""
    roster: Roster = Roster()  # the newest that it has seen
    # Purged targets that the server's list has lost, as after a restore. They stay out here.
    unlisted: list[Json] = []
    recovery_record: RecoveryRecord | None = None
    unstamped_round: int = 0  # that a manifest without stamps has reached


# These facts and lists are stored as MODEL/NAME, or under their name alone for the first model.
_OF_A_MODEL = {"purge", "wary", "ways", "unlisted", "unstamped_round", FORGOTTEN}


def _stored_name(name: str, model: str) -> str:
    return f"{model}/{name}" if name in _OF_A_MODEL and model != DEFAULT_MODEL else name


class Change(NamedTuple):
    number: int
    text: str


class SiteDatabase:
    """As one model sees it. It raises `Damaged`, or an `OSError` if the fault is the disk's."""

    def __init__(self, state: Path, model: str = DEFAULT_MODEL, read_only: bool = False) -> None:
        self.path = state / DATABASE
        self.model = model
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
            stored = dict(connection.execute("SELECT name, value FROM facts").fetchall())
            names = {key: key.rpartition("/")[2] for key in stored}
            own = (key for key in stored if key == _stored_name(names[key], self.model))
            self.facts = Facts.model_validate({names[key]: json.loads(stored[key]) for key in own})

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
            dumped = self.facts.model_dump(mode="json", include={*changed}).items()
            rows = [(_stored_name(name, self.model), json.dumps(value)) for name, value in dumped]
            connection.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)

    def remove_model(self, model: str) -> None:
        """Only the id of its last purge stays."""
        names = [[_stored_name(name, model)] for name in _OF_A_MODEL - {"purge"}]
        with self.transaction() as connection:
            connection.executemany("DELETE FROM facts WHERE name = ?", names)
            connection.executemany("DELETE FROM changes WHERE list = ?", names)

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
        list_name = _stored_name(list_name, self.model)
        query = "SELECT number, change FROM changes WHERE number >= ? AND list = ? ORDER BY number"
        with self._translating():
            return [Change(*row) for row in self._connection.execute(query, (first, list_name))]

    def add_change(self, list_name: str, text: str, replacing_all: bool = False) -> Change:
        list_name = _stored_name(list_name, self.model)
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
