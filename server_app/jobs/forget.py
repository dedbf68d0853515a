"""Forgetting: publish the new model first, then measure it."""

import time
from dataclasses import replace

from sqlalchemy.orm import Session

from server_app.forgetting.absence import NothingHeld
from server_app.forgetting.assessment import assess, fall_back, record
from server_app.forgetting.batch import Outcome, apply_batch
from server_app.forgetting.claims import untested
from server_app.forgetting.upgrades import upgrade
from server_app.ledger import lookup
from server_app.ledger.records import ForgetJob, TrainJob
from server_app.ledger.requests import DELETED_ROWS, set_status, settle_failed, wait_or_fail
from server_app.ledger.tables import Job, Request, Version
from server_app.server import Server
from strategies.queries.data_checks import NothingDeleted
from strategies.queries.preconditions import NoMatch
from unlearning.errors import FedforgetError, Unavailable
from unlearning.privacy.masks import FEWEST_MEMBERS
from unlearning.protocol.documents import Status
from unlearning.protocol.targets import Target

_CATCHING_UP = (
    "It has matched nothing so far. It is answered once the restored server has caught up."
)


def run(server: Server, job: Job) -> None:
    if job.read(ForgetJob).published or _publish(server, job):
        _assess(server, job)


def retry_or_fail_batch(server: Server, session: Session, job: Job, error: FedforgetError) -> None:
    """After a failure, try each request singly, so that one cannot hold up the others."""
    batch = lookup.requests(session, job.arguments["requests"])
    unserved = [request for request in batch if request.status == Status.RUNNING]
    for request in unserved:
        if len(unserved) > 1 and not isinstance(error, Unavailable):
            set_status(request, Status.QUEUED)
            request.alone = True
        else:
            wait_or_fail(request, error, server.settings)
    for request in batch:
        if request.status == Status.DONE and request.result.audit.pending:
            audit = untested(request.result, f"Measuring failed: {error}")
            request.result = request.result.but(audit=audit)
            fall_back(server, session, request)


def record_outcome(
    server: Server, session: Session, outcome: Outcome, why: str, event: str, **flags: bool
) -> None:
    """`why` and `flags` make the audit that its requests have for now."""
    session.add(outcome.version)
    session.flush()
    for request in lookup.requests(session, list(outcome.results)):
        set_status(request, Status.DONE)
        request.matched = outcome.matched[request.id].to_json()
        result = outcome.results[request.id]
        request.result = result.but(audit=untested(result, why).but(**flags))
        request.exact_from = None
        request.evidence = {"curve": outcome.curve}
        request.done_at = request.done_at or time.time()
        server.receipts.add_forgotten(session, request, event)


def method_of(batch: list[Request]) -> str:
    """A retraining serves the other exact methods' requests that wait with it."""
    methods = {request.method for request in batch}
    return methods.pop() if len(methods) == 1 else "retrain"


def _publish(server: Server, job: Job) -> bool:
    with server.ledger.read() as session:
        batch = lookup.requests(session, job.read(ForgetJob).requests)
        targets = {request.id: Target.from_json(request.target) for request in batch}
        (before,) = lookup.last_versions(session, 1)
        # A restored model holds data that the clients leave out, so no part of it can be kept.
        restored = lookup.is_catching_up(session)
    method = "retrain" if restored else method_of(batch)
    outcome = apply_batch(
        server, method, targets, before, server.model.context(), always_work=restored
    )
    with server.ledger.write() as session:
        for request in lookup.requests(session, list(outcome.errors)):
            error = outcome.errors[request.id]
            if request.method != method and not restored:  # its own may need fewer clients
                set_status(request, Status.QUEUED)
            else:
                _record_error(server, session, request, error, before, restored)
        if outcome.version is None:
            lookup.update_job(session, job, Status.FAILED)
            return False
        measuring = "The model is still being measured."
        record_outcome(server, session, outcome, measuring, "forgotten", pending=True)
        if outcome.afresh:
            weak = lookup.inexact(session)
            by = batch[0].requester
            served_by = next(iter(outcome.results.values())).served_by or method
            upgrade(server, session, weak, outcome.version, by, served_by)
        settle_failed(session, lookup.requests(session, list(outcome.results)))
        _replace_departed(server, session, outcome, batch[0].requester)
        if rebuilt := {client: record.model_dump() for client, record in outcome.rebuilt.items()}:
            lookup.model(session).manifests = lookup.model(session).manifests | rebuilt
        server.model.drop_checkpoints(session)
        lookup.update_job(session, job, Status.RUNNING, published=True)
    server.events.emit("published", requests=list(outcome.results), model=outcome.version.digest)
    return True


def _record_error(
    server: Server,
    session: Session,
    request: Request,
    error: FedforgetError,
    current: Version,
    restored: bool,
) -> None:
    if isinstance(error, NothingDeleted) and request.requester == DELETED_ROWS:
        set_status(request, Status.CANCELLED, str(error))
    elif isinstance(error, NothingHeld) and restored:
        wait_or_fail(request, Unavailable(_CATCHING_UP), server.settings)
    elif isinstance(error, NothingHeld):
        set_status(request, Status.NOTHING_HELD, str(error))
        request.result = request.result.but(unconfirmed=error.unconfirmed)
        server.receipts.add_nothing_held(session, request, error.clients, current.digest)
        settle_failed(session, [request])
    else:
        wait_or_fail(request, error, server.settings)
        if isinstance(error, NoMatch):
            request.result = request.result.but(**error.misses)
            request.outstanding = request.taken.has_ids  # no row has such a class


def _replace_departed(server: Server, session: Session, outcome: Outcome, by: str) -> None:
    """Where a departure leaves too few sites for any total, train with those that wait to join."""
    context = replace(server.model.context(), targets=list(outcome.matched.values()))
    trainer = server.model.strategy(server.settings.method, context)
    able = {*trainer.clients} & server.clients.available - server.federation.unlisted().keys()
    if context.leaving and trainer.is_too_small and len(able) >= FEWEST_MEMBERS:
        job = lookup.add_job(session, by, TrainJob(rounds=len(context.history)))
        job.after_request = 0  # no request comes between


def _assess(server: Server, job: Job) -> None:
    with server.ledger.read() as session:
        before, after = lookup.last_versions(session, 2)
    found = assess(server, after.requests, before, after, server.settings.compares)
    compact = server.model.compacted(before, after)
    with server.ledger.write() as session:
        record(server, session, after.requests, found)
        session.get_one(Version, before.number).model = compact
        session.get_one(Version, after.number).score = found[0].metrics["unlearned"]["ta"]
        server.model.drop_checkpoints(session)
        lookup.update_job(session, job, Status.DONE)
