"""Undo: return to the stored version before a request, and redo what came after it."""

from dataclasses import replace

from sqlalchemy import delete

from server_app.assessment import fall_back, inconclusive
from server_app.batch import Outcome, apply_batch, measured
from server_app.jobs.forget import record_outcome
from server_app.jobs.retrain import retrained, upgrade
from server_app.jobs.train import trained_version
from server_app.ledger import lookup
from server_app.ledger.tables import Job, Json, Request, Version
from server_app.requests import set_status
from server_app.server import Server
from unlearning.errors import FedforgetError, InputError, WorkError
from unlearning.targets import Target


def require_undoable(request: Request) -> None:
    if request.status != "done":
        fix = " Cancel it instead." if request.status in ("queued", "waiting") else ""
        raise InputError(f"Request {request.id} is {request.status}, so it cannot be undone.{fix}")
    if request.purge is not None:
        raise InputError(
            f"Request {request.id} has been purged: the earlier model no longer exists."
        )


def run(server: Server, job: Job) -> None:
    undone = job.arguments["request"]
    with server.ledger.read() as session:
        require_undoable(lookup.request(session, undone))
        versions = lookup.versions(session)
        place = next(i for i, version in enumerate(versions) if undone in version.requests)
        later = lookup.requests(session, [r for v in versions[place:] for r in v.requests])
        asked = {
            request.id: (request.method, Target.from_json(request.target)) for request in later
        }
    try:
        redone, training = _redo(server, job, versions[place - 1], versions[place:], asked)
    except FedforgetError as error:
        raise WorkError(
            f"Request {undone} was not undone and nothing was changed, because what came after "
            f"it cannot be done again: {error}"
        ) from None

    with server.ledger.write() as session:
        session.execute(delete(Version).where(Version.number >= versions[place].number))
        audit = inconclusive("It was served again after an undo, and not audited.")
        request, later_ids = lookup.request(session, undone), set(asked)
        set_status(request, "undone")
        request.done_at = None
        for index, outcome in enumerate(redone):
            trained_since = any(not step.results for step in redone[index + 1 :])
            fading = any(result["guarantee"] != "exact" for result in outcome.results.values())
            stale = {"stale": True} if trained_since and fading else {}
            record_outcome(server, session, outcome, audit | stale, "replayed")
            later_ids -= set(outcome.results)
            if outcome.version and outcome.version.retrained:
                served = [r for r in lookup.requests_with(session, "done") if r.id not in later_ids]
                upgrade(server, session, served, outcome.version, job)
        for replayed in lookup.requests(session, [r for one in redone for r in one.results]):
            fall_back(server, session, replayed)
        facts = lookup.facts(session)
        facts.training = (facts.training or {}) | training
        now = lookup.versions(session)[-1].digest
        server.receipts.add(
            session,
            request,
            "undone",
            by=job.requester,
            model_before=versions[-1].digest,
            model_after=now,
        )
        server.drop_checkpoints(session)
        session.get_one(Job, job.number).status = "done"


def _redo(
    server: Server,
    job: Job,
    version: Version,
    later: list[Version],
    asked: dict[str, tuple[str, Target]],
) -> tuple[list[Outcome], Json]:
    """Each later step again, without the undone request. A training step has no results."""
    whole = server.work(without=asked)
    redone, standing, training = [], list(whole.standing), Json()
    for step in later:
        work = replace(whole, standing=list(standing), history=whole.history[: step.rounds])
        others = [request for request in step.requests if request != job.arguments["request"]]
        if step.retrained and step.requests:
            raise WorkError("The server is catching up after a restore from a backup.")
        if step.retrained:
            outcome = Outcome(retrained(server, version, work, f"{job.id}/{step.number}"))
        elif others:
            targets = {request: asked[request][1] for request in others}
            outcome = apply_batch(server, asked[others[0]][0], targets, version, work)
            for error in outcome.obstacles.values():
                raise error
        elif not step.requests:
            server.federation.rows.clear()
            trainer = server.strategy(
                server.settings.method, work, "undo", f"{job.id}/{step.number}"
            )
            model = trainer.replay(server.store.load(version.model), after=version.rounds)
            trained, training = trained_version(server, model, version, work)
            outcome = Outcome(trained)
        else:
            continue
        assert outcome.version is not None
        server.hold(f"{job.id}/version-{step.number}", outcome.version)
        if others and outcome.results[others[0]]["metrics"] is None:
            scored = measured(
                server, replace(work, targets=list(targets.values())), version, outcome.version
            )
            for request, metrics in zip(others, scored, strict=True):
                outcome.results[request]["metrics"] = metrics
        redone.append(outcome)
        standing += outcome.matched.values()
        version = outcome.version
    return redone, training
