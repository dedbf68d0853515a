"""`fedforget run` on a small table, from the command to its end, beside importing PyTorch."""

import statistics
import subprocess
import sys
import time

from benchmarks.common import arguments, header, row, scratch
from benchmarks.speed.visits import write_visits
from tests.flower.processes import COMMAND

TURNS = 5


def seconds(*command: object) -> float:
    start = time.monotonic()
    subprocess.run(list(map(str, command)), check=True, capture_output=True, cwd=directory)
    return time.monotonic() - start


arguments(__doc__, data=False)
with scratch() as directory:
    table = write_visits(directory / "visits.csv", 1000)
    run = *COMMAND, "run", f"data={table}", "forget=subject:p7"
    turns = [(seconds(*run), seconds(sys.executable, "-c", "import torch")) for _ in range(TURNS)]
ours, importing = map(statistics.median, zip(*turns, strict=True))
header("The run, s", "Importing PyTorch, s", "Ratio")
row(ours, importing, f"{ours / importing:.2f}")
