"""Reading a ledger without changing any file of its state.

Whoever opens a SQLite file in its place makes a log and an index beside it, or folds in the log
that a crash has left. So only a running server's ledger is read there, and any other in a copy.
"""

import secrets
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from server_app.ledger.database import FORMAT, Ledger, connect, format_of, unreadable
from server_app.state import State, is_held


@contextmanager
def read_only(state: State) -> Iterator[Ledger]:
    """An older ledger is migrated in the copy. Any attempt to write raises."""
    with ExitStack() as stack:
        try:
            address = stack.enter_context(_readable(state))
        except sqlite3.DatabaseError as error:
            raise unreadable(state.ledger, error) from None
        yield stack.enter_context(closing(Ledger(state.ledger, view=address)))


@contextmanager
def as_stored(state: State) -> Iterator[sqlite3.Connection]:
    """Without any migration."""
    with _readable(state) as address, closing(sqlite3.connect(address, uri=True)) as database:
        yield database


def stored_format(state: State) -> int:
    try:
        with as_stored(state) as database:
            return format_of(database)
    except sqlite3.DatabaseError as error:
        raise unreadable(state.ledger, error) from None


@contextmanager
def _readable(state: State) -> Iterator[str]:
    """The address of the ledger itself, or of a copy that lasts as long as the block."""
    address = f"file:ledger-{secrets.token_hex(8)}?mode=memory&cache=shared"
    with closing(sqlite3.connect(address, uri=True)) as copy:
        while not is_held(state.server_lock):
            if _copied(state.ledger, copy):
                break
        else:
            with closing(connect(state.ledger, "mode=ro")) as live:
                if format_of(live) >= FORMAT:
                    address = f"{state.ledger.resolve().as_uri()}?mode=ro"
                else:
                    live.backup(copy)
        yield address


def _copied(path: Path, copy: sqlite3.Connection) -> bool:
    """False if something wrote meanwhile. No lock prevents that, since it would need a file."""
    path = path.resolve()
    log = path.with_name(f"{path.name}-wal")
    before = _stamps(path, log)
    try:
        if log in before:
            _copy_with_log(path, log, copy)
        else:
            with closing(connect(path, "immutable=1&mode=ro")) as source:
                source.backup(copy)
    except (sqlite3.DatabaseError, FileNotFoundError):
        if _stamps(path, log) == before:
            raise
    return _stamps(path, log) == before


def _copy_with_log(path: Path, log: Path, copy: sqlite3.Connection) -> None:
    """SQLite reads a log only where it may write."""
    with tempfile.TemporaryDirectory(prefix="ff-") as private:
        for file in (path, log):
            shutil.copyfile(file, Path(private, file.name))
        with closing(connect(Path(private, path.name))) as source:
            source.backup(copy)


def _stamps(*paths: Path) -> dict[Path, tuple[int, int]]:
    stamps = {}
    for path in paths:
        with suppress(FileNotFoundError):
            status = path.stat()
            stamps[path] = status.st_size, status.st_mtime_ns
    return stamps
