"""A node's rows and model, as a method's step sees them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor

from client_app.call import Call
from client_app.data.data_status import DataCheck
from client_app.data.inputs import Inputs
from unlearning.data.reading import names_in
from unlearning.devices import use_device
from unlearning.errors import InputError, Unavailable
from unlearning.io.problems import without_names
from unlearning.local.repeatability import require_repeatable
from unlearning.local.site import Examples, Site
from unlearning.models.adapters import applied
from unlearning.models.forms import Encoder, Form
from unlearning.protocol.headers import EXTRA_TENSORS, TENSORS
from unlearning.protocol.targets import Target
from unlearning.registry import load_method
from unlearning.rows.id_columns import every_token, has_any
from unlearning.rows.table import Mask, Rows, without_subject
from unlearning.tensors import Reply, Tensors, moved

_LONGEST_GROUP = 60  # characters of its name


class PartsMissing(Exception):
    """The server believed that this node had cached a part of the model."""


def ready(site: Site) -> Reply:
    """A step with no work: a site that could not answer has declined by now."""
    return {}


class NodeSite(Site):
    def __init__(self, call: Call, of_this_round: Reply) -> None:
        """Raises `Unavailable` unless the manifest is the one that the server has on record."""
        header = call.header
        reconciler = call.reconciler
        check = DataCheck(reconciler, header)
        if reconciler.manifest is None or (header.rows == "new" and check.keeps_from_training()):
            raise Unavailable(str(check.blocking()))
        self.call = call
        self.local_data = call.local_data
        self.manifest = reconciler.manifest
        self.as_of = header.recorded_round if header.rows == "current" else header.round
        self.lacks_rows = False  # whether a replay was refused

        self.client = call.place.client
        self.recipe = call.recipe
        self.round = header.round
        self.variant = header.variant
        self.arguments = header.arguments
        self.targets = call.targets
        self._follow_policy()

        is_exact = load_method(self.recipe.method).guarantee == "exact" or header.rows == "replay"
        device = str(call.config.get("device", header.device))
        self.device = use_device(device, self.recipe.threads, is_exact)
        self.received = moved(of_this_round[TENSORS], self.device)
        self.extra_tensors = moved(of_this_round[EXTRA_TENSORS], self.device)
        self.models = [self._assembled(digests) for digests in header.models]
        self.summaries = header.summaries
        if header.rows == "new":
            self._admit()

    def _follow_policy(self) -> None:
        policy = self.call.policy
        self.min_count = max(self.call.header.min_count, policy.min_count or 0)
        self.is_guarded = bool(self.recipe.epsilon or not policy.trust_server)
        self.withholds_below = self.min_count if self.is_guarded else policy.min_count or 0
        self.reports_ranks = not policy.min_count

    def _admit(self) -> None:
        if not self.manifest.stamps:  # it may have joined after the federation's first check
            try:
                self._require_repeatable()
            except InputError as error:
                raise Unavailable(without_names(error, self.recipe.data)) from error
        self.manifest = self.call.reconciler.admit(self.manifest, self.round)

    def require_trainable(self) -> None:
        """Read every row once, and try the code that will train on them."""
        self.local_data.require_faultless()
        _ = self.form
        rows = self.local_data.on_disk
        for held_out in (True, False):
            self.examples(rows[rows["held_out"] == held_out], None)
        self._require_repeatable()

    def _require_repeatable(self) -> None:
        rows = self.local_data.usable(held_out=False)
        require_repeatable(self, self.call.reconciler.undoable.without(rows))

    @cached_property
    def form(self) -> Form:
        form = self.call.base.form()
        form.network.move(self.device)
        form.network.flops = 0
        return form

    @property
    def flops(self) -> int:
        has_computed = "form" in vars(self)
        return self.form.network.flops if has_computed else 0

    @cached_property
    def in_use(self) -> Rows:
        """The rows of this message's round, less those of earlier requests."""
        return self.call.reconciler.undoable.without(self.manifest.in_use(self.as_of))

    @cached_property
    def trained_on(self) -> Rows:
        """The rows of all rounds up to that one, less those of earlier requests."""
        return self.call.reconciler.trained_on(self.manifest, self.as_of)

    def named(self, rows: Rows, targets: Sequence[Target]) -> Mask:
        return self.local_data.named(rows, targets)

    def retained(self) -> Rows:
        return self._retained

    @cached_property
    def _retained(self) -> Rows:
        rows = self.local_data.without(self.in_use, self.targets)
        is_present = self.local_data.is_on_disk(rows)
        if self.call.header.rows == "replay" and not is_present.all():
            self.refuse_replay(rows)
        return rows.compress(is_present)

    def refuse_replay(self, rows: Rows) -> NoReturn:
        """It needs these rows, and some are gone."""
        self.lacks_rows = True
        gone = (~self.local_data.is_on_disk(rows)).sum()
        blocking = DataCheck(self.call.reconciler, self.call.header).blocking()
        raise Unavailable(blocking or f"{gone} rows of round {self.round} are gone. Restore them.")

    def forgotten(self, on_disk: bool = True) -> Rows:
        rows = self.trained_on.compress(self.named(self.trained_on, self.targets))
        return rows.compress(self.local_data.is_on_disk(rows)) if on_disk and len(rows) else rows

    def held_out(self) -> Rows:
        reconciler = self.call.reconciler
        rows = reconciler.undoable.without(self.local_data.usable(held_out=True))
        return reconciler.barred.without(rows)

    def cached_examples(self, rows: Rows, encoder: Encoder | None) -> Examples:
        return self._inputs.examples(rows, encoder)

    def grouped(self, rows: Rows, column: str, most: int) -> list[Mask]:
        allowed = names_in(self.call.policy.group_columns)
        if not (self.call.place.simulated or column in allowed):
            return []
        values = np.array(self.local_data.column_of(rows, column))
        sizes = Counter(values.tolist()).most_common(most)
        names = [name for name, size in sizes if size >= self.min_count]
        self.call.report.groups = [name[:_LONGEST_GROUP] for name in names]
        return [values == name for name in names]

    def trained_on_any_of(self, rows: Rows) -> int:
        trained = self.trained_on.compress(~without_subject(self.trained_on))
        return int(has_any(rows["subject"], every_token(trained["subject"])[0]).sum())

    def scored(self, rows: Rows, tensors: Tensors) -> Iterator[tuple[Tensor, Tensor]]:
        if self.form.scores_are_cached and len(rows) and rows["held_out"].all():
            return self._inputs.scores(rows, tensors).chunks()
        return self.scored_anew(rows, tensors)

    def keep(self, tensors: Tensors, besides: Sequence[str]) -> Tensor:
        kept = self.call.files.kept
        kept.keep(besides)
        name = kept.put(moved(tensors, "cpu"))
        return torch.tensor(list(bytes.fromhex(name.removeprefix("sha256:"))), dtype=torch.uint8)

    def recall(self, handle: str) -> Tensors | None:
        try:
            return moved(self.call.files.kept.get(handle), self.device)
        except FileNotFoundError:
            return None

    @property
    def _inputs(self) -> Inputs:
        return Inputs(self.local_data, self.form, self.call.cache)

    def _assembled(self, digests: Sequence[str]) -> Tensors:
        parts = self.call.files.parts
        tensors: Tensors = {}
        for digest in digests:
            try:
                tensors = applied(tensors, parts.get(digest))
            except FileNotFoundError:
                parts.remove(digest)
                raise PartsMissing from None
        return moved(tensors, self.device)
