"""Starting a stopped simulation for one command, so that an advised command works as pasted."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fedforget.client.connection import Connection
from server_app.state import State, is_held
from unlearning.errors import WorkError

_LOOKS_AT_REST = 3  # the job loop may be between two jobs


def is_simulated(state: State) -> bool:
    return (state.directory / "clients").is_dir()


@contextmanager
def woken(state: State, connection: Connection) -> Iterator[None]:
    """On leaving, it lets the server finish whatever it can do."""
    from fedforget.launcher import keeper

    print(f"Starting the simulation in {state.directory} for this command.", file=sys.stderr)
    serve = ["-P", "-m", "fedforget", "run", f"state={state.directory}", "serve=briefly"]
    kept = [sys.executable, "-P", keeper.__file__, "", "10", sys.executable, *serve]
    with subprocess.Popen(kept, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as server:
        while not is_held(state.service_lock):
            if server.poll() is not None:
                raise WorkError("The simulation could not be started. The reason is above.")
            time.sleep(0.1)
        yield
        resting = 0
        while resting < _LOOKS_AT_REST and server.poll() is None:
            time.sleep(0.5)
            resting = resting + 1 if connection.status(limit=1)["phase"] == "idle" else 0
