"""How long to pause between polls: briefly after work, since more tends to follow."""

import time

_FASTEST = 0.1


class Pace:
    def __init__(self, slowest: float) -> None:
        self._slowest = slowest
        self.hurry()

    def hurry(self) -> None:
        self._worked_at = time.monotonic()

    def pause(self) -> float:
        return min(_FASTEST + (time.monotonic() - self._worked_at) / 10, self._slowest)
