"""An id in a workbook is what its cell shows, or it is refused."""

import datetime
import re
import zipfile

import openpyxl
import pytest

from tests.support.files import read, reading, workbook, write
from unlearning.data.left_out import left_out_of
from unlearning.errors import InputError
from unlearning.io.id_list import read_id_list
from unlearning.request_sheet import read_requests

SHOWN = [
    (42, '"MRN"0000', "MRN0042"),
    (42, "00000", "00042"),
    (42, r"\P\-0", "P-42"),
    (42, '"P"General', "P42"),
    (123456, '[Blue]"MRN"0000;;', "MRN123456"),
    (9990001007, "000 000 0000", "999 000 1007"),
    (12345678, r"000\-00\-0000", "012-34-5678"),
    ("0042", '"MRN"@', "MRN0042"),
]
IN_DOUBT = [
    (5550100, "[<=9999999]###-####;(###) ###-####"),
    (42.5, "0"),
    (42, "0%"),
    (42000, "0,"),
    (datetime.date(2024, 1, 2), "d-mmm"),
]


def formatted(path, value, number_format, column="subject"):
    book = openpyxl.load_workbook(workbook(path, A=[[column, "x", "label"], [value, 1, "a"]]))
    book["A"]["A2"].number_format = number_format
    book.save(path)
    return path


def rewritten(path, *changes):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            for pattern, replacement in changes:
                text = re.sub(pattern, replacement, text)
            archive.writestr(name, text)
    return path


def with_results(path, lines, computed=False):
    """Each formula's stored result is its last digit."""
    results = r"(\d)</f><v ?(/>|></v>)", r"\1</f><v>\1</v>"
    flag = [('fullCalcOnLoad="1"', "")] if computed else []
    return rewritten(workbook(path, A=lines), results, *flag)


def requests(path):
    return [(r.subject, r.problem) for r in read_requests(path.name, path.read_bytes(), {}).rows]


@pytest.mark.parametrize(("value", "number_format", "shown"), SHOWN)
def test_lists_and_requests_take_the_id_that_is_shown(tmp_path, value, number_format, shown):
    path = formatted(tmp_path / "a.xlsx", value, number_format)
    assert read_id_list(path, ["subject"]) == [shown]
    assert requests(path) == [(shown, "")]
    book = openpyxl.load_workbook(path)
    book["A"].delete_cols(2, 2)
    book.save(tmp_path / "alone.xlsx")
    assert read_id_list(tmp_path / "alone.xlsx", ["subject"]) == [shown]


@pytest.mark.parametrize("column", ["id", "subject"])
@pytest.mark.parametrize("cell", [one[:2] for one in SHOWN] + IN_DOUBT)
def test_data_whose_ids_are_shown_otherwise_is_refused(tmp_path, cell, column):
    with pytest.raises(InputError, match=f"{column} in row 2 .* shows another id .* 'CSV UTF-8'"):
        read(formatted(tmp_path / "a.xlsx", *cell, column))


@pytest.mark.parametrize("cell", IN_DOUBT)
def test_id_whose_look_is_in_doubt_is_refused_everywhere(tmp_path, cell):
    path = formatted(tmp_path / "a.xlsx", *cell)
    with pytest.raises(InputError, match="shows another id"):
        read_id_list(path, ["subject"])
    assert "as text" in requests(path)[0][1]


@pytest.mark.parametrize(
    "number_format",
    ["General", "0", "@", "00000", "#,##0", "0.00", "0_);[Red](0)", "0.00E+00", "[$-409]General"],
)
def test_format_that_only_spells_the_number_changes_nothing(tmp_path, number_format):
    assert read(formatted(tmp_path / "a.xlsx", 12345, number_format)).subjects == ["12345"]
    assert read(formatted(tmp_path / "b.xlsx", "P1", number_format)).subjects == ["P1"]


def test_formats_of_features_change_no_value(tmp_path):
    plain = read(formatted(tmp_path / "a.xlsx", 42.5, "General", "dose"))
    assert read(formatted(tmp_path / "b.xlsx", 42.5, '0" mg"', "dose")).contents == plain.contents


@pytest.mark.parametrize("column", ["subject", "patient"])
def test_left_out_workbook_is_searched_by_what_it_shows(tmp_path, column):
    write(tmp_path / "jan.csv", "subject,x,label\nP1,1,a\n")
    formatted(tmp_path / "feb.xlsx", 42, '"MRN"0000', column)
    assert {"MRN0042", "42"} <= left_out_of(read(tmp_path), reading(), "classify").subjects
    with_results(tmp_path / "feb.xlsx", [[column, "x"], ["=B2+0", 1]])
    assert "cannot be searched" in left_out_of(read(tmp_path), reading(), "classify").unsearched


@pytest.mark.parametrize("computed", [False, True])
def test_formulas_whose_results_are_all_zero_give_no_ids(tmp_path, computed):
    lines = [["subject", "x", "label"], ["=B2+0", 1, "a"], ["=B3+0", 2, "b"]]
    path = with_results(tmp_path / "a.xlsx", lines, computed)
    for reader in (read, lambda path: read_id_list(path, ["subject"])):
        with pytest.raises(InputError, match=r"row 2 .* stored result is 0.* recalculate"):
            reader(path)
    assert all("stored result is 0" in problem for _, problem in requests(path))


def test_computed_zero_is_a_value_and_an_uncomputed_one_is_not(tmp_path):
    counted = [["id", "x", "label"], ["=0", "=0", "a"], ["=1", "=0", "b"]]
    assert read(with_results(tmp_path / "a.xlsx", counted, computed=True)).ids == ["0", "1"]
    for column, row in (("x", ["=0", "a"]), ("label", [1, "=0"])):
        with pytest.raises(InputError, match=f"column {column} of .* never been computed"):
            read(with_results(tmp_path / "b.xlsx", [["x", "label"], row]))


@pytest.mark.parametrize("text", ["#SPILL!", "#N/A", "[REDACTED]"])
def test_placeholder_is_no_id_in_a_list_or_a_request(tmp_path, text):
    path = workbook(tmp_path / "a.xlsx", A=[["subject"], ["P1"], [text]])
    with pytest.raises(InputError, match=r"row 3 .* placeholder or an error value"):
        read_id_list(path, ["subject"])
    assert requests(path) == [("P1", ""), (text, "It has no person's id.")]


def test_request_with_several_ids_is_bad_unless_it_is_quoted_or_usual(tmp_path):
    ids = ["MRN0070 MRN0071", "999 000 1007", '"Lee, Ann"']
    found = requests(workbook(tmp_path / "a.xlsx", A=[["subject"], *([one] for one in ids)]))
    assert "several ids" in found[0][1] and found[1:] == [("999 000 1007", ""), ("Lee, Ann", "")]
    grouped = [[f"1234 5678 90{n}"] for n in range(10, 20)]
    usual = requests(workbook(tmp_path / "b.xlsx", A=[["subject"], *grouped]))
    assert usual == [(one, "") for (one,) in grouped]


MERGED = "</sheetData>", '</sheetData><mergeCells><mergeCell ref="B1:E100000"/></mergeCells>'
STRICT = "schemas.openxmlformats.org/spreadsheetml/2006", "purl.oclc.org/ooxml/spreadsheetml"


@pytest.mark.parametrize(("change", "message"), [(MERGED, "merged cells"), (STRICT, "Strict Open")])
def test_workbook_that_cannot_be_read_is_refused_by_its_cause(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        requests(rewritten(workbook(tmp_path / "a.xlsx", A=[["subject"], ["P1"]]), change))
