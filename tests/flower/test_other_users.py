"""What another user of the machine finds beside a simulation, a server and a node."""

import json
import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import grpc
import httpx
import psutil
import pytest
from flwr.proto import fleet_pb2
from flwr.proto.fleet_pb2_grpc import FleetStub

import fedforget
from fedforget.client.channel import open_channel
from fedforget.flower.private_socket import SOCKET
from server_app.service.v1 import requests_pb2
from server_app.service.v1.requests_pb2_grpc import RequestsStub
from tests.flower.deployment import deployed
from tests.flower.processes import descendants, serving, until
from tests.support.serving import patients

NOBODY = 65534


@pytest.fixture
def public():
    """pytest's own directories are closed to other users, and would hide everything."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        yield Path(directory)


def open_directory(path):
    path.mkdir()
    path.chmod(0o755)
    return path


def readable(path):
    """As root it asks as another user. Otherwise it goes by the mode."""
    if os.geteuid():
        return [path] if path.stat().st_mode & 0o077 else []
    stranger = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "cwd": "/"}
    find = ["find", path, "-readable", "-o", "-writable"]
    return subprocess.run(find, capture_output=True, **stranger).stdout.split()


def ports_of(process):
    found = set()
    for one in (psutil.Process(process.pid), *descendants(process)):
        with suppress(psutil.Error):
            found |= {c.laddr.port for c in one.net_connections() if c.status == "LISTEN"}
    return found


def assert_closed(process, state, secrets=()):
    children = descendants(process)
    words = " ".join(word for child in children for word in child.cmdline())
    assert not any(secret in words for secret in ("--token", *secrets))
    (home,) = {Path(c.environ()["FLWR_HOME"]).parent for c in children}
    assert (home / SOCKET).is_socket()
    assert not readable(home) and not readable(state)


def refusal(address, authority, call):
    with (
        open_channel(address, authority.read_bytes()) as channel,
        pytest.raises(grpc.RpcError) as e,
    ):
        call(channel)
    return e.value.code()


def ask_status(channel):
    return RequestsStub(channel).Status(requests_pb2.StatusCall(), timeout=20)


def port(address):
    return httpx.URL(address if "://" in address else f"//{address}").port


def test_beside_a_simulation(public):
    state = open_directory(public / "state")
    assert readable(state)
    with serving(state, 2, analytic__width=32) as (process, operator):
        status = until(lambda: (now := operator.status())["training"] and now, pause=0.3)
        assert ports_of(process) == {
            port(status[name]) for name in ("address", "console", "metrics")
        }
        code = refusal(status["address"], state / "ca.crt", ask_status)
        assert code == grpc.StatusCode.UNAUTHENTICATED
        with httpx.Client(base_url=status["console"], trust_env=False) as stranger:
            assert stranger.get("/v1/requests").status_code == 401
            assert stranger.get("/requests").headers["location"].startswith("/sign-in")
        token = json.loads((state / "operator.json").read_text())["token"]
        assert_closed(process, state, [token, (state / "keys/pseudonyms.key").read_text()])


@pytest.mark.slow
def test_beside_three_kits_with_no_setting_that_train_forget_and_sign(public):
    files = patients(public)
    files["west"] = files["south"]
    with deployed(public, files) as federation:
        federation.wary = True
        for party in ("server", *files):
            open_directory(federation.state(party))
            federation.start(party)
        federation.trained()
        request = federation.ask("north", "forget", "subject:P3", "--wait")
        assert (request["guarantee"], request["server_saw"]) == ("exact", "noise")
        receipt = federation.ask("north", "receipt", request["id"])
        assert fedforget.verify(receipt, federation.kit("north") / "receipts.pub")["valid"]
        assert "The sites add noise (epsilon=8)" in federation.log("server")

        kit = json.loads((federation.kit("server") / "kit.json").read_text())
        metrics = port(federation.ask("operator", "status")["metrics"])
        own = {kit["fleet_port"], kit["requests_port"], metrics}
        for party, process in federation.processes.items():
            assert ports_of(process) == (own if party == "server" else set())
            assert_closed(process, federation.state(party))
        assert not readable(federation.kits)
        pull = fleet_pb2.PullMessagesRequest()
        calls = {
            "fleet_port": lambda c: FleetStub(c).PullMessages(pull),
            "requests_port": ask_status,
        }
        for name, call in calls.items():
            code = refusal(f"127.0.0.1:{kit[name]}", federation.kit("server") / "ca.crt", call)
            assert code == grpc.StatusCode.UNAUTHENTICATED
