"""The account of a reading: the role of every file and column, and what is surprising."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from unlearning.data.layout import name_within
from unlearning.documents import Json
from unlearning.errors import listing
from unlearning.io.problems import Problem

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
                "count": len(own),
                "names": [name_within(file, self.root) for file in own[:_NAMED_FILES]],
            }
            for use, own in sorted(groups.items(), key=lambda pair: pair[0].role == UNUSED)
        ]
        columns = [{"name": name, **use._asdict()} for name, use in self.columns.items()]
        return {"files": files, "columns": columns}
