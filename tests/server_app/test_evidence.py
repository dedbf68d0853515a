"""Each statement rests on evidence that names its subject."""

import re
import shlex
import shutil

import pytest

import fedforget
from server_app.kit_status import KitStatus, write_kit_status
from server_app.service.tokens import Caller
from tests.server_app.test_membership_changes import backed_up, restored
from tests.server_app.test_requests import retry_now
from tests.support.files import as_csv, visits, workbook, write
from tests.support.rig import OPERATOR, deployed
from tests.support.wards import measured, state_of
from unlearning.errors import InputError, Obstructed, Unavailable
from unlearning.export.published import Published
from unlearning.protocol.targets import PSEUDONYM_PREFIX, pseudonym


def has_rows_of(rig, site, person):
    token = pseudonym(rig.state.secret(), "subject", person).removeprefix(PSEUDONYM_PREFIX)
    tables = (path for path in state_of(rig, site).rglob("*.np[yz]"))
    return any(token.encode() in path.read_bytes() for path in tables)


def events(rig, request):
    receipt = rig.api.receipt(OPERATOR, request["id"])
    return fedforget.verify(receipt, rig.state.public_key)["events"]


def join(rig, wards, site, rows):
    wards.save(site, rows)
    (node,) = deployed(state_of(rig, "north").parent, {site: wards.files[site]})
    rig.grid.nodes[len(rig.grid.nodes) + 2] = node


def test_sites_confirm_the_very_purge_after_a_restore(wards, tmp_path):
    rig = wards.federate()
    backup = backed_up(rig, tmp_path / "backup")
    rig.purge()  # of nothing, so that no receipt shows the restore
    request = restored(rig, backup).forget("subject:P1", "north")
    assert has_rows_of(rig, "north", "P1")
    rig.grid.offline = {"north"}
    rig.purge()
    assert rig.status(request["id"])["purge_pending"] == ["north"]
    rig.grid.offline = set()
    rig.drain()
    assert rig.status(request["id"])["erased"] and not has_rows_of(rig, "north", "P1")
    *_, purged, confirmed = events(rig, request)
    assert (purged["confirmed_by"], confirmed["clients"]) == (["south"], ["north"])
    assert re.fullmatch("[0-9a-f]{32}", confirmed["purge"])


@pytest.mark.parametrize("way_out", ["mount", "unpublish"])
@pytest.mark.parametrize("leaves_mount_point", [False, True])
def test_purge_waits_for_a_publish_directory(
    way_out, leaves_mount_point, wards, tmp_path, monkeypatch, command
):
    rig, published = wards.federate(), Published(tmp_path / "models")
    published.begin(state_of(rig, "south"))
    published.install(old := rig.digest, rig.api.export(OPERATOR))
    request = rig.forget("subject:P1", "north")
    published.directory.rename(tmp_path / "away")
    if leaves_mount_point:
        published.directory.mkdir()
    published.begin(state_of(rig, "south"))  # as a restart of the site does
    with pytest.raises(Obstructed):
        published.require_ready()
    rig.purge()
    status = rig.status()
    assert [(r["erased"], r["purge_pending"]) for r in status["requests"]] == [(False, ["south"])]
    if way_out == "mount":
        (tmp_path / "away").replace(published.directory)
        assert published.digest == old
    else:
        command(*shlex.split(status["client_problems"]["south"].partition(": fedforget ")[2]))
    retry_now(rig, monkeypatch)
    assert rig.status(request["id"])["erased"] and rig.status()["client_problems"] == {}
    assert not list(published.directory.glob(".models/*"))


@pytest.mark.parametrize("restore", [False, True])
def test_purge_waits_for_a_site_that_only_downloaded_the_model(restore, wards, tmp_path):
    rig = wards.federate()
    write_kit_status(rig.state, KitStatus(admitted=["north", "south", "east", "west"]))
    backup = backed_up(rig, tmp_path / "backup")
    rig.drain()
    rig.api.export(Caller("east", "client", "east"))
    request = (restored(rig, backup) if restore else rig.open()).forget("subject:P1", "north")
    rig.purge()
    # A restored server cannot know which of the sites with a kit came for a model.
    awaited = ["east", "west"] if restore else ["east"]
    assert rig.status(request["id"])["purge_pending"] == awaited
    for site in awaited:
        rig.write_off(site)
    ended = rig.status(request["id"])
    assert (ended["erased"], ended["purge_pending"]) == (False, [])


