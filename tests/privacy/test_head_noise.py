"""The noise on a published head hides a forgotten row, and leaves results exact."""

import functools

import pytest
import torch

from strategies.messaging.model import unnoised
from tests.privacy import head_attack
from tests.support import samples
from tests.support.rig import OPERATOR, Rig
from unlearning.methods.analytic.fitting import Fit
from unlearning.privacy.head_noise import simulated_secret

SMALL = {"method": "analytic", "model": "auto", "analytic__width": 64}


@functools.cache
def digits():
    return head_attack.Data.of({"data": "digits", "analytic.width": 384})


def named(count=60):
    return sum(hit for _, (hit,) in head_attack.trials(digits(), count))


def test_forgotten_row_is_seldom_named_and_always_without_the_noise(monkeypatch):
    assert named() <= 7
    monkeypatch.setattr(Fit, "draw", lambda fit, _: 0 * fit.head)
    assert named(20) >= 19


def test_noise_costs_little_and_is_new_for_each_change_of_the_rows():
    data = digits()
    first, again, other = (
        data.form.head(data.without(row), head_attack.SECRET) for row in (0, 0, 1)
    )
    plain = data.plain()
    assert torch.equal(first["head"], again["head"])
    draws = [(one["head"] - plain["head"]).flatten() for one in (first, other)]
    assert abs(torch.cosine_similarity(*draws, 0)) < 0.2
    assert data.accuracy(first) > data.accuracy(plain) - 2


def test_class_without_rows_gets_no_noise(federate):
    rig = federate(**SMALL)
    rig.forget("class:two")
    assert not rig.model.tensors()["head"][:, samples.CLASSES.index("two")].any()


@pytest.mark.parametrize("method", ["analytic", "fedwiper"])
def test_deployments_secret_is_its_own_and_lasts(method, deploy, monkeypatch):
    monkeypatch.setattr(Rig, "noise_secret", None)
    first, second = (deploy(**SMALL | {"method": method}) for _ in range(2))
    secret = first.server.federation.noise_secret
    assert first.digest != second.digest
    assert secret != simulated_secret(0)
    assert secret.hex() not in "".join(order.model_dump_json() for _, order, *_ in first.grid.log)
    request = first.open().forget("subject:person-3", "north")
    first.api.audit(OPERATOR, request["id"])
    first.open().drain()
    assert first.status(request["id"])["audit"]["verdict"] == "exact"
    assert not unnoised(first.model)


@pytest.mark.parametrize("method", ["analytic", "fedwiper"])
def test_earlier_releases_model_is_still_confirmed_and_the_next_has_noise(
    method, federate, monkeypatch
):
    with monkeypatch.context() as earlier:
        earlier.setattr("strategies.base.method.ServerMethod.noise_secret", lambda *_: None)
        rig = federate(**SMALL | {"method": method}, fedwiper__shard_by="subject")
        old = rig.forget("subject:person-3")
    parts = unnoised(rig.model)
    for request in (lambda: old, lambda: rig.forget("subject:person-4")):
        rig.api.audit(OPERATOR, name := request()["id"])
        rig.drain()
        assert rig.status(name)["audit"]["verdict"] == "exact"
    assert len(unnoised(rig.model)) == len(parts) - 1
