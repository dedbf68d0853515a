import shutil
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from fedforget.deploy.provisioning import provision
from tests.flower.deployment import deployed
from tests.flower.processes import descendants, kill_everything, server_app, until
from tests.support import samples

pytestmark = pytest.mark.timeout(1200)


@pytest.fixture
def federation(tmp_path, sites, network):
    files = {name: sites[name] for name in ("north", "south")}
    with deployed(tmp_path, files, network.server_address, network.place) as deployment:
        deployment.start_all(quorum=1)
        deployment.trained()
        yield deployment


@pytest.fixture
def twin(deploy, sites):
    return deploy({name: sites[name] for name in ("north", "south")})


def superlink(federation):
    for child in descendants(federation.processes["server"]):
        with suppress(psutil.Error):
            if child.cmdline()[2:4] == ["-m", "fedforget.flower.superlink"]:
                return child
    raise AssertionError("no SuperLink")


def done(federation, document):
    def ended():
        now = federation.ask("operator", "status", document["id"], status=None)
        assert now.get("status") != "failed", now
        return now.get("status") == "done" and not now.get("audit", {}).get("pending") and now

    return until(ended, seconds=400, pause=2)


def test_no_request_is_lost_to_a_killed_node_or_a_partition(federation, twin, network):
    assert federation.trained() == twin.digest
    kill_everything(federation.processes["north"])
    first = federation.ask("north", "forget", "subject:person-3", "--method", "retrain")
    federation.start("north")
    expected = twin.forget("subject:person-3", "north", method="retrain")["model_after"]
    assert done(federation, first)["model_after"] == expected
    assert federation.verified("north", first) == ["forgotten", "audited"]

    network.plug("south", connected=False)
    second = federation.ask("operator", "forget", "class:one", "--method", "retrain")
    until(lambda: federation.ask("operator", "status", second["id"])["waiting_for"], pause=3)
    status = federation.ask("operator", "status")  # its probe is missed before its heartbeats are
    assert status["unresponsive"] + status["offline"] == ["south"]
    until(lambda: federation.ask("operator", "status")["offline"] == ["south"], pause=3)
    assert federation.probe("south") == 1
    network.plug("south", connected=True)
    assert (
        done(federation, second)["model_after"]
        == twin.forget("class:one", method="retrain")["model_after"]
    )
    assert federation.ask("operator", "status")["clients"] == ["north", "south"]


def test_superlink_and_serverapp_killed_in_mid_round(federation, twin):
    events = federation.state("server") / "events.jsonl"
    job = federation.ask("operator", "train", "--rounds", "12")
    request = federation.ask("south", "forget", "subject:person-20")
    until(lambda: '"round": 2, "rounds": 12' in events.read_text())
    superlink(federation).kill()
    until(lambda: '"round": 6, "rounds": 12' in events.read_text())
    server_app(federation.processes["server"], federation.state("server")).kill()
    done(federation, job)
    twin.train(12)
    assert (
        done(federation, request)["model_after"]
        == twin.forget("subject:person-20", "south")["model_after"]
    )
    assert events.read_text().count('"event": "resumed"') == 2


def test_strangers_are_refused_and_a_new_client_joins(federation, sites, tmp_path, network):
    own = federation.kit("north")
    provision(tmp_path / "other", [network.server_address], ["west"])
    foreign, federation.files["west"] = tmp_path / "other/clients/west", sites["west"]

    def refused(replaced, words):
        kit = shutil.copytree(own, tmp_path / f"with-{replaced}")
        shutil.copy(foreign / replaced, kit)
        federation.start("west", kit)
        until(lambda: words in federation.log("west"))
        federation.stop("west")

    refused("node.key", "does not know this key")
    refused("ca.crt", "not from this kit's authority")
    scan = (
        "import socket; print(*(port for port in range(1, 2**16) "
        f"if not socket.socket().connect_ex(('{network.server_address}', port))))"
    )
    found = subprocess.check_output([*network.place("west"), sys.executable, "-c", scan], text=True)
    assert len(found.split()) == 2  # the Fleet API and the request service

    federation.provision("--client", "west")
    federation.start("west")
    until(lambda: "west" in federation.ask("operator", "status")["clients"], pause=1)
    federation.ask("operator", "train", "--rounds", "1", "--wait")
    assert federation.ask("west", "forget", "client:west", "--dry-run")["samples"] > 100

    shutil.copytree(federation.kit("south"), tmp_path / "revoked")
    federation.stop("south")
    federation.provision("--revoke", "south")
    federation.start("south", tmp_path / "revoked")
    until(lambda: "does not know this key" in federation.log("south"))
    assert federation.ask("operator", "status")["online"] == ["north", "west"]


def test_restored_server_does_not_bring_forgotten_data_back(federation, twin, tmp_path):
    state, backup = federation.state("server"), tmp_path / "backup"
    federation.stop("server")
    shutil.copytree(state, backup)
    federation.start("server", **samples.QUICK)
    federation.trained()
    request = federation.ask("north", "forget", "subject:person-3", "--wait")
    federation.ask("operator", "purge")
    federation.stop("server")

    shutil.rmtree(state)
    shutil.copytree(backup, state)
    federation.start("server")
    until(lambda: '"catching-up"' in (state / "events.jsonl").read_text())
    federation.ask("operator", "train", "--rounds", "1", "--wait")
    twin.forget("subject:person-3", "north", method="retrain")
    twin.train(1)
    assert federation.trained() == twin.digest
    assert federation.verified("north", request) == ["recovered", "purged"]
