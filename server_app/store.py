"""The model store: each part is a safetensors file, and the ledger says which make a model."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path

from server_app.ledger.tables import Json
from strategies.model import Model, Part
from unlearning.errors import WorkError
from unlearning.tensor_files import TensorFiles
from unlearning.tensors import Tensors


class ModelStore:
    def __init__(self, directory: Path) -> None:
        self._files = TensorFiles(directory)
        self._read = functools.lru_cache(maxsize=16)(self._read_file)

    def save(self, model: Model) -> Json:
        """Put the parts on disk, and return the description for the ledger."""
        held = set(self._files.digests())
        for part in (*model.parts.values(), *model.private.values()):
            if part.digest not in held:
                self._files.put(part.load())
        return {
            "parts": _listed(model.parts),
            "private": _listed(model.private),
            "notes": model.notes,
        }

    def load(self, stored: Json) -> Model:
        """Parts are read when they are needed."""
        parts, private = (
            {
                name: Part(kind, digest, functools.partial(self._read, digest))
                for name, kind, digest in stored[section]
            }
            for section in ("parts", "private")
        )
        return Model(parts, private, stored["notes"])

    def keep_only(self, models: Iterable[Json]) -> None:
        self._files.keep(row[2] for model in models for row in (*model["parts"], *model["private"]))
        self._read.cache_clear()

    def _read_file(self, digest: str) -> Tensors:
        try:
            return self._files.get(digest)
        except FileNotFoundError:
            raise WorkError(
                f"The model part {digest} in {self._files.directory} is missing or damaged. "
                "Restore it from a backup."
            ) from None


def _listed(parts: Mapping[str, Part]) -> list[list[str]]:
    return [[name, part.kind, part.digest] for name, part in parts.items()]
