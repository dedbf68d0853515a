"""How long a node that does not answer is waited for. The clock is the test's own."""

from types import SimpleNamespace

import pytest
from flwr.app import Message, RecordDict

import tests.support.rig  # noqa: F401  (it gives Flower's messages a sender)
from strategies.messaging import liveness

GRID = SimpleNamespace(push_messages=lambda messages: ["id"], pull_messages=lambda ids: [])


@pytest.mark.parametrize(
    ("delays", "others", "patience"),
    [([], 0, 6), ([20, 2], 0, 6), ([2, 3, 25, 2], 0, 6), ([10, 2, 10], 0, 15), ([2, 2], 8, 12)],
    ids=["new", "slow to start", "once paused", "usually slow", "all are slow now"],
)
def test_patience_follows_the_usual_delay(delays, others, patience, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(liveness, "time", clock)
    nodes, now = liveness.Liveness(GRID), 0
    nodes.behind_superlink = True
    for delay in delays:
        nodes.answered(1, delay)
    nodes.probe([1], RecordDict)
    nodes.answered(2, others)
    now = patience
    assert not nodes.is_overdue(1)
    now = patience + 1
    assert nodes.is_overdue(1)


@pytest.mark.parametrize(("patient", "patience"), [(False, 10), (True, 80)])
def test_upload_is_awaited_for_as_long_as_it_shows_life(patient, patience, monkeypatch):
    now, sign = 0, 0
    monkeypatch.setattr(liveness, "time", SimpleNamespace(monotonic=lambda: now))
    nodes = liveness.Liveness(GRID)
    nodes.patient, nodes.uploads = patient, lambda: {1: sign}

    def overdue_after(seconds):
        nonlocal now
        now += seconds
        nodes.poll()
        return nodes.is_overdue(1)

    for _ in range(50):
        sign += 1
        assert not overdue_after(9)
    assert not overdue_after(patience)
    assert overdue_after(1) and not nodes.is_overdue(2)
    sign += 1
    assert not overdue_after(1)


def test_a_probe_goes_only_to_a_node_with_work_and_is_older_than_that():
    pushed = []
    grid = SimpleNamespace(push_messages=lambda sent: pushed.extend(sent) or ["probe", "work"])
    nodes, work = liveness.Liveness(grid), Message(RecordDict(), 1, "train")
    nodes.probe_when_asked([1, 2], RecordDict)
    assert nodes.push([work], [1]) == ["work"]
    by_age = sorted((one.metadata for one in reversed(pushed)), key=lambda one: one.created_at)
    assert [(one.dst_node_id, one.message_type) for one in by_age] == [(1, "query"), (1, "train")]
