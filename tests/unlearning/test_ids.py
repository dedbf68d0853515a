"""Which ids are alike, which are several, and which are none."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.files import read, reading, scan, summary, warnings_of, write
from unlearning.data.opening import open_unchecked
from unlearning.data.subjects import joined, names_nobody
from unlearning.errors import InputError
from unlearning.io.problems import without_names
from unlearning.spelling import alike, folds, looks_like_several, spellings

PLACEHOLDERS = (
    *("Anonymous", "ANONYMISED", "anonymized", "unknown", "Unknown.", "redacted", "deleted"),
    *("removed", "withdrawn", "XXXX", "xxx-xx-xxxx", "***", "none", "Anonymous^^^", "[REDACTED]"),
    *("#SPILL!", "#calc!", "#WERT!", "#N/A", "Err:502", "N.A.", "Anonymous^Patient", "ANON^ANON"),
    *("<not available>", "de-identified", "DELETED_USER"),
)


@pytest.mark.parametrize(
    "same",
    [
        ("9990001007", "999-000-1007", "999 000 1007", "999.000.1007", "999/000/1007"),
        ("9990001007", "999_000_1007", "(999) 000-1007", "#9990001007", "999.0001007"),
        ("0123456789", "012-345-6789", "012.345.678-9", "[0123456789]", "123456789.0"),
        ("MRN0070", "MRN-0070", "mrn_70", "MRN#0070", "MRN: 0070", "MRN.00.70", "«MRN0070»"),
        ("15550100", "+1-555-0100", "1|555|0100"),
        ("1234", "12.34", "1,234", "12,34", "1.234"),
    ],
)
def test_ids_are_alike_whatever_their_punctuation(same):
    assert all({*folds(one)} & {*folds(other)} for one in same for other in same)


@pytest.mark.parametrize(
    "pair",
    [("1042.0", "10420"), ("A-", "A"), ("A+", "A-"), ("-1", "1"), ("<=50K", ">50K"), ("**", "#")],
)
def test_marks_that_mean_something_keep_names_apart(pair):
    assert alike(pair, folds) == []


def test_classes_keep_their_punctuation():
    assert alike(["1.5", "15", "C#", "C"]) == []


@given(st.text("0019ae.,-+'/ _#", max_size=12) | st.text())
def test_an_id_has_two_folds_at_most_and_its_spellings_come_first(name):
    assert 1 <= len(folds(name)) <= 2
    assert folds(name)[: len(spellings(name))] == spellings(name)


def test_folds_that_states_have_stored_stay():
    stored = {"999-000-1007": "999-0-1007", "AB_007.": "ab_7", "1.50": "1.5", "'0042": "42"}
    assert {name: folds(name)[0] for name in stored} == stored
    assert folds("1.000") == ["1000", "1"]


@pytest.mark.parametrize(
    "value",
    [
        *("MRN0070 MRN0071", "V0277, V0278", "P1;P2", "P1 and P2", "P1\nP2", "P1\tP2", "P1/P2"),
        *("1042 1043", "70 71", "7 12", "101 102 103", "MRN 0070 MRN 0071", "Ann Lee & Bo Ek"),
        *("999 000 1007 999 000 1008", "999-000-1007 999-000-1008", "a@x.org b@x.org", "P1 | P2"),
    ],
)
def test_several_ids_in_one_value(value):
    assert looks_like_several(value)


@pytest.mark.parametrize(
    "value",
    [
        *("999 000 1007", "MRN 0070", "Ann Lee", "MRN0070", "123 456 789", "1 042", "2024/0017"),
        *("Ely/1042", "cat/img 1.jpg", "+44 20 7946 0000", "ann+b@x.org", "P1,", "AB 12 34 56 C"),
    ],
)
def test_one_id_with_spaces_or_marks(value):
    assert not looks_like_several(value)


@pytest.mark.parametrize("text", PLACEHOLDERS)
def test_placeholder_is_no_subject_and_no_id(tmp_path, text):
    assert names_nobody(text) and not names_nobody(joined([text, "P1"]))
    people = write(tmp_path / "a.csv", f"subject,x,label\nP1,1,a\n{text},2,b\n")
    assert summary(people)["subjects"] == 1
    assert f"{text}: A subject that is a placeholder" in warnings_of(people)
    assert "1 of 2 rows have no subject" in warnings_of(people)
    rows = write(tmp_path / "b.csv", f"id,x,label\nv1,1,a\n{text},2,b\n{text},3,b\n")
    source = open_unchecked(str(rows), "classify", reading())
    assert source.unusable.tolist() == [False, True, True]
    assert ["is a placeholder" in problem.text for problem in source.problems] == [True]


@pytest.mark.parametrize(
    "text", ["ANON017", "Anonymous-3", "X", "0", "#1042", "Nanna", "Ida", "李"]
)
def test_ids_that_resemble_placeholders_are_somebody(text):
    assert not names_nobody(text)


def test_scans_of_an_anonymous_patient_have_no_subject(tmp_path):
    for number, issuer in enumerate(("Ely", "Hull")):
        scan(tmp_path / issuer / "1.dcm", number, PatientID="Anonymous", IssuerOfPatientID=issuer)
    assert "2 of 2 rows have no subject" in warnings_of(tmp_path)
    assert all(map(names_nobody, read(tmp_path, dicom_issuers="apart").subjects))


def test_patient_id_from_two_issuers_needs_a_setting(tmp_path):
    for number, (patient, issuer) in enumerate([("77", "Ely"), ("77", ""), ("88", "Hull")]):
        scan(tmp_path / f"a/{number}.dcm", number, PatientID=patient, IssuerOfPatientID=issuer)
    assert list(read(tmp_path).subjects) == ["77", "77", "88"]
    scan(tmp_path / "b/3.dcm", 3, PatientID="77", IssuerOfPatientID="Hull")
    with pytest.raises(InputError, match=r"77: A PatientID comes from several issuers") as caught:
        read(tmp_path)
    assert "77" not in without_names(caught.value)
    assert list(read(tmp_path, dicom_issuers="join").subjects) == ["77", "77", "88", "77"]
    apart = read(tmp_path, dicom_issuers="apart")
    assert list(apart.subjects) == ["Ely/77", "77", "Hull/88", "Hull/77"]
