"""An officer's work in Chromium, against a real `fedforget serve`."""

import datetime
import re
import zipfile

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

import fedforget
from fedforget.cli import access
from server_app.state import State
from tests.flower.processes import server_app, serving, until
from tests.support.browser import chromium
from tests.support.files import as_csv, visits, workbook, write
from tests.support.receiver import Receiver
from tests.support.serving import QUICK, profile_of

DESK, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
TODAY = datetime.date.today()
expect.set_options(timeout=120_000)


class Officer:
    """Works by the keyboard alone, and checks each page that it is asked to look at."""

    def __init__(self, browser, pictures, name):
        self.page, self.pictures, self.name = browser.new_page(viewport=DESK), pictures, name
        self.urls, self.faults = [], []
        self.page.on("request", lambda request: self.urls.append(request.url))
        self.page.on("pageerror", lambda error: self.faults.append(error))
        self.page.on(
            "console", lambda m: self.faults.append(m.text) if "Policy" in m.text else None
        )

    def reach(self, locator):
        for _ in range(80):
            if locator.first.evaluate("element => element === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        pytest.fail(f"The keyboard does not reach {locator}.")

    def press(self, name):
        page = self.page
        self.reach(page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name)))
        page.keyboard.press("Enter")

    def go(self, name):
        with self.page.expect_navigation(timeout=120_000):
            self.press(name)

    def save(self, name):
        with self.page.expect_download() as download:
            self.press(name)
        download.value.save_as(path := self.pictures / download.value.suggested_filename)
        return path

    def type(self, label, text):
        self.reach(self.page.get_by_label(label))
        self.page.keyboard.type(text)

    def choose(self, label, path):
        self.reach(self.page.get_by_label(label, exact=True))
        self.page.get_by_label(label, exact=True).set_input_files(path)

    def sees(self, text, picture=None):
        expect(self.page.locator("body")).to_contain_text(text)
        for device, size in {"phone": PHONE, "desk": DESK}.items() if picture else ():
            self.page.set_viewport_size(size)
            self.page.screenshot(
                path=self.pictures / f"{self.name}-{picture}-{device}.png", full_page=True
            )
            assert self.page.evaluate("document.documentElement.scrollWidth") <= size["width"], (
                picture
            )
        if picture:
            found = Axe().run(self.page).response["violations"]
            assert [(one["id"], one["nodes"][0]["html"]) for one in found] == [], picture

    def sign_in(self, address, profile):
        self.page.goto(address)
        self.choose("Your profile file", profile)
        self.go("Sign in")

    def ask(self, person, reference):
        self.go("New request")
        self.type("Id or name", person)
        self.type("Reference", reference)
        self.go("Preview")


