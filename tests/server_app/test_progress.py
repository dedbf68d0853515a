"""A request waits only for what it needs, and everyone is told how to end the wait."""

import errno
import os
import shutil
import time

import pytest
import torch

from server_app.kit_status import KitStatus, write_kit_status
from server_app.service.tokens import Caller, NotAllowed
from tests.support import samples
from tests.support.ordinary_life import altering, delete, entries_of, follow, later, state_of
from tests.support.rig import OPERATOR, deployed
from unlearning.errors import InputError, WorkError
from unlearning.registry import METHODS


@pytest.fixture
def slept(monkeypatch):
    """Sleeping only moves the clock, and adds to this list."""
    seconds, monotonic = [0.0], time.monotonic
    monkeypatch.setattr(time, "sleep", lambda more: seconds.append(seconds.pop() + more))
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + seconds[0])
    return seconds


@pytest.mark.parametrize("method", ["analytic", "fused"])
def test_silent_site_holds_up_only_work_that_needs_it(method, deploy, slept, monkeypatch):
    rig = deploy(method=method, reply_seconds=3600, undo_hours=0)
    rig.grid.silent = {"west"}
    needing, other = (
        rig.submit("subject:person-40", "west"),
        rig.submit("subject:person-1", "north"),
    )
    rig.drain()
    assert rig.status(other)["status"] == "done"
    assert "It is connected, but does not answer" in rig.status(needing)["error"]
    assert rig.status()["unresponsive"] == ["west"]
    assert "west" in rig.train()["left_out"]
    assert slept[0] < 400  # no exchange has waited for reply-seconds

    rig.grid.log.clear()
    assert rig.forget("subject:person-2", "north")["purge_pending"] == ["west"]
    assert {order.step for client, order, _, _ in rig.grid.log if client == "west"} == {"ping"}
    rig.grid.silent = set()
    time.sleep(31)
    rig.drain()
    assert (rig.status(needing)["status"], rig.status()["unresponsive"]) == ("done", [])
    assert rig.status(other)["purge_pending"] == []


def test_site_that_falls_silent_in_a_round_is_not_waited_for_again(deploy, slept):
    rig = deploy(reply_seconds=100)
    rig.grid.tamper = lambda client, order, reply: order.round and rig.grid.silent.add("west")
    assert rig.train(4)["status"] == "done"
    assert 0 < slept[0] < 200  # one wait, where each round would have had its own


def test_resumed_simulation_waits_for_workers_that_start_slowly(federate, slept):
    rig = federate(rounds=1, reply_seconds=3600)
    nodes = rig.grid.get_node_ids
    ready = slept[0] + 40
    rig.grid.get_node_ids = lambda: nodes() if slept[0] > ready else []
    assert rig.open().status()["offline"] == []


def test_site_that_never_trained_is_not_waited_for(deploy, tmp_path):
    rig = deploy(method="analytic", shared_ids=True)
    east = {"east": samples.write(tmp_path / "east.parquet", samples.rows(600, 700))}
    rig.grid.nodes[5] = deployed(tmp_path, east)[0]
    rig.drain()
    rig.grid.offline = {"east"}
    request = rig.forget("subject:person-1")
    assert "client east" in request["unconfirmed"][0]
    assert rig.forget("subject:person-51")["waiting_for"] == ["east"]
    rig.purge()
    assert rig.status(request["id"])["erased"]


def test_request_is_not_held_up_by_a_retraining_that_took_it_along(deploy, sites, monkeypatch):
    rig = deploy(method="analytic")
    rig.grid.offline = {"west"}
    retraining = rig.forget("subject:person-20", "south", method="retrain")
    delete(sites, "north", 1)
    request = rig.forget("subject:person-2", "north")
    delete(sites, "north")
    later(rig, monkeypatch)
    assert [rig.status(one["id"])["status"] for one in (retraining, request)] == ["waiting", "done"]


def test_newcomer_is_not_blamed_when_no_trained_site_answers(deploy, tmp_path):
    rig = deploy(quorum=0.1)
    east = {"east": samples.write(tmp_path / "east.parquet", samples.rows(600, 700))}
    rig.grid.nodes[5], rig.grid.offline = deployed(tmp_path, east)[0], {"north", "south", "west"}
    rig.drain()
    request = rig.forget("client:west")
    assert request["waiting_for"] == ["north", "south"]
    assert "Client north: It is offline." in request["error"]


