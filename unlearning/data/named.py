"""The data sets that have a name. All but the digits are downloaded on first use."""

import contextlib
import gzip
import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from unlearning.data.folders import list_class_folders
from unlearning.data.idx import read_idx
from unlearning.data.images import is_image
from unlearning.data.layout import visible_files
from unlearning.data.plan import Plan
from unlearning.data.reading import NEWEST
from unlearning.data.samples import Listing, from_files
from unlearning.data.source import Source, from_arrays
from unlearning.errors import InputError

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


def _digits() -> Source:
    """scikit-learn's copy, read directly because importing that library takes a second."""
    package = importlib.util.find_spec("sklearn")
    if package is None or package.origin is None:
        raise InputError("The digits come with scikit-learn. Install it.")
    with gzip.open(Path(package.origin).parent / "datasets/data/digits.csv.gz") as file:
        table = np.loadtxt(file, delimiter=",", dtype=np.int64)
    return from_arrays(
        images=(table[:, :-1] * 255 // 16).astype(np.uint8).reshape(-1, 8, 8),
        labels=[str(label) for label in table[:, -1]],
        in_test=np.arange(len(table)) % 5 == 4,
        classes=[str(digit) for digit in range(10)],
        ids=[str(row) for row in range(len(table))],
    )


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
    "digits": _digits,
    "fashion-mnist": _fashion,
    "cifar10": lambda: _cifar("CIFAR10"),
    "cifar100": lambda: _cifar("CIFAR100"),
    "eurosat": _eurosat,
}
