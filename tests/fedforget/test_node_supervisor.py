"""A node's supervisor and executor, each with stand-ins for the processes around it."""

import errno
import os
import shlex
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from flwr.common.config import parse_config_args
from flwr.proto.runtime_pb2 import AcquireTaskResponse, SendTaskHeartbeatResponse

from fedforget.deploy import node
from fedforget.deploy.health import READY, Pulse
from fedforget.deploy.kits import Kit
from fedforget.flower import node_executor
from fedforget.flower.supernode import TouchOnAnswer
from fedforget.launcher import processes, progress
from server_app.state import holding
from tests.flower.processes import until
from unlearning.errors import InputError

# It notes its start, shows a connection, and exits with the status that it is then given.
STAND_IN = """
import pathlib, sys, time
home, name = pathlib.Path(sys.argv[1]), sys.argv[2]
with (home / "starts").open("a") as starts:
    print(name, file=starts)
(home / "connected").touch()
order = home / f"end-{name}"
while not order.exists() or not (status := order.read_text()):
    time.sleep(0.05)
order.unlink()
sys.exit(int(status))
"""


def supervisor(directory, **given):
    kit = Kit(directory, "client", ["127.0.0.1"], 1, 2, "north", "app")
    settings = node.NodeSettings.given({"data": "digits", "state": str(directory), **given})
    return node._Supervisor(kit, settings, directory, Pulse(directory), threading.Event())


@contextmanager
def supervising(directory):
    """Yields a function that counts the starts of the SuperNode and of the executor."""

    def starts():
        names = (directory / "starts").read_text().split()
        return names.count("supernode"), names.count("executor")

    running, stand_in = supervisor(directory), [sys.executable, "-c", STAND_IN, str(directory)]
    running._supernode = lambda: [*stand_in, "supernode"]
    running._executor = lambda: [*stand_in, "executor"]
    thread = threading.Thread(target=running.run)
    with holding(directory / "launcher.lock"):
        thread.start()
        try:
            until(lambda: (directory / "health").read_text() == READY and starts() == (1, 1))
            yield starts
        finally:
            running.stop.set()
            thread.join()


def test_supernode_is_restarted_only_if_it_ended_or_a_reply_may_be_lost(tmp_path, monkeypatch):
    monkeypatch.setattr(node, "_RETRY_SECONDS", 0)
    with supervising(tmp_path) as starts:
        for name, status, expected in [
            ("executor", os.EX_TEMPFAIL, (1, 2)),
            ("supernode", 1, (2, 2)),
            ("executor", 1, (3, 3)),
        ]:
            (tmp_path / f"end-{name}").write_text(str(status))
            until(lambda expected=expected: starts() == expected)


def test_notice_is_logged_when_it_changes_and_does_not_fail_health(tmp_path, monkeypatch, command):
    told, notice = [], tmp_path / "notice.txt"
    monkeypatch.setattr(node, "tell", told.append)
    with supervising(tmp_path):
        for text in ("20 rows are gone.", "3 rows are gone."):
            node.write_file(notice, f"{text}\n")
            until(lambda text=text: text in told[-1])
            assert command("health", "--state", tmp_path).out == f"{text}\n"
        notice.unlink()
        until(lambda: "no longer" in told[-1])
        assert command("health", "--state", tmp_path).out == ""
    assert len(told) == 4  # with "Connected."


def test_full_disk_ends_no_part_of_a_node(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    processes.private_environment(tmp_path)
    for owner, name in ((sys.stderr, "write"), (Path, "write_text"), (Path, "touch")):
        monkeypatch.setattr(owner, name, full)
    progress.tell("Connected.")
    node_executor._log("A call failed.")
    assert processes.private_environment(tmp_path)["HOME"] == str(tmp_path)
    answer, touching = SimpleNamespace(exception=lambda: None), TouchOnAnswer(tmp_path / "mark")
    assert touching.intercept_unary_unary(lambda *_: answer, None, None) is answer
    monkeypatch.undo()


def test_health_shows_a_command_that_reaches_the_server(tmp_path, command):
    with supervising(tmp_path):
        node.write_file(tmp_path / "notice.txt", "Run: fedforget forget deleted --at north")
        words = shlex.split(command("health", "--state", tmp_path).out)
    assert words[-2:] == ["--profile", str(tmp_path / "profile.json")]


def test_base_reaches_the_node_as_an_absolute_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="no directory at"):
        supervisor(tmp_path, base="copy")
    (tmp_path / "copy").mkdir()
    config = supervisor(tmp_path, base="copy")._supernode()[-1]
    assert parse_config_args([config])["base"] == str(tmp_path / "copy")


@pytest.fixture
def serve(monkeypatch):
    """Runs the executor until it exits. The calls named in `faults` first raise those errors."""

    def run(faults):
        done, lost = [], threading.Event()

        def send(_client, request, **_):
            call = request.url.path.rpartition("/")[2]
            if faults.get(call):
                raise faults[call].pop()("a fault")
            reply = {
                "acquire-task": AcquireTaskResponse(token="token"),
                "send-task-heartbeat": SendTaskHeartbeatResponse(success=True),
            }.get(call)
            done.append(call)
            body = reply.SerializeToString() if reply else b""
            return httpx.Response(200, content=body, request=request)

        def pull(runtime):
            runtime.PullTaskInput(node_executor.steps.PullTaskInputRequest())
            return None, None, None, SimpleNamespace(content=b"")

        monkeypatch.setattr(httpx.Client, "send", send)
        monkeypatch.setattr(node_executor, "_RETRY_SECONDS", 0)
        monkeypatch.setattr(node_executor, "device_lost", lost)
        monkeypatch.setattr(node_executor, "answer", lambda *_: lost.set())
        monkeypatch.setattr(node_executor.steps, "pull_task_input", pull)
        monkeypatch.setattr(node_executor.steps, "push_message", lambda *_: done.append("reply"))
        return node_executor.serve("app"), done.count("reply")

    return run


@pytest.mark.parametrize(
    ("call", "error", "times", "ending"),
    [
        ("acquire-task", httpx.ConnectError, 50, (os.EX_TEMPFAIL, 1)),
        ("acquire-task", httpx.RemoteProtocolError, 2, (os.EX_TEMPFAIL, 1)),
        ("acquire-task", httpx.ReadError, 1, (os.EX_TEMPFAIL, 1)),
        ("pull-task-input", httpx.ReadError, 2, (os.EX_TEMPFAIL, 1)),
        ("acquire-task", httpx.ConnectError, 1000, (1, 0)),
        ("acquire-task", httpx.RemoteProtocolError, 1000, (1, 0)),
        ("pull-task-input", httpx.ReadError, 1000, (1, 0)),
    ],
)
def test_executor_answers_before_it_leaves_a_lost_gpu_or_exits_if_it_cannot(
    call, error, times, ending, serve, capsys
):
    assert serve({call: [error] * times}) == ending
    assert error.__name__ in capsys.readouterr().err
