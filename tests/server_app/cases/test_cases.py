"""One person, one deadline and one answer, whatever requests it took."""

import csv
import io
import shutil
import time
import zipfile
from datetime import date, timedelta

import pytest

import fedforget
from server_app.ledger.cases.listing import CasePage
from server_app.service.tokens import Caller, NotAllowed
from tests.server_app.test_letters import saved, text
from tests.server_app.test_membership_changes import restored
from tests.support import samples
from tests.support.files import visits
from tests.support.rig import OPERATOR, Done
from tests.support.serving import QUICK, listening, patients
from unlearning.errors import InputError, WorkError
from unlearning.io.archives import zipped
from unlearning.protocol.documents import CASE_FILTERS, SheetRow

NORTH, SOUTH = Caller("desk", "client", "north"), Caller("other", "client", "south")


def day(offset):
    return str(date.today() + timedelta(offset))


def changed(rig, change, request, *arguments, **named):
    getattr(rig.api.cases, change)(OPERATOR, request["id"], *arguments, **named)
    rig.drain()
    return rig.case(request)


def preview(rig, *rows, caller=OPERATOR):
    rig.server.models.defer = lambda task: Done(task())
    return rig.api.import_rows(caller, rows, dry_run=True)["rows"]


@pytest.mark.parametrize("undone", [0, 1])
def test_undoing_one_of_two_entries_does_not_claim_that_the_data_is_back(undone, clinic):
    both = [clinic.forget("subject:P1", "north", reference=name) for name in "AB"]
    digest, other = clinic.digest, both[1 - undone]
    assert [clinic.case(one)["first_case"] for one in both] == [None, both[0]["id"]]
    assert other["id"] in clinic.undo(both[undone])["warning"]
    letter = text(clinic, both[undone])
    assert "Another request covers" in letter and "still in it" not in letter
    assert "2 records that the model had learnt from" in text(clinic, other)
    assert (clinic.digest, clinic.case(other)["first_case"]) == (digest, None)
    clinic.undo(other)
    assert "still in it" in text(clinic, both[undone])


@pytest.mark.parametrize("site_is", ["online", "offline"])
def test_second_case_has_the_first_ones_answer(site_is, deploy, tmp_path):
    rig = deploy(patients(tmp_path), **QUICK, shared_ids=True)
    first = rig.forget("subject:P1")
    rig.purge()
    rig.grid.offline = {"north", "south"} if site_is == "offline" else set()
    everywhere, own = rig.forget("subject:P1"), rig.forget("subject:P1", "north", caller=NORTH)
    letter = text(rig, everywhere)
    assert "have been erased" in letter and "4 records" in letter and "held nothing" not in letter
    assert (rig.case(everywhere)["basis"], rig.cases("to-do")) == (first["id"], [])
    assert fedforget.verify(saved(rig, everywhere, tmp_path), rig.state.public_key, subject="P1")
    seen = rig.case(own, NORTH)  # the first case has counts of another site
    assert (seen["state"], seen["basis"], seen["samples"]) == ("erased", None, None)
    assert first["id"] not in str(seen) + rig.api.letter(NORTH, own["id"])["html"]


def test_same_id_at_another_site_is_someone_else(clinic):
    clinic.forget("subject:P1", "north")
    clinic.grid.offline = {"south"}
    case = clinic.case(clinic.forget("subject:P1", "south"))
    assert (case["state"], case["first_case"]) == ("waiting", None)


def test_request_under_the_same_reference_joins_the_case(clinic):
    asking = {"reference": "T-1", "received": day(-9)}
    first = clinic.forget("subject:P1", "north", **asking)
    again = clinic.forget("subject:P1", "north", reference="t-1", key="k")
    assert (again["case"], again["deadline"]) == (first["id"], first["deadline"])
    assert clinic.submit("subject:P1", "north", reference="t-1", key="k") == again["id"]
    assert clinic.cases() == [first["id"]] and text(clinic, again) == text(clinic, first)


