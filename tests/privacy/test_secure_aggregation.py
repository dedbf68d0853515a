"""Secure aggregation in a whole federation. tests/flower has it with real processes."""

import itertools
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord

from fedforget.deploy.provisioning import make_key, provision
from strategies import Fused, codec
from strategies.messaging import secure_sum
from strategies.messaging.instruction import Instruction
from tests.privacy.conftest import NAMES
from tests.support import samples
from tests.support.rig import LocalGrid, deployed, enrol, sent, simulated
from tests.support.suites import slow
from unlearning.errors import InputError, WorkError
from unlearning.privacy import masks
from unlearning.privacy.roster import Roster, new_key
from unlearning.protocol.declarations import MASKED, TensorSpec, updates_among
from unlearning.protocol.headers import Attempt, ClientHeader
from unlearning.protocol.steps import OPEN_SEEDS, READY
from unlearning.registry import METHODS, load_method

SECURE = {"secure_aggregation": True}
ABLE = [name for name in METHODS if load_method(name).only_totals]
ASKED_FOR = ("analytic", "fedwiper", "fused", "retrain", "finetune")


def apart(one, other):
    a, b = one.model.tensors(), other.model.tensors()
    return max(float((a[name] - b[name]).abs().max()) for name in a.keys() | b.keys())


def listening(rig, group="update"):
    """What the server gets from now on: each masked reply, and each opening of seeds."""
    heard, opened = [], []

    def listen(client, order, reply):
        header = codec.decode_header(reply.content, ClientHeader)
        if order.step == OPEN_SEEDS:
            opened.append((order.attempt, header.seeds))
        elif order.attempt and not header.failure:
            words = sent(reply, group)[MASKED].numpy().view(np.uint64)
            heard.append((client, order.attempt, words))

    rig.grid.tamper = listen
    return heard, opened


def looks_random(words):
    """An update's integers are small, so nearly all their top bytes are 0 or 255."""
    return np.isin(words >> np.uint64(56), (0, 255)).mean() < 0.05


@pytest.mark.parametrize("name", [*ASKED_FOR, *slow(*(n for n in ABLE if n not in ASKED_FOR))])
def test_method_gives_the_plain_result_and_stays_exact(name, federate, monkeypatch):
    if name == "fedwiper":  # its sums are floats, whose rounding under masks draws other noise
        monkeypatch.setattr("strategies.base.method.ServerMethod.noise_secret", lambda *_: None)
    given = {"method": name, "nodes": 4, "partition": "iid", "fats__draws": 9}
    rig, plain = federate(**given, **SECURE), federate(**given)
    assert apart(rig, plain) < (1e-3 if name != "analytic" else 1e-30)
    for _, order, *_ in rig.grid.log:
        assert bool(order.attempt) >= bool(updates_among(order.expects))

    request = rig.forget("class:two")
    assert request["status"] == "done", request["error"]
    assert request["privacy"] == {"secure_aggregation": True, "epsilon": None}
    assert request["guarantee"] == plain.forget("class:two")["guarantee"]
    if request["guarantee"] == "exact":
        before = rig.digest
        leaving = rig.forget("client:1")
        assert rig.digest == federate(**given, **SECURE, exclude="class:two;client:1").digest
        assert rig.undo(leaving)["status"] == "done"
        assert rig.digest == before
    assert rig.train()["status"] == "done"


@pytest.mark.parametrize("name", sorted(METHODS.keys() - ABLE))
def test_other_methods_refuse_and_say_why(name, federate):
    with pytest.raises(InputError, match=rf"{name} cannot honour.*own updates.*these: fused, fed"):
        federate(method=name, **SECURE)


def test_settings_and_requests_that_would_show_one_site_are_refused(federate):
    for given, why in (
        ({"method": "fedwiper", "fedwiper__shard_by": "client"}, "Shard by sample or by subject"),
        ({"max_update_ratio": 5}, "max-update-ratio compares"),
        ({"nodes": 2}, "needs 3 clients or more"),
    ):
        with pytest.raises(InputError, match=why):
            federate(**given, **SECURE)
    rig = federate(**SECURE)
    with pytest.raises(InputError, match="own updates, which secure aggregation hides"):
        rig.submit("client:1", method="gradient-ascent")
    rig.config["secure-aggregation"] = False
    with pytest.raises(InputError, match=r"made with secure-aggregation=True"):
        rig.open()


