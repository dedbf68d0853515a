"""1,000 requests from 16 concurrent callers, while the federation trains."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import fedforget
from benchmarks.common import arguments, header, row, scratch
from tests.flower.processes import serving, until

CALLERS, REQUESTS = 16, 1000
arguments(__doc__, data=False)


def call(caller: int) -> list[tuple[str, float]]:
    answers = []
    with fedforget.connect(state) as connection:
        for number in range(caller, REQUESTS, CALLERS):
            start = time.perf_counter()
            request = connection.forget(f"subject:{number}", key=str(number))
            answers.append((request["id"], 1000 * (time.perf_counter() - start)))
    return answers


with scratch() as directory:
    state = directory / "state"
    with serving(state, 10, data="fashion-mnist", rounds=1000) as (_, operator):
        until(lambda: operator.status().get("progress"))
        with ThreadPoolExecutor(CALLERS) as pool:
            answers = [answer for own in pool.map(call, range(CALLERS)) for answer in own]
        phase = operator.status()["phase"]
    stored = [request["id"] for request in fedforget.connect(state).status()["requests"]]

times = [milliseconds for _, milliseconds in answers]
once = sorted(stored) == sorted({name for name, _ in answers}) and len(stored) == REQUESTS
header("Phase", "Each recorded once", "Median, ms", "95th percentile, ms")
row(phase, once, statistics.median(times), statistics.quantiles(times, n=20)[-1])
raise SystemExit(not once)
