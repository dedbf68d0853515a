"""Whatever the recipe took from the data follows the retained rows."""

import json

import numpy as np
import pytest

import fedforget
from tests.server_app.test_requests import retry_now
from tests.support import samples
from tests.support.files import write
from tests.support.rig import OPERATOR
from tests.support.serving import listening, signed_in
from tests.support.wards import SETTINGS, measured, state_of

METHODS = {
    "analytic": {},
    "retrain": {"method": "retrain", "rounds": 2},
    "fedwiper": {"method": "fedwiper", "rounds": 2, "fedwiper__shards": 2},
}


@pytest.fixture
def rows(wards):
    """North's. P1 alone has a rare class, which is not the last of the list."""
    own = measured("north", range(60))
    wards.save("north", [r | {"label": "a-rare"} if r["subject"] == "P1" else r for r in own])
    return wards.rows["north"]


def others(rows, *people):
    return [row for row in rows if row["subject"] not in people]


def holds(directory, name):
    content = samples.bytes_under(directory)
    return any(name.encode(coding) in content for coding in ("utf-8", "utf-32-le"))


@pytest.mark.parametrize("method", METHODS)
def test_class_leaves_with_its_only_person(method, rows, wards, tmp_path):
    rig = wards.federate(**METHODS[method])
    request = rig.forget("subject:P1", "north")
    fedforget.connect(rig.directory).export(tmp_path / "copy")
    assert holds(state_of(rig, "south"), "a-rare")
    rig.purge()
    assert rig.status(request["id"])["erased"] and rig.status()["classes"] == ["a", "b"]
    assert rig.digest == wards.fresh_digest(METHODS[method], north=others(rows, "P1"))
    assert not any(b"a-rare" in content for content in rig.api.export(OPERATOR).values())
    (rig.directory / "report.html").unlink(missing_ok=True)
    for directory in (rig.directory, state_of(rig, "north"), state_of(rig, "south")):
        assert not holds(directory, "a-rare")
    assert fedforget.connect(rig.directory).check_export(tmp_path / "copy")["outdated"]

    assert rig.open().forget("subject:P2", "north")["samples"] == 3
    assert rig.digest == wards.fresh_digest(METHODS[method], north=others(rows, "P1", "P2"))
    assert rig.status()["client_problems"] == {}


@pytest.mark.parametrize("method", ["analytic", "fedwiper"])
def test_later_request_can_still_be_undone(method, rows, wards, monkeypatch):
    rig = wards.federate(**METHODS[method], undo_hours=24)
    first = rig.forget("subject:P1", "north")
    retry_now(rig, monkeypatch, later=20 * 3600)
    second = rig.forget("subject:P2", "north")
    retry_now(rig, monkeypatch, later=5 * 3600)
    assert rig.status(first["id"])["erased"] and not rig.status(second["id"])["purged_at"]
    assert rig.digest == wards.fresh_digest(METHODS[method], north=others(rows, "P1", "P2"))
    assert rig.undo(second)["status"] == "done"
    assert rig.digest == wards.fresh_digest(METHODS[method], north=others(rows, "P1"))


def test_class_stays_while_an_absent_site_may_have_it(rows, wards):
    rig = wards.federate()
    request = rig.forget("subject:P1", "north")
    rig.grid.offline = {"south"}
    rig.purge()
    assert "a-rare" in rig.status()["classes"] and not rig.status(request["id"])["erased"]
    assert rig.forget("subject:P3", "north")["status"] == "done"  # it leaves the summary as it is
    rig.grid.offline = set()
    rig.drain()
    assert rig.status()["classes"] == ["a", "b"] and rig.status(request["id"])["erased"]


def test_advice_ends_the_wait_for_a_site_that_has_left(rows, wards, monkeypatch):
    rig = wards.federate()
    request = rig.forget("subject:P1", "north")["id"]
    rig.grid.offline = {"south"}
    rig.purge()
    rig.forget("client:south")
    retry_now(rig, monkeypatch)
    (job,) = (job for job in rig.status()["jobs"] if job["kind"] == "follow")
    assert job["error"].endswith(": fedforget purge")
    rig.purge()
    assert rig.status()["classes"] == ["a", "b"] and rig.status(request)["erased"]


