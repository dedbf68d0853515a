"""A site reads its own files by its own settings."""

import shutil

import pytest

from tests.support.files import as_csv, visits, write
from tests.support.rig import deployed
from tests.support.samples import bytes_under
from unlearning.errors import InputError

TABLE = {"classes": "", "model": "auto", "method": "analytic", "audits": "none"}
OWN = {"label-column": "Befund", "subject-column": "Patient", "encoding": "cp1252"}


@pytest.fixture
def nodes(tmp_path):
    south = as_csv(visits(range(60, 120), lambda n: f"Zoë {n % 10}"))
    files = {"north": as_csv(visits()), "south": south}
    return deployed(
        tmp_path, {name: write(tmp_path / f"{name}.csv", t) for name, t in files.items()}
    )


def renamed(tmp_path):
    text = (tmp_path / "south.csv").read_text().replace("label", "Befund")
    write(tmp_path / "south.csv", text.replace("subject", "Patient").encode("cp1252"))


def test_site_with_other_column_names_trains_the_same_model(nodes, federate, tmp_path):
    clean = federate(nodes=[n | {"state": n["state"] + "-clean"} for n in nodes], **TABLE)
    expected = clean.forget("subject:Zoë 2", "south")
    renamed(tmp_path)
    with pytest.raises(InputError, match=r"Client south: .*encoding="):
        federate(nodes=nodes, serve=False, **TABLE)
    nodes[1] |= OWN
    rig = federate(nodes=nodes, **TABLE)
    for key in OWN:  # a later start without them must not lose the people
        del nodes[1][key]
    assert rig.forget("subject:Zoë 2", "south")["model_after"] == expected["model_after"]


def test_forgotten_person_does_not_return_under_another_column(nodes, federate):
    rig = federate(nodes=nodes, **TABLE)
    after = rig.forget("subject:P2", "north")["model_after"]
    nodes[0]["subject-column"] = "id"
    job = rig.train()
    assert "north" not in job["admitted"]
    assert "subject-column" in rig.status()["client_problems"]["north"]
    assert rig.digest == after


def test_site_that_lost_its_state_must_name_its_people_as_before(nodes, federate, tmp_path):
    renamed(tmp_path)
    nodes[1] |= OWN
    rig = federate(nodes=nodes, **TABLE)
    after = rig.forget("subject:Zoë 2", "south")["model_after"]
    shutil.rmtree(tmp_path / "node-south")
    del nodes[1]["subject-column"]
    nodes[1]["ignore-columns"] = "patient"
    assert "trained with subject-column=Patient" in rig.forget("deleted:all", "south")["error"]
    assert rig.digest == after


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("MRN998877 Jane Doe.csv", "id,subject,x,label\nv1,P1,1,a,more\n"),
        ("more.csv", "mrn998877,jane doe,x\n"),
        ("more.csv", "id,subject,x,label\nv999,a,1,MRN998877\n"),
    ],
)
def test_fault_at_a_site_puts_no_name_on_the_server(name, text, nodes, federate, tmp_path):
    nodes[0]["data"] = str(write(tmp_path / "north/visits.csv", as_csv(visits())).parent)
    rig = federate(nodes=nodes, **TABLE)
    write(tmp_path / "north" / name, text)
    assert "fedforget check" in rig.train()["left_out"]["north"]
    rig.forget("subject:P2", "north")
    stored = bytes_under(rig.directory).lower()
    assert not any(word in stored for word in (b"mrn998877", b"jane doe"))


def test_site_is_told_what_is_surprising_and_the_server_is_not(nodes, federate, tmp_path):
    write(tmp_path / "north.csv", as_csv(visits(subject=lambda n: "" if n % 12 else "P1")))
    rig = federate(nodes=nodes, **TABLE)
    assert "55 of 60 rows have no subject" in (tmp_path / "node-north/warnings.txt").read_text()
    assert not (tmp_path / "node-south/warnings.txt").exists()
    assert rig.forget("subject:P1", "north")["without_subject"] == 55
