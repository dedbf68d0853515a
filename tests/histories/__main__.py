"""Run many random histories: python -m tests.histories COUNT [FIRST_SEED]

Every fifth has noise or secure aggregation, and every tenth has several models. A seed gives the
same history each time.
"""

import gc
import multiprocessing
import os
import sys
import traceback
from collections import Counter

import tests.conftest  # noqa: F401  (it keeps Flower quiet and off the network)
from tests.histories.machine import History, tally
from tests.histories.models import ModelHistory
from tests.histories.private import PrivateHistory


def run(seed):
    """Returns what it came across, and the report of its failure, if any."""
    tally.clear()
    try:
        {4: PrivateHistory, 9: PrivateHistory, 7: ModelHistory}.get(seed % 10, History)(seed).run()
    except Exception:
        return tally, f"The history with the seed {seed} has failed.\n{traceback.format_exc()}"
    return tally, None


if __name__ == "__main__":
    count, first, *_ = *map(int, sys.argv[1:]), 0
    gc.freeze()  # or each collection would go through all of PyTorch
    total, failures = Counter(), 0
    with multiprocessing.get_context("fork").Pool(min(os.cpu_count(), count)) as pool:
        results = pool.imap_unordered(run, range(first, first + count))
        for done, (seen, failure) in enumerate(results, 1):
            total, failures = total + seen, failures + bool(failure)
            print(
                failure or f"{done - failures} histories have passed.", file=sys.stderr, flush=True
            )
    for name, times in sorted(total.items()):
        print(f"{times:8,} {name}")
    print(f"{count - failures} passed, {failures} failed")
    sys.exit(bool(failures))
