"""The layout of a site's state. What belongs to a model has a folder of its own."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from unlearning.errors import InputError, WorkError
from unlearning.io.tensor_files import TensorFiles
from unlearning.protocol.documents import DEFAULT_MODEL

FORMAT = 4
DATABASE = "site.db"
LAST_CRASH = "last-crash.log"  # a kit's supervisor writes it too
NOTICE = "notice.txt"
WARNINGS = "warnings.txt"


class Damaged(WorkError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged.")


def require_known_format(found: int, state: Path) -> None:
    if found > FORMAT:
        raise InputError(f"{state} was written by a newer fedforget. Upgrade.")


@dataclass(frozen=True)
class ModelFiles:
    state: Path  # the site's
    directory: Path

    @classmethod
    def named(cls, state: Path, model: str) -> Self:
        return cls(state, state / "models" / model)

    @classmethod
    def all_in(cls, state: Path) -> list[Self]:
        return [cls(state, directory) for directory in sorted(state.glob("models/*"))]

    @property
    def name(self) -> str:
        return DEFAULT_MODEL if self.directory == self.state else self.directory.name

    @property
    def home(self) -> Path:
        """Of its base and its notices."""
        return self.state if self.name == DEFAULT_MODEL else self.directory

    @property
    def manifest(self) -> Path:
        return self.directory / "manifest.npz"

    @property
    def on_disk(self) -> Path:
        """The table of the rows that the site's data had when it was last read."""
        return self.directory / "on-disk.npz"

    @property
    def cache(self) -> Path:
        return self.directory / "cache"

    @property
    def parts(self) -> TensorFiles:
        """The parts of the server's models that the site has been sent."""
        return TensorFiles(self.directory / "parts")

    @property
    def kept(self) -> TensorFiles:
        """The tensors that a method's steps have left at the site."""
        return TensorFiles(self.directory / "kept")

    def scratch(self, name: str) -> Path:
        """The cache of a run that must not use the usual one, such as an audit's retraining."""
        return self.directory / f"scratch-{name}"

    def scratches(self) -> list[Path]:
        return list(self.directory.glob("scratch-*"))
