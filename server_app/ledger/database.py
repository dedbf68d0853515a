"""Opening the ledger, and its transactions."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, create_engine, event, inspect, text
from sqlalchemy.exc import DatabaseError
from sqlalchemy.orm import Session

from server_app.ledger.notifications import announcing
from unlearning.errors import InputError, WorkError

_MIGRATIONS = Path(__file__).with_name("migrations")
FORMAT = max(int(path.name[1:].split("_")[0]) for path in _MIGRATIONS.glob("versions/v*_*.py"))
_BUSY_SECONDS = 30
DISK_ERRORS = (OSError, DatabaseError, sqlite3.Error)


class Ledger:
    """A commit is on disk when it returns. Readers never wait for the writer."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None},
            pool_size=40,
            hide_parameters=True,
        )
        event.listen(self._engine, "connect", _configure)
        self._writer = threading.Lock()  # SQLite's own waiting sleeps for far too long
        try:
            self._migrate()
        except DatabaseError as error:
            raise InputError(
                f"Cannot open {path}: {error.orig}. Restore the state directory from a backup."
            ) from None

    @contextmanager
    def read(self) -> Iterator[Session]:
        """One consistent view. Rows stay readable afterwards, except for deferred columns."""
        with Session(self._engine) as session:
            session.connection().exec_driver_sql("BEGIN")
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        with self._writer, Session(self._engine, expire_on_commit=False) as session:
            session.connection().exec_driver_sql("BEGIN IMMEDIATE")
            with announcing(session):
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
        with self.read() as session:
            versioned = inspect(session.connection()).has_table("alembic_version")
            query = text("SELECT version_num FROM alembic_version")
            found = int(session.scalar(query)) if versioned else 0
        if found > FORMAT:
            raise InputError(f"{self.path} was written by a newer fedforget. Upgrade to open it.")
        if found < FORMAT:
            from alembic import command, config  # slow to import

            with self.write() as session:
                settings = config.Config(attributes={"connection": session.connection()})
                settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
                command.upgrade(settings, "head")


def unwritable(error: Exception) -> str:
    """What a caller is told about one of the `DISK_ERRORS`."""
    return (
        f"The server cannot write its ledger ({getattr(error, 'orig', error)}), so nothing was "
        "recorded. Free some disk space there, then ask again."
    )


def _configure(connection: sqlite3.Connection, _record: Any) -> None:
    for setting in ("journal_mode=WAL", "synchronous=FULL", "secure_delete=ON"):
        connection.execute(f"PRAGMA {setting}")


def connect(path: Path) -> sqlite3.Connection:
    """Open a SQLite file, and never create one. No transaction begins by itself."""
    address = f"{path.resolve().as_uri()}?mode=rw"
    return sqlite3.connect(address, _BUSY_SECONDS, isolation_level=None, uri=True)


def scrub_database(path: Path) -> None:
    """Rid a SQLite file, which may be in use, of deleted content: in free pages and in its log."""
    with closing(connect(path)) as database:
        database.execute("PRAGMA secure_delete=ON")
        database.execute("VACUUM")
        busy, _, _ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if busy:
        raise WorkError(f"Another program keeps {path} busy, so its log was not emptied. Close it.")
