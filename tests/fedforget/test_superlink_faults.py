"""A kit's SuperLink when its disk is full, an upload stalls or a connection breaks."""

import shutil
import threading
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import httpx
import pytest
import torch
import uvicorn
from flwr.app import Message
from flwr.common.constant import Status
from flwr.proto import control_pb2
from flwr.proto.message_pb2 import PushObjectRequest
from flwr.proto.node_pb2 import Node
from sqlalchemy import event
from sqlalchemy.exc import OperationalError

from fedforget.deploy.kits import Kit, Parties
from fedforget.flower import control, full_disk, superlink, upload_heartbeats
from fedforget.flower.private_socket import serve_on_socket
from server_app.superlink_database import uploads
from tests.server_app.test_superlink_database import TENSOR, content, link, migrated  # noqa: F401
from tests.stored import HERE

pytestmark = [pytest.mark.timeout(120), pytest.mark.filterwarnings("ignore:No path_separator")]


@pytest.fixture
def own(request, monkeypatch):
    monkeypatch.setattr(superlink.linkstate_factory, "SqlLinkState", superlink.LongPollingLinkState)
    monkeypatch.setattr(superlink, "_HELD_SECONDS", 0)
    monkeypatch.setattr(superlink, "_SECONDS_BETWEEN_EXPIRIES", -1)
    return request.getfixturevalue("link")


@contextmanager
def limited(link, setting):  # noqa: F811
    """SQLite itself refuses the writes."""

    def limit(connection, *_):
        connection.execute(f"PRAGMA {setting}")

    engines = link.state._engine, link.store._engine
    for engine in engines:
        event.listen(engine, "checkout", limit)
    yield
    for engine in engines:
        event.remove(engine, "checkout", limit)
        engine.dispose()


def nearly_full(link):  # noqa: F811
    ((pages,),) = link.query("PRAGMA page_count")
    return limited(link, f"max_page_count={pages + 10}")


def replies(link, asked):  # noqa: F811
    return link.state.get_message_res({asked.object_id}, link.run)


def half_answered(link):  # noqa: F811
    asked = link.ask()
    link.deliver()
    first, *rest = link.announce(Message(content(TENSOR), reply_to=asked))
    assert first()
    return asked, rest


def test_reply_is_handed_over_only_when_it_is_whole(own):
    asked, rest = half_answered(own)
    for upload in rest:
        assert replies(own, asked) == []
        assert upload()
    assert own.reply_to(asked).content == content(TENSOR)


@pytest.mark.parametrize("ending", ["offline", "asks for more"])
def test_upload_that_cannot_finish_ends_in_an_error(ending, own):
    asked, _ = half_answered(own)
    if ending == "offline":
        own.state.deactivate_node(own.node)
    else:
        own.deliver()
        assert uploads(own.path) == {}
    assert own.reply_to(asked).has_error()


def test_each_piece_and_heartbeat_is_a_sign_of_life(own):
    _, (second, *rest) = half_answered(own)
    for sign in (second, lambda: own.state.acknowledge_node_heartbeat(own.node, 30)):
        before = uploads(own.path)
        assert before == uploads(own.path) and sign()
        assert before[own.node] != uploads(own.path)[own.node]
    assert all(upload() for upload in rest) and uploads(own.path) == {}


def test_slow_upload_sends_heartbeats(monkeypatch):
    beats, beaten = [], threading.Semaphore(0)

    def beat(request, timeout):
        beats.append(request.node.node_id)
        beaten.release()

    monkeypatch.setattr(upload_heartbeats, "_BEAT_SECONDS", 0.01)
    monkeypatch.setattr(
        upload_heartbeats, "FleetStub", lambda _: SimpleNamespace(SendNodeHeartbeat=beat)
    )
    upload_heartbeats.UploadHeartbeats(nullcontext).intercept_unary_unary(
        lambda *_: [beaten.acquire() for _ in range(3)],
        None,
        PushObjectRequest(node=Node(node_id=7)),
    )
    assert beats[:3] == [7] * 3


def test_reply_that_does_not_fit_is_not_awaited(own):
    asked = own.ask()
    own.deliver()
    with nearly_full(own):
        reply = Message(content(torch.rand(100_000)), reply_to=asked)
        assert not all(upload() for upload in own.announce(reply))
        with pytest.raises(OSError, match="could not be written"):
            replies(own, asked)
        assert own.reply_to(asked).has_error()


def test_message_that_does_not_fit_holds_up_no_node(own):
    with nearly_full(own):
        message = Message(content(torch.rand(100_000)), own.node, "train")
        assert not all(upload() for upload in own.announce(message))
        assert own.deliver() == []
    asked = own.ask(TENSOR)
    assert [one.object_id for one in own.deliver()] == [asked.object_id]
    assert replies(own, asked) == []


def test_run_and_nodes_outlast_a_disk_that_takes_nothing(own, monkeypatch):
    state, (task,) = own.state, own.state.get_tasks()
    token = state.claim_task(task.task_id)
    assert state.activate_task(task.task_id)
    asked = own.ask()
    own.query("UPDATE node SET online_until = 0")  # as after a minute of that
    with limited(own, "query_only=ON"):
        assert state.acknowledge_task_heartbeat(task.task_id)
        assert state.acknowledge_node_heartbeat(own.node, 30)
        state.add_task_log(task.task_id, "a line")
        assert own.deliver() == []
        with pytest.raises(OperationalError):
            replies(own, asked)
    assert state.get_task_by_token(token) and state.get_nodes(own.run) == {own.node}

    monkeypatch.setattr(full_disk, "_SILENT_SECONDS", 0)
    assert state.get_tasks()[0].status.status == Status.FINISHED


def test_no_server_closes_a_connection_that_httpx_would_use_again(monkeypatch):
    monkeypatch.setattr(uvicorn.Config, "__init__", uvicorn.Config.__init__)
    serve_on_socket()
    config = uvicorn.Config("app", timeout_keep_alive=5, log_config=None)  # as `uvicorn.run` does
    assert config.timeout_keep_alive > 100 * httpx.Limits().keepalive_expiry


def test_node_is_registered_once_although_the_answer_was_lost(tmp_path, monkeypatch):
    shutil.unpack_archive(HERE / "0.2.0/kits.zip", tmp_path)
    kit, registered = Kit.read(tmp_path / "server"), control_pb2.ListNodesResponse()

    def send(_client, request, **_):
        if "register" in request.url.path:
            asked = control_pb2.RegisterNodeRequest.FromString(request.content)
            registered.nodes_info.add(public_key=asked.public_key, status="registered")
            raise httpx.RemoteProtocolError("Server disconnected without sending a response.")
        return httpx.Response(200, content=registered.SerializeToString(), request=request)

    monkeypatch.setattr(httpx.Client, "send", send)
    monkeypatch.setenv("no_proxy", "::1/128")
    control.Control(tmp_path).admit_only(Parties.read(kit.directory).nodes)
    assert len(registered.nodes_info) == 1
