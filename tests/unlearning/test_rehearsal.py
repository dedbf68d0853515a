import subprocess
import sys

import torch

from unlearning.methods import fedavg
from unlearning.models.network import Network
from unlearning.protocol.steps import STEPS
from unlearning.registry import METHODS, load_method
from unlearning.rehearsal.__main__ import difference, main
from unlearning.rehearsal.scenes import scenes_of, suits

SCENES = [name for method in METHODS for name in scenes_of(load_method(method))]


def test_every_common_step_has_a_scene():
    places = ("unlearning.local.evaluation:", "unlearning.audits.counting:")
    common = {name for name, entry in STEPS.items() if entry.place.startswith(places)}
    assert len(common) == 5
    assert {name.partition(",")[0] for name in SCENES} >= common


def test_it_runs_without_flower_or_ray():
    code = (
        "import sys; sys.modules.update(flwr=None, ray=None, grpc=None)\n"
        "from unlearning.rehearsal.__main__ import main\n"
        "sys.exit(main('device=cpu model=mlp image-size=8 task=classify freeze=none'.split()))"
    )
    out = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout
    assert out.count("| 0.0e+00 | yes |") == sum(suits(f".{n}", "classify") for n in SCENES)


def rehearsed(capsys, *settings):
    status = main(["device=cpu", "model=mlp", "image-size=8", "--rows=32", *settings])
    return status, capsys.readouterr().out


def test_step_that_changes_the_base_fails(monkeypatch, capsys):
    def overwriting(site):
        site.form.network.weights["head.bias"].add_(1)
        return {}

    monkeypatch.setitem(fedavg.RETRAIN.steps, "train", overwriting)
    status, out = rehearsed(capsys, "method=retrain", "task=classify")
    assert status == 1
    assert out.count("failed: The step changed the base model") == 2  # also with frozen stages


def test_features_that_depend_on_a_rows_place_fail(monkeypatch, capsys):
    prepare = Network.prepare
    monkeypatch.setattr(
        Network, "prepare", lambda n, x: prepare(n, x) + torch.arange(len(x)).view(-1, 1, 1, 1)
    )
    status, out = rehearsed(capsys, "method=analytic")
    assert status == 1
    assert "analytic.permuted | classify | mlp | none | failed: A row's features depend" in out


def test_tasks_that_the_model_cannot_do_are_named_and_are_no_failure(capsys):
    status, out = rehearsed(capsys, "method=fused")
    assert status == 0
    assert "fused.adapt | detect | mlp | none | not run: task=detect needs feature maps" in out
    assert rehearsed(capsys, "method=fused", "task=detect")[0] == 1  # nothing was shown


def test_difference_is_relative_and_misses_nothing():
    expected = {"update": {"w": torch.tensor([3.0, 4.0]), "@count": torch.tensor(1000)}}
    assert (
        difference(expected, {"update": expected["update"] | {"w": torch.tensor([3.0, 5.0])}})
        == 0.2
    )
    assert (
        difference(expected, {"update": expected["update"] | {"w": torch.full((2,), torch.nan)}})
        > 1
    )
    assert difference(expected, {}) > 1
