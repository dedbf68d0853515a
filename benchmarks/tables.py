"""Accuracy on two public tables as they are published, in a simulation and at real sites."""

import logging

from benchmarks.common import arguments, header, row, run, scratch, spread
from tests.flower.deployment import deployed

SEEDS = range(5)


def at_sites(seed: int) -> float:
    files = {path.stem: path for path in sorted((data / "heart").glob("*.csv"))}
    with scratch() as directory, deployed(directory, files) as deployment:
        deployment.start("server", label_column="disease", seed=seed)
        for site in files:
            deployment.start(site)
        deployment.trained()
        return float(deployment.ask("operator", "status")["training"]["ta"])


def simulated(name: str, label: str, seed: int = 0) -> float:
    summary = run(5, data=data / name, label_column=label, seed=seed)
    return float(summary["training"]["ta"])


data = arguments(__doc__).data.resolve()
logging.getLogger("flwr").setLevel(logging.WARNING)
header("Data", "Test accuracy")
row("Adult, five simulated clients", simulated("adult", "income"))
row("Heart, five simulated clients", spread(simulated("heart", "disease", s) for s in SEEDS))
row("Heart, four sites with kits", spread(map(at_sites, SEEDS)))
