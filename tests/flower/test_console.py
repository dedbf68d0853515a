"""An officer's week in Chromium, with real kits, in which things go wrong."""

import csv
import datetime
import io
import re
import shlex
import subprocess
import zipfile

import pytest
from playwright.sync_api import expect

import fedforget
from fedforget.cli import access
from server_app import tls
from server_app.state import State
from tests.flower.deployment import deployed
from tests.flower.officer import Officer
from tests.flower.processes import COMMAND, lasting_port, server_app, serving, until
from tests.support.browser import chromium
from tests.support.files import as_csv, visits, workbook, write
from tests.support.receiver import Receiver
from tests.support.serving import QUICK, profile_of

TODAY = datetime.date.today()
ORGANISATION = "St Mary's and Northern District University Hospitals Foundation Trust"


def site_files(directory):
    rows = [row | {"split": "train"} for row in visits(range(600), lambda n: f"MRN{n // 3:04}")]
    for row in rows[2::30]:
        row["split"] = "test"
    rows[3]["subject"] = "mrn0002"
    halves = {"north": rows[:300], "south": rows[300:]}
    return {name: write(directory / f"{name}.csv", as_csv(own)) for name, own in halves.items()}


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_week_in_which_things_go_wrong(tmp_path):
    address = f"http://127.0.0.1:{(port := lasting_port())}"
    with deployed(tmp_path, site_files(tmp_path)) as federation, chromium() as browser:
        state = federation.state("server")
        federation.start(
            "server", **QUICK, web_listen=f"127.0.0.1:{port}", organisation=ORGANISATION
        )
        federation.start("north")
        until(lambda: federation.is_ready("server"))
        chief, desk, auditor = officers = [
            Officer(browser, tmp_path, n) for n in ("chief", "desk", "audit")
        ]
        chief.sign_in(address, federation.kits / "operator/profile.json")
        chief.sees("The federation is starting", "starting")
        federation.start("south")
        chief.sees("No cases yet", "empty")  # with its buttons, and without a reload
        federation.trained()

        mistyped_id(chief, state)
        near_matches_and_a_repeat(chief, state)
        sheet_with_slips(chief, tmp_path)
        desk.sign_in(address, federation.kit("south") / "profile.json")
        federation.stop("south")
        site_that_is_off(chief, desk)
        auditor.sign_in(address, profile_of(state, "audit", "auditor"))
        auditors_work(auditor)
        access.revoke(state, "audit")
        auditor.sees("Your profile file")  # an open page notices by itself
        federation.start("south")
        letters_at_the_end(chief, state)
        for officer in officers:
            assert officer.faults == []
            assert all(url.startswith(address) and "MRN" not in url for url in officer.urls)
        federation.stop("server")
        chief.sees("The server does not answer")
    server_files = [path for path in state.iterdir() if path.is_file()]
    assert not any(b"MRN0" in path.read_bytes() for path in server_files)


def mistyped_id(chief, state):
    chief.go("New case")
    chief.type("Id or name", "MRN0010")
    chief.type("Reference", "Erasure MRN0010")
    chief.go("Preview")
    chief.sees("choose the site that holds it", "form")
    chief.page.get_by_label("Site", exact=True).select_option("north")
    chief.go("Preview")
    chief.sees("The reference holds the id")

    chief.ask("MRN1010", "DSR-2026-001", "north")
    chief.sees("No site that was asked holds anything")
    chief.page.go_back()
    expect(chief.page.get_by_label("Id or name")).to_have_value("MRN1010")
    chief.page.context.clear_cookies()  # the session ends while the form is open
    chief.page.get_by_label("Received on").fill(str(TODAY - datetime.timedelta(3)))
    chief.go("Preview")
    chief.sees("Your session has ended", "sign-in")
    chief.choose("Your profile file", state.parent / "kits/operator/profile.json")
    chief.go("Sign in")
    expect(chief.page.get_by_label("Received on")).to_have_value(str(TODAY - datetime.timedelta(3)))
    chief.go("Preview")
    chief.twice("Record the case")
    chief.stands("Nothing held")
    chief.sees("correct the case before you send", "nothing-held")
    chief.page.go_back()
    chief.sees("Recorded already")

    chief.ask("MRN0010", "DSR-2026-001", "north")
    chief.sees("3 records, of which the model learnt from 2", "preview")
    chief.go("Correct that case")
    chief.sees("The answer that nothing is held is taken back", "correction")
    chief.twice("Correct the case")
    chief.type("The person's id", "MRN0010")  # the page goes on following all the same
    chief.stands("Removed, copies remain")
    chief.sees("Exact by construction", "case")
    chief.go("Open the letter")
    chief.sees("under the identifier MRN0010", "letter")
    assert fedforget.verify(chief.save("receipt"), chief.save("public key"), subject="MRN0010")
    chief.page.go_back()
    chief.go("Cases")
    chief.sees("1 case")