@pytest.mark.parametrize("slip", [("P2", "north"), ("nobody", "north"), ("P1", "south")])
def test_correction_gives_the_model_and_the_letter_of_the_right_request(
    slip, clinic, deploy, tmp_path
):
    request = clinic.forget(f"subject:{slip[0]}", slip[1], reference="T-1")
    case = changed(clinic, "correct", request, subject="P1", at="north")
    twin = deploy(patients(tmp_path), **QUICK)
    assert clinic.digest == twin.forget("subject:P1", "north")["model_after"]
    assert [(r["status"], r["mistaken"]) for r in case["requests"]] == [
        ("undone", True),
        ("done", False),
    ]
    assert (case["state"], case["obstacle"], clinic.cases()) == ("removed", None, [case["id"]])
    assert {change["by"] for change in case["changes"]} == {"operator"}
    assert len({text(clinic, one) for one in case["requests"]}) == 1
    assert fedforget.verify(saved(clinic, case, tmp_path), clinic.state.public_key, subject="P1")
    assert changed(clinic, "correct", request, subject="P1")["changes"] == case["changes"]


def test_mistake_that_is_not_taken_back_stays_in_view(deploy, tmp_path):
    rig = deploy(patients(tmp_path), **QUICK)
    request = rig.forget("subject:P2", "north")
    rig.forget("subject:P9", "south")
    rig.grid.offline = {"south"}  # the later request cannot be served again
    case = changed(rig, "correct", request, subject="P1")
    assert (case["step"]["action"], rig.cases("to-do")) == ("take-back", [case["id"]])
    rig.grid.offline = set()
    assert changed(rig, "withdraw", request, only_mistaken=True)["obstacle"] is None
    rig.purge()
    with pytest.raises(InputError, match="for good"):
        changed(rig, "withdraw", request)
    case = changed(rig, "correct", request, subject="P3")
    assert [r["status"] for r in case["requests"]] == ["undone", "done", "done"]


def test_near_matches_are_found_and_addressed_by_the_real_id(deploy, tmp_path):
    rig = deploy(patients(tmp_path, north=visits([500], lambda n: "p1")), **QUICK)
    request = rig.forget("subject:p1", "north")
    assert "others may remain" in text(rig, request)
    for _ in range(2):
        case = changed(rig, "retry", request, near=True)
        assert (case["samples"], case["near_matches"]) == (3, 0)
        assert rig.cases(search="P1") == [case["id"]]
        for options in ({}, {"subject": "P1"}):
            letter = saved(rig, case, tmp_path, **options)
            assert fedforget.verify(letter, rig.state.public_key, subject="P1")
        with pytest.raises(WorkError, match="not about that id"):
            fedforget.verify(letter, rig.state.public_key, subject="P2")
        rig.undo({"id": case["request"]})
        assert (rig.case(case)["state"], rig.case(case)["near_matches"]) == ("removed", 2)


def test_dates_are_corrected_and_extended_and_the_person_is_told(clinic):
    request = clinic.forget("subject:P1", "north")
    case = changed(clinic, "correct", request, received=day(-40))
    assert case["overdue"] and clinic.status(case["id"])["erasure_overdue"]
    for until, reason, message in [
        (day(-20), "Late", "later day"),
        (day(400), "Late", "future"),
        (day(20), " ", "reason"),
        ("soon", "Late", "YYYY-MM-DD"),
    ]:
        with pytest.raises(InputError, match=message):
            changed(clinic, "extend", request, until, reason)
    case = changed(clinic, "extend", request, day(20), "A site is down.")
    assert (case["deadline"], case["letter"]) == (f"{day(20)}T23:59:59Z", "to-send")
    assert clinic.status()["erasure_overdue"] == 0 and "A site is down." in text(clinic, case)
    assert changed(clinic, "correct", request, received=day(-39))["deadline"] == case["deadline"]
    assert changed(clinic, "mark_sent", request)["letter"] == "sent"
    clinic.purge()
    assert clinic.cases("to-send") == [case["id"]]
    with pytest.raises(InputError, match="moved on"):
        changed(clinic, "mark_sent", request, "removed")
    case = changed(clinic, "mark_sent", request, "erased")
    assert (case["step"], clinic.cases("to-send")) == (None, [])
    kinds = ["corrected", "extended", "corrected", "sent", "sent"]
    assert [change["change"] for change in case["changes"]] == kinds


