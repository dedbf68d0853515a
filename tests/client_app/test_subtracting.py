"""A site subtracts its stored features, and reads nothing else."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from client_app.analytic import stored_sums, subtracting
from client_app.data import local_data
from client_app.data.row_cache import cached
from client_app.state import manifest
from tests.support import samples
from tests.support.ordinary_life import delete, own_rows, state_of
from unlearning.protocol.targets import Target
from unlearning.rows.table import ROW, named_by, spelled_like
from unlearning.rows.target_set import TargetCounts, TargetSet

SETTINGS = {"method": "analytic", "model": "auto", "analytic__width": 64, "shared_ids": True}


def never_had(deploy, sites, *people):
    delete(sites, "north", *people)
    return deploy(**SETTINGS).digest


def test_request_reads_neither_the_manifest_nor_the_data(deploy, sites, monkeypatch):
    rig, reads = deploy(**SETTINGS), []
    rig.forget("subject:person-0")
    rig.purge()
    for module in (manifest, local_data):
        original = module.read_arrays
        spy = lambda *given, read=original: reads.append(given) or read(*given)  # noqa: E731
        monkeypatch.setattr(module, "read_arrays", spy)
    seen = []

    def note(client, order, reply):
        seen.extend([len(reads)] * (order.step == "locate"))
        reads.clear()

    rig.grid.tamper = note
    for number in range(1, 6):  # far enough for the total to be written again
        assert rig.forget(f"subject:person-{number}")["samples"] > 0
    assert seen == [0] * 15
    assert rig.digest == never_had(deploy, sites, *range(6))


def test_answers_equal_those_from_all_rows(deploy, sites, tmp_path, monkeypatch):
    rows = own_rows("north")
    rows[0]["subject"], rows[30]["subject"], rows[50]["subject"] = (
        "PERSON-1",
        "",
        "person-3;person-9",
    )
    rows[30]["image"] = rows[100]["image"] = rows[13]["image"]  # the latter is another person's
    samples.write(sites["north"], rows)
    targets = [f"subject:person-{n}" for n in (1, 3, 9, 1, 40, 99)]
    targets.insert(3, samples.id_list(tmp_path / "ids", samples.scans(25, 35)))

    def story():
        rig, found = deploy(**SETTINGS), []
        for number, target in enumerate(targets):
            request = rig.forget(target)
            names = ("samples", "near_matches", "same_content", "without_subject", "note", "status")
            found.append([*map(request.get, names), rig.digest, rig.server.model.current().rows])
            if number == 2:
                rig.purge()
        return found

    quick = story()
    monkeypatch.setattr(subtracting, "answer", lambda *_: None)
    assert quick == story()
    assert quick[0][1:4] == [2, 1, 1]


def test_forgetting_needs_no_retained_row(deploy, sites):
    rig = deploy(**SETTINGS)
    expected = never_had(deploy, sites, 1, 2)
    sites["north"].unlink()
    rig.forget("subject:person-1")
    rig.purge()
    assert rig.preview("subject:person-2", "north")["error"] is None
    assert rig.forget("subject:person-2")["model_after"] == expected


def test_purge_deletes_the_stored_features(deploy, sites):
    rig = deploy(**SETTINGS)
    (path,) = state_of(rig, "north").glob("models/default/cache/stored-*-train.npy")
    before = np.load(path)
    delete(sites, "north", 1, 2)
    request = rig.forget("subject:person-1")
    rig.purge()
    gone = before[~np.isin(before["key"], np.load(path)["key"])]
    assert len(gone) == request["samples"]
    left = samples.bytes_under(state_of(rig, "north"))
    assert not any(row[name].tobytes() in left for row in gone for name in ("key", "value"))
    rig.train()  # the other deleted rows stay in the model, and so do their features
    rig.purge()
    assert len(np.load(path)) == len(before) - request["samples"]
    deleted = rig.forget("deleted:all", "north")
    rig.purge()
    assert len(np.load(path)) == len(before) - request["samples"] - deleted["samples"]


def test_features_that_were_computed_again_are_never_subtracted(deploy, sites):
    """On other hardware they could differ, and the difference would be a trace of the row."""
    rig = deploy(**SETTINGS)
    (path,) = state_of(rig, "north").glob("models/default/cache/stored-*-train.npy")
    table, rows = (
        np.load(path),
        np.load(state_of(rig, "north") / "models/default/manifest.npz")["rows"],
    )
    target = rig.server.federation.pseudonymised(Target("subject", ("person-1",)))
    own = np.isin(table["key"], rows["key"][named_by(rows, [target], "north", ())])
    table["value"][own] += 1
    path.unlink()
    cached(path, table["key"], lambda _: [(table["key"], table["value"])])
    assert rig.forget("subject:person-1")["model_after"] == never_had(deploy, sites, 1)


@pytest.mark.parametrize("name", ["tokens.npy", "rows.npy", "total.npz"])
def test_damaged_index_misses_no_row(name, deploy, sites):
    rig = deploy(**SETTINGS)
    content = bytearray(
        (path := state_of(rig, "north") / "models/default/sums" / name).read_bytes()
    )
    for place in random.Random(0).sample(range(400, len(content)), len(content) // 20):
        content[place] = 0
    path.write_bytes(content)
    assert rig.forget("subject:person-1")["model_after"] == never_had(deploy, sites, 1)


def test_site_of_many_files_reads_them_for_an_id_that_nobody_knows(deploy, sites, monkeypatch):
    monkeypatch.setattr(stored_sums, "_FEW_FILES", 0)
    rig = deploy(**SETTINGS)
    samples.write(sites["north"], own_rows("north") + samples.rows(600, 612))
    request = rig.forget("subject:person-50")
    assert (request["status"], request["samples"]) == ("done", 0)
    assert rig.train()["admitted"] == {}


tokens = st.sampled_from([f"{n:032x}" for n in range(1, 7)])
ids = st.lists(tokens.map("pseudonym-{}".format), min_size=1, max_size=2).map(tuple)
places = st.sampled_from([None, "here", "there"])
targets = st.one_of(
    st.builds(Target, st.sampled_from(["subject", "samples"]), ids, places, st.booleans()),
    st.builds(Target, st.just("subject"), ids, spellings=ids, sample_ids=st.tuples(tokens)),
    st.builds(Target, st.just("class"), st.tuples(st.sampled_from("ab")), places),
    st.builds(Target, st.just("client"), st.tuples(st.sampled_from(["here", "there"]))),
    st.builds(
        Target, st.just("rows"), st.tuples(st.builds("{}@{}".format, tokens, st.integers(1, 3)))
    ),
)


@given(*[st.lists(targets, max_size=3)] * 3)
def test_set_of_targets_names_what_they_name(staying, lifted, more):
    rows, chance = np.zeros(60, ROW), np.random.default_rng(0)
    for name in ("key", "samples", "subject", "near"):
        rows[name] = [f"{n:032x}" for n in chance.integers(1, 20, 60)]
    rows["label"], rows["first_round"] = chance.integers(3, size=60), chance.integers(4, size=60)
    counts = TargetCounts("here")
    for target in (*staying, *lifted):
        counts.add(target)
    found, wanted = TargetSet(counts, "abc", more, lifted), [*staying, *more]
    assert (found.named(rows) == named_by(rows, wanted, "here", "abc")).all()
    by_id = [target for target in wanted if target.has_ids and target.reaches("here")]
    assert (found.spelled_like(rows) == spelled_like(rows, by_id)).all()
    assert found.has_ids == bool(by_id)
