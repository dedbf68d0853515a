"""The commands that operators repeat, against importing PyTorch; and the demo's start-up."""

import statistics
import subprocess
import sys
import time

from benchmarks.common import arguments, header, row, scratch
from tests.flower.processes import COMMAND, serving, until


def seconds_of(*command: object) -> float:
    def once() -> float:
        start = time.perf_counter()
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(9))


arguments(__doc__, data=False)
with scratch() as directory:
    start, moments = time.monotonic(), {}
    with subprocess.Popen(
        [*COMMAND, "run"],
        cwd=directory,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as demo:
        for line in demo.stderr or ():
            moments.setdefault(line.partition(":")[0], time.monotonic() - start)
    header("The demo, until its first round has ended, s", "Until its report, s")
    row(moments["Training"], moments["Report"])

    state = directory / "state"
    seconds = {
        "import torch": seconds_of(sys.executable, "-c", "import torch"),
        "--help": seconds_of(*COMMAND, "--help"),
    }
    with serving(state, method="analytic") as (_, operator):
        until(lambda: operator.status()["training"], pause=1)
        seconds["status"] = seconds_of(*COMMAND, "status", "--state", state)
        seconds["forget"] = seconds_of(*COMMAND, "forget", "class:3", "--state", state)
    seconds["status, of a stopped state"] = seconds_of(*COMMAND, "status", "--state", state)

header("Command", "Seconds", "Share of import torch")
for name, own in seconds.items():
    row(name, f"{own:.2f}", f"{own / seconds['import torch']:.2f}")
