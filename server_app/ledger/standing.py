"""How a request stands: whether it is erased, and whether it is late.

`standing_of` is the one derivation. Every write stores its result, and the queries read that.
"""

import time
from datetime import UTC, datetime
from enum import StrEnum

from sqlalchemy import event

from server_app.ledger.tables import WRITTEN_OFF, Request
from unlearning.documents import OPEN, Status
from unlearning.settings import Settings

DAY = 86_400


class Standing(StrEnum):
    UNSERVED = "unserved"  # the model may hold the data
    UNPURGED = "unpurged"  # the server or a site has yet to confirm its purge
    INEXACT = "inexact"  # it needs a retraining, the purge after one, or a check of the recipe
    WRITTEN_OFF = "written-off"  # a site that may hold something is no longer waited for
    ERASED = "erased"
    CLOSED = "closed"  # it was answered or withdrawn


WITH_COPIES = (Standing.UNSERVED, Standing.UNPURGED)
DUE = (*WITH_COPIES, Standing.INEXACT)  # not erased, but it can be
UNERASED = (*DUE, Standing.WRITTEN_OFF)


def standing_of(request: Request) -> Standing:
    """A site leaves `purge_pending` only by confirming the purge's id, or into `unpurged`."""
    status = request.status or Status.QUEUED  # a new row has no defaults yet
    if status in OPEN or (status == Status.FAILED and request.outstanding):
        return Standing.UNSERVED
    if status != Status.DONE:
        return Standing.CLOSED
    if request.purged_at is None or request.purge_pending:
        return Standing.UNPURGED
    if request.result.guarantee != "exact" or request.exact_from is not None:
        return Standing.INEXACT
    if WRITTEN_OFF in (request.unpurged or {}).values():
        return Standing.WRITTEN_OFF
    return Standing.ERASED if request.unfollowed is None else Standing.INEXACT


@event.listens_for(Request, "before_insert")
@event.listens_for(Request, "before_update")
def _store_standing(_mapper: object, _connection: object, request: Request) -> None:
    request.standing = standing_of(request)


def is_erased(request: Request) -> bool:
    """Whether the result is exact, and no earlier model or cache with its data is left."""
    return standing_of(request) == Standing.ERASED


def is_open(request: Request) -> bool:
    """Whether its deadline still runs: until every copy is purged."""
    return standing_of(request) in WITH_COPIES


def is_erasure_overdue(request: Request, deadline_days: float) -> bool:
    """A write-off ends the wait, since nothing more can be done."""
    is_late = time.time() - received(request) > deadline_days * DAY
    return is_late and standing_of(request) in DUE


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
