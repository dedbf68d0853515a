"""What is wrong with a data set. A name may be a person's, so only the data's owner sees it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unlearning.errors import InputError

HIDDEN = "`fedforget check` on that data names each."
_LISTED = 20


@dataclass(frozen=True)
class Problem:
    text: str
    name: str = ""  # of the file or sample
    detail: str = ""  # a sentence that quotes the file

    def __str__(self) -> str:
        said = f"{self.text} {self.detail}".rstrip()
        return f"{self.name}: {said}" if self.name else said


class BadData(InputError):
    def __init__(self, *problems: Problem) -> None:
        super().__init__(listed([str(problem) for problem in problems]))
        self.problems = problems


def listed(lines: Sequence[str]) -> str:
    more = [f"And {len(lines) - _LISTED:,} more."] if len(lines) > _LISTED else []
    return "\n".join([*lines[:_LISTED], *more])


def with_count(text: str, count: int, unit: str = "") -> str:
    """`text` speaks of the first of `count`."""
    more = f"{count - 1:,} more {unit}".rstrip()
    return f"{text} The same holds for {more}." if count > 1 else text


def without_names(error: Exception, data: str = "") -> str:
    """The error's text as it may travel to the server, without the names of the files in `data`."""
    text = whole = str(error)
    if isinstance(error, BadData) and any(one.name or one.detail for one in error.problems):
        text = listed(list(dict.fromkeys(problem.text for problem in error.problems))[:5])
    if data and Path(data).is_dir():
        inner = rf"{re.escape(str(Path(data)))}/(.*?\.[A-Za-z]\w{{1,6}}\b|\S+)"
        text = re.sub(inner, lambda _: f"a file in {data}", text)
    return text if text == whole else f"{text} {HIDDEN}"
