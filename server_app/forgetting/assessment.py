"""Measuring and auditing requests that have been served, and recording what was found."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy.orm import Session

from server_app.forgetting.claims import untested, with_caveat
from server_app.ledger import lookup
from server_app.ledger.records import JobKind, Result, RetrainJob
from server_app.ledger.tables import Request, Version
from server_app.receipts.chain import hash_of
from server_app.server import Server
from strategies.messaging.context import JobContext, Point
from strategies.messaging.model import Model, unnoised
from strategies.queries import auditing, language_auditing, scoring
from strategies.queries.auditing import Audited
from unlearning.audits.statistics import time_to_forget
from unlearning.audits.verdict import MODELS, exposure
from unlearning.protocol.documents import Json, Status

FALLBACK = "fallback"  # the requester of the retraining that follows by itself
_OF_AN_EXACT_MODEL = {"membership", "differencing"}  # the tests that still say something
_EXACT = "The model has the digest of an independent retraining."
_UNCHANGED = "The model did not change, so it was not audited."
_NOT_COMPARED = "No model was retrained to compare with. `fedforget audit` does that."
_NO_TESTS = "Scores alone cannot show that data is gone, and this task has no tests."
_DIFFERS = (
    "The model's digest differs from an independent retraining's, so exactness is not confirmed. "
    "Has a client's hardware or a library changed since training?"
)


@dataclass(frozen=True)
class _Reference:
    model: Model
    fields: Json
    curve: list[Point]


def assess(
    server: Server, ids: Sequence[str], before: Version, after: Version, compare: bool
) -> list[Audited]:
    """`before` had the requests' data, and `after` is the current version."""
    settings = server.settings
    with server.ledger.read() as session:
        batch = lookup.requests(session, ids)
        targets = [request.taken for request in batch]
    context = server.model.context(targets, without=ids)
    models = [server.model.store.load(version.model) for version in (before, after)]
    if not any(request.result.rounds or request.result.samples for request in batch):
        return _scored(server, context, models, batch, _UNCHANGED)
    exact = all(request.result.guarantee == "exact" for request in batch)
    if exact and not compare and not settings.canary_target:  # a test could only raise false alarms
        return _scored(server, context, models, batch, _NOT_COMPARED)

    first = batch[0].result
    method = "retrain" if first.upgraded_from else first.served_by or batch[0].method
    context = replace(context, unnoised=unnoised(models[1]))
    references = [_reference(server, context, method, 0)] if compare else []
    same = any(reference.fields["model"] == after.digest for reference in references)
    tests = settings.chosen_audits & _OF_AN_EXACT_MODEL if same else settings.chosen_audits
    if compare and "distance" in tests and settings.task in ("classify", "generate"):
        references.append(_reference(server, context, method, 1))
    models += [reference.model for reference in references]
    if settings.task == "classify":
        found = auditing.audit(server.federation, server.model.form, context, models, tests)
    elif settings.task == "generate":
        found = language_auditing.audit(server.federation, context, models, tests)
    else:
        found = _scored(server, context, models, batch, _NO_TESTS)
    if not compare:
        return found
    return [
        _compared(one, request.result, after.digest, references[0])
        for request, one in zip(batch, found, strict=True)
    ]


def record(server: Server, session: Session, ids: Sequence[str], found: list[Audited]) -> None:
    for request, one in zip(lookup.requests(session, ids), found, strict=True):
        request.evidence = evidence = request.evidence | one.evidence
        # Accuracies of the original that were taken before a later change stay as they were.
        earlier = {k: v for k, v in (request.result.metrics or {}).items() if k == "original"}
        metrics = one.metrics | (earlier if request.result.upgraded_from else {})
        in_points = server.settings.task != "generate"
        speed = _time_to_forget(request.result, metrics, evidence) if in_points else None
        reason = with_caveat(one.audit["reason"], request.result) + exposure(one.audit)
        scores = {name: metrics[name]["ta"] for name in ("original", "unlearned")}
        request.result = request.result.but(
            metrics=metrics, audit=one.audit | {"time_to_forget": speed, "reason": reason}
        )
        server.receipts.add(
            session,
            request,
            "audited",
            verdict=one.audit["verdict"],
            reason=reason,
            tests={test["test"]: test["outcome"] for test in one.audit.get("tests", ())},
            retrained=metrics.get("retrain", {}).get("model"),
            **({"scores": scores} if server.settings.epsilon else {}),  # what the draw has cost
        )
        fall_back(server, session, request)


