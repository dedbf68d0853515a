import itertools

import pytest

from tests.support import samples
from tests.support.rig import Rig, deployed, enrol

NAMES = ("east", "north", "south", "west")
NOISY = {"method": "analytic", "model": "auto", "analytic__width": 32, "batch_hours": 0}


@pytest.fixture
def files(tmp_path):
    return {
        name: samples.write(tmp_path / f"{name}.parquet", samples.rows(144 * n, 144 * (n + 1)))
        for n, name in enumerate(NAMES)
    }


@pytest.fixture
def with_kits(tmp_path, files):
    """Makes trained federations of four sites that are on a roster. `policy` is north's."""
    rigs, numbers = [], itertools.count()

    def make(policy=None, names=NAMES, **settings):
        directory = tmp_path / f"federation-{next(numbers)}"
        nodes = deployed(directory, {name: files[name] for name in names})
        nodes[names.index("north")] |= policy or {}
        enrol(nodes, directory / "kits", directory / "server")
        rigs.append(rig := Rig(directory / "server", nodes, **samples.QUICK | settings))
        rig.nodes, rig.kits = {node["client-id"]: node for node in nodes}, directory / "kits"
        return rig

    yield make
    for rig in rigs:
        rig.close()
