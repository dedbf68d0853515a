"""Which spellings of a name are the same, and which are only alike."""

import re
import unicodedata
from collections.abc import Callable, Iterable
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
_REWRITTEN_NUMBER = re.compile(r"[+-]?[0-9.,'’]*([.,]0{0,2}|[0-9]e[+-]?[0-9]{1,2})")  # as 1042.0
_NO_PART_OF_AN_ID = re.compile(r"[|^~`]|^\+(?=[0-9(])")  # besides what Unicode calls punctuation
_HASH = re.compile(r"[0-9a-f]{64}")
_LOOKALIKES = str.maketrans("\\‐‑‒–—−", "/------")
_BETWEEN_IDS = re.compile(r"[,;|&、\t\n\r]| (?:and|or|[+/]) ")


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
    """Ids that share one of these are alike: their `spellings`, and one without punctuation.

    There are at most two, since a request has room for no more.
    """
    if _HASH.fullmatch(name):
        return [name]
    found = _spellings(text := _compact(name))
    if len(found) > 1 or text.isalnum() or _REWRITTEN_NUMBER.fullmatch(text):
        return found
    return list(dict.fromkeys([*found, *filter(None, _spellings(_unpunctuated(text)))]))


def spellings(name: str) -> list[str]:
    """Names that share one of these are alike. There are two where 1.000 may be 1 or 1000."""
    return _spellings(_compact(name))


def _compact(name: str) -> str:
    text = plain(name).replace(" ", "").translate(_LOOKALIKES)
    protected = _KEPT_AS_TEXT.fullmatch(text)
    return protected[1] or protected[2] if protected else text


def _unpunctuated(text: str) -> str:
    """A minus at either end stays, since -1 is not 1, and A- is not A."""
    inner = _NO_PART_OF_AN_ID.sub("", text)
    bare = "".join(c for c in inner if not unicodedata.category(c).startswith("P"))
    return bare and "-" * text.startswith("-") + bare + "-" * text.endswith("-")


def _spellings(text: str) -> list[str]:
    if _HASH.fullmatch(text):
        return [text]
    found = []
    if grouped := _GROUPED.fullmatch(text):
        found.append(re.sub(r"\D", "", text.removesuffix(grouped["zeros"] or "")))
    if _NUMBER.fullmatch(text):
        digits = f"{Decimal(text.replace(',', '.')):f}"
        found.append(digits.rstrip("0").rstrip(".") if "." in digits else digits)
    return found or [_LEADING_ZEROS.sub("", text).rstrip(".") or text]


def alike(names: Iterable[str], folding: Callable[[str], list[str]] = spellings) -> list[list[str]]:
    """The groups of names that differ only in their spelling."""
    groups: dict[str, list[str]] = {}
    for name in set(names):
        for folded in folding(name):
            groups.setdefault(folded, []).append(name)
    return sorted(sorted(group) for group in groups.values() if len(group) > 1)


def looks_like_several(value: str) -> bool:
    """Whether it may be a list of ids. In doubt it is, since no row would match such a list."""
    text = unicodedata.normalize("NFKC", value).casefold()
    if sum(any(map(str.isalnum, part)) for part in _BETWEEN_IDS.split(text)) > 1:
        return True
    words = text.split()
    sides = re.split(r"[/+]", text)
    if sum(map(_is_id_alone, words)) > 1:
        return True
    if len(sides) > 1 and len({*map(_shape, sides)}) == 1 and all(map(_is_id_alone, sides)):
        return True
    if len(words) > 1 and all(map(str.isdecimal, words)):
        return _are_several_numbers(words)
    shapes = [*map(_shape, words)]
    repeats = any(shapes == shapes[:n] * (len(words) // n) for n in range(1, len(words) // 2 + 1))
    return repeats and any(map(str.isdecimal, text))


def _is_id_alone(word: str) -> bool:
    """MRN0070, 1000070 and an address are, and the parts of `MRN 0070` are not."""
    digits = sum(map(str.isdecimal, word))
    return "@" in word or digits >= (1 if any(map(str.isalpha, word)) else 6)


def _shape(word: str) -> str:
    return re.sub(r"\d+", "0", word)


def _are_several_numbers(groups: list[str]) -> bool:
    """One number in groups has three or more of them, some short, or is padded within."""
    lengths = {*map(len, groups)}
    if min(lengths) >= 4 or sum(map(len, groups)) > 16:
        return True
    if len(lengths) == 1 and (len({group[0] for group in groups}) == 1 or lengths == {1}):
        return True
    return len(groups) == 2 and not groups[1].startswith("0")


def unquoted(value: str) -> str | None:
    """What stands in "double quotes" is one id, however it looks. None if it has no quotes."""
    return value[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', value) else None
