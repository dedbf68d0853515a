"""The words that the ledger, the server's documents and the command line have in common."""

from enum import StrEnum
from typing import Any, Literal, NamedTuple

Json = dict[str, Any]
Guarantee = Literal["exact", "approximate", "reversible"]


class Status(StrEnum):
    """Of a request. A job is only ever queued, running, done or failed."""

    QUEUED = "queued"
    WAITING = "waiting"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"
    UNDONE = "undone"


PAGE, MAX_PAGE = 100, 1000  # requests
FILTERS = (*map(str, Status), "open", "not-erased", "overdue", "nothing-held", "fault")
OPEN = (Status.QUEUED, Status.WAITING, Status.RUNNING)
MAX_SHEET_ROWS, MAX_SHEET_BYTES = 10_000, 4 * 2**20
PERPLEXITY = "perplexity"  # the one score that is no percentage, and is better when lower


def shown_score(value: float | None, score: str | None) -> str:
    return "-" if value is None else f"{value:.1f}{'%' * (score != PERPLEXITY)}"


class SheetRow(NamedTuple):
    """One person in a sheet of requests."""

    number: int
    subject: str
    at: str = ""
    reference: str = ""
    received: str = ""
    problem: str = ""  # why it cannot be read
