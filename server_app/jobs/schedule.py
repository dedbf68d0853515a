"""Which work comes next."""

import time
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, or_, select
from sqlalchemy.orm import Session

from server_app.jobs import purge
from server_app.ledger import lookup, paging
from server_app.ledger.records import ForgetJob, JobKind, LookupJob, PurgeJob
from server_app.ledger.requests import RETRY_SECONDS, is_due, set_status
from server_app.ledger.standing import undo_seconds
from server_app.ledger.tables import Job, Request
from server_app.server import Server
from unlearning.protocol.documents import LOOKUP, Status
from unlearning.registry import load_method

MAX_BATCH = 1000
WAITING_KINDS = (JobKind.RETRAIN, JobKind.FOLLOW)  # they wait for clients, and others go ahead
_LOOKUPS_AT_ONCE = 10
_ERASING = (JobKind.PURGE, JobKind.UNDO, JobKind.WRITE_OFF, JobKind.LOOKUP)
_OF_A_RETIRED_MODEL = (JobKind.PURGE, JobKind.WRITE_OFF, JobKind.LOOKUP)
_IS_PENDING = Request.status.in_((Status.QUEUED, Status.WAITING))


class Upcoming(NamedTuple):
    """A model's next work. The least goes first."""

    can_wait: bool  # for other models' requests and purges
    is_long: bool  # otherwise it shares its exchanges with other models' such work
    number: int


