"""Purge: delete every model version, checkpoint and cache that forgotten data lives on in."""

import time

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from server_app.forgetting.assessment import fall_back_where_final
from server_app.jobs import finalising, following, retiring
from server_app.ledger import lookup
from server_app.ledger.documents import undo_until
from server_app.ledger.records import PurgeJob
from server_app.ledger.tables import Job, Request
from server_app.receipts.issuing import guarantee_fields
from server_app.server import Server
from server_app.sites import purge_confirmation
from strategies.messaging import gathering
from unlearning.protocol.documents import Status
from unlearning.protocol.targets import ROWS

_STAYS = "The request, with pseudonyms for its ids, its counts of rows, and digests of the models."
_MARKS_STAY = "Keyed hashes of its rows, by which their sites keep them out under any other name."
_KEYS_STAY = "A hash of each deleted row or near match that it took."
_SCORES_STAY = "Scores and ROC curves that were computed over at least {} of its rows."


def run(server: Server, job: Job) -> None:
    if server.is_retired:
        retiring.begin(server, job)
    elif not job.read(PurgeJob).begun:
        _begin(server, job)
    following.follow_or_postpone(server, job)
    server.model.remove_unused_parts()
    server.state.remove_partial_files()
    purge_confirmation.purge_clients(server)
    purge_confirmation.scrub_superlink(server)
    gathering.once(server.models.ledger.scrub)
    with server.ledger.write() as session:
        earlier = purge_confirmation.unconfirmed(session)
        gone = lookup.departed_clients(session)
        done = purge_confirmation.confirmed(server, session)
        purge_confirmation.record_changes(server, session, earlier, job.requester)
        begun = select(Request).filter_by(status=Status.DONE, purged_at=None)
        purged = sorted(
            session.scalars(begun.where(Request.purge.is_not(None))), key=lambda one: one.number
        )
        for request in purged:
            request.purged_at = time.time()
            confirmed_by = purge_confirmation.apply_confirmations(session, request, done, gone)
            server.receipts.add(
                session,
                request,
                "purged",
                by=job.requester,
                confirmed_by=confirmed_by,
                stays=_stays(server, request),
                **purge_confirmation.purge_fields(session, request),
                **guarantee_fields(request.result.guarantee, request.result.retired),
            )
        fall_back_where_final(server, session)
        lookup.update_job(session, job, Status.DONE, purged=[request.id for request in purged])


def is_due(server: Server, session: Session) -> bool:
    """Whether the time for undoing has run out on a request, or a purge was left unfinished.

    Or whether a retraining has left models behind that hold the data of a purged request.
    """
    if server.is_retired and retiring.is_due(session):
        return True
    query = select(Request).filter_by(status=Status.DONE, purged_at=None).order_by(Request.done_at)
    oldest = session.scalar(query.limit(1))
    if oldest is not None and (oldest.purge is not None or _expired(server, oldest)):
        return True
    earliest = select(func.min(Request.exact_from))
    earliest = earliest.where(Request.exact_from > 0, Request.purge.is_not(None))
    retrained = session.scalar(earliest)
    if retrained is None:
        return False
    return not any(v.requests for v in lookup.versions(session) if v.number <= retrained)


def _expired(server: Server, request: Request) -> bool:
    until = undo_until(request, server.settings)
    return until is not None and until <= time.time()


def _begin(server: Server, job: Job) -> None:
    with server.ledger.read() as session:
        undoable = lookup.undoable(session)
    asked = job.read(PurgeJob)
    due = {
        request.id
        for request in undoable
        if asked.all or request.id == asked.through or _expired(server, request)
    }
    finalising.finalise(server, due, job)


def _stays(server: Server, request: Request) -> list[str]:
    """All that the parties keep of the request's data."""
    stays = [_STAYS]
    if request.taken.marks:
        stays.append(_MARKS_STAY)
    if request.taken.row_keys or request.taken.kind == ROWS:
        stays.append(_KEYS_STAY)
    if finalising.keeps_scores(server, request):
        stays.append(_SCORES_STAY.format(server.settings.min_count))
    return stays
