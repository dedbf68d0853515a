"""A site that gives the analytic method's steps its sums, with or without noise."""

from functools import partial

from client_app.analytic.release_record import NoiseRecord
from client_app.analytic.releasing import Releaser
from client_app.analytic.stored_sums import StoredSums
from client_app.site import NodeSite
from unlearning.errors import WorkError
from unlearning.methods.analytic.forms import RidgeForm
from unlearning.methods.analytic.release import require_protectable
from unlearning.methods.analytic.steps import RUNNING, SUBTRACT, KeepsSums
from unlearning.rows.table import Rows
from unlearning.settings import Recipe
from unlearning.tensors import Tensors, summed


class AnalyticSite(NodeSite, KeepsSums):
    def require_trainable(self) -> None:
        super().require_trainable()
        if self.recipe.epsilon:
            rows = self.local_data.on_disk
            require_protectable(rows[~rows["held_out"]])

    def retained_sums(self) -> Tensors:
        """A retraining takes them from nothing. Other work goes on from the last total."""
        if self.recipe.epsilon:
            raise WorkError("With epsilon, it sends no sums without noise.")
        header = self.call.header
        stored, rows = self._stored_and_retained()
        if header.scratch:
            return stored.from_nothing(rows)
        may_go_on = SUBTRACT in header.arguments or RUNNING in header.arguments
        if header.rows == "replay" and not may_go_on:
            stored.discard()
            sums = stored.from_nothing(rows)
        else:
            sums = stored.updated(rows)
        is_latest = self.as_of >= self.manifest.last_change
        if is_latest and stored.are_at_hand(self.in_use):
            # The targets stay in the stored total, since their requests may yet fail.
            leaving = self.in_use.compress(self.named(self.in_use, self.targets))
            stored.keep(self.manifest, self.in_use, summed([stored.from_nothing(leaving)], sums))
        return sums

    def retained_totals(self) -> Tensors:
        stored, rows = self._stored_and_retained()
        return stored.totals(rows)

    def _stored_and_retained(self) -> tuple[StoredSums, Rows]:
        stored = StoredSums(self.call, self.call.cache)
        rows = self.local_data.without(self.in_use, self.targets)
        if not stored.are_at_hand(rows):
            self.refuse_replay(rows)
        _ = self.form  # on its device, for any features that must be computed
        return stored, rows

    def released_sums(self) -> tuple[Tensors, Tensors]:
        header = self.call.header
        form = self.form_as(RidgeForm)
        record = self.call.reconciler.method_record
        assert isinstance(record, NoiseRecord)
        examples = partial(self.cached_examples, encoder=form.stored_encoder)
        stated = Recipe.model_validate(header.recipe)
        releaser = Releaser(record.releases, form, stated, record.restarts, examples)
        rows = self.local_data.without(self.in_use, self.targets)
        at_hand = StoredSums(self.call, self.call.cache).at_hand(rows)
        if not header.scratch:
            return releaser.updated(rows, rows.compress(at_hand))
        if not at_hand.all():
            self.refuse_replay(rows)
        return releaser.from_nothing(rows)
