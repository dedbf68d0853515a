"""Held polls, with waits so long that a missed wake-up ends in the test's time-out."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from flwr.app import Message
from flwr.common.constant import Status, SubStatus
from flwr.supercore.constant import TaskType
from flwr.supercore.inflatable.inflatable_object import get_object_tree
from flwr.supercore.run import Run, RunNotRunningException

from fedforget.flower import long_polling, superlink, supernode
from fedforget.flower.long_polling import Polls, polls
from tests.flower.processes import until
from tests.server_app.test_superlink_database import TENSOR, content, link, migrated  # noqa: F401

pytestmark = [pytest.mark.timeout(120), pytest.mark.filterwarnings("ignore:No path_separator")]
FOR_EVER = 3600


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(superlink.linkstate_factory, "SqlLinkState", superlink.LongPollingLinkState)
    monkeypatch.setattr(superlink, "_HELD_SECONDS", FOR_EVER)
    monkeypatch.setattr(superlink, "_SECONDS_BETWEEN_EXPIRIES", FOR_EVER)
    monkeypatch.setattr(supernode, "_HELD_SECONDS", FOR_EVER)
    monkeypatch.setattr(supernode, "_IDLE_HELD_SECONDS", FOR_EVER)
    monkeypatch.setattr(long_polling, "_OBJECT_SECONDS", FOR_EVER)


def held(poll, topic):
    future = ThreadPoolExecutor(1).submit(poll)
    until(lambda: topic in polls._waiting and polls._room._value < long_polling._MOST_WAITING)
    return future


def test_news_during_the_look_is_not_missed():
    own = Polls()
    assert own.held("north", lambda: own.wake("north"), FOR_EVER, nothing=None) is None
    assert not own._waiting


def test_closing_answers_the_held_polls_and_all_later_ones():
    own = Polls()
    poll = ThreadPoolExecutor(1).submit(own.held, "north", list, FOR_EVER, nothing=[])
    until(lambda: own._room._value < long_polling._MOST_WAITING)
    own.close()
    assert poll.result() == own.held("south", list, FOR_EVER, nothing=[]) == []


def test_polls_beyond_the_servers_threads_are_answered_at_once(monkeypatch):
    monkeypatch.setattr(long_polling, "_MOST_WAITING", 0)
    assert Polls().held("north", list, FOR_EVER, nothing=[]) == []


def test_held_poll_takes_no_message_since_its_node_may_have_gone(link):  # noqa: F811
    poll = held(link.deliver, link.node)
    asked = link.ask(TENSOR)
    assert poll.result() == []
    assert [message.object_id for message in link.deliver()] == [asked.object_id]


def test_content_is_awaited_unless_it_is_unknown(link):  # noqa: F811
    uploads = link.announce(message := Message(content(TENSOR), link.node, "train"))
    poll = held(lambda: link.state.get_object(link.run, message.object_id), message.object_id)
    assert all(upload() for upload in uploads)
    assert poll.result() == message.deflate()
    assert link.state.get_object(link.run, "0" * 64) is None


def test_repeated_question_finds_a_reply_at_once_and_an_expiry_later(link, monkeypatch):  # noqa: F811
    answered, expired = link.ask(), link.ask(TENSOR)
    link.deliver()
    for asked in (answered, answered, expired):
        assert link.state.get_message_res({asked.object_id}, link.run) == []
    link.push(Message(content(TENSOR), reply_to=answered))
    assert link.reply_to(answered).content == content(TENSOR)

    assert link.state.get_message_res({expired.object_id}, link.run) == []
    link.query("UPDATE message_ins SET ttl = 1e-9")
    monkeypatch.setattr(superlink, "_SECONDS_BETWEEN_EXPIRIES", 0)
    assert link.reply_to(expired).has_error()


def test_node_hands_on_a_task_and_keeps_none(link):  # noqa: F811
    state = supernode.LongPollingNodeState(supernode.WakingObjectStore())
    poll = held(lambda: state.get_tasks(statuses=[Status.PENDING]), "instructions")
    task = state.create_task(TaskType.CLIENT_APP, link.run)
    state.store_message(message := link.ask())
    assert poll.result() == []
    assert [one.task_id for one in state.get_tasks(statuses=[Status.PENDING])] == [task]
    assert state.claim_task(task) and state.activate_task(task)
    assert state.get_messages(is_reply=False) == [message]
    assert state.finish_task(task, SubStatus.COMPLETED, "")
    assert not state.task_store


def test_task_whose_token_was_lost_is_offered_again_and_begun_once():
    state = supernode.LongPollingNodeState(supernode.WakingObjectStore())
    task = state.create_task(TaskType.CLIENT_APP, 1)
    lost = state.claim_task(task)
    assert [one.task_id for one in state.get_tasks(statuses=[Status.PENDING])] == [task]
    token = state.claim_task(task)
    assert state.get_task_by_token(lost) is None and state.activate_task(task)
    later = state.create_task(TaskType.CLIENT_APP, 1)
    assert [one.task_id for one in state.get_tasks(statuses=[Status.PENDING])] == [later]
    assert state.get_task_by_token(token).task_id == task


def test_node_drops_a_message_whose_run_ends_while_it_arrives(link, monkeypatch):  # noqa: F811
    def ended(*_):
        raise RunNotRunningException

    state, message = supernode.LongPollingNodeState(supernode.WakingObjectStore()), link.ask()
    state.store_run(Run.create_empty(link.run))
    monkeypatch.setattr(supernode.start_client_internal, "pull_objects", supernode.pull_content)
    arriving = lambda: (message, get_object_tree(message))  # noqa: E731
    supernode.start_client_internal._pull_and_store_message(
        state, state.object_store, {}, arriving, None, None, ended, None, None
    )
    assert not (state.task_store or state.msg_store or len(state.object_store))


@pytest.mark.parametrize(("holds", "slept"), [([5, 5, 0.1], 0), ([0.1], 0), ([0] * 20, 30)])
def test_node_sleeps_only_if_its_polls_are_not_held(holds, slept, monkeypatch):
    passed = []
    clock = SimpleNamespace(monotonic=lambda: sum(passed), sleep=passed.append)
    monkeypatch.setattr(supernode, "time", clock)
    pauses = supernode.Pauses()
    for seconds in holds:
        passed.append(seconds)
        pauses.sleep(3)
    assert sum(passed) - sum(holds) == pytest.approx(slept)
