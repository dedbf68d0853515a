import subprocess
import sys

import pytest
import torch

from tests.support import samples
from tests.support.rig import sent
from tests.support.suites import slow
from unlearning.methods import fused
from unlearning.models import adapters
from unlearning.tensors import digest, seeded

PIXELS = torch.arange(4 * 3 * 64, dtype=torch.uint8).view(4, 3, 8, 8)


@pytest.mark.parametrize("variant", ["sparse", "low-rank"])
def test_new_adapter_changes_no_output(variant, federate):
    rig = federate()
    form, model = rig.server.model.form, rig.model.tensors()
    shapes = {name: model[name].shape for name in fused.candidates(form)}
    adapter = fused.new_adapter(shapes, fused.FusedOptions(variant=variant), seed=3)
    assert torch.equal(
        form.scores(adapters.applied(model, adapter), PIXELS), form.scores(model, PIXELS)
    )


def test_only_masked_weights_of_the_chosen_layers_change(federate):
    rig = federate(fused__layers=2, fused__density=0.05)
    before = rig.model.tensors()
    chosen = rig.forget("class:one")["findings"]["layers"]
    adapter, after = rig.model.parts["adapter-1"].load(), rig.model.tensors()
    assert [name for name in sorted(before) if not torch.equal(before[name], after[name])] == chosen
    for name in chosen:
        size = before[name].numel()
        mask = adapters.mask_positions(int(adapter[f"{name}@mask"]), name, size, int(size * 0.05))
        assert set((before[name] != after[name]).flatten().nonzero()[:, 0].tolist()) <= set(
            mask.tolist()
        )


def test_low_rank_variant_suppresses_a_class(federate):
    settings = {"rounds": 6, "partition": "iid", "seed": samples.MANY_HELD_OUT}
    rig = federate(fused__variant="low-rank", fused__rank=2, **settings)
    before, metrics = rig.model.tensors(), rig.forget("class:one")["metrics"]
    change = rig.model.tensors()["fc1.0.weight"] - before["fc1.0.weight"]
    assert torch.linalg.matrix_rank(change, rtol=1e-4) == 2
    assert metrics["unlearned"]["fa"] < metrics["original"]["fa"]


def test_mask_is_the_same_in_another_process():
    code = (
        "from unlearning.models.adapters import *; print(mask_positions(7, 'w', 100, 5).tolist())"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    # Stored adapters keep only the seed, so these positions may never change.
    assert (
        printed.strip()
        == str(adapters.mask_positions(7, "w", 100, 5).tolist())
        == "[43, 44, 48, 73, 97]"
    )


def test_layers_are_ranked_by_summed_change_and_then_by_name():
    before = {"big": torch.zeros(10), "small": torch.zeros(1), "also": torch.zeros(1)}
    after = {"big": torch.full((10,), -0.5), "small": torch.ones(1), "also": torch.ones(1)}
    scores = dict(
        zip(before, fused.layer_scores(before, after, list(before)).tolist(), strict=True)
    )
    assert scores == {"big": 5, "small": 1, "also": 1}
    assert fused.highest(scores, fused.FusedOptions(layers=2)) == ["big", "also"]


def test_server_weighs_the_scores_by_retained_rows(federate):
    rig, scores_sent = federate(fused__layers=1), []

    def listen(client, order, reply):
        if order.step == "fused.score":
            scores_sent.append(sent(reply, "scores"))

    rig.grid.tamper = listen
    chosen = rig.forget("class:one")["findings"]["layers"]
    total = sum(group["layers"] * group["@count"] for group in scores_sent)
    assert chosen == [fused.candidates(rig.server.model.form)[total.argmax()]]


@pytest.mark.parametrize("method", ["fused", *slow("finetune")])
def test_spoiling_the_forgotten_data_changes_nothing(method, deploy, sites):
    rig, twin = deploy(method=method), deploy(method=method)
    expected, spoilt = twin.forget("subject:person-1", at="north"), samples.rows(0, 192)
    with seeded("noise"):
        for row in spoilt[12:24]:
            row["image"] = samples.png(torch.randint(256, (8, 8), dtype=torch.uint8).numpy())
    samples.write(sites["north"], spoilt)
    assert rig.forget("subject:person-1", at="north")["model_after"] == expected["model_after"]


def test_each_round_costs_four_bytes_a_value_each_way(federate):
    short, long = (federate(fused__rounds=rounds, fused__stop_early=False) for rounds in (1, 2))
    first, second = short.forget("class:one"), long.forget("class:one")
    adapter = long.model.parts["adapter-1"].load()
    values = sum(map(len, adapters.learnt(adapter).values()))
    seeds, count_and_loss, curve = 8 * 3, 8 + 8 + 4, 4 * 8
    assert second["bytes_down"] - first["bytes_down"] == 3 * (4 * values + seeds)
    assert second["bytes_up"] - first["bytes_up"] == 3 * (4 * values + count_and_loss + curve)


@pytest.mark.slow
def test_resnet18_adapter_is_small_reversible_and_leaves_the_buffers(federate):
    rig = federate(model="resnet18", image_size=32, rounds=1, limit=64, nodes=2, fused__rounds=1)
    before, base = rig.digest, digest(rig.server.model.form.network.weights)
    statistics = {name: rig.model.tensors()[name] for name in rig.server.model.form.statistics}
    assert len(statistics) == 40
    assert all(tensor.any() for tensor in statistics.values())  # training did move them
    request = rig.forget("class:one")
    assert len(request["findings"]["layers"]) == 5
    assert "fc.weight" in request["findings"]["layers"]
    assert 0 < request["largest_message"] <= 0.98 * 2**20
    after = rig.model.tensors()
    assert all(torch.equal(after[name], tensor) for name, tensor in statistics.items())
    assert rig.model.without("adapter-1").digest(rig.server.federation.base) == before != rig.digest
    assert digest(rig.server.model.form.network.weights) == base
