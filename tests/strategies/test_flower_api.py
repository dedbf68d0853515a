"""A Strategy in a ServerApp of one's own: it gives the server's models, and ignores nothing."""

import gc
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from flwr.app import ArrayRecord, ConfigRecord, MetricRecord
from flwr.serverapp import strategy as flower

import fedforget
from client_app.analytic.release_record import ReleaseRecord
from strategies.base.method import load_strategy
from tests.flower.processes import until
from tests.support import samples
from tests.support.rig import LocalGrid, deployed, simulated
from tests.support.suites import slow
from unlearning.errors import InputError, WorkError
from unlearning.tensors import digest


@pytest.fixture
def grid():
    return LocalGrid(simulated(3))


@pytest.fixture
def own(grid, data, tmp_path):
    def make(method="fused", **more):
        settings = {
            "data": str(data),
            "model": "mlp",
            "image-size": 8,
            "state": str(tmp_path / "own"),
        }
        return load_strategy(method).for_grid(grid, settings | more)

    return make


@pytest.mark.parametrize("name", ["fedwiper", *slow("sata", "fused")])
def test_strategy_without_the_server_gives_the_same_models(name, federate, data, tmp_path):
    settings = {"data": str(data), "model": "mlp", "image-size": 8, "sata.floor": 50}
    grid, twin = LocalGrid(simulated(3)), federate(method=name, classes="", sata__floor=50)
    strategy = load_strategy(name).for_grid(grid, settings | {"state": str(tmp_path / "own")})
    for rounds in (1, 2):
        strategy.start(grid, ArrayRecord(), num_rounds=rounds)
    target = "client:1" if name == "sata" else "subject:person-3"
    assert strategy.unlearn(target)["model_after"] == twin.forget(target)["model_after"]
    arrays = strategy.start(grid, ArrayRecord(), num_rounds=1).arrays
    twin.train(1)
    assert digest(arrays.to_torch_state_dict(), twin.server.federation.base) == twin.digest
    with pytest.raises(InputError, match="pass an empty ArrayRecord"):
        strategy.start(grid, arrays)


@pytest.mark.parametrize("method", ["analytic", "fedwiper", "retrain"])
def test_client_is_forgotten_after_a_single_start(method, own, grid, federate):
    strategy, twin = own(method), federate(method=method, classes="", rounds=1)
    strategy.start(grid, ArrayRecord(), 1)
    result, request = strategy.unlearn("client:1"), twin.forget("client:1")
    assert result["samples"] == request["samples"] > 0
    assert result["model_after"] == request["model_after"] != request["model_before"]


@pytest.mark.parametrize(
    "wrapper",
    [
        flower.DifferentialPrivacyClientSideFixedClipping,
        flower.DifferentialPrivacyServerSideFixedClipping,
    ],
)
def test_wrapper_is_refused_before_any_client_trains(wrapper, own, grid):
    wrapped = wrapper(own(), noise_multiplier=1.0, clipping_norm=1.0, num_sampled_clients=3)
    grid.log.clear()
    with pytest.raises(InputError, match=r"only under its own start.*protect no one"):
        wrapped.start(grid, ArrayRecord(), num_rounds=1)
    assert grid.log == []


def test_every_hook_is_refused_outside_start(own, grid):
    strategy = own()
    strategy.start(grid, ArrayRecord(), 1)
    for hook in (strategy.configure_train, strategy.configure_evaluate):
        with pytest.raises(InputError, match="only under its own start"):
            hook(1, ArrayRecord(), ConfigRecord(), grid)
    for hook in (strategy.aggregate_train, strategy.aggregate_evaluate):
        with pytest.raises(InputError, match="only under its own start"):
            hook(1, [])


def test_configs_are_refused_unless_empty(own, grid):
    strategy, config = own(), ConfigRecord({"lr": 0.1})
    for name in ("train_config", "evaluate_config"):
        with pytest.raises(InputError, match=f"not read {name}. Give lr, .* to for_grid"):
            strategy.start(grid, ArrayRecord(), 1, **{name: config})
    with pytest.raises(InputError, match="not read train_config"):
        strategy.start(grid, ArrayRecord(), 1, 60, config)
    assert strategy.start(grid, ArrayRecord(), 1, 60, ConfigRecord(), ConfigRecord()).arrays


OF_THE_SERVER = {
    "fallback": "always",
    "deleted-rows": "forget",
    "undo-hours": 0,
    "web-listen": "127.0.0.1:0",
    "webhook-url": "http://127.0.0.1:9/",
    "organisation": "North",
}


@pytest.mark.parametrize(("key", "value"), OF_THE_SERVER.items())
def test_setting_of_the_server_is_refused(key, value, own):
    with pytest.raises(InputError, match=f"{key} needs fedforget's own ServerApp"):
        own(**{key: value})


def test_harmful_result_is_refused(own, grid):
    strategy = own("fedrecovery", **{"fedrecovery.sigma": 10, "partition": "iid"})
    strategy.start(grid, ArrayRecord(), 3)
    before = strategy.to_module().digest
    with pytest.raises(WorkError, match="more than max-drop \\(5 points\\)"):
        strategy.unlearn("client:1")
    assert (strategy.to_module().digest, strategy.clients) == (before, ["0", "1", "2"])