@pytest.fixture
def federation(tmp_path, capfd):
    rows = visits(range(600), lambda n: f"MRN{n // 3:04}")
    rows = [row | {"site": ("north", "south")[n // 300]} for n, row in enumerate(rows)]
    rows[0]["subject"] = "mrn0002"
    settings = QUICK | {
        "data": write(tmp_path / "visits.csv", as_csv(rows)),
        "organisation": "St Mary's",
    }
    settings |= {"partition": "column:site", "web_listen": "127.0.0.1:0"}
    with Receiver() as receiver:
        receiver.status = 503
        with serving(tmp_path / "state", 2, **settings, webhook_url=receiver.url) as (
            process,
            operator,
        ):
            until(lambda: operator.status()["model"], pause=0.5)
            yield (
                process,
                operator,
                receiver,
                re.search(r"Console: (\S+)", capfd.readouterr().err)[1],
            )


@pytest.mark.timeout(900)
def test_each_role_works_from_signing_in_to_the_letter(federation, tmp_path):
    (process, operator, receiver, link), state = federation, tmp_path / "state"
    address = operator.status()["console"]
    with chromium() as browser:
        chief, desk, auditor = officers = [
            Officer(browser, tmp_path, n) for n in ("chief", "desk", "audit")
        ]
        chief.page.goto(link)
        chief.sees("No requests yet", "empty")
        desk.page.goto(link)
        desk.sees("That link has been used", "sign-in")
        operators_work(chief, state, tmp_path)
        desk.sign_in(address, profile_of(state, "desk", "client", "south"))
        sites_work(desk)
        auditor.sign_in(address, profile_of(state, "audit", "auditor"))
        auditors_work(auditor)
        access.revoke(state, "audit")
        auditor.sees("Your profile file")  # an open page notices by itself

        chief.go("Overview")
        chief.sees("cannot be delivered", "failing")
        requests = operator.status()["requests"]
        server_app(process, state).kill()
        chief.sees("The server does not answer")
        for officer in officers:
            assert officer.faults == []
            assert all(url.startswith(address) and "MRN" not in url for url in officer.urls)
    receiver.status, secret = 204, State(state).webhook_secret(receiver.url)
    ended = {request["id"] for request in requests}
    until(lambda: ended <= {message["data"].get("id") for message in receiver.messages(secret)})
    assert receiver.messages(secret)[0]["type"] == "model.changed"
    server_files = [path for path in state.iterdir() if path.is_file()]
    assert not any(b"MRN0" in path.read_bytes() for path in server_files)


def operators_work(chief, state, directory):
    chief.go("New request")
    chief.type("Id or name", "MRN0002; MRN0003")
    chief.go("Preview")
    chief.sees("several ids", "form")
    chief.go("Overview")
    chief.ask("MRN0002", "DSR-2026-001")
    chief.sees("near matches: 1", "preview")
    chief.go("Include the near matches")
    chief.sees("4 records")
    chief.go("Record the request")
    chief.sees("Exact by construction", "request")
    chief.go("Delete earlier versions now")
    chief.sees("can be undone", "confirm")
    chief.go("Delete earlier versions now")
    chief.sees("Deleting earlier versions", "model")
    with zipfile.ZipFile(chief.save("Save the model")) as packed:
        assert "model.safetensors" in packed.namelist()

    chief.go("Requests")
    chief.type("Reference, person's id", "MRN0002")
    chief.go("Search")
    chief.go("DSR-2026-001")
    expect(chief.page.locator("#standing")).to_have_text("Erased")
    letter = chief.save("Save the letter")
    assert fedforget.verify(letter, state / "receipts.pub", subject="MRN0002")["about_subject"]
    chief.go("Open the letter")
    chief.sees("have been erased from the model", "letter")
    assert fedforget.verify(chief.save("receipt"), chief.save("public key"), subject="MRN0002")
    chief.page.go_back()

    lines = [
        [f"MRN{n:04}", f"DSR-2026-{n:03}", TODAY - datetime.timedelta(n * 7 % 34), "north"]
        for n in range(20, 48)
    ]
    lines += [["MRN9999", "DSR-2026-090", TODAY, "north"], ["", "DSR-2026-091", TODAY, "north"]]
    sheet = workbook(
        directory / "people.xlsx", Sheet1=[["MRN", "Ticket", "Received", "Site"], *lines]
    )
    chief.go("Requests")
    chief.go("Upload a sheet")
    chief.choose("File", sheet)
    chief.go("Preview")
    chief.sees("has no column with the ids", "upload")
    chief.type("Column of the people's ids", "MRN")
    chief.go("Preview")
    chief.sees("It has no person's id", "sheet")
    chief.go("Record 29 requests")
    chief.go("Go to the requests")
    chief.sees("Nothing held", "register")
    assert len(zipfile.ZipFile(chief.save("Letters")).namelist()) == 30
    chief.go("Sites")
    chief.sees("Connected", "sites")


def sites_work(desk):
    desk.sees("No requests yet")
    desk.ask("MRN0002", "South-1")  # the person is at the other site
    desk.sees("No site in scope holds anything")
    desk.go("Record the request")
    desk.sees("Every site in scope has confirmed", "nothing-held")
    assert "holds nothing under this identifier" in desk.save("Save the letter").read_text()
    desk.go("Requests")
    desk.ask("MRN0150", "South-2")
    desk.go("Record the request")
    desk.sees("Exact by construction")
    desk.go("Undo the request")
    desk.go("Undo the request")
    expect(desk.page.locator("#standing")).to_have_text("Undone")
    desk.go("Requests")
    desk.go("Report")
    desk.sees("South-2")
    assert "DSR-" not in desk.page.content()


def auditors_work(auditor):
    auditor.sees("Overdue", "overview")
    auditor.go("Requests")
    assert len(auditor.save("Register as CSV").read_text().splitlines()) == 33
    auditor.go("DSR-2026-047")
    assert "removed from the current model" in auditor.save("Save the letter").read_text()
    assert not re.search("/confirm|/new|/import", auditor.page.content())