def test_copy_is_outdated_exactly_if_it_learnt_from_someone_forgotten(wards, tmp_path):
    def taken(name):
        rig.drain()
        stored.export(tmp_path / name)

    def erasures():
        return {path.name: stored.check_export(path)["erasures"] for path in copies}

    rig = wards.federate()
    stored, copies = fedforget.connect(rig.directory), [tmp_path / "first", tmp_path / "second"]
    taken("first")
    wards.save("north", measured("north", range(6, 90)))  # P0 and P1 go, and P20 to P29 come
    rig.train()
    taken("second")
    rig.forget("subject:P25", "north")
    rig.forget("subject:nobody", "north")
    assert erasures() == {"first": 0, "second": 1}
    rig.forget("subject:P1", "north")
    rig.purge()
    assert erasures() == {"first": 1, "second": 2}


def test_running_server_clears_no_copy_before_the_sites_have_confirmed_its_state(wards, tmp_path):
    rig = wards.federate()
    backup, digest = backed_up(rig, tmp_path / "backup"), rig.digest
    rig.forget("subject:P1", "north")
    rig.grid.offline = {"north", "south"}
    with pytest.raises(Unavailable, match="yet to confirm"):
        restored(rig, backup).api.erasures(OPERATOR, digest, "")


@pytest.mark.parametrize("way_out", ["joins with them", "joins without them", "never joins"])
def test_nothing_held_waits_for_a_site_that_has_never_connected(way_out, wards):
    rig = wards.federate(shared_ids=True)
    write_kit_status(rig.state, KitStatus(admitted=["north", "south", "east"]))
    request = rig.forget("subject:E1")
    assert (request["status"], request["waiting_for"]) == ("waiting", ["east"])
    assert rig.forget("subject:E1", "north")["status"] == "nothing-held"
    if way_out == "never joins":
        assert request["error"].endswith(": fedforget forget client:east")
        rig.forget("client:east")
        rig.purge()
    else:
        letter = "E" if way_out == "joins with them" else "F"
        join(rig, wards, "east", measured("east", range(30), lambda n: f"{letter}{n // 3}"))
        rig.drain()
    expected = "done" if way_out == "joins with them" else "nothing-held"
    assert rig.status(request["id"])["status"] == expected
    if way_out == "joins with them":
        assert rig.train()["kept_out"] == {"east": 3}


def test_restored_server_still_waits_for_a_site_that_had_left(wards, tmp_path):
    rig = wards.federate()
    rig.close()
    shutil.copytree(rig.directory, tmp_path / "backup")
    rig.open().grid.offline = {"south"}
    request = rig.forget("client:south")["id"]
    rig.purge()
    rig.close()
    shutil.rmtree(rig.directory)
    shutil.copytree(tmp_path / "backup", rig.directory)
    rig.open().drain()
    assert (rig.status(request)["erased"], rig.status(request)["purge_pending"]) == (
        False,
        ["south"],
    )


def test_request_does_not_fail_before_a_newcomer_has_searched(wards):
    wards.save("north", measured("north", range(60), lambda n: f"P{n // 3}" * (n > 2)))
    rig = wards.federate(shared_ids=True)
    write_kit_status(rig.state, KitStatus(admitted=["north", "south", "east"]))
    request = rig.forget("subject:E1")
    assert (request["status"], request["waiting_for"]) == ("waiting", ["east"])
    join(rig, wards, "east", measured("east", range(30), lambda n: f"E{n // 3}"))
    assert rig.train()["kept_out"] == {"east": 3}


@pytest.mark.parametrize("part", ["val", "workbook", "beyond the limit"])
def test_person_in_a_part_that_is_not_trained_on_is_held(part, wards):
    aside = measured("north", range(900, 903), lambda n: "aside")
    if part == "val":
        wards.save("north", [*measured("north", range(60)), *(r | {"split": "val"} for r in aside)])
    rig = wards.federate(limit=1 if part == "beyond the limit" else 0)
    if part == "workbook":
        lines = [aside[0], *(row.values() for row in aside)]
        workbook(wards.files["north"] / "feb.xlsx", rows=lines)
    person = "P7" if part == "beyond the limit" else "aside"
    request = rig.forget(f"subject:{person}", "north")
    assert (request["status"], request["samples"]) == ("done", 0)
    assert rig.forget("subject:nobody", "north")["status"] == "nothing-held"


