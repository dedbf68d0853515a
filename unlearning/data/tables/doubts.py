"""What is surprising in a table's feature."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from unlearning.data.tables.cells import CODED, GAP, has_short_years, is_boolean
from unlearning.errors import listing
from unlearning.io.table import Cell, text_of

_FEWEST_TO_JUDGE = 20  # rows, or distinct values
_WITH_UNIT = re.compile(r"\W{0,2}\d[\d.,]*\D{0,8}")
_NINES = re.compile(r"-9+|-?9{3,}")
_AS_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_SAMPLED = 1000  # cells of a column


def doubt_about(values: NDArray[np.float32], cells: Sequence[Cell]) -> tuple[str, str] | None:
    """What is surprising in a feature, and some of its cells."""
    words = values > GAP
    present = values[values != GAP]
    distinct = np.unique(present)
    examples = [text_of(cells[row]) for row in np.flatnonzero(words)[:_SAMPLED].tolist()]
    shown = listing(dict.fromkeys(examples), 3)
    if not len(present):
        return "is empty.", ""
    others = np.flatnonzero(~words & (values != GAP))[:_SAMPLED].tolist()
    if words.any() and not all(is_boolean(cells[row]) for row in others):
        count = f"{int(words.sum()):,} cells that are no number or date"
        return f"has {count}. They are taken as words; correct them if they are not.", shown
    if mark := _mark_for_gaps(distinct[abs(distinct) < CODED]):
        return f"has {mark}, which looks like a mark for a gap. If it is one, set gaps={mark}", ""
    if others and all(_AS_DATE.fullmatch(text_of(cells[row])) for row in others):
        return "looks like dates, but is taken as numbers. Save them as in 2024-01-31.", ""
    if len(distinct) >= _FEWEST_TO_JUDGE:
        if sum(bool(_WITH_UNIT.fullmatch(cell)) for cell in examples) > len(examples) / 2:
            return "looks like numbers with a unit, but is taken as words. Remove the unit.", shown
        unique = len(distinct) > len(present) / 2 if words.any() else len(distinct) == len(present)
        whole = bool((distinct % 1 == 0).all()) and distinct[0] > -CODED
        span = float(distinct[-1]) - float(distinct[0])
        if unique and (words.any() or (whole and (span < 2 * len(distinct) or distinct[0] >= 1e5))):
            fix = "Name it in ignore-columns, or as the id-column, subject-column or text-column."
            return f"looks like an id, a row index or free text, but is a feature. {fix}", ""
    if distinct[0] <= -CODED and has_short_years(cells[:_SAMPLED]):
        return "has years of two digits, which are taken as 1969 to 2068. Save them with four.", ""
    return None


def _mark_for_gaps(numbers: NDArray[np.float32]) -> str | None:
    """Nines that lie much further from the other numbers than those do from each other."""
    for end, others in ((0, numbers[1:]), (-1, numbers[:-1])) if len(numbers) > 2 else ():
        mark = f"{numbers[end]:g}"
        if _NINES.fullmatch(mark) and abs(others - numbers[end]).min() > 2 * np.ptp(others):
            return mark
    return None
