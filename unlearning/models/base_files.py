"""A base model in a directory: its tensors, any text model, and the file that names them."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
from pydantic import BaseModel

from unlearning.errors import InputError, WorkError
from unlearning.io.files import write_file
from unlearning.models.architectures import Saved
from unlearning.models.network import Network
from unlearning.models.text import encoders
from unlearning.models.text.encoders import TextModel, checksum

FORMAT = 1
INDEX = "base.json"
TENSORS = "base.safetensors"


class Damaged(WorkError):
    """A file of a stored base is missing, or is not what was written."""

    def __init__(self, path: Path) -> None:
        self.cause = f"{path} is {'damaged' if path.exists() else 'missing'}."
        super().__init__(
            f"{self.cause} The next start builds it again, if the base model can still be had. "
            "Otherwise copy the directory `base` from another party's state."
        )


class _Index(BaseModel):
    network: str  # its digest
    mean: list[int | float]
    std: list[int | float]
    architecture: dict[str, Any] | None
    tensors: str  # the file's checksum
    text_model: dict[str, str]  # the checksum of each file


class StoredBase(NamedTuple):
    directory: Path
    listed: _Index
    text_model: TextModel | None

    def saved(self) -> Saved:
        tensors = safetensors.torch.load_file(self.directory / TENSORS)
        return Saved(tensors, self.listed.mean, self.listed.std, self.listed.architecture)


def write_base(directory: Path, network: Network, text_model: TextModel | None) -> TextModel | None:
    """Returns the text model in its new place.

    The index is written last. Processes that store one base at once write the same bytes.
    """
    copies = {name: tensor.contiguous().clone() for name, tensor in network.all_tensors().items()}
    content = safetensors.torch.save(copies)
    write_file(directory / TENSORS, content)
    text_model = text_model and text_model.copied(directory / encoders.FOLDER)
    fields = {
        "format": FORMAT,
        "network": network.digest,
        "mean": np.asarray(network.mean).tolist(),
        "std": np.asarray(network.spread).tolist(),
        "architecture": json.loads(json.dumps(network.description, default=str)),
        "tensors": hashlib.sha256(content).hexdigest(),
        "text_model": dict(text_model.checksums) if text_model else {},
    }
    write_file(directory / INDEX, json.dumps(fields | {"checksum": _sum_of(fields)}, indent=2))
    return text_model


def read_base(directory: Path) -> StoredBase:
    """Checks every file, and builds nothing."""
    index = _read_index(directory / INDEX)
    if not (directory / TENSORS).is_file() or checksum(directory / TENSORS) != index.tensors:
        raise Damaged(directory / TENSORS)
    if not index.text_model:
        return StoredBase(directory, index, None)
    text_model = TextModel.at(directory / encoders.FOLDER)
    if differing := set(text_model.checksums) ^ set(index.text_model.items()):
        raise Damaged(text_model.folder / min(differing)[0])
    return StoredBase(directory, index, text_model)


def _read_index(path: Path) -> _Index:
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > FORMAT:
            raise InputError(f"{path.parent} was written by a newer fedforget. Upgrade.")
        if fields.pop("checksum") == _sum_of(fields):
            return _Index.model_validate(fields)
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        pass
    raise Damaged(path)


def _sum_of(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()
