"""A site's running sums over its stored features, and the index of the rows that are in them.

It is a cache: whenever anything does not fit, the sums are taken from nothing. A row is subtracted
only with the very features that were added, as their checksum shows.
"""

import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from client_app.analytic.row_index import RowIndex
from client_app.call import Call
from client_app.data import row_cache
from client_app.data.inputs import Inputs, stored_feature_files
from client_app.data.known_rows import known_rows
from client_app.state.arrays import GROUPS, read_arrays, write_arrays
from client_app.state.files import Damaged, ModelFiles
from client_app.state.manifest import Manifest
from unlearning import ridge
from unlearning.data.source import Indices
from unlearning.errors import FedforgetError
from unlearning.io.files import sync_directory
from unlearning.local.truth import truth_of
from unlearning.methods.analytic.forms import RidgeForm
from unlearning.rows.id_columns import is_among
from unlearning.rows.table import STILL_IN_USE, Mask, Rows, without_subject
from unlearning.summary.totals import TOTALS, empty_totals, totals_of
from unlearning.tensors import Tensors, counted, summed

SUMS_FOLDER = "sums"
TOTAL_FILE = "total.npz"
_FEW_FILES = 1000  # of the data, which are then looked at for every request
_INDEX_COLUMNS = [  # what the index has besides a row's own columns
    ("elsewhere", "?"),
    ("trained", "?"),
    ("on_disk", "?"),
    ("live", "?"),  # whether no request named it when the index was built
    ("feature", "<i8"),  # its place among the stored features; -1 if it is not in the sums
    ("check", "<u4"),
]


@dataclass
class Total:
    """The sums over the index's rows, less those that have been forgotten since it was built."""

    index: RowIndex
    sums: Tensors
    out: Indices  # the places of those rows
    facts: dict[str, Any]

    @classmethod
    def read(cls, directory: Path) -> Self | None:
        names = ("facts", "out", "gram", "moments", "count", "nonce", "like", "fences", "size")
        with suppress(Damaged):
            if stored := read_arrays(directory / TOTAL_FILE, *names, GROUPS):
                facts = json.loads(str(stored["facts"]))
                sums = {
                    n: torch.from_numpy(stored[n]) for n in (*ridge.NAMES, TOTALS) if n in stored
                }
                index = RowIndex.described(directory, stored)
                return cls(index, counted(sums, int(stored["count"])), stored["out"], facts)
        return None

    def write(self) -> None:
        sums = {
            name.lstrip("@"): tensor.numpy() for name, tensor in ridge.narrowed(self.sums).items()
        }
        others = {"facts": json.dumps(self.facts), "out": self.out, **self.index.description}
        write_arrays(self.index.directory / TOTAL_FILE, **sums, **others)


