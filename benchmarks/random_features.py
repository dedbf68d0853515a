"""The exact methods without a pretrained backbone: accuracy, calibration and traffic."""

import csv
import statistics
from pathlib import Path

import numpy as np
import torch

import fedforget
from benchmarks.common import arguments, header, row, run, scratch, spread
from tests.flower import processes
from unlearning.data.opening import open_source
from unlearning.models.text.encoders import SMALL_ENCODER


def test_part(model, settings: dict) -> tuple[torch.Tensor, list[str]]:
    if isinstance(settings["data"], Path):
        with (path := settings["data"] / "test.csv").open(newline="") as file:
            labels = [line[-1].strip() for line in csv.reader(file) if line][1:]
        return model.prepare([path]), labels
    source = open_source(settings["data"])
    rows = np.flatnonzero(source.in_test)
    pixels = np.concatenate(list(source.decode(rows, 0)))
    return torch.from_numpy(pixels), [source.labels[place] for place in rows]


def calibration_error(model, inputs: torch.Tensor, labels: list[str]) -> float:
    """The gap between confidence and accuracy, in points, over ten bins of confidence."""
    confidence, predicted = torch.cat([model(some) for some in inputs.split(256)]).exp().max(1)
    gaps = (predicted == torch.tensor(list(map(model.classes.index, labels)))).float() - confidence
    bins = (confidence * 10).long().clamp(max=9)
    return 100 * float(torch.zeros(10).index_add(0, bins, gaps).abs().sum()) / len(labels)


def measure(name: str, method: str = "analytic", **settings: object) -> None:
    with scratch() as directory:
        state = directory / "state"
        training = processes.run(state, 5, method=method, forget="none", **settings)["training"]
        fedforget.connect(state).export(directory / "model")
        model = fedforget.load(directory / "model")
        error = calibration_error(model, *test_part(model, settings))
    row(name, method, training["ta"], error, training["bytes_up"] / 5 / 2**20)


data = arguments(__doc__).data.resolve()
header("Data", "Method", "TA", "Calibration error", "MiB from a client")
measure("Digits", data="digits")
measure("Fashion-MNIST", data="fashion-mnist")
measure("Fashion-MNIST, `analytic.width=4096`", data="fashion-mnist", analytic__width=4096)
measure("Fashion-MNIST", "fedwiper", data="fashion-mnist")
measure("Adult", data=data / "adult", label_column="income")
texts = {"label_column": "category", "text_column": "text", "model": f"hf:{SMALL_ENCODER}"}
measure("Banking77", data=data / "banking77", **texts)
heart = {"data": data / "heart", "label_column": "disease", "method": "analytic"}
runs = [run(5, seed=seed, **heart)["training"] for seed in range(5)]
size = statistics.mean(one["bytes_up"] for one in runs)
row("Heart, five seeds", "analytic", spread(one["ta"] for one in runs), "", size / 5 / 2**20)
