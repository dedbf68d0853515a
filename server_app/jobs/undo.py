"""Undo: return to the stored version before a request, and redo what came after it."""

from contextlib import suppress
from dataclasses import dataclass, replace

from sqlalchemy import delete
from sqlalchemy.orm import Session

from server_app.jobs.assessment import fall_back
from server_app.jobs.batch import Outcome, apply_batch
from server_app.jobs.forget import record_outcome
from server_app.jobs.retrain import retrained
from server_app.jobs.train import trained_version
from server_app.jobs.upgrades import upgrade
from server_app.ledger import lookup
from server_app.ledger.records import UndoJob
from server_app.ledger.requests import set_status
from server_app.ledger.tables import Job, Request, Version
from server_app.server import Server
from strategies.messaging.context import JobContext
from strategies.queries import scoring
from strategies.queries.locating import locate
from unlearning.documents import Json, Status
from unlearning.errors import FedforgetError, InputError, WorkError, listing
from unlearning.settings import Settings
from unlearning.targets import DELETED, Target

_REPLAYED = "It was served again after an undo, and not audited."


@dataclass(frozen=True)
class _Served:
    method: str
    target: Target


def require_undoable(request: Request, settings: Settings) -> None:
    if request.status == Status.NOTHING_HELD:  # that lets the id into training again
        return
    if settings.epsilon and request.status == Status.DONE:
        raise InputError(
            f"Request {request.id} cannot be undone. Its rows have entered and left the sums, and "
            "a further release of them would be beyond the budget of epsilon."
        )
    if request.status != Status.DONE:
        fix = " Cancel it instead." if request.status in (Status.QUEUED, Status.WAITING) else ""
        raise InputError(f"Request {request.id} is {request.status}, so it cannot be undone.{fix}")
    if request.purge is not None:
        raise InputError(
            f"Request {request.id} has been purged: the earlier model no longer exists."
        )


def run(server: Server, job: Job) -> None:
    undone = job.read(UndoJob).request
    with server.ledger.read() as session:
        require_undoable(request := lookup.request(session, undone), server.settings)
    if request.status == Status.NOTHING_HELD:
        _withdraw_answer(server, job)
        return
    with server.ledger.read() as session:
        versions = lookup.versions(session)
        place = next(i for i, version in enumerate(versions) if undone in version.requests)
        later = lookup.requests(session, [r for v in versions[place:] for r in v.requests])
        served = {request.id: _as_served(request) for request in later}
        done = lookup.requests_with(session, Status.DONE)
    # The requests whose exactness rests on the versions that are about to be replaced.
    first = versions[place].number
    resting = (r for r in done if r.id in served or (r.exact_from or 0) >= first)
    exact = {request.id for request in resting if request.result.guarantee == "exact"} - {undone}
    try:
        start = _expanded(server, job, versions[place - 1 :])
        redone, training, context = _redo(server, job, [start, *versions[place:]], served, exact)
    except FedforgetError as error:
        raise WorkError(
            f"Request {undone} was not undone and nothing was changed, because what came after "
            f"it cannot be done again: {error}"
        ) from None
    warning = _rows_gone(server, context, served[undone].target)

    with server.ledger.write() as session:
        session.execute(delete(Version).where(Version.number >= first))
        session.get_one(Version, start.number).model = start.model
        request = lookup.request(session, undone)
        set_status(request, Status.UNDONE)
        request.done_at = request.exact_from = None
        _record(server, session, job, redone, set(served), first)
        facts = lookup.facts(session)
        facts.training = (facts.training or {}) | training
        before, after = versions[-1].digest, lookup.versions(session)[-1].digest
        digests = {"model_before": before, "model_after": after}
        server.receipts.add(session, request, "undone", by=job.requester, **digests)
        server.drop_checkpoints(session)
        lookup.update_job(session, job, Status.DONE, **({"warning": warning} if warning else {}))


def _withdraw_answer(server: Server, job: Job) -> None:
    with server.ledger.write() as session:
        request = lookup.request(session, job.read(UndoJob).request)
        set_status(request, Status.UNDONE)
        server.receipts.add(session, request, "undone", by=job.requester)
        lookup.update_job(session, job, Status.DONE)


def _expanded(server: Server, job: Job, versions: list[Version]) -> Version:
    """The first of these, with all that its method needs to go on from it."""
    trainer = server.strategy(server.settings.method, JobContext())
    model = server.store.load(versions[-1].model)
    for version in reversed(versions[:-1]):
        model = trainer.expanded(server.store.load(version.model), model)
    start = versions[0]
    start.model = server.store.save(model)
    server.hold(f"{job.id}/version-{start.number}", start)
    return start


