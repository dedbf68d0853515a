"""Holding a client's manifest to the server's record of it. No step answers from any other."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from client_app.analytic.release_record import ReleaseRecord
from client_app.data.local_data import LocalData
from client_app.data.returning import returning
from client_app.state.arrays import Damaged, read_json
from client_app.state.manifest import Manifest
from strategies.codec import ManifestRecord
from unlearning.registry import load_method
from unlearning.rows.id_columns import is_among
from unlearning.rows.table import STILL_IN_USE, Rows
from unlearning.rows.target_set import TargetSet

_NAMING = ("id-column", "subject-column", "path-column")
_ROUND_FILE = "round.json"  # of format 1: the last round that the manifest has seen


class Reconciler:
    def __init__(
        self,
        local_data: LocalData,
        recorded: ManifestRecord | None,
        recorded_round: int,
        undoable: TargetSet,
        barred: TargetSet,
    ) -> None:
        self.local_data = local_data
        self.recorded = recorded  # None for a client that has not trained yet
        self.undoable = undoable
        self.barred = barred  # ids that were asked about and matched nothing
        self._recorded_round = recorded_round
        self._directory = local_data.directory

    @cached_property
    def manifest(self) -> Manifest | None:
        """The recorded one without the purged rows, or None if this client no longer has it."""
        if self.recorded is None:
            return Manifest()
        if self.has_lost_noise:
            return None
        if self.recorded.stamp in self._stored.stamps:
            return self._stored.as_of(self._stored.stamps[self.recorded.stamp])
        found = self._proven(self.recorded) if self.recorded.stamp else self._adopted(self.recorded)
        if found is not None:
            self._write(found)
        return found

    @cached_property
    def releases(self) -> ReleaseRecord:
        return ReleaseRecord(self._directory)

    @property
    def has_lost_noise(self) -> bool:
        recorded = self.recorded
        return bool(recorded and recorded.release and not self.releases.covers(recorded.release))

    @property
    def restarts(self) -> int:
        """How often it will have begun its noise anew when it next answers with sums."""
        if not self.local_data.recipe.epsilon:
            return 0
        is_lost = self.has_lost_noise or bool(self.releases.damage)
        release, recorded = self.releases.release, self.recorded.restarts if self.recorded else 0
        return max(release.restarts if release else 0, recorded + is_lost)

    def record(self) -> ManifestRecord | None:
        manifest = self.manifest
        if manifest is None or not manifest.stamps:
            return None
        record = manifest.record(len(self.trained_on(manifest)), self.naming)
        return record.model_copy(update={"restarts": self.restarts})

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

    def admit(self, manifest: Manifest, round_number: int) -> None:
        """Record that from this round on the new rows on disk are trained on too."""
        self.manifest = self._admitting(manifest, round_number, self.undoable)
        if self.manifest.stamps != self._stored.stamps:  # also if a lost round has left its own
            self._write(self.manifest)

    def rebuild(self) -> None:
        """Begin again from the rows on disk. The server must then train again on just these."""
        (self._directory / _ROUND_FILE).unlink(missing_ok=True)
        if self.restarts > getattr(self.releases.release, "restarts", 0):
            self.releases.restart(self.restarts)  # it lacks draws, and what they have cost
        self.admit(Manifest(), 1)

    def purge(self) -> None:
        """Rewrite the file without the purged rows. A damaged one may hold them too, and goes."""
        self._write(self._stored)

    def _write(self, manifest: Manifest) -> None:
        manifest.write(self._directory, self.local_data.recipe.class_names)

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

    def _adopted(self, recorded: ManifestRecord) -> Manifest | None:
        """One of format 1, which has no stamps. It must reach the server's round and count."""
        reached = 0
        with suppress(Damaged):
            reached = (read_json(self._directory / _ROUND_FILE, "round") or {"round": 0})["round"]
        manifest = self._stored.as_of(self._recorded_round)
        counts_agree = len(self.trained_on(manifest)) == recorded.rows
        if reached < self._recorded_round or not counts_agree:
            return None
        if manifest.last_change in manifest.stamps.values():  # the server lost the first answer
            return manifest
        return manifest.stamped(manifest.last_change)
