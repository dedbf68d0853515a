"""Finding the data that the `data` setting names."""

import contextlib
import functools
import gzip
import importlib.util
import os
import sys
from pathlib import Path

import numpy as np
from filelock import FileLock

from unlearning.data.idx import idx_files, read_idx
from unlearning.data.source import Source, from_arrays
from unlearning.errors import InputError, listing

NAMED = ("digits", "fashion-mnist")
DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


def absolute(data: str) -> str:
    """The setting as it holds in any directory."""
    if data in NAMED or (data.lower() in NAMED and not Path(data).exists()):
        return data.lower()
    return str(Path(data).expanduser().resolve())


def open_source(data: str) -> Source:
    """Read the data, or reuse the last reading if no file has changed since."""
    return _read(data, fingerprint(data))


def fingerprint(data: str) -> str:
    """Text that changes whenever one of the data's files does."""
    if data in NAMED:
        return data
    path = Path(data)
    if not path.exists():
        raise InputError(
            f"There is no data at {path}. Give the path of Parquet or IDX files, or one of: "
            f"{listing(NAMED)}."
        )
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    states = [(file, file.stat()) for file in files if file.is_file() and _is_data(file, path)]
    return repr([(str(file), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in states])


def _is_data(file: Path, root: Path) -> bool:
    return file == root or file.suffix.lower() == ".parquet" or "idx" in file.name.lower()


@functools.lru_cache(maxsize=1)
def _read(data: str, _fingerprint: str) -> Source:
    if data == "digits":
        return _digits()
    if data == "fashion-mnist":
        return read_idx(_fashion_directory(), FASHION_CLASSES)
    path = Path(data)
    folder = path if path.is_dir() else path.parent
    found = idx_files(folder).values()
    if path in found or (found and path.is_dir()):
        return read_idx(folder)

    from unlearning.data.parquet import parquet_files, read_parquet  # slow to import

    files = parquet_files(path)
    if all(in_test for _, in_test in files):
        raise InputError(f"{path} holds no training data. Put Parquet or IDX files there.")
    return read_parquet(files)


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


def _fashion_directory() -> Path:
    if DEBIAN_FASHION.is_dir():
        return DEBIAN_FASHION
    from torchvision.datasets import FashionMNIST

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedforget"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / "download.lock"), contextlib.redirect_stdout(sys.stderr):
            return Path(FashionMNIST(str(cache), download=True).raw_folder)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Cannot download Fashion-MNIST: {error}. Install Debian's dataset-fashion-mnist, "
            "or give a directory with its IDX files as data."
        ) from None
