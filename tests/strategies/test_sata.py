import pytest
import timm
import torch
from torch import nn

from tests.support import samples
from tests.support.rig import deployed
from unlearning.io.tensor_files import TensorFiles
from unlearning.methods import sata
from unlearning.models.linearised import ANCHOR, LinearisedForm
from unlearning.models.network import Network
from unlearning.settings import Recipe
from unlearning.tensors import digest, under_prefix, with_prefix

OWN = "tests.support.own_models:normalised"
STEPS = ("sata.probe", "sata.try-probe")


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(16, 8), nn.Linear(8, 3)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, images):
        tokens = self.embed(images.flatten(1, 2))
        return self.head(self.attention(tokens, tokens, tokens, need_weights=False)[0].mean(1))


MODULES = {
    "linear": lambda: nn.Sequential(nn.Flatten(), nn.Linear(3 * 256, 3)),
    "convolutional": lambda: nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.GELU(), nn.Flatten(), nn.Linear(4 * 196, 3)
    ),
    "attention": Attending,
    "vit": lambda: timm.models.VisionTransformer(
        16, 8, num_classes=3, embed_dim=8, depth=2, num_heads=2
    ),
}


def linearised(name):
    torch.manual_seed(0)
    network = Network(MODULES[name](), 16, [0.5] * 3, [0.5] * 3, pretrained=True)
    form = LinearisedForm(Recipe(freeze="none"), network)
    network.weights = dict(network.module.double().state_dict())
    prepare = network.prepare
    network.prepare = lambda pixels: prepare(pixels).double()
    vectors = [{n: torch.randn_like(network.weights[n]) for n in form.parameters} for _ in range(2)]
    return form, torch.randint(256, (2, 3, 16, 16), dtype=torch.uint8), *vectors


def scaled(vector, factor):
    return {name: factor * delta for name, delta in vector.items()}


@pytest.mark.parametrize("name", MODULES)
def test_linearised_network_is_the_first_order_expansion(name):
    form, pixels, first, second = linearised(name)

    def plain(vector):
        return form.network.run(form.weights(vector), pixels)

    def effect(vector):
        return form.scores(vector, pixels) - plain({})

    assert torch.allclose(effect(scaled(first, 0)), torch.zeros(1).double(), atol=1e-12)
    assert torch.allclose(
        effect(sata.subtracted(first, second, -1)), effect(first) + effect(second)
    )
    derivative = (plain(scaled(first, 1e-7)) - plain(scaled(first, -1e-7))) / 2e-7
    assert torch.allclose(effect(first), derivative, rtol=1e-4, atol=1e-6)
    assert torch.allclose(form.scores(first, pixels), plain(first)) == (name == "linear")
    assert torch.allclose(form.scores(first | with_prefix(first, ANCHOR), pixels), plain(first))
    first = {name: delta.requires_grad_() for name, delta in first.items()}
    form.scores(first, pixels).sum().backward()
    assert all(delta.grad is not None for delta in first.values())


def test_given_lambda_takes_one_upload_and_no_training(federate):
    rig = federate(method="sata", sata__lambda=0.25, sata__recovery_rounds=0)
    before, rig.grid.log = rig.model.tensors(), []
    vector = TensorFiles(rig.directory / "clients/1/models/default/kept").get(
        rig.model.notes["standalone/1"]["handle"]
    )
    assert rig.forget("client:1")["findings"] == {"lambda": 0.25}
    work = [(c, o.step) for c, o, _, _ in rig.grid.log if o.step not in ("evaluate", "inspect")]
    assert work == [("1", "locate")]
    assert all(torch.equal(t, before[n] - 0.25 * vector[n]) for n, t in rig.model.tensors().items())


def test_lambda_of_zero_changes_nothing(federate):
    request = federate(method="sata", sata__lambda=0, sata__recovery_rounds=0).forget("client:1")
    assert request["model_after"] == request["model_before"]


def test_standalone_vector_owes_nothing_to_other_clients(deploy, sites):
    first = deploy(method="sata").model.notes
    samples.write(sites["south"], samples.rows(600, 700))
    second = deploy(method="sata").model.notes
    assert first["standalone/north"] == second["standalone/north"]
    assert first["standalone/south"] != second["standalone/south"]


@pytest.mark.parametrize("options", [{}, {"sata__anchor": "round"}, {"sata__ntk": False}])
@pytest.mark.slow
def test_standalone_vectors_do_not_alter_the_global_model(options, federate):
    """The reference trains none, and must still equal a federation that does."""
    rig = federate(method="sata", compare=True, sata__lambda=0.1, **options)
    reference = rig.forget("client:1")["metrics"]["retrain"]["model"]
    assert reference == federate(method="sata", exclude="client:1", **options).digest


@pytest.mark.slow
def test_anchor_and_frozen_head(federate):
    earlier = federate(method="sata", sata__anchor="round", rounds=2).model.tensors()
    anchor = under_prefix(federate(method="sata", sata__anchor="round").model.tensors(), ANCHOR)
    assert digest(anchor) == digest({name: earlier[name] for name in anchor})
    frozen = federate(method="sata", sata__freeze_head=True).model.tensors()
    assert {name.split(".")[0] for name in frozen} == {"fc1", "fc2"}


