"""From a request to its verified receipt, with a SuperLink and two SuperNodes over TLS."""

import statistics
import time

import fedforget
from benchmarks.common import arguments, header, row, scratch
from tests import samples
from tests.flower.deployment import deployed
from tests.flower.processes import until

arguments(__doc__, data=False)
header("Method", "Rounds", "To the receipt, s", "To the audit's end, s")
for method in ("analytic", "fused"):
    with scratch() as directory:
        files = {
            name: samples.write(directory / f"{name}.parquet", samples.rows(start, start + 192))
            for name, start in (("north", 0), ("south", 192))
        }
        with deployed(directory, files) as federation:
            federation.start_all(method=method, max_drop=100)
            federation.trained()
            receipts, audits, kit = [], [], federation.kit("north")
            with fedforget.connect(profile=kit / "profile.json") as site:
                for person in range(3):
                    time.sleep(30)  # an idle node polls least often
                    start, asked = time.monotonic(), {"target": f"subject:person-{person}"}
                    name = site.forget(**asked, key=str(person))["id"]
                    until(lambda name=name: site.status(name)["status"] == "done", pause=0.1)
                    fedforget.verify(site.receipt(name), kit / "receipts.pub")
                    receipts.append(time.monotonic() - start)
                    request = site.forget(**asked, key=str(person), wait=True)
                    audits.append(time.monotonic() - start)
        row(method, request["rounds"], statistics.median(receipts), statistics.median(audits))
