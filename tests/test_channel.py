"""A call whose connection breaks, and a fork that must not break it."""

import select
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest

from fedforget import WorkError
from fedforget.channel import Channel
from fedforget.launcher.flower import private_environment
from server_app.service.profile import Profile, host_and_port
from server_app.service.serving import request_service
from server_app.service.v1 import requests_pb2 as pb

_REPLY_BYTES = 300  # more than a ping or an acknowledgement


@contextmanager
def relay(address, spoil):
    """Yields its own address. While `spoil` is set, it changes a bit of the next reply."""

    def pass_on(caller):
        with caller, socket.create_connection(host_and_port(address)) as server, suppress(OSError):
            while True:
                source = select.select([caller, server], [], [])[0][0]
                if not (data := bytearray(source.recv(2**16))):
                    return
                if source is server and len(data) > _REPLY_BYTES and spoil.is_set():
                    spoil.clear()
                    data[-1] ^= 1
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
    with request_service(rig.desk, rig.state, rig.server.settings):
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
