"""A table with words, dates and gaps, from training to predictions."""

import csv
import datetime

import numpy as np
import onnxruntime
import pytest

import fedforget
from tests.support import samples
from tests.support.files import as_csv, write
from tests.support.suites import main_methods_quick
from unlearning.registry import METHODS, load_method

TABLE = {"classes": "", "model": "auto", "partition": "iid", "audits": "none"}
# These need a convolutional network.
FOR_TABLES = [name for name in METHODS if name != "fudp"]


def patients(count=240):
    """The job decides the class. One patient alone has the job `lighthouse keeper`."""
    jobs = ["clerk", "farmer", "nurse", "", "pilot", "miner"]
    return [
        {
            "id": f"{n:04}",
            "patient_id": f"=P{n}",
            "job": "lighthouse keeper" if n == 7 else jobs[n % 6],
            "smokes": ("yes", "no", "?", "no", "")[n % 5],
            "seen": datetime.date(2024, 1, 1) + datetime.timedelta(n // 7),
            "label": "abc"[n % 6 // 2],
        }
        for n in range(count)
    ]


@pytest.fixture
def table(tmp_path):
    return write(tmp_path / "patients.csv", as_csv(patients()))


@pytest.mark.parametrize("method", main_methods_quick(FOR_TABLES))
def test_method_learns_from_words_forgets_and_exports(method, federate, table, tmp_path):
    learning = {
        "rounds": 6,
        "local_epochs": 4,
        "lr": 0.05,
        "fedwiper__shards": 2,
        "sata__lambda": 1,
    }
    rig = federate(
        data=str(table), method=method, nodes=2, sata__anchor="round", **TABLE | learning
    )
    fedforget.connect(rig.directory).export(tmp_path / "out")
    found = fedforget.load(tmp_path / "out").predict([table])
    assert np.mean([one["class"] == row["label"] for one, row in zip(found, patients())]) > 0.7  # noqa: B905
    target = "client:1" if "client" in load_method(method).targets else "class:a"
    assert rig.forget(target)["error"] is None


@pytest.mark.parametrize("method", ["analytic", "retrain"])
def test_word_that_only_one_person_had_leaves_no_trace(method, federate, table, tmp_path):
    rig = federate(data=str(table), method=method, **TABLE)
    assert rig.forget(samples.id_list(tmp_path / "ids.txt", ["0007"]))["samples"] == 1
    others = [dict(reversed(row.items())) for row in patients() if row["id"] != "0007"]
    fresh = federate(data=str(write(tmp_path / "b.csv", as_csv(others))), method=method, **TABLE)
    assert rig.digest == fresh.digest
    assert b"lighthouse" not in samples.bytes_under(rig.directory)


def test_onnx_and_predict_read_a_table_as_training_did(federate, table, tmp_path, command):
    rig, out = federate(data=str(table), **TABLE), tmp_path / "out"
    fedforget.connect(rig.directory).export(out, onnx=True)
    model, session = fedforget.load(out), onnxruntime.InferenceSession(out / "model.onnx")
    cells = model.prepare([table])
    (found,) = session.run(["log_probabilities"], {"inputs": cells.numpy()})
    assert np.allclose(found, model(cells), atol=1e-3)

    new = [{k: v for k, v in row.items() if k != "label"} for row in patients(9)]
    write(tmp_path / "new.csv", as_csv(new, ";").encode("utf-16"))
    command("predict", out, tmp_path / "new.csv", "--out", tmp_path / "classes.csv")
    with (tmp_path / "classes.csv").open() as file:
        written = list(csv.DictReader(file))
    assert [row["id"] for row in written] == [row["id"] for row in new]
    assert [row["class"] for row in written] == [model.classes[n] for n in found[:9].argmax(1)]
    assert written[0]["patient_id"] == "'=P0"  # or a spreadsheet would run it
    write(tmp_path / "new.csv", "job,smokes\nclerk,no\n")
    assert "no column seen" in command("predict", out, tmp_path / "new.csv", status=2).err
