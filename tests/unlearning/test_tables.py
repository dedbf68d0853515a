"""Tables: their columns' roles, their cells, and the formats that they come in."""

import codecs
import datetime
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import samples
from tests.support.files import (
    as_csv,
    decoded,
    facts,
    read,
    summary,
    visits,
    warnings_of,
    workbook,
    write,
)
from unlearning.data.tables.cells import GAP
from unlearning.errors import InputError
from unlearning.io.id_list import read_id_list
from unlearning.models.features.cells import CosineFeatures, taken_apart

DAY = datetime.date
TYPED = [
    {"id": "007", "job": "Clerk", "smokes": True, "seen": DAY(2024, 1, 31), "fee": 1234.5},
    {"id": "7", "job": "Café owner", "smokes": False, "seen": DAY(2023, 2, 1), "fee": None},
    {"id": "x1", "job": None, "smokes": None, "seen": None, "fee": -0.25},
]
TYPED = [row | {"label": number % 2} for number, row in enumerate(TYPED)]
CLEAN = as_csv(TYPED)


def column(tmp_path, *cells, delimiter=",", **settings):
    rows = [{"x": cell, "label": "a"} for cell in cells]
    path = write(tmp_path / "one.csv", as_csv(rows, delimiter))
    return decoded(read(path, **settings))[:, 0].tolist()


def test_each_kind_of_cell_has_its_value(tmp_path):
    source = read(write(tmp_path / "a.csv", CLEAN))
    assert source.description.features == ("fee", "job", "seen", "smokes")
    numbers, days, codes, words = taken_apart(torch.from_numpy(decoded(source)))
    assert numbers.tolist() == [[1234.5, 0, 0, 1], [0, 0, 0, 0], [-0.25, 0, 0, 0]]
    assert days[:2, 2].tolist() == [(row["seen"] - DAY(2000, 1, 1)).days for row in TYPED[:2]]
    assert words.tolist() == [[0, 1, 0, 0], [1, 1, 0, 0], [0, 1, 1, 1]]
    assert len({*codes[:, 1].tolist()}) == 3


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace("1234.5", "1.234,50").replace("0.25", "0,25"),
        "Visits of 2024\n\n" + CLEAN.replace("\n", "\n,,,,,\n", 2),
        CLEAN.replace("2024-01-31", "31.01.2024").replace("2023-02-01", "1 Feb 2023"),
        CLEAN.replace("2024-01-31", "1/31/2024").replace("2023-02-01", "2/1/2023 00:00"),
        CLEAN.replace("2024-01-31", "31/01/2024").replace("2023-02-01", "01/02/2023"),
        CLEAN.replace("True", "YES").replace("False", "no").replace("Clerk", " CLERK "),
        CLEAN.replace("1234.5", '"$1,234.50"').replace("-0.25", "-25%"),
        CLEAN.replace(",,,,", ",NA,?,NaT,").replace(",,1", ",#N/A,1"),
        "File,export.csv\n" + CLEAN.replace("job", '"job\n"'),
        CLEAN.replace(",0\n", ",0.0\n").replace("id,job", "ID , Job"),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_table_as_people_save_it(saved, tmp_path):
    assert facts(write(tmp_path / "b.csv", saved)) == facts(write(tmp_path / "a.csv", CLEAN))


def test_every_format_gives_the_same_rows(tmp_path):
    lines = [json.dumps({k: v for k, v in r.items() if v is not None}, default=str) for r in TYPED]
    others = (
        write(tmp_path / "a.jsonl", "\n".join(lines)),
        samples.write(tmp_path / "a.parquet", TYPED),
        workbook(tmp_path / "a.xlsx", Visits=[["Title"], TYPED[0], *(r.values() for r in TYPED)]),
    )
    clean = facts(write(tmp_path / "a.csv", CLEAN))
    assert [facts(other) for other in others] == [clean] * 3


def test_encoding_is_named_and_never_guessed(tmp_path):
    path = write(tmp_path / "b.csv", CLEAN.encode("cp1252"))
    with pytest.raises(InputError, match=r"not UTF-8.*encoding=cp1252"):
        read(path)
    assert facts(path, encoding="cp1252") == facts(write(tmp_path / "a.csv", CLEAN))
    with pytest.raises(InputError, match="says that it is UTF-8"):
        read(write(path, CLEAN.encode("utf-8-sig")), encoding="cp1252")


@pytest.mark.parametrize(
    ("cell", "delimiter", "setting", "ways"),
    [
        ("1,234", ",", "decimal", {"point": "1234", "comma": "1.234"}),
        ("1.500", ";", "decimal", {"point": "1.5", "comma": "1500"}),
        ("1.500", "\t", "decimal", {"point": "1.5", "comma": "1500"}),
        ("01/02/2024", ",", "date-order", {"day-first": "2024-02-01", "month-first": "2024-01-02"}),
    ],
)
def test_cell_with_two_readings_needs_its_setting(cell, delimiter, setting, ways, tmp_path):
    with pytest.raises(InputError, match=f"The x in line 2 .* Set {setting}="):
        column(tmp_path, cell, delimiter=delimiter)
    for way, meant in ways.items():
        found = column(tmp_path, cell, delimiter=delimiter, **{setting: way})
        assert found == column(tmp_path, meant)


