"""An evaluation's figures are scikit-learn's on the pooled rows."""

import threading

import numpy as np
import pytest
from sklearn import metrics

from server_app.export import export_files
from server_app.report.page import render
from server_app.service.tokens import Caller
from tests.server_app.test_summaries import loaded
from tests.support.cohorts import NARROW, cohort, patient
from tests.support.files import as_csv, write
from tests.support.rig import OPERATOR, Done, deployed
from tests.support.serving import listening, signed_in
from unlearning.errors import InputError

FIRSTS = {"north": 0, "south": 1000, "west": 2000}
HELD_OUT = {site: range(n + 500, n + 700) for site, n in FIRSTS.items()}


@pytest.fixture
def federation(federate, tmp_path):
    def make(task="classify", offset=-1.5, policy=None, **settings):
        files = {
            s: cohort(tmp_path / f"{s}.csv", range(n, n + 200), task, HELD_OUT[s], offset=offset)
            for s, n in FIRSTS.items()
        }
        nodes = [node | (policy or {}) for node in deployed(tmp_path / "nodes", files)]
        return federate(**NARROW, nodes=nodes, task=task, **settings)

    return make


def evaluated(rig, threshold=0.5, positive="", by=""):
    rig.server.models.defer = lambda task: Done(task())
    return rig.api.evaluate(OPERATOR, threshold, positive, by)


def values(group):
    return {name: figure["value"] for name, figure in group["figures"].items()}


def test_figures_of_classes(federation):
    rig = federation(policy={"group-columns": "Ward"})
    found = evaluated(rig, 0.3, by="ward")
    model, _ = loaded(rig)

    def expected(rows):
        risks = np.array([one["probabilities"]["ill"] for one in model.predict(rows)])
        is_ill = np.array([row["label"] == "ill" for row in rows])
        tenths = (risks * 10).astype(int)
        return {
            "auc": metrics.roc_auc_score(is_ill, risks),
            "log_loss": metrics.log_loss(is_ill, risks),
            "accuracy": metrics.accuracy_score(is_ill, risks > 0.5),
            "sensitivity": metrics.recall_score(is_ill, risks >= 0.3),
            "specificity": metrics.recall_score(~is_ill, risks < 0.3),
            "mean_risk": risks.mean(),
            "calibration_error": pytest.approx(
                abs(np.bincount(tenths, risks - is_ill)).sum() / len(rows), abs=0.015
            ),
        }

    def agree(group, rows):
        wanted = expected(rows)
        assert values(group).pop("calibration_error") == wanted.pop("calibration_error")
        assert {name: values(group)[name] for name in wanted} == pytest.approx(wanted, abs=0.002)

    rows = {site: [patient(n, offset=-1.5) for n in numbers] for site, numbers in HELD_OUT.items()}
    pooled = [row for some in rows.values() for row in some]
    agree(found, pooled)
    agree(found["sites"]["south"], rows["south"])
    agree(found["groups"]["c"], [row for row in pooled if row["ward"] == "C"])
    auc, share = found["figures"]["auc"], np.mean([row["label"] == "ill" for row in pooled])
    assert found["positive"] == "ill" and 0.02 < auc["high"] - auc["low"] < 0.12
    trivial = metrics.log_loss([row["label"] == "ill" for row in pooled], [share] * len(pooled))
    assert found["figures"]["log_loss"]["trivial"] == pytest.approx(trivial, abs=0.001)
    assert np.trapezoid(*np.array(found["curves"]["roc"]).T[::-1]) == pytest.approx(
        auc["value"], abs=0.01
    )
    for rival in ("alone", "unseen"):
        assert (
            0.7
            < values(found["sites"]["west"][rival])["auc"]
            != values(found["sites"]["west"])["auc"]
        )
    with pytest.raises(InputError, match="group-columns"):
        evaluated(rig, by="shoe")


@pytest.mark.parametrize("task", ["regress", "multilabel"])
def test_figures_of_the_other_tasks(task, federation):
    found = values(evaluated(rig := federation(task)))
    rows = [patient(n, task) for numbers in HELD_OUT.values() for n in numbers]
    predictions = loaded(rig)[0].predict(rows)
    if task == "regress":
        true, said = [row["label"] for row in rows], [one["value"] for one in predictions]
        assert found["r2"] == pytest.approx(metrics.r2_score(true, said), abs=0.002)
        assert found["rmse"] == pytest.approx(
            metrics.root_mean_squared_error(true, said), rel=0.005
        )
        assert found["mae"] == pytest.approx(metrics.mean_absolute_error(true, said), rel=0.005)
    else:
        true = np.array([[name in row["label"] for name in ("salty", "surgical")] for row in rows])
        said = np.array([[*one["probabilities"].values()] for one in predictions])
        assert found["auc"] == pytest.approx(metrics.roc_auc_score(true, said), abs=0.002)
        assert found["log_loss"] == pytest.approx(metrics.log_loss(true.flat, said.flat), abs=0.002)


def test_it_is_shown_everywhere_until_a_purge(federation):
    rig = federation(offset=-7, listen="127.0.0.1:0", web_listen="127.0.0.1:0")
    assert "never predicts ill" in evaluated(rig)["notes"][0]
    del rig.server.models.defer
    assert "never predicts" in rig.status()["evaluation"]["notes"][0]
    with listening(rig, working=False, web=True):
        pages = render(rig.ledger), signed_in(rig)[0].get("/model").text
    assert all("<polyline" in page and "What each site gains" in page for page in pages)
    card = export_files(rig.state, rig.ledger, client="north")["model-card.md"].decode()
    assert "| AUC |" in card and "| north |" in card and "south" not in card
    assert "south" not in str(rig.api.latest_evaluation(Caller("desk", "client", "north")))
    assert rig.forget("subject:P500", "north")["untrained"] == 1
    rig.purge()
    assert rig.status()["evaluation"] is None and evaluated(rig)["rows"] == 599


def test_it_is_made_again_when_a_missing_site_returns(federation):
    def when_idle():
        rig.drain()
        if rig.loop._report_is_stale:
            rig.loop._bring_report_up_to_date(threading.Event())
        found = rig.api.latest_evaluation(OPERATOR)
        return found["rows"], found["absent"], found["threshold"], len(found["notes"])

    rig = federation()
    rig.grid.offline = {"south", "west"}
    rig.drain()
    evaluated(rig, threshold=0.1)
    assert when_idle() == (200, 2, 0.1, 1)
    rig.grid.offline = set()
    assert when_idle() == (600, 0, 0.1, 0)


def test_two_evaluations_do_not_differ_by_just_a_person_at_a_wary_site(federation):
    rig = federation(policy={"trust-server": False}, batch_hours=0)
    sizes = [evaluated(rig)["sites"]["north"]["rows"]]
    assert evaluated(rig)["sites"]["north"]["rows"] == sizes[0]
    for number in range(500, 505):
        rig.forget(f"subject:P{number}", "north")
        sizes.append(evaluated(rig)["sites"]["north"]["rows"])
    assert max(sizes) < 196 and max(np.diff(sizes)) > 0


def test_people_on_both_sides_mark_the_scores_as_inflated(federate, tmp_path):
    rows = [
        patient(n) | {"subject": f"P{n // 4}", "split": "train" if n % 4 else "test"}
        for n in range(200)
    ]
    rig = federate(**NARROW, nodes=1, data=str(write(tmp_path / "visits.csv", as_csv(rows))))
    assert "inflated: 50 of" in evaluated(rig)["notes"][0]
