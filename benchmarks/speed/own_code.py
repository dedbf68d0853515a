"""A round with a user's own Dataset and training code, against the same code in a bare loop.

Each of two clients has a core and 10,000 images of Fashion-MNIST. The versions take turns,
so that a change in the machine's load meets them all. The first round of each turn is left out.
"""

import functools
import itertools
import multiprocessing
import os
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from benchmarks.common import arguments, header, row, scratch
from benchmarks.speed.timing import round_endings
from tests.flower.deployment import deployed
from tests.flower.processes import serving
from tests.support import own_training
from unlearning.data.opening import open_source

HERE, SITES, ROWS = "benchmarks.speed.own_code", ("north", "south"), 10_000
TURNS, ROUNDS = 3, 8
CODE = own_training.ALL | {"model": f"{HERE}:network", "augment": f"{HERE}:augment"}
SETTINGS = CODE | {"method": "retrain", "rounds": ROUNDS, "batch_size": 64, "lr": 0.003}


@functools.cache
def stored() -> tuple[Any, list[int]]:
    source = open_source("fashion-mnist")
    rows = np.arange(len(SITES) * ROWS)
    labels = [source.description.classes.index(source.labels[row]) for row in rows]
    return np.concatenate(list(source.decode(rows, 28))), labels


class Clothes(Dataset[Any]):
    """A tenth is for testing, so that both versions train on the same rows."""

    def __init__(self, numbers: range = range(len(SITES) * ROWS)) -> None:
        self.numbers, (self.images, self.labels) = numbers, stored()

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> dict[str, Any]:
        number = self.numbers[index]
        image = torch.from_numpy(self.images[number]) / 127.5 - 1
        named = {
            "id": f"item-{number}",
            "site": SITES[number // ROWS],
            "label": self.labels[number],
        }
        return named | {"image": image, "split": "train" if number % 10 else "test"}


north, south = (functools.partial(Clothes, range(n * ROWS, (n + 1) * ROWS)) for n in (0, 1))


def network() -> nn.Module:
    return nn.Sequential(
        nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Sequential(nn.Conv2d(16, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(0.2), nn.Linear(800, 10)),
    )


def augment() -> Any:
    return v2.Compose([v2.RandomHorizontalFlip(), v2.RandomCrop(28, padding=2)])


def simulated(directory: Path) -> list[float]:
    own = {"data": f"{HERE}:Clothes", "partition": "column:site"}
    with serving(directory / "state", len(SITES), **own, **SETTINGS):
        return round_endings(directory / "state", ROUNDS)


def with_kits(directory: Path) -> list[float]:
    with deployed(directory, {site: f"{HERE}:{site}" for site in SITES}) as federation:
        federation.start("server", **SETTINGS)
        for site in SITES:
            federation.start(site, allow=",".join(CODE.values()))
        return round_endings(federation.state("server"), ROUNDS)


def bare_site(site: int, both: Any) -> list[float]:
    torch.set_num_threads(1)
    data, model, change, loss = (north, south)[site](), network(), augment(), own_training.focal()
    training, endings = torch.utils.data.Subset(data, [n for n in range(ROWS) if n % 10]), []

    def collated(items: list[dict[str, Any]]) -> Any:
        images = torch.stack([change(item["image"]) for item in items])
        return images, torch.tensor([item["label"] for item in items])

    batches = DataLoader(training, 64, shuffle=True, collate_fn=collated)
    optimiser = own_training.adamw(model.parameters(), 0.003)
    schedule = own_training.linear(optimiser, ROUNDS * len(batches))
    for _ in range(ROUNDS):
        for images, labels in batches:
            optimiser.zero_grad()
            loss(model(images), labels).backward()
            optimiser.step()
            schedule.step()
        both.wait()  # as in a federation, a round ends with its slower site
        endings.append(time.time())
    return endings


def bare(_directory: Path) -> list[float]:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(len(SITES)) as pool:
        site = functools.partial(bare_site, both=manager.Barrier(len(SITES)))
        return pool.map(site, range(len(SITES)), chunksize=1)[0]


if __name__ == "__main__":
    arguments(__doc__, data=False)
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])
    versions = {"The bare loop": bare, "fedforget, simulated": simulated, "With kits": with_kits}
    rounds: dict[str, list[float]] = {name: [] for name in versions}
    for _, (name, timed) in itertools.product(range(TURNS), versions.items()):
        with scratch() as directory:
            rounds[name] += np.diff(timed(directory)).tolist()
    header("Training by", "The median round, s", "The fastest", "The slowest", "Median over bare")
    for name, seconds in rounds.items():
        median = statistics.median(seconds)
        ratio = median / statistics.median(rounds["The bare loop"])
        row(name, *(f"{x:.2f}" for x in (median, min(seconds), max(seconds), ratio)))
