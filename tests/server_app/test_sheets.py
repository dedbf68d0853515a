"""A sheet of people becomes requests, whichever way it was saved."""

import datetime
import zipfile

import pytest

from server_app.service.tokens import Caller, NotAllowed
from tests.support import samples
from tests.support.files import as_csv, workbook, write
from tests.support.rig import OPERATOR
from tests.support.serving import QUICK, connection_as, listening, patients
from unlearning.errors import InputError
from unlearning.protocol.documents import SheetRow
from unlearning.request_sheet import read_requests

PEOPLE = [
    {"Subject": "007", "Reference": "Zoë-1", "Received": datetime.date(2025, 3, 14)},
    {"Subject": "1042", "Reference": "T-2", "Received": datetime.date(2025, 4, 2)},
]
CLEAN = [("007", "", "Zoë-1", "2025-03-14", ""), ("1042", "", "T-2", "2025-04-02", "")]


def read(path, **settings):
    given = {name.replace("_", "-"): value for name, value in settings.items()}
    return [row[1:] for row in read_requests(path.name, path.read_bytes(), given).rows]


def dated(form):
    return [row | {"Received": f"{row['Received']:{form}}"} for row in PEOPLE]


@pytest.mark.parametrize(
    "content",
    [
        as_csv(PEOPLE),
        f"```csv\n{as_csv(PEOPLE)}```\n",
        "\ufeffErasure requests 2025;;\r\n\r\n" + as_csv(dated("%d.%m.%Y"), ";") + ";;\r\n",
        as_csv(dated("%m/%d/%y"), "\t").encode("utf-16"),
        as_csv(dated("%d/%m/%Y 09:30")).replace("Subject", " PATIENT_ID "),
        as_csv(dated("%b %d, %Y")).replace("Reference", "Ticket No."),
    ],
)
def test_every_way_of_saving_gives_the_same_rows(content, tmp_path):
    assert read(write(tmp_path / "people.csv", content)) == CLEAN


@pytest.mark.parametrize(
    ("content", "message", "fix"),
    [
        ("subject,received\n1,01/02/2025\n", "date-order=", {"date_order": "day-first"}),
        ("id,mrn\n1,7\n", "Its columns are: id, mrn", {"subject_column": "MRN"}),
        ("subject,patient id\n1,2\n", "Both subject and", {"subject_column": "patient id"}),
        ("subject\nZoë\n".encode("cp1252"), "encoding=", {"encoding": "cp1252"}),
    ],
)
def test_doubt_names_the_setting_that_decides(content, message, fix, tmp_path):
    path = write(tmp_path / "people.csv", content)
    with pytest.raises(InputError, match=message):
        read(path)
    assert [row[-1] for row in read(path, **fix)] == [""]


def test_files_beyond_the_limits_are_refused(tmp_path):
    with zipfile.ZipFile(bomb := tmp_path / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", b" " * 33 * 2**20)
    for path, message in [
        (bomb, "unpacks to more than 32 MiB"),
        (write(tmp_path / "long.csv", "subject\n" + "1\n" * 10_001), "10,000 rows"),
        (write(tmp_path / "large.csv", " " * 5 * 2**20), "4 MiB"),
        (write(tmp_path / "header.csv", "subject\n"), "no rows"),
        (write(tmp_path / "old.xls", "subject\n1\n"), "Save it as .xlsx"),
    ]:
        with pytest.raises(InputError, match=message):
            read(path)


def test_sheet_of_200_people_becomes_200_requests_once(deploy, tmp_path, command):
    rig, today = deploy(patients(tmp_path, 210), **QUICK), datetime.date.today()
    days = [today - datetime.timedelta(1 + n % 40) for n in range(200)]
    lines = [
        [f"P{n}", f"Name {n}", f"DSR-{n}", days[n], ("North", "south")[n % 2]] for n in range(200)
    ]
    lines[199][0] = "Pnobody"
    bad = {
        "no person's id": ["", "Empty", "B-1", today, "north"],
        "rounded": [1.2345678901234567e17, "", "B-2", today, "north"],
        "into a date": [datetime.date(2025, 1, 2), "", "B-3", today, "north"],
        "several ids": ["P1; P2", "", "B-4", today, "north"],
        "no date": ["P201", "", "B-5", "last week", "north"],
        "future": ["P202", "", "B-6", today + datetime.timedelta(9), "north"],
        "Unknown client": ["P203", "", "B-7", today, "east"],
        "which client": ["P204", "", "B-8", today, ""],
    }
    header = [
        ["Requests for erasure"],
        [],
        ["Patient ID", "Name", "Ticket", "Date received", "Site"],
    ]
    sheet = workbook(tmp_path / "people.xlsx", Requests=[*header, *lines, lines[0], *bad.values()])
    importing = ("import", sheet, "--state", rig.directory)
    with listening(rig, working=False):
        preview = command(*importing, status=1).out
        assert (
            "Would be recorded: 200. Known: 1. Bad: 8." in preview and "Not used: name" in preview
        )
        assert rig.status()["total"] == 0
        result = command(*importing, "--yes", "--json", status=1).json
        assert result["rows"][200]["note"] == "It repeats row 4."
        for number, (words, row) in enumerate(zip(bad, result["rows"][201:], strict=True), 205):
            assert (row["row"], row["outcome"]) == (number, "bad") and words in row["note"]
        again = connection_as(rig, "colleague", "operator").import_sheet(sheet)
        assert (again["new"], again["known"]) == (0, 201)
    rig.drain()
    requests = rig.status()["requests"]
    due = [datetime.date.fromisoformat(r["deadline"][:10]) for r in requests]
    assert all(28 <= (end - day).days <= 31 for day, end in zip(days, due, strict=True))
    assert [r["samples"] for r in requests] == [2] * 199 + [None] and requests[-1]["nothing_held"]
    for n, request in enumerate(requests):
        html = rig.api.letter(OPERATOR, request["id"])["html"]
        assert f"Reference: DSR-{n}<" in html and f"On {days[n].day} {days[n]:%B %Y} we rec" in html
    stored = samples.bytes_under(rig.directory)
    assert b"Pnobody" not in stored and b"Name 1" not in stored


def test_site_imports_only_its_own_and_a_person_may_ask_twice(clinic):
    desk, rows = Caller("desk", "client", "north"), [SheetRow(2, "P1"), SheetRow(3, "P2", "south")]
    own, other = clinic.api.import_rows(desk, rows)["rows"]
    assert (own["client"], other["outcome"]) == ("north", "bad")
    later = [
        SheetRow(2, "P1"),
        SheetRow(3, "P1", reference="A"),
        SheetRow(4, "P1", received="2025-01-01"),
    ]
    assert [r["outcome"] for r in clinic.api.import_rows(desk, later)["rows"]] == [
        "known",
        "new",
        "new",
    ]
    with pytest.raises(NotAllowed):
        clinic.api.import_rows(Caller("audit", "auditor"), rows, dry_run=True)


def test_date_of_receipt_may_be_a_serial_number():
    sheet = read_requests("a.csv", b"subject,received\nP1,46112\nP2,46112.75\nP3,31\n", {})
    assert [row.received for row in sheet.rows] == ["2026-03-31", "2026-03-31", ""]
    assert "Excel's days" in sheet.reading["warnings"][0]
