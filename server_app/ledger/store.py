"""The model store: each part is a safetensors file, and the ledger says which make a model."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path

from strategies.messaging.model import Model, Part
from unlearning.errors import Unavailable
from unlearning.io.tensor_files import TensorFiles
from unlearning.protocol.documents import Json
from unlearning.tensors import Tensors


class _StoredPart(Part):
    """One that was loaded from the store, and need not be saved."""


class ModelStore:
    def __init__(self, directory: Path) -> None:
        self._files = TensorFiles(directory)
        self._read = functools.lru_cache(maxsize=16)(self._read_file)
        self.known_damaged: set[str] = set()  # as of their last reading
        self.recent: set[str] = set()  # those that may have fallen out of use

    def save(self, model: Model) -> Json:
        """Put the parts on disk, and return the description for the ledger."""
        for part in (*model.parts.values(), *model.private.values()):
            if not isinstance(part, _StoredPart):  # a damaged file of its name is written anew
                self.recent.add(part.digest)
                self.known_damaged.discard(self._files.put(part.load(), part.digest))
        parts = _listed(model.parts)
        private = _listed(model.private)
        return {"parts": parts, "private": private, "notes": model.notes}

    def load(self, stored: Json) -> Model:
        """Parts are read when they are needed."""
        self.recent |= _digests([stored])
        parts, private = (
            {
                name: _StoredPart(kind, digest, functools.partial(self._read, digest))
                for name, kind, digest in stored[section]
            }
            for section in ("parts", "private")
        )
        return Model(parts, private, stored["notes"])

    def keep_only(
        self, checkpoints: Iterable[Json], published: Iterable[str], among: set[str] | None = None
    ) -> None:
        used = (passing := _digests(checkpoints)) | {*published}
        if among is None:
            self._files.keep(used)
            self.known_damaged &= used
        else:
            self._files.remove(*among - used)
            self.known_damaged -= among - used
        self.recent = passing
        self._read.cache_clear()

    def damaged(self, models: Iterable[Json]) -> list[str]:
        """The parts of these models that are missing or have changed. It reads them all."""
        found = [digest for digest in sorted(_digests(models)) if not self._files.is_whole(digest)]
        self.known_damaged |= {*found}
        return found

    def damage(self, digest: str) -> Unavailable:
        return Unavailable(
            f"The model part {digest} in {self._files.directory} is missing or damaged. Restore "
            "that file from a backup, or train the model again: fedforget retrain"
        )

    def _read_file(self, digest: str) -> Tensors:
        try:
            tensors = self._files.get(digest)
        except FileNotFoundError:
            self.known_damaged.add(digest)
            raise self.damage(digest) from None
        self.known_damaged.discard(digest)
        return tensors


def _digests(models: Iterable[Json]) -> set[str]:
    return {row[2] for model in models for row in (*model["parts"], *model["private"])}


def _listed(parts: Mapping[str, Part]) -> list[list[str]]:
    return [[name, part.kind, part.digest] for name, part in parts.items()]
