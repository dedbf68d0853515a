import sqlite3
import time
from contextlib import closing

import numpy as np
import pytest

from server_app.ledger.database import scrub_database
from tests.support import samples
from tests.support.rig import OPERATOR
from tests.support.suites import main_methods_quick, slow
from unlearning.errors import InputError
from unlearning.registry import METHODS, load_method


def events_of(rig, request):
    entries = rig.api.receipt(OPERATOR, request["id"])["entries"]
    return [entry["content"]["event"] for entry in entries if "content" in entry]


@pytest.mark.parametrize("method", ["fused", "analytic", *slow("fedwiper")])
def test_undoing_an_earlier_request_replays_what_followed(method, federate):
    rig, twin = federate(method=method), federate(method=method)
    first = rig.forget("class:one")
    for one in (rig, twin):
        later = one.forget("subject:person-3")
        one.train(2)
    assert rig.undo(first)["status"] == "done"
    assert rig.digest == twin.digest
    undone, replayed = rig.status()["requests"]
    assert (undone["status"], replayed["samples"]) == ("undone", later["samples"])
    assert events_of(rig, undone) == ["forgotten", "audited", "undone"]
    assert events_of(rig, replayed) == ["forgotten", "audited", "replayed"]


def test_undoing_one_of_a_batch_keeps_the_others(federate):
    rig, twin = federate(), federate()
    one, _ = rig.submit("class:one"), rig.submit("class:two")
    rig.drain()
    rig.undo({"id": one})
    assert rig.digest == twin.forget("class:two")["model_after"]


def test_undo_changes_nothing_if_the_others_cannot_be_replayed(deploy, sites):
    rig = deploy(method="foul")
    first, _ = rig.forget("class:one", method="fused"), rig.forget("client:west")
    before = rig.status()
    sites["west"].unlink()
    job = rig.undo(first)
    assert job["status"] == "failed"
    assert "nothing was changed" in job["error"]
    assert all(rig.status()[key] == before[key] for key in ("model", "requests", "receipt_head"))


def test_purge_merges_the_adapter_and_ends_undo(federate):
    rig = federate()
    request = rig.forget("class:one")
    assert len(rig.model.parts) == 2
    assert rig.purge()["purged"] == [request["id"]]
    after = rig.status(request["id"])
    assert (after["guarantee"], after["purge_pending"], after["age_days"]) == (
        "approximate",
        [],
        None,
    )
    assert (len(rig.model.parts), rig.digest) == (1, request["model_after"])
    assert events_of(rig, request) == ["forgotten", "audited", "purged"]
    with pytest.raises(InputError, match="has been purged"):
        rig.undo(request)


def test_requests_are_purged_as_their_time_runs_out(federate, monkeypatch):
    rig, start = federate(undo_hours=2), time.time()
    old = rig.forget("class:one")
    monkeypatch.setattr(time, "time", lambda: start + 3600)
    new = rig.forget("class:two")
    monkeypatch.setattr(time, "time", lambda: start + 2.5 * 3600)
    with pytest.raises(InputError, match="undo-hours"):
        rig.undo(old)
    rig.drain()
    assert [bool(r["purged_at"]) for r in rig.status()["requests"]] == [True, False]
    assert (len(rig.model.parts), rig.digest) == (2, new["model_after"])
    assert rig.model.digest(rig.server.federation.base) == rig.digest
    rig.undo(new)
    assert (len(rig.model.parts), rig.digest) == (1, old["model_after"])


@pytest.mark.parametrize(("hours", "purged"), [(0, True), (-1, False)])
def test_undo_hours_of_zero_and_never(hours, purged, federate, monkeypatch):
    rig, start = federate(undo_hours=hours), time.time()
    assert bool(rig.forget("class:one")["purged_at"]) == purged
    monkeypatch.setattr(time, "time", lambda: start + 1e8)
    rig.drain()
    assert bool(rig.status()["requests"][0]["purged_at"]) == purged


@pytest.mark.parametrize(
    "method",
    main_methods_quick([n for n in METHODS if "client" in load_method(n).targets]),
)
def test_purge_leaves_no_byte_of_the_old_model_or_the_client(method, federate):
    rig = federate(
        method=method,
        partition="iid",
        sata__escrow=True,
        sata__floor=50,
        fats__draws=5,
        compare=True,
    )
    old = [
        *rig.model.parts.values(),
        *(p for n, p in rig.model.private.items() if n.endswith("/1")),
    ]
    traces = [max(part.load().values(), key=lambda t: t.numel()).numpy().tobytes() for part in old]
    own = [
        *rig.directory.glob("clients/1/models/default/cache/*.npy"),
        *rig.directory.glob("clients/1/models/default/kept/*"),
    ]
    traces += [path.read_bytes()[-400:] for path in own]
    traces.append(
        np.load(rig.directory / "clients/1/models/default/manifest.npz")["rows"]["content"][0]
    )
    assert all(trace in samples.bytes_under(rig.directory) for trace in traces)
    rig.forget("client:1")
    rig.train()
    rig.purge()
    everything = samples.bytes_under(rig.directory)
    assert not any(trace in everything for trace in traces)
    assert not any(part.digest.encode() in everything for part in old)


def test_purge_takes_a_subject_out_of_the_caches_and_leaves_the_users_file(deploy, sites, tmp_path):
    rig, node, file = (
        deploy(method="analytic"),
        tmp_path / "nodes-0/node-north",
        sites["north"].read_bytes(),
    )

    def cached_rows():
        return sorted(len(np.load(path)) for path in node.glob("models/default/cache/*-train.npy"))

    before = cached_rows()
    request = rig.forget("subject:person-1", at="north")
    assert cached_rows() == before
    rig.purge()
    assert cached_rows() == [count - request["samples"] for count in before]
    assert len(before) == 2  # pixels and features
    assert sites["north"].read_bytes() == file


def test_offline_client_is_purged_when_it_returns(deploy, tmp_path):
    rig = deploy()
    request = rig.forget("class:one")
    rig.grid.offline = {"west"}
    rig.purge()
    pending = rig.status(request["id"])
    assert (pending["purge_pending"], pending["age_days"]) == (["west"], 0)
    assert list(tmp_path.glob("nodes-0/node-west/models/default/parts/*"))
    rig.open()
    rig.grid.offline = set()
    rig.drain()
    assert rig.status(request["id"])["purge_pending"] == []
    assert not list(tmp_path.glob("nodes-0/node-west/models/default/parts/*"))
    assert events_of(rig, request) == ["forgotten", "audited", "purged", "purge-confirmed"]


def test_scrub_empties_free_pages_and_the_log_of_a_database_in_use(tmp_path):
    with closing(sqlite3.connect(tmp_path / "link.db", isolation_level=None)) as database:
        database.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA secure_delete=OFF; CREATE TABLE t (x)"
        )
        database.execute("INSERT INTO t VALUES (?), ('kept')", [b"payload" * 5000])
        database.execute("DELETE FROM t WHERE x != 'kept'")
        assert b"payload" in samples.bytes_under(tmp_path)
        scrub_database(tmp_path / "link.db")
        assert b"payload" not in samples.bytes_under(tmp_path)
        assert database.execute("SELECT x FROM t").fetchall() == [("kept",)]