def test_another_column_shows_that_points_are_for_thousands(tmp_path):
    path = write(tmp_path / "a.csv", "pay;weight;label\n990;60,5;a\n1.010;61,5;b\n")
    assert decoded(read(path))[:, 0].tolist() == [990, 1010]


CELLS = [
    "1",
    "2.5",
    "3,5",
    "1.000",
    "1,000",
    "01/02/2024",
    "13/02/2024",
    "01.02.2024",
    "02.13.2024",
    "",
    "2024-03-04",
]


@given(st.lists(st.sampled_from(CELLS), min_size=2, max_size=5), st.sampled_from(",;"))
def test_taking_a_row_away_never_changes_another(tmp_path_factory, cells, delimiter):
    """Or a federation that never had the row would read the others differently."""
    directory = tmp_path_factory.mktemp("cells")
    try:
        whole, rest = (column(directory, *some, delimiter=delimiter) for some in (cells, cells[1:]))
    except InputError as error:
        assert "Set d" in str(error)
    else:
        assert rest == whole[1:]


@given(st.floats(-1e15, 1e15, width=64), st.sampled_from(["{!r}", "{:.17e}", "{:+.17g}"]))
def test_number_is_read_in_any_spelling(tmp_path_factory, number, spelling):
    found = column(tmp_path_factory.mktemp("numbers"), spelling.format(number))
    assert found == [np.float32(number)]


def test_one_bad_column_gives_one_message(tmp_path):
    gaps = [row | {"label": ""} if n % 2 else row for n, row in enumerate(visits())]
    (problem,) = summary(write(tmp_path / "a.csv", as_csv(gaps)))["problems"]
    assert "The label in line 3" in problem
    assert "29 more rows" in problem


def test_columns_take_their_roles_from_the_settings(tmp_path):
    names = {"id": "Visit", "subject": "Patient No", "label": "Outcome", "split": "Fold"}
    rows = [{names.get(k, k): v for k, v in row.items()} | {"Notes": "?"} for row in visits()]
    path = write(tmp_path / "b.csv", as_csv(rows))
    settings = {f"{role}_column": name for role, name in names.items()} | {
        "ignore_columns": "notes"
    }
    assert facts(path, **settings) == facts(write(tmp_path / "a.csv", as_csv(visits())))
    plan = summary(path, **settings)["plan"]
    assert {one["name"]: one["role"] for one in plan["columns"]} == {
        **{name.lower(): role for role, name in names.items()},
        "x": "feature",
        "notes": "unused",
    }
    for key in settings:
        with pytest.raises(InputError, match=f"no column oops.*{key[:2]}.*visit, patient no"):
            read(path, **settings | {key: "oops"})
    with pytest.raises(InputError, match=r"no column label.*Set label-column.*outcome"):
        read(path)


def test_id_or_row_index_is_no_feature_unannounced(tmp_path):
    rows = [
        {"Unnamed: 0": n, "patient_id": 5000 + n // 3, "counter": n + 1, "x": n % 7, "label": n % 2}
        for n in range(60)
    ]
    found = summary(write(tmp_path / "a.csv", as_csv(rows)))
    assert found["features"] == ["counter", "x"]
    patient, index, counter = sorted(found["warnings"], key=lambda text: "counter" in text)
    assert "row index" in index + patient
    assert "subject-column=patient_id" in index + patient
    assert "counter looks like an id" in counter


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["1", "2", "3", "<5"], "1 cells that are no number"),
        ([f"{n} kg" for n in range(30)], "numbers with a unit"),
        (["31.01.24"], "years of two digits"),
        ([""], "is empty"),
    ],
)
def test_surprising_column_is_pointed_out(cells, words, tmp_path):
    column(tmp_path, *cells)
    assert words in warnings_of(tmp_path / "one.csv")


def test_column_called_id_may_name_people(tmp_path):
    path = write(tmp_path / "a.csv", "id,x,label\nP1,1,a\nP1,2,b\n")
    with pytest.raises(InputError, match="make it the subject-column"):
        read(path)
    assert list(read(path, subject_column="id").subjects) == ["P1", "P1"]


def test_line_of_totals_is_pointed_out(tmp_path):
    path = write(tmp_path / "a.csv", as_csv(visits(label=lambda n: n % 2)) + "Total,,38.85,30,\n")
    assert "30: Each of these classes has a single row" in warnings_of(path)


def test_withheld_labels_are_no_class(tmp_path):
    path = write(tmp_path / "a.csv", as_csv(visits(label=lambda n: -1 if n >= 50 else n % 2)))
    assert summary(path)["classes"] == {"0": 25, "1": 25}


