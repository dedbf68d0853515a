import numpy as np
import pytest
import torch

from tests.support import samples
from unlearning.errors import InputError
from unlearning.keyed import id_draws
from unlearning.local.training import variables_from
from unlearning.methods.fedwiper import FedWiperOptions, shards_of
from unlearning.models.stages import Stage
from unlearning.models.voted import new_uni_adapter, uni_adapter
from unlearning.protocol.headers import TENSORS
from unlearning.rows.table import ROW
from unlearning.tensors import digest, under_prefix


@pytest.mark.parametrize(
    ("shape", "axis", "rectified"), [((2, 6, 3, 3), 1, True), ((2, 5, 6), -1, False)]
)
def test_fresh_adapter_is_the_identity_and_can_learn(shape, axis, rectified):
    torch.manual_seed(0)
    x = torch.randn(shape).relu() if rectified else torch.randn(shape)
    adapter = variables_from(new_uni_adapter(6))
    y = uni_adapter(adapter, Stage("stage", axis, 6, rectified, x.dim()), x)
    y.square().sum().backward()
    assert torch.equal(y, x)
    assert adapter["up.weight"].grad.any()


def test_a_rows_shard_depends_on_its_id_alone():
    def shards(ids):
        rows = np.zeros(len(ids), ROW)
        rows["draw"] = id_draws(0, ids)
        return dict(zip(ids, shards_of(rows, "a", 0, FedWiperOptions()).tolist(), strict=True))

    everything = shards(samples.scans(0, 1000))
    assert shards(samples.scans(0, 1000)[::-7]).items() <= everything.items()
    assert np.bincount(list(everything.values())).min() > 160


@pytest.mark.parametrize(
    ("shard_by", "target"),
    [("sample", "samples"), ("subject", "subject:person-3"), ("client", "client:1")],
)
def test_untouched_sub_models_stay_and_cause_no_traffic(shard_by, target, federate, tmp_path):
    rig = federate(
        method="fedwiper", fedwiper__shard_by=shard_by, fedwiper__shards=2, partition="iid", nodes=4
    )
    before, base, rig.grid.log = rig.model, digest(rig.server.model.form.network.weights), []
    target = samples.id_list(tmp_path / "id.txt", ["scan-0013"]) if target == "samples" else target
    (shard,) = rig.forget(target)["findings"]["shards"]
    assert [n for n, part in before.parts.items() if part != rig.model.parts[n]] == [
        f"shard-{shard}"
    ]
    trainings = [
        (client, order) for client, order, _, _ in rig.grid.log if order.step == "fedwiper.train"
    ]
    assert {name.split("/")[0] for _, o in trainings for name in o.carries[TENSORS].fields} == {
        f"shard-{shard}"
    }
    assert {client for client, _ in trainings} == ({"3"} if shard_by == "client" else {*"0123"})
    assert digest(rig.server.model.form.network.weights) == base


def test_all_sub_models_travel_in_one_message(federate):
    rig = federate(method="fedwiper", rounds=2)
    orders = [o for c, o, _, _ in rig.grid.log if (c, o.step) == ("0", "fedwiper.train")]
    assert [order.arguments["shards"] for order in orders] == [[0, 1, 2, 3, 4]] * 2


def test_vote_averages_probabilities_and_leaves_out_empty_shards(federate):
    rig = federate(method="fedwiper", fedwiper__shard_by="client", fedwiper__head_start="zero")
    form, tensors = rig.server.model.form, rig.model.tensors()
    assert list(rig.model.parts) == ["shard-0", "shard-1", "shard-2"]
    inputs = form.encoder({}).encode(torch.arange(3 * 64, dtype=torch.uint8).view(1, 3, 8, 8))
    each = [form.sub_model_scores(under_prefix(tensors, f"{n}/"), inputs) for n in rig.model.parts]
    assert torch.allclose(form.scores(tensors, inputs).exp(), sum(s.softmax(1) for s in each) / 3)


def test_stages_can_be_named(federate):
    rig = federate(method="fedwiper", fedwiper__stages="fc2")
    assert {name.split("/")[1] for name in rig.model.tensors()} == {"fc2", "head"}
    with pytest.raises(InputError, match=r"no stage 'fc9'. Its stages are: fc1, fc2"):
        federate(method="fedwiper", fedwiper__stages="fc9")


def test_backdoor_goes_with_the_poisoned_samples(deploy, sites):
    def stamped(pixels):
        return np.where(np.arange(8) == 0, 255, pixels).astype(np.uint8)

    def success(rig):
        images = [
            stamped(samples.pixels_of(r)) for r in samples.rows(600, 800) if r["label"] != "zero"
        ]
        pixels, form = (
            torch.from_numpy(np.stack(images))[:, None].expand(-1, 3, -1, -1),
            rig.server.model.form,
        )
        predicted = form.scores(rig.model.tensors(), form.encoder({}).encode(pixels)).argmax(1)
        return float((predicted == 0).float().mean())

    clean = deploy(method="fedwiper", rounds=6)
    poison = [
        row
        | {
            "image": samples.png(stamped(samples.pixels_of(row))),
            "label": "zero",
            "subject": "mole",
        }
        for row in samples.rows(800, 900)
    ]
    samples.write(sites["north"], samples.rows(0, 192) + poison)
    rig = deploy(method="fedwiper", rounds=6)
    assert success(rig) > 0.6
    rig.forget("subject:mole", at="north")
    assert success(rig) == success(clean) < 0.2
