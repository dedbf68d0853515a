"""Sites whose files differ are named, and can mend that by their own settings."""

import numpy as np
import pytest

from tests.support.cohorts import NARROW, patient
from tests.support.files import as_csv, write
from tests.support.rig import deployed
from unlearning.data.tables.agreement import sketches_of
from unlearning.errors import InputError

MENDS = {
    "rename-columns": "Natrium:sodium",
    "recode": "label:1=ill, label:0=fine, ward:1=A, ward:2=B, ward:3=C",
    "scale-columns": "sodium:0.5",
    "gaps": "-999",
}


def in_its_own_way(row, *ways):
    own = {
        "label": int(row["label"] == "ill"),
        "ward": "ABC".index(row["ward"]) + 1,
        "sodium": 2 * row["sodium"],
        "shoe": row["shoe"] or -999,
    }
    row = row | {name: own[name] for name in ways if name in own}
    return {("Natrium" if n == "sodium" and "name" in ways else n): c for n, c in row.items()}


@pytest.fixture
def start(federate, tmp_path_factory):
    def started(*ways, mends=None, **settings):
        directory, files = tmp_path_factory.mktemp("sites"), {}
        for first, site in enumerate(("north", "south", "west")):
            rows = [patient(n) | ({} if n % 7 else {"shoe": ""}) for n in range(first, 300, 3)]
            rows = [in_its_own_way(row, *ways) for row in rows] if site == "south" else rows
            files[site] = write(directory / f"{site}.csv", as_csv(rows))
        nodes = deployed(directory, files)
        nodes[1] |= mends or {}
        return federate(**NARROW | settings, nodes=nodes, serve=False, forget="none")

    return started


@pytest.mark.parametrize(
    ("way", "words"), [("label", "nothing in common"), ("name", "rename-columns=natrium:sodium")]
)
def test_other_labels_or_columns_stop_the_start(way, words, start):
    with pytest.raises(InputError, match=f"south.*{words}"):
        start(way)


def test_stated_classes_let_sites_with_other_classes_begin(start):
    assert start("label", classes="fine,ill,0,1").digest


def test_other_kinds_and_units_are_named(start):
    assert "Warning" not in start().state.events.read_text()
    events = start("ward", "sodium").state.events.read_text()
    assert "ward of site south has numbers, and not words" in events
    assert "sodium of site south has numbers about 2 times larger" in events
    assert "of site north" not in events and "of site west" not in events


def test_mended_site_gives_the_clean_model(start):
    mended = start("name", "label", "ward", "sodium", "shoe", mends=MENDS)
    assert mended.digest == start().digest
    assert "Warning" not in mended.state.events.read_text()


@pytest.mark.parametrize(
    ("one", "other", "words"),
    [
        ([0, 2], [0, 0, 0, 1], None),
        ([1, 2, 3], [3, 4, 4], None),
        ([0, 1], [1] * 30 + [0], None),
        ([0, 1], [1, 2], "codes from 0, and not from 1"),
        ([0, 1], [130, 140], "times smaller"),
    ],
)
def test_codes_may_have_other_shares_but_not_another_start(one, other, words):
    (first,), (second,) = (sketches_of(np.float32([cells * 50]).T) for cells in (one, other))
    assert words in first.difference(second) if words else first.difference(second) is None
