"""Forgetting: publish the new model first, then measure it."""

import time
from dataclasses import replace

from sqlalchemy.orm import Session

from server_app.batch import Outcome, apply_batch, cost_fields, original_and_unlearned
from server_app.ledger import lookup
from server_app.ledger.tables import Job, Json, Request, Version
from server_app.requests import set_back, set_status
from server_app.server import Server
from strategies import queries
from strategies.work import Work
from unlearning.errors import FedforgetError, Unavailable
from unlearning.targets import Target

NOT_COMPARED = "No model was retrained to compare with (compare=false)."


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


def inconclusive(reason: str) -> Json:
    return {"verdict": "inconclusive", "reason": reason}


def record_outcome(
    server: Server, session: Session, outcome: Outcome, audit: Json, event: str
) -> None:
    session.add(outcome.version)
    session.flush()
    for request in lookup.requests(session, list(outcome.results)):
        set_status(request, "done")
        request.matched = outcome.matched[request.id].to_json()
        request.result = outcome.results[request.id] | {"audit": audit}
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
        batch = lookup.requests(session, after.requests)
        targets = [Target.from_json(request.target) for request in batch]
    work = server.work(targets, without=after.requests)
    metrics = [request.result["metrics"] for request in batch]
    if metrics[0] is None:
        metrics = measured(server, work, before, after)
    audits = [inconclusive(NOT_COMPARED)] * len(batch)
    if server.settings.compares and any(
        request.result["rounds"] or request.result["samples"] for request in batch
    ):
        reference, scores = _reference(server, job, work, batch[0].method)
        metrics = [own | {"retrain": scores.of(i) | reference} for i, own in enumerate(metrics)]
        audits = [_verdict(request, reference["model"]) for request in batch]
    elif server.settings.compares:
        audits = [inconclusive("The model did not change, so nothing was compared.")] * len(batch)

    with server.ledger.write() as session:
        stored = lookup.requests(session, after.requests)
        for request, own, audit in zip(stored, metrics, audits, strict=True):
            request.result = request.result | {"metrics": own, "audit": audit}
            if "retrain" in own:
                server.receipts.add(
                    session, request, "compared", retrained=own["retrain"]["model"], **audit
                )
        server.drop_checkpoints(session)
        session.get_one(Job, job.number).status = "done"


def measured(server: Server, work: Work, before: Version, after: Version) -> list[Json]:
    models = server.store.load(before.model), server.store.load(after.model)
    scores = original_and_unlearned(server, work, *models)
    return [{name: one.of(i) for name, one in scores.items()} for i in range(len(work.targets))]


def _reference(
    server: Server, job: Job, work: Work, method: str
) -> tuple[Json, queries.Accuracies]:
    """An independent run from nothing: the clients start it with empty caches."""
    strategy = server.strategy(
        method, replace(work, scratch=job.id), "compare", f"{job.id}/compare"
    )
    with server.federation.metered() as cost:
        model = strategy.retrain()
    (scores,) = queries.evaluate(server.federation, work, [model])
    return {"model": model.digest(server.federation.base), **cost_fields(cost)}, scores


def _verdict(request: Request, retrained: str) -> Json:
    if request.result["model_after"] == retrained:
        return {
            "verdict": "exact",
            "reason": "The model has the digest of an independent retraining.",
        }
    if request.result["guarantee"] == "exact":
        return inconclusive(
            "The model's digest differs from an independent retraining's, so exactness is not "
            "confirmed. Has a client's hardware or a library changed since training?"
        )
    return inconclusive("Accuracies alone cannot show that data is gone.")
