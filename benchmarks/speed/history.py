"""The tenth request against one after 50,000, with the server and three sites in one process."""

import json
import logging
import statistics
import sys
import time

import torch

from benchmarks.common import arguments, header, row, scratch
from benchmarks.speed.visits import write_visits
from server_app.ledger.paging import Page
from tests.support.rig import OPERATOR, Rig, deployed, tensor_bytes

REQUESTS, TIMED = 50_000, 9
SITES = ("north", "south", "west")


def submit() -> str:
    number = next(numbers)
    return str(rig.submit(f"subject:p{number // len(SITES)}", SITES[number % len(SITES)]))


def measure(name: str) -> None:
    """Medians, from sending a request to the end of its audit."""
    seconds, sizes = [], []
    for _ in range(TIMED):
        traffic.clear()
        start = time.perf_counter()
        request = submit()
        rig.drain()
        seconds.append(time.perf_counter() - start)
        sizes.append(list(map(sum, zip(*traffic, strict=True))))
    if rig.status(request)["samples"] != 1:
        raise SystemExit(rig.status(request))
    headers, tensors = (statistics.median(own) / 1000 for own in zip(*sizes, strict=True))
    documents = rig.api.receipt(OPERATOR, first), rig.api.status(OPERATOR, page=Page(10))
    kilobytes = (len(json.dumps(document, indent=2)) / 1000 for document in documents)
    row(name, f"{statistics.median(seconds):.3f}", headers, headers + tensors, *kilobytes)


def note_traffic(client: str, order, reply) -> None:
    sent, received = order.model_dump_json(), reply.content["header"]["json"]
    down = sum(
        torch.Size(shape).numel() * getattr(torch, kind).itemsize
        for group in order.carries.values()
        for kind, shape in group.fields.values()
    )
    traffic.append((len(sent) + len(received), down + tensor_bytes(reply)))


arguments(__doc__, data=False)
logging.getLogger("flwr").setLevel(logging.WARNING)
numbers, traffic = iter(range(2 * REQUESTS)), []
with scratch() as directory:
    files = {name: write_visits(directory / f"{name}.csv", 18_000, 1, 200) for name in SITES}
    rig = Rig(
        directory / "server", deployed(directory, files), method="analytic", reply_seconds=600
    )
    rig.grid.tamper, first = note_traffic, submit()
    for _ in range(4):
        rig.drain()
        submit()
    rig.drain()
    header("Request", "Seconds", "Headers, kB", "In all, kB", "First receipt, kB", "A page, kB")
    measure("The tenth")
    for served in range(1000, REQUESTS + 1, 1000):
        for _ in range(1000):
            submit()
        rig.drain()
        rig.grid.log.clear()
        print(f"{served:,} requests have been served.", file=sys.stderr, flush=True)
    measure(f"After {REQUESTS:,}")
    rig.purge()
    measure("After their purge")
    rig.close()
