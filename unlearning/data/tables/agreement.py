"""Whether the tables of several sites, or several files, mean the same by their columns."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from unlearning.data.tables.cells import CODED, GAP, WORD_CODES
from unlearning.data.tables.records import Records
from unlearning.spelling import class_key

_FEWEST = 20  # cells, below which a column says nothing
_MOST_ROWS = 5000
_STEPS = 4  # of a size, in each doubling
_BUCKETS = 32
_OF_DIGITS = (0, 13)  # the sizes of 1 and of 9
T = TypeVar("T")


@dataclass(frozen=True)
class Sketch:
    """Of one column. It goes by majorities and quartiles, so it says nothing of a single row."""

    kind: Literal["", "numbers", "dates", "words"] = ""
    sizes: tuple[int, int] = (0, 0)  # the quartiles of its numbers but 0, as rounded logarithms
    words: tuple[int, ...] = ()  # a bucket for each word that a fifth of its cells have
    first_code: Literal[0, 1] | None = None  # if its numbers are single digits, and that is clear

    def difference(self, other: "Sketch") -> str | None:
        if not (self.kind and other.kind):
            return None
        if self.kind != other.kind:
            return f"has {self.kind}, and not {other.kind}. If they mean the same, set recode."
        if self.words and other.words and {*self.words}.isdisjoint(other.words):
            return "has other words. If they mean the same, set recode."
        if {self.first_code, other.first_code} == {0, 1}:
            return (
                f"has codes from {self.first_code}, and not from {other.first_code}. If they mean "
                "the same, set recode."
            )
        if max(self.sizes[0] - other.sizes[1], other.sizes[0] - self.sizes[1]) >= _STEPS // 2:
            ratio = 2 ** ((sum(self.sizes) - sum(other.sizes)) / 2 / _STEPS)
            size = f"{float(f'{max(ratio, 1 / ratio):.2g}'):,g} times"
            size += " larger" if ratio > 1 else " smaller"
            return f"has numbers about {size}. If its unit is another, set scale-columns."
        return None


def sketches_of(values: NDArray[np.float32]) -> tuple[Sketch, ...]:
    return tuple(map(_sketch, values[:: len(values) // _MOST_ROWS + 1].T))


def _sketch(cells: NDArray[np.float32]) -> Sketch:
    cells = cells[cells != GAP]
    numbers, words = cells[abs(cells) < CODED], cells[cells > GAP]
    if len(cells) < _FEWEST:
        return Sketch()
    if 2 * len(words) > len(cells):
        codes, counts = np.unique((words / CODED - 1) * WORD_CODES, return_counts=True)
        common = codes[counts >= max(len(cells) / 5, _FEWEST / 2)].astype(int) % _BUCKETS
        return Sketch("words", words=tuple(sorted(common.tolist())))
    if 2 * len(numbers) < len(cells):
        return Sketch("dates")
    if np.isin(numbers, range(10)).mean() > 0.95:  # codes or counts, whose shares may well differ
        return Sketch("numbers", _OF_DIGITS, first_code=_first_code(numbers))
    if len(sizes := np.log2(abs(numbers[numbers != 0]))) < _FEWEST:
        return Sketch()
    low, high = (_STEPS * np.quantile(sizes, (0.25, 0.75))).round().astype(int).tolist()
    return Sketch("numbers", (low, high))


def _first_code(numbers: NDArray[np.float32]) -> Literal[0, 1] | None:
    zeros, ones, twos = ((numbers == code).mean() for code in range(3))
    if zeros > 0.2:
        return 0
    return 1 if zeros < 0.01 and min(ones, twos) > 0.2 else None


def outsiders(found: Mapping[str, T], agree: Callable[[T, T], object]) -> tuple[str, list[str]]:
    """The first of those that agree with the most others, and those that disagree with it."""
    usual = max(found, key=lambda name: sum(bool(agree(found[name], o)) for o in found.values()))
    return usual, [name for name, one in found.items() if not agree(found[usual], one)]


def differences(
    features: Sequence[str], sketches: Mapping[str, Sequence[Sketch]]
) -> Iterator[tuple[str, str, str, str]]:
    """Each has the outsider, the column, the one that it is compared with, and a sentence's end."""
    for place, column in enumerate(features):
        if found := {name: some[place] for name, some in sketches.items() if some[place].kind}:
            usual, others = outsiders(found, lambda one, other: not one.difference(other))
            for name in others:
                yield name, column, usual, str(found[name].difference(found[usual]))


def without_common_class(classes: Mapping[str, Collection[str]]) -> list[str]:
    """Those that no chain of shared classes joins to the most of them."""
    groups: list[tuple[set[str], list[str]]] = []
    for name, some in classes.items():
        keys, names = {*map(class_key, some)}, [name]
        for group in [group for group in groups if group[0] & keys]:
            groups.remove(group)
            keys, names = keys | group[0], group[1] + names
        groups += [(keys, names)] if keys else []
    groups.sort(key=lambda group: -len(group[1]))
    return [name for _, names in groups[1:] for name in names]


def point_out_differences(
    records: Records, features: Sequence[str], values: NDArray[np.float32]
) -> None:
    """Among the files of one data set."""
    if len(tables := records.tables) < 2:
        return
    pieces = np.split(values, list(itertools.accumulate(map(len, tables)))[:-1])
    sketches = {str(table): sketches_of(piece) for table, piece in zip(tables, pieces, strict=True)}
    for name, column, usual, difference in differences(features, sketches):
        records.plan.warn(f"Against {usual}, the column {column} of {name} {difference}")
    labels = {str(table): {*table.texts("label")} - {""} for table in tables}
    several = {name: some for name, some in labels.items() if len(some) > 1}
    for name in () if records.reading.outcome else without_common_class(several):
        records.plan.warn(
            f"{name} has no class in common with the other files. If its labels mean the same, "
            "set recode, as in recode=label:1=yes,label:0=no"
        )
