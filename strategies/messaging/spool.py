"""The replies of one exchange, in bounded memory however many clients there are."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import safetensors.torch

from unlearning.tensors import Reply, Tensors, size_in_bytes

IN_MEMORY_BYTES = 64 * 2**20
_SMALL_BYTES = 1024  # counts and metrics always stay in memory


class Spool:
    """Beyond `IN_MEMORY_BYTES`, groups wait in a file that has no name and ends with them."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._room = IN_MEMORY_BYTES

    def held(self, reply: Reply) -> Mapping[str, Tensors]:
        return _HeldReply({name: self._loader(tensors) for name, tensors in reply.items()})

    @cached_property
    def _file(self) -> Any:
        file = tempfile.TemporaryFile(dir=self._directory)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _loader(self, tensors: Tensors) -> Callable[[], Tensors]:
        size = size_in_bytes(tensors)
        if size <= max(self._room, _SMALL_BYTES):
            self._room -= size
            return lambda: tensors
        start = self._file.seek(0, os.SEEK_END)
        length = self._file.write(safetensors.torch.save(tensors))
        return lambda: self._read(start, length)

    def _read(self, start: int, length: int) -> Tensors:
        self._file.seek(start)
        return dict(sorted(safetensors.torch.load(self._file.read(length)).items()))


@dataclass(frozen=True, eq=False)
class _HeldReply(Mapping[str, Tensors]):
    loaders: dict[str, Callable[[], Tensors]]

    def __getitem__(self, name: str) -> Tensors:
        return self.loaders[name]()

    def __contains__(self, name: object) -> bool:
        return name in self.loaders

    def __iter__(self) -> Iterator[str]:
        return iter(self.loaders)

    def __len__(self) -> int:
        return len(self.loaders)