def test_nothing_held_waits_for_a_file_that_cannot_be_searched(wards, monkeypatch):
    rig = wards.federate()
    stray = write(wards.files["north"] / "older" / "patients.sav", b"\0\1")
    request = rig.forget("subject:nobody", "north")
    assert request["error"].endswith(f"withdraw it: fedforget cancel {request['id']}")
    stray.unlink()
    retry_now(rig, monkeypatch)
    assert rig.status(request["id"])["status"] == "nothing-held"


def test_nothing_held_waits_until_deleted_rows_are_erased_everywhere(wards):
    rig = wards.federate()
    wards.save("north", wards.rows["north"][3:])
    rig.forget("deleted:3", "north")
    rig.grid.offline = {"south"}  # which keeps a model that has learnt from them
    rig.purge()
    request = rig.forget("subject:P0", "north")
    assert request["status"] == "waiting"
    assert request["error"].endswith("fedforget write-off south")
    rig.write_off("south")
    answered = rig.status(request["id"])
    assert answered["nothing_held"] and "south, which was written off" in answered["unconfirmed"][0]
    assert "written off" in rig.api.letter(OPERATOR, request["id"])["html"]


@pytest.mark.parametrize("how", ["alone", "with another", "before a restore"])
def test_id_that_matched_nothing_stays_out_of_later_training(how, wards, tmp_path):
    rig, rows = wards.federate(), wards.rows["north"]
    backup = backed_up(rig, tmp_path / "backup")
    request = rig.forget("subject:P20,P1" if how == "with another" else "subject:P20", "north")
    if how == "before a restore":
        restored(rig, backup).drain()
        assert rig.status(request["id"])["status"] == "nothing-held"
    before = rig.digest
    wards.save("north", [*rows, *measured("north", range(60, 63))])
    assert rig.train()["kept_out"] == {"north": 6 if how == "with another" else 3}
    assert rig.digest == before
    rig.undo(request)  # as for an id that was mistyped
    rig.train()
    assert rig.digest == wards.fresh_digest()


@pytest.mark.parametrize(
    ("asked", "near_matches"),
    [("999-000-1007", 3), ("9990001007 9990001008", 0), ('"9990001007, 9990001008"', 0)],
)
def test_id_that_was_typed_otherwise_is_never_answered_with_nothing_held(
    asked, near_matches, wards
):
    wards.save("north", measured("north", range(60), lambda n: 9990001000 + n // 3))
    rig = wards.federate()
    request = rig.forget(f"subject:{asked}", "north")
    assert (request["status"], request["near_matches"]) == ("failed", near_matches)
    assert ("several ids" in request["error"]) == (not near_matches)
    if near_matches:
        assert rig.forget(f"subject:{asked}", "north", near=True)["samples"] == 3
        assert rig.status()["not_erased"] == 1  # the second request has taken over from the first


def test_placeholder_is_no_person(deploy, tmp_path):
    rows = visits(subject=lambda n: "Anonymous" if n < 9 else f"P{n}")
    rig = deploy({"north": write(tmp_path / "north.csv", as_csv(rows))}, model="auto", classes="")
    with pytest.raises(InputError, match="no person's id"):
        rig.submit("subject:anonymous", "north")
    request = rig.forget("subject:MRN1007", "north")
    assert (request["status"], request["without_subject"]) == ("failed", 9)


def test_rows_of_an_older_backup_are_purged_when_the_site_returns(wards, tmp_path):
    rig = wards.federate()
    shutil.copytree(state_of(rig, "north"), tmp_path / "backup")
    rig.forget("subject:P1", "north")
    rig.purge()
    shutil.copytree(tmp_path / "backup", state_of(rig, "north"), dirs_exist_ok=True)
    assert has_rows_of(rig, "north", "P1")
    rig.open().drain()
    assert not has_rows_of(rig, "north", "P1")
