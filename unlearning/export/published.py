"""The directory in which a site keeps the current export.

Each model has a folder, and the export's files are links through one link to the current folder.
Replacing that link swaps them all at once, even if the directory is a mount point.
"""

import json
import shutil
import time
from collections.abc import Collection
from pathlib import Path

from filelock import FileLock

from unlearning.errors import InputError, Obstructed, listing
from unlearning.export.files import NAMES, Files, write_files
from unlearning.io.files import sync_directory, write_file
from unlearning.protocol.advice import command
from unlearning.protocol.documents import DEFAULT_MODEL
from unlearning.protocol.places import of_model

_REMEMBERED = "published"  # in the site's state
_CURRENT = ".current"
_NEXT = ".next"
_MODELS = ".models"
_PUBLISHER_SECONDS = 20


class Published:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._begun: tuple[Path, str] | None = None  # the site's state, and the model's name
        # Held from the start of a download, or a purge could miss a model that is on its way.
        self.lock = FileLock(directory / ".lock")

    def begin(self, state: Path, model: str = DEFAULT_MODEL) -> None:
        """The state remembers it, so that purges reach it even after the setting has changed."""
        self._begun = state, model
        known = directories_of(state, model)
        if self.directory in known:
            return
        if other := self._model_in(state):
            raise InputError(f"{self.directory} is that of the model {other}. Give another.")
        self.directory.mkdir(mode=0o750, parents=True, exist_ok=True)
        ours = (_CURRENT, _NEXT, _MODELS, ".lock", "lost+found")
        for path in self.directory.iterdir():
            if path.name not in ours and not (path.name in NAMES and path.is_symlink()):
                raise InputError(f"{self.directory} holds other files. Publish to a new directory.")
        (self.directory / _MODELS).mkdir(exist_ok=True)
        _remember(state, model, [*known, self.directory])

    @property
    def is_reached(self) -> bool:
        """A volume that is not mounted leaves no directory, or an empty one."""
        return (self.directory / _MODELS).is_dir()

    def require_reached(self, state: Path) -> None:
        if not self.is_reached:
            forget = command("unpublish", str(self.directory), "--state", str(state))
            raise Obstructed(
                f"It cannot reach the models that it has published in {self.directory}. Mount that "
                f"again or, if it is gone for good, run this at the site: {forget}"
            )

    def require_ready(self) -> None:
        """A model in an empty mount point would be hidden from every purge after the next mount."""
        if self._begun:
            self.begin(*self._begun)
            self.require_reached(self._begun[0])

    def end(self, state: Path) -> None:
        """Delete what can be reached. No purge waits for the directory any more."""
        if (model := self._model_in(state)) is None:
            known = (one for name in _models_of(state) for one in directories_of(state, name))
            listed = listing(known) or "none"
            raise InputError(f"The site has not published to {self.directory}, but to: {listed}.")
        if self.is_reached:
            self.purge((), patience=0)
        others = [one for one in directories_of(state, model) if one != self.directory]
        _remember(state, model, others)

    def _model_in(self, state: Path) -> str | None:
        publishing = (m for m in _models_of(state) if self.directory in directories_of(state, m))
        return next(publishing, None)

    def folder_of(self, digest: str) -> Path:
        """It exists until a purge, or the model after the next, has removed it."""
        return self.directory / _MODELS / digest.removeprefix("sha256:")

    @property
    def digest(self) -> str | None:
        link = self.directory / _CURRENT
        return f"sha256:{link.resolve().name}" if link.exists() else None

    def install(self, digest: str, files: Files) -> None:
        """The model before it stays, for a reader that is in the middle of it."""
        if digest == (earlier := self.digest):
            return
        self.keep_only([earlier or ""])
        folder = Path(_MODELS, digest.removeprefix("sha256:"))
        write_files(self.directory / folder, files)
        for path in (self.directory / folder).rglob("*"):  # the directory's own mode decides
            path.chmod(0o755 if path.is_dir() else 0o644)
        self._link(files)
        (self.directory / _NEXT).unlink(missing_ok=True)
        (self.directory / _NEXT).symlink_to(folder)
        (self.directory / _NEXT).replace(self.directory / _CURRENT)
        sync_directory(self.directory)

    def purge(self, kept: Collection[str], patience: float) -> None:
        """It waits a moment for the new model, so that the site is not left without one."""
        end = time.monotonic() + patience
        while kept and self.digest not in (None, *kept) and time.monotonic() < end:
            time.sleep(0.1)
        with self.lock:
            self.keep_only(kept)

    def keep_only(self, digests: Collection[str]) -> None:
        if self.digest not in digests:
            (self.directory / _CURRENT).unlink(missing_ok=True)
        for folder in (models := self.directory / _MODELS).glob("*"):
            if f"sha256:{folder.name}" not in digests:
                shutil.rmtree(folder)
                sync_directory(models)

    def _link(self, files: Files) -> None:
        for name in {name.split("/")[0] for name in files}:
            if not (self.directory / name).is_symlink():
                (self.directory / name).symlink_to(Path(_CURRENT, name))


def purge_published(
    state: Path, current: Path | None, kept: Collection[str], model: str = DEFAULT_MODEL
) -> None:
    """Delete every other version than these. Raises unless each directory has been reached."""
    remembered = [Published(directory) for directory in directories_of(state, model)]
    # The state may have been lost or restored since the site began to publish.
    for published in (*remembered, *([Published(current)] if current else [])):
        if published.is_reached:
            published.purge(kept, _PUBLISHER_SECONDS * (published.directory == current))
    for published in remembered:
        published.require_reached(state)


def _list_of(state: Path, model: str) -> Path:
    return state / f"{of_model(_REMEMBERED, model)}.json"


def _models_of(state: Path) -> list[str]:
    added = (path.suffixes[0][1:] for path in state.glob(f"{_REMEMBERED}.*.json"))
    return [DEFAULT_MODEL, *sorted(added)]


def _remember(state: Path, model: str, directories: list[Path]) -> None:
    write_file(_list_of(state, model), json.dumps(sorted(map(str, directories))))


def directories_of(state: Path, model: str = DEFAULT_MODEL) -> list[Path]:
    """Those that a site has published the model to."""
    path = _list_of(state, model)
    try:
        named = json.loads(path.read_bytes()) if path.exists() else []
        return list(map(Path, named))
    except (ValueError, TypeError):
        raise Obstructed(
            f"{path} is damaged. Delete it, and any model that was published to another directory."
        ) from None
