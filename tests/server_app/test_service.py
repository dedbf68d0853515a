"""The request service over real gRPC and TLS, through the Python client and the command line."""

import json
import re
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import fedforget
from fedforget import InputError, WorkError
from fedforget.cli import access
from server_app.service.listeners import SERVICE, metrics_service, request_service
from server_app.service.profile import Profile
from server_app.service.v1 import requests_pb2 as pb
from server_app.service.v1.requests_pb2_grpc import RequestsStub
from tests.support import samples
from tests.support.serving import connection_as, listening


@pytest.fixture
def serve(federate):
    with ExitStack() as stack:

        def start(working=True, **settings):
            rig = federate(listen="127.0.0.1:0", **{"method": "analytic", **settings})
            stack.enter_context(listening(rig, working))
            return rig, stack.enter_context(fedforget.connect(rig.directory))

        yield start


def channel_to(rig):
    profile = Profile.read(rig.state.operator_profile)
    credentials = grpc.ssl_channel_credentials(profile.ca.encode())
    return grpc.secure_channel(profile.address, credentials), [
        ("authorization", f"Bearer {profile.token}")
    ]


def test_every_command(serve, command, tmp_path):
    rig, _ = serve()

    def ask(*words, status=0):
        return command(*words, "--state", rig.directory, status=status)

    target, before = samples.id_list(tmp_path / "ids.txt", ["scan-0013", "typo"]), rig.digest
    preview = ask("forget", target, "--dry-run").out
    assert all(
        words in preview for words in ("1 training samples", "exact", "Not found: typo", "Warning")
    )
    assert rig.status()["requests"] == []
    request = ask("forget", target, "--wait", "--json").json
    assert (request["status"], request["unmatched_values"]) == ("done", ["typo"])
    assert re.search(r"0.0 of (2[89]|3[012]) days", ask("status", request["id"]).out)
    assert ask("undo", request["id"], "--wait", "--json").json["status"] == "undone"
    assert ask("status", "--json").json["model"] == before
    assert "is done" in ask("train", "--rounds", "1", "--wait").out
    assert "unlearned" in ask("forget", "class:one", "--wait").out
    assert "1 request purged" in ask("purge").out
    assert "purged" in ask("status").out
    assert "too late" in ask("cancel", request["id"], status=2).err
    ask("retrain", "--wait")
    nothing = ask("forget", "subject:nobody", "--wait", "--json", status=1).json
    assert nothing["status"] == "nothing-held"

    assert "needs no write-off" in ask("write-off", "1", status=1).err
    assert "Unknown client" in ask("write-off", "nobody", status=2).err

    receipt = tmp_path / "receipt.json"
    receipt.write_text(ask("receipt", request["id"]).out)
    assert "undone" in command("verify", receipt, "--public-key", rig.state.public_key).out
    receipt.write_text(receipt.read_text().replace('"samples": 1', '"samples": 2'))
    assert (
        "changed" in command("verify", receipt, "--public-key", rig.state.public_key, status=1).err
    )


def test_wait_has_a_deadline_and_the_request_stays(serve):
    rig, operator = serve(working=False)
    with pytest.raises(WorkError, match="still queued"):
        operator.forget("class:one", wait=True, timeout=0.1)
    (request,) = rig.status()["requests"]
    assert operator.cancel(request["id"])["status"] == "cancelled"


def test_missing_wrong_and_revoked_tokens_are_refused(serve):
    rig, _ = serve(working=False)
    channel, _ = channel_to(rig)
    for metadata in ([], [("authorization", "Bearer wrong")]):
        for method in pb.DESCRIPTOR.services_by_name["Requests"].methods:
            with pytest.raises(grpc.RpcError) as refusal:
                call = getattr(RequestsStub(channel), method.name)
                next(call(getattr(pb, method.input_type.name)(), metadata=metadata))  # or a stream
            assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED
    auditor = connection_as(rig, "auditor", "auditor")
    assert auditor.status()["phase"] == "idle"
    assert Profile.read(
        rig.directory.parent / "auditor.json"
    ).token.encode() not in samples.bytes_under(rig.directory)
    access.revoke(rig.directory, "auditor")
    with pytest.raises(InputError, match="revoked"):
        auditor.status()


def test_no_token_can_pass_for_the_server_in_a_receipt(serve):
    rig, _ = serve(working=False)
    for name in ("settings", "server", "recovery", "fallback", "deleted-rows"):
        with pytest.raises(InputError, match="is taken"):
            connection_as(rig, name, "operator")


def test_neither_plain_text_nor_another_authority_connects(serve, tmp_path):
    (rig, _), (other, _) = serve(working=False), serve(working=False)
    profile = Profile.read(rig.state.operator_profile)
    with pytest.raises(grpc.RpcError):
        RequestsStub(grpc.insecure_channel(profile.address)).Status(pb.IdCall(), timeout=5)
    replace(profile, ca=other.state.authority.read_text()).write(tmp_path / "wrong.json")
    with pytest.raises(WorkError, match="certificate"):
        fedforget.connect(profile=tmp_path / "wrong.json").status()


