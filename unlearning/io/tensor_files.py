"""A directory of tensors, each file named by its digest."""

import os
from collections.abc import Iterable
from pathlib import Path

import safetensors.torch

from unlearning.io.files import sync_directory, write_file
from unlearning.tensors import Tensors, digest


class TensorFiles:
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def put(self, tensors: Tensors, known_digest: str = "") -> str:
        name = known_digest or digest(tensors)
        if not self.is_whole(name):
            copies = {key: tensor.contiguous().clone() for key, tensor in tensors.items()}
            write_file(self._path(name), safetensors.torch.save(copies, {"format": "1"}))
        return name

    def get(self, name: str) -> Tensors:
        """Raises FileNotFoundError if it is not there, or no longer what was put."""
        try:
            tensors = safetensors.torch.load(self._path(name).read_bytes())
        except safetensors.SafetensorError:
            tensors = {}
        if digest(tensors) != name:
            raise FileNotFoundError(f"{self._path(name)} is damaged")
        return dict(sorted(tensors.items()))

    def is_whole(self, name: str) -> bool:
        try:
            self.get(name)
        except FileNotFoundError:
            return False
        return True

    def digests(self) -> list[str]:
        return [f"sha256:{path.stem}" for path in self.directory.glob("*.safetensors")]

    def remove(self, *names: str) -> None:
        for name in names:
            self._path(name).unlink(missing_ok=True)
        if names and self.directory.exists():
            sync_directory(self.directory)

    def keep(self, names: Iterable[str], spare: int = 0) -> None:
        """Delete all but these and the `spare` others that were last kept by name."""
        wanted = set(names)
        held = set(self.digests())
        for name in wanted & held if spare else ():
            os.utime(self._path(name))
        others = sorted(held - wanted, key=lambda name: -self._path(name).stat().st_mtime_ns)
        self.remove(*others[spare:])

    def _path(self, name: str) -> Path:
        return self.directory / f"{bytes.fromhex(name.removeprefix('sha256:')).hex()}.safetensors"
