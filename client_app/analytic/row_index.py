"""An index of a site's rows by pseudonym and content. A look-up reads only the rows that it finds.

Every row and block that is read has its checksum compared, since one that was missed would stay in
the model.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from client_app.data.row_cache import read_checked, write_checked
from client_app.state.arrays import GROUPS
from client_app.state.files import Damaged
from unlearning.data.source import Indices
from unlearning.rows.id_columns import Tokens, every_token, stored_groups
from unlearning.rows.table import ID_COLUMNS, Rows

ROWS_FILE = "rows.npy"
TOKENS_FILE = "tokens.npy"
_COLUMNS = (*ID_COLUMNS, "content")
_ENTRY = np.dtype([("token", "<u8"), ("place", "<i8")])
_BLOCK = 256  # entries


@dataclass(frozen=True)
class RowIndex:
    directory: Path
    nonce: str  # in every record, so that files of two builds are never mixed
    like: Rows  # none, of the rows' type
    fences: NDArray[np.uint64]  # the first token of each block
    size: int
    groups: Tokens  # that its rows name

    @classmethod
    def written(cls, directory: Path, nonce: str, rows: Rows) -> Self:
        by_column = [every_token(rows[name]) for name in _COLUMNS]
        tokens, places = map(np.concatenate, zip(*by_column, strict=True))
        entries = np.zeros((len(places) // _BLOCK + 1) * _BLOCK, _ENTRY)
        entries["token"] = np.iinfo(np.uint64).max  # the last block's padding
        entries["place"] = -1
        shortened = _shortened(tokens)
        order = np.argsort(shortened)
        entries["token"][: len(order)] = shortened[order]
        entries["place"][: len(order)] = places[order]
        write_checked(directory / ROWS_FILE, nonce, _as_bytes(rows, len(rows)))
        write_checked(directory / TOKENS_FILE, nonce, _as_bytes(entries, len(entries) // _BLOCK))
        fences = entries["token"][::_BLOCK].copy()
        groups = stored_groups(rows[name] for name in ID_COLUMNS)
        return cls(directory, nonce, rows[:0].copy(), fences, len(rows), groups)

    @classmethod
    def described(cls, directory: Path, arrays: Mapping[str, NDArray[Any]]) -> Self:
        nonce = str(arrays["nonce"])
        size = int(arrays["size"])
        return cls(directory, nonce, arrays["like"], arrays["fences"], size, arrays[GROUPS])

    @property
    def description(self) -> dict[str, Any]:
        fields = {"nonce": self.nonce, "like": self.like, "fences": self.fences, "size": self.size}
        return fields | {GROUPS: self.groups}

    def places_of(self, tokens: NDArray[np.bytes_]) -> Indices:
        """Of the rows with any of these in any column, and perhaps of a few more."""
        wanted = np.unique(_shortened(tokens[tokens != b""]))
        firsts = np.maximum(np.searchsorted(self.fences, wanted, "left") - 1, 0)
        ends = np.searchsorted(self.fences, wanted, "right")
        blocks = sorted({n for span in zip(firsts, ends, strict=True) for n in range(*span)})
        entries = self._read(TOKENS_FILE, np.array(blocks, np.intp), _ENTRY)
        return np.unique(entries["place"][np.isin(entries["token"], wanted)])

    def rows(self, places: Indices | None = None) -> Rows:
        """By default all of them."""
        places = np.arange(self.size) if places is None else places
        return self._read(ROWS_FILE, places, self.like.dtype)

    def _read(self, name: str, places: Indices, kind: np.dtype[Any]) -> NDArray[Any]:
        if (values := read_checked(self.directory / name, self.nonce, places)) is None:
            raise Damaged(self.directory / name)
        return values.reshape(-1).view(kind)


def _shortened(tokens: NDArray[np.bytes_]) -> NDArray[np.uint64]:
    return tokens.astype("S8").view("<u8")


def _as_bytes(table: NDArray[Any], records: int) -> NDArray[np.uint8]:
    return np.ascontiguousarray(table).view(np.uint8).reshape(records, -1)