def test_inexact_letter_promises_no_removal_and_the_erasure_has_its_own_date(federate, monkeypatch):
    rig = federate(rounds=1, undo_hours=-1)
    request = rig.forget("subject:person-3")
    letter = text(rig, request)
    assert "have not been removed from the model yet" in letter and "What happens next" in letter
    assert "carried it out" not in letter
    rig.purge()
    assert rig.case(request)["step"]["action"] == "retrain"
    rig.grid.offline = {"1"}
    rig.retrain()
    assert (rig.case(request)["held_by"], rig.cases("to-do")) == (["1"], [request["id"]])
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 5 * 86_400)
    rig.grid.offline = set()
    rig.drain()
    case = rig.case(request)
    assert case["served_at"][:10] < case["removed_at"][:10] == case["erased_at"][:10]
    erased = date.fromisoformat(case["erased_at"][:10])
    assert f"On {erased.day} {erased:%B %Y} we trained the model again" in text(rig, request)


@pytest.mark.parametrize("reference", ["Erasure MRN0218", "re:mrn-0218/b", "ErasureMRN0218"])
def test_no_stored_text_may_hold_the_id(reference, clinic):
    with pytest.raises(InputError, match="holds the id"):
        clinic.submit("subject:MRN0218", "north", reference=reference)
    other = clinic.forget("subject:MRN0219", "north", reference=reference)
    with pytest.raises(InputError, match="holds the id"):
        changed(clinic, "correct", other, subject="MRN0218")
    request = {"id": clinic.submit("subject:MRN0218", "north", reference="DSR-2026-0218")}
    with pytest.raises(InputError, match="holds the id"):
        changed(clinic, "extend", request, day(60), reference)
    clinic.submit("subject:17", "north", reference="DSR-2026-0017")


def test_only_a_purge_of_everything_ends_the_wait_for_a_batch(deploy, tmp_path):
    rig = deploy(patients(tmp_path), **QUICK)
    first, second, third = (rig.forget(f"subject:P{n}", "north")["id"] for n in range(3))
    rig.config["batch-hours"] = 24
    waiting = rig.open().forget("subject:P7", "north")["id"]
    named = rig.api.cases.undoable(OPERATOR, second)["cases"]
    rig.api.purge(OPERATOR, through=second)
    rig.api.cases.withdraw(OPERATOR, third)
    rig.drain()
    assert sorted(rig.cases("erased")) == sorted(c["id"] for c in named) == sorted([first, second])
    assert (rig.cases("waiting"), rig.cases("withdrawn")) == ([waiting], [third])
    rig.purge()
    assert waiting in rig.cases("erased")


def test_counts_and_lists_agree_for_every_role(deploy, tmp_path):
    rig = deploy(
        patients(tmp_path, north=visits([500], lambda n: "NEAR")), **QUICK, shared_ids=True
    )
    everywhere = rig.forget("subject:P1", received=day(-40))["id"]
    failed = rig.forget("subject:near", "north", received=day(-50), reference="DSR-77")["id"]
    rig.grid.offline = {"south"}
    waiting = rig.forget("subject:P2", "south", received=day(-27))["id"]
    rig.purge()

    def agree():
        for caller in (OPERATOR, NORTH, SOUTH, Caller("audit", "auditor")):
            counts = rig.api.cases.listed(caller, CasePage())["counts"]
            assert counts == {n or "all": len(rig.cases(n, caller)) for n in ("", *CASE_FILTERS)}

    agree()
    assert rig.cases("to-do") == [failed, everywhere, waiting]
    assert (rig.cases("overdue"), rig.cases("due-soon")) == ([failed, everywhere], [waiting])
    assert rig.cases(client="south") == [waiting, everywhere]
    assert rig.cases(held_by="south") == [everywhere, waiting]
    assert rig.cases(search="r-7") == [failed] and rig.cases(search="%") == []
    assert rig.api.cases.held_up(SOUTH) == {"south": {"answer": 1, "purge": 1, "visible": 1}}
    assert rig.api.cases.held_up(NORTH) == {}
    paged = rig.api.cases.listed(OPERATOR, CasePage(1, failed, "to-do"))
    assert (paged["cases"][0]["id"], paged["next"]) == (everywhere, everywhere)
    rig.write_off("south")
    agree()
    assert (rig.cases("written-off"), rig.cases(held_by="south")) == ([everywhere], [waiting])
    assert "but a site may keep a copy" in text(rig, {"id": everywhere})


