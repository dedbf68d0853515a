"""What a spreadsheet shows of a cell, where its number format makes that another id."""

import datetime
import functools
import re

from unlearning.io.table import Cell, text_of

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|general|e[+-]0+|.', re.IGNORECASE | re.DOTALL)
_WITHOUT_EFFECT = re.compile(r"\[([a-z]+ ?\d*|\$-[\w,-]+)\]|\*.", re.IGNORECASE)  # colours, fills
_DIGITS = ("0", "#", "?")
_PLAIN = re.compile(r"(?P<whole>([0#?,]*[0#?])?)(\.(?P<decimals>[0#?]*))?(?P<power>e[+-]0+)?")
_AS_PYTHON_WRITES_IT = re.compile(r"yyyy\\?-mm\\?-dd\\? hh?:mm:ss", re.IGNORECASE)
UNKNOWN = ""


def shown_otherwise(cell: Cell, number_format: str) -> str | None:
    """None if it shows its value, or another spelling of that number. `UNKNOWN` if in doubt."""
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        return None if _AS_PYTHON_WRITES_IT.fullmatch(number_format) else UNKNOWN
    if isinstance(cell, bool) or number_format in ("General", "@"):
        return None
    sections = _sections(number_format)
    if isinstance(cell, str):
        for_text = next((one for one in sections if "@" in one), ["@"])
        shown = "".join(cell if token == "@" else _literal(token) for token in for_text).strip()
    elif any(re.match(r"\[[<>=]", token) for one in sections for token in one):
        shown = UNKNOWN
    else:
        shown = _number(cell, sections)
    return None if shown == text_of(cell) else shown


@functools.lru_cache(maxsize=256)
def _sections(number_format: str) -> list[list[str]]:
    """The tokens for a positive number, a negative one, zero and a text, as far as it has them."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(number_format):
        if token == ";":
            sections.append([])
        elif not _WITHOUT_EFFECT.fullmatch(token):
            sections[-1].append(token)
    return sections


def _number(value: float, sections: list[list[str]]) -> str:
    tokens = sections[2] if value == 0 and len(sections) > 2 else sections[0]
    tokens = ["#" if token.lower() in ("general", "@") else token for token in tokens]
    pattern = "".join(token for token in tokens if _literal(token).strip() or token in _DIGITS)
    padded_only = " " not in "".join(map(_literal, tokens)).strip()
    if pattern and padded_only and (plain := _PLAIN.fullmatch(pattern.lower())):
        is_general = any(token.lower() in ("general", "@") for token in sections[0])
        if plain["power"] or is_general:
            return text_of(value)
        if round(value, len(plain["decimals"] or "")) != value:
            return UNKNOWN
        if plain["whole"].count("0") <= len(str(abs(int(value)))):
            return text_of(value)
    if value < 0 or value % 1 or {".", ",", "%", "?"} & {*tokens}:
        return UNKNOWN
    return _filled(tokens, str(int(value)).lstrip("0"))


def _filled(tokens: list[str], digits: str) -> str:
    """From the right. The first place takes all the digits that are left."""
    places = [n for n, token in enumerate(tokens) if token in _DIGITS]
    shown = []
    for number, token in reversed([*enumerate(tokens)]):
        if number in places:
            cut = 0 if number == places[0] else -1
            digits, group = digits[:cut], digits[cut:]
            shown.append(group or token.strip("#"))
        else:
            shown.append(_literal(token))
    return "".join(reversed(shown)).strip()


def _literal(token: str) -> str:
    if token.startswith("[$"):  # a currency, with its locale
        return token[2:-1].partition("-")[0]
    if len(token) == 1:
        return token
    return {'"': token[1:-1], "\\": token[1:], "_": " "}.get(token[0], token)
