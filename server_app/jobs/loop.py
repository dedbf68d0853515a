"""The job loop: the one thread that changes the models."""

import threading
from collections.abc import Collection, Sequence
from contextlib import suppress

from server_app.adding import open_missing
from server_app.forgetting import evaluation
from server_app.jobs.running import Runner, explained
from server_app.ledger import lookup
from server_app.ledger.database import DISK_ERRORS
from server_app.ledger.documents import write_summary
from server_app.report.page import write_report
from server_app.server import Models, Server
from server_app.sites import recovery
from strategies.messaging import gathering
from unlearning.errors import Unavailable, WorkError

_IDLE_SECONDS = 1.0
_SHORT_SUMMARY = 50  # requests


class JobLoop:
    """Each model's work is done in its own order. Among the models, erasure comes first."""

    def __init__(self, models: Models) -> None:
        self.models = models
        self._runners = {server.name: Runner(server) for server in models}
        self._busy: set[Runner] = set()  # those whose job has begun, and may be paused
        self._report_is_stale = not models.state.report.exists()
        self._summary_is_stale = False
        models.between_rounds = self._between_rounds

    def drain(self) -> None:
        """Work until nothing is left that can be done now."""
        while self.step():
            pass

    def serve(self, wake: threading.Event) -> None:
        models = self.models
        state = models.state
        ledger = models.ledger
        while True:
            wake.clear()
            try:
                self.drain()
                models.stalled = ""
                if self._report_is_stale and not wake.wait(_IDLE_SECONDS):  # requests go first
                    self._bring_report_up_to_date(wake)
                if self._summary_is_stale and not wake.is_set():
                    self._summary_is_stale = not write_summary(state, ledger, True, wake.is_set)
            except (*DISK_ERRORS, Unavailable, MemoryError) as error:  # the next step tries again
                if models.stalled != (why := str(explained(error))):
                    models.events.emit("disk-error", error=why)
                models.stalled = why
            wake.wait(_IDLE_SECONDS)

    def step(self) -> bool:
        """Run the next job, or the next that can share their exchanges, if there is any."""
        self._keep_up()
        self.models.run_deferred()
        if chosen := self._next(self._idle):
            return self._run(chosen)
        recovery.send_records(self.models)
        return False

    @property
    def _idle(self) -> list[Runner]:
        for server in self.models:
            if server.name not in self._runners:
                self._runners[server.name] = Runner(server)
        return [runner for runner in self._runners.values() if runner not in self._busy]

    def _keep_up(self) -> None:
        for runner in self._idle:
            runner.look_for_clients()
        if not self.models.lead.clients.simulated:  # there, a backup holds the clients' state too
            recovery.synchronise(self.models)
            open_missing(self.models)
        for runner in self._idle:
            self._report_is_stale |= runner.keep_up()

    def _next(self, runners: Collection[Runner], may_wait: bool = True) -> list[Runner]:
        upcoming = {runner: found for runner in runners if (found := runner.schedule.upcoming())}
        upcoming = {runner: one for runner, one in upcoming.items() if may_wait or not one.can_wait}
        if brief := [runner for runner, one in upcoming.items() if not one.is_long]:
            return brief
        return sorted(upcoming, key=upcoming.__getitem__)[:1]

    def _run(self, runners: Sequence[Runner]) -> bool:
        jobs = {runner: job for runner in runners if (job := runner.start())}
        if not jobs:
            return False
        self._write_summary()
        liveness = runners[0].server.clients.liveness
        was_patient = liveness.patient
        # A request that gives up on a slow client is only put off. Most other jobs would fail.
        liveness.patient = any(job.requester != "server" for job in jobs.values())
        for runner in jobs:
            runner.server.clients.probe_when_asked()
        outcomes = []
        works = [lambda r=r, job=job: outcomes.append(r.run(job)) for r, job in jobs.items()]
        self._busy |= jobs.keys()
        try:
            gathering.together(works) if len(works) > 1 else works[0]()
        finally:
            self._busy -= jobs.keys()
            self.models.progress = None
            liveness.patient = was_patient
        if any(outcomes):
            self._write_summary()
            self._report_is_stale = True
        return any(outcomes)

    def _between_rounds(self, server: Server) -> None:
        """Other models' requests and purges wait for no more than a round of a long job."""
        if gathering.is_gathering():
            return
        self.models.run_deferred()
        if server.is_retired:
            raise WorkError("The model was retired.")
        with server.federation.meter.unmetered():
            while chosen := self._next(self._idle, may_wait=False):
                for runner in chosen:
                    runner.look_for_clients()
                if not self._run(chosen):
                    break

    def _bring_report_up_to_date(self, wake: threading.Event) -> None:
        for server in self.models.live:
            if wake.is_set():
                return
            evaluation.keep_current(server)
        self._report_is_stale = False
        write_report(self.models.state, self.models.ledger)

    def _write_summary(self) -> None:
        """It lists every request, so a long one waits for an idle moment."""
        models = self.models
        with suppress(*DISK_ERRORS):
            with models.ledger.read() as session:
                self._summary_is_stale = lookup.last_request_number(session) > _SHORT_SUMMARY
            if not self._summary_is_stale:
                write_summary(models.state, models.ledger, running=True)
