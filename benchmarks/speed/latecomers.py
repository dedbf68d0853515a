"""Forgetting a person of the last of ten monthly exports, and one of the first.

Each export has all rows so far, and gets three rounds. Only the second request replays them all.
"""

from functools import partial

import fedforget
from benchmarks.common import arguments, header, row, scratch
from benchmarks.speed.visits import write_visits
from tests.flower.deployment import deployed

MONTHS, ROUNDS, FIRST, MONTHLY = 10, 3, 5000, 500  # the last two are rows at each site

export = partial(write_visits, test_rows=0)
arguments(__doc__, data=False)
header("Method", "The last month's, s", "The first month's, s", "Ratio")
for method in ("retrain", "fedwiper"):
    with scratch() as directory:
        files = {site: export(directory / f"{site}.csv", FIRST) for site in ("a", "b")}
        with deployed(directory, files) as federation:
            federation.start("server", method=method, rounds=ROUNDS, audits="none")
            for site in files:
                federation.start(site)
            federation.trained()
            with fedforget.connect(profile=federation.kits / "operator/profile.json") as operator:
                for month in range(1, MONTHS):
                    for file in files.values():
                        export(file, FIRST + month * MONTHLY)
                    operator.train(ROUNDS, wait=True)
                people = (FIRST + (MONTHS - 1) * MONTHLY) // 4 - 5, 7
                late, early = (
                    operator.forget(f"subject:p{person}", at="a", wait=True) for person in people
                )
    if (late["rounds"], early["rounds"]) != (ROUNDS, MONTHS * ROUNDS):
        raise SystemExit(f"They took {late['rounds']} and {early['rounds']} rounds.")
    row(method, late["seconds"], early["seconds"], early["seconds"] / late["seconds"])
