"""A replay begins at the last restart point that never saw the rows."""

import itertools

import pytest

from strategies.base import restarts
from tests.support.cohorts import TABLE, patient
from tests.support.files import as_csv, write

MONTHS = 4
METHODS = {
    "retrain": {"method": "retrain"},
    "fedwiper": {"method": "fedwiper", "fedwiper__shards": 2},
}


@pytest.fixture
def monthly(deploy, tmp_path):
    """Makes federations that train two rounds on each month's export. `Pm-n` came in month m."""
    numbers = itertools.count()

    def make(method, without=(), months=MONTHS):
        directory = tmp_path / f"exports-{next(numbers)}"

        def export(month):
            files = {}
            for site, first in (("north", 0), ("south", 1000)):
                people = itertools.product(range(month + 1), range(first, first + 30))
                rows = [
                    patient(30 * m + n) | {"subject": f"P{m}-{n}", "split": "train"}
                    for m, n in people
                    if f"P{m}-{n}" not in without
                ]
                files[site] = write(directory / f"{site}.csv", as_csv(rows))
            return files

        quick = {"rounds": 2, "local_epochs": 1, "undo_hours": -1, "fallback": "none"}
        rig = deploy(export(0), **TABLE | METHODS[method] | quick | {"max_drop": 100})
        for month in range(1, months):
            export(month)
            assert rig.train(2)["admitted"]
        return rig

    return make


def stored_parts(rig):
    return {path.name for path in rig.state.models.glob("*.safetensors")}


@pytest.mark.parametrize("method", METHODS)
def test_late_rows_cost_only_the_rounds_since_they_came(method, monthly):
    rig, gone = monthly(method), []
    assert rig.preview("subject:P3-1", "north")["expected"]["rounds"] == 2
    for person, rounds in (("P3-1", 2), ("P1-2", 6), ("P2-3", 4), ("P0-4", 8), ("P3-5", 2)):
        request = rig.forget(f"subject:{person}", "north")
        gone.append(person)
        assert (request["guarantee"], request["rounds"]) == ("exact", rounds)
        if person in ("P2-3", "P3-5"):
            rig.purge()
            fresh = monthly(method, gone)
            assert rig.digest == fresh.digest
            assert stored_parts(rig) == stored_parts(fresh) != set()


@pytest.mark.parametrize("method", METHODS)
def test_undo_brings_the_points_back(method, monthly):
    rig = monthly(method)
    first = rig.forget("subject:P1-1", "north")
    rig.forget("subject:P2-1", "north")
    rig.undo(first)
    assert rig.forget("subject:P3-1", "north", method="retrain")["rounds"] == 2
    assert rig.digest == monthly(method, ["P2-1", "P3-1"]).digest


def test_edited_model_has_no_points(monthly):
    rig = monthly("retrain", months=3)
    rig.forget("subject:P0-1", "north", method="finetune")
    rig.train(1)
    assert not rig.model.private
    assert rig.forget("subject:P2-1", "north")["rounds"] == 7


def test_only_the_last_twelve_are_kept(monthly):
    rig = monthly("retrain", months=1)
    for _ in range(14):
        rig.train(1)
    assert restarts.rounds_of(rig.model) == list(range(4, 16)) and len(rig.model.private) == 12
