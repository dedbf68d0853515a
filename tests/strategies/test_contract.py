"""What every registered method promises. Registering one enrols it here."""

import pytest
from flwr.app import ArrayRecord
from flwr.serverapp.strategy import Strategy

import strategies
from strategies.base.method import load_strategy
from tests.support.rig import LocalGrid, simulated
from tests.support.suites import main_methods_quick, slow
from unlearning.errors import InputError
from unlearning.protocol.targets import KINDS
from unlearning.registry import METHODS, load_method
from unlearning.tensors import digest

FIRST = list(METHODS)[: list(METHODS).index("retrain") + 1]  # so that a new one changes no test
DRAWN = {"fats__draws": 3}  # so that three rounds use every client


def listed(refusal):
    names = str(refusal).partition("These methods can: ")[2].removesuffix(".").split(", ")
    return ", ".join(name for name in names if name in FIRST)


def case(name, kind):
    """To a method, samples are a subject's rows under other ids."""
    is_slow = kind == "samples" and name != "analytic"
    return pytest.param(name, kind, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize(("name", "kind"), [case(name, kind) for name in METHODS for kind in KINDS])
def test_method_keeps_its_promises(name, kind, federate, targets):
    method, rig = load_method(name), federate(method=name, partition="iid", sata__floor=20, **DRAWN)
    before = rig.digest
    if kind not in method.targets:
        with pytest.raises(InputError, match=f"Method {name} cannot.*These methods can:.*retrain"):
            rig.submit(targets[kind])
        assert (rig.digest, rig.status()["requests"]) == (before, [])
        return

    preview = rig.preview(targets[kind])
    assert rig.digest == before
    request = rig.forget(targets[kind])
    assert (request["status"], request["guarantee"]) == ("done", method.guarantee), request["error"]
    assert request["model_before"] == before != request["model_after"] == rig.digest
    assert 0 < request["samples"] == preview["samples"]
    assert request["rounds"] <= preview["expected"]["rounds"]
    assert set(request["metrics"]["unlearned"]) == {"fa", "ra", "ta"}

    again = rig.forget(targets[kind])
    assert (again["samples"], again["model_after"]) == (0, request["model_after"])
    assert "already been forgotten" in again["note"]

    if method.guarantee == "exact":
        assert (
            rig.digest
            == federate(method=name, partition="iid", exclude=targets[kind], **DRAWN).digest
        )
    rig.undo(again)
    rig.undo(request)
    assert rig.digest == before

    assert rig.forget(targets[kind])["model_after"] == request["model_after"]
    rig.purge()
    assert rig.digest == request["model_after"] == rig.model.digest(rig.server.federation.base)
    assert rig.train()["status"] == "done"


@pytest.mark.parametrize("name", main_methods_quick())
def test_retraining_fits_every_federation(name, federate):
    rig = federate(method=name)
    request = rig.forget("class:one", method="retrain")
    assert request["guarantee"] == "exact"
    assert rig.digest == federate(method=name, exclude="class:one").digest


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_method_runs_on_the_embedded_data_with_default_settings(name, tmp_path):
    from server_app.app import run

    exact = load_method(name).guarantee == "exact"
    measuring = {"compare": exact, "audits": "none"}  # it changes no model, and takes the longest
    summary = run(
        LocalGrid(simulated(5)), {"state": str(tmp_path / "s"), "method": name, **measuring}
    )
    (request,) = summary["requests"]
    assert request["status"] == "done"
    assert summary["training"]["ta"] > 90
    assert request["metrics"]["unlearned"]["ra"] > 90
    assert (request["audit"]["verdict"] == "exact") == exact
    if request["target"] == "class:3" and name not in (
        "finetune",
        "gradient-ascent",
        "fudp",
        "fumd",
    ):
        assert request["metrics"]["unlearned"]["fa"] < 10


@pytest.mark.parametrize("name", main_methods_quick())
def test_flowers_own_loop_trains_the_same_model(name, federate):
    rig = federate(method=name, rounds=2)
    strategy = load_strategy(name)(rig.server.federation, rig.server.model.form)
    assert isinstance(strategy, Strategy)
    assert getattr(strategies, type(strategy).__name__) is type(strategy)
    result = strategy.start(rig.grid, ArrayRecord(), num_rounds=2)
    assert digest(result.arrays.to_torch_state_dict(), rig.server.federation.base) == rig.digest
    assert result.evaluate_metrics_clientapp[2]["ta"] == rig.status()["training"]["ta"]


@pytest.mark.parametrize(
    ("training", "method", "target", "able"),
    [
        (
            "fused",
            "fedwiper",
            "class:one",
            "fused, fucrt, finetune, gradient-ascent, fudp, fumd, retrain",
        ),
        ("fused", "sata", "client:0", "fused, finetune, gradient-ascent, fumd, retrain"),
        ("analytic", "fused", "class:one", "analytic, retrain"),
        ("safa", "fused", "client:0", "safa, retrain"),
    ],
)
def test_unprepared_method_is_refused_with_those_that_can(training, method, target, able, federate):
    with pytest.raises(InputError, match="These methods can: ") as refusal:
        federate(method=training).submit(target, method=method)
    assert listed(refusal.value) == able


@pytest.mark.parametrize("training", ["sata", "foul"])
@pytest.mark.parametrize("method", ["fused", *slow("fucrt", "finetune")])
def test_methods_without_preparation_edit_other_task_vectors(training, method, federate):
    rig = federate(method=training, rounds=6, partition="iid")
    request = rig.forget("class:one", method=method)
    assert request["status"] == "done", request["error"]
    assert request["model_after"] != request["model_before"]


@pytest.mark.parametrize(
    ("method", "target", "deleted"),
    [("fucrt", "class:two", ("north", "south", "west")), ("foul", "client:west", ("west",))],
)
def test_method_that_needs_deleted_data_refuses(method, target, deleted, deploy, sites):
    from tests.support import samples

    rig = deploy(method=method)
    before = rig.digest
    for name, start in (("north", 0), ("south", 192), ("west", 384)):
        if name in deleted and method == "foul":
            sites[name].unlink()
        elif name in deleted:
            kept = [row for row in samples.rows(start, start + 192) if row["label"] != "two"]
            samples.write(sites[name], kept)
    request = rig.forget(target)
    assert request["status"] == "failed"
    assert "already been deleted" in request["error"]
    assert listed(request["error"]) == "fused, finetune, retrain"
    assert rig.digest == before
