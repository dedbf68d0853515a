"""Rows that a site deletes, corrects or cannot read."""

import shutil

import pytest

from server_app.service.tokens import Caller
from tests.stored import write_tables
from tests.support import samples
from tests.support.ordinary_life import delete, entries_of, follow, later, own_rows, state_of
from tests.support.suites import slow
from unlearning.errors import InputError
from unlearning.protocol.targets import parse_target

NORTH, SOUTH = (Caller(f"{name}-desk", "client", name) for name in ("north", "south"))


def as_image_files(sites, tmp_path, rows):
    (folder := tmp_path / "scans").mkdir(exist_ok=True)
    lines = ["path,id,subject,label"]
    for row in rows:
        (folder / f"{row['id']}.png").write_bytes(row["image"])
        lines.append(f"{row['id']}.png,{row['id']},{row['subject']},{row['label']}")
    sites["north"] = folder / "manifest.csv"
    sites["north"].write_text("\n".join(lines))
    return folder


def corrected(name, count=1):
    rows = own_rows(name)
    for row in rows[-count:]:
        row["label"] = "zero" if row["label"] != "zero" else "one"
    return rows


@pytest.mark.parametrize("fault", ["missing", *slow("no image")])
def test_a_missing_file_is_one_deleted_row(fault, deploy, sites, tmp_path):
    folder = as_image_files(sites, tmp_path, own_rows("north"))
    rig, ids = deploy(method="analytic"), samples.scans(0, 20)
    for path in (folder / f"{name}.png" for name in ids):
        path.unlink() if fault == "missing" else path.write_text("gone")
    shutil.rmtree(
        state_of(rig, "north") / "models/default/cache"
    )  # or stored features would stand in for them
    waiting = rig.forget("subject:person-5", "north")
    request = rig.forget(samples.id_list(tmp_path / "ids.txt", ids), "north")
    assert f"forget deleted:{request['samples']} --at north" in waiting["error"]
    assert (request["status"], rig.status(waiting["id"])["status"]) == ("done", "done")
    job = rig.train()
    assert (job["admitted"], list(job["left_out"])) == ({}, ["north"])
    as_image_files(sites, tmp_path, own_rows("north")[20:60] + own_rows("north")[72:])
    assert rig.digest == deploy(method="analytic").digest


def test_bad_cell_in_a_new_row_spoils_no_other_row(deploy, tmp_path):
    write_tables(tmp_path)
    files = {name: tmp_path / f"{name}.csv" for name in ("north", "south")}
    rig, twin = (deploy(files, method="retrain", classes="") for _ in range(2))
    twin.forget("subject:north-person-1", "north")
    twin.train()
    with files["north"].open("a") as file:
        file.write("new-2,someone,,1,2,3,4\nnorth-7,someone,x,9,9,9,9\n")
    assert rig.forget("subject:north-person-1", "north")["status"] == "done"
    assert rig.train()["left_out"]["north"].startswith("2 of its rows are left out")
    assert rig.digest == twin.digest


def test_new_label_leaves_out_only_those_rows(deploy, sites):
    rig, twin = deploy(), deploy()
    new = samples.rows(600, 640)
    samples.write(sites["south"], own_rows("south") + new[:20])
    expected = twin.train()
    samples.write(
        sites["south"], own_rows("south") + new[:20] + [r | {"label": "cat"} for r in new[20:]]
    )
    job = rig.train()
    assert (rig.digest, job["admitted"], job["scores"]) == (
        twin.digest,
        expected["admitted"],
        expected["scores"],
    )
    assert job["admitted"]["south"] > 10
    assert job["scores"]["before"] != job["scores"]["after"] == rig.status()["training"]["ta"]
    assert "20 of its rows are left out" in job["left_out"]["south"]
    problem = rig.status()["client_problems"]["south"]
    assert "outside the class list" in problem
    assert "cat" not in problem  # a shifted column would put people's ids there


def test_both_sites_and_the_operator_learn_what_they_may(deploy, sites, monkeypatch):
    rig = deploy(method="fedwiper")
    delete(sites, "north", 1)
    preview = rig.preview("subject:person-20", "south")
    assert preview["waiting_for"] == ["north"]
    assert "rows that it trained on have been deleted" in preview["error"]
    request = rig.forget("subject:person-20", caller=SOUTH)
    assert "fedforget forget deleted:" in request["error"]

    own = rig.api.status(NORTH)
    assert (own["holding_up"], list(own["client_problems"])) == ({"north": 1}, ["north"])
    assert own["client_problems"]["north"] in request["error"]
    assert own["client_problems"]["north"] == (state_of(rig, "north") / "notice.txt").read_text()
    sites["north"].rename(hidden := sites["north"].with_suffix(".old"))
    later(rig, monkeypatch)
    assert str(sites["north"]) in rig.status(request["id"])["error"]
    dry_run = rig.api.forget(SOUTH, parse_target("subject:person-21"), dry_run=True)
    for seen in (rig.api.status(SOUTH), rig.api.status(SOUTH, request["id"]), dry_run):
        assert "Client north: That site and the operator have been told why." in str(seen)
        assert sites["north"].name not in str(seen)
        assert "fedforget forget" not in str(seen)

    hidden.rename(sites["north"])
    follow(rig, request["error"])
    assert rig.status(request["id"])["status"] == "done"
    assert rig.status()["client_problems"] == {}
    assert not (state_of(rig, "north") / "notice.txt").exists()


