"""Ids as an officer types them into the console."""

import html
import re

import pytest

from server_app.service.profile import Profile
from server_app.web.forms import MAX_BYTES, MAX_FORMS, Forms
from tests.support.files import as_csv, visits, write
from tests.support.serving import QUICK, listening, signed_in
from tests.support.wards import measured


def test_several_ids_on_a_line_are_refused_and_any_id_can_be_given(deploy, tmp_path):
    names = ["Lee, Ann", "999 000 1007", "MRN0070", "MRN0071", "P4"]
    rows = visits(subject=lambda n: names[n % 5])
    files = {"north": write(tmp_path / "north.csv", as_csv(rows))}
    rig = deploy(files, **QUICK, listen="127.0.0.1:0", web_listen="127.0.0.1:0")
    with listening(rig, working=False, web=True):
        browser, form = signed_in(rig)

        def send(kind, value):
            given = {"kind": kind, "value": value, "at": "north", "step": "confirm"}
            return browser.post("/new", data=form | given)

        for kind, value in [
            ("subject", "MRN0070 MRN0071"),
            ("samples", "v1\nv2, v3"),
            ("subject", "P4\nP5"),
        ]:
            page = send(kind, value)
            assert page.status_code == 400 and "looks like several ids" in page.text
        recorded = [send("subject", value) for value in ('"Lee, Ann"\r\n', "999 000 1007")]
    rig.drain()
    assert sum(rig.status(page.url.path.rpartition("/")[2])["samples"] for page in recorded) == 20


def test_mistyped_id_can_be_allowed_again(wards):
    rig = wards.federate(listen="127.0.0.1:0", web_listen="127.0.0.1:0")
    request = rig.forget("subject:P20", "north")["id"]
    wards.save("north", measured("north", range(63)))
    assert rig.train()["kept_out"] == {"north": 3}
    with listening(rig, working=False, web=True):
        browser, form = signed_in(rig)
        assert "will be trained on" in browser.get("/confirm/withdraw", params={"of": request}).text
        browser.post("/confirm/withdraw", data=form | {"of": request})
    assert rig.train()["admitted"] == {"north": 3}


@pytest.mark.parametrize("kind", ["case", "sheet"])
def test_session_that_ends_at_a_preview_loses_nothing(kind, clinic):
    with listening(clinic, working=False, web=True):
        browser, form = signed_in(clinic)
        if kind == "case":
            page = browser.post("/new", data=form | {"value": "P1", "at": "north"})
        else:
            page = browser.post(
                "/import", data=form, files={"file": ("a.csv", "subject,site\nP1,north")}
            )

        def confirm(page):
            action = re.findall('method="post" action="([^"]*)"', page.text)[-1]
            given = hidden(page) | {"step": "confirm"}
            return browser.post(action, data=given, headers={"referer": str(page.url)})

        browser.cookies.clear()
        signing_in = confirm(page)
        assert "Your profile file" in signing_in.text and clinic.cases() == []
        token = Profile.read(clinic.state.operator_profile).token
        again = browser.post("/sign-in", data=hidden(signing_in) | {"token": token})
        assert (again.url, again.text) == (page.url, page.text)
        assert confirm(page).url == confirm(again).url and len(clinic.cases()) == 1
        for elsewhere in ("//other.example", "https://other.example", "/\\other.example"):
            assert browser.post("/sign-in", data={"token": token, "to": elsewhere}).url.path == "/"


def hidden(page):
    found = re.findall('type="hidden" name="([^"]*)" value="([^"]*)"', page.text)
    return {name: html.unescape(value) for name, value in found}


def test_forms_in_memory_are_limited_and_are_their_owners_alone():
    forms = Forms()
    forms.of("first", "key").fields["value"] = "P1"
    assert forms.of("second", "key").fields == {}
    for number in range(MAX_FORMS):
        forms.of("second", str(number)).file = bytes(MAX_BYTES // 3)
    assert forms.of("first", "key").fields and not forms.of("second", str(MAX_FORMS - 9)).file
    forms.drop("first")
    assert forms.of("first", "key").fields == {}
