"""Counting what work costs, in rounds, time, bytes and operations."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from strategies.messaging.context import Cost


class CostMeter:
    def __init__(self) -> None:
        self.total = Cost()
        self._running = [self.total]

    @contextmanager
    def metered(self) -> Iterator[Cost]:
        """Yield the cost of the block, which is complete when it ends."""
        cost = Cost()
        start = time.monotonic()
        self._running.append(cost)
        try:
            yield cost
        finally:
            self._running.pop()
            cost.seconds += time.monotonic() - start

    @contextmanager
    def unmetered(self) -> Iterator[None]:
        """Keep the block's time and traffic out of the cost of the work that it interrupts."""
        running = self._running
        self._running = [self.total]
        start = time.monotonic()
        try:
            yield
        finally:
            self._running = running
            for cost in running[1:]:
                cost.seconds -= time.monotonic() - start

    def charge(self, cost: Cost) -> None:
        for running in self._running:
            running.add(cost)
