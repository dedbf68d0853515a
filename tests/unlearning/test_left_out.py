"""All that a site provides is searched for a person, and what is not trained on is told."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import samples
from tests.support.files import as_csv, picture, read, reading, scan, visits, workbook, write
from unlearning.data.left_out import LeftOut, left_out_of
from unlearning.data.opening import open_unchecked

FEBRUARY = visits(range(100, 103), lambda n: f"Q{n}")


def left_out(data, task="classify", version=2, **settings):
    how = reading(**settings).model_copy(update={"version": version})
    return left_out_of(open_unchecked(str(data), task, how), how, task)


def lines(rows):
    return [rows[0], *(row.values() for row in rows)]


def as_jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "jan.csv", as_csv(visits()))
    return tmp_path


def test_nothing_is_left_out_of_plain_data(folder):
    write(folder / "README.txt", "Ask about Q100.")
    write(folder / "datasheet.pdf", b"%PDF")
    assert left_out(folder).unsearched == "" and "Q100" not in left_out(folder).subjects
    assert left_out(folder / "jan.csv") == left_out("digits") == LeftOut()
    assert read(folder).plan.hidden_data == ""


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "add",
    [
        lambda at: workbook(at / "feb.xlsx", Visits=[["Title"], *lines(FEBRUARY)]),
        lambda at: write(at / "feb.jsonl", as_jsonl(FEBRUARY)),
        lambda at: write(at / "feb.json", json.dumps(FEBRUARY)),
        lambda at: write(at / "feb.txt", as_csv(FEBRUARY, "\t")),
    ],
)
def test_table_in_another_format_is_searched(folder, add, version):
    assert left_out(folder, version=version).rows == 0
    add(folder)
    found = left_out(folder, version=version)
    assert {"Q100", "Q101", "Q102"} <= found.subjects and "v101" not in found.subjects
    assert {"v100", "v101", "v102"} <= found.ids
    assert (found.rows, found.unsearched, found.without_subject) == (3, "", 0)


@pytest.mark.parametrize("version", [1, 2])
def test_validation_file_is_searched(tmp_path, version):
    for part, person in (("train", "A"), ("test", "B"), ("val", "C;D")):
        write(tmp_path / f"{part}.csv", f"mrn,subject,x,label\n1,{person},1,a\n2,,2,b\n")
    found = left_out(tmp_path, version=version)
    assert {"C", "D"} <= found.subjects and not {"A", "B"} & found.subjects
    assert found.without_subject == found.rows / 2


@pytest.mark.parametrize("change", [{"split": "val"}, {"split": "test", "label": ""}])
@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_unused_rows_of_a_used_file_are_searched(tmp_path, change, name):
    rows = visits(range(60 if change["split"] == "val" else 50)) + [r | change for r in FEBRUARY]
    rows = [{"mrn" if key == "subject" else key: cell for key, cell in r.items()} for r in rows]
    write(tmp_path / "a.csv", as_csv(rows))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    found = left_out(tmp_path / name, subject_column="mrn")
    assert (found.subjects, found.rows) == ({"Q100", "Q101", "Q102"}, 3)
    assert found.ids == {"v100", "v101", "v102"}


def test_row_without_an_id_is_found_by_the_hash_that_it_would_have(tmp_path):
    text = "x,label,split\n1,a,train\n2,b,test\n3,a,{}\n"
    would_be = read(write(tmp_path / "all.csv", text.format("train"))).ids[2]
    assert would_be in left_out(write(tmp_path / "some.csv", text.format("val"))).ids


def test_other_sheets_are_searched(tmp_path):
    sheets = {"Jan": lines(visits()), "Feb": lines(FEBRUARY), "Calls": [["Rang R-77 today"]]}
    found = left_out(workbook(tmp_path / "a.xlsx", **sheets), sheet="Jan")
    assert {"Q100", "R-77"} <= found.subjects and "P1" not in found.subjects


@pytest.mark.parametrize(
    "text",
    [
        "patient,town\nQ7,Ely\n",
        "Q7,Ely\nQ8,Hull\n",
        ",town\nQ7,Ely\n",
        'who;town\n"Q6;Ely\nQ7;Hull;more\n',
        "who,who\nQ7,Q8\n",
        "note\nSaw Q7 today.\n",
    ],
)
def test_stray_table_is_searched_in_all_its_cells(folder, text):
    write(folder / "towns.csv", text)
    found = left_out(folder)
    assert "Q7" in found.subjects & found.ids and not found.unsearched


def test_change_to_a_file_that_is_not_watched_gives_a_fresh_answer(folder):
    source, how = read(folder), reading()
    write(folder / "more/list.txt", "Q1\n")
    first = left_out_of(source, how, "classify")
    assert "Q1" in first.subjects and left_out_of(source, how, "classify") is first
    write(folder / "more/list.txt", "Q22\n")
    assert left_out_of(source, how, "classify").subjects == {"Q22"}


def test_what_cannot_be_searched_is_told_without_names(folder):
    for name in ("Ann Lee.xls", "letters/Ann Lee.pdf", "letters/ann.lee", "Ann.xlsx"):
        write(folder / name, b"\xd0\xcf\x11")
    assert left_out(folder).unsearched == (
        "4 files among its data cannot be searched (1 .xlsx, 1 .xls, 1 .pdf, 1 of another kind). "
        "Move them out of the data's folder, or convert them to CSV in UTF-8 with their ids in "
        "full."
    )


def test_images_that_are_not_used_are_searched(tmp_path):
    for number, part in enumerate(("train", "train", "test")):
        picture(tmp_path / part / "ab"[number % 2] / f"{number}.png", number)
    picture(tmp_path / "val/a/Q7_left.png", 7)
    scan(tmp_path / "val/b/1.dcm", 9, PatientID="Q8", IssuerOfPatientID="Ely")
    found = left_out(tmp_path)
    assert {"Q7", "Q8", "Ely/Q8"} <= found.subjects
    assert {"val/a/Q7_left.png", "val/b/1.dcm"} <= found.ids
    assert (found.rows, found.without_subject, found.unsearched) == (2, 1, "")


def test_manifest_has_unlisted_images_and_rows_without_one(tmp_path):
    for number in range(3):
        picture(tmp_path / f"{number}.png", number)
    write(tmp_path / "list.csv", "path,label,subject\n0.png,a,A\n1.png,b,B\n,a,C\n")
    found = left_out(tmp_path)
    assert "C" in found.subjects and "2.png" in found.ids and "0.png" not in found.ids
    hidden = open_unchecked(str(tmp_path), "classify", reading()).plan.hidden_data
    assert hidden.startswith("1 image is not trained on, since the data does not list it.")


def test_validation_part_of_packed_images_is_searched(tmp_path):
    for part, start in (("train", 0), ("test", 10), ("val", 20)):
        samples.write(tmp_path / f"{part}.parquet", samples.rows(start, start + 10))
    found, alone = left_out(tmp_path), read(tmp_path / "val.parquet")
    assert found.subjects == {*alone.subjects} and {*alone.ids} <= found.ids
    assert found.rows == 10


def test_validation_arrays_are_searched(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (3, 2, 8, 8, 3), np.uint8)
    labels = dict.fromkeys(("train_labels", "test_labels", "val_labels"), np.arange(2))
    parts = dict(zip(("train_images", "test_images", "val_images"), pixels, strict=True))
    np.savez(tmp_path / "all.npz", **parts, **labels)
    np.savez(tmp_path / "val.npz", train_images=pixels[2], train_labels=np.arange(2))
    assert left_out(tmp_path / "all.npz").ids == {*read(tmp_path / "val.npz").ids}


def test_files_that_the_format_hides_are_counted(folder):
    write(folder / "dataset_info.json", '{"rows": 60}')
    assert read(folder).plan.hidden_data == ""
    write(folder / "Ann Lee.xls", b"\xd0\xcf\x11")
    assert read(folder).plan.hidden_data.startswith("1 file that looks like data is not trained on")
    write(folder / "feb.jsonl", as_jsonl(FEBRUARY))
    assert read(folder).plan.hidden_data == (
        "2 files that look like data are not trained on, since only one format of a folder is "
        "read. Convert them to the format of the rest, or move them out of the data's folder."
    )
