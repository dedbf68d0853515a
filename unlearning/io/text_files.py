"""Reading text as people really save it."""

import codecs
from pathlib import Path

from unlearning.errors import InputError


def read_text(path: Path, most_bytes: int, if_too_large: str, if_missing: str = "") -> str:
    """UTF-8, or UTF-16 with a byte order mark. Lines end in a line feed afterwards."""
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > most_bytes
            raw = b"" if too_large else file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {if_missing}".rstrip()) from None
    if too_large or len(raw) > most_bytes:
        raise InputError(f"{path} is larger than {most_bytes // 2**20:,} MiB. {if_too_large}")
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    # Guessing another encoding could turn one person's id into another's.
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or plain UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
