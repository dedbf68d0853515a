"""A purge's point of no return: one transaction drops the earlier versions from the ledger."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from server_app.ledger import lookup
from server_app.ledger.tables import UNCHECKED, Job, Request, Version
from server_app.server import Server
from server_app.sites import purge_confirmation
from unlearning.protocol.documents import Json, Status


def finalise(server: Server, due: Collection[str], job: Job | None = None) -> None:
    """Begin to purge these requests and all earlier ones. The `job` is marked as begun."""
    with server.ledger.read() as session:
        versions = lookup.versions(session)
    root = _earliest_kept(versions, due)
    models = _merged(server, versions[root:])

    with server.ledger.write() as session:
        ids = [request for version in versions[: root + 1] for request in version.requests]
        # Earlier models with their data are left from before a retraining.
        superseded = Request.exact_from <= versions[root].number
        again = select(Request).where(or_(superseded, Request.unfollowed.is_not(None)))
        requests = {*lookup.requests(session, ids), *session.scalars(again)}
        begin_purge(server, session, requests)
        for request in requests:
            _make_final(server, request, versions[root])
        for place, version in enumerate(lookup.versions(session)):
            if place < root:
                session.delete(version)
            else:
                version.model = models[place - root]
                version.requests = version.requests if place > root else []
        server.model.drop_checkpoints(session, references=True)
        if job:
            lookup.update_job(session, job, Status.RUNNING, begun=True)


def _earliest_kept(versions: Sequence[Version], due: Collection[str]) -> int:
    """The place of the version before the first request that can still be undone, or the last."""
    places_due = [place for place, one in enumerate(versions) if {*due} & {*one.requests}]
    last_due = max(places_due, default=0)
    for place in range(last_due + 1, len(versions)):
        if versions[place].requests:
            return place - 1
    return len(versions) - 1


def begin_purge(server: Server, session: Session, requests: Iterable[Request]) -> None:
    """These requests wait for every holder to confirm a new purge."""
    holders = purge_confirmation.holders(server, session)
    facts = lookup.model(session)
    facts.evaluation = None  # it may count their rows, or name their class
    facts.purges = facts.purges + 1
    facts.purge_id = purge_confirmation.new_purge_id()
    for request in requests:
        request.purge = facts.purges
        request.purged_at = None
        request.purge_pending = holders
        request.unpurged = {}


def _make_final(server: Server, request: Request, earliest: Version) -> None:
    if (request.exact_from or 0) <= earliest.number:
        request.exact_from = None
    if request.result.guarantee == "reversible":
        request.result = request.result.but(guarantee="approximate")
    is_exact = request.result.guarantee == "exact" and request.exact_from is None
    if is_exact and request.unfollowed is None:
        request.unfollowed = UNCHECKED
    if not keeps_scores(server, request):
        remove_scores(request)


def keeps_scores(server: Server, request: Request) -> bool:
    return request.result.samples >= server.settings.min_count


def remove_scores(request: Request) -> None:
    """Whatever was computed from its own rows. Scores of the retained rows stay."""
    result = request.result
    evidence = request.evidence
    metrics = result.metrics and {name: one | {"fa": None} for name, one in result.metrics.items()}
    tests = [test for test in result.audit.tests if test["test"] == "retained-accuracy"]
    audit = _without(result.audit.stored(), "tests") | ({"tests": tests} if tests else {})
    result = result.but(metrics=metrics, audit=audit | {"time_to_forget": None})
    if (earlier := result.upgraded_from) and earlier.get("metrics"):
        result = result.but(upgraded_from=earlier | {"metrics": earlier["metrics"] | {"fa": None}})
    names = evidence.keys() & {"curve", "retrain_curve"}
    curves = {name: [point | {"fa": None} for point in evidence[name]] for name in names}
    request.result = result
    request.evidence = _without(evidence, "roc") | curves


def _without(document: Json, field: str) -> Json:
    return {name: value for name, value in document.items() if name != field}


def _merged(server: Server, versions: list[Version]) -> list[Json]:
    """Merge the first version's adapters, also where later versions are stacked on them."""
    models = [server.model.store.load(version.model) for version in versions]
    stack = list(models[0].parts.items())
    merged = server.model.strategy(server.settings.method, server.model.context()).merged(models[0])
    stored = []
    for model in models:
        parts = list(model.parts.items())
        if parts[: len(stack)] == stack:
            model = replace(model, parts={**merged, **dict(parts[len(stack) :])})
        stored.append(server.model.store.save(model))
    return stored
