"""What a letter may say, and the statement that nothing is held."""

import base64
import json
import re

import pytest

import fedforget
from server_app.service.tokens import Caller, NotAllowed
from tests.support import samples
from tests.support.files import as_csv, visits, write
from tests.support.rig import OPERATOR
from tests.support.serving import QUICK, patients
from unlearning.errors import InputError, WorkError


def text(rig, request, **options):
    html = rig.api.letter(OPERATOR, request["id"], **options)["html"]
    return " ".join(re.sub(r"<style>.*</style>|<[^>]*>", " ", html, flags=re.S).split())


def saved(rig, request, path, caller=OPERATOR, **options):
    return write(path / "letter.html", rig.api.letter(caller, request["id"], **options)["html"])


def test_only_an_erased_request_is_called_so(clinic):
    def says(request, words):
        letter = text(clinic, request)
        assert ("eras" in letter.lower()) == clinic.status(request["id"])["erased"]
        return words in letter

    request = {"id": clinic.submit("subject:P1", "north")}
    assert says(request, "not carried it out yet")
    clinic.drain()
    assert says(request, "2 records") and says(request, "We still keep the version")
    undone = clinic.forget("subject:P2", "north")
    clinic.undo(undone)
    assert says(undone, "still in it")
    clinic.grid.offline = {"south"}
    clinic.purge()
    assert says(request, "yet to confirm that they deleted earlier versions: south")
    clinic.write_off("south")
    assert says(request, "written off")
    clinic.grid.offline = set()
    clinic.drain()
    assert says(request, "have been erased from the model")


def test_inexact_result_is_called_what_it_is(federate):
    rig = federate(rounds=1, max_drop=100)
    request = rig.forget("subject:person-3")
    assert "only suppressed" in text(rig, request)
    rig.purge()
    assert "traces of them may remain" in (letter := text(rig, request))
    assert "eras" not in letter.lower()
    rig.retrain()
    assert "have been erased" in text(rig, request)


def test_holder_checks_offline_that_it_is_about_them(clinic, tmp_path, command):
    request, key = clinic.forget("subject:P17", "north"), clinic.state.public_key
    letter = saved(clinic, request, tmp_path)
    checking = ("verify", letter, "--public-key", key, "--subject")
    assert "It is about the id" in command(*checking, "P17").out
    assert "not about that id" in command(*checking, "P18", status=1).err
    receipt = json.loads(base64.b64decode(re.search('json;base64,([^"]*)', letter.read_text())[1]))
    assert receipt["subject"]["salt"].encode() not in samples.bytes_under(clinic.directory)

    other = saved(clinic, clinic.forget("subject:P18", "north"), tmp_path).read_text()
    proof = json.loads(base64.b64decode(re.search('json;base64,([^"]*)', other)[1]))["subject"]
    with pytest.raises(WorkError, match="has been changed"):
        fedforget.verify(receipt | {"subject": proof}, key, subject="P18")
    for without in (
        clinic.api.receipt(OPERATOR, request["id"]),
        saved(clinic, request, tmp_path, Caller("audit", "auditor")),
    ):
        with pytest.raises(InputError, match="does not say whose"):
            fedforget.verify(without, key, subject="P17")
    with pytest.raises(NotAllowed):
        clinic.api.letter(Caller("desk", "client", "south"), request["id"])


def test_each_person_of_one_request_gets_their_own_letter(clinic, tmp_path):
    request = clinic.forget("subject:P1,P2,nobody", "north")
    assert "1 matched nothing" in text(clinic, request)
    own = text(clinic, request, subject="P2")
    assert "identifier P2" in own and "4 records" not in own and "matched nothing" not in own
    for stranger, message in (("nobody", "matched nothing"), ("P3", "does not name")):
        with pytest.raises(InputError, match=message):
            text(clinic, request, subject=stranger)
    clinic.close()
    fedforget.connect(clinic.directory).letter(request["id"], tmp_path / "l.html", subject="P2")
    assert fedforget.verify(tmp_path / "l.html", clinic.state.public_key, subject="P2")["valid"]


