"""A request's way through its statuses, short of being done."""

import time
from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from server_app.ledger.standing import deadline
from server_app.ledger.tables import Request
from unlearning.errors import FedforgetError, Unavailable
from unlearning.protocol.documents import Status
from unlearning.protocol.targets import DELETED, Target
from unlearning.settings import Settings

RETRY_SECONDS = 30
DELETED_ROWS = "deleted-rows"  # the requester of the requests that this setting makes


def is_due(moment: float, longest_wait: float) -> bool:
    """A moment that lies further ahead than that was set while the clock was wrong."""
    return not 0 < moment - time.time() <= longest_wait


def new_request(
    target: Target,
    shown: str,
    method: str,
    requester: str,
    settings: Settings,
    received_at: float | None = None,
) -> Request:
    now = time.time()
    lone_client = target.values[0] if target.kind == "client" and len(target.values) == 1 else None
    request = Request(
        target=target.to_json(),
        shown=shown,
        client=target.at or lone_client,
        method=method,
        requester=requester,
        submitted_at=now,
        received_at=received_at,
        due_at=deadline(received_at or now, settings.deadline_days),
    )
    request.is_for_all = target.concerns_all_models
    return request


def set_status(request: Request, status: Status, error: str | None = None) -> None:
    request.status = status
    request.error = error
    request.waiting_for = []
    request.outstanding = False


def wait_or_fail(request: Request, error: FedforgetError, settings: Settings) -> None:
    """Let it wait, for as long as that takes, if waiting can help.

    Otherwise it needs a person's decision. It has failed, and its deadline runs on.
    """
    request.alone = False
    if isinstance(error, Unavailable) and settings.serve:
        set_status(request, Status.WAITING, str(error))
        request.waiting_for = error.clients
        request.retry_at = time.time() + RETRY_SECONDS
        return
    set_status(request, Status.FAILED, str(error))
    # Deleted rows are nobody's request, and their site goes on reporting them.
    request.outstanding = not (request.shown.startswith(f"{DELETED}:") or request.is_lookup)


def hand_over(failed: Request, successor: str) -> None:
    """Another request asks for the same, so this one no longer counts."""
    failed.outstanding = False
    failed.result = failed.result.but(repeated_as=successor)


def settle_failed(session: Session, ended: Iterable[Request]) -> None:
    """Hand the failed requests over to those of the ended ones that have covered them."""
    query = select(Request).filter_by(status=Status.FAILED, outstanding=True)
    if not (failed := session.scalars(query.options(undefer(Request.target))).all()):
        return
    taken = [(request.id, request.taken) for request in ended]
    for request in failed:
        asked = Target.from_json(request.target)
        if successor := next((name for name, one in taken if one.covers(asked)), None):
            hand_over(request, successor)