def test_site_changes_only_what_is_its_own(clinic):
    own = clinic.forget("subject:P1", "north", caller=NORTH)["id"]
    with pytest.raises(NotAllowed):
        clinic.api.cases.correct(NORTH, own, at="south")
    assert clinic.api.cases.correct(NORTH, own, at="*")["client"] == "north"
    assert clinic.cases(search="P1", caller=Caller("audit", "auditor")) == []


def test_sheets_preview_asks_the_sites(deploy, tmp_path):
    held_out = [row | {"split": "test"} for row in visits([600], lambda n: "P4")]
    north = [row | {"split": "train"} for row in visits([500], lambda n: "p3")] + held_out
    rig = deploy(patients(tmp_path, north=north), **QUICK)
    earlier = rig.forget("subject:P5", "north", reference="Old")
    rig.grid.offline = {"south"}
    rig.drain()
    people = ["P1", "Please delete me", "P3", "P4", "P5", "P1"]
    rows = [
        SheetRow(n, who, "north", f"T-{n}", day(-40 * (n == 0))) for n, who in enumerate(people)
    ]
    found = preview(rig, *rows, SheetRow(9, "P1", "south"))
    assert [(one["found"], one["samples"], one["untrained"]) for one in found] == [
        *[("found", 2, 0), ("not-found", 0, 0), ("found", 2, 0), ("found", 2, 1)],
        *[("forgotten", 0, 0), ("found", 2, 0), ("unknown", 0, 0)],
    ]
    assert [one["overdue"] for one in found] == [True] + [False] * 6
    assert (found[2]["near_matches"], found[4]["first_case"]) == (1, earlier["id"])
    assert "2 records that the model had learnt from, and 1 that" in text(
        rig, rig.forget("subject:P4", "north")
    )


def test_sheet_that_is_sent_again_mends_dates_and_opens_no_rival_case(clinic):
    rows = [SheetRow(2, "P1", "north", "T-1"), SheetRow(3, "P2", "north")]
    typo = SheetRow(4, "PP3", "north", "T-3")
    ids = [row["id"] for row in clinic.api.import_rows(OPERATOR, [*rows, typo])["rows"]]
    clinic.drain()
    dated = [row._replace(received=day(-40)) for row in rows]
    again = clinic.api.import_rows(OPERATOR, [*dated, typo._replace(subject="P3")])
    assert (again["new"], again["dated"], clinic.cases("overdue")) == (0, 2, ids[:2])
    assert ids[2] in again["rows"][2]["note"]
    changed(clinic, "correct", {"id": ids[2]}, subject="P3")
    for row in (typo, typo._replace(subject="P3")):
        assert clinic.api.import_rows(OPERATOR, [row])["rows"][0]["id"] == ids[2]
    assert preview(clinic, typo._replace(subject="P4"))[0]["outcome"] == "new"