def test_late_reply_and_repeated_round_show_no_update(with_kits):
    rig, plain = with_kits(**SECURE, rounds=1), with_kits(rounds=1)
    heard, opened = listening(rig)
    rig.grid.silent = plain.grid.silent = {"south"}  # its reply is made, and comes too late
    assert list(rig.train()["left_out"]) == list(plain.train()["left_out"]) == ["south"]
    assert apart(rig, plain) < 1e-5

    first, second = ([w for _, a, w in heard if len(a.nonces) == n] for n in (4, 3))
    ((attempt, seeds),) = opened
    assert (len(first), len(second), sorted(attempt.nonces)) == (4, 3, ["east", "north", "west"])
    total = masks.unmasked("update", sum(second), seeds.values())
    assert not looks_random(total)
    # Its pairs' masks cancel in the first total, and yet that total tells nothing.
    assert all(map(looks_random, [*first, *second, sum(first), sum(first) - total]))
    own = {client: words for client, one, words in heard if one == attempt}
    assert all(looks_random(masks.unmasked("update", own[c], [seeds[c]])) for c in own)


def test_total_that_would_be_thrown_away_is_never_opened(with_kits):
    rig = with_kits(**SECURE, method="retrain", rounds=1)
    _, opened = listening(rig)

    def fall_silent(client, order, reply, listen=rig.grid.tamper):
        rig.grid.silent |= {"south"} if order.attempt else set()
        listen(client, order, reply)

    rig.grid.tamper = fall_silent
    request = rig.forget("subject:person-13", at="north")
    assert (request["waiting_for"], opened) == (["south"], [])


def test_dropout_before_the_seeds_needs_no_second_attempt(with_kits):
    rig = with_kits(**SECURE, rounds=1)

    def drop_out(client, order, reply):
        rig.grid.silent |= {client} if (order.step, client) == (OPEN_SEEDS, "east") else set()

    rig.grid.tamper = drop_out
    rig.grid.log.clear()
    assert rig.train()["left_out"] == {}
    steps = [(order.step, client) for client, order, *_ in rig.grid.log if order.attempt]
    assert sorted(steps[:4]) == [("retrain.train", name) for name in NAMES]
    assert steps[4:] == [(OPEN_SEEDS, "east"), (OPEN_SEEDS, "north")]


def test_no_label_serves_twice_even_for_a_restored_site(with_kits, tmp_path):
    rig = with_kits(**SECURE, rounds=1)
    state = Path(rig.nodes["north"]["state"])
    shutil.copytree(state, tmp_path / "backup")
    heard, _ = listening(rig)
    assert rig.train()["left_out"] == {}
    used, federation = heard[0][1], rig.server.federation
    trainer = rig.server.model.strategy("retrain", rig.server.model.context())
    again = replace(trainer.plain_round(rig.model, 1).asks["north"], attempt=used)
    for is_restored in (False, True):
        if is_restored:
            shutil.rmtree(state)
            shutil.copytree(tmp_path / "backup", state)
            rig.grid.memories.clear()
        assert not federation._as_sent({"north": again}, trainer.context)
        assert federation.clients.online["north"].header.failure.kind == "stale"

    # The server's nonces are out of date now, which costs an attempt and no site.
    assert rig.train()["left_out"] == {}
    nonces = [attempt.nonces[client] for client, attempt, _ in heard]
    assert len(nonces) == len({*nonces}) >= 8
    for (_, _, one), (_, _, other) in itertools.combinations(heard, 2):
        assert looks_random(one - other)


