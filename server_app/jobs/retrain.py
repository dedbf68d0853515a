"""One exact retraining, which upgrades every approximate request and any that a restore lost."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from server_app.forgetting.assessment import FALLBACK, assess, record
from server_app.forgetting.claims import untested
from server_app.forgetting.upgrades import RETRAINED, upgrade
from server_app.jobs.scoring import trained_version
from server_app.ledger import lookup
from server_app.ledger.privacy import of_version, seen_by_server
from server_app.ledger.records import PurgeJob, Result, RetrainJob
from server_app.ledger.requests import set_status, settle_failed
from server_app.ledger.tables import Job, Request, Version
from server_app.receipts.chain import hash_of
from server_app.server import Server
from server_app.sites.recovery import OF_A_RESULT
from strategies.messaging.context import JobContext
from unlearning.errors import FedforgetError
from unlearning.protocol.documents import Json, Status
from unlearning.protocol.targets import Target


def run(server: Server, job: Job) -> None:
    if (upgraded := job.read(RetrainJob).upgraded) is None:
        upgraded = _publish(server, job)
    with server.ledger.read() as session:
        ids = [one.id for one in lookup.requests(session, upgraded) if one.purge is None]
        before = lookup.version_before(session, ids)
        after = lookup.current_version(session)
    found = None
    with suppress(FedforgetError):  # the result stands, and says that it has not been audited
        found = before and after and assess(server, ids, before, after, server.settings.compares)
    with server.ledger.write() as session:
        if found:
            record(server, session, ids, found)
        end_fallbacks(session, None)
        server.model.drop_checkpoints(session)
        lookup.update_job(session, job, Status.DONE, upgraded=upgraded)


def note_wait(session: Session, clients: Sequence[str]) -> None:
    """The sites that hold up a retraining hold up every inexact request."""
    for request in lookup.inexact(session):
        if request.waiting_for != list(clients):
            request.waiting_for = list(clients)


def end_fallbacks(session: Session, error: str | None) -> None:
    """End the wait of the requests whose fallback this was."""
    note_wait(session, [])
    for request in lookup.requests_with(session, Status.DONE):
        done = request.result.guarantee == "exact"
        if request.result.fallback == "pending" and (done or error):
            request.result = request.result.but(fallback="done" if done else "failed")
            request.error = None if done else f"The retraining that was to follow failed: {error}"


def _publish(server: Server, job: Job) -> list[str]:
    before = server.model.current()
    context = server.model.context()
    data = job.read(RetrainJob)
    with server.ledger.read() as session:
        needless = job.requester == FALLBACK and not lookup.inexact(session)
    if before is None or needless:
        return []
    with server.federation.meter.metered() as cost:
        version = retrained(server, before, context, job.id)
    with server.ledger.write() as session:
        session.add(version)
        upgraded = upgrade(server, session, lookup.inexact(session), version, job.requester)
        served = Result(guarantee="exact", model_before=before.digest, **cost.fields())
        served = served.but(server_saw=seen_by_server(server.settings))
        if privacy := of_version(server.settings, version):
            served = served.but(privacy=privacy)
        for remembered in data.recovered or ():
            _restore(server, session, remembered, served, version, data.lost_head)
        if data.recovered is not None:  # the backup's own models hold the forgotten data
            lookup.add_job(session, job.requester, PurgeJob(all=True))
        server.model.drop_checkpoints(session)
        lookup.update_job(session, job, Status.RUNNING, upgraded=upgraded, cost=cost.fields())
    return upgraded


def retrained(server: Server, before: Version, context: JobContext, key: str) -> Version:
    server.clients.rows.clear()
    # A later request, or other classes, void the checkpoints.
    exclusions = hash_of([context.left_out, server.settings.class_names])
    strategy = server.model.strategy(
        "retrain", context, "retrain", f"{key}/{exclusions}/{before.rounds}"
    )
    version, _ = trained_version(server, strategy.retrain(), before, replace(context, targets=()))
    version.retrained = True
    return version


def _restore(
    server: Server, session: Session, remembered: Json, served: Result, version: Version, head: str
) -> None:
    request = session.scalar(select(Request).filter_by(id=remembered["id"]))
    if request is None:
        fields = {k: v for k, v in remembered.items() if k not in OF_A_RESULT}
        stated = {"target": remembered["matched"], "model_name": server.name}
        session.add(request := Request(**stated | fields))
    elif request.status == Status.DONE:  # another client's recovery record had it too
        return
    set_status(request, Status.DONE)
    request.matched = remembered["matched"]
    request.method = "retrain"
    request.done_at = time.time()
    result = served.but(
        samples=remembered["samples"],
        unmatched=len(request.target["values"]) - len(request.matched["values"])
        if "target" in remembered
        else 0,
        **remembered.get("misses", {}),
        note="It was served again after the server was restored from a backup. The earlier "
        f"chain of receipts had reached {head}.",
        model_after=version.digest,
        metrics=None,
        reconciled=server.model.context().replaying(Target.from_json(remembered["matched"])),
    )
    request.result = result.but(audit=untested(result, RETRAINED))
    version.requests = [*version.requests, request.id]
    session.flush()
    server.receipts.add_forgotten(session, request, "recovered")
    settle_failed(session, [request])