def _as_served(request: Request) -> _Served:
    """Deleted rows are those that the site named then. Ids are looked for again."""
    if request.result.rebuilt:
        raise InputError(
            f"Request {request.id} replaced the lost manifest of client {request.client}, so "
            "neither it nor an earlier request can be undone."
        )
    stored = request.matched if request.target["kind"] == DELETED else None
    # A result that fell back to retraining is tried by its own method first, as it was then.
    own = (request.result.upgraded_from or {}).get("guarantee", "") is None
    method = request.method if own else request.result.served_by or request.method
    target = Target.from_json(stored or request.target)
    return _Served(method, target.with_findings_of(request.taken))


def _record(
    server: Server, session: Session, job: Job, redone: list[Outcome], later: set[str], first: int
) -> None:
    """`first` is the number of the first version that was replaced."""
    done = lookup.requests_with(session, Status.DONE)
    superseded = [r for r in done if r.id not in later and (r.exact_from or 0) >= first]
    for index, outcome in enumerate(redone):
        trained_since = any(not step.results for step in redone[index + 1 :])
        fading = any(result.guarantee != "exact" for result in outcome.results.values())
        stale = {"stale": True} if trained_since and fading else {}
        record_outcome(server, session, outcome, _REPLAYED, "replayed", **stale)
        later -= set(outcome.results)
        if outcome.afresh:
            assert outcome.version is not None
            served = [request for request in done if request.id not in later]
            upgrade(server, session, served, outcome.version, job.requester)
            for request in superseded:
                request.exact_from = outcome.version.number
            superseded = []
        elif superseded:  # a request that removed nothing may owe its guarantee to these
            replayed = (request for request in done if request.id in outcome.results)
            superseded += [request for request in replayed if not request.result.samples]
    for request in lookup.requests(session, [r for one in redone for r in one.results]):
        fall_back(server, session, request)


def _redo(
    server: Server, job: Job, versions: list[Version], served: dict[str, _Served], exact: set[str]
) -> tuple[list[Outcome], Json, JobContext]:
    """Each step after the first version again, without the undone request.

    A request that was exact stays so: if no step gives that, a retraining follows.
    """
    whole, version, held = server.context(without=served), versions[0], versions[0].number
    redone, undoable, training = [], list[Target](), Json()
    undone, weakened = job.read(UndoJob).request, exact - served.keys()
    for step in versions[1:]:
        context = replace(whole, undoable=list(undoable), history=whole.history[: step.rounds])
        others = [request for request in step.requests if request != undone]
        key = f"{job.id}/{step.number}"
        if step.retrained and step.requests:
            raise WorkError("The server is catching up after a restore from a backup.")
        if step.retrained:
            outcome = Outcome(retrained(server, version, context, key), afresh=True)
        elif others:
            outcome = _served_again(server, version, context, {r: served[r] for r in others})
        elif not step.requests:
            server.clients.rows.clear()
            trainer = server.strategy(server.settings.method, context, "undo", key)
            model = trainer.replay(server.store.load(version.model), after=version.rounds)
            trained, training = trained_version(server, model, version, context)
            outcome = Outcome(trained)
        else:
            continue
        assert outcome.version is not None
        server.hold(f"{job.id}/version-{step.number}", outcome.version)
        if outcome.results:
            version.model = server.compacted(version, outcome.version)
            server.hold(f"{job.id}/version-{held}", version)
        version, held = outcome.version, step.number
        redone.append(outcome)
        undoable += outcome.matched.values()
        weaker = {r for r, result in outcome.results.items() if result.guarantee != "exact"}
        weakened = set() if outcome.afresh else weakened | (weaker & exact)
    context = replace(whole, undoable=undoable)
    if weakened:
        redone.append(Outcome(retrained(server, version, context, f"{job.id}/exact"), afresh=True))
    return redone, training, context


def _served_again(
    server: Server, before: Version, context: JobContext, batch: dict[str, _Served]
) -> Outcome:
    targets = {request: one.target for request, one in batch.items()}
    outcome = apply_batch(server, next(iter(batch.values())).method, targets, before, context)
    for error in outcome.errors.values():
        raise error
    assert outcome.version is not None
    if any(result.metrics is None for result in outcome.results.values()):
        measuring = replace(context, targets=list(outcome.matched.values()))
        models = server.store.load(before.model), server.store.load(outcome.version.model)
        scores = scoring.compare(server.federation, measuring, *models)
        for place, (request, result) in enumerate(outcome.results.items()):
            outcome.results[request] = result.but(metrics=scores.of(place))
    return outcome


def _rows_gone(server: Server, context: JobContext, target: Target) -> str | None:
    clients = [c for c in server.clients.known - context.gone if target.reaches(c)]
    with suppress(FedforgetError):  # the regular check of the data finds them too
        (found,) = locate(server.federation, replace(context, targets=[target]), {}, clients).found
        if gone := found.samples - found.on_disk:
            return (
                f"The model holds {gone} rows again that client {listing(found.holders)} has since "
                "deleted or edited. Exact forgetting needs them, so restore or forget them."
            )
    return None