def near_matches_and_a_repeat(chief, state):
    chief.ask("mrn0002", "DSR-2026-002", "north")
    chief.sees("Near matches: 3 records")
    chief.go("Include the near matches")
    chief.sees("4 records")
    chief.go("Record the case")
    chief.stands("Removed, copies remain")
    chief.ask("MRN0002", "DSR-2026-003", "north")
    chief.sees("This person has case DSR-2026-002", "repeat")
    chief.go("Record the case")
    chief.sees("This person has asked before")
    chief.sees("Carried out")
    chief.go("Withdraw the case")
    chief.sees("What that one covers is still removed", "withdrawal")
    chief.twice("Withdraw the case")
    chief.stands("Withdrawn")
    chief.sees("Taking back: done")
    chief.sees("The records have not gone back", "withdrawn")

    chief.open("2026-002")
    chief.confirm("Delete earlier versions now", "from before 2 cases", "purge")
    chief.stands("Erased")
    letter = chief.save("Save the letter")
    assert fedforget.verify(letter, state / "receipts.pub", subject="MRN0002")["about_subject"]
    chief.go("Model")
    chief.sees(re.search(r"Key: <code>(\w+)", letter.read_text())[1], "model")
    assert fedforget.load(chief.save("Save the model")).classes == ["a", "b"]


def sheet_with_slips(chief, directory):
    lines = [
        [f"MRN{n:04}", f"DSR-2026-{n:03}", TODAY - datetime.timedelta(n * 7 % 36), "north"]
        for n in range(20, 32)
    ]
    lines += [["MRN0150", "DSR-2026-090", TODAY, "north"], ["", "DSR-2026-091", TODAY, "north"]]
    sheet = workbook(directory / "people.xlsx", Sheet1=[["MRN", "Ticket", "Came", "Site"], *lines])
    chief.go("Cases")
    chief.go("Upload a sheet")
    chief.choose("File", sheet)
    chief.go("Preview")
    chief.sees("has no column with the ids", "upload")
    chief.type("Column of the people's ids", "MRN")
    chief.go("Preview")
    chief.sees("Nothing was found for 1 row", "sheet")
    chief.twice("Record the other 12")
    chief.sees("12 Recorded")
    chief.page.reload()
    chief.sees("12 Recorded", "recorded")

    chief.page.go_back()  # the column of the dates was missed
    chief.page.go_back()
    chief.type("Column of the dates", "Came")
    chief.go("Preview")
    chief.sees("Its case had no date of receipt, and gets this one")
    chief.go("Record 1 case")
    with zipfile.ZipFile(chief.save("Save the letters")) as letters:
        index = list(csv.DictReader(io.StringIO(letters.read("index.csv").decode("utf-8-sig"))))
        assert [line["Person's id"] for line in index] == [line[0] for line in lines]
        assert b"identifier MRN0020" in letters.read(index[0]["File"])
    chief.open("MRN0150")
    chief.stands("Nothing held")


