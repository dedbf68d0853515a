"""Served federations in Flower's simulation engine, against the same ones in this process."""

import subprocess

import pytest

import fedforget
from tests.flower.processes import COMMAND, kill_everything, run, server_app, serving, until
from tests.support import samples


@pytest.mark.slow
def test_whole_story_with_real_kills(tmp_path, data, targets, federate):
    settings = samples.QUICK | {"data": data, "rounds": 30, "partition": "iid"}
    state, twin = tmp_path / "served", federate(rounds=30, partition="iid")

    def is_running(name):
        return lambda: operator.status(name)["status"] != "queued"

    with serving(state, **settings) as (launcher, operator):
        first = operator.forget(targets["class"], key="first")
        assert operator.status()["phase"] == "training"
        until(lambda: '"round": 3' in (state / "events.jsonl").read_text())
        server_app(launcher, state).kill()  # the launcher submits the run again
        assert operator.forget(targets["class"], key="first", wait=True)["id"] == first["id"]
        for worker in server_app(launcher, state).children()[:1]:  # as when memory runs out
            worker.kill()
        second = subprocess.run(
            [*COMMAND, "serve", f"state={state}"], capture_output=True, text=True
        )
        assert (second.returncode, "Another server" in second.stderr) == (2, True)
        operator.forget(targets["client"], wait=True)
        until(is_running(operator.forget(targets["subject"], key="third")["id"]))
        kill_everything(launcher)

    with serving(state, **settings) as (launcher, operator):
        before = operator.forget(targets["subject"], key="third", wait=True)["model_after"]
        last = operator.forget(targets["samples"], wait=True)
        assert operator.undo(last["id"], wait=True)["status"] == "undone"
        assert operator.status()["model"] == before != last["model_after"]
        operator.train(2, wait=True)
        assert len(operator.purge()["purged"]) == 3
        status = operator.status()
        receipt = operator.receipt(first["id"])

    for kind in ("class", "client", "subject"):
        twin.forget(targets[kind])
    twin.train(2)
    assert status["model"] == twin.digest
    events = fedforget.verify(receipt, state / "receipts.pub", status["receipt_head"])["events"]
    assert [event["event"] for event in events] == ["forgotten", "audited", "purged"]
    assert fedforget.connect(state).status()["phase"] == "stopped"


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fedwiper", "analytic"])
def test_exact_for_every_kind_of_target(method, tmp_path, data, targets, federate):
    settings = samples.QUICK | {"method": method}
    with serving(tmp_path / "served", data=data, compare=True, **settings) as (_, operator):
        for target in targets.values():
            request = operator.forget(target, wait=True)
            assert request["audit"]["verdict"] == "exact"
            assert request["model_after"] == federate(method=method, exclude=target).digest
            operator.undo(request["id"], wait=True)
        together = [operator.forget(target, wait=True) for target in targets.values()][-1]

    people, scans = ("person-3", "person-20"), samples.scans(100, 130)
    rest = [
        row for row in samples.rows() if row["subject"] not in people and row["id"] not in scans
    ]
    exclude = f"{targets['client']};{targets['class']}"
    never = run(
        tmp_path / "never",
        data=samples.write(tmp_path / "rest.parquet", rest),
        exclude=exclude,
        **settings,
    )
    assert together["model_after"] == never["model"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("training", "methods"), [("sata", ["sata", "safa"]), ("foul", ["foul", "fucrt"])]
)
def test_approximate_methods_are_served(training, methods, tmp_path, data, federate):
    settings = {"method": training, "partition": "iid", "sata__floor": 20}
    twin = federate(**settings)
    with serving(tmp_path / "served", data=data, **samples.QUICK | settings) as (_, operator):
        for number, method in enumerate(methods):
            target = "class:one" if method == "fucrt" else f"client:{number}"
            request = operator.forget(target, method=method, wait=True)
            assert request["model_after"] == twin.forget(target, method=method)["model_after"]
