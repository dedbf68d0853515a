"""A SuperLink's state that outlasts a full disk.

Flower stores every heartbeat, so a full disk would end the run and the nodes. It also loses a
message or a reply without telling the ServerApp, which would wait for the answer.
"""

import sqlite3
import time
from contextlib import suppress
from datetime import datetime, timedelta
from typing import cast

from flwr.app import Message
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL, HEARTBEAT_PATIENCE
from flwr.server.superlink.linkstate import SqlLinkState
from flwr.supercore.date import now
from flwr.supercore.sql_mixin import SqlMixin
from flwr.supercore.state.schema.corestate_models import Task
from flwr.supercore.utils import uint64_to_int64
from sqlalchemy import event, update
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import OperationalError

_SILENT_SECONDS = HEARTBEAT_PATIENCE * HEARTBEAT_DEFAULT_INTERVAL
_FOR_EVER = timedelta(days=36_500)
# Foreign keys carry the deletions to the other tables.
_OF_MESSAGES = ("message_ins", "message_res", "object_push_sessions", "objects")


class FullDiskLinkState(SqlLinkState):
    """After a failed write any message may be lost, so all that are under way are dropped."""

    def initialize(self, log_queries: bool = False) -> list[str]:
        self._has_failed = False
        self._dropped: set[str] = set()  # instructions whose replies the ServerApp may await
        self._beaten_at: dict[int, float] = {}  # by task
        self._unwritten: dict[int, float] = {}  # by node: the interval of its last heartbeat
        tables = super().initialize(log_queries)
        for party in (self, cast(SqlMixin, self.object_store)):
            event.listen(party._engine, "handle_error", self._note)
        return tables

    def start_session(self, run_id: int) -> str:
        self._recover()
        return super().start_session(run_id)

    def store_message_ins(self, message: Message) -> str | None:
        self._dropped.clear()  # the ServerApp has gone on to other work
        return super().store_message_ins(message)

    def get_message_ins(
        self, node_id: int, limit: int | None, *, run_id: int | None = None
    ) -> list[Message]:
        """A SuperNode exits at any error."""
        with suppress(OperationalError):
            self._recover()
            return super().get_message_ins(node_id, limit, run_id=run_id)
        return []

    def get_message_res(self, message_ids: set[str], run_id: int) -> list[Message]:
        """It raises once, or the loss would be taken for the nodes' absence."""
        self._recover()
        if not self._dropped.isdisjoint(message_ids):
            self._dropped.clear()
            raise OSError("Messages were dropped, because the database could not be written.")
        return super().get_message_res(message_ids, run_id)

    def get_nodes(self, run_id: int) -> set[int]:
        self._recover()
        return super().get_nodes(run_id)

    def acknowledge_node_heartbeat(self, node_id: int, heartbeat_interval: float) -> bool:
        """A SuperNode sends no more heartbeats after an error."""
        self._unwritten[node_id] = heartbeat_interval
        with suppress(OperationalError):
            is_known = super().acknowledge_node_heartbeat(node_id, heartbeat_interval)
            self._unwritten.pop(node_id, None)
            return is_known
        return True

    def add_task_log(self, task_id: int, log_message: str) -> None:
        """The ServerApp sends no more of its log after an error."""
        with suppress(OperationalError):
            super().add_task_log(task_id, log_message)

    def activate_task(self, task_id: int) -> bool:
        """From now on, its heartbeats are kept in memory."""
        with self.session():
            if activated := super().activate_task(task_id):
                self._let_expire(task_id, now() + _FOR_EVER)
                self._beaten_at[task_id] = time.monotonic()
        return activated

    def acknowledge_task_heartbeat(self, task_id: int) -> bool:
        """Flower has checked the token, which a finished task no longer has."""
        if task_id not in self._beaten_at:
            return super().acknowledge_task_heartbeat(task_id)
        self._beaten_at[task_id] = time.monotonic()
        return True

    def _cleanup_expired_task_tokens(self) -> None:
        for task_id, beaten_at in list(self._beaten_at.items()):
            if time.monotonic() > beaten_at + _SILENT_SECONDS:
                self._let_expire(task_id, now())
                self._beaten_at.pop(task_id, None)
        super()._cleanup_expired_task_tokens()

    def _let_expire(self, task_id: int, at: datetime) -> None:
        running = Task.task_id == uint64_to_int64(task_id), Task.finished_at.is_(None)
        with self.session() as session:
            session.execute(update(Task).where(*running).values(active_until=at))

    def _note(self, context: ExceptionContext) -> None:
        if isinstance(context.original_exception, sqlite3.OperationalError):
            self._has_failed = True

    def _recover(self) -> None:
        """After a failed write. It raises for as long as there is no room."""
        if not self._has_failed:
            return
        with self.session():
            stored = self.query("SELECT message_id FROM message_ins")
            self._dropped.update(row["message_id"] for row in stored)
            for table in _OF_MESSAGES:
                self.query(f"DELETE FROM {table}")
            # Otherwise these nodes would be called offline, for a fault of the server.
            for node_id, interval in list(self._unwritten.items()):
                super().acknowledge_node_heartbeat(node_id, interval)
            self._has_failed = False
        self._unwritten.clear()
