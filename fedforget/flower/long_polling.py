"""Answering a poll that finds nothing only when there is news, so that no one sleeps past it.

Flower's processes all poll, with pauses of up to 3 s. Shorter pauses would keep idle machines busy.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial
from typing import TypeVar

from flwr.supercore.corestate import CoreState

_MOST_WAITING = 500  # each takes one of the 1,000 threads of Flower's gRPC server
_OBJECT_SECONDS = 5
Found = TypeVar("Found")


class Polls:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._room = threading.Semaphore(_MOST_WAITING)
        self._waiting = defaultdict[Hashable, list[threading.Event]](list)
        self._closed = False

    def close(self) -> None:
        """Answer all polls now, and hold no more."""
        self._closed = True
        for topic in list(self._waiting):
            self.wake(topic)

    def wake(self, topic: Hashable) -> None:
        with self._lock:
            for event in self._waiting.get(topic, ()):
                event.set()

    def held(
        self, topic: Hashable, look: Callable[[], Found], seconds: float, nothing: object
    ) -> Found:
        """What `look` finds. If that is `nothing`, it is returned at news or after `seconds`.

        It does not look again, since that could hand a message to a caller who has gone meanwhile.
        """
        news = threading.Event()
        with self._lock:
            self._waiting[topic].append(news)
        try:
            found = look()
            if found == nothing and not self._closed and self._room.acquire(blocking=False):
                news.wait(seconds)
                self._room.release()
            return found
        finally:
            with self._lock:
                self._waiting[topic].remove(news)
                if not self._waiting[topic]:
                    del self._waiting[topic]


polls = Polls()


class AwaitedObjects(CoreState):
    """A message is found before its content has arrived. Flower would try again a second later."""

    def store_object(
        self, run_id: int, session_id: str, object_id: str, object_content: bytes
    ) -> bool:
        stored = super().store_object(run_id, session_id, object_id, object_content)  # type: ignore[safe-super]
        polls.wake(object_id)
        return stored

    def get_object(self, run_id: int, object_id: str) -> bytes | None:
        """None if it is unknown, and empty if it is still to come."""
        look = partial(super().get_object, run_id, object_id)  # type: ignore[safe-super]
        content = polls.held(object_id, look, _OBJECT_SECONDS, nothing=b"")
        return look() if content == b"" else content
