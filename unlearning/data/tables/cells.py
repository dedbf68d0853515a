"""A table's cells as a network's inputs: one float32 for each, decided by that cell alone.

A number stands for itself. The largest binade of float32, which no number may reach, holds the
rest: words and gaps on its positive side, and dates on its negative side.
"""

import datetime
import hashlib
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unlearning.data.reading import Reading
from unlearning.io.problems import BadData, Problem
from unlearning.io.table import Cell, Table, text_of
from unlearning.spelling import GAPS, plain

CODED = 2.0**127
GAP = CODED
WORD_CODES = 2**20
DAY_CODES = 2**22
DAY_OF_2000 = 730_120
FORMULAS = {  # for the users of an exported model
    "number": "itself; true and yes are 1, false and no are 0; so are y and n, from reading 3 on",
    "gap": "NaN, or 2^127",
    "word": "2^127 * (1 + h / 2^20), where h is the first 5 hex digits of the SHA-256 of the word "
    "in UTF-8, after NFKC and case folding, with single spaces",
    "date": "-2^127 * (1 + d / 2^22), where d counts days, and 0001-01-01 is day 1",
}
_LARGEST = 1e38
_BOOLEANS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_PLAIN = re.compile(r"[+-]?([0-9]{1,30}\.?[0-9]*|\.[0-9]+)([eE](-[0-9]{1,3}|\+?0?[0-7]))?")
_POINT_OR_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")
_AMOUNT = re.compile(r"([+-]?)[$€£¥₹]? ?([+-]?[0-9.,][0-9.,'’ e+-]{0,400}?) ?([$€£¥₹%]?)")
_BY_MARK = {
    mark: re.compile(
        rf"[+-]?(([0-9]+|[1-9][0-9]{{0,2}}([{other}'’ ][0-9]{{3}})+)(\{mark}[0-9]*)?|\{mark}[0-9]+)"
        r"(e[+-]?[0-9]{1,3})?"
    )
    for mark, other in (".,", ",.")
}
_TIME = r"(?:[t ,]+[0-9]{1,2}:[0-9]{2}[0-9:.,+ a-z/-]*)?"
_YEAR_FIRST = re.compile(rf"([0-9]{{4}})([-/.])([0-9]{{1,2}})\2([0-9]{{1,2}}){_TIME}")
_YEAR_LAST = re.compile(rf"([0-9]{{1,2}})([-/.]) ?([0-9]{{1,2}})\2 ?([0-9]{{4}}|[0-9]{{2}}){_TIME}")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAY = r"([0-9]{1,2})(?:st|nd|rd|th|\.)?"
_MONTH = rf"({'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_NAMED_MONTH = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:{_DAY}[ /-]?{_MONTH}|{_MONTH}[ /-]{_DAY}),?[ /-]?"
    rf"([0-9]{{4}}|(?<![0-9])[0-9]{{2}}){_TIME}"
)
_CLOCK = re.compile(r"([0-9]{1,2}):([0-5][0-9])(?::([0-5][0-9]))?")


class Convention(NamedTuple):
    """Something that a file does in one of two ways, and that most cells do not show."""

    setting: str
    ways: tuple[str, str]
    question: str


MARK = Convention("decimal", ("point", "comma"), "a decimal mark or a thousands separator")
ORDER = Convention("date-order", ("day-first", "month-first"), "its day or its month first")


class Either(NamedTuple):
    """A cell's value in each way of a convention. One that is None shows the file's way."""

    convention: Convention
    values: tuple[float | None, float | None]


@dataclass
class Evidence:
    """The ways of one file's conventions."""

    earlier: Collection[str] = ()  # those that it showed when it was read before
    shown: set[str] = field(default_factory=set)
    assumed: set[str] = field(default_factory=set)  # the earlier ones that a cell needed


def values_of(
    table: Table, names: Sequence[str], reading: Reading, evidence: Evidence | None = None
) -> tuple[NDArray[np.float32], list[Problem]]:
    """By row and column, with any warnings. Raises if a cell has two plausible readings."""
    columns = [table.columns.get(name) or [""] * len(table) for name in names]
    evidence = evidence or Evidence()
    found = np.zeros((len(table), len(names)), np.float32)
    shown = evidence.shown
    doubts: list[tuple[int, dict[Cell, Either]]] = []
    for place, (name, cells) in enumerate(zip(names, columns, strict=True)):
        table.require_computed(name)
        try:
            known, doubtful = _read_column(set(cells), shown)
        except TypeError:
            text = f"The column {name} of {table} holds lists or objects."
            raise BadData(Problem(f"{text} Name it in ignore-columns, or split it up.")) from None
        known |= dict.fromkeys(doubtful, 0.0)
        if reading.rules.reads_letters:
            known |= {cell: _LETTERS[value] for cell, value in known.items() if value in _LETTERS}
        found[:, place] = np.fromiter(map(known.get, cells), np.float32, len(cells))
        doubts += [(place, doubtful)] if doubtful else []
    warnings = list[Problem]()
    problems = list[Problem]()
    stated = reading.stated()
    for place, doubtful in doubts:
        ways = {cell: _way(cell, one, evidence, table, stated) for cell, one in doubtful.items()}
        for row, cell in enumerate(columns[place]):
            if cell not in doubtful:
                continue
            if (way := ways[cell]) is None:
                problems.append(_undecided(doubtful[cell].convention, names[place], table, row))
                break
            found[row, place] = doubtful[cell].values[way]
        for one, way in {(doubtful[cell].convention, way) for cell, way in ways.items()}:
            if way is not None and one.ways[1 - way] in shown:
                text = f"The column {names[place]} is read with {one.setting}={one.ways[way]}"
                warnings.append(Problem(f"{text}, but {table} also has values of the other kind."))
    if problems:
        raise BadData(*problems)
    return found + np.float32(0), warnings  # -0 and 0 are one number


