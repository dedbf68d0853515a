"""Doing again all that came after a stored version: its requests, trainings and retrainings."""

from dataclasses import dataclass, replace

from sqlalchemy import delete
from sqlalchemy.orm import Session

from server_app.forgetting.assessment import fall_back
from server_app.forgetting.batch import Outcome, apply_batch
from server_app.forgetting.upgrades import upgrade
from server_app.jobs.forget import record_outcome
from server_app.jobs.retrain import retrained
from server_app.jobs.scoring import trained_version
from server_app.ledger import lookup
from server_app.ledger.tables import Job, Request, Version
from server_app.server import Server
from strategies.messaging.context import JobContext
from strategies.queries import scoring
from unlearning.errors import InputError, WorkError
from unlearning.protocol.documents import Json, Status
from unlearning.protocol.targets import DELETED, Target

_REPLAYED = "It was served again after an earlier step had changed, and not audited."


@dataclass(frozen=True)
class Served:
    method: str
    target: Target


class Redoing:
    """A request that was exact stays so: if no step gives that, a retraining follows."""

    def __init__(
        self, server: Server, job: Job, session: Session, versions: list[Version], undone: str = ""
    ) -> None:
        """The first of the `versions` is the start. The `undone` request is left out."""
        self._server = server
        self._job = job
        self._versions = versions
        self._undone = undone
        self._first_replaced = versions[0].number + 1
        later = lookup.requests(session, [r for version in versions[1:] for r in version.requests])
        self.served = {request.id: _as_served(request) for request in later}
        self._exact = {
            request.id
            for request in lookup.requests_with(session, Status.DONE)
            if request.result.guarantee == "exact"
            and (request.id in self.served or self._rests_on_replaced(request))
        } - {undone}
        self._outcomes: list[Outcome] = []
        self._training: Json = {}  # the scores of the last training that was redone
        self._taken: list[Target] = []  # by the requests that have been redone

    def expanded_start(self) -> Version:
        """With all that its method needs to go on from it."""
        server = self._server
        start = self._versions[0]
        trainer = server.model.strategy(server.settings.method, JobContext())
        model = server.model.store.load(self._versions[-1].model)
        for version in reversed(self._versions[:-1]):
            model = trainer.expanded(server.model.store.load(version.model), model)
        start.model = server.model.store.save(model)
        self._hold(start.number, start)
        return start

    def context_at(self, step: Version) -> JobContext:
        """With the rounds up to that version, and the requests that have been redone so far."""
        whole = self._server.model.context(without=self.served)
        return replace(whole, undoable=list(self._taken), history=whole.history[: step.rounds])

    def redo(self, start: Version) -> None:
        """Nothing is published or recorded yet."""
        version = start
        held = start.number
        weakened = self._exact - self.served.keys()
        for step in self._versions[1:]:
            if (outcome := self._redone(step, version)) is None:
                continue
            assert outcome.version is not None
            self._hold(step.number, outcome.version)
            if outcome.results:
                version.model = self._server.model.compacted(version, outcome.version)
                self._hold(held, version)
            version = outcome.version
            held = step.number
            self._outcomes.append(outcome)
            self._taken += outcome.matched.values()
            inexact = {r for r, result in outcome.results.items() if result.guarantee != "exact"}
            weakened = set() if outcome.afresh else weakened | (inexact & self._exact)
        if weakened:
            context = self.context_at(self._versions[-1])
            key = f"{self._job.id}/exact"
            exact = retrained(self._server, version, context, key)
            self._outcomes.append(Outcome(exact, afresh=True))

    def record(self, session: Session) -> None:
        """Put the redone versions in the place of the stored ones."""
        server = self._server
        outcomes = self._outcomes
        ahead = set(self.served)
        session.execute(delete(Version).where(Version.number >= self._first_replaced))
        done = lookup.requests_with(session, Status.DONE)
        superseded = [r for r in done if r.id not in ahead and self._rests_on_replaced(r)]
        for place, outcome in enumerate(outcomes):
            is_trained_since = any(not later.results for later in outcomes[place + 1 :])
            can_fade = any(result.guarantee != "exact" for result in outcome.results.values())
            stale = {"stale": True} if is_trained_since and can_fade else {}
            record_outcome(server, session, outcome, _REPLAYED, "replayed", **stale)
            ahead -= set(outcome.results)
            if outcome.afresh:
                assert outcome.version is not None
                behind = [request for request in done if request.id not in ahead]
                upgrade(server, session, behind, outcome.version, self._job.requester)
                for request in superseded:
                    request.exact_from = outcome.version.number
                superseded = []
            elif superseded:  # a request that removed nothing may owe its guarantee to these
                replayed = (request for request in done if request.id in outcome.results)
                superseded += [request for request in replayed if not request.result.samples]
        for request in lookup.requests(session, [r for one in outcomes for r in one.results]):
            fall_back(server, session, request)
        facts = lookup.model(session)
        facts.training = (facts.training or {}) | self._training

    def _rests_on_replaced(self, request: Request) -> bool:
        return (request.exact_from or 0) >= self._first_replaced

    def _redone(self, step: Version, before: Version) -> Outcome | None:
        server = self._server
        context = self.context_at(step)
        key = f"{self._job.id}/{step.number}"
        if step.retrained and step.requests:
            raise WorkError("The server is catching up after a restore from a backup.")
        if step.retrained:
            return Outcome(retrained(server, before, context, key), afresh=True)
        if batch := {r: self.served[r] for r in step.requests if r != self._undone}:
            return _served_again(server, before, context, batch)
        if step.requests:
            return None
        server.clients.rows.clear()
        trainer = server.model.strategy(server.settings.method, context, "undo", key)
        model = trainer.replay(server.model.store.load(before.model), after=before.rounds)
        trained, self._training = trained_version(server, model, before, context)
        return Outcome(trained)

    def _hold(self, number: int, version: Version) -> None:
        self._server.model.hold(f"{self._job.id}/version-{number}", version)


def _as_served(request: Request) -> Served:
    """Deleted rows are those that the site named then. Ids are looked for again."""
    if request.result.rebuilt:
        raise InputError(
            f"Request {request.id} replaced the lost manifest of client {request.client}, so "
            "neither it nor an earlier request can be undone."
        )
    stored = request.matched if request.target["kind"] == DELETED else None
    target = Target.from_json(stored or request.target).with_findings_of(request.taken)
    # A result that fell back to retraining is tried by its own method first, as it was then.
    earlier = request.result.upgraded_from
    fell_back = earlier is not None and earlier["guarantee"] is None
    method = request.method if fell_back else request.result.served_by or request.method
    return Served(method, target)


def _served_again(
    server: Server, before: Version, context: JobContext, batch: dict[str, Served]
) -> Outcome:
    targets = {request: one.target for request, one in batch.items()}
    outcome = apply_batch(server, next(iter(batch.values())).method, targets, before, context)
    for error in outcome.errors.values():
        raise error
    assert outcome.version is not None
    if any(result.metrics is None for result in outcome.results.values()):
        measuring = replace(context, targets=list(outcome.matched.values()))
        models = (
            server.model.store.load(before.model),
            server.model.store.load(outcome.version.model),
        )
        scores = scoring.compare(server.federation, measuring, *models)
        for place, (request, result) in enumerate(outcome.results.items()):
            outcome.results[request] = result.but(metrics=scores.of(place))
    first = next(iter(outcome.results.values()))
    outcome.version.score = (first.metrics or {})["unlearned"]["ta"]
    return outcome
