"""With kits, a request on one `analytic` model and on ten, and what an idle one adds to a node."""

import statistics
import time

import psutil

import fedforget
from benchmarks.common import arguments, header, row, scratch
from benchmarks.speed.visits import write_visits
from tests.flower.deployment import Deployment, deployed
from tests.flower.processes import descendants, until

REQUESTS = 5


def timed(operator: fedforget.Connection, person: int) -> float:
    until(lambda: operator.status(limit=1)["phase"] == "idle", pause=0.2)
    start = time.monotonic()
    name = operator.forget(f"subject:p{person}", at="north", wait=True)["id"]
    operator.purge()
    seconds = time.monotonic() - start
    if (state := operator.case(name)["state"]) != "erased":
        raise SystemExit(f"The case is {state}.")
    return seconds


def idle_megabytes(federation: Deployment, operator: fedforget.Connection) -> float:
    until(lambda: operator.status(limit=1)["phase"] == "idle", pause=0.2)
    time.sleep(5)
    node = federation.processes["north"]
    processes = [psutil.Process(node.pid), *descendants(node)]
    return sum(process.memory_full_info().pss for process in processes) / 1e6


arguments(__doc__, data=False)
header("Models", "Until the person is erased, s", "An idle node, MB")
with scratch() as directory:
    files = {name: write_visits(directory / f"{name}.csv", 4000) for name in ("north", "south")}
    with deployed(directory, files) as federation:
        federation.start("server", min_clients=len(files))
        for name in files:
            federation.start(name)
        federation.trained()
        found = []
        with fedforget.connect(profile=federation.kits / "operator/profile.json") as operator:
            for count in (1, 10):
                for number in range(1, count):
                    operator.add_model(f"model-{number}", {"seed": number}, wait=True)
                people = range(count * REQUESTS, (count + 1) * REQUESTS)
                seconds = statistics.median(timed(operator, person) for person in people)
                found.append((seconds, idle_megabytes(federation, operator)))
                row(count, f"{seconds:.2f}", found[-1][1])
(one, small), (ten, large) = found
row("Ratio, and MB for each", f"{ten / one:.2f}", (large - small) / 9)
