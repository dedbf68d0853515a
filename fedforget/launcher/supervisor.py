"""Launching a simulation, and submitting it again when it dies."""

import shutil
import signal
import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass

from fedforget.client import Failed
from fedforget.launcher import preflight, progress
from fedforget.launcher.flower import Resources, simulation
from fedforget.stored import ledger_of
from server_app import results
from server_app.ledger.tables import Json
from server_app.run_config import concealed_targets
from server_app.state import State, holding, is_held
from unlearning.configuration import parse_settings
from unlearning.errors import InputError, WorkError
from unlearning.settings import Value

_FRUITLESS_ATTEMPTS = 4
_HEALTHY_SECONDS = 60
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass
class Attempt:
    ending: Json | None = None  # the server's own last event, if it stopped by itself
    fruitful: bool = False
    last_words: str = ""


def launch(given: Mapping[str, Value], clients: int | None) -> tuple[State, Json]:
    """Run until the work is done or, when serving, until a signal. Returns the summary."""
    given = preflight.with_absolute_paths(given)
    settings = parse_settings(given)
    state = State.for_run(settings.state, settings.serve)
    resources = preflight.check(given, clients, state)
    existed = state.directory.exists()
    state.create()
    with holding(state.launcher_lock):
        with holding(state.server_lock):  # refuses if a plain `flwr run` is using the state
            secret = state.secret()
        # Flower logs its run config, so no raw id goes into it.
        hidden = {
            k: concealed_targets(str(given[k]), secret)
            for k in ("forget", "exclude")
            if given.get(k)
        }
        ending = _supervise({**given, **hidden, "state": str(state.directory)}, resources, state)
        summary = _final_summary(state)
    if not existed and summary["method"] is None:  # nothing was founded, so leave nothing
        shutil.rmtree(state.directory)
    if ending is None and not settings.serve:
        again = f" To go on, run it again with state={state.directory}" if summary["method"] else ""
        raise WorkError(f"Interrupted.{again}")
    if ending and ending["exit_status"] == InputError.exit_status:
        raise InputError(ending["error"])
    if ending and ending["exit_status"]:
        raise Failed(summary | {"error": ending["error"]})
    return state, summary


def _supervise(config: Mapping[str, Value], resources: Resources, state: State) -> Json | None:
    stop = threading.Event()
    for number in _SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN or number == signal.SIGINT:  # nohup
            signal.signal(number, lambda *_: stop.set())
    progress.tell(f"Starting Flower with {resources.clients} simulated clients.")
    fruitless = 0
    while True:
        attempt = _attempt(config, resources, state, stop)
        if attempt.ending or stop.is_set():
            return attempt.ending
        fruitless = 0 if attempt.fruitful else fruitless + 1
        if fruitless == _FRUITLESS_ATTEMPTS:
            error = f"The run died {fruitless} times without getting anywhere. Flower's log ends:"
            return {"exit_status": 1, "error": f"{error}\n{attempt.last_words}"}
        with suppress(OSError):
            state.last_crash.write_text(attempt.last_words)
        progress.tell(f"The run died; see {state.last_crash}. Submitting it again, to resume.")


def _attempt(
    config: Mapping[str, Value], resources: Resources, state: State, stop: threading.Event
) -> Attempt:
    attempt, started, serving_since = Attempt(), False, None
    with (
        closing(progress.EventReader(state.events)) as events,
        simulation(config, resources) as run,
    ):
        while not stop.is_set() and attempt.ending is None:
            time.sleep(0.1)
            # The lock shows a death at once; Flower would take a minute to notice.
            dead = run.is_over() or (started and not is_held(state.server_lock))
            for event in events.new():
                progress.show(event)
                started |= event["event"] == "started"
                serving_since = time.monotonic() if event["event"] == "serving" else serving_since
                attempt.fruitful |= event["event"] == "round" or event.get("status") == "done"
                attempt.ending = event if event["event"] == "stopped" else attempt.ending
            if dead:
                break
        if attempt.ending is None and not stop.is_set():
            time.sleep(1)  # Flower uploads its log a moment later
        attempt.last_words = run.last_words()
    if serving_since is not None and time.monotonic() - serving_since > _HEALTHY_SECONDS:
        attempt.fruitful = True
    return attempt


def _final_summary(state: State) -> Json:
    if not state.ledger.exists():
        return results.unfounded("stopped")
    with ledger_of(state) as ledger:
        with suppress(OSError):
            return results.write_summary(state, ledger, running=False)
        with ledger.read() as session:
            return results.summary(session, running=False)
