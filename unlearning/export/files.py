"""An export's files. Nothing here needs PyTorch, so that a site can publish one cheaply."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from unlearning.errors import InputError
from unlearning.io.archives import unpack
from unlearning.io.files import write_file
from unlearning.protocol.documents import Json

DESCRIPTION = "model.json"
TENSORS = "model.safetensors"
ONNX = "model.onnx"
CARD = "model-card.md"
RECEIPTS = "receipts.json"
PUBLIC_KEY = "receipts.pub"
SIGNATURE = "signature.json"
TEXT_MODEL = "text-model"
ADAPTERS = "adapters"
NAMES = (DESCRIPTION, TENSORS, ONNX, CARD, RECEIPTS, PUBLIC_KEY, TEXT_MODEL, ADAPTERS, SIGNATURE)
Files = Mapping[str, bytes]  # by path within the export


def checksums(files: Files) -> dict[str, str]:
    return {
        name: f"sha256:{hashlib.sha256(content).hexdigest()}" for name, content in files.items()
    }


def require_room(directory: Path) -> None:
    found = list(directory.iterdir()) if directory.exists() else []
    if any(path.name not in NAMES and path.name[0] != "." for path in found):
        raise InputError(
            f"{directory} holds other files. Give a new directory, or an earlier export's."
        )
    if (directory / DESCRIPTION).is_symlink():
        raise InputError(f"A site publishes its model in {directory}. Give another directory.")


def write_files(directory: Path, files: Files) -> None:
    """The description is written last, so a directory that has one is whole."""
    for folder in (TEXT_MODEL, ADAPTERS):
        shutil.rmtree(directory / folder, ignore_errors=True)
    for name in NAMES:  # an earlier export's may hold what has been forgotten since
        (directory / name).unlink(missing_ok=True)
    for name in sorted(files, key=lambda name: name == DESCRIPTION):
        write_file(directory / name, files[name])


def export_document(directory: Path, files: Files) -> Json:
    description = json.loads(files[DESCRIPTION])
    present = {name.split("/")[0] for name in files}
    stated = ("forgotten", "not_yet_forgotten", "elsewhere")
    return {
        "format": 1,
        "directory": str(directory),
        "model": description["digest"],
        "files": [name for name in NAMES if name in present],
        **{name: description[name] for name in stated if name in description},
    }


@contextmanager
def opened(export: Path) -> Iterator[Path]:
    """The directory with its files. A ZIP file is unpacked for the length of the block.

    A published model may be swapped while it is read, so its link is followed only once.
    """
    description = export / DESCRIPTION
    if not export.is_file():
        yield description.resolve().parent if description.is_symlink() else export
        return
    with tempfile.TemporaryDirectory(prefix="fedforget-") as directory:
        unpack(export, Path(directory))
        yield Path(directory)
