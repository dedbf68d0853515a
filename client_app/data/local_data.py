"""What a client has on its disk now."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from client_app.data.returning import returning
from client_app.state.arrays import read_arrays, write_arrays
from client_app.state.database import SiteDatabase
from client_app.state.files import Damaged, ModelFiles
from client_app.state.manifest import Manifest
from client_app.state.marks import Marker
from unlearning.data.describing import described_without
from unlearning.data.opening import fingerprint, is_slow_to_watch, open_unchecked, watched_files
from unlearning.data.reading import Reading
from unlearning.data.source import Description, Indices, Pixels, Source
from unlearning.data.tables.ways import to_remember
from unlearning.errors import InputError, listing
from unlearning.io.problems import BadData, Problem, without_names
from unlearning.protocol.targets import Target
from unlearning.rows.id_columns import is_among
from unlearning.rows.partition import copies_elsewhere, partition_rows
from unlearning.rows.table import (
    ROW,
    STILL_IN_USE,
    UNKNOWN_LABEL,
    Mask,
    Rows,
    class_numbers,
    named_by,
    tabulate,
    values_found,
)
from unlearning.rows.target_set import TargetSet
from unlearning.settings import Recipe
from unlearning.spelling import GAPS, class_key, plain

_QUOTED_CHARACTERS = 2500
_PASSES_APART = 20  # times as long as one takes
_next_passes: dict[str, float] = {}  # by data


def is_pass_due(data: str) -> bool:
    """Whether a training that is under way has the time to look for changes in it again."""
    return time.monotonic() >= _next_passes.get(data, 0)


class KeptOut(BaseModel):
    """The rows in the files that stay out because of purged requests."""

    named: int = 0
    recognised: int = 0  # by their marks
    spent: list[str] = []  # the marks that have found their rows
    sum_of_marks: int = 0  # of those that have been looked for


class _Facts(BaseModel):
    stamp: str = ""
    left_out: str = ""
    kept_out: KeptOut = KeptOut()
    fixed: Description | None = None


class _Scanned(NamedTuple):
    rows: Rows
    elsewhere: Rows
    facts: _Facts
    problem: InputError | None = None


@dataclass(frozen=True)
class Place:
    """Which of the clients a node is."""

    client: str
    position: int  # among the simulated clients, which share one data set
    simulated: int | None  # how many of those there are


@dataclass
class LocalData:
    """Purged rows are not in its table. The user's own files are only ever read."""

    place: Place
    recipe: Recipe
    files: ModelFiles
    database: SiteDatabase
    marker: Marker
    purged: TargetSet
    recorded_stamp: str  # of the manifest that the server has on record
    as_last_read: bool  # it spares a pass over a Dataset, which alone shows whether it has changed
    damaged: list[str] = field(default_factory=list)  # what was damaged in the state, in words

    @property
    def client(self) -> str:
        return self.place.client

    @property
    def secret(self) -> bytes:
        return self.marker.secret

    def named(self, rows: Rows, targets: Sequence[Target]) -> Mask:
        return named_by(rows, targets, self.client, self.recipe.class_names)

    def without(self, rows: Rows, targets: Sequence[Target]) -> Rows:
        # On a table of records, `compress` and `take` are ten times as fast as indexing.
        return rows.compress(~self.named(rows, targets)) if targets else rows

    def all_found(self, rows: Rows, targets: Sequence[Target]) -> bool:
        classes = self.recipe.class_names
        return all(values_found(rows, target, self.client, classes).all() for target in targets)

    @cached_property
    def source(self) -> Source:
        source = open_unchecked(self.recipe.data, self.recipe.task, Reading.of(self.recipe))
        self.database.update(ways=to_remember(source.plan, self.database.facts.ways))
        return source

    @cached_property
    def scan(self) -> tuple[Rows, Indices]:
        """All of this client's rows in the data as it is now, and their places there."""
        source = self.source
        self._require_fitting(source.description)
        partition = partition_rows(source, self.recipe, self.place.simulated)
        places = np.flatnonzero(partition.owners == self.place.position)
        rows, places = tabulate(source, partition, places, self.recipe, self.secret)
        self._mark_dropped_classes(rows, places)
        return rows, places

    def _require_fitting(self, found: Description) -> None:
        recipe = self.recipe
        if found.features != recipe.features:
            raise InputError(
                f"Its features are: {listing(found.features) or 'none'}. "
                f"The federation's are: {listing(recipe.features) or 'none'}."
            )
        if found.text != recipe.reads_text:
            takes = "takes texts" if recipe.reads_text else "takes no text"
            raise InputError(f"The federation's model {takes}. Correct its text-column.")
        if found.chats != recipe.chats:
            takes = "takes conversations" if recipe.chats else "takes no conversations"
            raise InputError(f"The federation's model {takes}. Give the site's rows that form.")
        if found.shape != recipe.input_shape:
            raise InputError(
                f"The shape of its floats is {found.shape or 'none'}, and the federation's is "
                f"{recipe.input_shape or 'none'}."
            )

    def _mark_dropped_classes(self, rows: Rows, places: Indices) -> None:
        """A forgotten class may have left the list. Its rows are still the request's."""
        source = self.source
        known = class_numbers(self.recipe)
        dropped = {class_key(name) for name in self.purged.classes if name not in known}
        for row in np.flatnonzero(rows["label"] == UNKNOWN_LABEL).tolist() if dropped else ():
            shown = source.annotations[places[row]].shown if source.annotations else ()
            if not dropped.isdisjoint(map(class_key, [source.labels[places[row]], *shown])):
                rows["label"][row] = len(self.recipe.class_names)

    @cached_property
    def with_purged(self) -> tuple[Rows, Rows]:
        """`on_disk` and `elsewhere` as the files have them."""
        rows = self.scan[0]
        source = self.source
        partition = partition_rows(source, self.recipe, self.place.simulated)
        copies = copies_elsewhere(source, partition, self.place.position)
        return rows, tabulate(source, partition, copies, self.recipe, self.secret)[0]

    @property
    def on_disk(self) -> Rows:
        """A row with a fault of its own is there, with `UNKNOWN_LABEL`. It spoils no other."""
        return self._scanned.rows

    def usable(self, held_out: bool) -> Rows:
        """A copy of the held-out or the training rows on disk, without those that have a fault."""
        rows = self.on_disk
        return rows.compress((rows["held_out"] == held_out) & (rows["label"] != UNKNOWN_LABEL))

    @property
    def elsewhere(self) -> Rows:
        """Other simulated clients' rows that have the content of one of this client's."""
        return self._scanned.elsewhere

    @property
    def left_out(self) -> str | None:
        """Why some rows cannot be trained on, if so."""
        return self._scanned.facts.left_out or None

    @property
    def kept_out(self) -> KeptOut:
        return self._scanned.facts.kept_out

    @property
    def fixed_description(self) -> Description | None:
        """What the format says of the data, whatever its rows are. None if it cannot be read."""
        return self._scanned.facts.fixed

    @property
    def problem(self) -> InputError | None:
        """Why the data cannot be read at all, if so."""
        return self._scanned.problem

    @cached_property
    def _scanned(self) -> _Scanned:
        """The scan's result, remembered until a file of the data changes."""
        try:
            stored = read_arrays(self.files.on_disk, "facts", "rows", "elsewhere") or {}
        except Damaged:  # it is only a cache
            stored = {}
        facts = _Facts.model_validate_json(str(stored["facts"])) if stored else None
        try:
            if facts and self._is_current(facts.stamp):
                return self._screened(_Scanned(stored["rows"], stored["elsewhere"], facts))
            scanned = self._screened(_Scanned(*self.with_purged, _Facts(stamp=self.stamp)))
        except InputError as error:
            return _Scanned(np.zeros(0, ROW), np.zeros(0, ROW), _Facts(), error)
        scanned.facts.left_out = self._why_left_out(scanned.rows)
        scanned.facts.fixed = described_without(self.source, np.zeros(len(self.source.ids), bool))
        self._write(scanned)
        return scanned

    def _is_current(self, stamp: str) -> bool:
        is_trusted = self.as_last_read and is_slow_to_watch(self.recipe.data)
        return (is_trusted and stamp.startswith(self._reading_stamp)) or stamp == self.stamp

    def _screened(self, scanned: _Scanned) -> _Scanned:
        """Without the rows that purged requests name, and those that their marks recognise."""
        if not self.purged:
            return scanned
        rows = scanned.rows
        elsewhere = scanned.elsewhere
        kept_out = scanned.facts.kept_out
        is_named = self.purged.named(rows)
        is_named_elsewhere = self.purged.named(elsewhere)
        if is_named.any():  # a spelling may have become alike since a request took its near matches
            is_named &= ~is_among(rows["key"], self.entries["key"])
        named = np.concatenate([rows.compress(is_named), elsewhere.compress(is_named_elsewhere)])
        rows = rows.compress(~is_named)
        kept_out.named += int(is_named.sum())
        if self.purged.sum_of_marks != kept_out.sum_of_marks:
            marks = self.purged.marks
            trained = self.entries
            back, spent = returning(self.marker, marks, rows, named, trained, kept_out.spent)
            rows = rows.compress(~back)
            kept_out.recognised += int(back.sum())
            kept_out.spent = sorted(spent)
            kept_out.sum_of_marks = self.purged.sum_of_marks
        return scanned._replace(rows=rows, elsewhere=elsewhere.compress(~is_named_elsewhere))

    @cached_property
    def stored_manifest(self) -> Manifest:
        """Without the purged rows, whether or not it is the one that the server has on record."""
        try:
            stored = Manifest.read(self.files.manifest, self.recipe.class_names)
        except Damaged as damage:
            self.damaged.append(str(damage))
            stored = Manifest()
        return stored.without(self.purged.named(stored.rows))

    @cached_property
    def entries(self) -> Rows:
        """Of that manifest, without those of rounds that the server is known to have lost."""
        stored = self.stored_manifest
        return stored.as_of(stored.stamps.get(self.recorded_stamp, STILL_IN_USE)).rows

    def _why_left_out(self, rows: Rows) -> str:
        sentences = [self.source.plan.hidden_data]
        if faults := self.faults(rows):
            count = int((rows["label"] == UNKNOWN_LABEL).sum()) or "Some"
            cause = without_names(faults, self.recipe.data)[:_QUOTED_CHARACTERS]
            sentences.append(f"{count} of its rows are left out of training. {cause}")
        return " ".join(filter(None, sentences))

    def _write(self, scanned: _Scanned) -> None:
        tables = {"rows": scanned.rows, "elsewhere": scanned.elsewhere}
        write_arrays(self.files.on_disk, facts=scanned.facts.model_dump_json(), **tables)

    @property
    def number_of_files(self) -> int:
        return len(watched_files(self.recipe.data, self.recipe.task, Reading.of(self.recipe)))

    @cached_property
    def stamp(self) -> str:
        start = time.monotonic()
        files = fingerprint(self.recipe.data, self.recipe.task, Reading.of(self.recipe))
        _next_passes[self.recipe.data] = start + _PASSES_APART * (time.monotonic() - start)
        return f"{self._reading_stamp}:{files}"

    @cached_property
    def _reading_stamp(self) -> str:
        facts = self.recipe.model_dump(exclude={"options"}), self.place.simulated, self.secret
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    def is_on_disk(self, rows: Rows) -> Mask:
        return is_among(rows["key"], self.on_disk["key"])

    def require_faultless(self) -> None:
        """A federation is initialised, and joined, only with data that has no fault at all."""
        if error := self.problem or (self.left_out and self.faults(self.on_disk)):
            raise error

    def faults(self, rows: Rows) -> InputError | None:
        source = self.source
        if source.problems:
            return BadData(*source.problems)
        if not (rows["label"] == UNKNOWN_LABEL).any():
            return None
        found = {*source.labels, *(name for one in source.annotations for name in one.shown)}
        strangers = sorted(found - set(class_numbers(self.recipe)))
        text = (
            "The data has labels outside the class list. Correct the labels, or have the operator "
            "add the class with `train --add-class`."
        )
        # Shifted columns put ids among the labels. A stored message would outlast a class.
        classes = f"The classes are: {listing(self.recipe.class_names)}."
        return BadData(Problem(text, listing(strangers, 10), classes))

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

    def column_of(self, rows: Rows, name: str) -> list[str]:
        """The rows' cells as plain texts; none if the data has no such column."""
        scanned, places = self._placed(rows)
        reading = Reading.of(self.recipe).model_copy(update={"group_column": name})
        source = open_unchecked(self.recipe.data, self.recipe.task, reading)
        if name in ("id", "subject") or name not in source.columns:
            return []
        cells = dict(zip(scanned["key"].tolist(), places.tolist(), strict=True))
        texts = (plain(source.columns[name][cells[key]]) for key in rows["key"].tolist())
        return ["(empty)" if text in GAPS else class_key(text) for text in texts]

    def _placed(self, rows: Rows) -> tuple[Rows, Indices]:
        scanned, places = self.scan
        wanted = np.flatnonzero(is_among(scanned["key"], rows["key"]))
        if len(wanted) < len(rows):
            raise BadData(Problem("Its data changed while it was being read. Try again."))
        wanted = wanted[np.argsort(places[wanted])]
        return scanned[wanted], places[wanted]

    def purge(self) -> Rows:
        """Rewrite the table without the purged rows. Returns the rows that may stay cached."""
        if self.problem:
            self.files.on_disk.unlink(missing_ok=True)
        else:
            self._write(self._scanned)
        return self.on_disk
