"""The data sets that have a name. All but those of digits are downloaded on first use."""

import contextlib
import json
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from unlearning.data.images.decoding import is_image
from unlearning.data.images.folders import list_class_folders
from unlearning.data.images.idx import read_idx
from unlearning.data.images.samples import Listing, from_files
from unlearning.data.layout import visible_files
from unlearning.data.plan import Plan
from unlearning.data.reading import NEWEST
from unlearning.data.source import Source, from_arrays
from unlearning.errors import InputError
from unlearning.settings import WRITERS

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
WRITERS_IN_WORDS = (
    "The data is the built-in set `writers`: 1,797 handwritten digits from the UCI repository, "
    "with a made-up writer for every ten. Give your own with data=PATH."
)
A_WRITER = "person-7"
_DIGITS_OF_A_WRITER = 10
FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


def _digits() -> Source:
    rows = json.loads(Path(__file__).with_name("digits.json").read_bytes())["rows"]
    labels, figures = zip(*map(str.split, rows), strict=True)
    pixels = np.array([[int(figure, 17) for figure in image] for image in figures])
    return from_arrays(
        images=(pixels * 255 // 16).astype(np.uint8).reshape(-1, 8, 8),
        labels=list(labels),
        in_test=np.arange(len(rows)) % 5 == 4,
        classes=[str(digit) for digit in range(10)],
        ids=[str(row) for row in range(len(rows))],
    )


def _writers() -> Source:
    """The digits, with a made-up writer for every ten. No one is in both training and test."""
    digits = _digits()
    writers = digits.in_test.argsort(kind="stable").argsort()  # each row's place, training first
    writers += digits.in_test * (-np.count_nonzero(~digits.in_test) % _DIGITS_OF_A_WRITER)
    people = [f"person-{number + 1}" for number in writers // _DIGITS_OF_A_WRITER]
    return replace(digits, columns={"subject": people})


def _fashion() -> Source:
    if DEBIAN_FASHION.is_dir():
        return read_idx(DEBIAN_FASHION, FASHION_CLASSES)
    return read_idx(Path(_downloaded("FashionMNIST").raw_folder), FASHION_CLASSES)


def _cifar(name: str) -> Source:
    train, test = (_downloaded(name, train=part) for part in (True, False))
    labels = [train.classes[number] for number in (*train.targets, *test.targets)]
    images = np.concatenate([train.data, test.data]).transpose(0, 3, 1, 2)
    return from_arrays(images, labels, np.arange(len(labels)) >= len(train.data), train.classes)


def _eurosat() -> Source:
    root = Path(_downloaded("EuroSAT").samples[0][0]).parents[1]
    images = list(filter(is_image, visible_files(root)))
    return from_files(list_class_folders(Listing(NEWEST, Plan(root)), images))


def _downloaded(name: str, **options: bool) -> Any:
    from torchvision import datasets  # slow to import

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedforget"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / "download.lock"), contextlib.redirect_stdout(sys.stderr):
            return getattr(datasets, name)(str(cache), download=True, **options)
    except (OSError, RuntimeError) as error:
        other = " Install Debian's dataset-fashion-mnist." if name == "FashionMNIST" else ""
        raise InputError(
            f"Cannot download {name} into {cache}: "
            f"{error}.{other} A copy's path will do as data too."
        ) from None


NAMED: dict[str, Callable[[], Source]] = {
    WRITERS: _writers,
    "digits": _digits,
    "fashion-mnist": _fashion,
    "cifar10": lambda: _cifar("CIFAR10"),
    "cifar100": lambda: _cifar("CIFAR100"),
    "eurosat": _eurosat,
}
