"""Writing files so that a crash leaves either the old content or the new."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

PARTIAL_SUFFIX = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file, readable by its owner alone, that becomes `path` once it is on disk."""
    _make_directory(path.parent)
    descriptor, partial = tempfile.mkstemp(PARTIAL_SUFFIX, dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            _inherit_owner(descriptor, path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
    sync_directory(path.parent)


def write_file(path: Path, content: bytes | str) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def make_private_directory(directory: Path) -> None:
    """Close it to other users, whoever made it.

    A volume's root may belong to another user. Then all that lies in it is closed.
    """
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        _close_to_others(directory)
    except PermissionError:
        for path in directory.iterdir():
            with suppress(PermissionError, FileNotFoundError):
                _close_to_others(path)


def _close_to_others(path: Path) -> None:
    if (mode := path.stat().st_mode) & 0o077:
        path.chmod(mode & ~0o077)


def sync_directory(directory: Path) -> None:
    """Make renames and deletions in `directory` survive a power cut."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_partial_files(directory: Path, within: str = "**/") -> None:
    """Delete what a killed process was still writing."""
    for partial in directory.glob(f"{within}*{PARTIAL_SUFFIX}"):
        partial.unlink(missing_ok=True)


def _make_directory(directory: Path) -> None:
    if not directory.is_dir():
        _make_directory(directory.parent)
        directory.mkdir(exist_ok=True)
        _inherit_owner(directory, directory.parent)


def _inherit_owner(new: Path | int, place: Path) -> None:
    """What root writes goes to the owner of its place, or a service could no longer read it."""
    if os.geteuid() == 0:
        earlier = (place if place.exists() else place.parent).stat()
        with suppress(OSError):  # a file system without owners, or a root without that right
            os.chown(new, earlier.st_uid, earlier.st_gid)
