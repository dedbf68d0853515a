"""The federation on one machine, as the docs run it."""

import json

import pytest
from playwright.sync_api import expect

import fedforget
from tests.containers.engine import Project
from tests.containers.images import ROOT
from tests.flower.processes import until
from tests.support.browser import chromium


@pytest.fixture
def local(engine):
    project = Project(engine, "fedforget-test-local", ROOT / "deploy/local/compose.yaml")
    try:
        project.up()
        yield project
    finally:
        project.remove()


def test_it_trains_forgets_a_person_and_serves_the_console(local, tmp_path):
    def ask(*arguments):
        profile = ("--profile", "/operator/profile.json", "--json")
        return json.loads(local("exec", "server", "fedforget", *arguments, *profile))

    for service in ("server", "north", "south"):
        until(local.container(service).is_healthy, pause=2)
    assert until(lambda: ask("status")["training"], pause=2)["ta"] > 90
    request = ask("forget", "subject:person-7", "--at", "north", "--wait")
    assert request["guarantee"] == "exact" and request["samples"] > 0

    for name in ("profile.json", "receipts.pub"):
        (tmp_path / name).write_text(local("exec", "server", "cat", f"/operator/{name}"))
    with chromium() as browser:
        page = browser.new_page(ignore_https_errors=True)
        page.goto("https://127.0.0.1:50552")
        page.get_by_label("Your profile file", exact=True).set_input_files(
            tmp_path / "profile.json"
        )
        page.get_by_role("button", name="Sign in").click()
        page.get_by_role("link", name="Cases", exact=True).click()
        page.locator(f"a[href='/requests/{request['id']}']").first.click()
        expect(page.locator("body")).to_contain_text(request["model_after"])
        page.screenshot(path=tmp_path / "request.png", full_page=True)
        with page.expect_download() as download:
            page.get_by_role("link", name="Signed receipt").click()
        checked = fedforget.verify(download.value.path(), tmp_path / "receipts.pub")
    assert checked["events"][0]["model_after"] == request["model_after"]
