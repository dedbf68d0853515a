"""Holding a client's manifest to the server's record of it. No step answers from any other."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from client_app.data.local_data import LocalData
from client_app.data.returning import returning
from client_app.state.manifest import Manifest
from client_app.state.method_record import MethodRecord
from client_app.state.migration import adopted
from unlearning.protocol.headers import ManifestRecord
from unlearning.registry import load_method
from unlearning.rows.id_columns import is_among
from unlearning.rows.table import STILL_IN_USE, Rows
from unlearning.rows.target_set import TargetSet

_NAMING = ("id-column", "subject-column", "path-column")


@dataclass
class Reconciler:
    local_data: LocalData
    recorded: ManifestRecord | None  # None for a client that has not trained yet
    recorded_round: int
    undoable: TargetSet
    barred: TargetSet  # ids that were asked about and matched nothing
    method_record: MethodRecord

    @cached_property
    def manifest(self) -> Manifest | None:
        """The recorded one without the purged rows, or None if this client no longer has it."""
        recorded = self.recorded
        if recorded is None:
            return Manifest()
        if self.method_record.is_lost:
            return None
        if recorded.stamp in self._stored.stamps:
            return self._stored.as_of(self._stored.stamps[recorded.stamp])
        if recorded.stamp:
            found = self._proven(recorded)
        else:
            facts = self.local_data.database.facts
            found = adopted(self._stored, recorded, self.recorded_round, self.undoable, facts)
        if found is not None:
            self._write(found)
        return found

    def is_recorded(self, stamp: str) -> bool:
        """Whether an answer from the manifest with this stamp, or from a copy of it, counts."""
        recorded = self.recorded
        return bool(recorded and recorded.stamp == stamp and not self.method_record.is_lost)

    def record(self) -> ManifestRecord | None:
        manifest = self.manifest
        if manifest is None or not manifest.stamps:
            return None
        record = manifest.record(len(self.trained_on(manifest)), self.naming)
        return record.model_copy(update={"restarts": self.method_record.restarts})

    @property
    def naming(self) -> str:
        """The settings that say where ids come from."""
        stated = self.local_data.recipe.stated()
        return " ".join(f"{key}={stated[key]}" for key in _NAMING if key in stated)

    def trained_on(self, manifest: Manifest, until_round: int = STILL_IN_USE) -> Rows:
        return self.undoable.without(manifest.trained_on(until_round))

    @property
    def all_entries(self) -> Rows:
        """Also those of rounds that the server has no record of, as after its restore."""
        return self._stored.trained_on()

    @cached_property
    def recognised(self) -> Rows:
        """The rows on disk that requests which can still be undone took under other names."""
        local_data = self.local_data
        if not self.undoable.sum_of_marks:
            return local_data.on_disk[:0]
        rows = self.undoable.without(local_data.on_disk)
        everywhere = np.concatenate([local_data.on_disk, local_data.elsewhere])
        named = everywhere.compress(self.undoable.named(everywhere))
        trained = self.undoable.without(local_data.entries)
        back, _ = returning(local_data.marker, self.undoable.marks, rows, named, trained)
        return rows.compress(back)

    def admit(self, manifest: Manifest, round_number: int) -> Manifest:
        """Record that from this round on the new rows on disk are trained on too."""
        self.manifest = self._admitting(manifest, round_number, self.undoable)
        if self.manifest.stamps != self._stored.stamps:  # also if a lost round has left its own
            self._write(self.manifest)
        return self.manifest

    def rebuild(self) -> None:
        """Begin again from the rows on disk. The server must then train again on just these."""
        self.local_data.database.update(unstamped_round=0)
        self.method_record.begin_again()
        self.admit(Manifest(), 1)

    def purge(self) -> None:
        """Rewrite the file without the purged rows. A damaged one may hold them too, and goes."""
        self._write(self._stored)

    def _write(self, manifest: Manifest) -> None:
        manifest.write(self.local_data.files.manifest, self.local_data.recipe.class_names)

    @property
    def _stored(self) -> Manifest:
        return self.local_data.stored_manifest

    def _admitting(self, manifest: Manifest, number: int, undoable: TargetSet) -> Manifest:
        local_data = self.local_data
        offered = local_data.usable(held_out=False)
        offered["first_round"] = number
        offered = self.barred.without(undoable.without(local_data.purged.without(offered)))
        offered = offered.compress(~is_among(offered["key"], self.recognised["key"]))
        # A row that was forgotten as deleted, and is back, needs an entry of its own.
        staying = ~undoable.deleted(manifest.rows)
        # Where only the last round counts, a row that is not in it would have left the model.
        if load_method(local_data.recipe.method).cumulative:
            staying &= local_data.is_on_disk(manifest.rows)
        return manifest.admitting(number, staying, offered)

    def _proven(self, recorded: ManifestRecord) -> Manifest | None:
        """A lost or outdated manifest, made again from the disk, if its digest proves it right."""
        for earlier, number in (
            (self._stored.as_of(recorded.round - 1), recorded.round),
            (Manifest(), recorded.first_round),
        ):
            guess = self._admitting(earlier, number, self.undoable.emptied())
            if guess.digest == recorded.digest:
                return guess.stamped(recorded.round, recorded.stamp)
        return None
