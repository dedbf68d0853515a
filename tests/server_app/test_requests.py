"""The life of a request: queueing, batching, waiting and failing."""

import re
import shutil
import time

import pytest

from server_app.ledger import requests
from server_app.service.tokens import Caller
from tests.support import samples
from tests.support.rig import OPERATOR, deployed
from tests.support.suites import slow
from unlearning.errors import InputError


def retry_now(rig, monkeypatch, later=requests.RETRY_SECONDS + 1):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + later)
    rig.drain()


def test_request_during_training_is_served_after_it(federate):
    rig = federate(start=False).open()
    queued = []

    def submit_once(client, order, reply):
        if order.round == 2 and not queued:
            queued.append(rig.submit("class:one"))
            assert rig.status()["phase"] == "training"

    rig.grid.tamper = submit_once
    rig.drain()
    assert rig.status(queued[0])["model_before"] == federate().digest


def test_compatible_requests_share_a_batch_and_keep_their_own_results(federate):
    rig = federate(partition="iid")
    ids = [rig.submit(t) for t in ("class:one", "subject:person-3", "class:one")]
    apart = rig.submit("client:2", method="retrain")
    rig.drain()
    first, second, repeat = map(rig.status, ids)
    shared = {request["upgraded_from"]["model"] for request in (first, second)}
    assert shared == {rig.status(apart)["model_before"]}
    assert [r["batch_size"] for r in (first, second, repeat)] == [3, 3, 3]
    assert first["samples"] > 50 > second["samples"] > repeat["samples"] == 0
    assert {rig.api.receipt(OPERATOR, name)["request"] for name in ids} == set(ids)


def test_jobs_and_requests_keep_their_order(federate):
    rig = federate()
    before = rig.submit("class:one")
    rig.api.train(OPERATOR, 1)
    after = rig.submit("class:two")
    rig.drain()
    assert rig.status(after)["model_before"] == rig.status()["training"]["model"]
    assert rig.status(before)["audit"]["stale"] is True
    assert "stale" not in rig.status(after)["audit"]


def test_key_makes_resubmission_safe(federate):
    rig = federate()
    first = rig.submit("class:one", key="ticket-7")
    rig.open()
    assert rig.submit("class:1", key="ticket-7") == first
    with pytest.raises(InputError, match=f"belongs to request {first}"):
        rig.submit("class:two", key="ticket-7")
    assert rig.submit("class:two", key="ticket-7", caller=Caller("other", "operator")) != first


def test_cancel(federate):
    rig = federate()
    before, name = rig.digest, rig.submit("class:one")
    assert rig.api.cancel(OPERATOR, name)["status"] == "cancelled"
    rig.drain()
    assert rig.digest == before
    with pytest.raises(InputError, match="too late to cancel"):
        rig.api.cancel(OPERATOR, rig.forget("class:one")["id"])


def test_unknown_ids_are_reported_and_not_counted_as_forgotten(deploy, sites, tmp_path):
    rig = deploy(method="analytic")
    ids = ["scan-0001", "scan-0700", "scan-0002"]
    request = rig.forget(samples.id_list(tmp_path / "ids.txt", ids), at="north")
    assert (request["status"], request["unmatched_positions"]) == ("done", [1])
    entry, _ = rig.api.receipt(OPERATOR, request["id"])["entries"]
    assert (entry["content"]["target"]["count"], entry["content"]["unmatched"]) == (2, 1)

    before = rig.digest
    nothing = rig.forget("subject:nobody", at="north")
    assert nothing["status"] == "nothing-held"
    assert "matches no data at client north" in nothing["error"]
    assert rig.digest == before


def test_one_bad_request_does_not_fail_its_batch(federate):
    rig = federate(partition="iid")
    ids = [rig.submit(t) for t in ("client:0", "client:1,2", "subject:nobody")]
    rig.drain()
    assert [rig.status(name)["status"] for name in ids] == ["done", "failed", "waiting"]
    assert "no training data would be left" in rig.status(ids[1])["error"]


