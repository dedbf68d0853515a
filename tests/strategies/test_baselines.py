import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from strategies.messaging.aggregation import Replies
from strategies.queries.locating import LocateResult
from tests.support import samples
from unlearning.methods import ascent, fudp, fumd, history
from unlearning.protocol.targets import Target
from unlearning.tensors import seeded


def random_tensors(seed, scale=1.0):
    with seeded(seed):
        return {"a": scale * torch.randn(3, 4), "b": scale * torch.randn(5)}


@given(st.integers(0, 99), st.floats(0.01, 10))
def test_projection_stays_in_the_ball_and_moves_nothing_inside_it(seed, radius):
    vector, centre = random_tensors(seed), random_tensors(seed + 100)

    def distance(tensors):
        return ascent.length([tensors[name] - centre[name] for name in centre])

    assert distance(ascent.projected(vector, centre, radius)) == pytest.approx(
        min(radius, distance(vector)), 1e-4
    )


def test_ascent_never_leaves_its_ball(federate, monkeypatch):
    monkeypatch.setattr(ascent, "_radius", lambda *_: 0.05)
    rig = federate(nodes=1, gradient_ascent__recovery_rounds=0, gradient_ascent__lr=1.0)
    before = rig.model.tensors()
    rig.forget("class:one", method="gradient-ascent")
    moved = ascent.length([tensor - before[name] for name, tensor in rig.model.tensors().items()])
    assert moved == pytest.approx(0.05, 1e-3)


def test_federaser_keeps_each_stored_length_and_drops_the_old_directions(federate):
    rig = federate(method="federaser", rounds=5, federaser__interval=2)
    before = {name: part.load() for name, part in rig.model.private.items()}
    assert {name.split("/")[1] for name in before} == {"1", "3", "5"}
    assert rig.forget("client:1")["rounds"] == 2
    after = {name: part.load() for name, part in rig.model.private.items()}
    assert set(after) == {name for name in before if not name.endswith("/1")}
    old, new = before["update/3/0"], after["update/3/0"]
    for name in rig.server.model.form.parameters:
        assert torch.isclose(new[name].norm(), old[name].norm(), 1e-4)
        assert not torch.equal(new[name], old[name])
    zero = {"a": torch.zeros(2)}
    assert not history.calibrated({"a": torch.ones(2)}, zero, ["a"])["a"].any()


def test_fedrecovery_weighs_rounds_by_their_squared_length():
    rounds = [
        ({"w": torch.tensor([a])}, {"w": torch.tensor([r])}) for a, r in ((1.0, 0.0), (2.0, 4.0))
    ]
    assert history.residual(rounds, ["w"])["w"] == pytest.approx(1 / 5 * 1 + 4 / 5 * -2)


@pytest.mark.parametrize("method", ["fedrecovery", "fats"])
def test_client_that_never_took_part_changes_nothing(method, federate):
    rig = federate(method=method, fedrecovery__sigma=0, start=False).open()
    rig.grid.offline = {"2"}
    rig.server.federation.clients.known.discard("2")
    rig.drain()
    rig.grid.offline = set()
    rig.drain()
    server = rig.server
    strategy = server.model.strategy(method, server.model.context([Target("client", ("2",))]))
    after = strategy.forget(rig.model, LocateResult([], {}, Replies({}, {})))
    assert after.digest(server.federation.base) == rig.digest


@pytest.mark.parametrize("training", ["federaser", "fedrecovery", "fats"])
@pytest.mark.parametrize("target", ["client:1", "class:one"])
def test_purge_takes_the_history_that_held_the_data(training, target, federate):
    rig = federate(method=training, fats__draws=5, partition="iid")
    concerned = "round/[1-9]" if training == "fats" else ".*/1$" if "client" in target else ""
    held = {part.digest for name, part in rig.model.private.items() if re.match(concerned, name)}
    rig.forget(target, method=training if training == "fats" else "fused")
    rig.purge()
    assert held
    assert held.isdisjoint(f"sha256:{path.stem}" for path in rig.state.models.iterdir())
    if training != "fats" and "class" in target:
        assert "were dropped" in rig.forget("client:0")["error"]
        rig.forget("class:two", method="retrain")
        assert rig.forget("client:0")["status"] == "done"


def test_fats_replays_only_from_the_first_round_that_drew_the_sample(federate, tmp_path):
    settings = {"method": "fats", "rounds": 12, "fats__share": 0.1}
    rig, kept = federate(**settings), []
    for number in range(12, 18):
        rig.forget(
            target := samples.id_list(tmp_path / "ids.txt", samples.scans(number, number + 1))
        )
        kept.append(rig.status()["requests"][-1]["findings"].get("rounds_kept", 0))
    assert max(kept) > 3
    target = samples.id_list(tmp_path / "ids.txt", samples.scans(12, 18))
    assert rig.digest == federate(exclude=target, **settings).digest


def test_tf_idf_prefers_the_channel_that_only_this_class_lights():
    activations = torch.tensor([[5.0, 4.0, 0.0], [5.0, 0.0, 1.0], [5.0, 0.0, 4.0]])
    assert fudp.marking_channels(activations, [0], share=0.3) == [1]
    assert fudp.marking_channels(activations, [0, 2], share=0.3) == [1, 2]


@pytest.mark.parametrize(
    ("model", "more"), [("lenet", {"image_size": 16}), ("resnet18", {"freeze": "layer4.0"})]
)
def test_pruned_channels_put_out_nothing_after_tuning(model, more, federate):
    rig = federate(model=model, nodes=1, rounds=1, limit=150, fudp__rounds=1, audits="none", **more)
    request = rig.forget("class:one", method="fudp")
    form, layers = rig.server.model.form, fudp.prunable(rig.server.model.form)
    pixels = torch.randint(256, (4, 3, 16, 16), dtype=torch.uint8)
    outputs = form.network.outputs(form.weights(rig.model.tensors()), pixels, list(layers))
    silent = sum(int((output.abs().sum((0, 2, 3)) == 0).sum()) for output in outputs)
    assert silent == request["findings"]["pruned_channels"] > 0
    assert ("bn" in next(iter(layers))) == (model == "resnet18")


def test_fumd_keeps_its_momentum_of_the_model():
    blended = fumd.degraded({"w": torch.tensor(10.0)}, {"w": torch.tensor(0.0)}, 0.95)
    assert blended["w"] == pytest.approx(9.5)


@pytest.mark.parametrize("method", ["finetune", "retrain"])
def test_corrupting_the_forgotten_data_changes_nothing(method, deploy, sites):
    rigs = deploy(), deploy()
    expected = rigs[0].forget("class:one", method=method)["model_after"]
    rows = samples.rows(0, 192)
    blank = samples.png(samples.pixels_of(rows[0]) * 0)
    samples.write(
        sites["north"], [r | {"image": blank} if r["label"] == "one" else r for r in rows]
    )
    assert rigs[1].forget("class:one", method=method)["model_after"] == expected
