import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import samples
from unlearning import ridge
from unlearning.audits.statistics import time_to_forget
from unlearning.errors import InputError
from unlearning.methods import foul
from unlearning.methods.gradient_matching import matched_update, objective, solve_weights


@st.composite
def rounds(draw):
    random = torch.Generator().manual_seed(draw(st.integers(0, 2**31)))
    kept, leaving = draw(st.integers(1, 5)), draw(st.integers(1, 3))
    updates = torch.randn(kept + leaving, 30, generator=random, dtype=torch.float64) + 0.5
    counts = torch.randint(1, 100, (kept + leaving,), generator=random)
    return updates, counts, torch.arange(kept + leaving) >= kept


few = settings(max_examples=8)


@few
@given(rounds(), st.sampled_from([0.0, 0.5, 2.0]))
def test_update_lies_at_kappa_from_the_average(one_round, kappa):
    updates, counts, forgotten = one_round
    mean = counts.double() @ updates / counts.sum()
    distance = (matched_update(updates, counts, forgotten, kappa) - mean).norm()
    assert float(distance) == pytest.approx(kappa * float(mean.norm()), abs=1e-9)


@few
@given(rounds())
def test_weights_are_on_both_simplices_and_beat_uniform_ones(one_round):
    updates, counts, forgotten = one_round
    gram, shares = updates @ updates.T, counts.double() / counts.sum()
    weights = solve_weights(gram, shares, forgotten, 1.0)
    assert weights.min() >= 0
    assert [float(weights[side].sum()) for side in (forgotten, ~forgotten)] == pytest.approx([1, 1])
    signed = torch.where(forgotten, -weights, weights)
    uniform = torch.where(forgotten, -1 / forgotten.sum().double(), 1 / (~forgotten).sum().double())
    value, mean, direction = (
        objective(gram, shares, signed, 1.0),
        shares @ updates,
        signed @ updates,
    )
    assert value <= objective(gram, shares, uniform, 1.0) + 1e-9
    assert float(value) == pytest.approx(float(mean @ direction + mean.norm() * direction.norm()))


@few
@given(rounds())
def test_update_scales_with_the_updates_and_ignores_their_order(one_round):
    update = matched_update(*one_round, 1.0)
    assert torch.allclose(
        matched_update(one_round[0] * 1e-3, *one_round[1:], 1.0), update * 1e-3, atol=1e-8
    )
    assert torch.allclose(matched_update(*(t.flip(0) for t in one_round), 1.0), update, atol=1e-5)


@pytest.mark.parametrize(
    ("cosine", "threshold"), [(0, 0.45), (0.3, 0.93), (0.5, 1.39), (0.7, 2.12)]
)
def test_update_turns_against_the_forgotten_client_at_the_threshold(cosine, threshold):
    updates = torch.tensor([[1, 0], [cosine, math.sqrt(1 - cosine**2)]], dtype=torch.float64)

    def agreement(kappa):
        return (
            matched_update(updates, torch.tensor([3, 1]), torch.tensor([False, True]), kappa)
            @ updates[1]
        )

    assert agreement(threshold - 0.02) > 0 > agreement(threshold + 0.02)


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_zero_or_identical_updates_give_their_average(value):
    updates, forgotten = torch.full((3, 4), value), torch.tensor([False, False, True])
    assert torch.allclose(matched_update(updates, torch.ones(3), forgotten, 1.0), updates[0])
    for one_sided in (forgotten & False, forgotten | True):
        with pytest.raises(ValueError, match="both retained and forgotten"):
            matched_update(updates, torch.ones(3), one_sided, 1.0)


def test_learning_losses_by_hand():
    codes, labels = torch.tensor([[0.0], [1.0], [3.0]]), torch.tensor([4, 4, 7])
    # Class 4 has mean 0.5 and variance 0.5. Class 7 has one row, so no variance.
    assert float(foul.variance_loss(codes, labels)) == pytest.approx(1 - math.sqrt(0.5001))
    margins = [9 - 0.25, 4 - 0.25, 6.25]
    expected = sum(math.log1p(math.exp(-margin)) for margin in margins) / 3
    assert float(foul.prototype_loss(codes, labels)) == pytest.approx(expected, rel=1e-4)
    assert foul.variance_loss(codes, torch.arange(3)) == 0