def test_repeat_is_recognised_after_a_purge_and_under_another_kind(federate, tmp_path):
    rig = federate()
    rig.forget("subject:person-1")
    rig.purge()
    ids = samples.id_list(tmp_path / "ids.txt", samples.scans(12, 17))
    for target in ("subject:person-1", ids):
        again = rig.forget(target)
        assert (again["note"], again["guarantee"]) == (
            "This data had already been forgotten.",
            "approximate",
        )
        assert again["model_after"] == again["model_before"]


def test_repeat_with_an_exact_method_is_carried_out(federate):
    rig = federate()
    rig.forget("class:one")
    assert rig.forget("class:one", method="retrain")["guarantee"] == "exact"
    assert rig.digest == federate(exclude="class:one").digest


def test_result_beyond_max_drop_is_not_published(federate):
    rig = federate(method="sata", max_drop=5, sata__lambda=20)
    before, request = rig.digest, rig.forget("client:1")
    assert request["status"] == "failed"
    assert "max-drop" in request["error"]
    assert rig.digest == before
    assert len(list(rig.state.models.iterdir())) == 1


def test_metric_over_few_samples_is_null(federate, tmp_path):
    request = federate().forget(samples.id_list(tmp_path / "ids.txt", samples.scans(0, 9)))
    assert request["metrics"]["original"]["fa"] is None
    assert request["metrics"]["original"]["ra"] is not None


def test_request_waits_for_its_client_and_blocks_no_other(deploy):
    rig = deploy()
    rig.grid.offline = {"west"}
    waiting = rig.forget("subject:person-40", at="west")
    assert (waiting["status"], waiting["waiting_for"]) == ("waiting", ["west"])
    assert rig.forget("subject:person-1", at="north")["status"] == "done"
    assert rig.status()["offline"] == ["west"]
    rig.grid.offline = set()
    rig.drain()
    assert rig.status(waiting["id"])["status"] == "done"


def test_shared_id_is_not_done_while_any_client_is_silent(deploy):
    rig = deploy(shared_ids=True)
    rig.grid.silent = {"west"}
    assert rig.forget("subject:person-1")["waiting_for"] == ["west"]


def test_request_waits_for_as_long_as_it_must_and_counts_meanwhile(deploy, monkeypatch):
    rig = deploy()
    rig.grid.offline = {"west"}
    name = rig.forget("subject:person-40", at="west")["id"]
    retry_now(rig, monkeypatch, later=32 * 86_400)
    assert [rig.status(name)[k] for k in ("status", "age_days", "overdue")] == ["waiting", 32, True]
    retry_now(rig, monkeypatch, later=100 * 86_400)
    assert (rig.status(name)["status"], rig.status()["erasure_overdue"]) == ("waiting", 1)
    rig.grid.offline = set()
    rig.drain()
    assert rig.status(name)["status"] == "done"


@pytest.mark.parametrize("method", ["retrain", "fedwiper", "analytic"])
def test_site_that_left_for_good_is_forgotten_and_frees_the_others(method, deploy, sites):
    rig = deploy(method=method)
    rig.grid.offline = {"west"}
    waiting = rig.forget("class:one")
    assert waiting["waiting_for"] == ["west"]
    assert rig.forget("client:west")["samples"] > 150
    assert rig.status(waiting["id"])["status"] == "done"
    rest = {name: sites[name] for name in ("north", "south")}
    assert rig.digest == deploy(rest, method=method, exclude="class:one").digest


@pytest.mark.parametrize("change", ["deleted", "edited"])
@pytest.mark.parametrize("remedy", ["restored", "forgotten"])
def test_replay_that_lacks_rows_waits(change, remedy, deploy, sites, monkeypatch):
    rig, changed = deploy(method="retrain"), samples.rows(192, 384)
    for row in changed[:12]:
        row["label"] = "zero" if row["label"] != "zero" else "one"
    samples.write(sites["south"], changed if change == "edited" else changed[12:])
    request = rig.forget("class:four", at="north")
    assert (request["status"], request["waiting_for"]) == ("waiting", ["south"])
    assert "scan-" not in request["error"]
    if remedy == "restored":
        samples.write(sites["south"], samples.rows(192, 384))
        retry_now(rig, monkeypatch)
    else:
        target = re.search(r"fedforget forget (\S+) --at south", request["error"])[1]
        assert rig.forget(target, at="south")["status"] == "done"
    assert rig.status(request["id"])["status"] == "done"


