import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from tests.support import samples
from tests.support.rig import sent
from unlearning.errors import InputError
from unlearning.methods import fedavg, fucrt


def test_global_choice_by_hand():
    assert fucrt.global_choice([{1, 9}, {9}, {8, 9}, {1, 9}]) == [1, 9]
    assert fucrt.global_choice([{3, 4}, {5}, set()]) == [3]
    assert fucrt.global_choice([set(), set()]) == []


@given(st.lists(st.sets(st.integers(0, 9), min_size=1), min_size=1), st.randoms())
def test_global_choice_ignores_the_clients_order(proposals, random):
    chosen = fucrt.global_choice(proposals)
    random.shuffle(proposals)
    assert chosen == fucrt.global_choice(proposals) != []
    assert set(chosen) <= set().union(*proposals)


def test_local_choice_skips_forgotten_classes_and_abstains_below_the_minimum():
    recognised = torch.tensor([[0.5, 0.3, 0.15, 0.05]] * 3 + [[0.6, 0.2, 0.05, 0.15]])
    rows = torch.cat([recognised, torch.tensor([[0.1, 0.0, 0.0, 0.9]] * 9)])
    assert fucrt.local_choice(rows, 0, [0, 1], 0.5, 4).tolist() == [False, False, True, False]
    assert fucrt.local_choice(rows, 0, [0, 1], 0.3, 4).tolist() == [False, False, True, True]
    assert not fucrt.local_choice(rows, 0, [0, 1], 0.5, 5).any()


def test_relabelling_changes_a_copy_and_only_forgotten_rows():
    labels = torch.tensor([0, 0, 3])
    scores = torch.tensor([[9.0, 1, 2, 8], [9, 5, 2, 8], [9, 1, 2, 0]])
    assert fucrt.relabelled(scores, labels, {0: [1, 2]}).tolist() == [2, 1, 3]
    assert labels.tolist() == [0, 0, 3]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=7), st.integers(0, 2**31))
def test_contrastive_terms_match_a_plain_loop(labels, seed):
    random, tau = torch.Generator().manual_seed(seed), 0.5
    z = normalize(torch.randn(len(labels), 5, generator=random)).requires_grad_()
    prototypes = normalize(torch.randn(4, 5, generator=random)) * torch.tensor([[1], [1], [1], [0]])

    def log_share(a, chosen, among):
        return math.log(math.exp(a @ chosen / tau) / sum(math.exp(a @ b / tau) for b in among))

    def mean(values):
        return sum(values) / len(values) if values else 0

    rows, local, pooled = z.detach(), [], []
    for i, label in enumerate(labels):
        others = [j for j in range(len(labels)) if j != i]
        if same := [j for j in others if labels[j] == label]:
            local.append(-mean([log_share(rows[i], rows[j], rows[others]) for j in same]))
        if label < 3:
            pooled.append(-log_share(rows[i], prototypes[label], prototypes[:3]))
    found = (
        fucrt.local_contrast(z, torch.tensor(labels), tau),
        fucrt.global_contrast(z, torch.tensor(labels), prototypes, tau),
    )
    assert [term.item() for term in found] == pytest.approx([mean(local), mean(pooled)], abs=1e-5)
    sum(found).backward()
    assert z.grad.isfinite().all()


def test_prototypes_are_the_pooled_means_of_classes_with_enough_rows():
    torch.manual_seed(0)
    features, labels = torch.randn(40, 5), torch.tensor(([0] * 12 + [1] * 6 + [2] * 2) * 2)
    reports = [fucrt.class_sums(features[s], labels[s], 3, 5) for s in (slice(20), slice(20, 40))]
    assert not reports[0]["sums"][2].any()
    assert reports[0]["counts"].tolist() == [12, 6, 0]
    pooled = fucrt.pooled_prototypes(torch.ones(3, 5), sum(one["sums"] for one in reports))
    assert torch.allclose(
        pooled[:2], normalize(torch.stack([features[labels == c].mean(0) for c in (0, 1)]))
    )
    assert pooled[2].tolist() == [1] * 5  # nobody reported it, so it stays


def test_without_contrast_it_is_fine_tuning_on_the_new_labels(federate, monkeypatch):
    settings = {"method": "fucrt", "fucrt__local_weight": 0, "fucrt__global_weight": 0}
    weightless = federate(**settings).forget("class:one")["model_after"]
    assert weightless != federate(method="fucrt").forget("class:one")["model_after"]

    def plain(site, start, examples, loss, **named):
        return fedavg.train_vector(site, start, examples, **named)

    monkeypatch.setattr(fucrt, "train_vector", plain)
    assert weightless == federate(**settings).forget("class:one")["model_after"]


@pytest.mark.parametrize("partition", ["iid", "dirichlet:0.5"])
def test_two_classes_end_up_in_their_destinations(partition, federate, data):
    rig, stored, counts = (
        federate(method="fucrt", partition=partition, rounds=10),
        data.read_bytes(),
        [],
    )

    def listen(client, order, reply):
        if sent(reply, "prototypes"):
            counts.append(sent(reply, "prototypes")["counts"])

    rig.grid.tamper = listen
    request = rig.forget("class:one,three")
    into = request["findings"]["merged_into"]
    assert set(into) == {"one", "three"}
    assert all(names and not set(names) & set(into) for names in into.values())
    assert request["metrics"]["unlearned"]["fa"] == 0
    assert request["metrics"]["unlearned"]["ra"] > 90
    assert counts
    assert not torch.stack(counts)[:, [1, 3]].any()
    assert data.read_bytes() == stored
    for name, destinations in into.items():
        images = [
            torch.tensor(samples.pixels_of(r)) for r in samples.rows(600, 900) if r["label"] == name
        ]
        scores = rig.server.model.form.scores(
            rig.model.tensors(), torch.stack(images)[:, None].expand(-1, 3, -1, -1)
        )
        inside = [samples.CLASSES[label] in destinations for label in scores.argmax(1)]
        assert sum(inside) > len(inside) / 2


def test_class_is_never_merged_into_one_that_was_forgotten_before(federate):
    rig = federate(method="fucrt", partition="iid", rounds=6)
    neighbour = federate(method="fucrt", partition="iid", rounds=6).forget("class:one")
    (first, *_) = neighbour["findings"]["merged_into"]["one"]
    rig.forget(f"class:{first}", method="finetune")
    assert first not in rig.forget("class:one")["findings"]["merged_into"]["one"]


def test_if_all_abstain_it_fails_or_falls_back_as_told(federate):
    rig = federate(method="fucrt", min_count=500)
    assert "fucrt.if-no-votes=all" in rig.forget("class:one")["error"]
    request = federate(method="fucrt", min_count=500, fucrt__if_no_votes="all").forget("class:one")
    assert request["findings"]["merged_into"] == {"one": ["zero", "two", "three", "four"]}
    with pytest.raises(InputError, match="at one client alone"):
        rig.submit("class:one", at="0")
