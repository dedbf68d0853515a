"""60,000 and 600,000 training rows: time from the command to a model, and a client's memory."""

import time

from benchmarks.common import arguments, header, peak_mib, row, scratch
from benchmarks.speed.people import SETTINGS, write_people
from tests.flower.processes import descendants, serving, until

arguments(__doc__, data=False)
found = []
for copies in (1, 10):
    with scratch() as directory:
        settings = {"data": write_people(directory / "people", copies), **SETTINGS}
        settings |= {"model": "lenet", "image_size": 28, "rounds": 1, "audits": "none"}
        start = time.monotonic()
        with serving(directory / "state", 10, **settings) as (launcher, operator):
            training = until(lambda: operator.status()["training"], 3600, pause=1)["seconds"]
            whole = time.monotonic() - start
            forgetting = operator.forget("class:Bag", method="fucrt", wait=True)["seconds"]
            engine = [p for p in descendants(launcher) if "fedforget.flower.engine" in p.cmdline()]
            workers = [process for process in engine if not process.children()]
            found.append([whole, training, forgetting, max(map(peak_mib, workers))])

header("Rows", "Start to model, s", "The round, s", "Forgetting a class, s", "Client, MiB")
row("60,000", *found[0])
row("600,000", *found[1])
row("Ratio", *(f"{large / small:.2f}" for small, large in zip(*found, strict=True)))
