"""Undo: return to the stored version before a request, and redo what came after it."""

import time
from contextlib import suppress
from dataclasses import replace

from sqlalchemy.orm import Session

from server_app.jobs.redoing import Redoing
from server_app.ledger import lookup
from server_app.ledger.cases.holding import holding_of
from server_app.ledger.documents import undo_until
from server_app.ledger.models import lifetime
from server_app.ledger.records import UndoJob
from server_app.ledger.requests import set_status
from server_app.ledger.standing import timestamp
from server_app.ledger.tables import Job, Request, Version
from server_app.server import Server
from strategies.messaging.context import JobContext
from strategies.queries.locating import locate
from unlearning.errors import FedforgetError, InputError, WorkError, listing
from unlearning.protocol.documents import Status
from unlearning.protocol.targets import MODEL, Target
from unlearning.settings import Settings


def require_undoable(request: Request, settings: Settings) -> None:
    """Raises with the reason, unless the request can be undone."""
    if request.status == Status.NOTHING_HELD:  # that lets the id into training again
        return
    if settings.epsilon and request.status == Status.DONE:
        raise InputError(
            f"Request {request.id} cannot be undone. Its rows have entered and left the sums, and "
            "a further release of them would be beyond the budget of epsilon."
        )
    if request.status != Status.DONE:
        fix = " Cancel it instead." if request.status in (Status.QUEUED, Status.WAITING) else ""
        raise InputError(f"Request {request.id} is {request.status}, so it cannot be undone.{fix}")
    if request.purge is not None:
        raise InputError(
            f"Request {request.id} has been purged: the earlier model no longer exists."
        )


def require_undoable_now(request: Request, settings: Settings) -> None:
    """When an undo is asked for. Once it is queued, the purge waits for it."""
    require_not_retiring(request)
    require_undoable(request, settings)
    until = undo_until(request, settings)
    if until is not None and until <= time.time():
        raise InputError(
            f"Request {request.id} could be undone until {timestamp(until)} (undo-hours), and is "
            "about to be purged."
        )


def require_not_retiring(request: Request) -> None:
    if request.target["kind"] == MODEL:
        raise InputError("A model that is retired cannot come back. Add a new one.")


def run(server: Server, job: Job) -> None:
    with server.ledger.read() as session:
        request = lookup.request(session, job.read(UndoJob).request)
        require_undoable(request, server.settings)
    if request.status == Status.NOTHING_HELD:
        _withdraw_answer(server, job)
    else:
        _bring_rows_back(server, job, request.id)


def _bring_rows_back(server: Server, job: Job, undone: str) -> None:
    with server.ledger.read() as session:
        versions = lookup.versions(session)
        place = next(n for n, version in enumerate(versions) if undone in version.requests)
        from_the_one_before = versions[place - 1 :]
        redoing = Redoing(server, job, session, from_the_one_before, undone)
    current = versions[-1]
    try:
        start = redoing.expanded_start()
        redoing.redo(start)
    except FedforgetError as error:
        raise WorkError(
            f"Request {undone} was not undone and nothing was changed, because what came after "
            f"it cannot be done again: {error}"
        ) from None
    target = redoing.served[undone].target
    warning = _warning_of_deleted_rows(server, redoing.context_at(current), target)

    with server.ledger.write() as session:
        session.get_one(Version, start.number).model = start.model
        request = lookup.request(session, undone)
        set_status(request, Status.UNDONE)
        request.done_at = None
        request.exact_from = None
        redoing.record(session)
        redone = lookup.versions(session)[-1]
        digests = {"model_before": current.digest, "model_after": redone.digest}
        server.receipts.add(session, request, "undone", by=job.requester, **digests)
        server.model.drop_checkpoints(session)
        warnings = [warning, _warning_of_other_request(session, request)]
        warnings.append(_warning_of_later_models(session, request))
        outcome = {"warning": " ".join(filter(None, warnings))} if any(warnings) else {}
        lookup.update_job(session, job, Status.DONE, **outcome)


def _withdraw_answer(server: Server, job: Job) -> None:
    """Take back the answer that nothing was held. No model changes."""
    with server.ledger.write() as session:
        request = lookup.request(session, job.read(UndoJob).request)
        set_status(request, Status.UNDONE)
        server.receipts.add(session, request, "undone", by=job.requester)
        lookup.update_job(session, job, Status.DONE)


def _warning_of_other_request(session: Session, undone: Request) -> str | None:
    holding = holding_of(session, lookup.case(session, undone.id))
    own = next((one for one in holding.models if one.model == undone.model_name), holding)
    if own.standing or not own.removals:
        return None
    other = own.removals[0].request.id
    return f"The person stays out of the model all the same, because of request {other}."


def _warning_of_later_models(session: Session, undone: Request) -> str | None:
    later = lifetime.added_since(session, undone)
    return (
        f"These models were added since, and stay without it: {listing(later)}." if later else None
    )


def _warning_of_deleted_rows(server: Server, context: JobContext, target: Target) -> str | None:
    """A warning if a site has deleted some of the rows that are back in the model."""
    clients = [c for c in server.clients.known - context.gone if target.reaches(c)]
    with suppress(FedforgetError):  # the regular check of the data finds them too
        asking = replace(context, targets=[target])
        (found,) = locate(server.federation, asking, {}, clients).found
        if gone := found.samples - found.on_disk:
            return (
                f"The model holds {gone} rows again that client {listing(found.holders)} has since "
                "deleted or edited. Exact forgetting needs them, so restore or forget them."
            )
    return None