def site_that_is_off(chief, desk):
    chief.go("Sites")
    chief.sees("Offline")
    chief.open("MRN0150")
    chief.go("Correct the case")
    chief.sees("The person's right id", "correct")
    chief.page.get_by_label("Site", exact=True).select_option("south")
    chief.go("Preview")
    chief.sees("No answer can be had from south", "silent")
    assert "0 records" not in chief.page.content()
    chief.go("Correct the case")
    chief.stands("Waiting for south")
    chief.sees("Ask south to reconnect", "waiting")
    chief.page.get_by_text("For your engineer").last.click()
    advised = shlex.split(chief.page.locator(".command").last.inner_text())
    subprocess.run([*COMMAND, *advised[1:], "--dry-run"], check=True, stdout=subprocess.DEVNULL)
    chief.go("Model")
    chief.confirm("Delete earlier versions now", "from before 12 cases")
    chief.go("Overview")
    chief.sees("13 To do")
    chief.sees("so that it deletes its earlier versions", "overview")
    chief.go("Sites")
    chief.sees("12 cases wait for it to delete", "sites")
    chief.go("Write south off")
    chief.sees("It holds up 13 cases", "write-off")

    desk.sees("Your site holds up 12 cases", "overview")
    desk.sees("1 To do")
    desk.go("DSR-2026-090")
    desk.go("Extend the deadline")
    desk.type("Reason", "Our systems are down for the weekend.")
    desk.sees("New deadline", "extension")
    desk.go("Extend the deadline")
    desk.sees("Extended: Our systems are down")
    desk.go("Letters")
    desk.go("Change the sender")
    desk.type("Contact", "privacy@south.example")
    desk.sees("Your organisation", "sender")
    desk.go("Save")
    with zipfile.ZipFile(desk.save("Save 1 letter")) as letters:
        text = letters.read(letters.namelist()[1]).decode()
        assert "down for the weekend" in text and "privacy@south.example" in text
    desk.go("Mark 1 as sent")
    desk.sees("1 letter marked as sent")


def auditors_work(auditor):
    for card in ("To do", "Overdue", "Due within 7 days", "Letters to send"):
        auditor.go("Overview")
        link = auditor.page.locator(".cards a", has_text=card)
        count = int(link.locator("b").inner_text())
        with auditor.page.expect_navigation():
            link.click()
        assert auditor.page.locator("tbody tr").count() == count > 0, card
    auditor.go("Cases")
    auditor.sees("16 cases", "register")
    assert len(auditor.save("Register as CSV").read_text().splitlines()) == 17
    auditor.go("DSR-2026-031")
    assert "removed from the current model" in auditor.save("Save the letter").read_text()
    assert not re.search("/confirm|/new|/import|/correct|/extend", auditor.page.content())


def letters_at_the_end(chief, state):
    chief.go("Overview")
    chief.sees("No case is overdue or blocked")
    chief.go("Send 14 letters")
    chief.sees("These people are owed a letter", "letters")
    with zipfile.ZipFile(chief.save("Save 14 letters")) as letters:
        assert all(name.startswith("erased_") for name in letters.namelist()[1:])
    chief.twice("Mark 14 as sent")
    chief.go("Overview")
    chief.sees("0 Letters to send")


@pytest.mark.timeout(600)
def test_link_signs_in_over_tls_and_a_webhooks_fault_shows(tmp_path, capfd):
    state, data = tmp_path / "state", site_files(tmp_path)["north"]
    with Receiver() as receiver, chromium() as browser:
        receiver.status = 503
        settings = QUICK | {"data": data, "web_listen": "127.0.0.1:0", "webhook_url": receiver.url}
        pem = b"".join(tls.new_certificate(*tls.new_authority(), ["127.0.0.1"]))
        settings["web_certificate"] = write(tmp_path / "web.pem", pem)
        with serving(state, 2, **settings) as (process, operator):
            request = operator.forget("subject:MRN0005", wait=True)
            link = re.search(r"Console: (\S+)", capfd.readouterr().err)[1]
            first, second = (
                Officer(browser, tmp_path, name, ignore_https_errors=True)
                for name in ("first", "second")
            )
            first.page.goto(link)
            first.sees("The server has a fault", "fault")
            assert link.startswith("https") and first.page.context.cookies()[0]["secure"]
            second.page.goto(link)
            second.sees("That link has been used")
            server_app(process, state).kill()
            receiver.status, secret = 204, State(state).webhook_secret(receiver.url)
            until(
                lambda: request["id"] in {m["data"].get("case") for m in receiver.messages(secret)}
            )
    assert receiver.messages(secret)[0]["type"] == "model.changed"
