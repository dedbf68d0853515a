"""What keeps large federations within bounds changes no result."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from strategies.messaging import client_manager, spool, transport
from tests.support.suites import slow
from unlearning.models.linearised import LinearisedForm
from unlearning.rows.id_columns import is_among
from unlearning.tensors import counted, digest, summed, weighted_mean


@pytest.mark.parametrize(
    "method", ["fused", "analytic", "federaser", *slow("sata", "foul", "fedwiper")]
)
def test_replies_on_disk_and_few_in_flight_give_the_same_model(method, federate, monkeypatch):
    settings = {"method": method, "nodes": 5, "reply_seconds": 60, "audits": "none", "rounds": 2}
    settings |= {"sata__escrow": True, "sata__lambda": 0.1, "foul__rounds": 2, "fused__rounds": 1}
    expected = federate(**settings).forget("client:1")["model_after"]
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 0)
    for module in (transport, client_manager):
        monkeypatch.setattr(module, "IN_FLIGHT", 2)
    rig, unanswered = federate(start=False, order_seed=1, **settings), []
    rig.grid.tamper = lambda *_: unanswered.append(len(rig.grid._replies) + 1)
    rig.open().drain()
    assert rig.forget("client:1")["model_after"] == expected is not None
    assert max(unanswered) == 2


def test_spool_keeps_what_exceeds_its_room_in_a_file_without_a_name(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 5000)
    spooled, sent = (
        spool.Spool(str(tmp_path)),
        [counted({"w": torch.rand(1000)}, n) for n in (1, 2, 3)],
    )
    held = [spooled.held({"update": group}) for group in sent]
    found = [reply["update"] for reply in held]
    assert [group is own for group, own in zip(found, sent, strict=True)] == [True, False, False]
    assert list(map(digest, found)) == list(map(digest, sent))
    assert "loss" not in held[0]
    assert not list(tmp_path.iterdir())


def test_analytic_total_is_that_of_the_remaining_clients(federate):
    rig = federate(method="analytic", nodes=4)
    rig.submit("client:1")
    rig.forget("subject:person-3")
    rig.train()
    own = {name: part.load() for name, part in rig.model.private.items()}
    total = own.pop("total")
    assert sorted(own) == ["sums/0", "sums/2", "sums/3"]
    assert digest(summed(own.values(), counted(rig.server.model.form.empty_sums(), 0))) == digest(
        total
    )


def test_cached_scores_save_work_change_nothing_and_go_at_the_purge(federate, monkeypatch):
    def files(rig):
        return list(rig.directory.glob("clients/*/models/default/cache/trained-*"))

    settings = {"method": "sata", "audits": "none", "max_drop": 100, "sata__floor": 100}
    settings |= {"sata__recovery_rounds": 0}
    rig = federate(**settings)
    request = rig.forget("client:1")
    assert files(rig)
    rig.purge()
    assert not files(rig)
    monkeypatch.setattr(LinearisedForm, "scores_are_cached", False)
    uncached = federate(**settings).forget("client:1")
    assert request["model_after"] == uncached["model_after"]
    assert request["metrics"] == uncached["metrics"]
    assert request["flops"] == pytest.approx(uncached["flops"] / 2, rel=0.01)


def test_largest_clients_are_asked_first(federate):
    rig = federate(nodes=5)
    sizes = [
        rig.server.federation.clients.rows[c] for c, order, _, _ in rig.grid.log if order.round == 2
    ]
    assert sizes == sorted(set(sizes), reverse=True)


@given(st.lists(st.tuples(st.floats(-100, 100, width=32), st.integers(0, 10**6)), min_size=1))
def test_running_mean_is_the_weighted_mean(pairs):
    mean = weighted_mean(counted({"w": torch.tensor(value)}, count) for value, count in pairs)
    if any(count for _, count in pairs):
        values, counts = zip(*pairs, strict=True)
        assert mean["w"].item() == pytest.approx(np.average(values, weights=counts), abs=1e-3)
    else:
        assert mean == {}


@given(*[st.lists(st.text("ab", max_size=4), max_size=30)] * 2)
def test_hashed_membership_is_numpys(values, others):
    values, others = np.array(values, "S32"), np.array(others, "S32")
    assert is_among(values, others).tolist() == np.isin(values, others).tolist()
