"""A user's training code in real processes."""

from pathlib import Path

import pytest

import fedforget
from tests.flower.deployment import deployed
from tests.flower.processes import run
from tests.support import own_datasets, own_training, samples

DATASETS = own_datasets.__name__
CODE = own_training.ALL | {"augment": f"{own_training.__name__}:noisy_by_a_set"}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fedwiper", "retrain"])
def test_kits_and_simulation_forget_as_if_never_there(method, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    settings = samples.QUICK | CODE | {"method": method, "lr": 0.01}
    settings["fedwiper__head_start"] = "zero"  # a solved head has noise from each server's own key

    def simulated(name, **more):
        data = f"{DATASETS}:{name}"
        run(tmp_path / name, 2, data=data, partition="column:site", **settings, **more)
        return fedforget.connect(tmp_path / name).status()["model"]

    never = simulated("without_person_3")
    assert simulated("scans", forget="subject:person-3") == never

    with deployed(
        tmp_path, {name: f"{DATASETS}:{name}" for name in ("north", "south")}
    ) as federation:
        federation.start("server", **settings, shared_ids=True)
        for site in ("north", "south"):
            federation.start(site, allow=",".join(CODE.values()))
        assert federation.trained() != never
        request = federation.ask("operator", "forget", "subject:person-3", "--wait")
        assert (request["guarantee"], request["model_after"]) == ("exact", never)
