"""Flower's Grid, whose failures here make work wait and not fail."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid

from unlearning.errors import Unavailable

_LITTLE_BYTES = 32 * 10**6


class GuardedGrid(Grid):
    """It raises `Unavailable` whenever the SuperLink cannot store or deliver something."""

    def __init__(self, grid: Grid, directory: Path) -> None:
        """`directory` is on the SuperLink's disk."""
        self._grid = grid
        self._directory = directory

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        with self._guarded("store a message"):
            sent = list(self._grid.push_messages(given := list(messages)))
            if given and not sent:  # Flower only logs that
                raise OverflowError("the messages are too large")
            return sent

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        with self._guarded("deliver a reply"):
            return list(self._grid.pull_messages(message_ids))

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        with self._guarded("pass a message on"):
            return list(self._grid.send_and_receive(messages, timeout=timeout))

    def get_nodes(self) -> list[Any]:
        with self._guarded("list the nodes"):
            return list(self._grid.get_nodes())

    def get_node_ids(self) -> list[int]:
        return [node.node_id for node in self.get_nodes()]

    @property
    def run(self) -> Any:
        return self._grid.run

    def set_run(self, run: Any) -> None:
        self._grid.set_run(run)

    def create_message(self, *arguments: Any, **named: Any) -> Message:
        return self._grid.create_message(*arguments, **named)

    @contextmanager
    def _guarded(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the end of the run is no `Exception`, and passes
            raise Unavailable(self._explained(action, error)) from error

    def _explained(self, action: str, error: Exception) -> str:
        """The SuperLink does not tell its callers why it has failed."""
        if shutil.disk_usage(self._directory).free < _LITTLE_BYTES:
            return (
                f"The server's disk is too full for Flower's SuperLink to {action}. The last "
                "published model stands. Free some disk space there, and the work goes on."
            )
        cause = f"{type(error).__name__}: {error}".splitlines()[0].rstrip(".")
        return (
            f"Flower's SuperLink could not {action} ({cause}). If that lasts, check the server's "
            "disk and its quota, and start the server again."
        )
