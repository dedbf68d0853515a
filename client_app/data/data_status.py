"""How a client's data stands to what it has trained on, in numbers and in words with a remedy."""

import time
from collections import Counter
from functools import cached_property

import numpy as np

from client_app.data import row_cache
from client_app.data.inputs import stored_feature_files
from client_app.state.reconciling import Reconciler
from unlearning.io.problems import without_names
from unlearning.protocol.advice import forget_command
from unlearning.protocol.headers import DataStatus, ServerHeader
from unlearning.protocol.targets import ALL_DELETED, DELETED, Target
from unlearning.registry import erasing_method, load_method
from unlearning.rows.id_columns import is_among
from unlearning.rows.table import ROW, STILL_IN_USE, Rows

_QUOTED_CHARACTERS = 2000  # of a reader's error, so that the advice after it is never cut off
_DISTINCT = 0.8  # the share of different contents from which they tell rows apart
_LARGER = 1.25  # the growth up to which a table counts as the same


class DataCheck:
    def __init__(self, reconciler: Reconciler, header: ServerHeader) -> None:
        self._reconciler = reconciler
        self._local_data = reconciler.local_data
        self._targets = [Target.from_json(target) for target in header.targets]
        self._forgets = header.deleted_rows == "forget"
        self._share = header.max_deleted_share

    @cached_property
    def trained(self) -> Rows:
        manifest = self._reconciler.manifest
        return np.zeros(0, ROW) if manifest is None else self._reconciler.trained_on(manifest)

    @cached_property
    def missing(self) -> Rows:
        """The trained rows that are gone from the disk, and that a replay or a receipt needs."""
        return self._gone if self._forgets else self._replayed(self._gone)

    @cached_property
    def _gone(self) -> Rows:
        return self.trained.compress(~self._local_data.is_on_disk(self.trained))

    def _replayed(self, rows: Rows) -> Rows:
        cumulative = load_method(self._local_data.recipe.method).cumulative
        return rows if cumulative else rows.compress(rows["last_round"] == STILL_IN_USE)

    @cached_property
    def _lacking(self) -> Rows:
        """What a replay needs and cannot have."""
        rows = self._replayed(self._gone)
        for path in stored_feature_files(self._local_data.files.cache):
            rows = rows.compress(row_cache.found(path, rows["key"])[1] < 0)
        return rows

    @property
    def _has_forgotten_ids(self) -> bool:
        return self._local_data.purged.has_ids or self._reconciler.undoable.has_ids

    def status(self) -> DataStatus:
        start = time.monotonic()
        return DataStatus(
            trained=len(self.trained),
            missing=len(self.missing),
            lacking=len(self._local_data.without(self._lacking, self._targets)),
            readable=self._local_data.problem is None,
            reconciled=self._reconciler.manifest is not None,
            blocking=self.blocking(),
            left_out=" ".join(filter(None, [self._local_data.left_out, self._alike()])) or None,
            kept_out=self._kept_out(),
            recognised=self._local_data.kept_out.recognised + len(self._reconciler.recognised),
            seconds=min(round(time.monotonic() - start, 1), 86_400),
        )

    def _kept_out(self) -> int:
        reconciler = self._reconciler
        rows = self._local_data.on_disk
        purged = self._local_data.kept_out
        count = purged.named + purged.recognised
        if not (reconciler.undoable or reconciler.barred):
            return count
        barred = rows.compress(reconciler.barred.named(rows))
        barred = barred.compress(~is_among(barred["key"], self.trained["key"]))
        named = rows.compress(reconciler.undoable.named(rows))
        return count + len(
            {*np.concatenate([barred, named, reconciler.recognised])["key"].tolist()}
        )

    def _alike(self) -> str | None:
        """A file that was saved again may bring a forgotten person back in another spelling."""
        local_data = self._local_data
        manifest = self._reconciler.manifest
        if not (self._has_forgotten_ids or self._reconciler.barred) or manifest is None:
            return None
        rows = local_data.on_disk
        undoable = self._reconciler.undoable
        asked = local_data.purged, undoable, self._reconciler.barred
        alike = rows.compress(np.any([one.spelled_like(rows) for one in asked], 0))
        earlier = manifest.rows["key"][manifest.rows["first_round"] < max(manifest.last_change, 2)]
        new = alike.compress(~alike["held_out"] & ~is_among(alike["key"], earlier))
        new = new.compress(~is_among(new["key"], self._reconciler.recognised["key"]))
        if not (count := len(self._reconciler.barred.without(undoable.without(new)))):
            return None
        return (
            f"{count} of its new rows have ids that are spelt almost like forgotten ones, and "
            "training takes them in. If they are the same, send that request again with --near."
        )

    def keeps_from_training(self) -> bool:
        """A new round must not drop most of a site because a disk is not mounted."""
        lost = (self._gone["last_round"] == STILL_IN_USE).sum() > self._share * len(self.trained)
        suspect = lost and (self._forgets or self._local_data.left_out is not None or self._renamed)
        return self._local_data.problem is not None or bool(suspect)

    @cached_property
    def _renamed(self) -> bool:
        """Whether many rows have other ids or subjects, under which the forgotten would return."""
        gone = self._gone
        on_disk = self._local_data.on_disk
        if not self._has_forgotten_ids:
            return False
        new = on_disk.compress(
            ~on_disk["held_out"] & ~is_among(on_disk["key"], self.trained["key"])
        )
        known = set(on_disk[["samples", "subject"]].tolist())
        unknown = [ids not in known for ids in gone[["samples", "subject"]].tolist()]
        was, now = (Counter(rows["content"].tolist()) for rows in (gone.compress(unknown), new))
        renamed = (was & now).total()
        # Where few values are possible, any other month's rows have most of them too.
        is_coarse = len(was) < _DISTINCT * was.total()
        is_same_table = renamed == was.total() and now.total() < _LARGER * renamed
        return renamed > self._share * len(self.trained) and (is_same_table or not is_coarse)

    def blocking(self) -> str | None:
        local_data = self._local_data
        missing = len(self.missing)
        trained = len(self.trained)
        if local_data.problem is not None:
            cause = without_names(local_data.problem, local_data.recipe.data)[:_QUOTED_CHARACTERS]
            return (
                f"Its data cannot be read. {cause} Mend that or, if its data is gone for good, "
                f"forget the site: {self._command('client', local_data.client)}"
            )
        if self._reconciler.manifest is None:
            return self._unreconciled()
        if not missing:
            return None
        gone = f"{missing} of the {trained} rows that it trained on have been deleted or edited"
        if self._forgets and missing <= self._share * trained:
            return f"{gone}. They are about to be forgotten (deleted-rows=forget)."
        limit = f" That is more than max-deleted-share ({self._share:g})"
        are_many = missing > self._share * trained
        many = f"{limit}: check that its disks are mounted." if are_many else ""
        if many and self._renamed:
            many = (
                " They are there under other ids or subjects, which earlier requests do not name: "
                "check id-column and subject-column, or forgotten rows would return."
            )
        effect = "exact forgetting needs them" if len(self._lacking) else "are still in the model"
        return (
            f"{gone}, and {effect}.{many} Restore them, or forget just those "
            f"versions of the rows: {self._command(DELETED, str(missing))}"
        )

    def other_naming(self) -> str | None:
        """Without its manifest, only these settings show that forgotten ids keep their meaning."""
        recorded = self._reconciler.recorded
        by_id = self._has_forgotten_ids
        if not (recorded and by_id) or recorded.naming == self._reconciler.naming:
            return None
        return (
            f"It trained with {recorded.naming or 'the default columns'}, and with others the rows "
            "that were forgotten would return. Start it with those settings."
        )

    def _unreconciled(self) -> str:
        local_data = self._local_data
        recorded = self._reconciler.recorded
        if other := self.other_naming():
            return other
        lost = f"Its state in {local_data.files.state} is lost or old."
        cause = " ".join(local_data.damaged) or lost
        command = self._command(DELETED, ALL_DELETED)
        if self._reconciler.method_record.is_lost:
            return f"{self._reconciler.method_record.loss_in_words(cause)}: {command}"
        return (
            f"{cause} It trained on {recorded.rows if recorded else 0} rows and can no longer "
            "tell which, so none of its answers counts. Restore its latest state, or train again "
            f"with only the rows that it holds now: {command}"
        )

    def _command(self, kind: str, value: str) -> str:
        target = Target(kind, (value,), self._local_data.client)
        return forget_command(target, erasing_method(target, self._local_data.recipe))