def test_site_takes_part_only_as_the_signed_roster_allows(with_kits, tmp_path):
    rig = with_kits(**SECURE, rounds=1)
    federation, old = rig.server.federation, Roster.read(rig.directory)
    trainer = rig.server.model.strategy("retrain", rig.server.model.context())
    step = trainer.plain_round(rig.model, 1).asks["north"]

    def answer(roster, names=NAMES):
        federation.ask({"north": Instruction(READY)}, trainer.context)
        nonces = dict.fromkeys(names, federation.clients.online["north"].nonce)
        asks = {"north": replace(step, attempt=Attempt(roster=roster, nonces=nonces))}
        replies = federation._as_sent(asks, trainer.context)
        return "masked" if replies else federation.clients.decline_reasons["north"]

    assert answer(old) == "masked"
    invented = old.keys | {"west": masks.public_text(new_key(tmp_path))}
    assert "not signed" in answer(old.model_copy(update={"keys": invented}))
    assert "not signed" in answer(Roster(keys=old.keys))
    assert "not on the roster" in answer(old, (*NAMES, "ghost"))
    assert "among 3 sites or more" in answer(old, ("north", "west"))
    provision(rig.kits, revoke=["west"])
    assert answer(Roster.read(rig.kits / "server"), NAMES[:3]) == "masked"
    assert "older than" in answer(old)
    with pytest.raises(WorkError, match="no update without a mask"):
        federation._as_sent({"north": step}, trainer.context)
    disguised = {n: s.model_copy(update={"kind": "count"}) for n, s in step.expects.items()}
    with pytest.raises(WorkError, match="no update without a mask"):
        federation._as_sent({"north": replace(step, expects=disguised)}, trainer.context)


def test_site_joins_once_its_key_is_on_the_roster(with_kits, files, tmp_path):
    rig = with_kits(**SECURE, names=NAMES[:3], method="analytic")
    (node,) = deployed(tmp_path / "late", {"west": files["west"]})
    provision(rig.kits, clients=["west"])
    (rig.kits / "clients/west/masking.key").unlink()  # as in a kit of an earlier release
    rig.grid.nodes[2] = node | {"kit": str(rig.kits / "clients/west")}
    rig.drain()
    assert "run: fedforget make-key KIT" in rig.status()["refused_nodes"][0]

    make_key(rig.kits / "clients/west")
    rig.grid.nodes[3] = rig.grid.nodes.pop(2)
    assert "provision --key west=KEY" in rig.train()["left_out"]["west"]
    enrol([*rig.nodes.values(), node], rig.kits, rig.directory)
    assert list(rig.train()["admitted"]) == ["west"]
    assert rig.digest == with_kits(method="analytic").digest
    assert not rig.model.private

    assert rig.forget("client:east")["rounds"] == 1
    assert rig.digest == with_kits(method="analytic", names=NAMES[1:]).digest
    rig.grid.offline.add("south")
    assert "south" in rig.train()["error"]  # a total without it would lose its rows


def test_replay_skips_a_round_that_would_have_had_too_few(with_kits):
    rig, without = (with_kits(**SECURE, method="retrain", rounds=1, start=False) for _ in "ab")
    rig.open().grid.offline.add("west")
    rig.drain()
    rig.grid.offline.clear()
    rig.train()
    assert rig.forget("client:east")["status"] == "done"

    without.config["exclude"] = "client:east"
    without.open()
    strategy = without.server.model.strategy(
        "retrain", replace(without.server.model.context(), history=[[]])
    )
    model, _ = strategy.train(strategy.initial(), 1)
    assert rig.digest == model.digest(rig.server.federation.base)


def test_audit_masks_its_updates_too(federate):
    rig = federate(**SECURE, compare=True, method="finetune", min_count=3)
    tests = {test["test"] for test in rig.forget("class:two")["audit"]["tests"]}
    assert {"probe", "relearning"} <= tests
    assert all(order.attempt for _, order, *_ in rig.grid.log if order.step == "inspect")


def test_flowers_own_loop_masks(data, tmp_path):
    def trained(name, **more):
        given = {key.replace("_", "-"): value for key, value in samples.QUICK.items()}
        given |= {"data": str(data), "rounds": "", "state": str(tmp_path / name), **more}
        strategy = Fused.for_grid(grid := LocalGrid(simulated(3)), given)
        return strategy.start(grid, ArrayRecord(), 2).arrays.to_torch_state_dict(), grid.log

    (secure, log), (plain, _) = trained("a", **{"secure-aggregation": True}), trained("b")
    assert sum(bool(order.attempt and order.expects) for _, order, *_ in log) == 6
    torch.testing.assert_close(secure, plain, atol=1e-4, rtol=0)


def test_method_that_wrongly_claims_to_need_only_totals_is_stopped():
    own = TensorSpec.counted("gradient", {"change": torch.zeros(3)}, "each")
    with pytest.raises(WorkError, match="must not declare only_totals"):
        secure_sum.updates_of(dict.fromkeys(NAMES, Instruction("step", {"change": own})))
