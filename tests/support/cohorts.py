"""Made-up patients, whose outcomes follow known rules."""

import numpy as np

from tests.support.files import as_csv, write

TABLE = {"classes": "", "model": "auto", "partition": "iid", "audits": "none", "method": "analytic"}
TABLE |= dict.fromkeys(("rounds", "local_epochs", "lr", "batch_size", "image_size"), "")
NARROW = TABLE | {"analytic__width": 96}
OUTLIER = 777_777  # this patient widens the spread of sodium


def patient(number, task="classify", offset=0.0):
    """Sodium decides most, within a narrow range. The shoe's size decides nothing."""
    draw = np.random.default_rng(number)
    sodium, ward, shoe = draw.normal(), draw.integers(3), draw.normal()
    risk = 2 * sodium + (ward == 2) + offset + draw.logistic()
    labels = {
        "classify": "ill" if risk > 0 else "fine",
        "regress": round(5000 + 300 * sodium + 200 * (ward == 2) + 50 * draw.normal(), 1),
        "multilabel": "|".join(["salty"] * int(sodium > 0.5) + ["surgical"] * int(ward == 2)),
    }
    sodium += 100 * (number == OUTLIER)
    cells = {"sodium": round(140 + 2 * sodium, 2), "ward": "ABC"[ward], "shoe": round(40 + shoe)}
    return {"id": f"V{number}", "subject": f"P{number}", **cells, "label": labels[task]}


def cohort(path, numbers, task="classify", held_out=(), **options):
    rows = [patient(n, task, **options) | {"split": "train"} for n in numbers]
    rows += [patient(n, task, **options) | {"split": "test"} for n in held_out]
    return str(write(path, as_csv(rows)))
