"""How long a served federation takes for a batch of requests."""

import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from fedforget import Connection
from fedforget.launcher.progress import EventReader
from tests.flower.processes import until


def until_published(
    operator: Connection, state: Path, targets: Sequence[str], at: str | None = None
) -> float:
    """Seconds from the start of their batch until its model and receipts are committed.

    A single request is timed from the call that sends it.
    """
    moments = {"forget": time.perf_counter()} if len(targets) == 1 else {}
    with closing(EventReader(state / "events.jsonl")) as events:
        for _ in range(2 if len(targets) > 1 else 0):  # the requests queue up behind these
            operator.train(1)
        ids = [operator.forget(target, at=at)["id"] for target in targets]
        while "published" not in moments:
            time.sleep(0.002)
            for event in events.new():
                moments.setdefault(event.get("kind", event["event"]), time.perf_counter())
                if event.get("error"):
                    raise SystemExit(event["error"])
    until(lambda: operator.status(limit=1)["phase"] == "idle", pause=0.2)
    if operator.status(ids[0])["batch_size"] != len(targets):
        raise SystemExit("The requests were not served together.")
    return moments["published"] - moments["forget"]


def round_endings(state: Path, rounds: int) -> list[float]:
    endings: list[float] = []
    until(state.exists)
    with closing(EventReader(state / "events.jsonl")) as events:

        def ended() -> bool:
            endings.extend(time.time() for event in events.new() if event["event"] == "round")
            return len(endings) >= rounds

        until(ended, seconds=1800, pause=0.02)
    return endings
