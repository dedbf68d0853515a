"""Users' own networks: factories, files of weights, and models of the Hugging Face hub."""

import pytest
import safetensors.torch
import torch

import fedforget
from fedforget.launcher import preflight
from tests.support import own_models, small_hub
from tests.support.rig import deployed
from tests.support.suites import slow
from unlearning.errors import InputError
from unlearning.models.pinned import pinned_form

PLAIN = "tests.support.own_models:plain"


@pytest.mark.parametrize(
    ("factory", "method", "words"),
    [
        ("mixing_rows", "fedwiper", r"layer 1\.1 mixes the rows.*track_running_stats"),
        ("custom_kernel", "sata", r"layer 1\.1 cannot be linearised.*sata\.ntk=false"),
        ("convolutional_head", "fedwiper", "last layer 1 is none.*Linear"),
        ("convolutional_head", "foul", "linear head, and 1 is none"),
        ("no_stages", "analytic", "none before its head 1"),
        ("fixed_classes", "fused", r"last layer, 3,.*\(1000,\).*num_classes"),
        ("missing", "fused", "Cannot import.*PYTHONPATH"),
    ],
)
def test_unsuited_model_is_refused_before_any_training(factory, method, words, federate):
    rig = federate(model=f"tests.support.own_models:{factory}", method=method, start=False)
    with pytest.raises(InputError, match=words):
        rig.open()
    assert {order.step for _, order, _, _ in rig.grid.log} == {"hello"}


def test_the_fix_that_a_refusal_names_works(federate):
    assert federate(
        model="tests.support.own_models:custom_kernel", method="sata", sata__ntk=False, rounds=1
    ).digest


def test_node_imports_only_the_factories_that_it_allows(federate, sites, tmp_path):
    nodes = deployed(tmp_path, sites)
    with pytest.raises(InputError, match=f"may not import {PLAIN}"):
        federate(nodes=nodes, model=PLAIN, serve=False)
    rig = federate(
        nodes=[node | {"allow": f"other:one, {PLAIN}"} for node in nodes], model=PLAIN, rounds=1
    )
    fedforget.connect(rig.directory).export(tmp_path / "out")
    with pytest.raises(InputError, match="If you trust that code"):
        fedforget.load(tmp_path / "out")
    assert fedforget.load(tmp_path / "out", allow=PLAIN).digest == rig.digest


def test_weights_file_becomes_the_base_but_for_another_head(federate, tmp_path):
    trained, path = own_models.plain(num_classes=9), tmp_path / "base.safetensors"
    safetensors.torch.save_model(trained, path)
    rig = federate(model=PLAIN, weights=str(path), rounds=1)
    assert torch.equal(rig.server.model.form.network.weights["1.0.weight"], trained[1][0].weight)
    with pytest.raises(InputError, match=r"no tensor of the right shape for fc1\.0\.weight"):
        federate(weights=str(path))
    torch.save(trained.state_dict(), tmp_path / "base.pt")
    with pytest.raises(InputError, match="A pickled file can run code"):
        federate(model=PLAIN, weights=str(tmp_path / "base.pt"))


def test_launcher_resumes_a_state_whose_weights_file_is_gone(federate, tmp_path):
    safetensors.torch.save_model(own_models.plain(9), path := tmp_path / "base.safetensors")
    rig = federate(model=PLAIN, weights=str(path), rounds=1)
    rig.close()
    pinned_form(rig.server.settings.recipe(), rig.directory / "base")
    path.unlink()
    assert preflight.check({}, None, rig.state).clients == 3


@pytest.fixture(scope="module", params=["vit", "dinov2"])
def hub_model(request, tmp_path_factory):
    return small_hub.vision_model(tmp_path_factory.mktemp("hub"), request.param)


@pytest.mark.parametrize("method", ["fused", "analytic", *slow("fedwiper", "sata")])
def test_transformers_train_forget_and_export(method, hub_model, federate, tmp_path):
    settings = {
        "model": hub_model,
        "method": method,
        "rounds": 2,
        "limit": 120,
        "nodes": 2,
        "partition": "iid",
    }
    settings |= {"audits": "none", "fused__rounds": 1, "fedwiper__shards": 2, "sata__lambda": 0.2}
    rig = federate(**settings)
    request = rig.forget("client:1")
    assert request["model_before"] != request["model_after"] == rig.digest
    if request["guarantee"] == "exact":
        assert rig.digest == federate(exclude="client:1", **settings).digest
        assert request["metrics"]["unlearned"]["ta"] > 40
    fedforget.connect(rig.directory).export(tmp_path / "out")
    pixels, form = rig.server.model.form.network.probe, rig.server.model.form
    expected = form.log_probabilities(form.outputs(rig.model.tensors(), pixels))
    assert torch.equal(fedforget.load(tmp_path / "out")(pixels), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_export_of_a_half_precision_checkpoint_loads(dtype, federate, tmp_path):
    model = small_hub.vision_model(tmp_path / "hub", dtype=dtype)
    rig = federate(model=model, method="analytic", limit=60, nodes=1)
    fedforget.connect(rig.directory).export(tmp_path / "out")
    loaded = fedforget.load(tmp_path / "out")
    assert loaded.digest == rig.digest
    assert loaded(rig.server.model.form.network.probe).dtype == torch.float32
