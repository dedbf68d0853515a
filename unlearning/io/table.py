"""Rows under a header, whatever the file's format."""

import itertools
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from unlearning.errors import InputError, listing
from unlearning.spelling import composed, plain

Cell = Any  # text, or what a typed format holds: a number, a boolean, a date, a list or None
Line = tuple[int, Sequence[Cell]]  # a row with its number in the file
HEADER_SEARCH_LINES = 10
RECALCULATE = "Open the workbook in a spreadsheet program, recalculate all cells, and save it."
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+(?(1)\d+|[1-9]\d)")
_TRANSPOSED_TOGETHER = 512  # rows


class Look(NamedTuple):
    """Of a workbook's cell whose value is not what a spreadsheet program shows."""

    shown: str = ""  # empty if that is not known
    is_formula: bool = False  # if so, its result is 0, and may never have been computed


@dataclass(frozen=True)
class Table:
    path: Path
    columns: dict[str, list[Cell]]  # by name, in lower case
    numbers: Sequence[int]  # of each row in the file
    unit: str = "line"
    sheet: str = ""
    delimiter: str = ""
    sparse: bool = False  # whether a column that no row fills is simply absent
    nulls: Mapping[str, Collection[int]] = field(default_factory=dict)  # by key, if it is sparse
    title: Sequence[Line] = ()  # what stands above the header
    unnamed: int = 0  # columns that have values but no name
    hidden: int = 0  # rows that a workbook does not show
    looks: Mapping[str, Mapping[int, Look]] = field(default_factory=dict)  # by column and number
    uncomputed: Collection[str] = ()  # the columns whose formulas surely have no results
    short: Sequence[int] = ()  # the numbers of the rows that end early
    notes: list[str] = field(default_factory=list)  # what is surprising in the file

    def __len__(self) -> int:
        return len(self.numbers)

    def __str__(self) -> str:
        return f"sheet {self.sheet} of {self.path}" if self.sheet else str(self.path)

    def place(self, row: int) -> str:
        return f"{self.unit} {self.numbers[row]} of {self}"

    def texts(self, name: str) -> list[str]:
        """Empty for a column that it lacks."""
        return list(map(text_of, self.columns.get(name) or [""] * len(self)))

    def has_key(self, name: str) -> list[bool]:
        """By row, of a sparse table. A key whose value is null counts."""
        cells = self.columns.get(name) or [None] * len(self)
        nulls = self.nulls.get(name, ())
        return [c is not None or n in nulls for c, n in zip(cells, self.numbers, strict=True)]

    def subset(self, kept: Sequence[bool]) -> Self:
        if all(kept):
            return self
        columns = {name: [*itertools.compress(c, kept)] for name, c in self.columns.items()}
        return replace(self, columns=columns, numbers=[*itertools.compress(self.numbers, kept)])

    def require_no_hidden_rows(self) -> None:
        if self.hidden:
            raise InputError(
                f"{self} has {self.hidden:,} hidden rows, which may or may not be meant. Show "
                "them, or copy the visible ones to a new workbook."
            )

    def as_shown(self) -> Self:
        """With the texts that number formats make of its cells, wherever those are known."""
        columns = dict(self.columns)
        doubts = {}
        for name, looks in self.looks.items():
            pairs = zip(self.numbers, columns[name], strict=True)
            columns[name] = [looks.get(number, Look()).shown or cell for number, cell in pairs]
            doubts[name] = {number: look for number, look in looks.items() if not look.shown}
        return replace(self, columns=columns, looks=doubts)

    def require_as_shown(self, name: str) -> None:
        """People ask by the id that they see."""
        looks = self.looks.get(name, {})
        for row in (row for row, number in enumerate(self.numbers) if number in looks):
            if looks[self.numbers[row]].is_formula:
                raise InputError(
                    f"The {name} in {self.place(row)} is a formula whose stored result is 0. "
                    f"{RECALCULATE} If 0 is the id, type it in the formula's place."
                )
            raise InputError(
                f"The {name} in {self.place(row)} has a number format that shows another id than "
                "the cell holds. If the ids are as shown, save the sheet as 'CSV UTF-8'. If they "
                "are the bare values, give the column the format General."
            )

    def require_computed(self, name: str) -> None:
        if name in self.uncomputed:
            raise InputError(
                f"The formulas in the column {name} of {self} have never been computed, so each "
                f"holds 0. {RECALCULATE}"
            )

    def require_unrounded(self, name: str, lenient: bool = False) -> None:
        """A spreadsheet keeps 15 digits of a long id, and shows even fewer."""
        for row, cell in enumerate(self.columns.get(name, ())):
            if isinstance(cell, str):
                found = _ROUNDED.fullmatch(cell) if "E" in cell else None
                rounded = found is not None and not (lenient and found[1] is None)
            elif self.sheet:
                rounded = isinstance(cell, int | float) and abs(cell) >= 1e15
            else:
                rounded = isinstance(cell, float) and abs(cell) >= 2**53
            if rounded:
                raise InputError(
                    f"The {name} in {self.place(row)} is a long number that a spreadsheet has "
                    "rounded. Format the column as text and export it again."
                )


