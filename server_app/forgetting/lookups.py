"""Answering a request for access: what one model has learnt from a person. It changes nothing."""

import time
from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import undefer

from server_app.ledger import lookup
from server_app.ledger.records import LookupJob, Result
from server_app.ledger.requests import set_status, wait_or_fail
from server_app.ledger.standing import Standing
from server_app.ledger.tables import Job, Request
from server_app.server import Server
from strategies.queries.locating import locate
from unlearning.errors import FedforgetError
from unlearning.local.locating import Match
from unlearning.protocol.documents import Json, Status
from unlearning.protocol.targets import MODEL, Target, natural_order


def run(server: Server, job: Job) -> None:
    """One at a time, since a row counts only for the first target that names it."""
    with server.ledger.read() as session:
        batch = lookup.requests(session, job.read(LookupJob).requests)
    for asked in (one for one in batch if one.status == Status.RUNNING):
        try:
            found: Result | FedforgetError = _found(server, Target.from_json(asked.target))
        except FedforgetError as error:
            found = error
        with server.ledger.write() as session:
            request = lookup.request(session, asked.id)
            if isinstance(found, FedforgetError):
                wait_or_fail(request, found, server.settings)
                continue
            set_status(request, Status.ANSWERED)
            request.result = found
            request.done_at = time.time()
            version = lookup.current_version(session)
            server.receipts.add_answer(session, request, version.digest if version else None)
    with server.ledger.write() as session:
        lookup.update_job(session, job, Status.DONE)


def _found(server: Server, target: Target) -> Result:
    if server.is_retired:
        return Result(retired=True, earlier=_remains(server, target, True))
    version = server.model.current()
    assert version is not None  # the first training comes first
    context = replace(server.model.context(), targets=[target])
    asked = [c for c in natural_order(server.clients.known - context.gone) if target.reaches(c)]
    (found,) = locate(server.federation, context, version.rows, asked).found
    if needed := found.silent & context.last_rounds.keys():
        raise server.federation.waiting_for(needed)
    return Result(
        samples=found.samples,
        untrained=found.untrained,
        holders=found.holders,
        reconciled=[client for client in asked if client not in found.silent],
        earlier=_remains(server, target, bool(found.matches.max() != Match.NOTHING)),
    ).but(**found.misses)


def _remains(server: Server, target: Target, is_known: bool) -> Json | None:
    """What the model may still have of their rows that requests have taken, if anything.

    A site that `is_known` to have no such row can be wrong only about those that it has purged.
    """
    query = select(Request).where(lookup.IS_UNERASED).options(undefer(Request.matched))
    with server.ledger.read() as session:
        found = session.scalars(query.options(undefer(Request.target))).all()
    clients = server.clients.known
    taking = [
        one
        for one in found
        if (one.standing != Standing.UNSERVED or one.taken.kind == MODEL)
        and (is_known or one.purge is not None or one.taken.kind == "client")
        and one.taken.may_overlap(target, clients, server.settings.task)
        and (one.result.samples or one.result.uncounted or one.result.guarantee != "exact")
    ]
    inexact = [one for one in taking if one.result.guarantee not in ("exact", None)]
    if not (worst := inexact or taking):
        return None
    people = {name for one in worst for name in (*one.taken.values, *one.taken.spellings)}
    is_sure = target.values[0] in people and any(one.result.samples for one in worst)
    return {"in": "model" if inexact else "copies", "surely": is_sure}
