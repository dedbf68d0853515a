"""How a client's data stands to what it has trained on, in numbers and in words with a remedy."""

import time
from functools import cached_property

import numpy as np

from client_app.reconciling import Reconciler
from strategies.messaging.codec import DataStatus, ServerHeader
from unlearning.advice import forget_command
from unlearning.data.problems import without_names
from unlearning.data.rows import ROW, STILL_IN_USE, Rows
from unlearning.registry import erasing_method, load_method
from unlearning.targets import ALL_DELETED, DELETED, Target

_QUOTED_CHARACTERS = 2000  # of a reader's error, so that the advice after it is never cut off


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

    def status(self) -> DataStatus:
        start = time.monotonic()
        return DataStatus(
            trained=len(self.trained),
            missing=len(self.missing),
            lacking=len(self._local_data.without(self._replayed(self._gone), self._targets)),
            readable=self._local_data.problem is None,
            reconciled=self._reconciler.manifest is not None,
            blocking=self.blocking(),
            left_out=self._local_data.left_out,
            seconds=min(round(time.monotonic() - start, 1), 86_400),
        )

    def keeps_from_training(self) -> bool:
        """A new round must not drop most of a site because a disk is not mounted."""
        lost = (self._gone["last_round"] == STILL_IN_USE).sum() > self._share * len(self.trained)
        suspect = self._forgets or self._local_data.left_out is not None
        return self._local_data.problem is not None or bool(lost and suspect)

    def blocking(self) -> str | None:
        local_data, missing, trained = self._local_data, len(self.missing), len(self.trained)
        if local_data.problem is not None:
            cause = without_names(local_data.problem)[:_QUOTED_CHARACTERS]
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
        many = f"{limit}: check that its disks are mounted." * (missing > self._share * trained)
        return (
            f"{gone}, and exact forgetting needs them.{many} Restore them, or forget just those "
            f"versions of the rows: {self._command(DELETED, str(missing))}"
        )

    def _unreconciled(self) -> str:
        local_data, recorded = self._local_data, self._reconciler.recorded
        lost = f"Its state in {local_data.directory} is lost or old."
        cause = " ".join(local_data.damaged) or lost
        return (
            f"{cause} It trained on {recorded.rows if recorded else 0} rows and can no longer "
            "tell which, so none of its answers counts. Restore its latest state, or train again "
            f"with only the rows that it holds now: {self._command(DELETED, ALL_DELETED)}"
        )

    def _command(self, kind: str, value: str) -> str:
        target = Target(kind, (value,), self._local_data.client)
        return forget_command(target, erasing_method(target, self._local_data.recipe))
