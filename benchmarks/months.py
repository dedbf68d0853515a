"""Four hospitals' heart data through three months of exports, a restore and a departure."""

import logging

from benchmarks.common import arguments, scratch
from tests.flower.hospitals import HEART, rows_of
from tests.flower.months import live_through


def patient(number: int, row: dict[str, str]) -> dict[str, str]:
    """The published files have no ids. Each row is one patient."""
    return {"subject": f"P{1000 + number}", "label": row.pop("disease"), **row}


data = arguments(__doc__).data
logging.getLogger("flwr").setLevel(logging.WARNING)
patients = {
    name: [patient(*one) for one in enumerate(rows_of(data / "heart" / f"{name}.csv"))]
    for name in HEART
}
with scratch() as directory:
    letters = live_through(directory, patients, lambda text: print(text, flush=True))
print(f"All {letters.total()} letters agreed with the disks:")
for title, count in letters.most_common():
    print(f"{count:4} {title}")