def test_batch_of_letters_has_an_index_and_a_sender(clinic):
    rows = [SheetRow(2, "P1", "north"), SheetRow(3, "=nobody", "north"), SheetRow(4, "", "north")]
    sheet = clinic.api.import_rows(NORTH, rows)["sheet"]
    clinic.drain()
    clinic.purge()
    clinic.api.cases.set_letterhead(OPERATOR, "The trust", "dpo@trust.example")
    clinic.api.cases.set_letterhead(NORTH, "North Hospital", "")
    files = clinic.api.cases.letters_of_sheet(NORTH, rows)
    index = list(csv.DictReader(io.StringIO(files["index.csv"].decode("utf-8-sig"))))
    assert [(one["Row"], one["Person's id"], one["Outcome"]) for one in index] == [
        *[("2", "P1", "Erased"), ("3", "'=nobody", "Nothing held"), ("4", "", "Not recorded")]
    ]
    assert index[1]["File"].startswith("nothing-held_row-3_")
    for words in ("identifier P1", "North Hospital", "dpo@trust.example"):
        assert words in files[index[0]["File"]].decode()
    stored = clinic.api.cases.letters(OPERATOR, CasePage(sheet=sheet))
    assert stored.keys() == files.keys() and b"The trust" in stored[index[0]["File"]]


def test_restored_server_gets_a_corrected_case_back(clinic, tmp_path):
    backup = shutil.copytree(clinic.directory, tmp_path / "backup")
    request = clinic.forget("subject:P2", "north", reference="T-1")
    changed(clinic, "correct", request, subject="P1")
    case = changed(clinic, "extend", request, day(70), "Why")
    restored(clinic, backup).drain()
    again = clinic.case(case)
    assert clinic.cases() == [case["id"]] and again["state"] == "erased"
    assert [again[name] for name in ("person", "deadline")] == [case["person"], case["deadline"]]


def test_commands_take_a_case_to_its_end(clinic, command, tmp_path):
    name = clinic.forget("subject:nobody", "north", reference="T-1", received=day(-40))["id"]
    state = ("--state", clinic.directory)
    with listening(clinic):
        assert "Nothing held" in command("case", "show", name, *state).out
        assert "Say what" in command("case", "correct", name, *state, status=2).err
        shown = command("case", "correct", name, "--subject", "P1", "--wait", *state).out
        assert "Removed, copies remain" in shown and "operator: Corrected the id." in shown
        assert name in command("case", "list", "--only", "to-do", *state).out
        command("case", "extend", name, "--until", day(9), "--reason", "Why", *state)
        withdrawn = command("case", "withdraw", name, "--wait", "--json", *state).json
        again = command("case", "retry", name, "--wait", "--json", *state).json
        assert (withdrawn["state"], again["state"]) == ("withdrawn", "removed")
        command("purge", *state)
        command("case", "letters", "--only", "to-send", "--out", tmp_path / "a.zip", *state)
        assert command("case", "sent", name, "--json", *state).json["letter"] == "sent"
    clinic.close()
    stopped = fedforget.connect(clinic.directory)
    assert stopped.letters(tmp_path / "b.zip")["count"] == stopped.cases(search="P1")["total"] == 1
    for archive in "ab":
        names = zipfile.ZipFile(tmp_path / f"{archive}.zip").namelist()
        assert names == ["index.csv", f"erased_T-1_{name}.html"]
    command("case", "register", "--out", tmp_path / "cases.csv", *state)
    (line,) = csv.DictReader(io.StringIO((tmp_path / "cases.csv").read_text("utf-8-sig")))
    assert (line["state"], line["outcome"], line["samples"]) == ("erased", "Erased", "2")
    assert b"nobody" not in samples.bytes_under(clinic.directory)


def test_model_page_has_the_current_classes_and_score_and_its_file_loads(federate, tmp_path):
    rig = federate(method="retrain", listen="127.0.0.1:0", web_listen="127.0.0.1:0")
    request = rig.forget("class:two")
    status = rig.status()
    assert status["forgotten_classes"] == ["two"]
    assert status["test_score"] == request["metrics"]["unlearned"]["ta"]
    (path := tmp_path / "model.zip").write_bytes(zipped(rig.api.export(OPERATOR)))
    assert fedforget.load(path).digest == rig.digest
    rig.undo(request)
    assert rig.status()["test_score"] == status["training"]["ta"]
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(InputError, match="Cannot unpack"):
        fedforget.load(path)
