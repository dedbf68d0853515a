"""Four hospitals' heart data through deletions, a pause, a lost state and a departure.

Then they hold several models, and one request erases a patient from all.
"""

import logging
from functools import partial
from pathlib import Path

from benchmarks.common import arguments, scratch
from tests.flower import several_models
from tests.flower.hospitals import HEART, live_through, rows_of, write_rows


def prepared(name: str, number: int, row: dict[str, str]) -> dict[str, str]:
    """The published files have no ids. Each row is one patient."""
    label = row.pop("disease")
    return {"id": f"{name}-{number}", "subject": f"patient-{number}", "label": label, **row}


def written(directory: Path) -> dict[str, Path]:
    files = {name: directory / f"{name}.csv" for name in HEART}
    for name, path in files.items():
        rows = rows_of(data / "heart" / path.name)
        write_rows(path, [prepared(name, number, row) for number, row in enumerate(rows)])
    return files


data, tell = arguments(__doc__).data, partial(print, flush=True)
logging.getLogger("flwr").setLevel(logging.WARNING)
tell("Several models")
with scratch() as directory:
    several_models.live_through(directory, written(directory), "patient-3", tell)
for method in ("analytic", "fedwiper"):
    tell(f"method={method}")
    with scratch() as directory:
        live_through(directory, written(directory), method, tell)
