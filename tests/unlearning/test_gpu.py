"""Clients on a stand-in for a GPU, which has CUDA's rules and the CPU's numbers."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

import fedforget
from tests.support import samples, small_hub
from tests.support.stand_in_gpu import stand_in_gpu
from unlearning import ridge
from unlearning.devices import describe_device
from unlearning.local.resident import resident
from unlearning.local.site import Examples
from unlearning.models.network import Network
from unlearning.registry import ALL_TASKS, METHODS, load_method
from unlearning.rehearsal.__main__ import difference
from unlearning.rehearsal.cases import cases
from unlearning.tensors import COUNT

ROWS = 48
LENET = {"model": "lenet", "image-size": 16}
NORMALISED = {"model": "tests.support.own_models:normalised", "image-size": 8, "task": "classify"}


def on_gpu(case):
    with stand_in_gpu() as gpu:
        reply, _ = case.run("cuda", ROWS)
    assert not gpu.unrepeatable, case
    # Without frozen stages the first has no work, nor have the others without a summary.
    idle = (".permuted", *(() if case.recipe.summarised else (".totals", ".foresee")))
    assert reply or case.scene.endswith(idle), case
    assert all(g.get(COUNT, 1) or any(map(torch.any, g.values())) for g in reply.values()), case
    return reply


def assert_as_on_the_cpu(given, scenes=None, tolerance=0):
    chosen = [case for case in cases(given) if scenes is None or case.scene in scenes]
    assert chosen
    for case in chosen:
        assert difference(case.run("cpu", ROWS)[0], on_gpu(case)) <= tolerance, case


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda there, here: there + here, "same device"),
        (lambda there, here: here.add_(there[0].exp()), "same device"),
        (lambda there, here: here[there.long()], "same device"),
        (lambda there, here: torch.stack([there.sum(), here.sum()]), "same device"),
        (lambda there, here: torch.nn.Linear(2, 2).cuda()(here), "same device"),
        (lambda there, here: torch.func.jvp(here.mul, (there,), (there,)), "same device"),
        (lambda there, here: there.T.numpy(), "to numpy"),
        (lambda there, here: np.asarray(there), "to numpy"),
        (lambda there, here: there.long() @ there.long(), "not implemented for torch.int64"),
    ],
)
def test_stand_in_refuses_what_cuda_refuses(misuse, words):
    with stand_in_gpu():
        here = torch.ones(2, 2)
        with pytest.raises((RuntimeError, TypeError), match=words):
            misuse(here.to("cuda"), here)


def test_stand_in_allows_what_cuda_allows():
    with stand_in_gpu():
        there = torch.ones(2, 2, device="cuda", requires_grad=True)
        result = (there @ there)[torch.tensor([1])] * torch.tensor(2.0)
        (grad,) = torch.autograd.grad(result.sum(), there)
        assert (result.device.type, grad.is_cuda, grad.cpu().is_cuda) == ("cuda", True, False)
        assert result.detach().cpu().numpy().tolist() == [[4, 4]]
        assert "a stand-in, with compute capability 7.5" in describe_device("auto")


def test_stand_in_refuses_a_gradient_that_cannot_repeat_only_if_strict():
    with stand_in_gpu() as gpu:
        maps = torch.ones(1, 1, 2, 2, device="cuda", requires_grad=True)
        torch.autograd.grad(interpolate(maps, (3, 3), mode="bicubic").sum(), maps)
        assert gpu.unrepeatable
        torch.use_deterministic_algorithms(True)
        with pytest.raises(RuntimeError, match="deterministic implementation"):
            torch.autograd.grad(interpolate(maps, (3, 3), mode="bicubic").sum(), maps)


@pytest.mark.parametrize("task", [task for task in ALL_TASKS if task != "generate"])
def test_every_step_gives_the_cpus_reply_with_and_without_frozen_stages(task):
    assert_as_on_the_cpu((NORMALISED if task == "classify" else LENET) | {"task": task})


@pytest.mark.parametrize("kind", ["gpt2", pytest.param("llama", marks=pytest.mark.slow)])
def test_language_models_steps_give_the_cpus_reply(kind, tmp_path):
    model = small_hub.token_model(tmp_path, kind)
    assert_as_on_the_cpu({"task": "generate", "model": model, "max-tokens": 16, "dropout": False})


@pytest.mark.parametrize("method", ["analytic", "fedwiper"])
def test_random_features_give_the_cpus_reply(method):
    given = {"model": "random-features", "image-size": 8, "task": "classify", "method": method}
    assert_as_on_the_cpu(given)


def test_table_gives_the_cpus_reply():
    chosen = [case for case in cases({"task": "classify"}) if case.recipe.features]
    assert {case.recipe.model for case in chosen} == {"mlp", "random-features"}
    for case in chosen:
        assert difference(case.run("cpu", ROWS)[0], on_gpu(case)) == 0, case


def test_row_keeps_its_features_on_a_gpu_whose_sums_depend_on_its_place(monkeypatch):
    prepare = Network.prepare

    def uneven(network, pixels):
        places = torch.arange(len(pixels), device=network.device).view(-1, 1, 1, 1)
        return prepare(network, pixels) + places % 4

    monkeypatch.setattr(Network, "prepare", uneven)
    (case,) = (case for case in cases(NORMALISED) if case.scene == "analytic.permuted")
    assert len(on_gpu(case)["features"]["all"])
    with pytest.raises(RuntimeError, match="place in the batch"):
        case.run("cpu", ROWS)


def test_sums_on_a_gpu_are_the_same_integers():
    features = torch.randint(120, 128, (5000, 7), generator=torch.Generator().manual_seed(0))
    labels, empty = torch.arange(5000) % 3, ridge.empty_sums(7, 3, torch.int64)
    with stand_in_gpu() as gpu:
        found = ridge.sums_of([(features.to(torch.int8).cuda(), labels)], empty)
    assert gpu.calls
    assert torch.equal(found["gram"], ridge.packed(features.T @ features))
    assert torch.equal(found["moments"], features.T @ torch.nn.functional.one_hot(labels))


@pytest.mark.parametrize(
    ("scene", "words"),
    [
        ("fedwiper.train, first round", "shapes cannot be multiplied"),
        ("foul.learn", "shapes cannot be multiplied"),
        ("fucrt.vote", "shapes cannot be multiplied"),
        ("retrain.train", "changed the base model"),
    ],
)
def test_probing_the_network_within_a_step_is_noticed(scene, words, monkeypatch):
    move = Network.move

    def forgetful(network, device):
        move(network, device)
        network._stand_ins.clear()

    monkeypatch.setattr(Network, "move", forgetful)
    monkeypatch.setattr(Network, "_on_cpu", lambda _: nullcontext())
    *_, case = (case for case in cases(NORMALISED) if case.scene == scene)
    with pytest.raises(RuntimeError, match=words):
        on_gpu(case)


def test_frozen_layer_needs_no_gradient_that_repeats():
    given = {
        "model": "tests.support.own_models:pooled_adaptively",
        "image-size": 8,
        "task": "classify",
    }
    assert_as_on_the_cpu(given | {"freeze": "1"}, ["retrain.train", "safa.train", "fused.adapt"])
    (case,) = (c for c in cases(given | {"freeze": "none"}) if c.scene == "retrain.train")
    with pytest.raises(RuntimeError, match="AdaptiveAvgPool"):
        on_gpu(case)


@pytest.mark.parametrize("kind", ["vit", "dinov2"])
def test_transformer_trains_exactly_at_another_size(kind, tmp_path):
    given = {"model": small_hub.vision_model(tmp_path, kind), "image-size": 24, "task": "classify"}
    assert_as_on_the_cpu(given | {"method": "retrain"}, ["retrain.train"], tolerance=1e-2)
    (case,) = (c for c in cases(given | {"freeze": "none"}) if c.scene == "safa.train")
    assert "kept" in on_gpu(case)

    network = load_method("safa").form(case.recipe).network
    embeddings, tokens = network.module.body.embeddings, torch.zeros(1, 37, 32)
    expected = embeddings.interpolate_pos_encoding(tokens, 24, 12)
    with stand_in_gpu():
        found = embeddings.cuda().interpolate_pos_encoding(tokens, 24, 12).cpu()
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=0)


def test_attention_repeats_under_a_method_that_is_not_exact():
    given = {"model": "tests.support.own_models:attending", "image-size": 8, "task": "classify"}
    assert_as_on_the_cpu(given | {"method": "fused"}, ["fused.score"], tolerance=1e-2)


def test_only_the_rows_that_are_read_are_uploaded_and_only_once():
    stored = np.arange(4000, dtype=np.float32).reshape(1000, 4)
    with stand_in_gpu() as gpu:
        examples = resident(Examples(stored, np.arange(999, 0, -2), torch.zeros(500).cuda()))
        odd, gpu.uploaded = examples.subset(np.arange(500) % 2 == 1), 0
        for some, batch, rows in (
            (examples, [0, 1, 1], [999, 997, 997]),
            (odd, [1, 0], [993, 997]),
        ):
            found = some.inputs(torch.tensor(batch))
            assert found.is_cuda
            assert np.array_equal(found.cpu(), stored[rows])
    assert gpu.uploaded == stored[:3].nbytes


@pytest.mark.parametrize("method", ["foul", "fedwiper", "analytic"])
def test_export_predicts_on_the_device(method, federate, tmp_path):
    rig = federate(method=method, freeze="fc1", nodes=1, limit=60, rounds=1, fedwiper__shards=2)
    fedforget.connect(rig.directory).export(tmp_path / "out")
    pixels = rig.server.model.form.network.probe
    with stand_in_gpu():
        found = fedforget.load(tmp_path / "out").cuda()(pixels)
        assert found.is_cuda
    assert torch.equal(found, fedforget.load(tmp_path / "out")(pixels))


def served(federate, target, **settings):
    """Through the real node, with its caches."""
    request = federate(**settings).forget(target)
    assert request["status"] == "done", request["error"]
    scores = {
        model: [own.get(name) for name in ("fa", "ra", "ta", "model")]
        for model, own in request["metrics"].items()
    }
    return request["model_before"], request["model_after"], scores, request["audit"]["verdict"]


def assert_served_as_on_the_cpu(federate, target, **settings):
    expected = served(federate, target, device="cpu", **settings)
    with stand_in_gpu() as gpu:
        assert served(federate, target, device="cuda", **settings) == expected
    assert gpu.calls
    assert not gpu.unrepeatable


@pytest.mark.parametrize("method", ["fused", "fedwiper", "sata"])
def test_node_serves_a_request_as_on_the_cpu(method, federate):
    small = {"nodes": 2, "limit": 150, "rounds": 2, "partition": "iid", "fedwiper__shards": 2}
    assert_served_as_on_the_cpu(federate, "client:1", method=method, freeze="fc1", **small)


@pytest.mark.slow
@pytest.mark.parametrize("freeze", ["none", "0"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_is_served_and_audited_as_on_the_cpu(method, freeze, federate):
    target = "class:one" if "class" in load_method(method).targets else "client:1"
    settings = {"model": NORMALISED["model"], "limit": 300, "partition": "iid", "compare": True}
    assert_served_as_on_the_cpu(
        federate, target, method=method, freeze=freeze, sata__floor=100, **settings
    )


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fused", "fedwiper"])
@pytest.mark.parametrize("task", ["detect", "segment", "retrieve"])
def test_every_task_is_served_as_on_the_cpu(task, method, federate, tmp_path):
    settings = {
        "data": str(samples.write(tmp_path / "scenes.parquet", samples.scenes())),
        "classes": "nothing,red,blue" if task == "segment" else "",
        "model": "tests.support.own_models:backbone",
        "text_model": small_hub.text_model(tmp_path / "text"),
        "freeze": "backbone.0",
    }
    settings |= {"image_size": 48, "rounds": 1, "batch_size": 8, "partition": "iid", "nodes": 2}
    assert_served_as_on_the_cpu(federate, "client:1", task=task, method=method, **settings)
