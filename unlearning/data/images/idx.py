"""IDX files, the format of MNIST and Fashion-MNIST."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unlearning.data.source import Source, from_arrays
from unlearning.errors import InputError
from unlearning.protocol.targets import natural_order

MAX_BYTES = 4 * 2**30
_NAME = re.compile(r"(?:.*[-_])?(train|t10k|test)[-_](images|labels)[-_.]idx\d.*", re.IGNORECASE)


def idx_files(directory: Path) -> dict[tuple[str, str], Path]:
    """The files by split (train, test) and content (images, labels)."""
    files: dict[tuple[str, str], Path] = {}
    for path in sorted(directory.iterdir()):
        found = _NAME.fullmatch(path.name)
        if not found or path.name.startswith("."):
            continue
        split = "train" if found[1].lower() == "train" else "test"
        first = files.setdefault((split, found[2].lower()), path)
        if path.name not in (first.name, first.name + ".gz"):
            raise InputError(
                f"{directory} holds both {first.name} and {path.name}. Give each data set "
                "a directory of its own."
            )
    return files


def read_idx(directory: Path, names: Sequence[str] | None = None) -> Source:
    files = idx_files(directory)
    splits = ["train", "test"] if any(split == "test" for split, _ in files) else ["train"]
    images = []
    numbers = []
    for split in splits:
        for content in ("images", "labels"):
            if (split, content) not in files:
                raise InputError(
                    f"{directory} has no IDX file of {split} {content}. Add one, named like "
                    f"{split}-{content}-idx{3 if content == 'images' else 1}-ubyte.gz."
                )
        images.append(_read_array(files[split, "images"], dimensions=3))
        numbers.append(_read_array(files[split, "labels"], dimensions=1))
        if len(images[-1]) != len(numbers[-1]) or images[-1].shape[1:] != images[0].shape[1:]:
            raise InputError(
                f"The IDX files in {directory} do not belong together: {split} has images of "
                f"shape {images[-1].shape} and {len(numbers[-1])} labels. Copy them again."
            )
    labels = [
        names[number] if names and number < len(names) else str(number)
        for number in np.concatenate(numbers).tolist()
    ]
    in_test = np.arange(len(labels)) >= len(numbers[0])
    return from_arrays(np.concatenate(images), labels, in_test, names or natural_order({*labels}))


def _read_array(path: Path, dimensions: int) -> NDArray[np.uint8]:
    try:
        with path.open("rb") as plain:
            compressed = plain.read(2) == b"\x1f\x8b"
        with gzip.open(path) if compressed else path.open("rb") as file:
            if file.read(4) != bytes([0, 0, 8, dimensions]):
                raise ValueError(f"it is no {dimensions}-dimensional array of bytes")
            shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
            if math.prod(shape) > MAX_BYTES:
                raise ValueError("it declares more than the limit of 4 GiB")
            body = file.read(math.prod(shape) + 1)
        if len(body) != math.prod(shape):
            raise ValueError("its length differs from what its header says")
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}. Replace it with a whole copy.") from None
    return np.frombuffer(body, np.uint8).reshape(shape)
