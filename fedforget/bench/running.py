"""Running a comparison. A rerun goes on from the stored results and states."""

import json
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from fedforget.bench import plots, tables
from fedforget.bench.comparison import (
    DRAWN_SAMPLES,
    LARGEST_CLIENT,
    NO_TARGET,
    Cell,
    Training,
    read_trainings,
)
from fedforget.client.calling import Failed
from fedforget.client.connection import Connection, connect
from fedforget.launcher import preflight
from fedforget.launcher.progress import tell
from server_app.state import State, holding, is_held
from unlearning.data.opening import source_of
from unlearning.errors import InputError, WorkError
from unlearning.extras import optional
from unlearning.io.files import write_file
from unlearning.protocol.documents import OPEN, Json, Status
from unlearning.protocol.targets import Target
from unlearning.recipes.configuration import parse_settings
from unlearning.rows.partition import partition_rows

_STOPPING_SECONDS = 20


def bench(path: Path, out: Path | None, data: Path, dry_run: bool) -> Json:
    trainings = read_trainings(path, data)
    out = (out or Path("bench-results") / path.stem).absolute()
    cells = [cell for training in trainings for cell in training.cells]
    due = [t for t in trainings if not all(_result(out, cell).exists() for cell in t.cells)]
    document: Json = {"format": 1, "results": len(cells), "trainings": len(trainings)}
    document["trainings_due"] = len(due)
    if dry_run:
        return document
    if any(training.illustrated for training in due):
        optional("sklearn", "bench")  # for the reports' pictures, which come last
    for training in due:  # a mistake should not wait for its turn
        for target in {cell.target for cell in training.cells}:
            drawn = "@" in target.partition(":")[2][:1]
            checked = (
                {} if drawn or target == NO_TARGET else {"forget": target, "method": "retrain"}
            )
            for more in ({}, checked):
                preflight.check(training.settings | more, training.clients, State(out / "none"))
    out.mkdir(parents=True, exist_ok=True)
    with holding(out / "bench.lock"):
        for number, training in enumerate(due, 1):
            name = training.cells[0].experiment
            seed = training.cells[0].seed
            method = training.settings["method"]
            tell(f"Training {number} of {len(due)}: {name}, by {method}, seed {seed}.")
            _run(training, out)
        rows = [tables.row(cell, json.loads(_result(out, cell).read_text())) for cell in cells]
        write_file(out / "results.csv", tables.as_csv(rows))
        write_file(out / "results.md", tables.as_markdown(rows))
        write_file(out / "distance-and-cost.svg", plots.distance_against_cost(rows))
    results = {"directory": str(out), "rows": rows, "markdown": tables.as_markdown(rows)}
    return document | {"trainings_due": 0} | results


def _result(out: Path, cell: Cell) -> Path:
    return out / "cells" / f"{cell.key}.json"


def _run(training: Training, out: Path) -> None:
    state = State(out / "states" / training.key)
    with _serving(training, state) as operator:
        for cell in (cell for cell in training.cells if not _result(out, cell).exists()):
            _take_back_everything(operator)
            if cell.target == NO_TARGET:
                trained = {"format": 1, "training": operator.status()["training"]}
                write_file(_result(out, cell), json.dumps(trained))
                continue
            target = _target(cell.target, training, operator, state)
            try:
                request = operator.forget(target, method=cell.method, wait=True)
            except Failed as failure:  # such as a method that finds no λ
                request = failure.document
            except InputError as refusal:
                request = {"status": Status.FAILED, "error": str(refusal)}
            if training.illustrated and request["status"] == "done":
                name = re.sub(r"[^\w.=]", "-", f"{cell.experiment[:100]}-{cell.method}")
                name += f"-{cell.key[:6]}.html"
                write_file(out / "reports" / name, plots.report_with_features(state))
            write_file(_result(out, cell), json.dumps({"format": 1, "request": request}))
            tell(f"{cell.method}, {cell.target}: {request['error'] or request['audit']['verdict']}")
    shutil.rmtree(state.directory)


@contextmanager
def _serving(training: Training, state: State) -> Iterator[Connection]:
    of_server = {"state": str(state.directory), "listen": "127.0.0.1:0", "undo-hours": -1}
    settings = training.settings | of_server
    words = [f"{key}={value}" for key, value in settings.items()]
    command = [sys.executable, "-P", "-m", "fedforget", "serve", f"--clients={training.clients}"]
    # Under a keeper, so that it ends with this process, however that does.
    keeper = [sys.executable, "-P", "-m", "fedforget.launcher.keeper", "", str(_STOPPING_SECONDS)]
    kept = [*keeper, *command, *words]
    deadline = time.monotonic() + _STOPPING_SECONDS
    while is_held(state.launcher_lock) and time.monotonic() < deadline:  # an interrupted run's
        time.sleep(0.1)
    with subprocess.Popen(kept, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as server:
        while (
            not is_held(state.service_lock)
            or connect(state.directory).status()["phase"] == "starting"
        ):
            if server.poll() is not None:
                raise WorkError("The federation could not be started; the reason is above.")
            time.sleep(0.5)
        with connect(state.directory) as operator:
            yield operator


def _take_back_everything(operator: Connection) -> None:
    """So that each method starts from the trained model. A canary queues a request of its own."""
    while True:
        status = operator.status()
        requests = status["requests"]
        for request in (r for r in requests if r["status"] in (Status.QUEUED, Status.WAITING)):
            with suppress(InputError):  # it has just begun
                operator.cancel(request["id"])
        if status["phase"] == "stopped":
            raise WorkError("The federation has stopped; the reason is above.")
        if status["phase"] != "idle" or any(request["status"] in OPEN for request in requests):
            time.sleep(0.5)
        elif done := [request for request in requests if request["status"] == Status.DONE]:
            operator.undo(done[-1]["id"], wait=True)
        else:
            return


def _target(written: str, training: Training, operator: Connection, state: State) -> str:
    if written == LARGEST_CLIENT:
        everyone = Target("client", tuple(operator.status()["clients"])).written()
        sizes = operator.forget(everyone, method="retrain", dry_run=True)["holders"]
        return Target("client", (max(sizes, key=sizes.get),)).written()
    if drawn := DRAWN_SAMPLES.fullmatch(written):
        settings = parse_settings(training.settings)
        source = source_of(settings)
        partition = partition_rows(source, settings, training.clients)
        trained = np.flatnonzero((partition.owners >= 0) & ~partition.held_out)
        chosen = trained[np.argsort(partition.draws[trained])[: int(drawn[1])]]
        quoted = ('"{}"\n'.format(source.ids[row].replace('"', '""')) for row in chosen)
        write_file(path := state.directory / "drawn.txt", "".join(quoted))
        return f"samples:{path}"
    return written