def test_hidden_rows_are_pointed_out_in_data_and_refused_in_a_list(tmp_path):
    import openpyxl

    lines = [["id", "x", "label"], ["v1", 1, "a"], ["v2", 2, "b"]]
    book = openpyxl.load_workbook(path := workbook(tmp_path / "a.xlsx", Visits=lines))
    book.active.row_dimensions[2].hidden = True
    book.save(path)
    assert "1 hidden rows" in warnings_of(path)
    with pytest.raises(InputError, match="1 hidden rows"):
        read_id_list(path)


def test_gap_is_no_number(tmp_path):
    assert column(tmp_path, "", "?", "0", "n/a") == [GAP, GAP, 0, GAP]


@pytest.mark.parametrize("closed", ["", '"'])
def test_quote_never_swallows_rows(closed, tmp_path):
    path = write(tmp_path / "a.csv", f'x,label,note\n1,a,"see\n2,b,none\n3,a,none{closed}\n')
    with pytest.raises(InputError, match="quote that opens in line 2"):
        read(path)
    assert len(read(write(path, 'x,label,note\n1,a,"two\nlines"\n2,b,none\n')).ids) == 2


def test_sheet_is_chosen_by_its_header_or_by_name(tmp_path):
    one, two = ([["x", "label"], *[[1, "a"]] * count] for count in (1, 2))
    path = workbook(tmp_path / "a.xlsx", Notes=[["Read me"]], North=one)
    assert "and not Notes" in warnings_of(path)
    workbook(path, North=one, South=two)
    with pytest.raises(InputError, match=r"sheet=NAME.*North, South"):
        read(path)
    assert len(read(path, sheet="south").ids) == 2


def test_merged_cell_holds_for_each_of_its_rows(tmp_path):
    import openpyxl

    lines = [["subject", "x", "label"], ["P1", 1, "a"], [None, 2, "b"], ["P2", 3, "a"]]
    book = openpyxl.load_workbook(path := workbook(tmp_path / "a.xlsx", Visits=lines))
    book.active.merge_cells("A2:A3")
    book.save(path)
    assert list(read(path).subjects) == ["P1", "P1", "P2"]


@pytest.mark.parametrize(
    ("row", "words"), [([1, "=1+1", "a"], "formula in cell B2"), ([1e16, 1, "a"], "rounded")]
)
def test_cell_that_a_workbook_has_lost_is_refused(row, words, tmp_path):
    with pytest.raises(InputError, match=words):
        read(workbook(tmp_path / "a.xlsx", Visits=[["id", "x", "label"], row]))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.xls", "", r"\.xls files, which fedforget does not read"),
        ("a.csv.gz", "", r"\.csv\.gz files"),
        ("a.xlsx", "x,label", "as an Excel workbook"),
        ("a.jsonl", '{"x": 1, "label": "a"}\n{"x": 2,', "Line 2 .* JSON Lines"),
        ("a.jsonl", '{"x": [1], "label": "a"}', "lists or objects.*ignore-columns"),
    ],
)
def test_unreadable_file_is_refused_by_its_kind(name, content, words, tmp_path):
    with pytest.raises(InputError, match=words):
        read(write(tmp_path / name, content))


def test_table_that_lacks_its_label_is_never_skipped(tmp_path):
    write(tmp_path / "north.csv", as_csv(visits()))
    write(tmp_path / "south.csv", as_csv(visits(range(60, 70))).replace("label", "outcome"))
    with pytest.raises(InputError, match=r"south\.csv has no column label"):
        read(tmp_path)


def test_plan_has_every_file(tmp_path):
    rows = [{k: v for k, v in row.items() if k != "split"} for row in visits()]
    for name, some in (("train", rows[:40]), ("val", rows[40:50]), ("test", rows[50:])):
        write(tmp_path / f"{name}.csv", as_csv(some))
    write(tmp_path / "README.md", "About")
    write(tmp_path / "more.sav", "")
    found = summary(tmp_path)
    assert {name: use["role"] for use in found["plan"]["files"] for name in use["names"]} == {
        "train.csv": "training",
        "test.csv": "test",
        **dict.fromkeys(("val.csv", "README.md", "more.sav"), "unused"),
    }
    assert sorted(text.split(":")[0] for text in found["warnings"]) == ["more.sav", "val.csv"]


def test_spellings_of_a_class_are_joined_or_pointed_out(tmp_path):
    labels = ["1", "1.0", "TRUE", "True", "cat", "Cat"]
    path = write(tmp_path / "a.csv", as_csv(visits(label=lambda n: labels[n % 6])))
    assert summary(path)["classes"] == {"1": 20, "Cat": 10, "TRUE": 20, "cat": 10}
    assert "'Cat' and 'cat': These classes differ only" in warnings_of(path)


def test_features_of_a_row_depend_on_no_other_row(tmp_path):
    source = read(write(tmp_path / "a.csv", CLEAN))
    cells, features = (
        torch.from_numpy(decoded(source)),
        CosineFeatures(("a", "b", "c", "d"), 0, 64, False),
    )
    together = features(cells)
    assert together.isfinite().all()
    assert torch.allclose(together[:1], features(cells[:1]), atol=1e-5)
    assert torch.allclose(together, features(cells.where(cells != GAP, torch.nan)))
