"""Training LeNet on Fashion-MNIST at ten sites with kits, with and without secure aggregation."""

import statistics
from pathlib import Path

import numpy as np

from benchmarks.common import arguments, header, row, scratch, traffic
from benchmarks.speed.timing import round_endings
from tests.flower.deployment import deployed
from unlearning.data.opening import open_source
from unlearning.protocol.documents import Json

SITES, ROUNDS = 10, 15


def site_files(directory: Path) -> dict[str, Path]:
    source = open_source("fashion-mnist")
    images = np.concatenate(list(source.decode(np.arange(len(source.ids)), 28)))[:, 0]
    labels = np.unique(source.labels, return_inverse=True)[1]
    files = {f"site-{number}": directory / f"{number}.npz" for number in range(SITES)}
    for number, path in enumerate(files.values()):
        arrays = {}
        for part, rows in (("train", ~source.in_test), ("test", source.in_test)):
            own = np.flatnonzero(rows)[number::SITES]
            arrays |= {f"{part}_images": images[own], f"{part}_labels": labels[own]}
        np.savez(path, **arrays)
    return files


def measured(secure: bool) -> tuple[float, Json]:
    """The median round's seconds, and the training's result."""
    with scratch() as directory, deployed(directory, site_files(directory)) as federation:
        federation.enrol()
        federation.start("server", model="lenet", rounds=ROUNDS, secure_aggregation=secure)
        for site in federation.files:
            federation.start(site)
        seconds = np.diff(round_endings(federation.state("server"), ROUNDS))
        federation.trained()
        return statistics.median(seconds), federation.ask("operator", "status")["training"]


arguments(__doc__, data=False)
header("Secure aggregation", "The median round, s", "Over the plain one", "TA", "MiB a round")
results = {secure: measured(secure) for secure in (False, True)}
for secure, (seconds, training) in results.items():
    ratio, accuracy = f"{seconds / results[False][0]:.2f}", f"{training['ta']:.2f}"
    row("yes" if secure else "no", seconds, ratio, accuracy, traffic(training) / ROUNDS)
