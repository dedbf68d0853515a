"""Running one model's jobs, and keeping up with its clients between them."""

import os
import time
import traceback
from contextlib import suppress

from sqlalchemy import select, update

from server_app.forgetting import lookups
from server_app.jobs import audit, following, forget, purge, retrain, train, undo, write_off
from server_app.jobs.schedule import WAITING_KINDS, Schedule
from server_app.ledger import lookup
from server_app.ledger.database import DISK_ERRORS
from server_app.ledger.models import lifetime
from server_app.ledger.records import ForgetJob, JobKind
from server_app.ledger.requests import RETRY_SECONDS
from server_app.ledger.tables import Job, Request
from server_app.server import Server
from server_app.sites import data_watch, purge_confirmation
from strategies.messaging.inbox import RuntimeLost
from strategies.messaging.startup import doubts
from unlearning.devices import is_out_of_memory
from unlearning.errors import FedforgetError, Unavailable, WorkError, from_client
from unlearning.io.files import write_file
from unlearning.protocol.documents import DEFAULT_MODEL, Status
from unlearning.protocol.targets import natural_order

_RUNNERS = {
    JobKind.TRAIN: train.run,
    JobKind.FORGET: forget.run,
    JobKind.RETRAIN: retrain.run,
    JobKind.AUDIT: audit.run,
    JobKind.UNDO: undo.run,
    JobKind.PURGE: purge.run,
    JobKind.WRITE_OFF: write_off.run,
    JobKind.FOLLOW: following.run,
    JobKind.LOOKUP: lookups.run,
}
_RESUMED = (JobKind.TRAIN, JobKind.UNDO, JobKind.AUDIT)
_RESERVE_BYTES = 2**20
_RECONNECT_SECONDS = 300


