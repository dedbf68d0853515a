"""Run many random histories: python -m tests.histories COUNT [SEED] [--private]"""

import gc
import itertools
import sys

from hypothesis import seed
from hypothesis.stateful import run_state_machine_as_test

import tests.conftest  # noqa: F401  (it keeps Flower quiet and off the network)
from tests.histories.machine import History, tally, with_settings
from tests.histories.private import PrivateHistory

_TOGETHER = 100


def finished():
    return sum(count for name, count in tally.items() if name.startswith("histories"))


class Counted(PrivateHistory if "--private" in sys.argv else History):
    def finish(self):
        super().finish()
        print(f"{finished()} histories have passed.", file=sys.stderr, flush=True)


if __name__ == "__main__":
    wanted, first, *_ = *(int(word) for word in sys.argv[1:] if word != "--private"), 0
    gc.freeze()  # or each collection would go through all of PyTorch
    for number in itertools.count(first * 10**6):
        if finished() >= wanted:
            break
        # Hypothesis begins with its simplest history, so it gets several at a time.
        settings = with_settings(min(_TOGETHER, wanted - finished() + 2), derandomize=False)
        run_state_machine_as_test(seed(number)(type("History", (Counted,), {})), settings=settings)
    for name, count in sorted(tally.items()):
        print(f"{count:8,} {name}")
