"""From a request to its verified receipt, with a SuperLink and two SuperNodes over TLS."""

import statistics
import time
from pathlib import Path

import fedforget
from benchmarks.common import arguments, header, row, scratch, two_sites
from tests.flower.deployment import deployed
from tests.flower.processes import paused, until


def timed(site: fedforget.Connection, kit: Path, person: int) -> tuple[float, float]:
    start, asked = time.monotonic(), {"target": f"subject:person-{person}", "key": str(person)}
    name = site.forget(**asked)["id"]
    until(lambda: site.status(name)["status"] == "done", pause=0.1)
    fedforget.verify(site.receipt(name), kit / "receipts.pub")
    receipt = time.monotonic() - start
    site.forget(**asked, wait=True)
    return receipt, time.monotonic() - start


arguments(__doc__, data=False)
header("Method", "The other site", "To the receipt, s", "To the audit's end, s")
for method in ("analytic", "fused"):
    with scratch() as directory:
        files = two_sites(directory)
        with deployed(directory, files) as federation:
            federation.start_all(method=method, max_drop=100)
            federation.trained()
            times, kit = {"answers": [], "is silent": []}, federation.kit("north")
            # With only its executor stopped, a node stays connected.
            silenced = {"answers": [], "is silent": [federation.process("south", "executor")]}
            with fedforget.connect(profile=kit / "profile.json") as site:
                for person, other in enumerate([*times] * 3):
                    time.sleep(25)  # an idle node polls least often
                    with paused(silenced[other]):
                        times[other].append(timed(site, kit, person))
        for other, measured in times.items():
            row(method, other, *map(statistics.median, zip(*measured, strict=True)))
