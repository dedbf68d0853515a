"""How the time to read and check a table grows with its rows."""

import subprocess
import time

from benchmarks.common import arguments, header, row, scratch
from benchmarks.speed.visits import write_visits
from tests.flower.processes import COMMAND

arguments(__doc__, data=False)
header("Rows", "`fedforget check`, s")
for count in (1000, 100_000, 1_000_000):
    with scratch() as directory:
        table = write_visits(directory / "visits.csv", count, test_rows=0)
        start = time.monotonic()
        subprocess.run([*COMMAND, "check", f"data={table}"], check=True, capture_output=True)
        row(f"{count:,}", time.monotonic() - start)