def test_same_id_at_two_sites_loses_only_the_named_one(deploy, sites, tmp_path):
    namesakes = samples.rows(192, 384)
    for row in namesakes[:12]:
        row["subject"] = "person-1"
    samples.write(sites["south"], namesakes)
    rig = deploy(method="analytic")
    with pytest.raises(InputError, match="--at CLIENT"):
        rig.submit("subject:person-1")
    rig.forget("subject:person-1", caller=Caller("north-desk", "client", "north"))
    rig.purge()
    rig.train()
    without = [row for row in samples.rows(0, 192) if row["subject"] != "person-1"]
    files = sites | {"north": samples.write(tmp_path / "less.parquet", without)}
    assert rig.digest == deploy(files, method="analytic").digest


@pytest.mark.parametrize("purged", [True, *slow(False)])
def test_further_training_never_reads_forgotten_data(purged, deploy, sites):
    def after_training(spoil):
        samples.write(sites["north"], samples.rows(0, 192))
        rig = deploy()
        rig.forget("subject:person-1", at="north")
        if purged:
            rig.purge()
        if spoil:
            changed = samples.rows(0, 192) + [
                r | {"subject": "person-1"} for r in samples.rows(600, 620)
            ]
            for row in changed[12:24]:
                row["image"] = b"not even an image"
            samples.write(sites["north"], changed)
        assert rig.train(2)["status"] == "done"
        return rig.digest

    assert after_training(spoil=True) == after_training(spoil=False)


def test_new_rows_count_only_once_training_admits_them(deploy, sites):
    rig = deploy(method="analytic")
    before = rig.digest
    samples.write(sites["north"], samples.rows(0, 192) + samples.rows(600, 624))
    early = rig.forget("subject:person-50", at="north")
    assert (early["samples"], rig.digest) == (0, before)
    assert "never trained" in early["note"]
    rig.train()
    assert rig.forget("subject:person-51", at="north")["samples"] > 0
    assert rig.digest == before


def test_node_restored_from_a_backup_still_forgets(deploy, sites, tmp_path):
    rig = deploy(method="analytic")
    before, node = rig.digest, tmp_path / "nodes-0/node-north"
    shutil.copytree(node, tmp_path / "backup")
    samples.write(sites["north"], samples.rows(0, 192) + samples.rows(600, 612))
    rig.train()
    shutil.rmtree(node)
    shutil.copytree(tmp_path / "backup", node)
    assert rig.forget("subject:person-50", at="north")["samples"] > 0
    assert rig.digest == before


def test_client_that_lost_its_cached_model_gets_it_again(federate):
    rig, twin = federate(), federate()
    for path in rig.directory.glob("clients/1/models/default/parts/*"):
        path.write_bytes(b"damaged")
    assert rig.forget("class:one")["model_after"] == twin.forget("class:one")["model_after"]


def test_training_needs_a_quorum_and_takes_late_joiners(deploy, tmp_path):
    rig = deploy()
    before, rig.grid.offline = rig.digest, {"south", "west"}
    job = rig.train()
    assert (job["status"], rig.digest) == ("failed", before)
    assert "south, west" in job["error"]
    late = {"east": samples.write(tmp_path / "east.parquet", samples.rows(600, 700))}
    rig.grid.nodes[5], rig.grid.offline = deployed(tmp_path, late)[0], set()
    assert rig.train()["status"] == "done"
    assert rig.forget("client:east", method="retrain")["samples"] > 50


def test_no_raw_id_is_stored_or_sent(federate, tmp_path):
    rig = federate(exclude="subject:person-9")
    rig.forget("subject:person-3", key="about-person-3")
    rig.forget(samples.id_list(tmp_path / "ids.txt", samples.scans(100, 110)))
    everything = samples.bytes_under(rig.directory) + repr(rig.grid.log).encode()
    assert b"person-" not in everything
    assert b"scan-" not in everything
