"""The user's choices of how to train: each takes effect or is refused, and exactness holds."""

import math
import random
import threading

import numpy as np
import pytest
import torch
from flwr.supercore.heartbeat import HeartbeatSender
from flwr.supercore.retry.retry_invoker import full_jitter

from tests.support import own_training, samples
from tests.support.rig import deployed
from tests.support.suites import slow
from unlearning.errors import FedforgetError
from unlearning.local.augmentation import flip_crop
from unlearning.models.optimisers import Choice, new_optimiser
from unlearning.registry import METHODS, load_method
from unlearning.settings import Recipe
from unlearning.tensors import seeded

OWN = own_training.__name__
SMALL = {"nodes": 2, "limit": 100, "rounds": 2, "local_epochs": 1, "batch_size": 16, "lr": 0.01}
STEPPING = [name for name in METHODS if name != "analytic"]
CHOICES = {
    "optimizer": "torch.optim:RMSprop",
    "weight_decay": 0.5,
    "schedule": "cosine",
    "augment": "flip-crop",
    "loss": f"{OWN}:focal",
    "class_weights": "balanced",
    "dropout": False,
}


@pytest.mark.parametrize("method", ["fedwiper", *slow("retrain")])
def test_own_code_forgets_as_if_the_subject_had_never_been_there(method, federate, tmp_path):
    rows = samples.rows(0, 150)
    own = SMALL | own_training.ALL | {"method": method, "limit": 0, "class_weights": "balanced"}
    own |= {"fedwiper__shards": 2}
    rig = federate(**own, data=str(samples.write(tmp_path / "all.parquet", rows)))
    rest = samples.write(tmp_path / "rest.parquet", [r for r in rows if r["subject"] != "person-3"])
    before = rig.digest
    assert rig.forget("subject:person-3")["guarantee"] == "exact"
    assert before != rig.digest == federate(**own, data=str(rest), order_seed=4).digest


@pytest.mark.parametrize(
    "method", ["retrain", *slow(*(name for name in STEPPING if name != "retrain"))]
)
def test_each_choice_changes_the_model(method, federate):
    common = SMALL | {"method": method, "model": f"{OWN}:dropping"}
    digests = [federate(**common, **{key: value}).digest for key, value in CHOICES.items()]
    assert len({federate(**common).digest, *digests}) == len(CHOICES) + 1


@pytest.mark.parametrize("method", slow(*STEPPING))
def test_every_method_forgets_repeatably_with_own_code(method, federate):
    target = "client:1" if "client" in load_method(method).targets else "class:two"
    own = SMALL | own_training.ALL | {"method": method, "nodes": 3, "limit": 200, "sata__floor": 50}
    first, second = (federate(**own, order_seed=seed).forget(target) for seed in (0, 1))
    assert first["model_before"] != first["model_after"] == second["model_after"]


@pytest.mark.parametrize("setting", own_training.ALL)
def test_code_that_does_not_repeat_is_named_before_training(setting, federate):
    chosen = own_training.ALL | {setting: f"{OWN}:unseeded_{setting}"}
    with pytest.raises(FedforgetError, match=f"{setting}={chosen[setting]} gave two results"):
        federate(**SMALL, **chosen)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "analytic", "schedule": "cosine"}, "analytic cannot honour schedule"),
        ({"method": "analytic", "dropout": True}, "analytic cannot honour dropout"),
        ({"method": "fedwiper", "rounds": 1, "optimizer": "sgd"}, "closed form, without optimizer"),
        ({"optimizer": "adam"}, "write auto, sgd, adamw or MODULE:FACTORY"),
        ({"class_weights": "eleven:2"}, "class-weights names eleven"),
        ({"class_weights": "one:2, one:3"}, "in it twice"),
        ({"loss": "absent.module:loss"}, "Cannot import absent.module:loss"),
        ({"loss": f"{OWN}:unreduced"}, "no single number"),
        ({"loss": f"{OWN}:unreduced", "class_weights": "balanced"}, "does not take weight"),
        ({"optimizer": f"{OWN}:adamw", "weight_decay": 0.1}, "does not take weight_decay"),
        ({"augment": f"{OWN}:scaling"}, "the model scales its own inputs"),
    ],
)
def test_what_cannot_be_honoured_is_refused(settings, message, federate):
    with pytest.raises(FedforgetError, match=message):
        federate(**SMALL | settings)


def test_a_site_imports_only_what_it_allows(federate, sites, tmp_path):
    nodes, loss = deployed(tmp_path, sites), {"loss": f"{OWN}:focal", "rounds": 1}
    with pytest.raises(FedforgetError, match=f"allow={OWN}:focal"):
        federate(nodes=nodes, serve=False, **loss)
    assert federate(nodes=[node | {"allow": f"{OWN}:focal"} for node in nodes], **loss).digest


@pytest.mark.parametrize("optimizer", ["sgd", "torch.optim:SGD"])
@pytest.mark.parametrize(
    ("schedule", "factor"),
    [("cosine", (1 + math.cos(math.pi * 2 / 3)) / 2), (f"{OWN}:linear", 1 - 0.9 * 2 / 3)],
)
def test_a_schedule_goes_on_across_rounds_and_then_restarts(optimizer, schedule, factor):
    recipe = Recipe(optimizer=optimizer, schedule=schedule, rounds=3)

    def first_step(round_number):
        weight = torch.zeros(1, requires_grad=True)
        new_optimiser([weight], Choice("sgd", 0.5), recipe, round_number, 10)(-weight.sum())
        return weight.item()

    assert [first_step(n) for n in (1, 3, 4)] == pytest.approx([0.5, 0.5 * factor, 0.5])


def test_flip_crop_mirrors_and_shifts_each_image_by_itself():
    image = torch.arange(64, dtype=torch.uint8).view(1, 8, 8).expand(3, 8, 8)
    padded = torch.from_numpy(np.pad(image, ((0, 0), (1, 1), (1, 1)), "edge"))
    crops = [padded[:, y : y + 8, x : x + 8] for y in range(3) for x in range(3)]
    with seeded("test"):
        changed = flip_crop(image.expand(400, 3, 8, 8))
    possible = crops + [crop.flip(2) for crop in crops]
    assert {one.numpy().tobytes() for one in changed} == {one.numpy().tobytes() for one in possible}


def test_a_keyed_stream_covers_all_three_generators_and_leaves_them_as_they_were():
    def draws():
        return torch.rand(1).item(), np.random.rand(), random.random()

    with seeded("outer"):
        undisturbed = draws()
    with seeded("outer"):
        with seeded("inner"):
            inner = draws()
        assert draws() == undisturbed
    assert not set(inner) & set(undisturbed)


def test_flowers_own_threads_do_not_disturb_a_keyed_stream():
    before, beaten = random.getstate(), threading.Event()
    sender = HeartbeatSender(lambda: beaten.set() or True)
    sender.start()
    beaten.wait()
    sender.stop()
    full_jitter(1)
    assert random.getstate() == before