class Schedule:
    def __init__(self, server: Server) -> None:
        self.server = server
        self._not_before: dict[str, float] = {}

    def put_off(self, kind: str, seconds: float = RETRY_SECONDS) -> None:
        self._not_before[kind] = time.time() + seconds

    def is_put_off(self, kind: str) -> bool:
        return not is_due(self._not_before.get(kind, 0), RETRY_SECONDS)

    def upcoming(self) -> Upcoming | None:
        """Looking takes no write lock."""
        with self.server.ledger.read() as session:
            chosen = self._next(session)
            if isinstance(chosen, list):
                return _serving(chosen[0].method, chosen[0].number)
            if isinstance(chosen, Job) and chosen.kind == JobKind.FORGET:
                (first,) = lookup.requests(session, chosen.read(ForgetJob).requests[:1])
                return _serving(first.method, first.number)
            if isinstance(chosen, Job):
                is_erasing = chosen.kind in _ERASING or chosen.recovers
                return Upcoming(not is_erasing, chosen.kind != JobKind.PURGE, chosen.number)
            return Upcoming(False, False, 0) if chosen else None

    def start(self) -> Job | None:
        """Record that the next job is running."""
        with self.server.ledger.write() as session:
            chosen = self._next(session)
            if isinstance(chosen, list):
                for request in chosen:
                    set_status(request, Status.RUNNING)
                ids = [request.id for request in chosen]
                data = (LookupJob if chosen[0].is_lookup else ForgetJob)(requests=ids)
                chosen = lookup.add_job(session, "server", data)
            elif isinstance(chosen, str):
                chosen = lookup.add_job(session, "server", PurgeJob(all=False))
            if chosen:
                chosen.status = Status.RUNNING
        return chosen

    def _next(self, session: Session) -> Job | list[Request] | str | None:
        """An unfinished job, a batch of requests, or "purge"; all in the order they came."""
        jobs = lookup.open_jobs(session)
        self.server.is_retired |= bool(lookup.model(session).retired_at)
        if self.server.is_retired:
            jobs = [job for job in jobs if job.kind in _OF_A_RETIRED_MODEL]
            if not jobs and not self.is_put_off("purge") and purge.is_due(self.server, session):
                return "purge"
            return next(iter(jobs), None) or self._lookups(session) or None
        if lookup.current_version(session) is None:
            return jobs[0] if jobs and not self.is_put_off(JobKind.TRAIN) else None
        if running := next((job for job in jobs if job.status == Status.RUNNING), None):
            return running
        put_off = list(filter(self.is_put_off, WAITING_KINDS))
        jobs = [job for job in jobs if job.kind not in put_off]
        if lookup.is_catching_up(session):
            if urgent := next((job for job in jobs if job.recovers), None):
                return urgent
            jobs = [job for job in jobs if job.kind == JobKind.PURGE]
        job = jobs[0] if jobs else None
        undoing = any(job.kind == JobKind.UNDO for job in jobs)  # it was asked for in time
        if not undoing and not self.is_put_off("purge") and purge.is_due(self.server, session):
            return "purge"
        eligible = select(Request).where(_IS_PENDING, Request.method != LOOKUP)
        if job:
            eligible = eligible.where(Request.number <= job.after_request)
        if not ((job and _ends_the_wait(job)) or self._is_batch_due(session)):
            eligible = eligible.where(Request.status == Status.WAITING)
        eligible = eligible.order_by(Request.number)
        first = session.scalar(eligible.where(due := _is_ready()).limit(1))
        if first is None:
            is_restored = lookup.is_catching_up(session)  # the sites then know less than the model
            return job if is_restored else self._lookups(session) or job
        return [first] if first.alone else self._batch(session, first, eligible, due)

    def _lookups(self, session: Session) -> list[Request]:
        query = select(Request).where(_IS_PENDING, _is_ready(), Request.method == LOOKUP)
        return list(session.scalars(query.order_by(Request.number).limit(_LOOKUPS_AT_ONCE)))

    def _is_batch_due(self, session: Session) -> bool:
        """Whether any queued request has waited until its `standing.batch_due`."""
        settings = self.server.settings
        now = time.time()
        if not (settings.serve and settings.batch_seconds):
            return True
        if settings.batch_hours is None and self._is_quiet(session):
            return True
        due = or_(
            Request.submitted_at <= now - settings.batch_seconds,
            paging.RECEIVED + Request.due_at <= 2 * now + undo_seconds(settings),
            Request.submitted_at > now + RETRY_SECONDS,  # the clock was wrong then
            Request.alone,
        )
        queued = select(Request.number).where(Request.status == Status.QUEUED, due)
        queued = queued.where(Request.method != LOOKUP)
        return session.scalar(queued.limit(1)) is not None

    def _is_quiet(self, session: Session) -> bool:
        """Whether the last batch is so long ago that the next adds no more noise by coming now."""
        served = select(Request.done_at).filter_by(status=Status.DONE)
        last = session.scalar(served.order_by(Request.number.desc()).limit(1))
        return last is None or last <= time.time() - self.server.settings.batch_seconds

    def _batch(
        self, session: Session, first: Request, eligible: Select[Any], due: ColumnElement[bool]
    ) -> list[Request]:
        """Waiting requests come along: the new ones may name just the data that they lack.

        A retraining takes those of every exact method, or two could wait for each other's rows.
        """
        methods = [first.method]
        if first.method == "retrain":
            asked = session.scalars(eligible.with_only_columns(Request.method).distinct())
            methods = [name for name in asked if load_method(name).guarantee == "exact"]
        joins = or_(Request.method == first.method, Request.status == Status.WAITING)
        alike = eligible.where(Request.method.in_(methods), joins, Request.id != first.id)
        # Those that wait for an absent site must not crowd out those that can be served.
        order = Request.status == Status.WAITING, ~due, Request.number
        alike = alike.where(~Request.alone).order_by(None).order_by(*order)
        others = session.execute(alike.add_columns(due).limit(MAX_BATCH - 1)).all()
        batch = [first, *(request for request, _ in others)]
        if not any(request.shown.startswith("client:") for request in batch):
            available = self.server.clients.available  # asking for the others would be in vain
            batch[1:] = [r for r, is_ready in others if is_ready or {*r.waiting_for} <= available]
        return sorted(batch, key=lambda request: request.number)


def _is_ready() -> ColumnElement[bool]:
    ahead = Request.retry_at - time.time()
    return or_(Request.status == Status.QUEUED, ahead <= 0, ahead > RETRY_SECONDS)


def _serving(method: str, number: int) -> Upcoming:
    return Upcoming(False, method != LOOKUP and not load_method(method).is_brief, number)


def _ends_the_wait(job: Job) -> bool:
    """Whether the requests that wait for their batch are served before this job.

    Training would learn from their rows again, and a purge of everything is to cover them.
    """
    if job.kind == JobKind.PURGE:
        return job.read(PurgeJob).all
    return job.kind in (JobKind.TRAIN, JobKind.RETRAIN)