def test_roles(serve):
    rig, operator = serve(partition="iid")
    client, auditor = (
        connection_as(rig, "site-1", "client", "1"),
        connection_as(rig, "audit", "auditor"),
    )
    others, imposed = (
        operator.forget("client:2", wait=True),
        operator.forget("class:two", at="1", wait=True),
    )
    own = client.forget("class:one", wait=True)
    assert own["client"] == "1"
    assert own["samples"] < operator.forget("class:one", dry_run=True)["samples"] * 2
    assert [request["id"] for request in client.status()["requests"]] == [imposed["id"], own["id"]]
    assert client.receipt(own["id"])["request"] == auditor.status(own["id"])["id"]
    refused = [
        lambda: client.forget("client:0"),
        lambda: client.forget("client:1,0"),
        lambda: client.forget("subject:person-1", at="0", dry_run=True),
        lambda: client.status(others["id"]),
        lambda: client.receipt(others["id"]),
        lambda: client.undo(others["id"]),
        lambda: client.undo(imposed["id"]),
        lambda: client.cancel(others["id"]),
        lambda: auditor.forget("class:one"),
        lambda: auditor.undo(own["id"]),
        lambda: auditor.cancel(own["id"]),
        *(connection.purge for connection in (client, auditor)),
        *(lambda connection=connection: connection.train(1) for connection in (client, auditor)),
    ]
    for attempt in refused:
        with pytest.raises(InputError, match="may"):
            attempt()
    assert client.undo(own["id"], wait=True)["status"] == "undone"


def test_concurrent_requests_are_each_recorded_once(serve):
    rig, _ = serve(working=False)

    def submit(caller):
        with fedforget.connect(rig.directory) as connection:
            # Each key is sent by two callers at about the same time.
            return [
                connection.forget(f"subject:{n}", key=str(n))["id"]
                for n in range(caller % 8, 200, 8)
            ]

    with ThreadPoolExecutor(16) as pool:
        ids = list(pool.map(submit, range(16)))
    assert ids[:8] == ids[8:]
    assert sorted(r["id"] for r in rig.status()["requests"]) == sorted(
        name for own in ids[:8] for name in own
    )
    assert len(rig.status()["requests"]) == 200


def test_limits(serve):
    rig, operator = serve(working=False, requests_per_minute=5)
    channel, metadata = channel_to(rig)
    for values, words in (
        (map(str, range(100_001)), "limit is 100,000"),
        (["x" * 2**24], "larger than max"),
    ):
        with pytest.raises(grpc.RpcError, match=words):
            RequestsStub(channel).Forget(
                pb.ForgetCall(kind="subject", values=values), metadata=metadata
            )
    with pytest.raises(InputError, match="16 MiB"):
        operator.forget("subject:" + ",".join(f"{n:0900}" for n in range(20_000)))
    accepted = []
    with pytest.raises(InputError, match="more than 5 calls a minute"):
        accepted.extend(operator.forget(f"subject:{n}") for n in range(10))
    assert len(rig.status()["requests"]) == len(accepted) >= 4


def test_health_and_reflection_need_no_token(serve):
    channel, _ = channel_to(serve(working=False)[0])
    check = health_pb2_grpc.HealthStub(channel).Check(
        health_pb2.HealthCheckRequest(service=SERVICE)
    )
    assert check.status == health_pb2.HealthCheckResponse.SERVING
    reflected = ProtoReflectionDescriptorDatabase(channel)
    assert SERVICE in reflected.get_services()
    assert "Forget" in [
        m.name for m in reflected.FindFileContainingSymbol(SERVICE).service[0].method
    ]


def test_port_in_use_is_named(serve):
    rig, _ = serve(working=False)
    taken = rig.state.address.read_text()
    with (
        pytest.raises(InputError, match="Cannot listen"),
        request_service(rig.api, rig.state, taken),
    ):
        pass


def test_metrics_and_log(serve):
    rig, operator = serve(working=False)
    operator.forget("subject:person-1")
    with (
        metrics_service(rig.server) as address,
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as page,
    ):
        lines = [line.split() for line in page.read().decode().splitlines() if line[0] != "#"]
    metrics = {name: float(value) for name, value in lines}
    assert metrics["fedforget_queue_depth"] == 1
    for name in (
        "oldest_request_age_seconds",
        "round_seconds",
        'payload_bytes_total{direction="up"}',
    ):
        assert metrics[f"fedforget_{name}"] > 0
    events = [json.loads(line)["event"] for line in rig.state.events.read_text().splitlines()]
    assert {"started", "round", "job", "submitted"} <= set(events)
