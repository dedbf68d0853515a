"""Per-row arrays (pixels, frozen features) on disk. Memory holds one chunk at a time."""

import itertools
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from unlearning.data.source import Indices
from unlearning.io.files import replacing, sync_directory
from unlearning.rows.id_columns import is_among
from unlearning.rows.table import Mask

Keys = NDArray[np.bytes_]
Chunk = tuple[Keys, NDArray[Any]]
STORED = "stored-"  # the names of the files of stored features begin so
_FIELDS = ("key", "value", "check")
_COPY_ROWS = 1024
_MOST_FEATURE_FILES = 8


def cached(
    path: Path, keys: Keys, compute: Callable[[Mask], Iterable[Chunk]]
) -> tuple[NDArray[Any], Indices]:
    """A mapped array, and each key's place in it. `compute` gets the mask of missing keys.

    A row that no longer has its checksum counts as missing.
    """
    table = _open(path)
    places = _places(table, keys)
    if table is None or (places < 0).any() or not _are_whole(table, places).all():
        kept = _whole_places(table)
        missing = ~np.isin(places, kept)
        old = () if table is None else _chunks(table, kept)
        _write(path, len(kept) + int(missing.sum()), itertools.chain(old, compute(missing)))
        table = np.load(path, mmap_mode="r")
        places = _places(table, keys)
        _evict(path.parent)
    os.utime(path)
    return np.asarray(table["value"]), places


def found(path: Path, keys: Keys, checked: bool = True) -> tuple[NDArray[np.void] | None, Indices]:
    """The table, and each key's place in it: -1 for a row that is missing or damaged."""
    table = _open(path) if len(keys) else None
    places = _places(table, keys)
    if table is not None and checked:
        present = np.flatnonzero(places >= 0)
        places[present[~_are_whole(table, places[present])]] = -1
    return table, places


def has(path: Path, places: Indices, keys: Keys, checks: NDArray[np.uint32]) -> bool:
    """Whether these places still hold the rows with these keys and checksums."""
    table = _open(path)
    if table is None or not ((places >= 0) & (places < len(table))).all():
        return False
    same = (table["key"][places] == keys) & (table["check"][places] == checks)
    return bool(same.all() and _are_whole(table, places).all())


def write_checked(path: Path, nonce: str, records: NDArray[np.uint8]) -> None:
    """A file of records that are found by their places."""
    spans = (range(len(records))[at : at + _COPY_ROWS] for at in range(0, len(records), _COPY_ROWS))
    chunks = ((_placed(nonce, np.array(span)), records[span.start : span.stop]) for span in spans)
    _write(path, len(records), chunks)


def read_checked(path: Path, nonce: str, places: Indices) -> NDArray[np.uint8] | None:
    """None if any of them is not what was written."""
    table = _open(path)
    if table is None or (places >= len(table)).any() or not _are_whole(table, places).all():
        return None
    is_right = (table["key"][places] == _placed(nonce, places)).all()
    return np.asarray(table["value"][places]) if is_right else None


def _placed(nonce: str, places: Indices) -> Keys:
    keys = np.empty(len(places), [("place", "<i8"), ("nonce", "S24")])
    keys["place"] = places
    keys["nonce"] = nonce[:24]
    return keys.view("S32")


def purge_row_caches(directory: Path, on_disk: Keys, in_model: Keys) -> None:
    """Keep only rows that are on the disk, and nothing that a trained model computed.

    Stored features also stay for the rows that are in the model, so that they can be subtracted.
    """
    for path in directory.glob("*.npy"):
        allowed = np.concatenate([on_disk, in_model]) if path.name.startswith(STORED) else on_disk
        table = None if path.name.startswith("trained-") else _open(path)
        kept = _whole_places(table)
        kept = kept if table is None else kept[is_among(table["key"][kept], allowed)]
        if table is None or not len(kept):
            path.unlink()
            sync_directory(directory)
        elif len(kept) < len(table):
            _write(path, len(kept), _chunks(table, kept))


def is_damaged(path: Path) -> bool:
    table = _open(path)
    return table is None or len(_whole_places(table)) < len(table)


def remove_unchecked(directory: Path) -> None:
    """Delete the caches that have no checksums. They are filled again."""
    for path in directory.glob("*.npy"):
        if _open(path) is None:
            path.unlink()


def _open(path: Path) -> NDArray[np.void] | None:
    try:
        table: NDArray[np.void] = np.load(path, mmap_mode="r")
    except PermissionError:
        raise
    except Exception:  # NumPy's parser raises many kinds, and a damaged cache is just an empty one
        return None
    fills_file = table.offset + table.nbytes == path.stat().st_size  # type: ignore[attr-defined]
    return table if fills_file and table.dtype.names == _FIELDS else None


def _checksums(table: NDArray[np.void], places: Indices) -> NDArray[np.uint32]:
    """Of each row's type, key and value."""
    size = table.dtype.itemsize
    start = zlib.crc32(str(table.dtype).encode())
    content = np.asarray(table).view(np.uint8).data
    sums = (zlib.crc32(content[at : at + size - 4], start) for at in (places * size).tolist())
    return np.fromiter(sums, np.uint32, len(places))


def _are_whole(table: NDArray[np.void], places: Indices) -> Mask:
    whole: Mask = _checksums(table, places) == table["check"][places]
    return whole


def _whole_places(table: NDArray[np.void] | None) -> Indices:
    if table is None:
        return np.zeros(0, np.intp)
    return np.flatnonzero(_are_whole(table, np.arange(len(table))))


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
            value = ("value", values.dtype, values.shape[1:])
            record = np.dtype([("key", "S32"), value, ("check", "<u4")])
            if number == 0:
                header = {"descr": npy.dtype_to_descr(record), "fortran_order": False}
                npy.write_array_header_1_0(file, header | {"shape": (count,)})
            piece = np.empty(len(keys), record)
            piece["key"] = keys
            piece["value"] = values
            piece["check"] = _checksums(piece, np.arange(len(piece)))
            file.write(piece.tobytes())


def _evict(directory: Path) -> None:
    """Each new model may bring new features, so only the latest few are kept."""
    files = sorted(directory.glob("trained-*.npy"), key=lambda path: -path.stat().st_mtime_ns)
    for path in files[_MOST_FEATURE_FILES:]:
        path.unlink()
