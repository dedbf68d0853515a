"""Reading text as people really save it."""

import codecs
from pathlib import Path

from unlearning.errors import InputError

SAVE_AS_UTF8 = "Save it as 'CSV UTF-8' or plain UTF-8."


def read_text(
    path: Path,
    most_bytes: int,
    if_too_large: str,
    if_missing: str = "",
    encoding: str | None = None,
) -> str:
    """UTF-8, or UTF-16 with a byte order mark. Lines end in a line feed afterwards.

    `encoding` is that setting, for a file to which it applies.
    """
    return decoded(read_bytes(path, most_bytes, if_too_large, if_missing), path, encoding)


def read_bytes(path: Path, most_bytes: int, if_too_large: str, if_missing: str = "") -> bytes:
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > most_bytes
            raw = b"" if too_large else file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {if_missing}".rstrip()) from None
    if too_large or len(raw) > most_bytes:
        raise InputError(f"{path} is larger than {most_bytes // 2**20:,} MiB. {if_too_large}")
    return raw


def decoded(raw: bytes, path: Path, encoding: str | None = None) -> str:
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode(encoding or ("utf-16" if wide else "utf-8")).removeprefix("\ufeff")
    except UnicodeError:
        text = "\0"
    if encoding and raw.startswith(codecs.BOM_UTF8) and codecs.lookup(encoding).name[:5] != "utf-8":
        raise InputError(f"{path} says that it is UTF-8. Leave encoding out, or save it in that.")
    if "\0" in text:  # guessing another encoding could turn one person's id into another's
        setting = "" if encoding is None else " Or name its encoding, as in encoding=cp1252."
        raise InputError(f"{path} is not {encoding or 'UTF-8'} text. {SAVE_AS_UTF8}{setting}")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
