"""Four hospitals' heart data through deletions, a pause, a lost state and a departure."""

import logging

from benchmarks.common import arguments, scratch
from tests.flower.hospitals import HEART, live_through, rows_of, write_rows


def prepared(name: str, number: int, row: dict[str, str]) -> dict[str, str]:
    """The published files have no ids. Each row is one patient."""
    label = row.pop("disease")
    return {"id": f"{name}-{number}", "subject": f"patient-{number}", "label": label, **row}


data = arguments(__doc__).data
logging.getLogger("flwr").setLevel(logging.WARNING)
for method in ("analytic", "fedwiper"):
    print(f"method={method}", flush=True)
    with scratch() as directory:
        files = {name: directory / f"{name}.csv" for name in HEART}
        for name, path in files.items():
            rows = rows_of(data / "heart" / path.name)
            write_rows(path, [prepared(name, number, row) for number, row in enumerate(rows)])
        live_through(directory, files, method, lambda text: print(text, flush=True))
