"""The files of a data set's directory, and the splits that their names give them."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from unlearning.data.v1.rules import CURRENT, Rules
from unlearning.errors import InputError
from unlearning.spelling import composed

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
}
_FIRST_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "lost+found")
# File servers keep thumbnails and deleted files among the data.
_LITTER = (
    *_FIRST_LITTER,
    *("@eadir", "@__thumb", "@recycle", "@recently-snapshot", "#recycle", "#snapshot"),
    *("$recycle.bin", "system volume information", "ehthumbs.db", "dicomdir", "__pycache__"),
)
_MARKS_OF_A_STATE = ("ledger.db", "site.db", "node.json", "launcher.lock")
MAX_DEPTH = 16


def visible_files(root: Path, rules: Rules = CURRENT) -> list[Path]:
    """Links are followed. Hidden files, litter and fedforget's own states are left out."""

    def visible(names: Iterable[str]) -> list[str]:
        return sorted(name for name in names if is_visible(name, rules))

    def unreadable(error: OSError) -> None:
        raise InputError(
            f"Cannot list a folder in {root}: {error.strerror}. Check its permissions."
        )

    files = []
    for folder, folders, names in os.walk(root, onerror=unreadable, followlinks=True):
        if len(Path(folder).parts) - len(root.parts) > MAX_DEPTH:
            raise InputError(f"{root} has folders more than {MAX_DEPTH} deep. Does a link loop?")
        is_a_state = Path(folder) != root and any(mark in names for mark in _MARKS_OF_A_STATE)
        if is_a_state and rules.skips_all_litter:
            folders[:] = []
            names = []
        folders[:] = visible(folders)
        files += [Path(folder, name) for name in visible(names)]
    return files


def is_visible(name: str, rules: Rules = CURRENT) -> bool:
    litter = _LITTER if rules.skips_all_litter else _FIRST_LITTER
    return not name.startswith((".", "~$")) and name.lower() not in litter


def name_within(path: Path, root: Path) -> str:
    return composed(Path(os.path.relpath(path, root)).as_posix())


def split_named(word: str) -> str | None:
    return _SPLITS.get(word.strip().lower())


def test_split_of(splits: Iterable[str | None]) -> str:
    """Validation rows serve as the test split where there is none; otherwise they are not used."""
    return "test" if "test" in set(splits) else "validation"


class Place(NamedTuple):
    split: str | None  # None if no folder on the way is a split
    folders: tuple[str, ...]  # those that may name a class: after the split's, or else before it


def places_of(folders: Iterable[Path], root: Path) -> dict[Path, Place]:
    """seg_test is a split only beside seg_train. Beside bus and car, train is a class."""
    paths = {f: tuple(name_within(f, root).split("/")) if f != root else () for f in {*folders}}
    siblings: dict[tuple[str, ...], set[tuple[str | None, str]]] = {}
    for path in paths.values():
        for depth, name in enumerate(path):
            siblings.setdefault(path[:depth], set()).add(_split_and_rest(name))

    def place(path: tuple[str, ...]) -> Place:
        for depth, name in enumerate(path):
            (split, rest) = _split_and_rest(name)
            beside = siblings[path[:depth]]
            splits = {other for other, same in beside if other and same == rest}
            if split and "train" in splits and (len(splits) > 1 or (len(beside) == 1 and not rest)):
                return Place(split, path[depth + 1 :] or path[:depth])
        return Place(None, path)

    return {folder: place(path) for folder, path in paths.items()}


def _split_and_rest(name: str) -> tuple[str | None, str]:
    words = re.split(r"([^a-z]+)", name.strip().lower())
    split = next(filter(None, map(split_named, words)), None)
    return split, "".join(word for word in words if not split_named(word))


def split_of(file: Path, root: Path) -> str | None:
    """Of a file that holds many samples, by the words in its path."""
    words = re.split(r"[^a-z]+", name_within(file, root).lower())
    return next(filter(None, map(split_named, words)), None)
