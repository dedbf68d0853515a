"""The words that the ledger, the server's documents and the command line have in common."""

from enum import StrEnum
from typing import Any, Literal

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


OPEN = (Status.QUEUED, Status.WAITING, Status.RUNNING)
