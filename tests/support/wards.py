"""Sites whose tables a test edits as their engineers would, and exact federations of them."""

import random
from pathlib import Path

from tests.support.files import as_csv, write
from tests.support.serving import QUICK

SETTINGS = QUICK | {"undo_hours": -1}


def measured(site, numbers, subject=lambda n: f"P{n // 3}"):
    """Rows whose values no two people share. Every tenth is held out."""
    return [
        {
            "id": str(n),
            "subject": subject(n),
            "pulse": round(random.Random(f"{site}{n}").gauss(70 + 20 * (n % 2), 9), 4),
            "label": "ab"[n % 2],
            "split": "test" if n % 10 == 9 else "train",
        }
        for n in numbers
    ]


def coarse(site, numbers, **options):
    """Rows whose values many people share."""
    rows = measured(site, numbers, **options)
    return [row | {"pulse": ("low", "usual", "high")[int(row["pulse"]) % 3]} for row in rows]


def without(column, rows):
    return [{name: cell for name, cell in row.items() if name != column} for row in rows]


class Wards:
    def __init__(self, deploy, directory):
        self._deploy, self._directory, self.rows, self.files = deploy, directory, {}, {}

    def save(self, site, rows):
        self.rows[site] = rows
        self.files[site] = write(self._directory / site / "rows.csv", as_csv(rows)).parent

    def federate(self, **settings):
        for site in ("north", "south"):
            if site not in self.rows:
                self.save(site, measured(site, range(60)))
        return self._deploy(self.files, **SETTINGS | settings)

    def fresh_digest(self, settings=None, **rows):
        """Of a new federation, with these rows in the place of some sites' present ones."""
        directory = self._directory / f"fresh-{len(list(self._directory.glob('fresh-*')))}"
        files = {
            site: write(directory / f"{site}.csv", as_csv(own))
            for site, own in (self.rows | rows).items()
        }
        return self._deploy(files, **SETTINGS | (settings or {})).digest


def state_of(rig, site):
    (node,) = (node for node in rig.grid.nodes.values() if node["client-id"] == site)
    return Path(node["state"])
