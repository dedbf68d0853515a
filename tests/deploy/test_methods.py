import pytest

from tests.flower.deployment import deployed
from unlearning.registry import METHODS, by_training, load_method


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(("training", "methods"), by_training(METHODS).items())
def test_every_method_runs_once(training, methods, tmp_path, sites, network, deploy):
    files = {name: sites[name] for name in ("north", "south")}
    settings = {"method": training, "sata__floor": 100}
    twin = deploy(files, **settings)
    with deployed(tmp_path, files, network.server_address, network.place) as federation:
        federation.start_all(**settings)
        assert federation.trained() == twin.digest
        for method in methods:
            target = "client:south" if "client" in load_method(method).targets else "class:two"
            request = federation.ask("operator", "forget", target, "--method", method, "--wait")
            expected = twin.forget(target, method=method)
            assert request["model_after"] == expected["model_after"], method
            federation.ask("operator", "undo", request["id"], "--wait")
            twin.undo(expected)
