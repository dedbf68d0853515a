"""Forgetting one subject with `analytic`, at a site of 6,000 rows and at one of 600,000."""

import statistics

from benchmarks.common import arguments, header, row, scratch
from benchmarks.speed.timing import until_published
from benchmarks.speed.visits import write_visits
from tests.flower.processes import serving, until

arguments(__doc__, data=False)
header("Rows at the site", "Training, s", "One subject, s")
found = []
for rows in (6000, 600_000):
    with scratch() as directory:
        data, state = write_visits(directory / "visits.csv", rows, 10), directory / "state"
        with serving(state, 1, data=data, method="analytic") as (_, operator):
            training = until(lambda: operator.status()["training"], 3600, pause=1)["seconds"]
            times = [until_published(operator, state, [f"subject:p{n}"]) for n in range(9)]
    found.append(statistics.median(times))
    row(f"{rows:,}", training, f"{found[-1]:.3f}")
row("Ratio", "", f"{found[1] / found[0]:.2f}")