def test_letter_and_console_say_that_a_class_may_remain(rows, wards):
    rig = wards.federate(listen="127.0.0.1:0", web_listen="127.0.0.1:0")
    request = rig.forget("subject:P1", "north")["id"]
    (wards.files["south"] / "rows.csv").unlink()
    rig.purge()
    assert (rig.status(request)["erased"], rig.status(request)["purge_pending"]) == (False, [])
    with listening(rig, working=False, web=True):
        browser, _ = signed_in(rig)
        assert "from the purged rows alone" in browser.get(f"/requests/{request}").text
        letter = browser.get(f"/requests/{request}/letter").text
    assert "may still name a category" in letter and "have yet to be deleted" not in letter


@pytest.mark.parametrize("keeper", ["another site", "a deleted row", "the setting"])
def test_class_stays_if_anything_else_is_behind_it(keeper, rows, wards):
    south = measured("south", range(60))
    wards.save("south", [south[0] | {"label": "a-rare"}, *south[1:]])
    if keeper == "the setting":
        wards.save("south", south)
    rig = wards.federate(classes="a,a-rare,b" * (keeper == "the setting"))
    if keeper == "a deleted row":
        wards.save("south", south[1:])
    request = rig.forget("subject:P1", "north")
    rig.purge()
    assert rig.status(request["id"])["erased"] and rig.digest == request["model_after"]


def test_rows_of_a_forgotten_class_are_no_fault_once_it_has_left_the_list(rows, wards):
    rig = wards.federate()
    rig.forget("class:a-rare")
    rig.purge()
    assert rig.digest == wards.fresh_digest({"exclude": "class:a-rare"})
    assert rig.digest == wards.fresh_digest(north=others(rows, "P1"))
    job = rig.train()
    assert (job["kept_out"], job["left_out"]) == ({"north": 3}, {})
    rig.forget("class:b")
    rig.purge()
    assert rig.status()["classes"] == ["a", "(none)"]


@pytest.mark.parametrize("method", ["analytic", "retrain"])
def test_column_leaves_with_the_only_person_who_had_it(method, deploy, tmp_path):
    def federation(name, rows):
        data = write(tmp_path / f"{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        return deploy({"north": data}, **SETTINGS | METHODS[method])

    rows = [r | {"cag": 44} if r["subject"] == "P1" else r for r in measured("north", range(60))]
    rig = federation("all", rows)
    request = rig.forget("subject:P1", "north")
    rig.purge()
    assert rig.status(request["id"])["erased"] and rig.status()["reading"]["features"] == ["pulse"]
    assert rig.digest == federation("fresh", others(rows, "P1")).digest
    assert rig.forget("subject:P2", "north")["samples"] == 3
    assert rig.digest == federation("fresher", others(rows, "P1", "P2")).digest


@pytest.mark.parametrize("method", ["analytic", "retrain"])
@pytest.mark.parametrize("shape", [(8, 8, 3), (20, 20)], ids=["colours", "size"])
def test_images_colours_and_size_leave_with_their_site(shape, method, deploy, tmp_path):
    def arrays(site, own):
        images = np.random.default_rng(len(site)).integers(256, size=(40, *own), dtype=np.uint8)
        np.savez(tmp_path / f"{site}.npz", train_images=images, train_labels=np.arange(40) % 2)
        return {site: tmp_path / f"{site}.npz"}

    settings, staying = SETTINGS | METHODS[method] | {"image_size": "auto"}, arrays("north", (8, 8))
    rig = deploy(staying | arrays("west", shape), **settings)
    request = rig.forget("client:west")
    rig.purge()
    assert rig.status(request["id"])["erased"]
    assert request["model_after"] != rig.digest == deploy(staying, **settings).digest


def test_purge_that_narrows_the_recipe_still_waits_for_the_site_that_left(wards):
    own = measured("west", range(20))
    wards.save("west", [row | {"label": "a-rare"} for row in own[1:]] + own[:1])
    rig = wards.federate()
    rig.grid.offline = {"west"}
    request = rig.forget("client:west")
    rig.purge()
    assert rig.status()["classes"] == ["a", "b"]
    assert rig.status(request["id"])["purge_pending"] == ["west"]


def test_class_leaves_the_scores_of_earlier_requests_too(rows, wards):
    rig = wards.federate(method="fused", rounds=1)
    rig.forget("subject:P2", "north")
    assert holds(rig.directory, '"a-rare": {')
    rig.forget("subject:P1", "north", method="retrain")
    rig.purge()
    assert not holds(rig.directory, "a-rare")
