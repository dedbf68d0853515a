"""Ids as an officer types them into the console."""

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
