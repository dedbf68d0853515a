"""What a client has on its disk now, and the manifest of what it has trained on."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from unlearning.data.partition import deal
from unlearning.data.problems import without_names
from unlearning.data.rows import (
    ROW,
    STILL_IN_USE,
    UNKNOWN_LABEL,
    Mask,
    Rows,
    class_numbers,
    fixed_order,
    is_among,
    named_by,
    tabulate,
)
from unlearning.data.source import Indices, Pixels, Source
from unlearning.data.sources import fingerprint, open_source
from unlearning.errors import InputError, listing
from unlearning.files import replacing, write_file
from unlearning.settings import Recipe
from unlearning.targets import PSEUDONYM_PREFIX, Target

FORMAT = 1


class Holdings:
    """Purged rows are in neither table. The user's own files are only ever read."""

    def __init__(
        self,
        directory: Path,
        client: str,
        recipe: Recipe,
        secret: bytes,
        purged: Sequence[Target],
        position: int,
        simulated: int | None,
    ) -> None:
        self.directory = directory
        self.client = client
        self.recipe = recipe
        self.purged = purged
        self.problem: InputError | None = None  # why the data cannot be read, if so
        self._secret = secret
        self._position = position
        self._simulated = simulated

    def named(self, rows: Rows, targets: Sequence[Target]) -> Mask:
        return named_by(rows, targets, self.client, self.recipe.class_names)

    def without(self, rows: Rows, targets: Sequence[Target]) -> Rows:
        # On a table of records, `compress` and `take` are ten times as fast as indexing.
        return rows.compress(~self.named(rows, targets)) if targets else rows

    @cached_property
    def source(self) -> Source:
        return open_source(self.recipe.data, self.recipe.task)

    @cached_property
    def scan(self) -> tuple[Rows, Indices]:
        """All of this client's rows in the data as it is now, and their places there."""
        source = self.source
        if source.description.features != self.recipe.features:
            own, wanted = (listing(d.features) or "none" for d in (source.description, self.recipe))
            raise InputError(f"Its columns of numbers are: {own}. The federation's are: {wanted}.")
        dealt = deal(source, self.recipe, self._simulated)
        return tabulate(source, dealt, self._position, self.recipe, self._secret)

    @cached_property
    def on_disk(self) -> Rows:
        """The scan's rows, remembered until a file of the data changes."""
        path = self.directory / "on-disk.npz"
        try:
            facts = [
                fingerprint(self.recipe.data, self.recipe.task),
                self.recipe.model_dump(exclude={"options"}),
            ]
            stamp = hashlib.sha256(
                repr([facts, self._simulated, self._secret]).encode()
            ).hexdigest()
            rows, stored_stamp = _load(path)
            if stored_stamp != stamp:
                rows = self._unpurged(self.scan[0])
                _save(path, rows, stamp)
        except InputError as error:
            self.problem = error
            return np.zeros(0, ROW)
        return self._unpurged(rows)

    @cached_property
    def manifest(self) -> Rows:
        """One entry for each run of rounds that a row was in use for."""
        return self._unpurged(_load(self.directory / "manifest.npz")[0])

    def is_on_disk(self, rows: Rows) -> Mask:
        return is_among(rows["key"], self.on_disk["key"])

    def in_use(self, round_number: int) -> Rows:
        rows = self.manifest
        first, last = rows["first_round"], rows["last_round"]
        return rows.compress((first <= round_number) & (round_number <= last))

    def trained_on(self, until_round: int) -> Rows:
        rows = self.manifest.compress(self.manifest["first_round"] <= until_round)
        is_first = np.ones(len(rows), bool)  # in the fixed order, a row's entries are neighbours
        is_first[1:] = rows["key"][1:] != rows["key"][:-1]
        return rows.compress(is_first)

    def admit(self, round_number: int, excluded: Sequence[Target]) -> None:
        """Record that from this round on the training rows are those that are on disk."""
        self.require_readable()
        # A round may be tried twice, so first drop what was recorded from it on.
        rows = self.manifest.compress(self.manifest["first_round"] < round_number)
        rows["last_round"][rows["last_round"] >= round_number - 1] = STILL_IN_USE
        in_use = rows["last_round"] == STILL_IN_USE
        rows["last_round"][in_use & ~self.is_on_disk(rows)] = round_number - 1
        new = self.without(self.on_disk.compress(~self.on_disk["held_out"]), excluded)
        new = new.compress(~is_among(new["key"], rows["key"][in_use]))
        if len(new):
            new["first_round"] = round_number
            rows = np.concatenate([rows, new])
            rows = rows.take(fixed_order(rows))
        if rows.tobytes() != self.manifest.tobytes():
            _save(self.directory / "manifest.npz", rows)
            self.manifest = rows
        self._reached(round_number)

    def catch_up(self, recorded_round: int) -> None:
        """After a restore from a backup, count every row on disk as trained on.

        Otherwise a request for a row that was admitted since would change nothing.
        """
        path = self.directory / "round.json"
        reached = json.loads(path.read_text())["round"] if path.exists() else 0
        if reached < recorded_round:
            self.admit(reached + 1, ())
            self._reached(recorded_round)

    def require_readable(self) -> None:
        unknown = self.on_disk["label"] == UNKNOWN_LABEL
        if self.problem is not None:
            raise self.problem
        if unknown.any():
            source, classes = self.source, self.recipe.class_names
            found = {*source.labels, *(name for one in source.annotations for name in one.shown)}
            strangers = sorted(found - set(class_numbers(self.recipe)))
            raise InputError(
                f"The data has labels outside the class list: {listing(strangers, 10)}. The "
                f"classes are: {listing(classes)}. Correct the labels, or start a federation "
                "with classes set to the full list."
            )

    def discrepancy(self) -> str | None:
        """How the data differs from what the federation expects here, if it does."""
        try:
            self.require_readable()
        except InputError as error:
            return without_names(error)
        in_use = self.manifest[self.manifest["last_round"] == STILL_IN_USE]
        if missing := int((~self.is_on_disk(in_use)).sum()):
            return (
                f"{missing} of the {len(in_use)} rows that it trains on have been deleted or "
                "edited. Check its data, or forget them."
            )
        return None

    def decode(self, rows: Rows) -> Iterator[tuple[Rows, Pixels]]:
        """These rows' pixels, in the order in which the files have them."""
        scanned, places = self._placed(rows)
        done = 0
        for pixels in self.source.decode(places, self.recipe.image_size):
            yield scanned[done : done + len(pixels)], pixels
            done += len(pixels)

    def annotations(self, rows: Rows) -> Iterator[tuple[Rows, Any]]:
        """Each row, as a table of one, with its boxes, mask or captions."""
        scanned, places = self._placed(rows)
        for row, place in enumerate(places.tolist()):
            yield scanned[row : row + 1], self.source.annotations[place].load()

    def _placed(self, rows: Rows) -> tuple[Rows, Indices]:
        scanned, places = self.scan
        wanted = np.flatnonzero(is_among(scanned["key"], rows["key"]))
        if len(wanted) < len(rows):
            raise InputError("Its data changed while it was being read. Try again.")
        wanted = wanted[np.argsort(places[wanted])]
        return scanned[wanted], places[wanted]

    def list_missing(self, rows: Rows) -> Path:
        """Write an id list that `samples:` takes."""
        path = self.directory / "missing.csv"
        ids = (PSEUDONYM_PREFIX + name.decode() for name in np.unique(rows["samples"]))
        write_file(path, "\n".join(["id", *ids, ""]))
        return path

    def purge(self) -> Rows:
        """Rewrite the tables without the purged rows. Returns the rows that may stay cached."""
        _save(self.directory / "manifest.npz", self.manifest)
        (self.directory / "missing.csv").unlink(missing_ok=True)
        rows = self.on_disk
        path = self.directory / "on-disk.npz"
        _save(path, rows, "" if self.problem else _load(path)[1])
        return rows

    def _unpurged(self, rows: Rows) -> Rows:
        return self.without(rows, self.purged)

    def _reached(self, round_number: int) -> None:
        write_file(
            self.directory / "round.json", json.dumps({"format": FORMAT, "round": round_number})
        )


def _load(path: Path) -> tuple[Rows, str]:
    if not path.exists():
        return np.zeros(0, ROW), ""
    with np.load(path, allow_pickle=False) as stored:
        return stored["rows"], str(stored["stamp"])


def _save(path: Path, rows: Rows, stamp: str = "") -> None:
    with replacing(path) as file:
        np.savez(file, format=FORMAT, rows=rows, stamp=stamp)
