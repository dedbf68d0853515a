"""Someone who works in the console."""

import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

DESK, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
# Flags, settings, backticks, and the engineers' own words.
JARGON = re.compile(
    r"`|(?<!\w)--\w|\w=\w|\w-(hours|days|column|order)\b|\b(sums|clients?(?!-)|epsilon|digest|pseudonym)\b"
)
expect.set_options(timeout=120_000)


class Officer:
    """Works by the keyboard alone, and checks each page that it is asked to look at."""

    def __init__(self, browser, pictures, name, **options):
        self.page = browser.new_page(viewport=DESK, **options)
        self.pictures, self.name = pictures, name
        self.urls, self.faults = [], []
        self.page.on("request", lambda request: self.urls.append(request.url))
        self.page.on("pageerror", lambda error: self.faults.append(error))
        self.page.on(
            "console", lambda m: self.faults.append(m.text) if "Policy" in m.text else None
        )

    def reach(self, locator):
        for _ in range(120):
            if locator.first.evaluate("element => element === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        pytest.fail(f"The keyboard does not reach {locator}.")

    def press(self, name):
        page, named = self.page, re.compile(f"^\\s*{re.escape(name)}")
        self.reach(page.get_by_role("button", name=named).or_(page.get_by_role("link", name=named)))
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
        assert not JARGON.search(shown := self.page.locator("main").inner_text()), shown
        for device, size in {"phone": PHONE, "desk": DESK}.items() if picture else ():
            self.page.set_viewport_size(size)
            self.page.screenshot(
                path=self.pictures / f"{self.name}-{picture}-{device}.png", full_page=True
            )
            assert self.page.evaluate("document.documentElement.scrollWidth") <= size["width"], (
                picture
            )
            header = self.page.locator(".top")
            assert not header.count() or header.bounding_box()["height"] < 120
        if picture:
            found = Axe().run(self.page).response["violations"]
            assert [(one["id"], one["nodes"][0]["html"]) for one in found] == [], picture

    def sign_in(self, address, profile):
        self.page.goto(address)
        self.choose("Your profile file", profile)
        self.go("Sign in")

    def ask(self, person, reference, site=None):
        self.go("Cases")
        self.go("New case")
        self.type("Id or name", person)
        if site:
            self.page.get_by_label("Site", exact=True).select_option(site)
        self.type("Reference", reference)
        self.go("Preview")

    def confirm(self, name, text, picture=None):
        self.go(name)
        self.sees(text, picture)
        self.go(name)

    def open(self, search):
        self.go("Cases")
        self.type("case number", search)
        self.go("Search")
        with self.page.expect_navigation():
            self.page.locator("tbody a").first.click()

    def stands(self, words):
        expect(self.page.locator("#standing")).to_have_text(words)

    def twice(self, name):
        """A double click whose two halves both reach the server."""
        button = self.page.get_by_role("button", name=name)
        button.evaluate(
            """async (button) => {
                const body = new URLSearchParams(new FormData(button.form, button));
                await fetch(button.form.action, { method: "POST", body });
            }"""
        )
        self.go(name)
