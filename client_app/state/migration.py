"""Bringing a site's state of format 1, 2 or 3 to format 4, at its first message.

Those formats had a file for each fact and list, and the model's files beside them. `node.json`
stays behind with just the new format's number, so that earlier code refuses the state.
"""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from client_app.data.row_cache import remove_unchecked
from client_app.state.arrays import GROUPS, read_arrays
from client_app.state.database import Facts, SiteDatabase
from client_app.state.files import Damaged, ModelFiles, require_known_format
from client_app.state.manifest import Manifest
from unlearning.io.files import sync_directory, write_file
from unlearning.protocol.documents import Json
from unlearning.protocol.headers import FORGOTTEN, RECOVERY, ManifestRecord
from unlearning.rows.table import Rows, table_with_ids
from unlearning.rows.target_set import TargetSet
from unlearning.settings import Recipe

_MARKER = "node.json"
_WITH_DATABASE = 4  # the format that this leads to. A later one needs a migration of its own.
_FACTS = {  # by file and key: the fact
    _MARKER: {
        "federation": "federation",
        "client": "client",
        "purge": "purge",
        "wary": "wary",
        "data-settings": "data_settings",
    },
    "conventions.json": {"ways": "ways"},
    "marks.json": {"key": "marks_key"},
    "memory.json": {"purged": "unlisted", "memo": "recovery_record"},
    "round.json": {"round": "unstamped_round"},
}
_ROSTER = "roster.json"
_LISTS = {FORGOTTEN: "forgotten.jsonl", RECOVERY: "recovery.jsonl"}
_OF_THE_MODEL = ("manifest.npz", "parts", "kept", "cache")
_DISPENSABLE = ("on-disk.npz", "missing.csv", "scratch-*")


def is_due(database: SiteDatabase) -> bool:
    """It is also due if an earlier backup has been copied over a migrated state."""
    state = database.path.parent
    if stated := _read(state / _MARKER).get("format"):
        require_known_format(stated, state)
        return bool(stated < _WITH_DATABASE)
    names = (*_FACTS, *_LISTS.values(), *_OF_THE_MODEL)
    return not database.exists and any((state / name).exists() for name in names)


def earlier_facts(state: Path) -> Facts:
    """A damaged file gives none, and the site then does without, as it did before."""
    found: list[Json] = [{"roster": _read(state / _ROSTER)}]
    for file, names in _FACTS.items():
        stored = _read(state / file)
        found.append({fact: stored[key] for key, fact in names.items() if key in stored})
    facts: Json = {}
    for some in found:
        if not isinstance(some.get("purge", ""), str):  # a count, which confirms nothing
            del some["purge"]
        with suppress(ValueError):
            Facts.model_validate(some)
            facts |= some
    return Facts.model_validate(facts)


def migrate(
    database: SiteDatabase, files: ModelFiles, recipe: Recipe, of_the_method: Sequence[str]
) -> None:
    """After a crash at any point before the marker is written, it can be run again."""
    state = files.state
    files.directory.mkdir(parents=True, exist_ok=True)
    for name in (*_OF_THE_MODEL, *of_the_method):
        if (state / name).exists():
            _remove(files.directory / name)
            (state / name).rename(files.directory / name)
    sync_directory(files.directory)
    _upgrade_manifest(files.manifest, recipe)
    remove_unchecked(files.cache)

    database.begin_again(Facts())
    with database.transaction():
        database.update(**dict(earlier_facts(state)))
        for name, file in _LISTS.items():
            for change in _changes_in(state / file):
                database.add_change(name, change)
    write_file(state / _MARKER, json.dumps({"format": _WITH_DATABASE}))
    remove_leftovers(state)


def remove_leftovers(state: Path) -> None:
    """A purge repeats this, in case a crash has cut it short."""
    patterns = {*_FACTS, _ROSTER, *_LISTS.values(), *_DISPENSABLE} - {_MARKER}
    if leftovers := [path for pattern in patterns for path in state.glob(pattern)]:
        for path in leftovers:
            _remove(path)
        sync_directory(state)


def adopted(
    stored: Manifest, recorded: ManifestRecord, last_round: int, undoable: TargetSet, facts: Facts
) -> Manifest | None:
    """A manifest of format 1 with its first stamp, if it has the server's round and count.

    Only the server knows those two, so this waits for its first question about the data.
    """
    manifest = stored.as_of(last_round)
    counts_agree = len(undoable.without(manifest.trained_on())) == recorded.rows
    if facts.unstamped_round < last_round or not counts_agree:
        return None
    if manifest.last_change in manifest.stamps.values():  # the server lost the first answer
        return manifest
    return manifest.stamped(manifest.last_change)


def _upgrade_manifest(path: Path, recipe: Recipe) -> None:
    """A damaged one stays, so that the site reports it."""
    with suppress(Damaged):
        if (stored := read_arrays(path, "rows")) is None:
            return
        rows = stored["rows"] if GROUPS in stored else _with_groups(stored["rows"])
        stamps = stored.get("stamps", np.zeros(0)).tolist()
        rounds = stored.get("rounds", np.zeros(0)).tolist()
        # A file without a list of classes has the first ones, and then those that were added.
        first = [name for name in recipe.class_names if name not in recipe.added_classes]
        classes = stored["classes"].tolist() if "classes" in stored else []
        manifest = Manifest(rows, dict(zip(stamps, rounds, strict=True)))
        manifest.write(path, classes or [*first, *recipe.added_classes])


def _with_groups(stored: Rows) -> Rows:
    """A table of format 1 lacks `near`, and one of format 2 has its hashes joined in each cell."""
    columns = stored.dtype.names or ()
    subjects = [cell.decode() for cell in stored["subject"].tolist()]
    near = [cell.decode() for cell in stored["near"].tolist()] if "near" in columns else []
    rows = table_with_ids(subjects, near or [""] * len(stored))
    for name in {*columns} - {"subject", "near"}:
        rows[name] = stored[name]
    return rows


def _changes_in(path: Path) -> list[str]:
    """A damaged line ends the list."""
    changes = []
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        for line in path.read_bytes().splitlines():
            stored = json.loads(line)
            changes.append(json.dumps({key: stored[key] for key in ("entries", "digest")}))
    return changes


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
