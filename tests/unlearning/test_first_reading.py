"""A federation of release 0.1.0 reads its data as that did, and says where that was wrong."""

import hashlib
import shutil

import pytest

from tests.stored import HERE, federation
from tests.support.files import as_csv, picture, visits, write
from unlearning.data.inspection import surprises
from unlearning.data.opening import open_source
from unlearning.data.reading import NEWEST

FIRST = NEWEST.model_copy(update={"version": 1})


def words_and_an_index(root):
    rows = [{"Unnamed: 0": n, "job": "ab"[n % 2]} | row for n, row in enumerate(visits())]
    write(root / "a.csv", as_csv(rows))


def classes_as_floats(root):
    write(root / "a.csv", as_csv(visits(label=lambda n: (0, 1, 0.0, 1.0)[n % 4])))


def open_quote(root):
    write(root / "a.csv", 'x,label,note\n1,a,\n2,b,"see\n3,a,\n4,b,\n')


def points_for_thousands(root):
    write(root / "a.csv", "pay;weight;label\n990;60,5;a\n1.010;61,5;b\n")


def folder_for_testing(root):
    names = [f"{('train', 'test')[n // 4]}/{'ab'[n % 2]}/{n}.png" for n in range(6)]
    for number, name in enumerate(names):
        picture(root / name, number)
    write(root / "a.csv", as_csv([{"path": name, "subject": "P1;P2"} for name in names]))


def thumbnails(root):
    for number, name in enumerate(("a/0.png", "b/1.png", "b/@eaDir/1.png/THUMB.png")):
        picture(root / name, number)


def identities(source):
    """A picture's bytes depend on the library that compresses it, so only a table's count."""
    contents = source.contents if source.description.features else ()
    columns = source.ids, source.labels, contents, source.subjects, source.in_test.tolist()
    facts = [*map(list, columns), source.description.classes, source.description.features]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


# Each digest was taken with that release's own code.
CASES = {
    words_and_an_index: ("3e40e6c6d81a", "no feature, since its name is that of a row index"),
    classes_as_floats: ("ca9311e40326", "2 classes (not 4)"),
    open_quote: ("b2ae31cac655", "would refuse it: A quote that opens in line 3"),
    points_for_thousands: ("11df73d90d40", "other values in 1 rows"),
    folder_for_testing: ("049204074067", "2 test rows (not 0)"),
    thumbnails: ("79270b7c8487", "2 rows (not 3)"),
}


@pytest.mark.parametrize("case", CASES)
def test_rows_are_the_same_and_a_wrong_reading_is_pointed_out(case, tmp_path):
    case(tmp_path)
    digest, words = CASES[case]
    assert identities(open_source(str(tmp_path), "classify", FIRST)) == digest
    assert words in " ".join(map(str, surprises(str(tmp_path), "classify", FIRST)))


def test_stored_federation_keeps_its_rules_and_counts_near_matches(tmp_path):
    shutil.unpack_archive(HERE / "0.1.0/federation-fused.zip", tmp_path)
    rig = federation(tmp_path)
    assert rig.status()["reading"]["version"] == 1
    preview = rig.preview("subject:NORTH-person-4", "north")
    assert (preview["samples"], preview["near_matches"]) == (0, 6)
    rig.grid.nodes[next(iter(rig.grid.nodes))]["label-column"] = "a"
    assert "by the first rules" in str(rig.open().status()["refused_nodes"])
    rig.close()
