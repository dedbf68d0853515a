"""Applying a batch of requests to a model. Nothing here is published or recorded."""

from dataclasses import dataclass, field

from server_app.forgetting.ledger_batch import LedgerBatch
from server_app.ledger.privacy import of_version, seen_by_server
from server_app.ledger.records import Result
from server_app.ledger.tables import Version
from server_app.server import Server
from strategies.base.forgetting import TooHarmful, serve
from strategies.messaging.context import JobContext, Point
from unlearning.errors import FedforgetError, WorkError
from unlearning.protocol.headers import ManifestRecord
from unlearning.protocol.targets import DELETED, Target


@dataclass
class Outcome:
    version: Version | None = None  # None if no request could be served
    results: dict[str, Result] = field(default_factory=dict)  # by request
    matched: dict[str, Target] = field(default_factory=dict)
    errors: dict[str, FedforgetError] = field(default_factory=dict)
    curve: list[Point] = field(default_factory=list)
    afresh: bool = False  # whether the version holds nothing that was ever forgotten
    rebuilt: dict[str, ManifestRecord] = field(default_factory=dict)  # by client


def apply_batch(
    server: Server,
    method: str,
    targets: dict[str, Target],
    before: Version,
    context: JobContext,
    always_work: bool = False,
) -> Outcome:
    """Serve those requests that can be. Raises if the method fails on them as a whole."""
    batch = LedgerBatch(server, method, before, context, targets)
    batch.always_work = always_work
    try:
        return _applied(server, batch, before)
    except TooHarmful as error:
        if not server.settings.falls_back:
            raise WorkError(
                f"{error} With fallback=retrain, the server retrains by itself."
            ) from None
    outcome = apply_batch(server, "retrain", targets, before, context, always_work)
    abandoned = {"guarantee": None, "verdict": None, "reason": "It lost more than max-drop."}
    for request, result in outcome.results.items():
        outcome.results[request] = result.but(fallback="done", upgraded_from=abandoned)
    return outcome


def _applied(server: Server, batch: LedgerBatch, before: Version) -> Outcome:
    with server.federation.meter.metered() as cost:
        batch.resolve()
        if (served := serve(batch)) is None:
            return Outcome(errors=batch.errors)
        version = Version(
            digest=served.model.digest(server.federation.base),
            model=server.model.store.save(served.model),
            rounds=before.rounds,
            rows=batch.survey.remaining,
            requests=list(batch.targets),
        )
    strategy = batch.strategy
    outcome = Outcome(version, errors=batch.errors, curve=strategy.curve, rebuilt=batch.rebuilt)
    outcome.afresh = served.changed and strategy.starts_afresh
    privacy = of_version(server.settings, version)
    for place, (request, target) in enumerate(batch.targets.items()):
        found = batch.found[request]
        outcome.matched[request] = target.narrowed(found.matches.tolist())
        result = Result(
            guarantee=batch.guarantee(request, working=served.changed),
            **batch.claims.fields(request, target, found, batch.survey),
            served_by=strategy.method.name,
            model_before=before.digest,
            model_after=version.digest,
            batch_size=len(batch.targets),
            **cost.fields(),
            findings=strategy.findings,
            metrics=served.scores.of(place) if served.scores else None,
        )
        result = result.but(privacy=privacy) if privacy else result
        if request in batch.removing and served.changed:
            result = result.but(server_saw=seen_by_server(server.settings))
        if found.samples:
            result = result.but(first_round=found.first_round)
        elif request in batch.removing:
            result = result.but(uncounted=True)
        outcome.results[request] = result.but(rebuilt=True) if target.kind == DELETED else result
    return outcome
