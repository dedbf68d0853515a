"""Purge: delete every model version, checkpoint and cache that forgotten data lives on in."""

import time
from dataclasses import replace

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from server_app.jobs import purge_confirmation
from server_app.ledger import lookup
from server_app.ledger.documents import undo_until
from server_app.ledger.records import PurgeJob
from server_app.ledger.tables import Job, Request, Version
from server_app.receipts.issuing import guarantee_fields
from server_app.server import Server
from unlearning.documents import Json, Status
from unlearning.targets import ROWS

_STAYS = "The request, with pseudonyms for its ids, its counts of rows, and digests of the models."
_MARKS_STAY = "Keyed hashes of its rows, by which their sites keep them out under any other name."
_KEYS_STAY = "A hash of each deleted row or near match that it took."
_SCORES_STAY = "Scores and ROC curves that were computed over at least {} of its rows."


def run(server: Server, job: Job) -> None:
    if not job.read(PurgeJob).begun:
        _begin(server, job)
    server.remove_unused_parts()
    server.state.remove_partial_files()
    purge_confirmation.purge_clients(server)
    purge_confirmation.scrub_superlink(server)
    server.ledger.scrub()
    with server.ledger.write() as session:
        earlier, gone = purge_confirmation.unconfirmed(session), lookup.purged_clients(session)
        done = purge_confirmation.confirmed(server, session)
        purge_confirmation.record_changes(server, session, earlier, job.requester)
        begun = select(Request).filter_by(status=Status.DONE, purged_at=None)
        purged = sorted(
            session.scalars(begun.where(Request.purge.is_not(None))), key=lambda one: one.number
        )
        for request in purged:
            request.purged_at = time.time()
            confirmed_by = purge_confirmation.sort_pending(session, request, done, gone)
            server.receipts.add(
                session,
                request,
                "purged",
                by=job.requester,
                confirmed_by=confirmed_by,
                stays=_stays(server, request),
                **purge_confirmation.purge_fields(session, request),
                **guarantee_fields(request.result.guarantee),
            )
        lookup.update_job(session, job, Status.DONE, purged=[request.id for request in purged])


def is_due(server: Server, session: Session) -> bool:
    """Whether the time for undoing has run out on a request, or a purge was left unfinished.

    Or whether a retraining has left models behind that hold the data of a purged request.
    """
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
    """The point of no return: one transaction drops the earlier versions from the ledger."""
    with server.ledger.read() as session:
        versions = lookup.versions(session)
        undoable = lookup.undoable(session)
        holders = purge_confirmation.holders(server, session)
    everything = job.read(PurgeJob).all
    due = {r.id for r in undoable if everything or _expired(server, r)}
    # What stays is the version before the first request that can still be undone, and all later.
    last_due = max((i for i, one in enumerate(versions) if due & {*one.requests}), default=0)
    kept = (i for i, version in enumerate(versions) if i > last_due and version.requests)
    root = next(kept, len(versions)) - 1
    models = _merged(server, versions[root:])

    with server.ledger.write() as session:
        facts = lookup.facts(session)
        facts.purges, facts.purge_id = facts.purges + 1, purge_confirmation.new_purge_id()
        ids = [request for version in versions[: root + 1] for request in version.requests]
        superseded = select(Request).where(Request.exact_from <= versions[root].number)
        for request in {*lookup.requests(session, ids), *session.scalars(superseded)}:
            if (request.exact_from or 0) <= versions[root].number:
                request.exact_from = None
            request.purge, request.purged_at = facts.purges, None
            request.purge_pending, request.unpurged = holders, {}
            if request.result.guarantee == "reversible":
                request.result = request.result.but(guarantee="approximate")
            if not _keeps_scores(server, request):
                _remove_scores(request)
        for place, version in enumerate(lookup.versions(session)):
            if place < root:
                session.delete(version)
            else:
                version.model = models[place - root]
                version.requests = version.requests if place > root else []
        server.drop_checkpoints(session, references=True)
        lookup.update_job(session, job, Status.RUNNING, begun=True)


def _stays(server: Server, request: Request) -> list[str]:
    """All that the parties keep of the request's data."""
    stays = [_STAYS]
    if request.taken.marks:
        stays.append(_MARKS_STAY)
    if request.taken.row_keys or request.taken.kind == ROWS:
        stays.append(_KEYS_STAY)
    if _keeps_scores(server, request):
        stays.append(_SCORES_STAY.format(server.settings.min_count))
    return stays


def _keeps_scores(server: Server, request: Request) -> bool:
    return request.result.samples >= server.settings.min_count


def _remove_scores(request: Request) -> None:
    """Whatever was computed from its own rows. Scores of the retained rows stay."""
    result, evidence = request.result, request.evidence
    metrics = result.metrics and {name: one | {"fa": None} for name, one in result.metrics.items()}
    tests = [test for test in result.audit.tests if test["test"] == "retained-accuracy"]
    audit = _without(result.audit.stored(), "tests") | ({"tests": tests} if tests else {})
    result = result.but(metrics=metrics, audit=audit | {"time_to_forget": None})
    if (earlier := result.upgraded_from) and earlier.get("metrics"):
        result = result.but(upgraded_from=earlier | {"metrics": earlier["metrics"] | {"fa": None}})
    names = evidence.keys() & {"curve", "retrain_curve"}
    curves = {name: [point | {"fa": None} for point in evidence[name]] for name in names}
    request.result, request.evidence = result, _without(evidence, "roc") | curves


def _without(document: Json, field: str) -> Json:
    return {name: value for name, value in document.items() if name != field}


def _merged(server: Server, versions: list[Version]) -> list[Json]:
    """Merge the first version's adapters, also where later versions are stacked on them."""
    models = [server.store.load(version.model) for version in versions]
    stack = list(models[0].parts.items())
    merged = server.strategy(server.settings.method, server.context()).merged(models[0])
    stored = []
    for model in models:
        parts = list(model.parts.items())
        if parts[: len(stack)] == stack:
            model = replace(model, parts={**merged, **dict(parts[len(stack) :])})
        stored.append(server.store.save(model))
    return stored
