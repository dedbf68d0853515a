"""The files of a frozen text model or of a tokenizer, and the vectors that the former gives."""

import functools
import hashlib
import json
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from unlearning.data.tables.texts import LONGEST_TEXT
from unlearning.errors import InputError
from unlearning.extras import optional
from unlearning.io.files import replacing
from unlearning.models.hubs import loading, transformers

SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
FOLDER = "text-model"  # its place in a base's directory, and in an export
_LONGEST_CAPTION = 128  # tokens
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors")
_TOKENIZER = (
    "config.json",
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
_TEMPLATE = "chat_template.jinja"
_WHOLE = (*_WEIGHTS, *_TOKENIZER)


@dataclass(frozen=True)
class TextModel:
    """The files are kept as published: saved again, their bytes would depend on the library."""

    folder: Path
    checksums: tuple[tuple[str, str], ...]  # of each file, by name

    @classmethod
    def at(cls, folder: Path, patterns: Sequence[str] = (*_WHOLE, _TEMPLATE)) -> Self:
        return cls(folder, tuple((path.name, checksum(path)) for path in _files(folder, patterns)))

    @classmethod
    def named(cls, name: str, weights: bool = True, chats: bool = False) -> Self:
        """A folder, or what the hub has under this name now."""
        patterns = (*(_WHOLE if weights else _TOKENIZER), *[_TEMPLATE] * chats)
        with loading(name):
            folder = Path(name) if Path(name).is_dir() else _downloaded(name, patterns)
            found = cls.at(folder, patterns)
        if weights and not any(file.endswith(".safetensors") for file, _ in found.checksums):
            raise InputError(f"{name} has no model.safetensors. Choose another text model.")
        return found

    @property
    def digest(self) -> str:
        return f"sha256:{hashlib.sha256(json.dumps(self.checksums).encode()).hexdigest()}"

    @property
    def tokenizer(self) -> Any:
        return _tokenizer(self)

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
        config = transformers().AutoConfig.from_pretrained(name, trust_remote_code=False)
    if config.is_encoder_decoder or not hasattr(config, "vocab_size"):
        raise InputError(f"{name} is no text encoder. Name one, such as {SMALL_ENCODER}.")
    return int(config.hidden_size)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _files(folder: Path, patterns: Sequence[str] = _WHOLE) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern)})


def _downloaded(name: str, patterns: Sequence[str]) -> Path:
    hub = optional("huggingface_hub", "hf")
    transformers()  # which switches off the progress bars
    return Path(hub.snapshot_download(name, allow_patterns=[*patterns], ignore_patterns="*/*"))


@functools.lru_cache(maxsize=1)
def _tokenizer(text_model: TextModel) -> Any:
    with loading(folder := str(text_model.folder)):
        return transformers().AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


@functools.lru_cache(maxsize=1)
def _encoder(text_model: TextModel) -> Any:
    with loading(folder := str(text_model.folder)):
        model = transformers().AutoModel.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False
        )
    return model.float().eval()


@functools.lru_cache(maxsize=10_000)
def _of_caption(text_model: TextModel, caption: str) -> Tensor:
    return _embedded(text_model, caption, _LONGEST_CAPTION)


def _embedded(text_model: TextModel, text: str, longest: int) -> Tensor:
    """One text at a time: in a batch, its bits would depend on the others' lengths."""
    tokenizer = text_model.tokenizer
    model = _encoder(text_model)
    longest = min(longest, getattr(model.config, "max_position_embeddings", longest))
    tokens = tokenizer(text, return_tensors="pt", truncation=True, max_length=longest)
    with torch.no_grad():
        return normalize(model(**tokens).last_hidden_state.mean(1))[0]
