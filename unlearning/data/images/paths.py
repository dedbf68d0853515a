"""Finding the files that a list names."""

import os
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PureWindowsPath

from unlearning.data.images.decoding import is_image
from unlearning.data.layout import visible_files
from unlearning.errors import InputError
from unlearning.spelling import composed


def located(written: str, directory: Path) -> Path:
    """The file, also if its path was written on Windows or its name on macOS."""
    spellings = [written, forward := written.replace("\\", "/")]
    spellings += [unicodedata.normalize(form, forward) for form in ("NFC", "NFD")]
    paths = [Path(os.path.normpath(directory / spelling)) for spelling in spellings]
    return next(filter(os.path.isfile, paths), paths[0])


def steps_of(written: str) -> list[str]:
    text = composed(written).replace("\\", "/").casefold()
    return [step for step in text.split("/") if step not in ("", ".")]


class Images:
    """The images under a folder, by their names with and without an ending, in any letter case."""

    def __init__(self, root: Path, files: Sequence[Path] | None = None) -> None:
        """Without `files` the folder is searched, but only once a name is looked up."""
        self._root = root
        self._files = files

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        if self._files is None:
            self._files = []
            with suppress(InputError):  # then a missing file simply stays missing
                self._files = list(filter(is_image, visible_files(self._root)))
        found: dict[str, list[Path]] = {}
        for file in self._files:
            for name in {file.name, file.stem}:
                found.setdefault(composed(name).casefold(), []).append(file)
        return found

    @property
    def folders(self) -> list[Path]:
        searched = "_by_name" in vars(self)
        return sorted({self._root, *(f.parent for f in self._files or ())}) if searched else []

    def ending_in(self, written: str, near: Path) -> list[Path]:
        """Those whose paths end in what was written. Any in the folder `near` come alone."""
        *folders, name = steps_of(written) or [""]
        found: list[Path] = []
        # An absolute path is from another machine, so its first folders may differ.
        dropped = len(folders) if PureWindowsPath(written).root else 0
        for ending in (folders[start:] for start in range(dropped + 1)):
            found = found or [
                file
                for file in self._by_name.get(name, ())
                if not ending or steps_of(str(file.parent))[-len(ending) :] == ending
            ]
        beside = [*steps_of(str(near)), *folders]
        return [file for file in found if steps_of(str(file.parent)) == beside] or found

    def are_named_by(self, cells: Iterable[str]) -> bool:
        """Whether most of the cells name images, and most of the images are named."""
        names = {steps[-1] for steps in map(steps_of, {*cells}) if steps}
        known = len(names & self._by_name.keys())
        return known > 1 and 2 * known >= max(len(names), len(self._files or ()))
