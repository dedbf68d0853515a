"""The audits must catch a model that remembers, and must not accuse one that does not."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import fedforget
from server_app.ledger import lookup
from server_app.ledger.records import RetrainJob
from strategies.queries import auditing
from tests.support import samples
from tests.support.rig import OPERATOR, sent
from tests.support.suites import slow
from unlearning.audits import counting, statistics
from unlearning.audits.verdict import Measurements, judge
from unlearning.protocol.targets import Target
from unlearning.rows.table import ROW

ALARMS = ("detected", "over-forgotten")
BACKDOOR = {"canary": "backdoor", "forget": "client:0", "partition": "iid", "rounds": 25}


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    """Random pixels with random labels: all that a model gets right, it has memorised."""
    random = np.random.default_rng(0)
    rows = [
        {
            "image": samples.png(random.integers(256, size=(8, 8), dtype=np.uint8)),
            "label": samples.CLASSES[random.integers(5)],
            "id": f"scan-{number:04}",
        }
        for number in range(900)
    ]
    directory = tmp_path_factory.mktemp("noise")
    samples.write(directory / "train.parquet", rows[:450])
    samples.write(directory / "test.parquet", rows[450:])
    return str(directory)


def audited(rig, target, variants):
    """An audit in which the original, or a retraining with other batches, stands as unlearned."""
    server = rig.server
    context = server.model.context([target])

    def model(variant):
        if variant is None:
            return rig.model
        return server.model.strategy("retrain", replace(context, variant=variant)).retrain()

    models = [rig.model, *map(model, variants)]
    tests = server.settings.chosen_audits
    return auditing.audit(server.federation, server.model.form, context, models, tests)[0].audit


def outcomes(audit):
    return {test["test"]: test["outcome"] for test in audit["tests"]}


@pytest.mark.parametrize("references", [(), (0, 1)])
def test_memorised_data_left_unchanged_is_detected(references, federate, noise):
    rig = federate(data=noise, partition="iid", rounds=20, local_epochs=4)
    audit = audited(rig, Target("client", ("0",)), (None, *references))
    assert audit["verdict"] == "detected"
    attacks = ["membership-loss", "membership-rmia"][: 1 + bool(references)]
    assert [outcomes(audit)[attack] for attack in attacks] == ["detected"] * len(attacks)


@pytest.mark.slow
def test_retrained_model_is_rarely_accused(federate, noise, data):
    verdicts, tests = [], 0
    for seed in range(20):
        rig = federate(seed=seed, data=noise if seed % 2 else str(data), nodes=2, rounds=3)
        ids = tuple(samples.scans(0, 150))
        targets = [Target("client", ("0",)), Target("class", ("two",)), Target("samples", ids)]
        target = targets[seed % 3].pseudonymised(rig.state.secret())
        verdicts.append((audit := audited(rig, target, (2, 0, 1)))["verdict"])
        tests += len(audit["tests"])
    assert tests > 4 * len(verdicts)  # they had their chance to err
    assert sum(verdict in ALARMS for verdict in verdicts) <= 0.05 * len(verdicts), verdicts


@pytest.mark.parametrize("rows", [15, 100, 1000])
@pytest.mark.parametrize("false_alarm", [0.01, 0.05])
def test_all_tests_together_keep_the_false_alarm_budget(rows, false_alarm):
    random, trials, alarms = np.random.default_rng(rows), 200, 0

    def paired():
        ease = random.beta(0.4, 0.1, rows)  # models agree on most rows, as real ones do
        hits = random.random((4, rows)) < ease
        return statistics.Paired(hits.astype(int) @ hits.T, rows)

    for _ in range(trials):
        bins = random.dirichlet(np.ones(8))
        found = Measurements(
            models=4,
            **{
                name: paired()
                for name in ("forgotten", "retained", "probe", "relearning", "attack")
            },
            histograms=random.multinomial(rows, bins, (2, 4, 2)),
        )
        alarms += judge(found, false_alarm)["verdict"] in ALARMS
    assert alarms <= false_alarm * trials


@pytest.mark.parametrize("max_drop", [5, 100])
def test_wrecked_model_is_over_forgotten_or_not_published(max_drop, federate):
    wrecking = {"gradient_ascent__recovery_rounds": 0, "gradient_ascent__lr": 0.1}
    rig = federate(partition="iid", rounds=10, compare=True, max_drop=max_drop, **wrecking)
    before, request = rig.digest, rig.forget("client:1", method="gradient-ascent")
    if max_drop == 5:
        assert (request["status"], rig.digest) == ("failed", before)
    else:
        assert request["audit"]["verdict"] == "over-forgotten"


def test_twenty_samples_without_signal_are_inconclusive(federate, tmp_path):
    rig = federate(nodes=1, rounds=8, compare=True)
    request = rig.forget(samples.id_list(tmp_path / "ids.txt", samples.scans(12, 32)))
    assert request["samples"] in range(18, 23)
    assert request["audit"]["verdict"] == "inconclusive"
    assert outcomes(request["audit"])["membership-loss"] == "powerless"
    assert "even in the original" in request["audit"]["reason"]


@pytest.mark.parametrize("compare", [False, *slow(True)])
def test_backdoor_that_survives_is_detected(compare, federate):
    rig = federate(method="finetune", finetune__rounds=1, compare=compare, **BACKDOOR)
    (request,) = rig.status()["requests"]
    assert min(request["metrics"][model]["asr"] for model in ("original", "unlearned")) > 50
    assert request["audit"]["verdict"] == outcomes(request["audit"])["canary"] == "detected"
    events = fedforget.verify(rig.api.receipt(OPERATOR, request["id"]), rig.state.public_key)[
        "events"
    ]
    assert (events[-1]["verdict"], events[-1]["reason"]) == ("detected", request["audit"]["reason"])


@pytest.mark.slow
def test_flipped_labels_are_traced(federate, noise):
    settings = {"data": noise, "partition": "iid", "rounds": 20, "local_epochs": 4, "compare": True}
    rig = federate(canary="label-flip", forget="client:0", method="fedrecovery", **settings)
    metrics = rig.status()["requests"][0]["metrics"]
    assert metrics["original"]["asr"] > 50 > 35 > metrics["retrain"]["asr"]


@pytest.mark.slow
def test_fallback_upgrades_what_the_audit_does_not_pass(federate):
    settings = {"method": "finetune", "finetune__rounds": 1, "compare": True}
    rig = federate(fallback="retrain", **settings, **BACKDOOR)
    (request,) = rig.status()["requests"]
    never = federate(exclude="client:0", partition="iid", rounds=25)
    assert (request["guarantee"], request["fallback"]) == ("exact", "done")
    assert request["model_after"] == rig.digest == never.digest
    assert (request["upgraded_from"]["verdict"], request["audit"]["verdict"]) == (
        "detected",
        "exact",
    )
    assert request["metrics"]["unlearned"]["asr"] == request["metrics"]["retrain"]["asr"] < 20
    events = fedforget.verify(rig.api.receipt(OPERATOR, request["id"]), rig.state.public_key)[
        "events"
    ]
    assert [event["event"] for event in events] == ["forgotten", "audited", "upgraded", "audited"]


@pytest.mark.parametrize(
    ("fallback", "guarantee"), [("retrain", "approximate"), ("always", "exact")]
)
def test_only_always_retrains_after_an_audit_that_passes(fallback, guarantee, federate):
    settings = {"data": "digits", "classes": "", "rounds": 6, "partition": "iid", "audits": "none"}
    rig = federate(fallback=fallback, compare=True, **settings)
    request = rig.forget("class:3,5", method="fucrt")
    assert request.get("upgraded_from", request["audit"])["verdict"] == "not-detected"
    assert request["guarantee"] == guarantee


def test_fallback_replaces_a_result_that_loses_too_much(federate):
    wrecking = {"gradient_ascent__recovery_rounds": 0, "gradient_ascent__lr": 0.1}
    rig = federate(partition="iid", max_drop=5, fallback="retrain", **wrecking)
    request = rig.forget("client:1", method="gradient-ascent")
    assert (request["guarantee"], request["fallback"]) == ("exact", "done")
    assert rig.digest == federate(partition="iid", exclude="client:1").digest


def test_fallback_waits_for_a_client_and_holds_up_nothing(federate):
    rig = federate(fallback="always")
    rig.grid.offline = {"2"}
    request = rig.forget("class:one")
    assert (request["guarantee"], request["fallback"]) == ("reversible", "pending")
    assert rig.train()["status"] == rig.purge()["status"] == "done"
    rig.grid.offline = set()
    rig.drain()
    assert rig.status(request["id"])["guarantee"] == "exact"


def test_retraining_that_has_published_does_not_stand_in_for_a_later_fallback(federate):
    rig = federate(fallback="always")
    name = rig.submit("class:one")
    with rig.ledger.write() as session:
        lookup.add_job(session, "fallback", RetrainJob(upgraded=[]))
    rig.drain()
    assert (rig.status(name)["guarantee"], rig.status(name)["fallback"]) == ("exact", "done")


def test_one_retraining_upgrades_all_and_survives_an_undo(federate):
    rig = federate()
    first = rig.forget("class:one")
    rig.purge()
    second, third = rig.forget("client:1"), rig.forget("subject:person-3")
    job = rig._finished(rig.api.retrain(OPERATOR)["id"])
    assert job["upgraded"] == [first["id"], second["id"], third["id"]]
    assert rig.digest == federate(exclude="class:one;client:1;subject:person-3").digest
    assert rig._finished(rig.api.retrain(OPERATOR)["id"])["upgraded"] == []
    rig.undo(second)
    assert rig.digest == federate(exclude="class:one;subject:person-3").digest
    done = [r for r in rig.status()["requests"] if r["status"] == "done"]
    assert [r["guarantee"] for r in done] == ["exact", "exact"]


def test_audit_renews_a_stale_verdict_and_a_purge_ends_that(federate):
    rig = federate(rounds=6, seed=samples.MANY_HELD_OUT)
    name = rig.forget("class:one")["id"]
    rig.train()
    assert rig.status(name)["audit"]["stale"]
    assert rig._finished(rig.api.audit(OPERATOR, name)["id"])["status"] == "done"
    audit = rig.status(name)["audit"]
    assert "stale" not in audit
    assert {"forgotten-accuracy", "relearning", "probe", "distance"} <= set(outcomes(audit))
    assert audit["time_to_forget"] > 0
    rig.purge()
    assert len(list(rig.state.models.iterdir())) == 1
    rig.grid.log.clear()
    rig._finished(rig.api.audit(OPERATOR, name)["id"])
    assert (rig.status(name)["audit"], rig.grid.log) == (audit, [])


def test_no_histogram_of_a_few_rows_leaves_a_client(federate, tmp_path):
    rig, seen = federate(nodes=1), []
    rig.grid.tamper = lambda client, order, reply: seen.append(sent(reply, "counts"))
    rig.forget(samples.id_list(tmp_path / "ids.txt", samples.scans(12, 20)))
    (counts,) = filter(None, seen)
    assert not counts["histograms"].any()


counts = st.lists(st.integers(0, 20), min_size=6, max_size=6).filter(any).map(np.array)


@given(counts, counts)
def test_auc_of_histograms_is_that_of_their_rows(members, others):
    bins = np.concatenate([np.repeat(np.arange(6), side) for side in (members, others)])
    is_member = np.arange(len(bins)) < members.sum()
    assert statistics.auc(members, others) == pytest.approx(roc_auc_score(is_member, -bins))
    false, true = statistics.roc(members, others)
    assert np.trapezoid(true, false) == pytest.approx(statistics.auc(members, others))


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), max_size=60))
def test_members_and_non_members_have_the_same_classes(drawn):
    rows = np.zeros(len(drawn), ROW)
    rows["label"], rows["draw"] = [label for label, _ in drawn], np.arange(len(drawn))
    is_member = np.array([member for _, member in drawn], bool)
    members, others = counting.matched(rows, is_member, ~is_member)
    assert sorted(rows["label"][members]) == sorted(rows["label"][others])
    assert is_member[members].all()
    assert not is_member[others].any()
