"""Opening the ledger, and its transactions."""

import copy
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

from sqlalchemy import QueuePool, create_engine, event
from sqlalchemy.exc import DatabaseError
from sqlalchemy.orm import Session

from server_app.ledger.cases import keeping
from server_app.ledger.models import parts, scope
from server_app.ledger.notifications import announce
from server_app.ledger.tables import Case, Request, Version
from unlearning.errors import InputError, WorkError

_MIGRATIONS = Path(__file__).with_name("migrations")
FORMAT = max(int(path.name[1:].split("_")[0]) for path in _MIGRATIONS.glob("versions/v*_*.py"))
_BUSY_SECONDS = 30
DISK_ERRORS = (OSError, DatabaseError, sqlite3.Error)


class Ledger:
    """A commit is on disk when it returns. Readers never wait for the writer."""

    def __init__(self, path: Path, view: str | None = None) -> None:
        """With a `view`, which is a SQLite address, that is read in the place of the file."""
        self.path = path
        self.model: str | None = None  # that its sessions are confined to; None for the register
        self._has_several = threading.Event()
        self._engine = create_engine(
            "sqlite://",
            creator=partial(_open, view or path.resolve().as_uri()),
            poolclass=QueuePool,
            pool_size=40,
            hide_parameters=True,
        )
        if view is None:
            event.listen(self._engine, "connect", _configure)
        self._writer = threading.Lock()  # SQLite's own waiting sleeps for far too long
        try:
            self._migrate()
            if self.first_row("SELECT 1 FROM models LIMIT 1 OFFSET 1"):
                self._has_several.set()
        except (DatabaseError, sqlite3.DatabaseError) as error:
            raise unreadable(path, error) from None
        if view is not None:  # or what is written to a copy would be lost without a word
            event.listen(self._engine, "checkout", _forbid_writing)

    def of(self, model: str | None) -> "Ledger":
        """The same ledger, as a model sees it."""
        view = copy.copy(self)
        view.model = model
        return view

    def expect_several(self, session: Session) -> None:
        """In the transaction that adds a model."""
        self._has_several.set()
        scope.expect_several(session)

    @contextmanager
    def read(self) -> Iterator[Session]:
        """One consistent view. Rows stay readable afterwards, except for deferred columns."""
        with Session(self._engine) as session:
            session.connection().exec_driver_sql("BEGIN")
            scope.begin(session, self.model, self._has_several.is_set())
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        with self._writer, Session(self._engine, expire_on_commit=False) as session:
            session.connection().exec_driver_sql("BEGIN IMMEDIATE")
            scope.begin(session, self.model, self._has_several.is_set())
            with _with_consequences(session):
                yield session
            session.commit()

    def first_row(self, query: str, *values: str) -> tuple[Any, ...] | None:
        """One look-up without a session, whose set-up would cost ten times as much."""
        with closing(self._engine.raw_connection()) as connection:
            cursor = connection.cursor()
            cursor.execute(query, values)
            return next((tuple(row) for row in cursor.fetchall()), None)

    def scrub(self) -> None:
        with self._writer:
            scrub_database(self.path)

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self) -> None:
        with closing(self._engine.raw_connection()) as connection:
            found = format_of(cast(sqlite3.Connection, connection.driver_connection))
        if found > FORMAT:
            raise InputError(f"{self.path} was written by a newer fedforget. Upgrade to open it.")
        if found < FORMAT:
            from alembic import command, config  # slow to import

            with self.write() as session:
                settings = config.Config(attributes={"connection": session.connection()})
                settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
                command.upgrade(settings, "head")
                keeping.restate_where(session, "")


@contextmanager
def _with_consequences(session: Session) -> Iterator[None]:
    """Cases and notifications follow the state at a transaction's end, and no step on the way."""
    changed: set[object] = set()

    def collect(*_: object) -> None:
        keeping.open_cases(session, [row for row in session.new if isinstance(row, Request)])
        parts.place(session, list(session.new))
        changed.update(session.new, session.dirty, session.deleted)

    event.listen(session, "before_flush", collect)
    yield
    with scope.as_model(session, None):
        speakers = parts.choose_speakers(session, changed)
        requests = [row for row in changed if isinstance(row, Request)]
        keeping.follow(session, requests, [row for row in changed if isinstance(row, Case)])
        models = {row.model_name for row in changed if isinstance(row, Version)}
        announce(session, speakers, models)


def format_of(database: sqlite3.Connection) -> int:
    """0 if it has no tables yet."""
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name='alembic_version'").fetchall():
        return 0
    return int(database.execute("SELECT version_num FROM alembic_version").fetchall()[0][0])


def unreadable(path: Path, error: Exception) -> InputError:
    cause = getattr(error, "orig", error)
    return InputError(f"Cannot open {path}: {cause}. Restore the state directory from a backup.")


def unwritable(error: Exception) -> str:
    """What a caller is told about one of the `DISK_ERRORS`."""
    return (
        f"The server cannot write its ledger ({getattr(error, 'orig', error)}), so nothing was "
        "recorded. Free some disk space there, then ask again."
    )


def _configure(connection: sqlite3.Connection, _record: Any) -> None:
    for setting in ("journal_mode=WAL", "synchronous=FULL", "secure_delete=ON"):
        connection.execute(f"PRAGMA {setting}")


def _forbid_writing(connection: sqlite3.Connection, *_: Any) -> None:
    connection.execute("PRAGMA query_only=ON")


def connect(path: Path, options: str = "mode=rw") -> sqlite3.Connection:
    """Open a SQLite file, and never create one."""
    return _open(f"{path.resolve().as_uri()}?{options}")


def _open(address: str) -> sqlite3.Connection:
    """No transaction begins by itself."""
    return sqlite3.connect(
        address, _BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )


def scrub_database(path: Path) -> None:
    """Rid a SQLite file, which may be in use, of deleted content: in free pages and in its log."""
    with closing(connect(path)) as database:
        database.execute("PRAGMA secure_delete=ON")
        database.execute("VACUUM")
        busy, _, _ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if busy:
        raise WorkError(f"Another program keeps {path} busy, so its log was not emptied. Close it.")
