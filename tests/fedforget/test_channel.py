"""A call through a proxy, one whose connection breaks, and a fork that must not break it."""

import select
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace

import grpc
import pytest

from fedforget import WorkError
from fedforget.client.channel import Channel
from fedforget.deploy.provisioning import provision
from fedforget.launcher.processes import private_environment
from server_app.service.listeners import request_service
from server_app.service.profile import Profile, host_and_port
from server_app.service.v1 import requests_pb2 as pb

_REPLY_BYTES = 300  # more than a ping or an acknowledgement


@contextmanager
def relay(address, spoil=None, mute=None, tunnels=None):
    """Yields its own address. While `spoil` is set, it changes a bit of the next reply.

    While `mute` is set it drops all data. With a list of `tunnels` it is a proxy, and fills that.
    """
    spoil, mute = spoil or threading.Event(), mute or threading.Event()

    def pass_on(caller):
        with caller, socket.create_connection(host_and_port(address)) as server, suppress(OSError):
            if tunnels is not None:
                tunnels.append(caller.recv(2**16).split()[1].decode())
                caller.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            while True:
                source = select.select([caller, server], [], [])[0][0]
                if not (data := bytearray(source.recv(2**16))):
                    return
                if source is server and len(data) > _REPLY_BYTES and spoil.is_set():
                    spoil.clear()
                    data[-1] ^= 1
                if not mute.is_set():
                    (caller if source is server else server).sendall(data)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=pass_on, args=listener.accept()[:1], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


def test_a_spoiled_reply_is_asked_for_again_unless_that_could_queue_a_job_twice(federate, tmp_path):
    rig, spoil = federate(listen="127.0.0.1:0", method="analytic"), threading.Event()
    with request_service(rig.api, rig.state, "127.0.0.1:0"):
        profile = Profile.read(rig.state.operator_profile)
        with relay(profile.address, spoil) as address:
            replace(profile, address=address).write(tmp_path / "relayed.json")
            channel = Channel(tmp_path / "relayed.json")
            model = channel.call("Status", pb.IdCall(), lambda: False)["model"]
            spoil.set()
            assert channel.call("Status", pb.IdCall(), lambda: True)["model"] == model
            assert not spoil.is_set()
            spoil.set()
            with pytest.raises(WorkError, match="may or may not be queued: the connection broke"):
                channel.call("Status", pb.IdCall(), lambda: True, repeatable=False)


@pytest.fixture
def kit_service(tmp_path):
    """A server with a kit's certificate, which knows no call. Yields its port and a profile."""
    provision(tmp_path, ["fl.invalid", "127.0.0.1", "localhost"], ["north"])
    pair = [(tmp_path / f"server/server.{part}").read_bytes() for part in ("key", "crt")]
    server = grpc.server(ThreadPoolExecutor(1))
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    server.start()
    yield port, tmp_path / "operator/profile.json"
    server.stop(0).wait()


def reached(profile, address):
    replace(Profile.read(profile), address=address).write(profile)
    channel = Channel(profile)
    with pytest.raises(WorkError, match="Method not found"):
        channel.call("Status", pb.IdCall(), lambda: False)
    return channel


@pytest.mark.parametrize("host", ["fl.invalid", "127.0.0.1", "localhost"])
def test_proxy_is_used_except_for_this_machine(host, kit_service, monkeypatch):
    (port, profile), tunnels = kit_service, []
    with relay(f"127.0.0.1:{port}", tunnels=tunnels) as proxy:
        for name in ("grpc_proxy", "no_grpc_proxy", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("https_proxy", f"http://{proxy}")
        reached(profile, f"{host}:{port}").close()
    assert tunnels == [f"{host}:{port}"] * (host == "fl.invalid")


def test_connection_that_falls_silent_counts_as_broken(kit_service, monkeypatch):
    (port, profile), mute = kit_service, threading.Event()
    monkeypatch.setattr("fedforget.client.channel._PING_MILLISECONDS", 1000)
    monkeypatch.setattr("fedforget.client.channel._CALL_SECONDS", 60)  # it would give another error
    with relay(f"127.0.0.1:{port}", mute=mute) as address:
        channel = reached(profile, address)
        mute.set()
        with pytest.raises(WorkError, match="the connection broke"):
            channel.call("Status", pb.IdCall(), lambda: False)


def test_grpc_does_not_go_on_in_a_fork_of_flowers_processes(tmp_path, monkeypatch):
    monkeypatch.delenv("GRPC_ENABLE_FORK_SUPPORT", raising=False)
    program = """
import grpc, os
channel = grpc.insecure_channel("unix:unused")  # starts gRPC's threads; it never connects
if not os.fork():
    os._exit(len(os.listdir("/proc/self/task")))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    threads = subprocess.check_output(
        [sys.executable, "-c", program], env=private_environment(tmp_path), text=True
    )
    assert int(threads) == 1
