"""The report, in a real browser."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

import fedforget
from server_app.service.tokens import Caller
from tests import samples
from tests.rig import OPERATOR
from unlearning.errors import InputError

CLASS = "<img src=x onerror=alert(1)> $\\frac & 猫"
CLIENT = "</svg><script>alert(2)</script>"
_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture
def page():
    program = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    if not program and not os.environ.get("CI"):
        pytest.skip("Install Chromium to test the report.")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=program,
            args=[*_QUIET, "--host-resolver-rules=MAP * ~NOTFOUND"],
            chromium_sandbox=os.geteuid() != 0,
        )
        yield browser.new_page(viewport={"width": 1280, "height": 720})
        browser.close()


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
    rig.forget("subject:nobody")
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
        "Erased from the model",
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


def test_only_those_who_see_all_requests_get_the_report(federate):
    rig = federate()
    assert "Nothing has been asked" in rig.api.report(OPERATOR)["html"]
    with pytest.raises(InputError, match="may not"):
        rig.api.report(Caller("site", "client", "1"))
