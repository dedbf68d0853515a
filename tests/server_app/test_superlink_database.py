"""Scrubbing a SuperLink's database, through the state classes that a SuperLink runs on."""

import shutil
import sqlite3
from contextlib import closing

import pytest
import torch
from flwr.app import Message
from flwr.app.message import remove_content_from_message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, ErrorCode
from flwr.server.superlink.linkstate import LinkStateFactory
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.fab import Fab
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.federation import NoOpFederationManager

from server_app.superlink_database import TABLES, drop_messages, scrub_superlink_database
from strategies import codec
from tests.flower.deployment import pieces_of
from tests.support import samples
from unlearning.errors import WorkError
from unlearning.protocol.declarations import TensorSpec
from unlearning.protocol.headers import ClientHeader

pytestmark = pytest.mark.filterwarnings("ignore:No path_separator")  # in Flower's migrations
TENSOR = torch.randn(5000, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True, params=["small", "large"])
def packing(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(codec, "_SMALL_BYTES", 0)


def content(tensor=None):
    """All messages share their header, as one object."""
    groups = {} if tensor is None else {"given": {"weight": tensor}}
    declared = {name: TensorSpec.like("gradient", one) for name, one in groups.items()}
    return codec.encode(ClientHeader(client=None), groups, declared)


class Link:
    def __init__(self, path):
        self.path = path
        store = ObjectStoreFactory(str(path))
        self.state = LinkStateFactory(str(path), NoOpFederationManager(), store).state()
        self.store = store.store()
        self.bundle = self.state.store_fab(Fab("", b"the app", {}))
        self.run = self.state.create_run(
            "a/b", "1", self.bundle, {}, NOOP_FEDERATION_ID, None, None, TaskType.SERVER_APP
        )
        self.node = self.state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, b"key", 1800)
        self.state.activate_node(self.node, 1800)

    def announce(self, message):
        """Returns the uploads that are still to be made. Each says whether it was accepted."""
        message.metadata.__dict__["_message_id"] = message.object_id
        session, objects = self.state.start_session(self.run), get_all_nested_objects(message)
        _, missing = self.state.store_message_and_object_tree(
            remove_content_from_message(message), get_object_tree(message), session
        )
        return [
            lambda name=name: self.state.store_object(
                self.run, session, name, objects[name].deflate()
            )
            for name in missing
        ]

    def push(self, message):
        assert all(upload() for upload in self.announce(message))
        return message

    def ask(self, tensor=None):
        return self.push(Message(content(tensor), self.node, "train"))

    def receive(self, message):
        name = message.metadata.message_id
        tree = iterate_object_tree(self.store.get_object_tree(name))
        contents = {one.object_id: self.store.get(one.object_id) for one in tree}
        self.store.delete(name)
        return inflate_object_from_contents(name, contents)

    def deliver(self):
        return [self.receive(one) for one in self.state.get_message_ins(self.node, None)]

    def reply_to(self, message):
        (reply,) = self.state.get_message_res({message.metadata.message_id}, self.run)
        return self.receive(reply)

    def holds(self, tensor):
        everything = samples.bytes_under(self.path.parent)
        return any(piece in everything for piece in pieces_of(tensor))

    def query(self, statement):
        with closing(sqlite3.connect(self.path)) as database, database:
            return database.execute(statement).fetchall()


@pytest.fixture(scope="module")
def migrated(tmp_path_factory):
    path = tmp_path_factory.mktemp("link") / "state.db"
    ObjectStoreFactory(str(path)).store()
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return path


@pytest.fixture
def link(migrated, tmp_path):
    link = Link(shutil.copy(migrated, tmp_path / "state.db"))
    earlier, TaskIdentity.run_id = TaskIdentity.run_id, link.run
    yield link
    TaskIdentity.run_id = earlier


def waiting_instruction(link):
    return link.ask(TENSOR)


def expired_instruction(link):
    asked = link.ask(TENSOR)
    link.query("UPDATE message_ins SET ttl = 1e-9")
    assert link.reply_to(asked).has_error()
    return asked


def late_reply(link):
    asked = link.ask()
    link.deliver()
    link.push(Message(content(TENSOR), reply_to=asked))
    return asked


@pytest.mark.parametrize("leave", [waiting_instruction, expired_instruction, late_reply])
def test_tensors_go_and_a_greeting_goes_on(leave, link):
    asked, greeting = leave(link), link.ask()
    assert link.holds(TENSOR)
    scrub_superlink_database(link.path)
    assert not link.holds(TENSOR)
    assert link.reply_to(asked).error.code == ErrorCode.MESSAGE_UNAVAILABLE
    assert [message.object_id for message in link.deliver()] == [greeting.object_id]
    assert len(link.store) == 0  # Flower's counts of references are right
    assert link.state.get_fab(link.bundle).content == b"the app"
    assert len(link.state.get_run_info(run_ids=[link.run])) == 1


def test_reply_without_arrays_survives_at_each_stage_of_its_upload(link):
    greeting = link.ask()
    link.deliver()
    scrub_superlink_database(link.path)
    for upload in link.announce(Message(content(), reply_to=greeting)):
        scrub_superlink_database(link.path)
        assert upload()
    scrub_superlink_database(link.path)
    assert link.reply_to(greeting).content == content()


def test_interrupted_upload_cannot_bring_its_tensors_back(link):
    asked = link.ask()
    link.deliver()
    reply = Message(content(TENSOR), reply_to=asked)
    uploads = link.announce(reply)
    scrub_superlink_database(link.path)
    assert {upload() for upload in uploads} == {False}
    assert link.announce(reply) == []
    assert not link.holds(TENSOR)


def test_a_new_run_inherits_no_message(link):
    late_reply(link)
    link.announce(Message(content(-TENSOR), link.node, "train"))
    assert all(link.query(f"SELECT 1 FROM {table}") for table in TABLES)
    drop_messages(link.path)
    assert not any(link.query(f"SELECT 1 FROM {table}") for table in TABLES)


@pytest.mark.parametrize("delete", [scrub_superlink_database, drop_messages])
def test_missing_table_is_an_error(delete, link):
    link.query("ALTER TABLE run_objects RENAME TO other")
    with pytest.raises(WorkError, match="lacks Flower's tables run_objects"):
        delete(link.path)


def test_flower_has_no_other_table_that_could_hold_a_payload(link):
    columns = link.query(
        "SELECT t.name, c.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c"
    )
    suspects = {
        table
        for table, column, kind in columns
        if kind == "BLOB" or column.endswith(("object_id", "message_id", "child_id"))
    }
    # Bundles, public keys, the ServerApp's context, and two features that fedforget does not use.
    others = {"fab", "node", "series_context", "automation", "task_message"}
    assert suspects - others == TABLES - {"object_push_sessions"}
