"""A request says which rows it may have missed, and takes them when it is asked to."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedforget import verify
from tests.support import samples
from tests.support.files import as_csv, picture, visits, write
from tests.support.rig import OPERATOR
from unlearning.spelling import folds

TABLE = {"classes": "a,b", "model": "auto", "method": "retrain", "rounds": 1, "audits": "none"}
MISSES = ("samples", "near_matches", "same_content", "without_subject")


def counts(document):
    return [document[name] for name in MISSES]


@pytest.fixture
def simulate(federate, tmp_path_factory):
    def make(rows, **settings):
        path = write(tmp_path_factory.mktemp("table") / "visits.csv", as_csv(rows))
        return federate(nodes=2, data=str(path), partition="iid", **TABLE | settings)

    return make


@pytest.mark.parametrize(
    "spellings",
    [
        ("1042", "1042.0", "01042", "1,042", "1.042", "1.042e3", "'1042", "\uff11042", "1 042"),
        ("ab-7", "AB-7", "ab-7\u200b", "\ufeffab-7", "ab–7", "ab-007", "ab -7"),
    ],
)
def test_spellings_of_an_id_are_alike(spellings):
    assert all(spellings[0] in folds(one) for one in spellings)


@given(st.integers(0, 10**30), st.integers(0, 10**30))
def test_numbers_are_alike_only_if_they_are_equal(one, other):
    assert (folds(f"{one:05}") == folds(f"{other}.0")) == (one == other)
    assert folds(f"{one:05}") == folds(f"{one}.0")


def test_near_matches_are_counted_signed_and_taken_on_request(simulate):
    rows = visits(subject=lambda n: "" if n == 9 else f"{'Jane' if n < 30 else 'JANE'}-{n % 10}")
    rig = simulate(rows, compare=True)
    before = rig.digest
    assert counts(rig.preview("subject:Jane-2")) == [3, 3, 0, 1]
    request = rig.forget("subject:Jane-2")
    assert counts(request) == [3, 3, 0, 1]
    assert "--near" in request["note"]
    assert request["audit"]["verdict"] == "exact"
    assert "does not cover the near matches (3) and rows without" in request["audit"]["reason"]
    signed = verify(rig.api.receipt(OPERATOR, request["id"]), rig.state.public_key)["events"][0]
    assert counts(signed) == [3, 3, 0, 1]

    assert counts(rig.preview("subject:Jane-2", near=True)) == [2, 0, 0, 1]
    wider = rig.forget("subject:Jane-2", near=True)
    assert counts(wider) == [2, 0, 0, 1]
    assert rig.digest == simulate([r for r in rows if not r["subject"].endswith("-2")]).digest
    rig.undo(wider)
    rig.undo(request)
    assert rig.digest == before
    assert b"jane" not in samples.bytes_under(rig.directory).lower()


def test_near_match_stays_out_after_the_purge_and_so_do_its_later_rows(deploy, tmp_path):
    north = visits(subject=lambda n: 1040 + n % 10)
    south = visits(range(60, 120), lambda n: f"{1040 + n % 10}.0")

    def sites(name, *tables):
        pairs = zip(("north", "south"), tables, strict=True)
        return {site: write(tmp_path / name / f"{site}.csv", as_csv(rows)) for site, rows in pairs}

    settings = TABLE | {"method": "analytic", "shared_ids": True}
    rig = deploy(sites("all", north, south), **settings)
    assert counts(rig.preview("subject:1042")) == [5, 6, 0, 0]
    assert counts(rig.preview("subject:1042", "north")) == [5, 0, 0, 0]
    assert counts(rig.forget("subject:1042", near=True)) == [10, 0, 0, 0]
    rig.purge()
    sites("all", north, [*south, *visits([122], lambda n: "1042.0")])
    rig.train()
    others = ([r for r in rows if float(r["subject"]) != 1042] for rows in (north, south))
    assert rig.digest == deploy(sites("fresh", *others), **settings).digest


def test_id_that_has_only_near_matches_fails_and_says_so(simulate):
    rig = simulate(visits(subject=lambda n: f"{n % 10:03}"))
    request = rig.forget("subject:7")
    assert request["status"] == "failed"
    assert "--near" in request["error"]
    assert counts(rig.forget("subject:7", near=True)) == [5, 0, 0, 0]


def test_copy_of_a_forgotten_image_is_counted_and_taken(federate, tmp_path):
    def federation(name, numbers):
        for place, number in enumerate(numbers):
            if number is not None:
                picture(tmp_path / name / f"train/{'ab'[number % 2]}/{place}.png", number)
        picture(tmp_path / name / "test/a/0.png", 100)
        return federate(data=str(tmp_path / name), partition="iid", **TABLE | {"model": "mlp"})

    rig = federation("all", [*range(20), 0, 0, 0])
    target = samples.id_list(tmp_path / "ids.txt", ["train/a/0.png"])
    assert counts(rig.forget(target)) == [1, 3, 3, 0]
    rig.purge()
    assert counts(rig.forget(target, near=True)) == [3, 0, 0, 0]
    assert rig.digest == federation("fresh", [None, *range(1, 20)]).digest


@pytest.mark.parametrize("method", ["retrain", "fedwiper"])
def test_row_goes_when_any_of_its_subjects_asks(method, simulate):
    rows = visits(subject=lambda n: f"P{n % 10}" + "; guest" * (n < 3))
    settings = {"method": method, "fedwiper__shard_by": "subject"}
    rig = simulate(rows, **settings)
    assert counts(rig.forget("subject:guest")) == [3, 0, 0, 0]
    assert counts(rig.forget("subject:P1")) == [4, 0, 0, 0]
    assert rig.digest == simulate([r for r in rows[3:] if r["subject"] != "P1"], **settings).digest


@pytest.mark.parametrize(("shared", "near"), [("1042;77", False), ("[1042.0, 77]", True)])
def test_shared_row_stays_out_when_the_site_takes_the_person_off_it(shared, near, deploy, tmp_path):
    def north(first):
        rows = visits(subject=lambda n: first if n < 4 else n % 10)
        return write(tmp_path / "north.csv", as_csv(rows))

    south = write(tmp_path / "south.csv", as_csv(visits()))  # whose rows have the same ids
    rig = deploy({"north": north(shared), "south": south}, shared_ids=True, **TABLE)
    assert rig.forget("subject:1042", near=near)["samples"] == 4
    rig.purge()
    north("77")
    assert rig.train()["admitted"] == {}


@pytest.mark.parametrize("near", [False, True])
def test_person_who_returns_in_another_spelling_is_pointed_out_or_kept_out(near, deploy, tmp_path):
    path = write(tmp_path / "north.csv", as_csv(rows := visits(subject=lambda n: f"{n % 10:03}")))
    rig = deploy({"north": path}, **TABLE)
    rig.forget("subject:007", "north", near=near)
    write(path, as_csv([*rows, *visits([67], lambda n: 7)]))
    job = rig.train()
    assert job["admitted"] == ({} if near else {"north": 1})
    assert ("spelt almost like forgotten" in job["left_out"].get("north", "")) != near


def test_pseudonym_from_the_status_takes_the_near_matches_too(simulate):
    rig = simulate(visits(subject=lambda n: f"{'P' if n < 30 else 'p'}{n % 10}"))
    assert rig.forget(rig.forget("subject:P2")["target"], near=True)["samples"] == 2


def test_shared_row_that_an_inexact_request_took_is_not_called_exact(simulate):
    rig = simulate(visits(subject=lambda n: "P1;guest" if n < 3 else "P2"), method="finetune")
    assert rig.forget("subject:P1")["guarantee"] == "approximate"
    assert rig.forget("subject:guest")["guarantee"] == "approximate"


def test_class_with_another_spelling_is_counted_and_taken(simulate):
    labels = ["a", "b", "cat", "Cat", "the\u0301"]
    rig = simulate(visits(label=lambda n: labels[n % 5]), classes="")
    assert counts(rig.preview("class:cat")) == [10, 12, 0, 0]
    assert counts(rig.forget("class:cat", near=True)) == [20, 0, 0, 0]
    assert rig.forget("class:th\u00e9")["samples"] == 10


def test_sites_share_a_class_that_they_spell_differently(deploy, tmp_path):
    tables = {"north": visits(label=lambda n: n % 3), "south": visits(label=lambda n: n % 3 / 1)}
    files = {site: write(tmp_path / f"{site}.csv", as_csv(rows)) for site, rows in tables.items()}
    rig = deploy(files, **TABLE | {"classes": ""})
    assert rig.status()["classes"] == ["0", "1", "2"]
    assert rig.forget("class:1.0")["samples"] == 34


def test_report_and_summary_do_not_hide_near_matches(simulate):
    rig = simulate(visits(subject=lambda n: f"{'P' if n < 30 else 'p'}{n % 10}"))
    rig.forget("subject:P2")
    assert "Rows that stay as near matches: 3" in rig.api.report(OPERATOR)["html"]
    (request,) = json.loads((rig.directory / "summary.json").read_text())["requests"]
    assert request["near_matches"] == 3