def test_time_to_forget():
    assert time_to_forget([60, 55, 48, 48, 50]) == 6
    assert time_to_forget([60, 61, 60]) == 0


@pytest.mark.parametrize("l2u", [True, False])
def test_only_stage_one_trains_the_decoder(l2u, federate):
    tensors = federate(method="foul", foul__l2u=l2u).model.tensors()
    assert bool(tensors["head.decoder.2.weight"].any()) == l2u


def test_only_the_non_causal_encoder_moves_and_the_logits_with_it(federate):
    rig = federate(method="foul", nodes=4, foul__stop_early=False, foul__rounds=3)
    form, before = rig.server.model.form, rig.model.tensors()
    request, after = rig.forget("client:1,2"), rig.model.tensors()
    assert {name for name in before if not torch.equal(before[name], after[name])} == {
        *form.non_causal
    }
    pixels = torch.arange(3 * 64, dtype=torch.uint8).view(1, 3, 8, 8)
    assert not torch.equal(form.scores(before, pixels), form.scores(after, pixels))
    curve = request["findings"]["fa_by_round"]
    assert [curve[0], curve[3]] == [
        request["metrics"][name]["fa"] for name in ("original", "unlearned")
    ]
    assert request["findings"]["time_to_forget"] == round(time_to_forget(curve), 2)


@pytest.mark.slow
def test_it_stops_by_itself_at_the_probes_level(deploy, sites):
    """Only the west has fours, so a model that never saw it gets half of its rows wrong."""
    for name, start in (("north", 0), ("south", 250)):
        rows = samples.rows(start, start + 250)
        samples.write(sites[name], [row for row in rows if row["label"] != "four"])
    rows = samples.rows(500, 900)
    samples.write(sites["west"], [row for row in rows if row["label"] in ("zero", "four")])
    request = deploy(method="foul", rounds=12, min_count=5, foul__rounds=40).forget("client:west")
    assert request["findings"]["stopped_by"] == "probe"
    assert 2 < request["rounds"] < 40
    assert request["metrics"]["unlearned"]["fa"] < request["metrics"]["original"]["fa"] - 20


def test_only_the_probe_on_the_extractor_depends_on_the_training(federate, monkeypatch):
    solved, solve = [], ridge.solve_scaled
    monkeypatch.setattr(ridge, "solve_scaled", lambda *a: solved.append(solve(*a)) or solved[-1])
    settings = {"foul__probe": "midway", "foul__rounds": 2, "audits": "none", "max_drop": 100}
    for rounds in (1, 2):
        request = federate(method="foul", rounds=rounds, **settings).forget("client:1")
        assert request["status"] == "done"
    assert [*map(torch.equal, solved[:2], solved[2:])] == [False, True]


def test_refitted_statistics_come_from_the_retained_clients_alone(federate):
    settings = {"foul__rounds": 1, "max_drop": 100}
    rig = federate(
        method="foul", model="tests.support.own_models:normalised", audits="none", **settings
    )
    form, before, rig.grid.log = rig.server.model.form, rig.model.tensors(), []
    assert rig.forget("client:1")["rounds"] == 2
    changed = {n for n, after in rig.model.tensors().items() if not torch.equal(before[n], after)}
    assert changed == {*form.non_causal, *form.statistics} != {*form.non_causal}
    asked = {client for client, order, _, _ in rig.grid.log if order.step == "foul.statistics"}
    assert asked == {"0", "2"}
    with pytest.raises(InputError, match="learns no normalisation statistics"):
        federate(method="foul", foul__refit_statistics=True)


@pytest.mark.parametrize(
    ("settings", "step", "probes"),
    [
        ({}, 1, 1),
        ({"model": "tests.support.own_models:normalised"}, 0.25, 2),
        ({"model": "tests.support.own_models:normalised", "foul__probe": "extractor"}, 0.25, 1),
        ({"model": "lenet", "image_size": 16, "freeze": "fc2"}, 1, 1),
    ],
)
def test_the_defaults_follow_what_was_trained(federate, settings, step, probes):
    form = federate(method="foul", rounds=1, **settings).server.model.form
    assert (form.step, len(form.probes)) == (step, probes)
