"""Per-row arrays (pixels, frozen features) on disk. Memory holds one chunk at a time."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from unlearning.data.rows import Mask, is_among
from unlearning.data.source import Indices
from unlearning.files import replacing, sync_directory

Keys = NDArray[np.bytes_]
Chunk = tuple[Keys, NDArray[Any]]
_COPY_ROWS = 1024
_MOST_FEATURE_FILES = 8


def cached(
    path: Path, keys: Keys, compute: Callable[[Mask], Iterable[Chunk]]
) -> tuple[NDArray[Any], Indices]:
    """A mapped array, and each key's place in it. `compute` gets the mask of missing keys."""
    table = _open(path)
    places = _places(table, keys)
    missing = places < 0
    if table is None or missing.any():
        held = 0 if table is None else len(table)
        old = () if table is None else _chunks(table, np.arange(held))
        _write(path, held + int(missing.sum()), itertools.chain(old, compute(missing)))
        table = np.load(path, mmap_mode="r")
        places = _places(table, keys)
        _evict(path.parent)
    os.utime(path)
    return np.asarray(table["value"]), places


def purge_row_caches(directory: Path, allowed: Keys) -> None:
    """Keep only the allowed rows, and nothing that a trained model computed."""
    for path in directory.glob("*.npy"):
        table = None if path.name.startswith("trained-") else _open(path)
        kept = np.flatnonzero([] if table is None else is_among(table["key"], allowed))
        if table is None or not len(kept):
            path.unlink()
            sync_directory(directory)
        elif len(kept) < len(table):
            _write(path, len(kept), _chunks(table, kept))


def _open(path: Path) -> NDArray[np.void] | None:
    try:
        table: NDArray[np.void] = np.load(path, mmap_mode="r")
    except (FileNotFoundError, ValueError, EOFError):  # a damaged cache is just an empty one
        return None
    return table


def _places(table: NDArray[np.void] | None, keys: Keys) -> Indices:
    """-1 for a key that the table lacks."""
    known = {} if table is None else dict(zip(table["key"].tolist(), itertools.count()))
    return np.fromiter(map(known.get, keys.tolist(), itertools.repeat(-1)), np.intp, len(keys))


def _chunks(table: NDArray[np.void], places: Indices) -> Iterator[Chunk]:
    for start in range(0, len(places), _COPY_ROWS):
        piece = table[places[start : start + _COPY_ROWS]]
        yield piece["key"], piece["value"]


def _write(path: Path, count: int, chunks: Iterable[Chunk]) -> None:
    with replacing(path) as file:
        for number, (keys, values) in enumerate(chunks):
            record = np.dtype([("key", "S32"), ("value", values.dtype, values.shape[1:])])
            if number == 0:
                header = {"descr": npy.dtype_to_descr(record), "fortran_order": False}
                npy.write_array_header_1_0(file, header | {"shape": (count,)})
            piece = np.empty(len(keys), record)
            piece["key"], piece["value"] = keys, values
            file.write(piece.tobytes())


def _evict(directory: Path) -> None:
    """Each new model may bring new features, so only the latest few are kept."""
    files = sorted(directory.glob("trained-*.npy"), key=lambda path: -path.stat().st_mtime_ns)
    for path in files[_MOST_FEATURE_FILES:]:
        path.unlink()
