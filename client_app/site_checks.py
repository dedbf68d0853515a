"""Verifying a stopped site's state. Nothing here changes a file."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from client_app.data import row_cache
from client_app.hook import all_hooks
from client_app.state import migration
from client_app.state.arrays import read_arrays
from client_app.state.database import Facts, SiteDatabase
from client_app.state.files import DATABASE, Damaged, ModelFiles
from client_app.state.memory import Memory
from unlearning.errors import WorkError, listing
from unlearning.protocol.places import of_model

_REBUILT = "The site rebuilds that when it next needs it."


def is_state(directory: Path) -> bool:
    has_own_files = (directory / DATABASE).exists() or any(directory.glob("models/*/manifest.npz"))
    return has_own_files or _is_unmigrated(directory)


def stored_facts(state: Path) -> Facts:
    """Raises `Damaged`."""
    if _is_unmigrated(state):
        return migration.earlier_facts(state)
    with closing(SiteDatabase(state, read_only=True)) as database:
        database.open()
        return database.facts


def checks_of(state: Path) -> dict[str, Callable[[], str]]:
    """By name. Each returns what it found, or raises with the cause and the fix."""
    checks: dict[str, Callable[[], str]] = {"identity": partial(_identity, state)}
    is_unmigrated = _is_unmigrated(state)
    for files in [ModelFiles(state, state)] if is_unmigrated else ModelFiles.all_in(state):
        own: dict[str, Callable[[], str]] = {"manifest": partial(_manifest, files)}
        own["parts"] = partial(_parts, files)
        if not is_unmigrated:  # the migration drops the caches that it cannot read
            own["caches"] = partial(_caches, files)
        for hook in all_hooks():
            own |= hook.checks(files)
        checks |= {of_model(name, files.name): check for name, check in own.items()}
    return checks


def _is_unmigrated(state: Path) -> bool:
    with closing(SiteDatabase(state, read_only=True)) as database:
        try:
            database.open()
        except Damaged:
            return False
        return migration.is_due(database)


def _identity(state: Path) -> str:
    try:
        client = stored_facts(state).client
        with closing(SiteDatabase(state, read_only=True)) as database:
            database.open()
            database.require_whole()
            memory = Memory(database, client, deployed=True)
        if memory.forgotten.is_damaged or memory.recovery.is_damaged:
            raise Damaged(database.path)
    except Damaged as damage:
        raise WorkError(f"{damage} {_REBUILT}") from None
    return f"It is that of client {client}." if client else "It has not been used yet."


def _manifest(files: ModelFiles) -> str:
    try:
        stored = read_arrays(files.manifest, "rows")
    except Damaged as damage:
        raise WorkError(
            f"{damage} Restore that file from the latest backup. Without one, start the site as "
            "it is: the server has the manifest rebuilt if the data proves it, and otherwise says "
            "what to do."
        ) from None
    entries = len(stored["rows"]) if stored else 0
    return f"It is whole, with {entries} entries. Only the server can tell if it is the latest."


def _parts(files: ModelFiles) -> str:
    count = 0
    lost = "Restore it from a backup, or forget with --method retrain."
    for folder, fix in ((files.parts, _REBUILT), (files.kept, lost)):
        if damaged := [digest for digest in folder.digests() if not folder.is_whole(digest)]:
            raise WorkError(f"{listing(damaged, 3)} in {folder.directory} is damaged. {fix}")
        count += len(folder.digests())
    return f"All {count} have their digests."


def _caches(files: ModelFiles) -> str:
    paths = sorted(files.cache.glob("*.npy"))
    damaged = [path for path in paths if row_cache.is_damaged(path)]
    try:
        read_arrays(files.on_disk)
    except Damaged:
        damaged.append(files.on_disk)
    if damaged:
        raise WorkError(f"{listing(damaged, 5)} is damaged. {_REBUILT}")
    return f"No row in {len(paths)} caches differs from its checksum."
