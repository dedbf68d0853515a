"""50 times `kill -9`, of the ServerApp or of everything, against an undisturbed run."""

import random
import sqlite3
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import fedforget
from benchmarks.common import arguments, header, row, scratch
from fedforget.launcher.progress import EventReader
from tests.flower.processes import kill_everything, server_app, serving, until
from unlearning.protocol.documents import Json

KILLS, CYCLES = 50, 60
SETTINGS = {"clients": 2, "rounds": 40, "fused__rounds": 1, "max_drop": 100, "undo_hours": -1}
SETTINGS |= {"method": "fused", "fallback": "none", "data": "digits"}

arguments(__doc__, data=False)


def queue_the_work(operator: fedforget.Connection, directory: Path) -> list[str]:
    """All of it during the first training. The jobs in between fix the batches."""
    acknowledged = []
    for cycle in range(CYCLES):
        for first in (20 * cycle, 20 * cycle + 5):
            (directory / "ids.txt").write_text(f"{first}\n{first + 1}")
            acknowledged.append(operator.forget(f"samples:{directory / 'ids.txt'}")["id"])
        operator.train(1)
        operator.purge(wait=False)
    if operator.status()["training"]:
        raise SystemExit("The first training ended too soon to fix the batches.")
    return acknowledged


def outcome(operator: fedforget.Connection, state: Path, acknowledged: list[str]) -> Json:
    until(lambda: operator.status(acknowledged[-1])["purged_at"], seconds=3600, pause=0.5)
    status = operator.status()
    receipts = [
        fedforget.verify(operator.receipt(name), state / "receipts.pub") for name in acknowledged
    ]
    return {
        "digest": status["model"],
        "requests kept": [request["id"] for request in status["requests"]] == acknowledged,
        "results": [(r["status"], r["samples"], r["model_after"]) for r in status["requests"]],
        "receipts": [[event["event"] for event in receipt["events"]] for receipt in receipts],
    }


def await_job(state: Path, **fields: str) -> None:
    with closing(EventReader(state / "events.jsonl")) as events:
        wanted = {"event": "job", **fields}.items()
        until(lambda: any(wanted <= event.items() for event in events.new()), pause=0.005)


def running_job(state: Path) -> str:
    with closing(sqlite3.connect(state / "ledger.db")) as ledger:
        found = ledger.execute("SELECT kind FROM jobs WHERE status = 'running'").fetchone()
    return str(found[0]) if found else "between jobs"


with scratch() as directory:
    state = directory / "undisturbed"
    with serving(state, **SETTINGS) as (_, operator):
        expected = outcome(operator, state, queue_the_work(operator, directory))

    state, chance = directory / "killed", random.Random(0)
    hits, acknowledged = Counter[tuple[str, str]](), list[str]()
    while True:
        with serving(state, **SETTINGS) as (launcher, operator):
            acknowledged = acknowledged or queue_the_work(operator, directory)
            while hits.total() < KILLS and launcher.poll() is None:
                kind = chance.choice(["train", "forget", "purge"])
                if hits:  # the first kill comes during the first training
                    await_job(state, status="done")  # the restarted server has got going
                victim = server_app(launcher, state)
                if hits:
                    await_job(state, kind=kind, status="running")
                time.sleep(chance.uniform(0, {"train": 0.25, "forget": 0.5, "purge": 0.12}[kind]))
                whole = chance.random() < 0.3
                kill_everything(launcher) if whole else victim.kill()
                hits["everything" if whole else "ServerApp", running_job(state)] += 1
                time.sleep(0.5)
            if launcher.poll() is None:
                found = outcome(operator, state, acknowledged)
                break

header("Killed", "During", "Times")
for (victim, during), times in sorted(hits.items()):
    row(victim, during, times)
header("Compared with the undisturbed run", "Equal")
for name in expected:
    row(name, found[name] == expected[name])
raise SystemExit(found != expected)
