"""The files of a data set's directory, and which of them are its test part."""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from unlearning.errors import InputError

_PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
}
_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "lost+found")
MAX_DEPTH = 16


class Part(NamedTuple):
    path: Path
    in_test: bool


def visible_files(root: Path) -> list[Path]:
    """Links are followed. Hidden files, and file managers' litter, are left out."""

    def visible(names: Iterable[str]) -> list[str]:
        return sorted(
            n for n in names if not n.startswith((".", "~$")) and n.lower() not in _LITTER
        )

    def unreadable(error: OSError) -> None:
        raise InputError(
            f"Cannot list a folder in {root}: {error.strerror}. Check its permissions."
        )

    files = []
    for folder, folders, names in os.walk(root, onerror=unreadable, followlinks=True):
        if len(Path(folder).parts) - len(root.parts) > MAX_DEPTH:
            raise InputError(f"{root} has folders more than {MAX_DEPTH} deep. Does a link loop?")
        folders[:] = visible(folders)
        files += [Path(folder, name) for name in visible(names)]
    return files


def composed(text: str) -> str:
    """macOS stores an accented letter as two characters, where a keyboard types one."""
    if text.isascii():
        return text
    readable = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", readable)


def name_within(path: Path, root: Path) -> str:
    return composed(Path(os.path.relpath(path, root)).as_posix())


def part_named(word: str) -> str | None:
    return _PARTS.get(word.strip().lower())


def test_part_of(parts: Iterable[str | None]) -> str:
    """Validation rows serve as the test part where there is none; otherwise they are not used."""
    return "test" if "test" in set(parts) else "validation"


def as_parts(files: Iterable[Path], root: Path) -> list[Part]:
    """Files that each hold many samples, by the words in their paths."""
    words = {file: re.split(r"[^a-z]+", name_within(file, root).lower()) for file in files}
    parts = {file: next(filter(None, map(part_named, own)), "train") for file, own in words.items()}
    wanted = ("train", test_part_of(parts.values()))
    chosen = ((file, part) for name in wanted for file, part in parts.items() if part == name)
    return [Part(file, part != "train") for file, part in chosen]
