"""Columns in which a row has several tokens of 32 bytes, such as its subjects' pseudonyms.

A column is as wide as its longest cell, so one long cell would widen every row. Such a cell holds
the name of a group instead. A name is the hash of the group's members, so all tables of a process
can share one dictionary of groups. A file stores the groups that its tables name.
"""

import hashlib
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.bytes_]
Mask = NDArray[np.bool_]
SIZE = 32
_GROUP = b"g"  # a group's name begins so, and a pseudonym is hexadecimal
_COMPARED_ONE_BY_ONE = 8
_groups: dict[bytes, list[bytes]] = {}


def cell_of(joined: bytes, most: int) -> bytes:
    """The cell for these joined tokens, in a column that has room for `most`."""
    if len(joined) <= most * SIZE:
        return joined
    name = _GROUP + hashlib.sha256(joined).hexdigest().encode()[: SIZE - 1]
    _groups[name] = _split(joined)
    return name


def tokens_in(cell: bytes) -> list[bytes]:
    return _groups[cell] if cell.startswith(_GROUP) else _split(cell)


def every_token(column: Tokens) -> tuple[Tokens, NDArray[np.intp]]:
    """All tokens of a column, and the row of each."""
    inline = _inline(column)
    rows, places = np.nonzero(inline != b"")
    grouped = _grouped(column)
    members, sizes = _members(column[grouped])
    tokens = np.concatenate([inline[rows, places], members])
    return tokens, np.concatenate([rows, np.repeat(grouped, sizes)])


def any_token(column: Tokens, test: Callable[[Tokens], Mask]) -> Mask:
    """Which rows have a token that passes the test."""
    inline = _inline(column)
    mask = np.asarray(test(inline.ravel()).reshape(inline.shape).any(1))
    if len(grouped := _grouped(column)):
        members, sizes = _members(column[grouped])
        mask[np.repeat(grouped, sizes)[test(members)]] = True
    return mask


def has_any(column: Tokens, values: Tokens) -> Mask:
    return any_token(column, lambda tokens: is_among(tokens, values))


def has_several(column: Tokens) -> Mask:
    mask = np.asarray((_inline(column)[:, 1:2] != b"").any(1))
    mask[_grouped(column)] = True
    return mask


def is_among(values: NDArray[Any], others: NDArray[Any]) -> Mask:
    """`np.isin`, which would sort: for long texts that takes five times as long as hashing."""
    if len(others) < _COMPARED_ONE_BY_ONE or values.dtype.kind != "S":
        return np.isin(values, others)
    known = set(others.tolist())
    return np.fromiter(map(known.__contains__, values.tolist()), bool, len(values))


def stored_groups(columns: Iterable[Tokens]) -> Tokens:
    """The groups that these columns name: each name, followed by its members."""
    names = {name for column in columns for name in column[_grouped(column)].tolist()}
    return np.array([one for name in sorted(names) for one in (name, *_groups[name])], f"S{SIZE}")


def learn_groups(stored: Tokens) -> None:
    starts = [*_grouped(stored).tolist(), len(stored)]
    for start, stop in itertools.pairwise(starts):
        _groups[bytes(stored[start])] = stored[start + 1 : stop].tolist()


def _split(joined: bytes) -> list[bytes]:
    return [joined[start : start + SIZE] for start in range(0, len(joined), SIZE)]


def _inline(column: Tokens) -> Tokens:
    """By row: its tokens, and then empty ones."""
    width = column.itemsize // SIZE
    return np.ascontiguousarray(column).view(f"S{SIZE}").reshape(len(column), width)


def _grouped(column: Tokens) -> NDArray[np.intp]:
    return np.flatnonzero(column.astype("S1") == _GROUP)


def _members(names: Tokens) -> tuple[Tokens, NDArray[np.intp]]:
    groups = [_groups[name] for name in names.tolist()]
    members = np.array(list(itertools.chain(*groups)), f"S{SIZE}")
    return members, np.array(list(map(len, groups)), np.intp)