def date_of(value: float) -> datetime.date | None:
    """The day that one of `values_of` stands for, if it is a date."""
    day = round((-value / CODED - 1) * DAY_CODES)
    return datetime.date.fromordinal(day) if day > 0 else None


def is_boolean(cell: Cell) -> bool:
    return plain(text_of(cell)) in (*_BOOLEANS, "y", "n")


def has_short_years(cells: Iterable[Cell]) -> bool:
    texts = (plain(cell) for cell in cells if isinstance(cell, str))
    dates = (_YEAR_LAST.fullmatch(text) or _NAMED_MONTH.fullmatch(text) for text in texts)
    return any(date and len(date.groups()[-1]) == 2 for date in dates)


def _read_column(
    distinct: set[Cell], shown: set[str]
) -> tuple[dict[Cell, float], dict[Cell, Either]]:
    """The cells that speak for themselves, and the others. Adds to `shown` the ways it sees."""
    numbers = [cell for cell in distinct if type(cell) is str and _PLAIN.fullmatch(cell)]
    clear = [cell for cell in numbers if not _POINT_OR_THOUSANDS.fullmatch(cell)]
    known = dict[Cell, float](zip(clear, map(float, clear), strict=True))
    doubtful = {}
    if any("." in cell.rstrip(".") for cell in clear):
        shown.add("point")
    for cell in distinct.difference(clear):
        value = _read_text(plain(cell)) if isinstance(cell, str) else _read_typed(cell)
        if not isinstance(value, Either):
            known[cell] = value
        elif None in value.values:
            way = 1 - value.values.index(None)
            known[cell] = value.values[way] or 0.0
            shown.add(value.convention.ways[way])
        else:
            doubtful[cell] = value
    return known, doubtful


def _way(
    cell: str, either: Either, evidence: Evidence, table: Table, stated: Mapping[str, str]
) -> int | None:
    """Which way holds for a cell. Taking rows away can leave that open, but never changes it."""
    convention = either.convention
    if convention.setting in stated:
        return convention.ways.index(stated[convention.setting])
    seen = [way for way, name in enumerate(convention.ways) if name in evidence.shown]
    # A point is a decimal one, unless the delimiter is one that comes with decimal commas. In a
    # date, it follows the day.
    pointed = "." in cell and table.delimiter not in (";", "\t")
    if pointed if convention is MARK else "." in cell[:3]:
        return None if 1 in seen else 0
    if not seen:
        seen = [way for way, name in enumerate(convention.ways) if name in evidence.earlier]
        evidence.assumed |= {convention.ways[way] for way in seen}
    return seen[0] if len(seen) == 1 else None


def _undecided(convention: Convention, name: str, table: Table, row: int) -> Problem:
    first, second = (f"{convention.setting}={way}" for way in convention.ways)
    return Problem(
        f"The {name} in {table.place(row)} may have {convention.question}, and the file does not "
        f"show which. Set {first} or {second}.",
        table.columns[name][row],
    )


def _read_typed(cell: Cell) -> float | Either:
    if isinstance(cell, datetime.date):
        return _day(cell)
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds() / 3600
    if isinstance(cell, int | float | Decimal) and -_LARGEST <= cell <= _LARGEST:
        return float(cell)
    return _read_text(plain(text_of(cell)))


def _read_text(text: str) -> float | Either:
    if text in GAPS:
        return GAP
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    for read in (_date, _number):
        if (value := read(text.replace("−", "-"))) is not None:
            return value
    if clock := _CLOCK.fullmatch(text):
        return sum(int(part or 0) / 60**n for n, part in enumerate(clock.groups()))
    return _word(text)


def _word(text: str) -> float:
    code = int(hashlib.sha256(text.encode(errors="replace")).hexdigest()[:5], 16)
    return CODED * (1 + code / WORD_CODES)


_LETTERS = {_word("y"): 1.0, _word("n"): 0.0}


def _number(text: str) -> float | Either | None:
    if not (amount := _AMOUNT.fullmatch(text.removeprefix("'"))):
        return None
    digits = amount[1] + amount[2]
    scale = "0.01" if amount[3] == "%" else "1"

    def with_mark(mark: str) -> float | None:
        if not _BY_MARK[mark].fullmatch(digits):
            return None
        kept = "".join(c for c in digits if c == mark or c not in ".,'’ ")
        value = float(Decimal(kept.replace(mark, ".")) * Decimal(scale))
        return value if math.isfinite(value) and abs(value) <= _LARGEST else None

    return _either(MARK, with_mark("."), with_mark(","))


def _date(text: str) -> float | Either | None:
    if found := _YEAR_FIRST.fullmatch(text):
        return _on(found[1], found[3], found[4])
    if found := _NAMED_MONTH.fullmatch(text):
        return _on(found[5], _MONTHS.index(found[2] or found[3]) + 1, found[1] or found[4])
    if not (found := _YEAR_LAST.fullmatch(text)):
        return None
    first, separator, second, year = found.groups()
    if separator == "." and len(first + second + year) < 6:  # 1.2.10 is a version
        return None
    return _either(ORDER, _on(year, second, first), _on(year, first, second))


def _either(
    convention: Convention, first: float | None, second: float | None
) -> float | Either | None:
    return first if first == second else Either(convention, (first, second))


def _on(year: str, month: str | int, day: str) -> float | None:
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000  # as POSIX has it
    with suppress(ValueError):
        return _day(datetime.date(century + int(year), int(month), int(day)))
    return None


def _day(date: datetime.date) -> float:
    return -CODED * (1 + date.toordinal() / DAY_CODES)