@pytest.mark.parametrize(
    "settings", [{"method": "analytic"}, {"method": "fedwiper", "fedwiper__shard_by": "client"}]
)
def test_requests_at_one_site_go_ahead_of_anothers_trouble(settings, deploy, sites):
    rig = deploy(**settings, fedwiper__shards=7)
    delete(sites, "south", 20)
    shutil.rmtree(
        state_of(rig, "south") / "models/default/cache"
    )  # or stored features would stand in for them
    stuck = rig.forget("subject:person-21", "south")
    delete(sites, "north", 1, 2)
    ids = [rig.submit(f"subject:person-{number}", "north") for number in (1, 2)]
    rig.drain()
    assert [rig.status(name)["status"] for name in (*ids, stuck["id"])] == [
        "done",
        "done",
        "waiting",
    ]


@pytest.mark.parametrize("method", ["fused", "fedwiper", "analytic", "sata"])
def test_absurd_update_is_named_and_not_published(method, deploy):
    rig = deploy(method=method)
    before, rig.grid.tamper = rig.digest, altering("south", lambda tensor: tensor * 10_000)
    job = rig.train()
    assert (job["status"], rig.digest) == ("failed", before)
    assert job["error"].startswith("Client south: ")
    rig.grid.tamper = lambda *_: None
    assert rig.train()["status"] == "done"


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_site_with_a_single_row_makes_no_other_look_absurd(method, deploy, sites):
    samples.write(sites["south"], samples.rows(192, 194))
    rig = deploy({name: sites[name] for name in ("north", "south")}, method=method)
    assert rig.train(2)["status"] == "done"


def test_retrain_mends_a_spoilt_model_and_no_healthy_site_is_blamed(deploy, monkeypatch):
    rig, twin = deploy(), deploy()
    twin.train()
    with monkeypatch.context() as patch:
        patch.setattr("strategies.base.rounds.require_proportionate", lambda *_: None)
        rig.grid.tamper = altering("south", lambda tensor: tensor * 1e15)
        rig.train()
    rig.grid.tamper = lambda *_: None
    error = rig.train()["error"]
    assert error.endswith(": fedforget retrain")
    assert "Client" not in error
    assert (rig.retrain()["status"], rig.digest) == ("done", twin.digest)


@pytest.mark.parametrize("method", ["analytic", "fedwiper"])
def test_nonsense_sums_name_their_site(method, deploy, sites, tmp_path, federate):
    def without_diagonal(tensor):
        width = int((2 * tensor.numel()) ** 0.5)
        diagonal = torch.triu_indices(width, width).diff(dim=0)[0] == 0
        return tensor.masked_fill(diagonal, 0) if tensor.dim() == 1 else tensor

    rig = federate(nodes=deployed(tmp_path, sites), method=method, start=False).open()
    rig.grid.tamper = altering("south", without_diagonal)
    with pytest.raises(WorkError, match="Client south: No rows can give the sums"):
        rig.drain()


@pytest.mark.parametrize(("at", "may_have_rows"), [(None, True), ("north", False)])
def test_receipt_says_what_a_site_that_left_earlier_may_keep(at, may_have_rows, deploy):
    rig = deploy(method="analytic", shared_ids=True)
    rig.grid.offline = {"west"}
    rig.forget("client:west")
    rig.purge()
    request = rig.forget("subject:person-1", at)
    rig.purge()
    (said,) = entries_of(rig, request)[-1]["unconfirmed"]
    assert "west, which has left" in said
    assert ("cached rows of this data" in said) == may_have_rows


def test_site_that_left_holds_up_only_its_own_purge_until_it_is_written_off(deploy, monkeypatch):
    rig = deploy(method="analytic")
    others, own = rig.forget("subject:person-1", "north"), rig.forget("subject:person-40", "west")
    rig.grid.offline = {"west"}
    rig.purge()
    assert rig.status(others["id"])["purge_pending"] == ["west"]
    leaving = rig.forget("client:west")
    rig.purge()
    later(rig, monkeypatch, 32 * 86_400)
    others = rig.status(others["id"])
    assert (others["purge_pending"], others["overdue"], others["erased"]) == ([], False, True)
    assert (
        "west, which has left. It may keep a copy of an earlier model" in others["unconfirmed"][0]
    )
    assert entries_of(rig, others)[-1]["unconfirmed"] == others["unconfirmed"]
    assert rig.status(own["id"])["advice"].endswith(": fedforget write-off west")

    with pytest.raises(NotAllowed):
        rig.api.write_off(Caller("west-desk", "client", "west"), "west")
    with pytest.raises(InputError, match="Unknown client"):
        rig.write_off("wets")
    assert "needs no write-off" in rig.write_off("north")["error"]
    assert rig.write_off("west")["written_off"] == [own["id"], leaving["id"]]
    for request in (rig.status(own["id"]), rig.status(leaving["id"])):
        fields = ("purge_pending", "overdue", "erasure_overdue", "erased")
        assert [request[field] for field in fields] == [[], False, False, False]
        last = entries_of(rig, request)[-1]
        assert (last["event"], last["clients"], last["by"]) == ("written-off", ["west"], "operator")
        assert "may keep cached rows" in last["unconfirmed"][0]

    rig.grid.offline = set()
    rig.drain()
    status = rig.status()
    assert [(r["erased"], r["unconfirmed"]) for r in status["requests"]] == [(True, [])] * 3
    assert status["written_off"] == []


