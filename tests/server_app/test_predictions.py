"""An exported model, on rows in whatever form a caller has them."""

import csv
import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fedforget
from tests.support.files import as_csv, write
from tests.support.rig import OPERATOR
from tests.support.serving import QUICK
from unlearning.export.files import write_files

ROWS = [
    {
        "Age": None if n % 7 == 3 else 20 + n % 50,
        "smoker": n % 3 == 0,
        "ward": "ABC"[n % 3],
        "seen": datetime.date(2025, 1 + n % 12, 1 + n % 28),
        "label": "xyz"[n % 3],
    }
    for n in range(120)
]
FORMS = {
    "one path": str,
    "dicts": lambda path: ROWS,
    "columns": lambda path: {name: [row[name] for row in ROWS] for name in ROWS[0]},
    "frame": lambda path: pd.read_csv(path, parse_dates=["seen"]),
    "nullable frame": lambda path: pd.read_csv(path).convert_dtypes(),
    "arrays": lambda path: {
        name: cells.to_numpy() for name, cells in pd.read_csv(path, parse_dates=["seen"]).items()
    },
    "arrow": lambda path: pa.Table.from_pylist(ROWS),
}


@pytest.fixture
def table(deploy, tmp_path):
    path = write(tmp_path / "rows.csv", as_csv(ROWS))
    write_files(tmp_path / "model", deploy({"north": path}, **QUICK).api.export(OPERATOR))
    return path


def test_every_form_gives_the_files_inputs(table):
    model = fedforget.load(table.with_name("model"))
    expected = model.prepare([table])
    for name, form in FORMS.items():
        assert model.prepare(form(table)).equal(expected), name
    (one,) = model.predict(ROWS[1])
    assert (one["class"], list(one["probabilities"])) == ("y", ["x", "y", "z"])
    assert sum(one["probabilities"].values()) == pytest.approx(1, abs=1e-3)


def test_what_could_be_misread_is_refused_or_pointed_out(table):
    model = fedforget.load(table.with_name("model"))
    for given, message in [
        (np.zeros((2, 4)), "names of their columns"),
        ({"age": [1, 2], "ward": ["A"]}, "differ in length"),
        ({"aeg": 50, "smoker": True, "ward": "A", "seen": None}, "no column age"),
    ]:
        with pytest.raises(fedforget.InputError, match=message):
            model.predict(given)
    with pytest.warns(UserWarning, match="No feature has a value in row 2"):
        model.predict([ROWS[0], dict.fromkeys(ROWS[0])])


def test_file_of_predictions_has_every_classes_probability(table, command):
    command("predict", table.with_name("model"), table, "--out", out := table.with_name("out.csv"))
    for row in csv.DictReader(out.open()):
        shares = {name: float(row[f"probability {name}"]) for name in "xyz"}
        assert shares[row["class"]] == float(row["probability"]) == max(shares.values())
