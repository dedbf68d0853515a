"""What is wrong with a data set. A name may be a person's, so only the data's owner sees it."""

from collections.abc import Sequence
from dataclasses import dataclass

from unlearning.errors import InputError

HIDDEN = "`fedforget check` on that data names each."
_LISTED = 20


@dataclass(frozen=True)
class Problem:
    text: str
    name: str = ""  # of the file or sample

    def __str__(self) -> str:
        return f"{self.name}: {self.text}" if self.name else self.text


class BadData(InputError):
    def __init__(self, *problems: Problem) -> None:
        super().__init__(listed([str(problem) for problem in problems]))
        self.problems = problems


def listed(lines: Sequence[str]) -> str:
    more = [f"And {len(lines) - _LISTED:,} more."] if len(lines) > _LISTED else []
    return "\n".join([*lines[:_LISTED], *more])


def without_names(error: Exception) -> str:
    """The error's text as it may travel to the server and its logs."""
    if not isinstance(error, BadData) or not any(problem.name for problem in error.problems):
        return str(error)
    return f"{listed(list(dict.fromkeys(problem.text for problem in error.problems))[:5])} {HIDDEN}"
