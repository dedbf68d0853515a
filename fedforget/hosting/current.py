"""The model that a published directory has now."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from fedforget.client.loading import load
from fedforget.launcher.progress import tell
from unlearning.errors import InputError, Unavailable
from unlearning.export.model import ExportedModel
from unlearning.export.published import Published

T = TypeVar("T")
_POLL_SECONDS = 0.2
_TRIES = 5  # each is lost only if yet another model replaces the last
_NONE = "No model is published here just now. It may have been purged, or not have come yet."


class CurrentModel:
    """A new model is loaded while the last one still answers. A purged one never answers."""

    def __init__(self, directory: Path, allow: Sequence[str]) -> None:
        self._published = Published(directory)
        self._allow = allow
        self._model: ExportedModel | None = None
        self._refused: tuple[str, str] = "", ""  # the digest that cannot be loaded, and why
        self._loading = threading.Lock()

    def answer(self, work: Callable[[ExportedModel], T]) -> T:
        for _ in range(_TRIES):
            model = self._model
            if model is None or not self._is_kept(model):
                model = self.refreshed()
            if model is None and self._published.digest is None:
                break
            if model is not None:
                found = work(model)
                if self._is_kept(model):  # a purge may have come meanwhile
                    return found
        raise Unavailable(self._refused[1] if self._refused[0] == self._published.digest else _NONE)

    def watch(self, stop: threading.Event) -> None:
        while not stop.wait(_POLL_SECONDS):
            self.refreshed()

    def refreshed(self) -> ExportedModel | None:
        with self._loading:
            if self._model is not None and not self._is_kept(self._model):
                tell(f"The model {self._model.digest} has been removed.")
                self._model = None
            digest = self._published.digest
            loaded = None if self._model is None else self._model.digest
            if digest and digest not in (loaded, self._refused[0]):
                self._load(digest)
            return self._model

    def _load(self, digest: str) -> None:
        folder = self._published.folder_of(digest)
        try:
            self._model = load(folder, allow=self._allow)
        except InputError as error:
            if self._published.digest == digest:  # or else it was replaced while it was read
                self._refused = digest, f"The published model cannot be loaded. {error}"
                tell(self._refused[1])
        else:
            tell(f"Answering from the model {digest}.")

    def _is_kept(self, model: ExportedModel) -> bool:
        return self._published.folder_of(model.digest).is_dir()
