"""Three hospitals with a table each, and the recipes of the models that they train."""

import html
import itertools
import re

from tests.support.cohorts import TABLE, patient
from tests.support.files import as_csv, write
from tests.support.rig import OPERATOR

SITES = {"north": 0, "south": 100, "west": 200}
FIRST = TABLE | {"analytic__width": 96, "undo_hours": -1, "fallback": "", "max_drop": ""}
RECIPES = {
    "wide": {"analytic__width": 128},
    "wiper": {"method": "fedwiper", "rounds": 2, "fedwiper__shards": 2},
    "fused": {"method": "fused", "rounds": 2, "fused__rounds": 1, "max_drop": 100},
}


def rows_of(site, without=()):
    """Each person has two rows."""
    first = SITES[site]
    rows = (
        patient(n) | {"subject": f"P{n // 2}", "split": "test" if n >= first + 80 else "train"}
        for n in range(first, first + 100)
    )
    return [row for row in rows if row["subject"] not in without]


class Consortium:
    def __init__(self, deploy, directory):
        self._deploy, self._directory, self._numbers = deploy, directory, itertools.count()

    def files(self, without=()):
        directory = self._directory / str(next(self._numbers))
        sites = (site for site in SITES if site not in without)
        return {s: write(directory / f"{s}.csv", as_csv(rows_of(s, without))) for s in sites}

    def begin(self, *models, **settings):
        rig = self._deploy(self.files(), **FIRST | settings)
        for name in models:
            assert rig.add_model(name, **RECIPES[name])["status"] == "done"
        return rig

    def fresh(self, name, without):
        """The digest of a federation that has only this model, and never had those rows."""
        recipe = FIRST | ({"analytic__width": ""} | RECIPES[name] if name in RECIPES else {})
        return self._deploy(self.files(without), **recipe).digest


def node_of(rig, site):
    (node,) = (node for node in rig.grid.nodes.values() if node["client-id"] == site)
    return node


def restart(rig, site, **settings):
    """The site, with further settings."""
    node_of(rig, site).update({key.replace("_", "-"): v for key, v in settings.items()})
    rig.grid.offline.add(site)
    rig.drain()
    rig.grid.offline.remove(site)
    rig.drain()


def letter_of(rig, request):
    page = rig.api.letter(OPERATOR, request["id"])["html"]
    return html.unescape(" ".join(re.findall(r"<(?:h1|h2|p)>(.*?)</", page)))