def test_nothing_held_is_a_signed_answer_and_no_fault(deploy, tmp_path):
    rig = deploy(patients(tmp_path), **QUICK, shared_ids=True)
    assert rig.preview("subject:nobody")["nothing_held"]
    rig.grid.offline = {"south"}
    waiting = rig.forget("subject:nobody", reference="R-1")
    assert (waiting["status"], waiting["nothing_held"]) == ("waiting", False)
    rig.grid.offline = set()
    rig.drain()
    request = rig.status(waiting["id"])
    assert (request["status"], request["nothing_held"], request["erased"]) == (
        "nothing-held",
        True,
        False,
    )
    checked = fedforget.verify(
        saved(rig, request, tmp_path), rig.state.public_key, subject="nobody"
    )
    (event,) = checked["events"]
    assert (event["event"], event["confirmed_by"]) == ("nothing-held", ["north", "south"])
    assert "holds nothing under this identifier" in text(rig, request)
    assert rig.cases("to-do") == []

    rig.forget("client:south")  # it can still be undone, and is not asked
    waiting = rig.forget("subject:no-one")
    assert waiting["status"] == "waiting" and "fedforget purge" in waiting["error"]
    rig.purge()
    assert rig.status(waiting["id"])["nothing_held"]
    assert "south has left the federation" in text(rig, waiting)


@pytest.mark.parametrize("doubt", ["near match", "no subject", "unmounted", "unusable row"])
def test_nothing_held_is_not_signed_in_doubt(doubt, deploy, tmp_path):
    subject = {"near match": "NOBODY", "no subject": ""}.get(doubt, "somebody")
    files = patients(tmp_path, north=visits([500], lambda n: subject))
    rig = deploy(files, **QUICK)
    if doubt == "unmounted":
        files["north"].unlink()
    if doubt == "unusable row":
        row = as_csv(visits([501], lambda n: "x", lambda n: "unknown class")).partition("\n")[2]
        write(files["north"], files["north"].read_text() + row)
    request = rig.forget("subject:nobody", "north")
    if doubt in ("unmounted", "unusable row"):  # the site can mend that
        assert (request["status"], request["waiting_for"]) == ("waiting", ["north"])
    else:
        assert request["status"] == "failed"
        assert "does not mean that we hold no such records" in text(rig, request)
    assert not request["nothing_held"] and rig.status()["not_erased"] == 1
    with pytest.raises(InputError, match="has a receipt"):
        rig.api.receipt(OPERATOR, request["id"])
    if doubt == "near match":
        assert (rig.cases("failed"), request["near_matches"]) == ([request["id"]], 1)
        again = rig.api.cases.retry(OPERATOR, request["id"], near=True)["request"]
        assert rig.cases("failed") == []
        assert rig.api.cases.retry(OPERATOR, request["id"], near=True)["request"] == again
        rig.drain()
        assert (rig.status(again)["samples"], rig.status(again)["deadline"]) == (
            1,
            request["deadline"],
        )


def test_nothing_held_is_not_signed_while_traces_may_remain(deploy, sites):
    rig = deploy(rounds=1, max_drop=100)
    rig.forget("class:two")
    rig.purge()  # the site can no longer name the rows of that class
    request = rig.forget("subject:nobody", "north")
    assert request["status"] == "waiting" and "fedforget retrain" in request["error"]
    rig.retrain()
    assert rig.status(request["id"])["nothing_held"]


def test_letter_names_what_the_request_missed(deploy, tmp_path):
    rig = deploy(patients(tmp_path, north=visits([500], lambda n: "p1")), **QUICK)
    request = rig.forget("subject:P1", "north")
    rig.purge()
    letter = text(rig, request)
    assert "but others may remain" in letter and "did not cover 1 record with a similar" in letter
