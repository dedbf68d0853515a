"""One subject against 100 queued ones, and the analytic method against training again."""

import statistics
import time
from contextlib import closing
from pathlib import Path

from benchmarks.common import RESNET, arguments, header, row, scratch
from benchmarks.speed.people import SETTINGS, write_people
from fedforget import Connection
from fedforget.launcher.progress import EventReader
from tests.flower.processes import serving, until

REPEATS = 5


def served(operator: Connection, state: Path, subjects: list[int]) -> float:
    """Seconds from the start of their batch until its model and receipts are committed."""
    moments: dict[str, float] = {}
    with closing(EventReader(state / "events.jsonl")) as events:
        for _ in range(2):  # the requests queue up behind these
            operator.train(1)
        ids = [operator.forget(f"subject:train-{number}")["id"] for number in subjects]
        while "published" not in moments:
            time.sleep(0.005)
            for event in events.new():
                moments.setdefault(event.get("kind", event["event"]), time.perf_counter())
                if event.get("error"):
                    raise SystemExit(event["error"])
    until(lambda: operator.status()["phase"] == "idle", pause=0.5)
    if operator.status(ids[0])["batch_size"] != len(subjects):
        raise SystemExit("The requests were not served together.")
    return moments["published"] - moments["forget"]


arguments(__doc__, data=False)
header("Method", "One subject, s", "100 subjects, s", "Ratio")
with scratch() as directory:
    common = {"data": write_people(directory / "people"), "audits": "none", **SETTINGS}
    set_ups = {"fused": {"model": "lenet", "rounds": 3}, "analytic": {"model": RESNET}}
    for method, own in set_ups.items():
        settings = (
            common | own | {"method": method, "image_size": 64 if method == "analytic" else 28}
        )
        with serving(state := directory / method, 10, **settings) as (_, operator):
            until(lambda: operator.status()["training"], seconds=3600, pause=1)
            one, many = [], []
            for first in range(0, 101 * REPEATS, 101):
                one.append(served(operator, state, [first]))
                many.append(served(operator, state, list(range(first + 1, first + 101))))
            if method == "analytic":
                last = operator.forget(f"subject:train-{101 * REPEATS}", wait=True)
                last = operator.audit(last["id"], wait=True)
        alone, together = statistics.median(one), statistics.median(many)
        row(method, f"{alone:.2f}", f"{together:.2f}", together / alone)

again = last["metrics"]["retrain"]["seconds"]
header("Analytic, again from the images, s", "Times as long as one subject", "Verdict")
row(again, round(again / alone), last["audit"]["verdict"])