def fall_back(server: Server, session: Session, request: Request) -> None:
    """Queue an exact retraining at once, if the settings call for that."""
    result = request.result
    setting = server.settings.fallback
    passed = result.audit.verdict in ("not-detected", "exact")
    is_wanted = setting == "always" or (setting == "retrain" and not passed)
    if is_wanted and result.guarantee != "exact":
        _queue_retraining(session, request)


def fall_back_where_final(server: Server, session: Session) -> None:
    """So that no one stays merely suppressed, once an undo is no longer possible."""
    for request in lookup.inexact(session) if server.settings.falls_back else ():
        if request.purge is not None:
            _queue_retraining(session, request)


def _queue_retraining(session: Session, request: Request) -> None:
    """One serves all that want it."""
    request.result = request.result.but(fallback="pending")
    queued = (job for job in lookup.open_jobs(session) if job.status == Status.QUEUED)
    # One that has published, and only waits to be audited, would not retrain again.
    if not any(j.kind == JobKind.RETRAIN and j.read(RetrainJob).upgraded is None for j in queued):
        lookup.add_job(session, FALLBACK, RetrainJob())


def _scored(
    server: Server, context: JobContext, models: list[Model], batch: list[Request], why: str
) -> list[Audited]:
    """Accuracies alone."""
    scores = dict(zip(MODELS, scoring.evaluate(server.federation, context, *models), strict=False))
    return [
        Audited({m: one.of(n) for m, one in scores.items()}, untested(r.result, why).stored(), {})
        for n, r in enumerate(batch)
    ]


def _compared(found: Audited, result: Result, digest: str, reference: _Reference) -> Audited:
    """With the reference's cost, and with what its digest says, which outranks the tests."""
    audit = {name: value for name, value in found.audit.items() if name != "by_construction"}
    if reference.fields["model"] == digest:
        audit = audit | {"verdict": "exact", "reason": _EXACT}
    elif result.guarantee == "exact" and result.model_after == digest:
        alarm = audit["verdict"] in ("detected", "over-forgotten")
        audit["reason"] = f"{_DIFFERS} {audit['reason']}" if alarm else _DIFFERS
        audit["verdict"] = audit["verdict"] if alarm else "inconclusive"
    metrics = found.metrics | {"retrain": found.metrics["retrain"] | reference.fields}
    return Audited(metrics, audit, found.evidence | {"retrain_curve": reference.curve})


def _reference(server: Server, context: JobContext, method: str, variant: int) -> _Reference:
    """An independent run from nothing: the clients start it with empty caches.

    Its checkpoint stays, so that an audit of the same data needs no second run.
    """
    training = server.model.strategy(method, context).reference_training()
    name = hash_of([context.left_out, context.history, training, sorted(context.unnoised)])[-32:]
    key = server.model.keep_only_reference(name)
    apart = replace(context, scratch=name, variant=variant)
    strategy = server.model.strategy(method, apart, "compare", f"{key}/{variant}")
    with server.federation.meter.metered() as cost:
        model = strategy.retrain()
    fields = {"model": model.digest(server.federation.base), **cost.fields()}
    return _Reference(model, fields, strategy.curve)


def _time_to_forget(result: Result, metrics: Json, evidence: Json) -> float | None:
    first, last = (metrics[name]["fa"] for name in ("original", "unlearned"))
    between = [point["fa"] for point in evidence.get("curve", ())][1:]
    if first is None or last is None or result.upgraded_from:
        return None
    if None in between:  # without the rounds between, all of them count
        return round(float(max(first - last, 0) / (len(between) + 1)), 2)
    if result.guarantee == "exact":  # its curve starts from nothing, and not from the original
        return round(float(max(first - last, 0) / max(result.rounds, 1)), 2)
    return round(time_to_forget([first, *between, last]), 2)
