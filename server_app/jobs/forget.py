"""Forgetting: publish the new model first, then measure it."""

import time

from sqlalchemy.orm import Session

from server_app.assessment import assess, fall_back, inconclusive, record
from server_app.batch import Outcome, apply_batch
from server_app.ledger import lookup
from server_app.ledger.tables import Job, Json
from server_app.requests import set_back, set_status
from server_app.server import Server
from unlearning.errors import FedforgetError, Unavailable
from unlearning.targets import Target


def run(server: Server, job: Job) -> None:
    if not job.arguments.get("published") and not _publish(server, job):
        return
    _assess(server, job)


def set_back_batch(server: Server, session: Session, job: Job, error: FedforgetError) -> None:
    """After a failure, try each request singly, so that one cannot hold up the others."""
    batch = lookup.requests(session, job.arguments["requests"])
    unserved = [request for request in batch if request.status == "running"]
    for request in unserved:
        tried_singly = isinstance(error, Unavailable) and request.waiting_since is not None
        if len(unserved) > 1 and not tried_singly:
            set_status(request, "queued")
            request.alone = True
        else:
            set_back(request, error, server.settings)
    for request in batch:
        if request.status == "done" and request.result["audit"].get("pending"):
            request.result = request.result | {"audit": inconclusive(f"Measuring failed: {error}")}
            fall_back(server, session, request)


def record_outcome(
    server: Server, session: Session, outcome: Outcome, audit: Json, event: str
) -> None:
    session.add(outcome.version)
    session.flush()
    for request in lookup.requests(session, list(outcome.results)):
        set_status(request, "done")
        request.matched = outcome.matched[request.id].to_json()
        request.result = outcome.results[request.id] | {"audit": audit}
        request.evidence = {"curve": outcome.curve}
        request.done_at = request.done_at or time.time()
        server.receipts.add_forgotten(session, request, event)


def _publish(server: Server, job: Job) -> bool:
    with server.ledger.read() as session:
        batch = lookup.requests(session, job.arguments["requests"])
        targets = {request.id: Target.from_json(request.target) for request in batch}
        before = lookup.versions(session)[-1]
    outcome = apply_batch(server, batch[0].method, targets, before, server.work())
    with server.ledger.write() as session:
        for request in lookup.requests(session, list(outcome.obstacles)):
            set_back(request, outcome.obstacles[request.id], server.settings)
        stored = session.get_one(Job, job.number)
        if outcome.version is None:
            stored.status = "failed"
            return False
        audit = inconclusive("The model is still being measured.") | {"pending": True}
        record_outcome(server, session, outcome, audit, "forgotten")
        server.drop_checkpoints(session)
        stored.arguments = stored.arguments | {"published": True}
    server.events.emit("published", requests=list(outcome.results), model=outcome.version.digest)
    return True


def _assess(server: Server, job: Job) -> None:
    with server.ledger.read() as session:
        *_, before, after = lookup.versions(session)
    found = assess(server, after.requests, before, after, server.settings.compares)
    with server.ledger.write() as session:
        record(server, session, after.requests, found)
        server.drop_checkpoints(session)
        session.get_one(Job, job.number).status = "done"
