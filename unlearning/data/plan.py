"""The account of a reading: the role of every file and column, and what is surprising."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from unlearning.data.layout import name_within
from unlearning.errors import listing
from unlearning.io.problems import Problem
from unlearning.io.table import Table
from unlearning.protocol.documents import Json

UNUSED = "unused"
_NAMED_FILES = 20  # of each use


class Use(NamedTuple):
    role: str
    detail: str = ""  # for what is unused, the reason


@dataclass
class Plan:
    root: Path = Path()
    files: dict[Path, Use] = field(default_factory=dict)
    columns: dict[str, Use] = field(default_factory=dict)
    warnings: list[Problem] = field(default_factory=list)
    data: Path | None = None  # the file or folder that was given, unless the data is no such thing
    sheets: dict[Path, str] = field(default_factory=dict)  # the one that is read, of each workbook
    left_rows: list[Table] = field(default_factory=list)  # of the tables that were read
    other_formats: int = 0  # the files that look like data, and that the data's format hides
    unlisted_images: int = 0
    ways: dict[str, str] = field(default_factory=dict)  # what the files show of how to read them
    assumed: set[tuple[str, str]] = field(default_factory=set)  # the remembered ways that it needed

    @property
    def hidden_data(self) -> str:
        """What looks like data and is not trained on. It names no file, so it may travel."""
        sentences = []
        if count := self.other_formats:
            files = "1 file that looks" if count == 1 else f"{count:,} files that look"
            verb, them = ("is", "it") if count == 1 else ("are", "them")
            sentences.append(
                f"{files} like data {verb} not trained on, since only one format of a folder is "
                f"read. Convert {them} to the format of the rest, or move {them} out of the data's "
                "folder."
            )
        if count := self.unlisted_images:
            images, them = ("1 image is", "it") if count == 1 else (f"{count:,} images are", "them")
            sentences.append(
                f"{images} not trained on, since the data does not list {them}. List {them}, or "
                f"move {them} out of the data's folder."
            )
        return " ".join(sentences)

    def use(self, files: Iterable[Path], role: str) -> None:
        self.files |= dict.fromkeys(files, Use(role))

    def leave(self, files: Iterable[Path], why: str, surprising: bool = True) -> None:
        """Of these files, those without a role are unused. `why` speaks of one of them."""
        left = [file for file in dict.fromkeys(files) if file not in self.files]
        self.files |= dict.fromkeys(left, Use(UNUSED, why))
        if left and surprising:
            count = "This file is" if len(left) == 1 else f"Each of these {len(left):,} files is"
            names = listing((name_within(file, self.root) for file in left), 3)
            self.warn(f"{count} left out, since {why}.", names)

    def leave_rows(self, table: Table, left: Sequence[bool]) -> None:
        """They are kept, so that a person can be looked for among them."""
        if any(left):
            self.left_rows.append(table.subset(left))

    def warn(self, text: str, name: str = "") -> None:
        if (warning := Problem(text, name)) not in self.warnings:
            self.warnings.append(warning)

    def document(self) -> Json:
        groups: dict[Use, list[Path]] = {}
        for file, use in self.files.items():
            groups.setdefault(use, []).append(file)
        files = [
            {
                **use._asdict(),
                "count": len(members),
                "names": [name_within(file, self.root) for file in members[:_NAMED_FILES]],
            }
            for use, members in sorted(groups.items(), key=lambda pair: pair[0].role == UNUSED)
        ]
        columns = [{"name": name, **use._asdict()} for name, use in self.columns.items()]
        return {"files": files, "columns": columns}
