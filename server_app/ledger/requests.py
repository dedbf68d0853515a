"""A request's way through its statuses, short of being done."""

import time

from server_app.ledger.tables import Request
from unlearning.documents import Status
from unlearning.errors import FedforgetError, Unavailable
from unlearning.settings import Settings
from unlearning.targets import Target

RETRY_SECONDS = 30
DELETED_ROWS = "deleted-rows"  # the requester of the requests that this setting makes


def is_due(moment: float, longest_wait: float) -> bool:
    """A moment that lies further ahead than that was set while the clock was wrong."""
    return not 0 < moment - time.time() <= longest_wait


def new_request(
    target: Target, shown: str, method: str, requester: str, key: str | None = None
) -> Request:
    lone_client = target.values[0] if target.kind == "client" and len(target.values) == 1 else None
    return Request(
        target=target.to_json(),
        shown=shown,
        client=target.at or lone_client,
        method=method,
        requester=requester,
        key=key,
    )


def set_status(request: Request, status: Status, error: str | None = None) -> None:
    request.status, request.error, request.waiting_for = status, error, []


def wait_or_fail(request: Request, error: FedforgetError, settings: Settings) -> None:
    """Let it wait if waiting can help and its time is not up. Otherwise it has failed."""
    now = time.time()
    request.alone = False
    if not isinstance(error, Unavailable):
        set_status(request, Status.FAILED, str(error))
        return
    request.waiting_since = min(request.waiting_since or now, now)
    if not settings.serve:
        set_status(request, Status.FAILED, str(error))
    elif now - request.waiting_since >= 3600 * settings.wait_hours:
        waited = f"It waited for {settings.wait_hours:g} hours (wait-hours); submit it again."
        set_status(request, Status.FAILED, f"{waited} {error}")
    else:
        set_status(request, Status.WAITING, str(error))
        request.waiting_for, request.retry_at = error.clients, now + RETRY_SECONDS