def test_advice_that_is_pasted_late_removes_no_more_than_it_said(deploy, sites):
    rig = deploy(method="retrain")
    before = rig.digest
    delete(sites, "north", 1)
    advice = rig.forget("subject:person-20", "south")["error"]
    delete(sites, "north", 1, 2, 3)
    late = follow(rig, advice)
    assert (late["status"], rig.digest) == ("failed", before)
    assert follow(rig, late["error"])["status"] == "done"


@pytest.mark.parametrize("target", ["deleted:0", "deleted:1,2", "deleted:some", "rows:abc@1"])
def test_malformed_deletion_is_refused(target, federate):
    with pytest.raises(InputError, match="deleted:COUNT"):
        federate(rounds=1).submit(target, "0")


@pytest.mark.parametrize("mode", ["wait", "forget"])
@pytest.mark.parametrize("method", ["analytic", *slow("fedwiper")])
def test_corrected_row_is_forgotten_and_admitted_again(method, mode, deploy, sites, monkeypatch):
    rig = deploy(method=method, deleted_rows=mode, undo_hours=0)
    samples.write(sites["north"], own_rows("north")[:-3])
    twin = deploy(method=method)

    def correct(rows):
        samples.write(sites["north"], rows)
        later(rig, monkeypatch)
        if mode == "wait":
            follow(rig, rig.status()["client_problems"]["north"])
        return rig.status()["requests"][-1]

    request = correct(corrected("north", 3))
    assert (request["guarantee"], request["erased"], rig.digest) == ("exact", True, twin.digest)
    assert entries_of(rig, request)[0]["target"]["count"] == request["samples"] > 0
    assert rig.train()["admitted"] == twin.train()["admitted"] == {"north": request["samples"]}
    assert rig.digest == twin.digest
    correct(own_rows("north"))  # the first version is not banned either
    assert rig.train()["admitted"] == {"north": request["samples"]}


@pytest.mark.parametrize("method", ["fedwiper", *slow("fused", "sata")])
def test_deletions_at_two_sites_leave_the_model_by_themselves(method, deploy, sites, monkeypatch):
    rig = deploy(method=method, deleted_rows="forget")
    delete(sites, "north", 1)
    delete(sites, "south", 20)
    request = rig.forget("subject:person-40", "west", method="retrain")
    assert request["status"] == "done"
    assert [(r["requester"], r["guarantee"]) for r in rig.status()["requests"][1:]] == [
        ("deleted-rows", "exact")
    ] * 2
    delete(sites, "west", 40)
    assert rig.digest == deploy(method=method).digest
    later(rig, monkeypatch)
    assert len(rig.status()["requests"]) == 3


@pytest.mark.parametrize("loss", ["the images", "the manifest", "half the lines"])
def test_unmounted_disk_erases_nothing(loss, deploy, sites, tmp_path, monkeypatch):
    folder = as_image_files(sites, tmp_path, own_rows("north"))
    rig = deploy(method="analytic", deleted_rows="forget")
    before = rig.digest
    if loss == "half the lines":
        as_image_files(sites, tmp_path, own_rows("north")[:96])
    for path in folder.glob({"the images": "*.png", "the manifest": "*.csv"}.get(loss, "none")):
        path.unlink()
    later(rig, monkeypatch)
    assert "north" in rig.train()["left_out"]
    assert (rig.status()["requests"], rig.digest) == ([], before)
    words = "cannot be read" if loss == "the manifest" else "more than max-deleted-share (0.25)"
    assert words in rig.status()["client_problems"]["north"]
    as_image_files(sites, tmp_path, own_rows("north"))
    later(rig, monkeypatch)
    assert (rig.status()["client_problems"], rig.digest) == ({}, before)


def test_simulated_clients_forget_deleted_rows_too(federate, tmp_path):
    data = samples.write(tmp_path / "own.parquet", samples.rows())
    rig = federate(data=str(data), method="analytic", deleted_rows="forget")
    samples.write(data, samples.rows(24))
    rig.open().drain()
    assert rig.digest == federate(data=str(data), method="analytic").digest


def test_undo_warns_when_the_rows_are_gone(deploy, sites):
    rig = deploy(method="analytic")
    first, second = (rig.forget(f"subject:person-{n}", "north") for n in (1, 2))
    assert "warning" not in rig.undo(second)
    delete(sites, "north", 1)
    assert f"holds {first['samples']} rows again" in rig.undo(first)["warning"]
