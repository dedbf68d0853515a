"""The ServerApp: open the state, then run the job loop once through or for good."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from server_app.events import Events
from server_app.forgetting import evaluation
from server_app.jobs.loop import JobLoop
from server_app.jobs.running import explained
from server_app.ledger import lookup
from server_app.ledger.database import DISK_ERRORS, Ledger
from server_app.ledger.documents import write_summary
from server_app.ledger.records import PurgeJob
from server_app.opening import open_server
from server_app.report.page import write_report
from server_app.report.results import show_summary
from server_app.report.terminal import captured
from server_app.run_config import require_servable, settings_for
from server_app.server import Server
from server_app.state import State, holding
from server_app.superlink_database import uploads
from strategies.messaging.federation import Federation
from strategies.messaging.guarded_grid import GuardedGrid
from unlearning.errors import FedforgetError, WorkError
from unlearning.io.files import remove_partial_files
from unlearning.protocol.documents import OPEN, Json, Status
from unlearning.recipes.configuration import parse_settings
from unlearning.settings import Settings, Value

app = ServerApp()
_ENDED_WELL = (Status.DONE, Status.ANSWERED)


@app.main()
def main(grid: Grid, context: Context) -> None:
    run(grid, context.run_config)


def run(grid: Grid, config: Mapping[str, Value]) -> Json:
    given = parse_settings(config)
    with opened(given) as (state, ledger, events), ExitStack() as stack:
        try:
            require_servable(given)
            stack.enter_context(events.tracked(given.track, state.directory.name))
            settings = settings_for(state, ledger, given)
            federation = _federation(grid, settings, state)
            if settings.serve:
                from server_app.serving import serve  # one-shot runs need none of it

                serve(federation, state, ledger, events)
            models = open_server(federation, state, ledger, events).models
            with ledger.read() as session:
                pending = {request.id for request in lookup.requests_with(session, *OPEN)}
            (loop := JobLoop(models)).drain()
            if [server for server in models.live if _queued_last_purge(server, pending)]:
                loop.drain()
            for server in models.live:
                evaluation.keep_current(server)
            summary = write_summary(state, ledger, running=False) or {}
            write_report(state, ledger)
            for request in summary["requests"]:
                failed = request["status"] not in _ENDED_WELL or request["error"]
                if request["id"] in pending and failed:
                    raise WorkError(request["error"])
        except (FedforgetError, *DISK_ERRORS) as cause:
            error = explained(cause)
            with suppress(*DISK_ERRORS):
                write_summary(state, ledger, running=False)
            events.emit("stopped", exit_status=error.exit_status, error=str(error))
            raise error from None
        result = captured(lambda: show_summary(summary, detailed=True))
        events.tell(f"Result:\n{result}\nReport: {state.report}")
        stack.close()  # the launcher ends this process when it sees the next event
        events.emit("stopped", exit_status=0, error=None)
        return summary


def _queued_last_purge(server: Server, served: set[str]) -> bool:
    """No server stays up to purge a single run's exact results, unless `undo-hours` expects one."""
    with server.ledger.write() as session:
        undoable = lookup.undoable(session)
        are_own = all(one.id in served and one.result.guarantee == "exact" for one in undoable)
        is_stated = "undo_hours" in server.settings.model_fields_set
        if is_due := bool(undoable) and are_own and not is_stated:
            lookup.add_job(session, "server", PurgeJob(all=True))
    return is_due


def _federation(grid: Grid, settings: Settings, state: State) -> Federation:
    database = Path(settings.superlink_database) if settings.superlink_database else None
    guarded = GuardedGrid(grid, database.parent if database else state.directory)
    federation = Federation(guarded, settings, state.secret())
    if database:
        clients = federation.clients
        clients.liveness.uploads = lambda: uploads(database) if clients.probing else {}
    return federation


@contextmanager
def opened(given: Settings) -> Iterator[tuple[State, Ledger, Events]]:
    """Lock the state directory and open what is in it."""
    state = State.for_run(given.state, given.serve)
    state.create()
    with ExitStack() as stack:
        stack.enter_context(holding(state.server_lock))
        state.remove_partial_files()
        remove_partial_files(state.base)  # only now: simulated clients may write there later
        state.secret()
        ledger = stack.enter_context(closing(Ledger(state.ledger)))
        events = stack.enter_context(closing(Events(state.events)))
        events.emit("started", state=str(state.directory))
        events.tell(f"State: {state.directory}")
        yield state, ledger, events
