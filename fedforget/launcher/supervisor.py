"""Launching a run, and submitting it again when it dies."""

import shutil
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fedforget.client.calling import Failed
from fedforget.launcher import progress
from fedforget.launcher.processes import Run
from fedforget.launcher.signals import stop_on_signals
from fedforget.launcher.simulation import Simulation
from server_app.ledger import documents
from server_app.ledger.database import Ledger
from server_app.run_config import pseudonymised_targets, require_servable
from server_app.service import sign_ins
from server_app.service.profile import Profile
from server_app.state import State, holding, is_held
from unlearning.errors import InputError, WorkError
from unlearning.protocol.documents import Json, Status
from unlearning.recipes.configuration import parse_settings
from unlearning.settings import Value

_FRUITLESS_ATTEMPTS = 4
_HEALTHY_SECONDS = 60
Starter = Callable[[Mapping[str, Value]], AbstractContextManager[Run]]  # of a run config


@dataclass
class Attempt:
    ending: Json | None = None  # the server's own last event, if it stopped by itself
    fruitful: bool = False
    log_tail: str = ""


def launch(
    given: Mapping[str, Value], clients: int | None, simulation: Simulation
) -> tuple[State, Json]:
    """Simulate until the work is done or, when serving, until a signal. Returns the summary."""
    from fedforget.launcher import preflight  # slow to import

    given = preflight.with_absolute_paths(given)
    settings = parse_settings(given)
    require_servable(settings)
    state = State.for_run(settings.state, settings.serve)
    if (cluster := simulation.cluster) is not None:
        preflight.require_cluster(cluster)
    resources = preflight.check(given, clients, state, cluster=cluster)
    existed = state.directory.exists()
    state.create()
    try:
        with holding(state.launcher_lock):
            progress.tell(f"Starting Flower with {resources.clients} simulated clients.")
            start = partial(simulation.submitted, resources=resources)
            return state, supervise(given, state, start)
    except InputError as error:
        raise preflight.with_names(error, settings) from None
    finally:
        unused = not existed and not is_held(state.launcher_lock) and not state.last_crash.exists()
        if unused and _final_summary(state)["method"] is None:  # nothing was initialised
            shutil.rmtree(state.directory)


def supervise(given: Mapping[str, Value], state: State, start: Starter) -> Json:
    """Keep a run going, on a state whose launcher's lock is held. Returns the summary."""
    with holding(state.server_lock):  # refuses if a plain `flwr run` is using the state
        secret = state.secret()
    # Flower logs its run config, so no raw id goes into it.
    named = filter(given.get, ("forget", "exclude"))
    hidden = {key: pseudonymised_targets(key, str(given[key]), secret) for key in named}
    files = (key for key in ("web-certificate", "web-key") if given.get(key, "none") != "none")
    paths = {key: str(Path(str(given[key])).expanduser().absolute()) for key in files}
    tracker, _, place = str(given.get("track", "")).partition(":")
    if place and "://" not in place:
        paths["track"] = f"{tracker}:{Path(place).expanduser().absolute()}"
    config = {**given, **hidden, **paths, "state": str(state.directory)}
    ending = _resubmitting(lambda: start(config), state)
    summary = _final_summary(state)
    if ending is None and not parse_settings(given).serve:
        again = f" To go on, run it again with state={state.directory}" if summary["method"] else ""
        raise WorkError(f"Interrupted.{again}")
    if ending and ending["exit_status"] == InputError.exit_status:
        raise InputError(ending["error"])
    if ending and ending["exit_status"]:
        raise Failed(summary | {"error": ending["error"]})
    return summary


def _resubmitting(start: Callable[[], AbstractContextManager[Run]], state: State) -> Json | None:
    stop = stop_on_signals()
    fruitless = 0
    while True:
        attempt = _attempt(start, state, stop)
        if attempt.ending or stop.is_set():
            return attempt.ending
        fruitless = 0 if attempt.fruitful else fruitless + 1
        if fruitless == _FRUITLESS_ATTEMPTS:
            error = f"The run died {fruitless} times without getting anywhere. Flower's log ends:"
            return {"exit_status": 1, "error": f"{error}\n{attempt.log_tail}"}
        with suppress(OSError):
            state.last_crash.write_text(attempt.log_tail)
        progress.tell(f"The run died; see {state.last_crash}. Submitting it again, to resume.")


def _attempt(
    start: Callable[[], AbstractContextManager[Run]], state: State, stop: threading.Event
) -> Attempt:
    attempt = Attempt()
    started = False
    serving_since = None
    with closing(progress.EventReader(state.events)) as events, start() as run:
        while not stop.is_set() and attempt.ending is None:
            time.sleep(0.1)
            run.on_poll()
            # The lock shows a death at once; Flower would take a minute to notice.
            dead = run.is_over() or (started and not is_held(state.server_lock))
            for event in events.new():
                progress.show(event)
                if event["event"] == "serving" and event["console"]:
                    progress.tell(f"Console: {_console_link(state, event['console'])}")
                started |= event["event"] == "started"
                serving_since = time.monotonic() if event["event"] == "serving" else serving_since
                attempt.fruitful |= event["event"] == "round" or event.get("status") == Status.DONE
                attempt.ending = event if event["event"] == "stopped" else attempt.ending
            if dead:
                break
        if attempt.ending is None and not stop.is_set():
            time.sleep(1)  # Flower uploads its log a moment later
        attempt.log_tail = run.log_tail()
    if serving_since is not None and time.monotonic() - serving_since > _HEALTHY_SECONDS:
        attempt.fruitful = True
    return attempt


def _console_link(state: State, address: str) -> str:
    """It is made here, so that no log has it. A kit's output is a log, so it gets none."""
    if state.certificate.exists():
        return address
    # The operator's token may be revoked.
    with closing(Ledger(state.ledger)) as ledger, suppress(InputError):
        code = sign_ins.begin(ledger, Profile.read(state.operator_profile).token, is_link=True)
        return f"{address}/sign-in?code={code} (this link signs in once)"
    return address


def _final_summary(state: State) -> Json:
    if not state.ledger.exists():
        return documents.uninitialised("stopped")
    with closing(Ledger(state.ledger)) as ledger:
        with suppress(OSError):
            return documents.write_summary(state, ledger, running=False) or {}
        with ledger.read() as session:
            return documents.summary(session, running=False)