class StoredSums:
    def __init__(self, call: Call, cache: Path) -> None:
        header = call.header
        form = call.base.form()
        assert isinstance(form, RidgeForm)
        self.form = form
        self.local_data = call.local_data
        has_exceptions = header.lifted or header.purged or header.undoable or call.memory.unlisted
        # The digest of the forgotten list, if that alone decides what this message leaves out.
        self.listed = "" if has_exceptions else call.memory.forgotten.digest
        self._reconciler = call.reconciler
        self._directory = call.files.directory / SUMS_FOLDER
        self._inputs = Inputs(self.local_data, form, cache)
        self._encoder = form.stored_encoder
        self._features = self._inputs.stored_file(self._encoder, held_out=False)

    @cached_property
    def total(self) -> Total | None:
        total = Total.read(self._directory)
        return total if total and total.facts["of"] == self._kind else None

    def are_at_hand(self, rows: Rows) -> bool:
        return bool(self.at_hand(rows).all())

    def at_hand(self, rows: Rows) -> Mask:
        """Which rows can be read, or have stored features."""
        mask = self.local_data.is_on_disk(rows).copy()
        mask[~mask] = row_cache.found(self._features, rows["key"][~mask])[1] >= 0
        return mask

    def from_nothing(self, rows: Rows) -> Tensors:
        return self._sums_of(self._with_features(rows))

    def totals(self, rows: Rows) -> Tensors:
        recipe = self.local_data.recipe
        each = (totals_of(*chunk, recipe) for chunk in self._chunks(self._with_features(rows)))
        return counted({TOTALS: sum(each, empty_totals(recipe))}, len(rows))

    def updated(self, rows: Rows) -> Tensors:
        """The sums over these rows, by adding to the last total and subtracting from it."""
        indexed = self._with_features(rows)
        with suppress(Damaged):
            if total := self.total:
                members = np.delete(total.index.rows(), total.out)
                members = members.compress(members["feature"] >= 0)
                then = _versions(members)
                now = _versions(indexed)
                gone = members.compress(~is_among(then, now))
                new = indexed.compress(~is_among(now, then))
                if len(gone) + len(new) < len(rows):
                    gone["feature"] = row_cache.found(self._features, gone["key"])[1]
                    return summed([self._sums_of(new)], self.less(total.sums, gone))
        return self._sums_of(indexed)

    def less(self, sums: Tensors, members: Rows) -> Tensors:
        """Without these rows of the index. Raises `Damaged` unless it has their features."""
        wide = {name: tensor.long() for name, tensor in sums.items()}
        if not len(members):
            return wide
        if not row_cache.has(self._features, members["feature"], members["key"], members["check"]):
            raise Damaged(self._features)
        return summed((), wide, [self._sums_of(members)])

    def keep(self, manifest: Manifest, rows: Rows, sums: Tensors) -> None:
        """Store the sums over these rows: all that are in use, and that no request names."""
        if not self.listed:
            return
        self.discard()
        if not len(rows):
            return
        for other in {*stored_feature_files(self._features.parent)} - {self._features}:
            other.unlink()
        local_data = self.local_data
        known = known_rows(self._reconciler, manifest, STILL_IN_USE)
        table = _as_index_rows(np.concatenate([known.site.rows, known.site.elsewhere]))
        count = len(known.site.rows)
        table["elsewhere"][count:] = True
        table["trained"][:count] = known.trained
        table["on_disk"][:count] = known.on_disk
        table["live"][:count] = known.live
        members = np.flatnonzero(table["trained"] & is_among(table["key"], rows["key"]))
        stored, table["feature"][members] = row_cache.found(
            self._features, table["key"][members], False
        )
        assert stored is not None
        table["check"][members] = stored["check"][table["feature"][members]]
        facts = {
            "of": self._kind,
            "stamp": manifest.stamp,
            "listed": self.listed,
            "disk": local_data.stamp if local_data.problem is None else "",
            "watched": local_data.problem is not None or local_data.number_of_files <= _FEW_FILES,
            "remaining": int((table["live"] & table["trained"]).sum()),
            "nameless": int((table["live"] & without_subject(table)).sum()),
        }
        index = RowIndex.written(self._directory, secrets.token_hex(16), table)
        Total(index, sums, np.zeros(0, np.intp), facts).write()

    def discard(self) -> None:
        discard_sums(self.local_data.files)

    @contextmanager
    def purging(self, manifest: Manifest, rows: Rows) -> Iterator[None]:
        """Purged rows must leave the sums before their features go."""
        sums = None
        with suppress(FedforgetError):
            sums = self.updated(rows) if self.total and self.are_at_hand(rows) else None
        self.discard()
        yield
        if sums is not None:
            self.keep(manifest, rows, sums)

    @property
    def _kind(self) -> list[Any]:
        summary = [self.form.summary.digest] if self.form.summary else []
        return [self._features.name, list(self.local_data.recipe.class_names), *summary]

    def _with_features(self, rows: Rows) -> Rows:
        """With the places and checksums of their features. Those that are missing are computed."""
        indexed = _as_index_rows(rows)
        if len(rows):
            indexed["feature"] = self._inputs.features(rows, self._encoder)[1]
            indexed["check"] = np.load(self._features, mmap_mode="r")["check"][indexed["feature"]]
        return indexed

    def _sums_of(self, indexed: Rows) -> Tensors:
        each = (self.form.sums_of(*chunk) for chunk in self._chunks(indexed))
        return counted(summed(each, self.form.empty_sums()), len(indexed))

    def _chunks(self, indexed: Rows) -> Iterator[tuple[Tensor, Tensor]]:
        """What is stored of the rows, with their truth."""
        for start in range(0, len(indexed), ridge.SUMMED_TOGETHER):
            some = indexed[start : start + ridge.SUMMED_TOGETHER]
            values = np.load(self._features, mmap_mode="r")["value"][some["feature"]]
            truth = truth_of(some, self.local_data.recipe, self.local_data.client)
            yield torch.from_numpy(np.asarray(values)).to(self._inputs.device), truth


def discard_sums(files: ModelFiles) -> None:
    if (files.directory / SUMS_FOLDER).exists():
        shutil.rmtree(files.directory / SUMS_FOLDER)
        sync_directory(files.directory)


def _as_index_rows(rows: Rows) -> Rows:
    table = np.zeros(len(rows), rows.dtype.descr + _INDEX_COLUMNS)
    for name in rows.dtype.names or ():
        table[name] = rows[name]
    table["feature"] = -1
    return table


def _versions(indexed: Rows) -> NDArray[np.bytes_]:
    """Each row's key, with the checksum of its features."""
    pairs = np.empty(len(indexed), [("key", "S32"), ("check", "<u4")])
    pairs["key"] = indexed["key"]
    pairs["check"] = indexed["check"]
    return pairs.view("S36")
