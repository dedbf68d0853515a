"""How a request stands: whether it is erased, and whether it is late.

`standing_of` is the one derivation. Every write stores its result, and the queries read that.
"""

import calendar
import time
from datetime import UTC, datetime
from enum import StrEnum

from sqlalchemy import event

from server_app.ledger.tables import WRITTEN_OFF, Request
from unlearning.protocol.documents import OPEN, Status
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
    """It is erased once it is served and purged, and none of the later objections holds."""
    status = request.status or Status.QUEUED  # a new row has no defaults yet
    if request.is_lookup:
        return Standing.CLOSED
    if status in OPEN or (status == Status.FAILED and request.outstanding):
        return Standing.UNSERVED
    if status != Status.DONE:
        return Standing.CLOSED
    if request.purged_at is None or request.purge_pending:
        return Standing.UNPURGED
    is_exact = request.result.guarantee == "exact"
    keeps_inexact_versions = request.exact_from is not None
    if not is_exact or keeps_inexact_versions:
        return Standing.INEXACT
    # The other sites in `unpurged` have left. Their caches count under the requests for them.
    if WRITTEN_OFF in (request.unpurged or {}).values():
        return Standing.WRITTEN_OFF
    recipe_may_hold_its_rows = request.unfollowed is not None
    if recipe_may_hold_its_rows:
        return Standing.INEXACT
    return Standing.ERASED


@event.listens_for(Request, "before_insert")
@event.listens_for(Request, "before_update")
def _store_standing(_mapper: object, _connection: object, request: Request) -> None:
    request.standing = standing_of(request)


def is_erased(request: Request) -> bool:
    """Whether the result is exact, and the federation keeps no earlier model or cache of it.

    A site that has left the federation may keep either. The request then names it in `unpurged`.
    """
    return standing_of(request) == Standing.ERASED


def deadline_runs(request: Request) -> bool:
    """It runs until every copy is purged."""
    return standing_of(request) in WITH_COPIES


def is_late(request: Request) -> bool:
    return time.time() > request.due_at


def is_erasure_overdue(request: Request) -> bool:
    """A write-off ends the wait, since nothing more can be done."""
    return is_late(request) and standing_of(request) in DUE


def timestamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def received(request: Request) -> float:
    """When its deadline began to run."""
    return request.received_at or request.submitted_at


def deadline(moment: float, days: float | None) -> float:
    """For a request that was received at this moment. Whole days run to the end of the last one.

    Without `days` it is the same date of the next month, or that month's last, as in the GDPR.
    """
    if days is not None and not float(days).is_integer():
        return moment + days * DAY
    day = datetime.fromtimestamp(moment, UTC).replace(hour=23, minute=59, second=59, microsecond=0)
    if days is not None:
        return day.timestamp() + days * DAY
    year = day.year + day.month // 12
    month = day.month % 12 + 1
    return day.replace(year, month, min(day.day, calendar.monthrange(year, month)[1])).timestamp()


def days_allowed(request: Request) -> int | float:
    start = received(request)
    is_whole = request.due_at % DAY == DAY - 1
    days = request.due_at // DAY - start // DAY if is_whole else (request.due_at - start) / DAY
    return int(days) if (days := round(days, 6)).is_integer() else days


def batch_due(request: Request, settings: Settings) -> float:
    """The latest that a queued request waits for others to share its batch.

    It leaves half the time that the request may take, if it is to be purged by its deadline.
    """
    halfway = (received(request) + request.due_at - undo_seconds(settings)) / 2
    return min(request.submitted_at + settings.batch_seconds, halfway)


def undo_seconds(settings: Settings) -> float:
    return 3600 * max(settings.undo_hours, 0)
