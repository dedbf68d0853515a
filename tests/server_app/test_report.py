"""The report, in a real browser."""

import pytest

import fedforget
from server_app.service.tokens import Caller
from tests.support import samples
from tests.support.browser import chromium
from tests.support.rig import OPERATOR

CLASS = "<img src=x onerror=alert(1)> $\\frac & 猫"
CLIENT = "</svg><script>alert(2)</script>"


@pytest.fixture
def page():
    with chromium() as browser:
        yield browser.new_page(viewport={"width": 1280, "height": 720})


def test_first_screen_tells_the_story_and_names_stay_text(page, federate, tmp_path):
    rows = [
        row
        | {
            "label": CLASS if row["label"] == "one" else row["label"],
            "site": (CLIENT, "b", "c")[n % 3],
        }
        for n, row in enumerate(samples.rows())
    ]
    data = str(samples.write(tmp_path / "named.parquet", rows))
    rig = federate(
        data=data, classes="", partition="column:site", compare=True, rounds=5, min_count=2
    )
    rig.forget(f"client:{CLIENT}", method="retrain")
    request = rig.forget(f"class:{CLASS}")
    rig.forget("subject:PERSON-2")  # a near match
    rig.submit("class:two")
    rig.close()
    path = fedforget.connect(rig.directory).report()["report"]

    events = []
    for kind in ("dialog", "console", "pageerror"):
        page.on(kind, events.append)
    page.on(
        "request", lambda asked: asked.url.startswith(("file:", "data:")) or events.append(asked)
    )
    page.goto(f"file://{path}")
    counts = {
        name: page.inner_text(f"#count-{name} b") for name in ("exact", "weaker", "failed", "open")
    }
    assert counts == dict.fromkeys(counts, "1")
    listed = page.locator("#requests")
    box = listed.bounding_box()
    assert box["y"] + box["height"] < 720
    for words in (
        CLASS,
        CLIENT,
        "Suppressed, not erased",
        "Removed exactly",
        "matches no data",
    ):
        assert words in listed.inner_text()
    section = page.inner_text(f"#r{request['id']}")
    for words in (
        "by round",
        "by loss (ROC)",
        "by RMIA (ROC)",
        "by class",
        "by client",
        "GFLOP",
        request["audit"]["reason"],
    ):
        assert words in section
    assert f"{request['metrics']['retrain']['ra']:.1f}" in section
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 100)")
    assert (events, page.locator("script, svg, img[onerror]").count()) == ([], 0)
    page.set_viewport_size({"width": 400, "height": 720})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_site_gets_the_report_of_its_own_requests(clinic):
    assert "Nothing has been asked" in clinic.api.report(OPERATOR)["html"]
    own, other = (clinic.forget("subject:P1", site)["id"] for site in ("north", "south"))
    html = clinic.api.report(Caller("site", "client", "north"))["html"]
    assert own in html and other not in html
    assert 'id="count-exact">\n<b>1</b>' in html
    clinic.purge()
    html = clinic.api.report(OPERATOR)["html"]
    assert 'id="count-erased">\n<b>2</b>' in html and html.count("Deleted on") == 2
