"""A request for access."""

import pytest

import fedforget
from server_app.service.tokens import Caller, NotAllowed
from tests.server_app.models.consortium import letter_of
from tests.support.rig import OPERATOR
from unlearning.errors import InputError
from unlearning.protocol.targets import parse_target


def test_it_says_what_each_model_has_learnt_and_changes_nothing(consortium, tmp_path):
    rig = consortium.begin("wiper", shared_ids=True)
    before = rig.digest, rig.digest_of("wiper")
    case = rig.lookup("P53", reference="SAR-1")
    assert (case["state"], case["letter"], rig.cases("answered")) == (
        "answered",
        "to-send",
        [case["id"]],
    )
    assert [one["holders"] for one in case["models"]] == [{"south": 2}] * 2
    assert "“wiper” It has learnt from 2 records under this identifier: 2 at south." in letter_of(
        rig, case
    )
    (letter := tmp_path / "letter.html").write_text(rig.api.letter(OPERATOR, case["id"])["html"])
    events = fedforget.verify(letter, rig.state.public_key, subject="P53")["events"]
    assert [(one["event"], one["samples"]) for one in events] == [("looked-up", 2)] * 2
    assert b"P53" not in rig.state.ledger.read_bytes()

    rig.purge()
    rig.train()
    rig.add_model("wide", analytic__width=128)
    assert (rig.digest, rig.digest_of("wiper")) == before and rig.status()["not_erased"] == 0
    assert [one["samples"] for one in rig.lookup("P53")["models"]] == [2] * 3
    request = rig.forget("subject:P53", reference="SAR-1")
    assert request["case"] != case["id"] and rig.case(request)["first_case"] is None
    assert rig.case(case)["state"] == "answered"


def test_it_tells_of_rows_that_are_held_out_suppressed_or_kept_in_copies(consortium):
    rig = consortium.begin("fused", fallback="none")
    assert [(m["samples"], m["untrained"]) for m in rig.lookup("P45", "north")["models"]] == [
        (0, 2)
    ] * 2
    assert "not trained on any record" in letter_of(rig, rig.lookup("P999", "north"))
    rig.forget("subject:P3", "north")
    remains = [one["earlier"] for one in rig.lookup("P3", "north")["models"]]
    assert remains == [{"in": "copies", "surely": True}, {"in": "model", "surely": True}]
    assert [one["earlier"] for one in rig.lookup("P4", "north")["models"]] == [None, None]
    rig.purge()
    case = rig.lookup("P3", "north")
    assert case["models"][0]["earlier"] is None
    assert letter_of(rig, case).count("stays in it until it is trained again") == 1


def test_it_waits_for_a_site_but_for_no_batch(consortium):
    rig = consortium.begin(shared_ids=True, batch_hours=5)
    rig.submit("subject:P4")
    rig.grid.offline = {"west"}
    case = rig.lookup("P3")
    assert (case["state"], case["held_by"]) == ("asking", ["west"])
    assert rig.cases("to-do") == [case["id"]] and case["id"] not in rig.cases("not-erased")
    assert "still asking" in letter_of(rig, case)
    rig.grid.offline = set()
    rig.drain()
    assert rig.case(case)["state"] == "answered" and rig.cases("waiting")
    with pytest.raises(InputError, match="cannot be withdrawn"):
        rig.api.cases.withdraw(OPERATOR, case["id"])


def test_who_may_ask_and_about_whom(consortium):
    rig, south = consortium.begin(), Caller("south", "client", "south")
    with pytest.raises(NotAllowed, match="auditor"):
        rig.lookup("P3", "north", Caller("auditor", "auditor"))
    with pytest.raises(NotAllowed):
        rig.lookup("P3", "north", south)
    assert rig.lookup("P3", caller=south)["models"][0]["samples"] == 0
    for target in ("subject:P3,P4", "class:ill"):
        with pytest.raises(InputError, match="one person"):
            rig.api.lookup(OPERATOR, parse_target(target, "north"))
    with pytest.raises(InputError, match="Unknown method"):
        rig.submit("subject:P3", "north", method="lookup")
