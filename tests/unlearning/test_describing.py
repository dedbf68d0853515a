"""A description without some rows is that of files which never had them."""

import json
from itertools import compress

import numpy as np
import pytest

from tests.support.files import as_csv, picture, read, reading, write
from unlearning.data.describing import described_without
from unlearning.data.opening import open_source

ROWS = [
    {"id": "a", "age": 1, "label": "1.0"},
    {"id": "b", "age": 2, "label": "well", "note": None},
    {"id": "c", "age": "old", "label": "huntington", "gene": "HTT", "note": 7},
    {"id": "d", "age": 4, "label": "1", "zone": 3},
]


def as_jsonl(path, rows):
    return write(path, "".join(json.dumps(row) + "\n" for row in rows))


def read_with(path, **fields):
    return open_source(str(path), "classify", reading().model_copy(update=fields))


@pytest.mark.parametrize("kept", ["abcd", "abd", "ab", "ac", "ad", "cd"])
@pytest.mark.parametrize("fields", [{}, {"numbers_only": True}])
def test_sparse_table_follows_its_rows(tmp_path, kept, fields):
    mask = np.array([row["id"] in kept for row in ROWS])
    whole = read_with(as_jsonl(tmp_path / "all.jsonl", ROWS), **fields)
    fresh = read_with(as_jsonl(tmp_path / "some.jsonl", compress(ROWS, mask)), **fields)
    assert described_without(whole, mask) == fresh.description


def test_what_a_header_a_setting_or_a_left_out_row_gives_stays(tmp_path):
    first = np.arange(4) == 0
    stated = read(as_jsonl(tmp_path / "a.jsonl", ROWS), feature_columns="age,gene")
    assert described_without(stated, first).features == ("age", "gene")
    dense = read(write(tmp_path / "a.csv", as_csv([{"gene": ""} | ROWS[0]] * 4)))
    assert described_without(dense, first).features == ("age", "gene")
    parts = [row | {"split": part} for row, part in zip(ROWS, ("", "", "val", "test"), strict=True)]
    left = read(as_jsonl(tmp_path / "b.jsonl", parts))
    assert described_without(left, first[:3]).features == ("age", "gene", "note")


def test_no_row_is_kept(tmp_path):
    nothing = described_without(read(as_jsonl(tmp_path / "a.jsonl", ROWS)), np.zeros(4, bool))
    assert (nothing.classes, nothing.features) == ((), ())
    digits = read("digits")
    assert described_without(digits, np.zeros(len(digits.ids), bool)) == digits.description


def test_classes_of_folders_boxes_and_the_first_reading_shrink(tmp_path):
    for number, name in enumerate(("cat", "dog", "yak")):
        picture(tmp_path / "images" / name / "1.png", number)
    kept = np.array([True, False, True])
    assert described_without(read(tmp_path / "images"), kept).classes == ("cat", "yak")
    boxes = [
        {
            "path": f"images/{n}/1.png",
            "objects": [{"bbox": [0, 0, 4, 4], "category": c} for c in cs],
        }
        for n, cs in (("cat", "ab"), ("dog", "c"), ("yak", "a"))
    ]
    boxed = read(as_jsonl(tmp_path / "boxes.jsonl", boxes), "detect")
    assert described_without(boxed, kept).classes == ("a", "b")
    first = read_with(write(tmp_path / "a.csv", "x,label\n1,1\n2,2\n3,1.0\n"), version=1)
    assert described_without(first, kept).classes == ("1", "1.0")


def test_dropping_columns_keeps_the_hashes_of_the_rows_that_left_them_empty(tmp_path):
    whole = read(path := as_jsonl(tmp_path / "a.jsonl", ROWS))
    assert whole.description.features == ("age", "gene", "note", "zone")
    narrow = read_with(path, features=("age", "zone"), dropped_features=(1, 2))
    same = [old == new for old, new in zip(whole.contents, narrow.contents, strict=True)]
    assert same == [True, True, False, True]
    assert next(narrow.decode(np.arange(4), 0)).shape == (4, 2)
