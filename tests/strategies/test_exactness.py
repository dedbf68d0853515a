"""Runs repeat bit for bit, and exact methods give the model that never saw the data."""

import random
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from client_app.data.row_cache import cached
from tests.support import samples
from tests.support.rig import Rig
from tests.support.suites import slow
from unlearning.models.network import Network

EXACT = ["retrain", "fedwiper", "analytic"]


@pytest.mark.parametrize("method", ["fused", "fedwiper", "analytic", *slow("foul", "sata")])
def test_neither_row_order_nor_reply_order_matters(method, federate, tmp_path):
    shuffled = samples.rows()
    random.Random(1).shuffle(shuffled)
    other = samples.write(tmp_path / "shuffled.parquet", shuffled)
    first = federate(method=method, sata__floor=50)
    second = federate(method=method, sata__floor=50, data=str(other), order_seed=9)
    assert first.digest == second.digest != federate(method=method, seed=1).digest
    assert first.forget("client:0")["model_after"] == second.forget("client:0")["model_after"]
    assert first.digest != first.status()["training"]["model"]


@pytest.mark.parametrize("method", ["analytic", "fedwiper", *slow("retrain")])
@pytest.mark.parametrize("kind", ["subject", "samples"])
def test_forgetting_equals_a_file_without_the_rows(method, kind, federate, targets, tmp_path):
    def named(row):
        if kind == "subject":
            return row["subject"] in ("person-3", "person-20")
        return row["id"] in samples.scans(100, 130)

    rest = samples.write(tmp_path / "rest.parquet", [r for r in samples.rows() if not named(r)])
    rig = federate(method=method)
    rig.forget(targets[kind])
    assert rig.digest == federate(method=method, data=str(rest)).digest


@pytest.mark.parametrize("model", ["lenet", *slow("resnet18")])
@pytest.mark.parametrize("method", ["fedwiper", "analytic"])
def test_cached_convolutional_features_are_exact(method, model, federate, targets):
    size = {"lenet": 16, "resnet18": 32}[model]
    rig = federate(method=method, model=model, image_size=size, rounds=2, limit=120, compare=True)
    assert rig.forget(targets["subject"])["audit"]["verdict"] == "exact"


TARGETS = st.one_of(
    st.sampled_from(["client:0", "client:2", "class:one", "class:four"]),
    st.integers(0, 49).map("subject:person-{}".format),
    st.sets(st.integers(0, 599), min_size=1, max_size=4).map(sorted),
)


@pytest.mark.parametrize("method", ["analytic", *slow("fedwiper")])
@settings(max_examples=5)
@given(
    steps=st.lists(st.tuples(TARGETS, st.booleans(), st.booleans()), min_size=2, max_size=4),
    shard_by=st.sampled_from(["sample", "subject", "client"]),
)
def test_any_order_and_batching_equals_excluding_all(method, data, steps, shard_by):
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        common = {**samples.QUICK, "data": str(data), "method": method, "partition": "iid"}
        common |= {"fedwiper__shard_by": shard_by, "nodes": 4}
        rig, written = Rig(directory / "served", **common), []
        for number, (target, serve_now, purge_now) in enumerate(steps):
            if isinstance(target, list):
                target = samples.id_list(
                    directory / f"{number}.txt", map("scan-{:04}".format, target)
                )
            written.append(target)
            rig.submit(target)
            if serve_now:
                rig.purge() if purge_now else rig.drain()
        rig.drain()
        reference = Rig(directory / "excluded", **common, exclude=";".join(reversed(written)))
        assert rig.digest == reference.digest
        rig.close()
        reference.close()


@pytest.mark.parametrize("method", ["analytic", *slow("fedwiper")])
def test_a_moving_statistic_is_caught(method, federate, targets, monkeypatch):
    """The test of exactness can fail: here batch normalisation is left in training mode."""
    build = Network.__init__

    def leaky(self, *arguments, **named):
        build(self, *arguments, **named)
        self.module.bn1.train()

    monkeypatch.setattr(Network, "__init__", leaky)
    settings = {"method": method, "model": "resnet18", "image_size": 32, "seed": 77, "rounds": 2}
    rig = federate(**settings, limit=120, compare=True)
    request = rig.forget(targets["subject"])
    assert request["samples"] > 0
    assert request["model_after"] != request["metrics"]["retrain"]["model"]
    assert request["audit"]["verdict"] == "inconclusive"
    assert "differs" in request["audit"]["reason"]


@pytest.mark.parametrize("method", EXACT)
def test_replay_follows_dropouts_new_rows_and_further_training(method, deploy, sites, tmp_path):
    def history(files, leave_out):
        def fill(stop):
            kept = [row for row in samples.rows(0, stop) if row["subject"] != leave_out]
            samples.write(files["north"], kept)

        fill(120)
        rig = deploy(files, method=method)
        rig.grid.silent = {"west"}
        fill(192)
        rig.train(2)
        rig.grid.silent, rig.grid.offline = set(), {"south"}
        rig.train(1)
        rig.grid.offline = set()
        return rig

    rig = history(sites, leave_out=None)
    request = rig.forget("subject:person-2", at="north")
    assert request["status"] == "done", request["error"]
    assert rig.digest == history(sites | {"north": tmp_path / "less.parquet"}, "person-2").digest


@pytest.mark.parametrize("method", ["analytic", "fedwiper", *slow("retrain")])
@pytest.mark.parametrize("kind", ["client", "class", "subject", *slow("samples")])
def test_rows_that_were_deleted_first_are_still_forgotten(method, kind, deploy, sites, tmp_path):
    target, gone = {
        "client": ("client:north", lambda row: True),
        "class": ("class:two", lambda row: row["label"] == "two"),
        "subject": ("subject:person-2", lambda row: row["subject"] == "person-2"),
        "samples": (
            samples.id_list(tmp_path / "ids.txt", samples.scans(5, 15)),
            lambda row: row["id"] in samples.scans(5, 15),
        ),
    }[kind]
    rig, twin = deploy(method=method), deploy(method=method)
    expected = twin.forget(target, at="north")
    if kept := [row for row in samples.rows(0, 192) if not gone(row)]:
        samples.write(sites["north"], kept)
    else:
        sites["north"].unlink()
    request = rig.forget(target, at="north")
    assert request["status"] == "done", request["error"]
    assert (request["samples"], rig.digest) == (expected["samples"], expected["model_after"])


def test_the_reference_uses_no_cache(federate):
    """A cache that was filled wrongly changes the unlearned model, and not the reference."""
    rig = federate(method="analytic", compare=True)
    for path in rig.directory.glob("clients/*/models/default/cache/stored-*-train.npy"):
        table = np.load(path)
        path.unlink()
        cached(path, table["key"], lambda _, t=table: [(t["key"], t["value"] // 2)])
    request = rig.forget("class:one")
    clean = federate(method="analytic", exclude="class:one")
    assert request["metrics"]["retrain"]["model"] == clean.digest != request["model_after"]
    assert not list(rig.directory.glob("clients/*/models/default/scratch-*"))
