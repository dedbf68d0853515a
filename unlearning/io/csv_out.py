"""Writing CSV that a spreadsheet shows and does not run."""

import csv
import io
import re
from collections.abc import Iterable

_FORMULA = re.compile(r"[\t\r]|\s*([=@]|[+-](?![\d.]*$))")


def csv_text(lines: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO()).writerows(map(_as_text, line) for line in lines)
    return text.getvalue()


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
