"""A round of ResNet-18 with kits, against the same steps in bare PyTorch on the same card.

Two sites share the card, and so do two bare processes. The first round is left out.
"""

import functools
import multiprocessing
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision.models import resnet18

from benchmarks.common import header, row, scratch
from benchmarks.speed.timing import round_endings
from tests.flower.deployment import deployed
from unlearning.devices import use_device

SITES, ROUNDS, SIDE, BATCH, EPOCHS = ("north", "south"), 4, 32, 64, 2
ROWS = {"cpu": 128}  # of each site; enough to show that the benchmark works
ROWS_ON_A_GPU = 25_000


def made_up(site: int, rows: int) -> dict[str, Any]:
    random = np.random.default_rng(site)
    images = random.integers(256, size=(rows, SIDE, SIDE, 3), dtype=np.uint8)
    return {"train_images": images, "train_labels": np.arange(rows) % 10}


def with_kits(device: str, rows: int, directory: Path) -> list[float]:
    files = {site: directory / f"{site}.npz" for site in SITES}
    for number, path in enumerate(files.values()):
        tests = {name.replace("train", "test"): v for name, v in made_up(9 + number, 100).items()}
        np.savez(path, **made_up(number, rows), **tests)
    settings = {"method": "retrain", "model": "resnet18", "image_size": SIDE, "rounds": ROUNDS}
    with deployed(directory, files) as federation:
        federation.start("server", batch_size=BATCH, local_epochs=EPOCHS, **settings)
        for site in SITES:
            federation.start(site, device=device)
        return round_endings(federation.state("server"), ROUNDS)


def bare_site(site: int, device: str, rows: int, repeatable: bool, both: Any) -> list[float]:
    torch.set_num_threads(1)
    if repeatable:
        use_device(device, threads=1, exact=True)
    data = made_up(site, rows)
    images = torch.from_numpy(data["train_images"]).to(device).permute(0, 3, 1, 2) / 127.5 - 1
    labels = torch.from_numpy(data["train_labels"]).to(device)
    model, endings = resnet18(num_classes=10).to(device), []
    optimiser = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    for _ in range(ROUNDS):
        for _ in range(EPOCHS):
            for batch in torch.randperm(rows, device=device).split(BATCH):
                optimiser.zero_grad()
                loss = torch.nn.functional.cross_entropy(model(images[batch]), labels[batch])
                loss.backward()
                optimiser.step()
        loss.item()  # it waits for the device
        both.wait()  # as in a federation, a round ends with its slower site
        endings.append(time.time())
    return endings


def bare(device: str, rows: int, repeatable: bool) -> list[float]:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(len(SITES)) as pool:
        given = {"device": device, "rows": rows, "repeatable": repeatable}
        site = functools.partial(bare_site, both=manager.Barrier(len(SITES)), **given)
        return pool.map(site, range(len(SITES)), chunksize=1)[0]


def compare(device: str) -> None:
    rows = ROWS.get(device, ROWS_ON_A_GPU)
    with scratch() as directory:
        endings = {"fedforget, with kits": with_kits(device, rows, directory)}
    endings["Bare PyTorch"] = bare(device, rows, repeatable=False)
    endings["Bare PyTorch, with deterministic kernels"] = bare(device, rows, repeatable=True)
    seconds = {name: float(np.median(np.diff(own))) for name, own in endings.items()}
    header("Training by", "Seconds a round", "fedforget's time over that")
    for name, own in seconds.items():
        row(name, f"{own:.2f}", f"{seconds['fedforget, with kits'] / own:.2f}")
