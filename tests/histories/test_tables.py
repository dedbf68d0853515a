"""Random histories of small tables, whose summary changes often."""

import random

import pytest

from tests.support.cohorts import NARROW, OUTLIER, TABLE, cohort
from tests.support.rig import Rig, deployed

SITES = {"north": 0, "south": 100, "west": 200}
SETTINGS = {
    "analytic": NARROW,
    "fedwiper": TABLE | {"method": "fedwiper", "rounds": 2, "fedwiper__shards": 2},
    "retrain": TABLE | {"method": "retrain", "rounds": 1},
}
CASES = [("analytic", task) for task in ("classify", "regress", "multilabel")]
CASES += [("fedwiper", "classify"), ("retrain", "regress")]


class Federation:
    def __init__(self, directory, people, method, task):
        directory.mkdir()
        self.directory, self.task = directory, task
        files = {site: self.write(site, numbers) for site, numbers in people.items()}
        settings = SETTINGS[method] | {"task": task, "undo_hours": -1}
        self.rig = Rig(directory / "server", deployed(directory, files), **settings)

    def write(self, site, numbers):
        return cohort(
            self.directory / f"{site}.csv", sorted(numbers), self.task, [SITES[site] + 99]
        )


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 5))]
)
@pytest.mark.parametrize(("method", "task"), CASES)
def test_every_model_is_that_of_a_fresh_federation(method, task, seed, tmp_path):
    chance = random.Random(seed)
    people = {site: set(range(first, first + 12)) for site, first in SITES.items()}
    people["north"].add(OUTLIER)
    federation = Federation(tmp_path / "old", people, method, task)
    rig, summaries, last = federation.rig, [federation.rig.model.summary], None
    steps = ["person"] * 2 + ["outlier", "several", "undo", "purge", "restart", "site"]
    steps += ["new rows", "deleted"] * (method == "analytic")
    chance.shuffle(steps)
    for number, step in enumerate(steps):
        site = chance.choice(sorted(people))
        before = {name: set(numbers) for name, numbers in people.items()}
        if step in ("person", "several", "deleted"):
            leaving = chance.sample(sorted(people[site]), 5 if step == "several" else 1)
            people[site] -= {*leaving}
            if step == "deleted":  # the site's stored cells must do
                assert rig.purge()["status"] == "done"
                federation.write(site, people[site])
            last = rig.forget(f"subject:{','.join(f'P{n}' for n in leaving)}", site), before
            last = None if step == "deleted" else last
        elif step == "outlier" and OUTLIER in people.get("north", ()):
            people["north"].remove(OUTLIER)
            last = rig.forget(f"subject:P{OUTLIER}", "north"), before
        elif step == "site":
            del people[site]
            last = rig.forget(f"client:{site}"), before
        elif step == "undo" and last:
            assert rig.undo(last[0])["status"] == "done"
            people, last = last[1], None
        elif step == "new rows":
            people[site] |= set(range(SITES[site] + 50, SITES[site] + 70))
            federation.write(site, people[site] | set(range(SITES[site], SITES[site] + 12)))
            last = rig.train() and None
        elif step == "purge":
            last = rig.purge() and None
        elif step == "restart":
            rig.open().drain()
        fresh = Federation(tmp_path / f"fresh-{number}", people, method, task).rig
        assert rig.digest == fresh.digest, steps[: number + 1]
        fresh.close()
        summaries.append(rig.model.summary)
    rig.close()
    assert len({*summaries}) > 1