@pytest.mark.parametrize("method", ["fused", "analytic", *slow("fedwiper", "sata", "foul")])
def test_module_is_the_exported_model_and_a_copy(method, own, grid, federate, tmp_path):
    def evaluate(number, arrays):
        seen[number] = strategy.to_module()
        return MetricRecord({"outputs": seen[number](pixels).shape[1]})

    pixels = torch.stack([torch.tensor(samples.pixels_of(row))[None] for row in samples.rows(0, 9)])
    strategy, seen, twin = own(method), {}, federate(method=method, classes="", rounds=2)
    result = strategy.start(grid, ArrayRecord(), 2, evaluate_fn=evaluate)
    assert [one["outputs"] for one in result.evaluate_metrics_serverapp.values()] == [5] * 3
    fedforget.connect(twin.directory).export(tmp_path / "model")
    exported = fedforget.load(tmp_path / "model")
    assert seen[0].digest != seen[2].digest == exported.digest
    assert torch.allclose(seen[2](pixels), exported(pixels), atol=1e-5)
    with torch.no_grad():
        for weight in seen[2].parameters():
            weight.zero_()
    assert torch.allclose(strategy.to_module()(pixels), exported(pixels), atol=1e-5)


def on_nodes(method, sites, directory, **more):
    grid = LocalGrid(deployed(directory, sites))
    strategy = load_strategy(method).for_grid(grid, {"model": "mlp", "image-size": 8, **more})
    strategy.start(grid, ArrayRecord(), 2)
    return grid, strategy


def holds_pixels(state, start, stop):
    everything = samples.bytes_under(state)
    return any(samples.pixels_of(row).tobytes() in everything for row in samples.rows(start, stop))


def parts_in(state):
    return {path.name for path in state.glob("**/parts/*")}


@pytest.mark.parametrize("method", ["fused", "fedwiper", *slow("analytic", "retrain")])
def test_nodes_keep_no_forgotten_row_and_no_earlier_model(method, sites, tmp_path):
    grid, strategy = on_nodes(method, sites, tmp_path / "nodes")
    north = tmp_path / "nodes/node-north"
    assert holds_pixels(north, 36, 48) and parts_in(north)
    earlier = parts_in(north)
    result = strategy.unlearn("subject:person-3", "north")
    assert result["purge_pending"] == [] and result["guarantee"] != "reversible"
    current = {f"{p.digest[7:]}.safetensors" for p in strategy._model.parts.values()}
    assert parts_in(north.parent) <= current
    assert method == "fedwiper" or not earlier & current  # which keeps its untouched shards
    assert not holds_pixels(north, 36, 48)
    strategy.start(grid, ArrayRecord(), 1)
    assert strategy.unlearn("subject:person-4", "north")["samples"] > 0
    assert holds_pixels(north, 0, 36) and not holds_pixels(north, 36, 60)


def test_client_that_cannot_confirm_is_named_and_told_again(sites, tmp_path):
    grid, strategy = on_nodes("analytic", sites, tmp_path / "nodes")
    west, grid.offline = tmp_path / "nodes/node-west", {"west"}
    strategy.federation.refresh()
    assert strategy.unlearn("client:west")["purge_pending"] == ["west"]
    assert holds_pixels(west, 384, 576)
    grid.offline = set()
    strategy.start(grid, ArrayRecord(), 1)
    assert not holds_pixels(west, 384, 576) and not parts_in(west)
    grid.offline = {"west"}
    assert strategy.unlearn("subject:person-3", "north")["purge_pending"] == []


def test_record_of_noise_loses_the_forgotten_rows(sites, tmp_path):
    _, strategy = on_nodes("analytic", sites, tmp_path, epsilon=2.0, classes=samples.CLASS_LIST)
    assert (tmp_path / "node-west/models/default/release.npz").exists()
    strategy.unlearn("subject:person-3", "north")
    strategy.unlearn("client:west")
    assert not len(ReleaseRecord(tmp_path / "node-north" / "models/default").release.left)
    assert not (tmp_path / "node-west/models/default/release.npz").exists()


def test_temporary_state_is_purged_and_goes_with_its_strategy(own, grid):
    strategy = own("analytic", state="")
    strategy.start(grid, ArrayRecord(), 1)
    assert holds_pixels(state := Path(strategy.settings.state), 36, 48)
    strategy.unlearn("subject:person-3")
    assert not holds_pixels(state, 36, 48)
    del strategy
    gc.collect()
    assert not state.exists()


def test_temporary_state_goes_with_a_killed_process():
    script = (
        "import os; from strategies.base.passing_directory import PassingDirectory\n"
        "print((kept := PassingDirectory()).path, flush=True); os.kill(os.getpid(), 9)"
    )
    state = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True).stdout
    assert "fedforget-" in state
    until(lambda: not Path(state.strip()).exists(), 20)
