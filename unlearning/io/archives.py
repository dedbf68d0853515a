"""ZIP files that are written or unpacked whole."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

from unlearning.errors import InputError

MAX_UNPACKED_BYTES = 16 * 2**30


def zipped(files: Mapping[str, str | bytes]) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as packed:
        for path, content in files.items():
            packed.writestr(path, content)
    return buffer.getvalue()


def unpack(path: Path, directory: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES // 2**30} GiB")
            archive.extractall(directory)
    except Exception as error:  # zipfile raises many kinds
        raise InputError(f"Cannot unpack {path}: {error}. Save it again.") from None
