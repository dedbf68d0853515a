"""Tables under a summary: true risks, the other two tasks, and what a change of it takes."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import fedforget
from server_app.export import export
from tests.support.cohorts import NARROW, TABLE, cohort, patient
from tests.support.files import as_csv, write
from tests.support.rig import deployed
from unlearning.errors import InputError
from unlearning.recipes import configuration

NEW = range(50_000, 50_400)


def loaded(rig, onnx=False):
    export(rig.state, rig.ledger, directory := rig.directory.with_suffix(".model"), onnx, True)
    return fedforget.load(directory), directory


def risks(model, rows):
    return np.array([one["probabilities"]["ill"] for one in model.predict(rows)])


@pytest.fixture
def wards(tmp_path):
    firsts = {"north": 0, "south": 1000, "west": 2000}
    return {
        site: cohort(tmp_path / f"{site}.csv", range(n, n + 300), held_out=range(n + 500, n + 560))
        for site, n in firsts.items()
    }


@pytest.mark.parametrize("kind", ["new", "with noise", "of the earlier reading"])
@pytest.mark.filterwarnings("ignore:The ")
def test_rare_outcome_gets_its_true_risk(kind, federate, tmp_path, monkeypatch):
    data = cohort(tmp_path / "rare.csv", range(6000), held_out=NEW, offset=-5.5)
    if kind == "of the earlier reading":
        monkeypatch.setattr(configuration, "_is_summarised", lambda settings: False)
    rig = federate(
        **TABLE, data=data, nodes=1, analytic__width=128, epsilon=8 * ("noise" in kind) or ""
    )
    assert (rig.model.summary is None) == (kind != "new")
    rows = [patient(n, offset=-5.5) for n in range(6000)]
    found, is_ill = risks(loaded(rig)[0], rows), np.array([row["label"] == "ill" for row in rows])
    assert 0.02 < is_ill.mean() < 0.04
    assert found.mean() == pytest.approx(is_ill.mean(), rel=0.3)
    assert found[is_ill].min() > 0


def test_people_are_held_out_whole(federate, tmp_path):
    """Each has a coin's toss as the label, and a number that gives them away."""
    tosses = np.random.default_rng(0).integers(2, size=300)
    rows = [
        {"id": n, "subject": f"P{n // 6}", "trait": f"t{n // 6}", "label": "ab"[tosses[n // 6]]}
        for n in range(1800)
    ]
    rig = federate(**TABLE, data=str(write(tmp_path / "visits.csv", as_csv(rows))))
    assert rig.status()["test_score"] < 72
    samples = {rig.preview(f"subject:P{n}")["samples"] for n in range(30)}
    assert samples == {0, 6}


@pytest.mark.parametrize("method", ["analytic", "fedwiper", "retrain", "fused"])
@pytest.mark.parametrize("task", ["regress", "multilabel"])
def test_task_learns_forgets_and_exports(task, method, federate, tmp_path):
    data = cohort(tmp_path / "cohort.csv", range(450), task, NEW[:100])
    quick = NARROW if method == "analytic" else TABLE | {"method": method, "rounds": 4}
    rig = federate(**quick, data=data, task=task)
    assert rig.status()["test_score"] > 75
    request = rig.forget("subject:P3")
    assert request["samples"] == 1 and request["metrics"]["unlearned"]["ta"] > 70
    model, directory = loaded(rig, onnx=method in ("analytic", "fedwiper"))
    rows = [patient(n, task) for n in NEW[100:200]]
    pairs = list(zip(model.predict(rows), rows, strict=True))
    if task == "regress":
        assert np.std([one["value"] - row["label"] for one, row in pairs]) < 200
    else:
        assert np.mean(["|".join(one["classes"]) == row["label"] for one, row in pairs]) > 0.75
    if (directory / "model.onnx").exists():
        inputs = model.prepare(rows)
        session = onnxruntime.InferenceSession(directory / "model.onnx")
        (outputs,) = session.run(None, {"inputs": inputs.numpy()})
        with torch.no_grad():
            assert np.allclose(outputs, model(inputs), rtol=0.01, atol=0.1)


def test_a_class_of_several_leaves_with_its_rows(federate, tmp_path):
    data = cohort(tmp_path / "cohort.csv", range(300), "multilabel", NEW[:50])
    rig = federate(**NARROW, data=data, task="multilabel")
    salty = [n for n in range(300) if "salty" in patient(n, "multilabel")["label"]]
    plain = next(n for n in NEW if patient(n, "multilabel")["label"] == "surgical")
    assert rig.forget("class:salty")["samples"] == len(salty)
    rig.purge()
    assert rig.status()["classes"] == ["surgical"]
    rest = cohort(tmp_path / "rest.csv", sorted({*range(300)} - {*salty}), "multilabel", [plain])
    stated = {"classes": "surgical", "data": rest, "task": "multilabel"}
    assert rig.digest == federate(**NARROW | stated).digest


@pytest.mark.parametrize("task", ["regress", "multilabel"])
def test_sites_that_hide_their_rows_send_no_totals(task, federate, tmp_path):
    data = cohort(tmp_path / "cohort.csv", range(3000), task, NEW)
    hidden = TABLE | {"data": data, "task": task, "epsilon": 8, "analytic__width": 64, "nodes": 1}
    if task == "regress":
        with pytest.raises(InputError, match="label-range=0,100"):
            federate(**hidden)
        hidden["label_range"] = "4000,6000"
    rig = federate(**hidden, batch_hours=0)
    assert rig.status()["test_score"] > (5 if task == "regress" else 40)
    assert rig.forget("subject:P3")["samples"] == 1
    assert rig.purge()["status"] == "done" and rig.forget("subject:P4")["samples"] == 1
    assert not any("totals" in str(order.expects) for _, order, *_ in rig.grid.log)


def test_request_that_changes_the_summary_needs_every_site(deploy, wards):
    with Path(wards["north"]).open("a") as file:
        file.write("V300,P300,14000,A,40,ill,train\n")  # it widens the column's spread
    rig, outlier = deploy(wards, **NARROW), "subject:P300"
    assert not any("summary" in text for text in rig.preview("subject:P1", "north")["warnings"])
    assert any("every site" in text for text in rig.preview(outlier, "north")["warnings"])
    rig.grid.offline = {"west"}
    rig.drain()
    assert rig.preview(outlier, "north")["waiting_for"] == ["west"]
    assert rig.forget("subject:P1", "north")["status"] == "done"
    request = rig.forget(outlier, "north")
    assert request["status"] == "waiting" and request["waiting_for"] == ["west"]
    before, rig.grid.offline = rig.model.summary, set()
    rig.drain()
    assert rig.status(request["id"])["status"] == "done" and rig.model.summary != before


def test_explanations_find_the_column_and_add_up(deploy, wards):
    model, _ = loaded(deploy(wards, **NARROW))
    columns = model.explain()
    assert [one["name"] for one in columns] == ["sodium", "ward", "shoe"]
    (low, lowest), *_, (high, highest) = columns[0]["curve"]
    assert 135 < low < high < 145 and lowest < -1 and highest > 1
    (one,) = model.predict({"sodium": 143, "ward": "C", "shoe": 40}, explain=True)
    explanation, risk = one["explanation"], one["probabilities"]["ill"]
    assert next(iter(explanation["columns"])) == "sodium" and explanation["columns"]["ward"] > 0
    total = explanation["baseline"] + sum(explanation["columns"].values())
    assert total == pytest.approx(np.log(risk / (1 - risk)), abs=0.02)


def test_cells_unlike_those_of_training_are_flagged(deploy, wards, command, tmp_path):
    model, directory = loaded(deploy(wards, **NARROW))
    assert not any("flags" in one for one in model.predict([patient(n) for n in NEW]))
    odd = [{"sodium": "150 mmol"}, {"sodium": 1400}, {"ward": 3}, {"ward": "Ward C"}]
    odd += [{"shoe": "2024-01-31"}]
    new = write(tmp_path / "new.csv", as_csv([patient(1) | cells for cells in odd]))
    result = command("predict", directory, new, "--explain", "--json")
    flags = [one["flags"] for one in result.json["predictions"]]
    assert [[*one] for one in flags] == [[*cells] for cells in odd]
    assert "far outside" in flags[1]["sodium"] and "line 3" in result.err
    command("predict", directory, new, "--explain", "--out", tmp_path / "out.csv")
    assert "effect of sodium" in (tmp_path / "out.csv").read_text().partition("\n")[0]


@pytest.mark.parametrize("task", ["classify", "regress", "multilabel"])
@pytest.mark.parametrize("method", ["analytic", "fedwiper"])
def test_named_network_forgets_a_row_of_a_table_exactly(method, task, federate, tmp_path):
    def trained(name, people):
        files = {
            site: cohort(tmp_path / name / f"{site}.csv", people[site], task) for site in people
        }
        settings = TABLE | {"method": method, "model": "mlp", "rounds": 1, "task": task}
        return federate(**settings, nodes=deployed(tmp_path / name, files))

    rig = trained("all", {"north": range(100), "south": range(100, 200)})
    assert rig.forget("subject:P0", "north")["samples"] == 1
    assert rig.digest == trained("less", {"north": range(1, 100), "south": range(100, 200)}).digest
    model, _ = loaded(rig)
    assert len(model.predict([patient(n, task) for n in NEW[:3]])) == 3


def test_unexpected_error_at_a_site_leaves_its_place_and_no_data(deploy, wards, monkeypatch):
    def broken(*_):
        raise ValueError("P" + "3")

    rig = deploy(wards, **NARROW)
    monkeypatch.setattr("client_app.app.carry_out", broken)
    assert "last-crash.log in its state" in rig.train()["error"]
    logs = [Path(node["state"], "last-crash.log") for node in rig.grid.nodes.values()]
    assert all("in broken" in log.read_text() and "P3" not in log.read_text() for log in logs)
