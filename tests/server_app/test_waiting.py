"""A request ends only when it is served, answered or withdrawn, and counts until then."""

import errno
from datetime import date, timedelta

import pytest

from client_app import answering
from server_app.jobs import schedule
from server_app.ledger.cases.listing import CasePage
from server_app.ledger.paging import Page
from server_app.ledger.store import ModelStore
from server_app.service.metrics import Metrics
from tests.server_app.test_requests import retry_now
from tests.support.rig import OPERATOR

LATE = str(date.today() - timedelta(40))


def counts(rig):
    """Of the requests that are overdue, from each place that has one."""
    gauges = {one.name: one.samples[0].value for one in Metrics(rig.server).collect()}
    return {
        rig.status()["erasure_overdue"],
        rig.api.status(OPERATOR, page=Page(only="overdue"))["total"],
        rig.api.cases.listed(OPERATOR, CasePage())["counts"]["overdue"],
        sum(request["overdue"] for request in rig.status()["requests"]),
        gauges["fedforget_overdue_requests"],
        gauges["fedforget_erasure_overdue_requests"],
        len(rig.cases("to-do")),
    }


def failing(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize(
    ("owner", "name", "error", "words"),
    [
        (answering, "run_step", OSError(errno.ENOSPC, "No space left on device"), "its disk"),
        (answering, "run_step", MemoryError(), "Give its machine"),
        (ModelStore, "save", MemoryError(), "The server ran out of memory"),
    ],
)
def test_request_waits_for_room_and_memory(owner, name, error, words, clinic, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, failing(error))
        request = clinic.forget("subject:P1", "north", received=LATE)
    assert request["status"] == "waiting" and words in request["error"]
    assert counts(clinic) == {1}
    assert (words in clinic.status()["client_problems"].get("north", "")) == (owner is answering)
    retry_now(clinic, monkeypatch)
    assert clinic.status(request["id"])["samples"] == 2
    assert clinic.status()["client_problems"] == {}


@pytest.mark.parametrize("end", ["withdrawn", "served by another"])
def test_failed_request_counts_until_a_person_has_dealt_with_it(end, clinic, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(answering, "run_step", failing(RuntimeError("a fault of the program")))
        request = clinic.forget("subject:P1", "north", received=LATE)
    assert request["status"] == "failed" and counts(clinic) == {1}
    assert request["advice"].endswith(f": fedforget cancel {request['id']}")
    assert request["id"].encode() in clinic.api.export(OPERATOR)["model.json"]
    clinic.forget("subject:P2", "north")
    clinic.purge()
    assert counts(clinic) == {1}
    if end == "withdrawn":
        clinic.api.cancel(OPERATOR, request["id"])
    else:
        later = clinic.forget("subject:P3,P1", "north")
        assert clinic.status(request["id"])["repeated_as"] == later["id"]
        clinic.purge()
    assert counts(clinic) == {0}


def test_requests_that_wait_for_an_absent_site_do_not_crowd_out_the_others(clinic, monkeypatch):
    monkeypatch.setattr(schedule, "MAX_BATCH", 3)
    clinic.grid.offline = {"south"}
    for n in range(4):
        assert clinic.forget(f"subject:S{n}", "south")["status"] == "waiting"
    asked = [clinic.submit(f"subject:P{n}", "north") for n in (1, 2, 3)]
    clinic.drain()
    served = [clinic.status(one) for one in asked]
    assert [one["status"] for one in served] == ["done"] * 3
    assert len({one["model_after"] for one in served}) == 1
