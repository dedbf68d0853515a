import pytest

from tests.support import samples
from tests.support.rig import sent
from tests.support.suites import slow

LONG = {"fused__rounds": 12, "fucrt__rounds": 12, "partition": "iid", "rounds": 6, "audits": "none"}
LONG |= {"seed": samples.MANY_HELD_OUT}


@pytest.mark.parametrize("method", ["fused", *slow("fucrt")])
def test_rounds_end_once_the_class_is_gone(method, federate):
    rig, recognised = federate(method=method, **LONG), {}

    def note(client, order, reply):
        if order.step == "progress":
            recognised[client] = int(sent(reply, "scores")["right"][-1, 1])

    rig.grid.tamper = note
    request = rig.forget("class:one")
    metrics, rounds = request["metrics"], request["rounds"] - 1
    assert rounds < 12
    assert recognised == {"0": 0, "1": 0, "2": 0}  # of the training rows, at the last look
    assert metrics["unlearned"]["fa"] < 10  # at most one of the twelve held-out rows
    assert metrics["unlearned"]["ra"] >= metrics["original"]["ra"] - 3
    fixed = {f"{method}__stop_early": False, f"{method}__rounds": rounds + 1}
    assert federate(method=method, **LONG | fixed).forget("class:one")["rounds"] == rounds + 2


def test_rounds_go_on_while_the_class_is_recognised(federate):
    rig = federate(**LONG | {"fused__rounds": 3, "fused__lr": 1e-6})
    request = rig.forget("class:one")
    assert request["metrics"]["unlearned"]["fa"] > 50
    assert request["rounds"] == 4
    scored = [len(o.models) for c, o, _, _ in rig.grid.log if (c, o.step) == ("0", "progress")]
    assert scored == [2, 1]  # the original only once


@pytest.mark.parametrize(("target", "at"), [("client:1", None), ("class:one", "1")])
def test_other_targets_have_no_known_goal(target, at, federate):
    rig = federate(**LONG | {"fused__rounds": 3})
    assert rig.forget(target, at)["rounds"] == 4
    assert "progress" not in {order.step for _, order, _, _ in rig.grid.log}


def test_without_the_forgotten_rows_all_rounds_are_taken(deploy, sites):
    rig = deploy(fused__rounds=6, audits="none")
    for path, start in zip(sites.values(), (0, 192, 384), strict=True):
        samples.write(path, [r for r in samples.rows(start, start + 192) if r["label"] != "one"])
    assert rig.forget("class:one")["rounds"] == 7
