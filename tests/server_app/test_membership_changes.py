"""Clients that come, go and differ, and a server that is restored from a backup."""

import shutil

import pytest

from tests.support import samples
from tests.support.ordinary_life import at_site
from tests.support.rig import OPERATOR, deployed
from tests.support.suites import slow


def restored(rig, backup):
    rig.close()
    shutil.rmtree(rig.directory)
    shutil.copytree(backup, rig.directory)
    return rig.open()


def backed_up(rig, directory):
    rig.close()
    shutil.copytree(rig.directory, directory)
    rig.open()
    return directory


@pytest.mark.parametrize(
    "method", ["fused", *(pytest.param(m, marks=pytest.mark.slow) for m in ("fedwiper", "sata"))]
)
@pytest.mark.parametrize("purged", [True, *slow(False)])
def test_restored_server_catches_up_before_it_trains(method, purged, deploy, tmp_path):
    rig, twin = deploy(method=method), deploy(method=method)
    backup = backed_up(rig, tmp_path / "backup")
    asked = [("subject:person-3", "north"), ("client:west", None)]
    lost = [rig.forget(*one, method="retrain")["id"] for one in asked]
    rig.train(2)
    if purged:
        rig.purge()
    rig.grid.offline = {"west"}  # it has left, so the others must remember that
    old_parts = {path.name for path in (backup / "models").iterdir()}

    assert restored(rig, backup).train(1)["status"] == "done"
    for one in asked:
        twin.forget(*one, method="retrain")
    twin.train(1)
    assert rig.digest == twin.digest
    requests = rig.status()["requests"]
    assert [(r["id"], r["guarantee"], r["purge_pending"]) for r in requests] == [
        (lost[0], "exact", []),
        (lost[1], "exact", ["west"]),  # any confirmation was lost with the ledger
    ]
    assert all(request["purged_at"] for request in requests)
    assert old_parts.isdisjoint(path.name for path in rig.state.models.iterdir())
    rig.open().drain()
    assert [job["kind"] for job in rig.status()["jobs"]].count("retrain") == 1


def test_restored_server_trains_nothing_while_it_cannot_catch_up(deploy, tmp_path):
    rig = deploy()
    backup = backed_up(rig, tmp_path / "backup")
    rig.forget("class:one")
    rig.grid.offline = {"west"}
    job = restored(rig, backup).train(1)
    assert (job["status"], rig.status()["catching_up"]) == ("queued", True)
    rig.grid.offline = set()
    rig.drain()
    assert (rig.status(job["id"])["status"], rig.status()["catching_up"]) == ("done", False)


def test_forged_recovery_record_changes_nothing(deploy, tmp_path):
    rig, other = deploy(), deploy()
    other.forget("class:one")
    before = rig.digest
    forged = at_site(
        tmp_path / "nodes-1/node-north", "SELECT change FROM changes WHERE list = 'recovery'"
    )
    for (change,) in forged:
        adding = "INSERT INTO changes (list, change) VALUES ('recovery', ?)"
        at_site(tmp_path / "nodes-0/node-north", adding, change)
    rig.open().drain()
    assert (rig.digest, rig.status()["requests"]) == (before, [])
    assert "memo-refused" in rig.state.events.read_text()


def join(rig, tmp_path, name, rows, **config):
    path = samples.write(tmp_path / f"new-{name}.parquet", rows)
    rig.grid.nodes[len(rig.grid.nodes) + 2] = deployed(tmp_path / "late", {name: path})[0] | config
    rig.drain()
    return rig.status()


def test_node_cannot_answer_for_another_client(deploy, tmp_path):
    status = join(
        deploy(), tmp_path, "east", samples.rows(600, 700), **{"registered-as": "mallory"}
    )
    assert status["refused_nodes"] == [
        "Client mallory: Its key is not that of east, as which it answers."
    ]
    assert "east" not in status["clients"]


def test_newcomer_with_other_classes_is_named_and_holds_up_nobody(deploy, tmp_path):
    rig = deploy()
    status = join(rig, tmp_path, "east", [row | {"label": "cat"} for row in samples.rows(0, 20)])
    assert "Client east: The data has labels outside the class list" in status["refused_nodes"][0]
    assert rig.train()["status"] == "done"


def test_node_with_another_base_or_other_data_is_named(deploy, sites):
    rig = deploy()
    samples.write(sites["south"], samples.rows(192, 300))
    assert "deleted or edited" in rig.open().status()["client_problems"]["south"]
    rig.grid.offline = {"west"}
    rig.drain()
    rig.grid.offline = set()
    rig.server.federation.configure(base="sha256:another")
    rig.drain()
    assert rig.status()["refused_nodes"][0].startswith("Client west: Its base model differs")


def test_late_and_duplicate_replies_are_ignored(federate):
    expected, rig = federate(), federate()
    expected.train(2)
    pull, earlier = rig.grid.pull_messages, []

    def noisy(message_ids):
        replies = pull(message_ids)
        stale, earlier[:] = list(earlier), replies
        return [*stale, *replies, *replies]

    rig.grid.pull_messages = noisy
    rig.train(2)
    assert rig.digest == expected.digest


def test_sampled_training_is_replayed_exactly(federate):
    settings = {"nodes": 8, "fraction": 0.4, "rounds": 6, "partition": "iid"}
    rig = federate(**settings)
    history = rig.server.model.context().history
    assert 10 < sum(map(len, history)) < 30
    assert len({tuple(clients) for clients in history}) > 3
    target = f"client:{history[0][0]}"
    assert (
        rig.forget(target, method="retrain")["model_after"]
        == federate(exclude=target, **settings).digest
    )


def test_mixed_precision_learns_and_stays_exact(federate):
    rig = federate(precision="mixed", rounds=6)
    assert rig.digest != federate(rounds=6).digest
    assert rig.status()["training"]["ta"] > 80
    expected = federate(precision="mixed", rounds=6, exclude="class:one").digest
    assert rig.forget("class:one", method="retrain")["model_after"] == expected


def test_running_out_of_memory_is_explained(federate, monkeypatch):
    import torch

    def exhausted(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    rig = federate()
    monkeypatch.setattr(torch.autograd, "grad", exhausted)
    assert "It ran out of memory" in rig.train()["error"]


def test_inputs_kept_on_the_device_train_the_same_model(federate, monkeypatch):
    expected = federate().digest
    monkeypatch.setattr("client_app.data.inputs.has_room", lambda device, size: True)
    assert federate().digest == expected


def test_resumed_training_waits_for_clients_that_are_slow_to_reconnect(deploy):
    rig = deploy()
    job = rig.api.train(OPERATOR, 1)["id"]
    rig.grid.offline = {"north", "south"}
    rig.open().server.federation.configure(
        settings=rig.server.settings.model_copy(update={"reply_seconds": 60})
    )
    rig.drain()
    assert rig.status(job)["status"] == "running"
    rig.grid.offline = set()
    rig.drain()
    assert rig.status(job)["status"] == "done"