class Runner:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.schedule = Schedule(server)
        self._started = time.time()
        self._online: set[str] = set()
        self._doubts: set[str] = set()  # that have been logged
        self._problems: dict[str, str] = {}  # as they were last logged
        with server.ledger.read() as session:
            # A crash must not fail these, though clients may take minutes to find the server again.
            jobs = lookup.open_jobs(session) if server.settings.serve else []
            self._resumed = {job.id for job in jobs if job.kind in _RESUMED}

    def start(self) -> Job | None:
        """Record that the next job is running, if there still is one."""
        server = self.server
        try:
            job = self.schedule.start()
        except DISK_ERRORS:  # let the job begin, so that it can fail where the operator sees it
            server.state.reserve.unlink(missing_ok=True)
            job = self.schedule.start()
        if job:
            server.events.emit("job", kind=job.kind, id=job.id, status=Status.RUNNING)
        return job

    def run(self, job: Job) -> bool:
        """Returns whether the loop can go on to other work at once."""
        server = self.server
        before = server.model.current()
        try:
            self._reserve_space()
            _RUNNERS[job.kind](server, job)
        except RuntimeLost:
            raise
        except Exception as error:  # a job's failure is its own: the others must go on
            if not self._fail(job, error):
                return False
        server.model.remove_unused_parts(recent=job.kind == JobKind.FORGET)
        data_watch.check_again(server)
        after = server.model.current()
        is_new = after and before and (after.number, after.model) != (before.number, before.model)
        if is_new or job.kind in (JobKind.PURGE, JobKind.WRITE_OFF):
            self._try_again()
        self._report(job)
        return True

    def look_for_clients(self) -> None:
        self.server.federation.refresh()

    def keep_up(self) -> bool:
        """With what `look_for_clients` has found. Returns whether any has arrived."""
        server = self.server
        # Against the last look, since a round's own refresh may have met them first.
        online = server.clients.online
        liveness = server.clients.liveness
        present = {client for client in online if not liveness.is_overdue(online[client].node)}
        arrived = present - self._online
        self._online = present
        if arrived:
            if server is server.models.lead:
                server.events.emit("clients-arrived", clients=natural_order(arrived))
            for doubt in doubts(server.federation):
                if doubt not in self._doubts:
                    self._doubts.add(doubt)
                    server.events.emit("warning", error=doubt)
            with server.ledger.write() as session:
                lookup.model(session).clients = natural_order(server.clients.known)
            self._try_again()
        data_watch.watch(server)
        self._tell_problems()
        if arrived or not self.schedule.is_put_off("catch-up"):
            self.schedule.put_off("catch-up")
            try:
                purge_confirmation.purge_returned(server)
            except FedforgetError as error:
                server.events.emit("purge-pending", error=str(error))
            self._correct_times()
        return bool(arrived)

    def _try_again(self) -> None:
        """Something has changed that waiting work may have lacked."""
        for kind in (*WAITING_KINDS, JobKind.TRAIN):
            self.schedule.put_off(kind, 0)
        with self.server.ledger.read() as session:
            if not session.scalar(select(Request.id).filter_by(status=Status.WAITING).limit(1)):
                return
        with self.server.ledger.write() as session:
            session.execute(update(Request).filter_by(status=Status.WAITING).values(retry_at=0))

    def _tell_problems(self) -> None:
        problems = self.server.clients.problems
        for client in natural_order(problems):
            if problems[client] != self._problems.get(client):
                error = from_client(client, self.server.naming_model(problems[client]))
                self.server.events.emit("client-problem", error=error)
        self._problems = problems

    def _correct_times(self) -> None:
        """A request that was served while the clock was ahead would be purged that much later."""
        unpurged = Request.status == Status.DONE, Request.purged_at.is_(None)
        ahead = *unpurged, Request.done_at > time.time() + RETRY_SECONDS, Request.purge.is_(None)
        with self.server.ledger.read() as session:
            if session.scalar(select(Request.id).where(*ahead).limit(1)) is None:
                return
        with self.server.ledger.write() as session:
            session.execute(update(Request).where(*ahead).values(done_at=time.time()))

    def _reserve_space(self) -> None:
        """Room on the disk that is given up to record that it is full."""
        if not self.server.state.reserve.exists():
            with suppress(OSError):
                write_file(self.server.state.reserve, os.urandom(_RESERVE_BYTES))

    def _fail(self, job: Job, cause: Exception) -> bool:
        """Record the failure. Returns whether the loop can go on to other work."""
        server = self.server
        error = explained(cause)
        server.state.reserve.unlink(missing_ok=True)
        server.model.remove_unused_parts()
        if not isinstance(cause, FedforgetError):
            server.events.emit("exception", traceback=traceback.format_exception(cause))
        if server.is_retired:
            error = error if job.kind == JobKind.PURGE else WorkError("The model was retired.")
        elif server.model.current() is None and server.name != DEFAULT_MODEL:
            self._wait_or_give_up(job, error)
            return True
        elif server.model.current() is None:  # the first training: it stays, to be resumed
            patience = 3600 * server.settings.wait_hours if server.settings.serve else 0
            if not isinstance(error, Unavailable) or time.time() > self._started + patience:
                raise error
            server.events.emit("waiting", quiet=True, error=str(error))
            return False
        settled = self._started + min(_RECONNECT_SECONDS, server.settings.reply_seconds)
        if isinstance(error, Unavailable) and job.id in self._resumed and time.time() < settled:
            return False
        if job.kind == JobKind.PURGE:
            self.schedule.put_off("purge")
        with server.ledger.write() as session:
            stored = session.get_one(Job, job.number)
            stored.status = Status.FAILED
            stored.error = str(error)
            # The model must not stay as a backup had it, whatever stands in the way.
            lasting = isinstance(error, Unavailable) or job.recovers
            must_end = job.kind == JobKind.RETRAIN and lasting and server.settings.serve
            if must_end or job.kind == JobKind.FOLLOW:
                stored.status = Status.QUEUED
                self.schedule.put_off(job.kind)
                if must_end and isinstance(error, Unavailable):
                    retrain.note_wait(session, error.clients)
                return True
            if job.kind == JobKind.RETRAIN:
                retrain.end_fallbacks(session, str(error))
            if job.kind in (JobKind.FORGET, JobKind.LOOKUP):
                forget.retry_or_fail_batch(server, session, job, error)
            if job.kind != JobKind.FORGET or not isinstance(error, Unavailable):
                server.model.drop_checkpoints(session)  # a request that waits resumes from its own
        return True

    def _wait_or_give_up(self, job: Job, error: FedforgetError) -> None:
        """An added model that cannot be trained is retired, so that it holds up no request."""
        server = self.server
        with server.ledger.write() as session:
            stored = session.get_one(Job, job.number)
            model = lookup.model(session)
            patience = 3600 * server.settings.wait_hours
            waits = isinstance(error, Unavailable) and time.time() < model.added_at + patience
            stored.status = Status.QUEUED if waits else Status.FAILED
            stored.error = str(error) if waits else f"{error}\nThe model has been retired."
            if not (waits or model.retired_at):
                lifetime.retire(session, model, "server")
        server.is_retired |= not waits
        self.schedule.put_off(JobKind.TRAIN)

    def _report(self, job: Job) -> None:
        server = self.server
        ids = job.read(ForgetJob).requests if job.kind == JobKind.FORGET else []
        with server.ledger.read() as session:
            ended = session.get_one(Job, job.number)
            batch = lookup.requests(session, ids)
        for request in batch:
            fields = {"id": request.id, "status": request.status, "error": request.error}
            server.events.emit("request", quiet=len(batch) > 10, **fields)
        server.events.emit("job", kind=job.kind, id=job.id, status=ended.status, error=ended.error)


def explained(error: Exception) -> FedforgetError:
    if isinstance(error, FedforgetError):
        return error
    if isinstance(error, DISK_ERRORS):
        return Unavailable(
            f"The server cannot write its state: {getattr(error, 'orig', error)}. The last "
            "published model stands. Free some disk space."
        )
    if is_out_of_memory(error):
        return Unavailable("The server ran out of memory. Give its machine or its container more.")
    return WorkError(f"{type(error).__name__}: {error}. events.jsonl has the traceback.")