def test_safa_on_a_sata_federation_equals_safa_without_the_client(federate):
    rig = federate(method="sata", compare=True)
    assert rig.forget("client:1", method="safa")["audit"]["verdict"] == "exact"
    assert rig.digest == federate(method="safa", exclude="client:1").digest


def test_safa_never_brings_back_what_another_method_forgot(federate):
    rig = federate(method="sata")
    rig.forget("class:one", method="fused")
    assert "still hold data" in rig.forget("client:1", method="safa")["error"]
    rig.forget("class:one", method="retrain")
    assert rig.forget("client:1", method="safa")["status"] == "done"


def test_missing_vector_is_a_clear_error(federate):
    rig = federate(method="sata")
    for path in rig.directory.glob("clients/1/models/default/kept/*"):
        path.unlink()
    request = rig.forget("client:1")
    assert "client 1 no longer has its standalone vector" in request["error"]
    assert "These methods can: fused, safa" in request["error"]


@pytest.mark.parametrize(("escrow", "status"), [(True, "done"), (False, "waiting")])
def test_escrow_forgets_a_client_that_has_left(escrow, status, deploy):
    rig = deploy(method="sata", sata__escrow=escrow, sata__lambda=0.2)
    rig.grid.offline = {"west"}
    assert rig.forget("client:west")["status"] == status


def test_chosen_lambda_respects_the_floor(federate):
    assert sata.choose_multiple([80, 84, 85, 83, 82, 79, 70, 60, 50], floor=2) == 3 / 8
    assert sata.choose_multiple([80] + [70] * (len(sata.MULTIPLES) - 1), floor=2) == 0
    rig = federate(method="sata", sata__floor=3, sata__recovery_rounds=0, rounds=6)
    metrics = rig.forget("client:1")["metrics"]
    assert metrics["unlearned"]["ra"] >= metrics["original"]["ra"] - 3


def test_nearest_multiple_is_the_least_of_equals():
    assert sata.nearest_multiple([90, 70, 52, 48, 20] + [0] * 11, probe=50) == 3 / 8
    assert sata.nearest_multiple([90] * 16, probe=95) == 1 / 8


def test_probe_brings_a_clients_own_classes_near_retrains_level(federate):
    settings = {"partition": "column:label", "nodes": 5, "rounds": 8, "compare": True}
    rig = federate(method="sata", sata__lambda="probe", seed=samples.MANY_HELD_OUT, **settings)
    rig.grid.log = []
    metrics = rig.forget("client:one")["metrics"]
    assert metrics["original"]["fa"] > 60
    assert abs(metrics["unlearned"]["fa"] - metrics["retrain"]["fa"]) < 20
    assert metrics["unlearned"]["ra"] > metrics["retrain"]["ra"] - 20
    asked = {step: {c for c, order, _, _ in rig.grid.log if order.step == step} for step in STEPS}
    assert [len(asked[step]) for step in STEPS] == [4, 1]
    assert set.isdisjoint(*asked.values())
    assert "probe" not in rig.model.private


@pytest.mark.parametrize(("offline", "status"), [(set(), "done"), ({"west"}, "waiting")])
def test_probe_needs_the_leaving_client_despite_escrow(offline, status, deploy):
    rig = deploy(method="sata", sata__escrow=True, sata__lambda="probe")
    rig.grid.offline = offline
    assert rig.forget("client:west")["status"] == status


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({}, {"sata.try"}),
        ({"model": OWN}, {*STEPS}),
        ({"model": OWN, "sata__escrow": True}, {"sata.try"}),
    ],
)
def test_default_rule_is_the_probe_where_that_can_tell(settings, steps, federate):
    rig = federate(method="sata", sata__floor=100, max_drop=100, **settings)
    rig.grid.log = []
    assert "before_recovery" in rig.forget("client:1")["findings"]
    assert {order.step for _, order, _, _ in rig.grid.log} & {"sata.try", *STEPS} == steps


def test_leaving_client_that_has_deleted_its_rows_gets_the_floor(federate, sites, tmp_path):
    nodes = [node | {"allow": OWN} for node in deployed(tmp_path, sites)]
    rig = federate(nodes=nodes, method="sata", model=OWN, sata__floor=100, max_drop=100)
    samples.write(sites["west"], samples.rows(384, 386))
    assert rig.forget("client:west")["findings"]["lambda"] > 0


def test_recovery_rounds_are_reported_beside_the_subtraction(federate):
    request = federate(method="sata", sata__lambda=1.5, sata__recovery_rounds=3).forget("client:1")
    assert request["rounds"] == 4
    assert request["findings"]["before_recovery"]["ra"] < request["metrics"]["unlearned"]["ra"]


def test_superseded_standalone_vectors_do_not_pile_up(federate):
    rig = federate(method="sata", rounds=6)
    assert len(list(rig.directory.glob("clients/1/models/default/kept/*"))) == 2


def test_escrow_is_purged_whichever_method_forgot_the_client(federate):
    rig = federate(method="sata", sata__escrow=True)
    vector = rig.model.private["standalone/1"].load()["fc1.0.weight"].numpy().tobytes()
    rig.forget("client:1", method="fused")
    assert vector in samples.bytes_under(rig.directory)
    rig.purge()
    assert vector not in samples.bytes_under(rig.directory)