@pytest.mark.parametrize(
    "name", ["models/default/on-disk.npz", "models/default/manifest.npz", "site.db"]
)
def test_truncated_file_at_a_site_is_rebuilt(name, deploy):
    rig, twin = deploy(method="analytic"), deploy(method="analytic")
    for one in (rig, twin):
        one.forget("class:one")
    path = state_of(rig, "north") / name
    path.write_bytes(path.read_bytes()[:30])
    after = {one.forget("subject:person-2", "north")["model_after"] for one in (rig, twin)}
    assert after == {twin.digest}
    assert path.stat().st_size > 30


def test_damaged_manifest_that_the_data_cannot_prove_is_named(deploy, sites):
    rig = deploy(method="analytic")
    path = state_of(rig, "north") / "models/default/manifest.npz"
    path.write_bytes(path.read_bytes()[:300])
    delete(sites, "north", 2)
    request = rig.forget("subject:person-2", "north")
    assert f"{path} is damaged" in request["error"]
    assert "client:north" not in request["error"]
    follow(rig, request["error"])
    assert rig.digest == deploy(method="analytic").digest


def test_damaged_part_is_found_at_the_start_and_written_again(deploy):
    rig, twin = deploy(method="analytic"), deploy(method="analytic")
    for path in rig.state.models.iterdir():
        path.write_bytes(path.read_bytes()[:100])
    (problem,) = rig.open().status()["server_problems"]
    assert problem.endswith("fedforget retrain")
    request = rig.forget("subject:person-1", "north")
    assert request["status"] == "waiting"
    assert rig.retrain()["status"] == rig.status(request["id"])["status"] == "done"
    assert rig.digest == twin.forget("subject:person-1", "north")["model_after"]
    assert rig.status()["server_problems"] == []


def test_requests_wait_for_a_full_disk(federate, monkeypatch):
    rig, replace = federate(method="analytic"), os.replace

    def full(source, path):
        if path.parent.name == "models":
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, path)

    ids = [rig.submit(f"subject:person-{number}") for number in range(3)]
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full)
        rig.drain()
    assert {rig.status(name)["status"] for name in ids} == {"waiting"}
    later(rig, monkeypatch)
    assert {rig.status(name)["status"] for name in ids} == {"done"}


def test_client_that_its_method_needs_is_forgotten_by_retraining(deploy):
    rig = deploy(method="sata")
    rig.grid.offline = {"west"}
    request = rig.forget("client:west")
    assert follow(rig, request["error"])["status"] == "done"
    assert rig.status(request["id"])["guarantee"] == "exact"


def test_clock_that_jumps_ahead_and_back_strands_nothing(deploy, sites, monkeypatch):
    rig = deploy(method="analytic")
    delete(sites, "north", 1)
    with monkeypatch.context() as patch:
        later(rig, patch, 400 * 86_400)
        waiting, done = rig.forget("subject:person-2", "north"), rig.forget("class:one", "south")
    delete(sites, "north")
    rig.drain()
    assert rig.status(waiting["id"])["status"] == "done"
    later(rig, monkeypatch, 25 * 3600)
    assert rig.status(done["id"])["erased"]


def test_name_with_a_control_character_is_turned_away(deploy, sites, tmp_path):
    rig = deploy()
    rig.grid.nodes[5] = deployed(tmp_path, {"ea\x1bst": sites["west"]})[0]
    rig.drain()
    assert "control character" in rig.status()["refused_nodes"][0]


def test_revoked_site_is_not_offline_and_a_kits_problem_is_shown(deploy):
    rig = deploy()
    rig.grid.offline = {"south", "west"}
    write_kit_status(rig.state, KitStatus("Cannot read it.", ["west"], ["north", "south"]))
    rig.drain()
    status = rig.api.status(OPERATOR)
    assert (status["offline"], status["revoked"]) == (["south"], ["west"])
    assert status["server_problems"] == ["Cannot read it."]
