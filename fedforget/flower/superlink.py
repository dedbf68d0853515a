"""Flower's SuperLink, which here passes each message on at once and with fewer queries.

Usage: python -m fedforget.flower.superlink SUPERLINK_ARGUMENTS...
"""

import gc
import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from flwr.app import Message
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.proto.message_pb2 import ObjectTree
from flwr.server.superlink.linkstate import linkstate_factory
from flwr.supercore.sql_mixin import SqlMixin
from flwr.superlink.cli.flower_superlink import flower_superlink
from sqlalchemy.orm import Session

from fedforget.flower.full_disk import FullDiskLinkState
from fedforget.flower.long_polling import AwaitedObjects, polls
from fedforget.flower.patching import patch
from fedforget.flower.private_socket import serve_on_socket
from fedforget.flower.whole_replies import WholeRepliesLinkState

_HELD_SECONDS = 5
_SECONDS_BETWEEN_EXPIRIES = 1


class LongPollingLinkState(AwaitedObjects, FullDiskLinkState, WholeRepliesLinkState):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._expired_at = self._cleared_at = 0.0
        self._asked: set[Hashable] = set()  # by the ServerApp, since the last message for it

    def store_message_and_object_tree(
        self, message: Message, object_tree: ObjectTree, session_id: str
    ) -> tuple[bool, list[str]]:
        stored = super().store_message_and_object_tree(message, object_tree, session_id)
        polls.wake(message.metadata.dst_node_id)
        if message.metadata.dst_node_id == SUPERLINK_NODE_ID:
            self._asked.clear()
        return stored

    def store_object(
        self, run_id: int, session_id: str, object_id: str, object_content: bytes
    ) -> bool:
        stored = super().store_object(run_id, session_id, object_id, object_content)
        self._asked.clear()  # it may have completed a reply
        return stored

    def get_message_ins(
        self, node_id: int, limit: int | None, *, run_id: int | None = None
    ) -> list[Message]:
        look = partial(super().get_message_ins, node_id, limit, run_id=run_id)
        if node_id == SUPERLINK_NODE_ID:
            return [] if self._is_repeated((limit, run_id)) else look()
        return polls.held(node_id, look, _HELD_SECONDS, nothing=[])

    def get_message_res(self, message_ids: set[str], run_id: int) -> list[Message]:
        repeated = self._is_repeated(frozenset(message_ids))
        return [] if repeated else super().get_message_res(message_ids, run_id)

    def _is_repeated(self, question: Hashable) -> bool:
        """Then it needs no query. Time alone can change the answer too, as when a node is lost."""
        if (now := time.monotonic()) > self._cleared_at + _SECONDS_BETWEEN_EXPIRIES:
            self._cleared_at = now
            self._asked.clear()
        repeated = question in self._asked
        self._asked.add(question)
        return repeated

    def store_traffic(self, run_id: int, *, bytes_sent: int, bytes_recv: int) -> None:
        """It would be a write for each call, and the server meters its own traffic."""

    def _cleanup_expired_task_tokens(self) -> None:
        """Flower does these two writes at nearly every call, for tokens that last a minute."""
        if (now := time.monotonic()) > self._expired_at + _SECONDS_BETWEEN_EXPIRIES:
            self._expired_at = now
            super()._cleanup_expired_task_tokens()


def one_transaction_at_a_time() -> None:
    """SQLite makes a second writer sleep for up to 0.1 s. A lock lets it go on at once."""
    lock = threading.RLock()
    session = SqlMixin.session

    @contextmanager
    def locked(state: SqlMixin) -> Iterator[Session]:
        with lock, session(state) as opened:
            yield opened

    patch(SqlMixin, "session", locked)


def main() -> None:
    one_transaction_at_a_time()
    serve_on_socket()
    gc.freeze()  # or the collector would go through all that is imported, for 0.2 s at a time
    patch(linkstate_factory, "SqlLinkState", LongPollingLinkState)
    flower_superlink()


if __name__ == "__main__":
    main()
