"""One subject against 100 queued ones, and the analytic method against training again."""

import statistics
from pathlib import Path

from benchmarks.common import RESNET, arguments, header, row, scratch
from benchmarks.speed.people import SETTINGS, write_people
from benchmarks.speed.timing import until_published
from fedforget import Connection
from tests.flower.processes import serving, until

REPEATS = 5
SET_UPS = {
    "fused": {"model": "lenet", "rounds": 3, "image_size": 28},
    "analytic": {"model": RESNET},
}


def served(operator: Connection, state: Path, subjects: range, at: str | None = None) -> float:
    return until_published(operator, state, [f"subject:train-{n}" for n in subjects], at)


arguments(__doc__, data=False)
header("Method", "One subject at its site, s", "One at any site, s", "100 subjects, s")
with scratch() as directory:
    common = {"data": write_people(directory / "people"), "audits": "none", **SETTINGS}
    for method, own in SET_UPS.items():
        with serving(state := directory / method, 10, **common | own, method=method) as (
            _,
            operator,
        ):
            until(lambda: operator.status()["training"], seconds=3600, pause=1)
            times = [
                (
                    served(operator, state, range(first, first + 1), str(first % 10)),
                    served(operator, state, range(first + 1, first + 2)),
                    served(operator, state, range(first + 2, first + 102)),
                )
                for first in range(0, 102 * REPEATS, 102)
            ]
            medians = list(map(statistics.median, zip(*times, strict=True)))
            row(method, *(f"{seconds:.2f}" for seconds in medians))
            if method == "analytic":
                last = operator.forget(f"subject:train-{102 * REPEATS}", wait=True)
                last = operator.audit(last["id"], wait=True)

again = last["metrics"]["retrain"]["seconds"]
header("Analytic, again from the images, s", "Against one at its site", "At any site", "Verdict")
row(again, round(again / medians[0]), round(again / medians[1]), last["audit"]["verdict"])
