"""How long to pause between polls: briefly after work, since more tends to follow."""

import functools
import time
from types import ModuleType

_FASTEST = 0.1


def hasten(module: ModuleType, puller: str) -> None:
    """A quick poll finds a message before its content has arrived. Flower would then wait 1 s."""
    vars(module)[puller] = functools.partial(getattr(module, puller), initial_backoff=_FASTEST)


class Pace:
    def __init__(self, slowest: float) -> None:
        self._slowest = slowest
        self.hurry()

    def hurry(self) -> None:
        self._worked_at = time.monotonic()

    def pause(self) -> float:
        return min(_FASTEST + (time.monotonic() - self._worked_at) / 10, self._slowest)
