import gc
import itertools
import json
import logging
import os
import sys
from types import SimpleNamespace

from fedforget.launcher.processes import QUIET

os.environ.update(QUIET)  # before anything imports flwr

import pytest
import torch
from hypothesis import settings

from fedforget.cli import main
from tests.support import samples
from tests.support.rig import Rig, deployed
from tests.support.serving import QUICK, patients
from tests.support.wards import Wards

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.fsync = lambda file: None  # a tenth of the rig's time, and only a power cut could tell
logging.getLogger("flwr").setLevel(logging.WARNING)


def pytest_collection_finish():
    gc.freeze()  # or each collection would go through all of PyTorch
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return samples.write(tmp_path_factory.mktemp("data") / "scans.parquet", samples.rows())


@pytest.fixture
def federate(tmp_path, data):
    """Makes trained federations of simulated clients, on a small data set."""
    rigs, numbers = [], itertools.count()

    def make(**settings):
        directory = tmp_path / f"state-{next(numbers)}"
        rigs.append(Rig(directory, **{**samples.QUICK, "data": str(data), **settings}))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.close()


@pytest.fixture
def sites(tmp_path):
    """Three sites with a file each."""
    return {
        name: samples.write(tmp_path / f"{name}.parquet", samples.rows(start, start + 192))
        for name, start in (("north", 0), ("south", 192), ("west", 384))
    }


@pytest.fixture
def deploy(federate, sites, tmp_path):
    """Makes trained federations whose nodes are configured as deployed ones."""
    numbers = itertools.count()

    def make(files=sites, **settings):
        return federate(nodes=deployed(tmp_path / f"nodes-{next(numbers)}", files), **settings)

    return make


@pytest.fixture
def clinic(deploy, tmp_path):
    """A quick, exact federation of two sites with tables of people."""
    return deploy(patients(tmp_path), **QUICK, listen="127.0.0.1:0", web_listen="127.0.0.1:0")


@pytest.fixture
def targets(tmp_path):
    return {
        "client": "client:1",
        "class": "class:two",
        "subject": "subject:person-3,person-20",
        "samples": samples.id_list(tmp_path / "ids.txt", samples.scans(100, 130)),
    }


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs the command line in this process, and checks its exit status."""

    def run(*words, status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["fedforget", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            main.main()
        out, err = capsys.readouterr()
        assert ending.value.code == status, err
        return SimpleNamespace(
            out=out, err=err, json=json.loads(out) if "--json" in words else None
        )

    return run


@pytest.fixture
def wards(deploy, tmp_path):
    return Wards(deploy, tmp_path / "wards")
