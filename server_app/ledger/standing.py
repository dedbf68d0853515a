"""How a request stands: whether it is erased, and whether it is late.

`lookup.IS_DUE` and `lookup.IS_UNERASED` say the same in SQL.
"""

import time
from datetime import UTC, datetime

from server_app.ledger.tables import WRITTEN_OFF, Request
from unlearning.documents import OPEN, Status
from unlearning.settings import Settings

DAY = 86_400


def timestamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def received(request: Request) -> float:
    """When its deadline began to run."""
    return request.received_at or request.submitted_at


def deadline(request: Request, settings: Settings) -> float:
    return received(request) + settings.deadline_days * DAY


def batch_due(request: Request, settings: Settings) -> float:
    """The latest that a queued request waits for others to share its batch."""
    return min(request.submitted_at + settings.batch_seconds, received(request) + slack(settings))


def slack(settings: Settings) -> float:
    """Half the time that a request may take to be served, if it is to be purged by its deadline."""
    return (settings.deadline_days * DAY - 3600 * max(settings.undo_hours, 0)) / 2


def is_open(request: Request) -> bool:
    """Whether its deadline still runs: until every copy is purged."""
    unpurged = request.purged_at is None or bool(request.purge_pending)
    return request.status in OPEN or (request.status == Status.DONE and unpurged)


def is_erased(request: Request) -> bool:
    """Whether the result is exact, and no earlier model or cache with its data is left."""
    return (
        request.status == Status.DONE
        and request.result.guarantee == "exact"
        and not is_open(request)
        and request.exact_from is None
        and WRITTEN_OFF not in request.unpurged.values()
    )


def is_unerased(request: Request) -> bool:
    return request.status in (*OPEN, Status.DONE) and not is_erased(request)


def is_erasure_overdue(request: Request, deadline_days: float) -> bool:
    """A write-off ends the wait, since nothing more can be done."""
    exact = request.result.guarantee == "exact" and request.exact_from is None
    late = time.time() - received(request) > deadline_days * DAY
    return late and is_unerased(request) and (is_open(request) or not exact)
