"""Flower's SuperNode, which here passes each message on at once and shows that it is connected.

It has no setting for its pauses, so its module's clock is replaced.

Each answer of the SuperLink touches a file. Heartbeats go on during a transfer or a long step.

Usage: python -m fedforget.flower.supernode FILE_TO_TOUCH SUPERNODE_ARGUMENTS...
"""

import socket
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import uvicorn
from flwr.app import Message
from flwr.client.grpc_rere_client import connection
from flwr.common.constant import Status
from flwr.proto.task_pb2 import Task
from flwr.supercore.grpc import create_channel
from flwr.supercore.inflatable.inflatable_utils import pull_objects
from flwr.supercore.object_store import object_store_factory
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supercore.run import RunNotRunningException
from flwr.supernode import start_client_internal
from flwr.supernode.cli import flower_supernode
from flwr.supernode.nodestate import InMemoryNodeState, nodestate_factory

from fedforget.flower.long_polling import AwaitedObjects, polls
from fedforget.flower.patching import patch
from fedforget.flower.private_socket import serve_on_socket
from fedforget.flower.upload_heartbeats import UploadHeartbeats

_IDLE_SECONDS = 3  # Flower's pause after it has found no message
_BRIEF_SECONDS = 0.005
_HELD_SECONDS = 1
_IDLE_HELD_SECONDS = 10  # the executor waits 30 s for an answer
_HEARTBEAT_BYTES = 2**16
_LONG_AGO = datetime.fromtimestamp(0, UTC)
_INSTRUCTIONS = "instructions"
_REPLIES = "replies"


class Pauses:
    """The SuperLink holds an empty poll until there is news, so the next should follow at once.

    One that does not hold them gets no more than two empty polls for each of Flower's pauses.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._polls_began = deque([time.monotonic()], maxlen=2)

    def sleep(self, seconds: float) -> None:
        if seconds < _IDLE_SECONDS:  # it waits for the ClientApp
            time.sleep(_BRIEF_SECONDS)
            return
        if len(self._polls_began) > 1:
            time.sleep(max(0, self._polls_began[0] + seconds - time.monotonic()))
        self._polls_began.append(time.monotonic())


pauses = Pauses()


class WakingObjectStore(InMemoryObjectStore):
    """The SuperNode puts an instruction's content here, past its state."""

    def put(self, object_id: str, object_content: bytes) -> None:
        super().put(object_id, object_content)
        polls.wake(object_id)


class LongPollingNodeState(AwaitedObjects, InMemoryNodeState):
    def store_message(self, message: Message) -> str | None:
        stored = super().store_message(message)
        pauses.reset()
        polls.wake(_REPLIES if message.metadata.reply_to_message_id else _INSTRUCTIONS)
        return stored

    def get_messages(self, **wanted: Any) -> Sequence[Message]:
        look = partial(super().get_messages, **wanted)
        topic = _REPLIES if wanted.get("is_reply") else _INSTRUCTIONS
        # A task can be acquired just before its message is stored, so this looks again.
        return polls.held(topic, look, _HELD_SECONDS, nothing=[]) or look()

    def get_tasks(self, **wanted: Any) -> Sequence[Task]:
        look = partial(super().get_tasks, **wanted)
        if wanted.get("statuses") != [Status.PENDING]:
            return look()
        self._release_claims()
        return polls.held(_INSTRUCTIONS, look, _IDLE_HELD_SECONDS, nothing=[])

    def _release_claims(self) -> None:
        """The one executor asks for a task, so it never got any that is claimed and not begun."""
        with self.lock_task_store:
            for task_id, claim in self.task_token_store.items():
                if self.task_store[task_id].status.status == Status.STARTING:
                    claim.active_until = _LONG_AGO

    def finish_task(self, task_id: int, sub_status: str, details: str) -> bool:
        """Flower would keep a task for each message for ever, and go through all at each poll."""
        if finished := super().finish_task(task_id, sub_status, details):
            with self.lock_task_store:
                del self.task_store[task_id]
        return finished


class RuntimeServer(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """It waits for the open calls, and the executor's is being held."""
        polls.close()
        await super().shutdown(sockets)


def pull_content(*arguments: Any, **named: Any) -> dict[str, bytes]:
    """If a message's run ends meanwhile, Flower keeps its task, and the executor waits for hours.

    After an ordinary error it drops both.
    """
    try:
        return pull_objects(*arguments, **named)
    except RunNotRunningException:
        raise ConnectionError("Its run has ended.") from None


class TouchOnAnswer(grpc.UnaryUnaryClientInterceptor):
    def __init__(self, path: Path) -> None:
        self._path = path

    def intercept_unary_unary(
        self, continuation: Callable[..., Any], client_call_details: Any, request: Any
    ) -> Any:
        outcome = continuation(client_call_details, request)
        if outcome.exception() is None:
            with suppress(OSError):  # a full disk
                self._path.touch()
        return outcome


def main() -> None:
    touch = TouchOnAnswer(Path(sys.argv.pop(1)))

    def watched_channel(**arguments: Any) -> grpc.Channel:
        # gRPC shares one connection among channels, unless their options differ.
        apart = partial(partial(create_channel, **arguments), max_message_length=_HEARTBEAT_BYTES)
        return grpc.intercept_channel(create_channel(**arguments), touch, UploadHeartbeats(apart))

    patch(connection, "create_channel", watched_channel)
    patch(start_client_internal, "time", pauses)
    patch(start_client_internal, "pull_objects", pull_content)
    patch(object_store_factory, "InMemoryObjectStore", WakingObjectStore)
    patch(nodestate_factory, "InMemoryNodeState", LongPollingNodeState)
    patch(uvicorn, "Server", RuntimeServer)
    serve_on_socket()
    flower_supernode()


if __name__ == "__main__":
    main()
