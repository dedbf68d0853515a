"""Requests that wait for one another, and the test of what one alone gives away."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from server_app.app import run
from server_app.report import results
from server_app.report.page import write_report
from tests.privacy.conftest import NOISY
from tests.support import samples
from tests.support.rig import OPERATOR, LocalGrid, simulated
from unlearning.errors import InputError


@pytest.fixture
def later(monkeypatch):
    real, passed = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: real() + 3600 * sum(passed))
    return passed.append


def standing(rig):
    rig.drain()
    return [request["status"] for request in rig.status()["requests"]]


def test_requests_share_one_draw_a_day(with_kits, later, capsys):
    rig = with_kits(**NOISY | {"batch_hours": ""}, epsilon=4)
    assert rig.forget("subject:person-12", "north")["status"] == "done"  # after a quiet day
    first = rig.forget("subject:person-13", "north")
    assert first["status"] == "queued"
    due = datetime.fromisoformat(first["batch_due"]) - datetime.fromisoformat(first["submitted_at"])
    assert due == timedelta(hours=24)
    results.show_request(first)
    assert f"until {first['batch_due']}" in capsys.readouterr().out
    later(23)
    rig.submit("subject:person-14", "north")
    assert standing(rig) == ["done", "queued", "queued"]
    later(1)
    assert standing(rig) == ["done"] * 3
    assert rig.status()["privacy"]["draws"] == 4 + 2
    assert "batch_due" not in rig.status(first["id"])


@pytest.mark.parametrize("epsilon", [4, ""])
def test_undo_is_offered_only_without_noise(epsilon, federate, capsys):
    rig = federate(**NOISY, epsilon=epsilon)
    rig.forget("subject:person-1")
    results.show_summary(rig.status())
    write_report(rig.state, rig.ledger)
    assert ("can be undone" in capsys.readouterr().out) == (not epsilon)
    assert ("for undo" in rig.state.report.read_text()) == (not epsilon)


def test_deadline_or_a_job_ends_the_wait(federate, later):
    rig = federate(**NOISY | {"batch_hours": 1000})
    received = (datetime.now(UTC) - timedelta(days=13)).isoformat()
    rig.submit("subject:person-1", received=received)
    assert standing(rig) == ["queued"]
    later(3 * 24)  # half of the month, less the time for the purge, has passed
    assert standing(rig) == ["done"]
    rig.submit("subject:person-2")
    assert standing(rig) == ["done", "queued"]
    rig.purge()
    assert all(request["erased"] for request in rig.status()["requests"])


def test_waiting_request_does_not_take_new_ones_along(with_kits, later):
    rig = with_kits(**NOISY | {"batch_hours": 1})
    rig.grid.offline.add("south")
    rig.submit("subject:person-25", "south")
    later(1)
    assert standing(rig) == ["waiting"]
    rig.submit("subject:person-13", "north")
    rig.grid.offline.clear()
    assert standing(rig) == ["done", "queued"]


def test_run_that_ends_cannot_wait_for_a_batch(tmp_path):
    with pytest.raises(InputError, match="batch-hours needs a server that stays up"):
        run(LocalGrid(simulated(2)), {"state": str(tmp_path / "state"), "batch-hours": 1})


def differencing(rig, target):
    request = rig.forget(target)
    rig.api.audit(OPERATOR, request["id"])
    rig.drain()
    audit = rig.status(request["id"])["audit"]
    return audit, next((t for t in audit["tests"] if t["test"] == "differencing"), None)


def test_audit_shows_that_a_small_request_exposes_its_row_without_noise(
    federate, tmp_path, monkeypatch
):
    given = NOISY | {"analytic__width": 256, "partition": "iid"}
    one = samples.id_list(tmp_path / "ids.txt", ["scan-0100"])
    assert differencing(federate(**given), one)[1]["outcome"] == "passed"

    monkeypatch.setattr("strategies.base.method.ServerMethod.noise_secret", lambda *_: None)
    rig = federate(**given)
    audit, test = differencing(rig, one)
    assert (audit["verdict"], test["outcome"], test["found"]) == ("exact", "exposed", 1)
    assert f"picks out 1 of the 1 forgotten rows among {test['candidates']}" in audit["reason"]
    assert 100 < test["candidates"] < 200

    assert differencing(rig, "class:two")[1] is None


def test_audit_tries_the_attack_on_any_classifier(federate, tmp_path):
    one = samples.id_list(tmp_path / "ids.txt", ["scan-0100"])
    assert differencing(federate(method="retrain"), one)[1]["rows"] == 1
