"""A round of training, against a plain Flower app and against bare PyTorch.

All take the same steps on the same rows: Fashion-MNIST, LeNet, 10 clients. The first round, which
pays for starting up, is left out.
"""

import gzip
import itertools
import multiprocessing
import os
import re
import statistics
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import arguments, header, row, scratch
from benchmarks.speed.tutorial.plain_fedavg import lenet
from fedforget.launcher import processes
from fedforget.launcher.progress import EventReader
from tests.flower.processes import lasting_port, serving
from unlearning.data.datasets.named import DEBIAN_FASHION
from unlearning.data.opening import open_source
from unlearning.rows.partition import partition_rows
from unlearning.settings import Recipe

CLIENTS, ROUNDS, TURNS = 10, 5, 3
SETTINGS = {"data": "fashion-mnist", "method": "retrain", "model": "lenet", "rounds": ROUNDS}


def typical(endings: list[float]) -> float:
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(endings))


def ours(directory: Path) -> float:
    """From one round's end to the next, so with its checkpoint and its point on the curve."""
    endings: list[float] = []
    with (
        serving(directory / "state", CLIENTS, **SETTINGS),
        closing(EventReader(directory / "state/events.jsonl")) as events,
    ):
        while len(endings) < ROUNDS:
            endings += [time.time() for event in events.new() if event["event"] == "round"]
            time.sleep(0.02)
    return typical(endings)


def tutorial(directory: Path) -> float:
    (raw := directory / "FashionMNIST/raw").mkdir(parents=True)
    for path in DEBIAN_FASHION.glob("*.gz"):
        (raw / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    source = open_source("fashion-mnist")
    np.save(
        directory / "owners.npy", partition_rows(source, Recipe(), CLIENTS).owners[~source.in_test]
    )
    home = processes.private_directory()
    command = [
        *("env", f"FLWR_LOCAL_SUPERLINK_HTTP_API_PORT={lasting_port()}"),
        *("flwr", "run", str(Path(__file__).with_name("tutorial")), "--stream"),
        *("--run-config", f"data='{directory}' rounds={ROUNDS}"),
        *("--federation-config", processes.Resources(CLIENTS, 1, 0).federation_config()),
    ]
    with processes.kept(command, home, owns_home=True) as process:
        log = ""
        while process.poll() is None and f"Round {ROUNDS} ended" not in log:
            time.sleep(1)
            log = (home / "flower.log").read_text()
    if log.count(f"Received {CLIENTS} results and 0 failures") != ROUNDS:
        raise SystemExit(f"The plain app failed:\n{log}")
    return typical([float(moment) for moment in re.findall(r"ended at ([\d.]+)", log)[1:]])


def bare_share(share: int, shares: int, channels_last: bool) -> float:
    """One core's part of a round's steps, on tensors that are already in memory."""
    torch.set_num_threads(1)
    source = open_source("fashion-mnist")
    rows = np.flatnonzero(~source.in_test)[share::shares]
    images = torch.from_numpy(np.concatenate(list(source.decode(rows, 28)))) / 127.5 - 1
    labels = torch.tensor([source.description.classes.index(source.labels[row]) for row in rows])
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model, endings = lenet(), []
    optimiser = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    for _ in range(ROUNDS):
        for batch in torch.randperm(len(rows)).split(64):
            optimiser.zero_grad()
            outputs = model(images[batch].clone(memory_format=layout))
            torch.nn.functional.cross_entropy(outputs, labels[batch]).backward()
            optimiser.step()
        endings.append(time.time())
    return typical(endings)


def bare(channels_last: bool) -> float:
    """A process on each core, which is faster for so small a network than threads are."""
    cores = min(CLIENTS, len(os.sched_getaffinity(0)))
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        work = [(share, cores, channels_last) for share in range(cores)]
        return statistics.mean(pool.starmap(bare_share, work, chunksize=1))


if __name__ == "__main__":
    arguments(__doc__, data=False)
    turns = []
    for _ in range(TURNS):  # a shared machine's speed drifts
        with scratch() as directory:
            turns.append((ours(directory), bare(False), bare(True)))
    names = "fedforget", "Bare PyTorch", "Bare PyTorch, channels last"
    seconds = dict(zip(names, np.median(turns, 0).tolist(), strict=True))
    with scratch() as directory:
        seconds["A plain Flower app"] = tutorial(directory)
    header("Training by", "Seconds a round", "fedforget's time over that")
    for name, own in seconds.items():
        row(name, f"{own:.2f}", f"{seconds['fedforget'] / own:.2f}")