def text_of(cell: Cell) -> str:
    if isinstance(cell, str):
        return composed(cell.strip())
    if isinstance(cell, float):  # a column of whole numbers with gaps is saved as floats
        return "" if math.isnan(cell) else str(int(cell)) if cell.is_integer() else str(cell)
    if isinstance(cell, bytes):
        return text_of(cell.decode(errors="backslashreplace"))
    return "" if cell is None else composed(str(cell).strip())


def column_name(cell: Cell) -> str:
    return plain(text_of(cell))


def header_among(
    candidates: Sequence[Sequence[str]], wanted: Collection[str], lenient: bool = False
) -> int:
    """The first that has a wanted name; or else the first of those with the most names."""
    known = [n for n, names in enumerate(candidates) if any(name in wanted for name in names)]
    widths = [sum(map(bool, names)) for names in candidates]
    # A title such as `File,export.csv` has a wanted name too.
    fewest = 0 if lenient else min(3, max((widths[n] for n in known), default=0) - 1)
    return next((n for n in known if widths[n] >= fewest), widths.index(max(widths)))


def filled(
    empty: Table,
    header: Sequence[str],
    lines: Iterable[Line],
    strict: bool,
    named: Callable[[Cell], str] = column_name,
) -> Table:
    """The table with these rows, less the empty ones and repetitions of the header.

    Without `strict` it is only looked at, so nothing in it is a fault.
    """
    names = [name for name in header if name]
    width = len(header)
    if strict and (twice := sorted({name for name in names if names.count(name) > 1})):
        raise InputError(
            f"Two columns of {empty} have the same name, {listing(twice)}. Rename one."
        )
    columns: list[list[Cell]] = [[] for _ in header]
    numbers = list[int]()
    short = list[int]()
    last = max(map(header.index, names), default=0)

    def rows() -> Iterator[Sequence[Cell]]:
        for number, cells in lines:
            if cells.count("") == len(cells):
                continue
            if named(cells[0]) == header[0] and [*map(named, cells)] == header:
                continue
            if strict and any(cell != "" for cell in cells[width:]):
                quote = f' Put a value that holds {empty.delimiter!r} in "double quotes".'
                fix = "Name every column, also a first one of row numbers."
                raise InputError(
                    f"{empty.unit.capitalize()} {number} of {empty} has more values than the "
                    f"header has names. {fix}{quote if empty.delimiter else ''}"
                )
            numbers.append(number)
            if len(cells) <= last:
                short.append(number)
            yield cells if len(cells) >= width else [*cells, *[""] * (width - len(cells))]

    remaining = rows()
    while chunk := list(itertools.islice(remaining, _TRANSPOSED_TOGETHER)):
        for column, cells in zip(columns, zip(*chunk, strict=False), strict=False):
            column += _shared(cells) if empty.delimiter else cells
    by_name = list(zip(header, columns, strict=True))
    nameless = [n for n, (name, c) in enumerate(by_name, 1) if not name and c.count("") < len(c)]
    notes = [f"Column {n} of {empty} has no name, so it is left out." for n in nameless if n > 1]
    return replace(
        empty,
        notes=[*empty.notes, *notes],
        columns={name: column for name, column in by_name if name},
        numbers=numbers,
        unnamed=len(nameless),
        short=short,
    )


def _shared(texts: Sequence[str]) -> Iterable[str]:
    """Words repeat, and each is kept once."""
    return map(dict[str, str]().setdefault, texts, texts)
