"""15 rounds of LeNet on Fashion-MNIST at 10 clients, beside NVIDIA FLARE's simulator.

Each is timed from its command to its end. FLARE is installed into a temporary directory, and runs
in a network namespace that has only loopback.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import arguments, header, row, run, scratch
from unlearning.data.opening import open_source
from unlearning.rows.partition import partition_rows
from unlearning.settings import Recipe

CLIENTS, ROUNDS, FLARE = 10, 15, "nvflare==2.9.0"
ON_LOOPBACK = "unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && "$@"', "sh"


def write_sites(directory: Path) -> None:
    source = open_source("fashion-mnist")
    owners = partition_rows(source, Recipe(), CLIENTS).owners
    for client in range(CLIENTS):
        rows = np.flatnonzero((owners == client) & ~source.in_test)
        images = torch.from_numpy(np.concatenate(list(source.decode(rows, 28)))) / 127.5 - 1
        labels = [source.description.classes.index(source.labels[number]) for number in rows]
        torch.save((images, torch.tensor(labels)), directory / f"site-{client + 1}.pt")


arguments(__doc__, data=False)
with scratch() as directory:
    install = "install", "--quiet", "--target", directory / "packages", FLARE
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    write_sites(directory)
    start = time.monotonic()
    log = subprocess.run(
        [*ON_LOOPBACK, sys.executable, "job.py", directory, str(CLIENTS), str(ROUNDS)],
        cwd=Path(__file__).with_name("flare_job"),
        env=os.environ | {"PYTHONPATH": str(directory / "packages")},
        capture_output=True,
        text=True,
    )
    theirs = time.monotonic() - start
if log.returncode or log.stdout.count(f"Aggregated {CLIENTS}/{CLIENTS} results") != ROUNDS:
    raise SystemExit(f"FLARE's job failed:\n{log.stdout[-3000:]}{log.stderr[-3000:]}")
start = time.monotonic()
run(CLIENTS, data="fashion-mnist", model="lenet", method="retrain", rounds=ROUNDS, forget="none")
ours = time.monotonic() - start
header("fedforget, s", "FLARE, s", "Ratio")
row(ours, theirs, f"{theirs / ours:.2f}")
