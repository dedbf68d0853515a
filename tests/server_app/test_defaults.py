"""With no setting, a request ends in erasure, by a deadline that the law would accept."""

import time
from datetime import datetime

import pytest

from server_app.app import run
from server_app.ledger.standing import deadline, timestamp
from tests.support.rig import LocalGrid, simulated
from unlearning.data.opening import open_source
from unlearning.data.source import Description
from unlearning.recipes.choosing import BACKBONE, chosen_method, chosen_model
from unlearning.recipes.configuration import parse_settings
from unlearning.registry import load_method

IMAGES, TEXTS = Description(("a", "b"), 8), Description(("a", "b"), 0, text=True)
FLOATS = Description(("a", "b"), 0, shape=(3,))


@pytest.mark.parametrize(
    ("given", "data", "method"),
    [
        ({}, IMAGES, "analytic"),
        ({"image-size": 16, "seed": 3, "secure-aggregation": True}, IMAGES, "analytic"),
        ({"model": "hf:encoder"}, TEXTS, "analytic"),
        ({"model": "timm:net", "epsilon": 4}, IMAGES, "analytic"),
        ({"model": "timm:net", "analytic.stages": 2}, IMAGES, "analytic"),
        *(({"model": name}, IMAGES, "retrain") for name in ("lenet", "timm:net", "own:net")),
        *(({key: 2}, IMAGES, "retrain") for key in ("rounds", "lr", "batch-size", "fused.rounds")),
        ({"optimizer": "adamw"}, IMAGES, "retrain"),
        ({"weights": "file"}, IMAGES, "retrain"),
        ({"model": "hf:encoder", "lora-rank": 4}, TEXTS, "retrain"),
        ({}, FLOATS, "retrain"),
        ({"model": "random-features", "rounds": 3}, IMAGES, "fedwiper"),
        ({"fedwiper.shards": 2}, IMAGES, "fedwiper"),
        ({"task": "detect", "model": "timm:net"}, IMAGES, "fedwiper"),
        ({"task": "generate", "model": "hf:net"}, TEXTS, "fedwiper"),
        ({"task": "segment", "freeze": "none"}, IMAGES, "retrain"),
    ],
)
def test_auto_takes_an_exact_method_that_honours_the_settings(given, data, method):
    assert chosen_method(parse_settings(given), [data]) == method
    assert load_method(method).guarantee == "exact"


@pytest.mark.parametrize("task", ["detect", "segment", "retrieve"])
def test_tasks_start_from_a_pretrained_network(task):
    settings = {"task": task, "method": "fedwiper"}
    assert chosen_model(parse_settings(settings), [IMAGES]) == BACKBONE
    assert chosen_model(parse_settings(settings | {"weights": "own"}), [IMAGES]) != BACKBONE


def test_named_network_trains_to_the_model_that_fused_would(federate):
    assert federate(method="").digest == federate(method="fused").digest


def test_built_in_people_are_held_out_whole():
    source = open_source("writers")
    sides = {}
    for person, in_test in zip(source.subjects, source.in_test, strict=True):
        sides.setdefault(person, []).append(in_test)
    assert sides["person-7"] == [False] * 10
    assert all(len({*own}) == 1 for own in sides.values())


def single_run(directory, **config):
    small = {"state": str(directory), "analytic.width": 64, "compare": False}
    return run(LocalGrid(simulated(2)), small | config)["requests"][-1]


def test_single_run_erases_unless_it_is_to_keep_an_undo_or_a_methods_own_result(tmp_path):
    request = single_run(tmp_path / "bare")
    assert (request["target"][:8], request["samples"], request["erased"]) == ("subject:", 10, True)
    assert single_run(tmp_path / "undo", **{"undo-hours": 24})["undo_until"]
    own = single_run(
        tmp_path / "own", method="fused", rounds=2, **{"undo-hours": 0, "max-drop": 100}
    )
    assert (own["guarantee"], own["fallback"]) == ("approximate", None)


def test_one_retraining_follows_when_the_time_for_undo_ends(federate, monkeypatch):
    rig = federate(fallback="", audits="none")
    first, second = rig.forget("subject:person-3"), rig.forget("class:one")
    assert rig.status(first["id"])["guarantee"] == "reversible"
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 25 * 3600)
    rig.drain()
    assert rig.status(first["id"])["erased"] and rig.status(second["id"])["erased"]
    assert [job["kind"] for job in rig.status()["jobs"]].count("retrain") == 1
    assert rig.digest == federate(exclude="subject:person-3;class:one").digest


def test_someone_who_was_left_suppressed_is_erased_at_the_next_start(federate):
    rig = federate(audits="none")
    request = rig.forget("subject:person-3")
    rig.purge()
    assert not rig.status(request["id"])["erased"]
    rig.config["fallback"] = "auto"
    rig.open().drain()
    assert rig.status(request["id"])["erased"]


def test_result_that_does_too_much_harm_is_replaced_and_does_not_fail(federate):
    rig = federate(fallback="", max_drop=0, audits="none", gradient_ascent__lr=1)
    assert rig.forget("client:1", method="gradient-ascent")["guarantee"] == "exact"


@pytest.mark.parametrize(
    ("received", "days", "due"),
    [
        ("2026-01-31T00:00Z", None, "2026-02-28T23:59:59Z"),
        ("2028-01-30T23:00Z", None, "2028-02-29T23:59:59Z"),
        ("2026-02-01T09:00Z", None, "2026-03-01T23:59:59Z"),
        ("2026-11-30T09:00Z", None, "2026-12-30T23:59:59Z"),
        ("2026-12-31T09:00Z", None, "2027-01-31T23:59:59Z"),
        ("2026-02-01T09:00Z", 30, "2026-03-03T23:59:59Z"),
        ("2026-02-01T09:00Z", 0.5, "2026-02-01T21:00:00Z"),
    ],
)
def test_deadline_is_a_calendar_month_to_the_end_of_its_day(received, days, due):
    assert timestamp(deadline(datetime.fromisoformat(received).timestamp(), days)) == due


def test_deadline_stays_when_the_setting_changes_and_lasts_through_its_day(clinic, monkeypatch):
    request = clinic.forget("subject:P1", "north", received="2026-01-31")
    clinic.config["deadline-days"] = 90
    assert clinic.open().status(request["id"])["deadline"] == "2026-02-28T23:59:59Z"
    assert request["deadline_days"] == 28
    for moment, late in (("2026-02-28T23:00Z", 0), ("2026-03-01T00:00Z", 1)):
        monkeypatch.setattr(time, "time", datetime.fromisoformat(moment).timestamp)
        assert clinic.status(request["id"])["overdue"] == clinic.status()["erasure_overdue"] == late
