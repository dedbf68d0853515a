"""Requests as people track them: references, dates of receipt, look-ups and the register."""

import csv
import io
import shutil
from datetime import UTC, datetime, timedelta

import pytest

import fedforget
from server_app.ledger import documents, lookup, paging, standing
from server_app.ledger.cases.listing import CasePage, Selection
from server_app.ledger.paging import Page
from server_app.service.tokens import Caller
from tests.server_app.test_membership_changes import restored
from tests.support import samples
from tests.support.rig import OPERATOR
from tests.support.serving import listening
from unlearning.errors import InputError


def days_ago(days):
    return (datetime.now(UTC) - timedelta(days)).date()


def found(rig, caller=OPERATOR, **filters):
    return [one["id"] for one in rig.api.status(caller, page=Page(**filters))["requests"]]


def test_deadline_runs_from_the_day_of_receipt(clinic):
    late = clinic.forget("subject:P1", "north", received=str(days_ago(32)), reference=" DSR  1 ")
    timely = clinic.forget("subject:P2", "north", received=f"{days_ago(28)}T23:30:00-02:00")
    assert late["reference"] == "DSR 1"
    assert late["deadline"] in {f"{days_ago(days)}T23:59:59Z" for days in range(1, 5)}
    assert timely["received_at"] == f"{days_ago(27)}T01:30:00Z"
    assert (late["overdue"], late["erasure_overdue"], timely["overdue"]) == (True, True, False)
    assert found(clinic, only="overdue") == [late["id"]]
    assert clinic.cases("removed") == [late["id"], timely["id"]]
    receipt = clinic.api.receipt(OPERATOR, late["id"])
    first = fedforget.verify(receipt, clinic.state.public_key)["events"][0]
    assert (first["reference"], first["received_at"]) == ("DSR 1", late["received_at"])
    clinic.purge()
    assert found(clinic, only="overdue") == clinic.cases("overdue") == []


def test_bad_references_and_dates_are_refused(clinic):
    for options, message in [
        ({"received": "03/04/2026"}, "YYYY-MM-DD"),
        ({"received": str(days_ago(-2))}, "future"),
        ({"received": "0001-01-01T00:00+14:00"}, "2000"),
        ({"reference": "x" * 201}, "200"),
        ({"reference": "a\x1b[2J"}, "printable"),
        ({"reference": "p1"}, "holds the id"),
    ]:
        with pytest.raises(InputError, match=message):
            clinic.submit("subject:P1", "north", **options)
    assert found(clinic) == []
    first = clinic.submit("subject:P1", "north", key="k", reference="A")
    assert clinic.submit("subject:P1", "north", key="k", reference="A") == first
    with pytest.raises(InputError, match="already belongs"):
        clinic.submit("subject:P1", "north", key="k", reference="B")


def test_requests_are_found_by_reference_and_by_person(clinic, command):
    north = clinic.submit("subject:P17", "north", reference="Case-7")
    south = clinic.submit("subject:P3,P17", "south", reference="case-8")
    assert found(clinic, reference="CASE-7") == found(clinic, search=north) == [north]
    assert found(clinic, subject=" P17") == found(clinic, search="P17") == [north, south]
    assert found(clinic, subject="P1") == found(clinic, reference="case-%") == []
    assert found(clinic, Caller("desk", "client", "south"), subject="P17") == [south]
    asking = ("status", "--state", clinic.directory, "--json", "--subject")
    with listening(clinic):
        assert command(*asking, "P3").json["total"] == 1
    clinic.close()
    assert command(*asking, "P17").json["total"] == 2
    assert "empty" in command(*asking, "", status=2).err
    assert b'"P17"' not in samples.bytes_under(clinic.directory)


def test_register_has_all_that_match_and_no_formula(clinic, command, tmp_path):
    references = ['=HYPERLINK("http://x")', "+cmd|' /C calc'!A0", "@SUM(1)", "-2+3", "Müller, 7"]
    for number, reference in enumerate(references):
        clinic.submit(f"subject:P{number}", "north", reference=reference)
    clinic.forget("subject:nobody", "south")
    with listening(clinic):
        command("register", "--out", out := tmp_path / "register.csv", "--state", clinic.directory)
    rows = list(csv.DictReader(io.StringIO(out.read_text("utf-8-sig"))))
    assert [row["reference"] for row in rows] == [
        *(f"'{r}" for r in references[:4]),
        "Müller, 7",
        "",
    ]
    assert [(row["samples"], row["nothing_held"]) for row in rows[-2:]] == [
        ("2", "False"),
        ("", "True"),
    ]
    assert clinic.api.register(Caller("desk", "client", "south"), Page(1))["requests"] == 1
    clinic.close()
    assert fedforget.connect(clinic.directory).register(out, only="done")["requests"] == 5


def test_restored_server_gets_the_reference_and_the_deadline_back(clinic, tmp_path):
    backup = shutil.copytree(clinic.directory, tmp_path / "backup")
    request = clinic.forget("subject:P1", "north", reference="R", received=str(days_ago(3)))
    restored(clinic, backup).drain()
    assert found(clinic, reference="R", subject="P1") == [request["id"]]
    assert clinic.status(request["id"])["deadline"] == request["deadline"]
    assert "YOUR-IDENTIFIER" in clinic.api.letter(OPERATOR, request["id"])["html"]


def test_filters_and_documents_agree_on_what_is_erased(clinic):
    steps = [
        lambda: clinic.forget("subject:P1", "north", received=str(days_ago(40))),
        clinic.purge,
        lambda: clinic.grid.offline.add("south"),
        lambda: clinic.forget("subject:P2", "north", received=str(days_ago(40))),
        lambda: clinic.forget("subject:P3", "south", received=str(days_ago(40))),
        clinic.purge,
        lambda: clinic.write_off("south"),
    ]
    seen = set()
    for step in steps:
        step()
        with clinic.ledger.read() as session:
            requests = lookup.requests(session, found(clinic))
            unpurged = paging.count(session, paging.unpurged())
        assert found(clinic, only="not-erased") == [
            r.id for r in requests if not standing.is_erased(r)
        ]
        late = [r.id for r in requests if standing.is_erasure_overdue(r)]
        assert found(clinic, only="overdue") == late
        assert unpurged == sum(map(standing.deadline_runs, requests))
        seen.add((len(late), len(found(clinic, only="not-erased"))))
    assert seen == {(0, 0), (1, 1), (2, 2), (1, 2)}


def test_erased_requests_cost_the_overview_nothing(clinic):
    def steps():
        counted = []
        with clinic.ledger.read() as session:
            connection = session.connection().connection.driver_connection
            connection.set_progress_handler(lambda: counted.append(1), 10)
            for only in ("not-erased", "overdue", "open", "fault"):
                documents.summary(session, True, "north", Page(only=only))
                documents.summary(session, True, None, Page(only=only))
            for client in (None, "north"):
                (selection := Selection(session, client)).page(CasePage(only="to-do"))
                selection.counts(), selection.held_up()
            connection.set_progress_handler(None, 0)
        return len(counted)

    def erase(people):
        for number in people:
            clinic.submit(f"subject:P{number % 30}", "north")
        clinic.drain()
        clinic.purge()

    erase(range(2))
    steps()  # SQLite reads its schema
    few = steps()
    erase(range(300))
    assert steps() < 1.5 * few
