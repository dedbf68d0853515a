"""A frozen text model: its files, and the vectors that it gives."""

import functools
import hashlib
import json
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from unlearning.data.texts import LONGEST_TEXT
from unlearning.errors import InputError
from unlearning.extras import optional
from unlearning.io.files import replacing
from unlearning.models.hubs import loading

SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
FOLDER = "text-model"  # its place in a base's directory, and in an export
_LONGEST_CAPTION = 128  # tokens
_READ_BY_TRANSFORMERS = (
    "config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*-of-*.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "bpe.codes",
    "*.model",
)


@dataclass(frozen=True)
class TextModel:
    """The files are kept as published: saved again, their bytes would depend on the library."""

    folder: Path
    checksums: tuple[tuple[str, str], ...]  # of each file, by name

    @classmethod
    def at(cls, folder: Path) -> Self:
        return cls(folder, tuple((path.name, checksum(path)) for path in _files(folder)))

    @classmethod
    def named(cls, name: str) -> Self:
        """A folder, or what the hub has under this name now."""
        with loading(name):
            found = cls.at(Path(name) if Path(name).is_dir() else _downloaded(name))
        if not any(file.endswith(".safetensors") for file, _ in found.checksums):
            raise InputError(f"{name} has no model.safetensors. Choose another text model.")
        return found

    @property
    def digest(self) -> str:
        return f"sha256:{hashlib.sha256(json.dumps(self.checksums).encode()).hexdigest()}"

    def copied(self, folder: Path) -> Self:
        names = dict(self.checksums)
        for name in names:
            with (self.folder / name).open("rb") as original, replacing(folder / name) as copy:
                shutil.copyfileobj(original, copy)
        for path in _files(folder):
            if path.name not in names:  # another model's, which the tokenizer would read too
                path.unlink(missing_ok=True)
        return type(self)(folder, self.checksums)

    def embedded(self, caption: str) -> Tensor:
        return _of_caption(self, caption)

    def vectors(self, texts: Iterable[str]) -> Tensor:
        """Of rows that are classified."""
        return torch.stack([_embedded(self, text, LONGEST_TEXT) for text in texts])


def width_of(name: str) -> int:
    """The length of a text model's vectors. Only its configuration is fetched."""
    with loading(name):
        library = optional("transformers", "hf")
        config = library.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if config.is_encoder_decoder or not hasattr(config, "vocab_size"):
        raise InputError(f"{name} is no text encoder. Name one, such as {SMALL_ENCODER}.")
    return int(config.hidden_size)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _files(folder: Path) -> list[Path]:
    return sorted({path for pattern in _READ_BY_TRANSFORMERS for path in folder.glob(pattern)})


def _downloaded(name: str) -> Path:
    hub = optional("huggingface_hub", "hf")
    optional("transformers", "hf").logging.disable_progress_bar()
    patterns = list(_READ_BY_TRANSFORMERS)
    return Path(hub.snapshot_download(name, allow_patterns=patterns, ignore_patterns="*/*"))


@functools.lru_cache(maxsize=1)
def _loaded(text_model: TextModel) -> tuple[Any, Any]:
    library, folder = optional("transformers", "hf"), str(text_model.folder)
    library.logging.disable_progress_bar()
    with loading(folder):
        tokenizer = library.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        model = library.AutoModel.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False
        )
    return tokenizer, model.float().eval()


@functools.lru_cache(maxsize=10_000)
def _of_caption(text_model: TextModel, caption: str) -> Tensor:
    return _embedded(text_model, caption, _LONGEST_CAPTION)


def _embedded(text_model: TextModel, text: str, longest: int) -> Tensor:
    """One text at a time: in a batch, its bits would depend on the others' lengths."""
    tokenizer, model = _loaded(text_model)
    longest = min(longest, getattr(model.config, "max_position_embeddings", longest))
    tokens = tokenizer(text, return_tensors="pt", truncation=True, max_length=longest)
    with torch.no_grad():
        return normalize(model(**tokens).last_hidden_state.mean(1))[0]
