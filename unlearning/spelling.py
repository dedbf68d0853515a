"""Which spellings of a name are the same, and which are only alike."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

# What tools write for an empty cell.
GAPS = frozenset(
    (
        *("", "?", "-", ".", "na", "n/a", "nan", "nat", "null", "<na>", "\\n"),
        *("#n/a", "#ref!", "#value!", "#div/0!", "#name?", "#num!", "#null!"),
    )
)
_WHOLE_AS_FLOAT = re.compile(r"(-?[0-9]+)\.0+")
_NUMBER = re.compile(r"[+-]?[0-9]{1,60}([.,][0-9]{0,60})?(e[+-]?[0-9]{1,2})?")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([.,'’])[0-9]{3}(\1[0-9]{3})*(?P<zeros>[.,]0{1,2})?")
_KEPT_AS_TEXT = re.compile(r"""'(.+)|="(.+)\"""")  # how a spreadsheet's user protects zeros
_LEADING_ZEROS = re.compile(r"(?<![0-9])0+(?=[0-9])")
_HASH = re.compile(r"[0-9a-f]{64}")
_LOOKALIKES = str.maketrans("\\‐‑‒–—−", "/------")


def composed(text: str) -> str:
    """macOS stores an accented letter as two characters, where a keyboard types one."""
    if text.isascii():
        return text
    readable = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", readable)


def plain(text: str) -> str:
    """Without letter case, width, invisible characters and repeated spaces."""
    if not (text.isascii() and text.isprintable()):
        normal = unicodedata.normalize("NFKC", text)
        text = "".join(c for c in normal if c.isprintable() or c.isspace())
    return " ".join(text.casefold().split())


def class_key(name: str) -> str:
    """Labels with the same key are one class: a tool has rewritten 1 as 1.0, or True as TRUE."""
    if whole := _WHOLE_AS_FLOAT.fullmatch(name):
        return whole[1]
    return name.lower() if name.lower() in ("true", "false") else composed(name)


def folds(name: str) -> list[str]:
    """Ids that share one of these are alike. There are two where 1.000 may be 1 or 1000."""
    if _HASH.fullmatch(name):
        return [name]
    if _HASH.fullmatch(text := plain(name).replace(" ", "").translate(_LOOKALIKES)):
        return [text]
    if protected := _KEPT_AS_TEXT.fullmatch(text):
        text = protected[1] or protected[2]
    found = []
    if grouped := _GROUPED.fullmatch(text):
        found.append(re.sub(r"\D", "", text.removesuffix(grouped["zeros"] or "")))
    if _NUMBER.fullmatch(text):
        digits = f"{Decimal(text.replace(',', '.')):f}"
        found.append(digits.rstrip("0").rstrip(".") if "." in digits else digits)
    return found or [_LEADING_ZEROS.sub("", text).rstrip(".") or text]


def alike(names: Iterable[str]) -> list[list[str]]:
    """The groups of names that differ only in their spelling."""
    groups: dict[str, list[str]] = {}
    for name in set(names):
        for folded in folds(name):
            groups.setdefault(folded, []).append(name)
    return sorted(sorted(group) for group in groups.values() if len(group) > 1)
