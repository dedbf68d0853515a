"""A node's rows and model, as a method's step sees them."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from client_app.base import PinnedBase
from client_app.data_status import DataCheck
from client_app.inputs import Inputs
from client_app.reconciling import Reconciler
from strategies.messaging.codec import ASIDE, GIVEN, Order
from unlearning.data.rows import UNKNOWN_LABEL, Mask, Rows, is_among, values_found
from unlearning.devices import use_device
from unlearning.errors import Unavailable
from unlearning.io.tensor_files import TensorFiles
from unlearning.local.locating import locate
from unlearning.local.site import Examples, Site
from unlearning.models.adapters import applied
from unlearning.models.forms import Encoder, Form
from unlearning.registry import load_method
from unlearning.targets import Target
from unlearning.tensors import Reply, Tensors, moved


class PartsMissing(Exception):
    """The server believed that this node had cached a part of the model."""


class NodeSite(Site):
    def __init__(
        self,
        order: Order,
        reconciler: Reconciler,
        base: PinnedBase,
        parts: TensorFiles,
        fleeting: Reply,
        device: str,
    ) -> None:
        """Raises `Unavailable` unless the manifest is the one that the server has on record."""
        holdings, check = reconciler.holdings, DataCheck(reconciler, order)
        if reconciler.manifest is None or (order.rows == "new" and check.keeps_from_training()):
            raise Unavailable(str(check.blocking()))
        if order.rows == "new":
            reconciler.admit(reconciler.manifest, order.round)
        self._manifest, self._reconciler, self._base = reconciler.manifest, reconciler, base
        self.lacks_rows = False  # whether a replay was refused
        self.client = holdings.client
        self.recipe = holdings.recipe
        exact = load_method(self.recipe.method).guarantee == "exact" or order.rows == "replay"
        self.device = use_device(device, self.recipe.threads, exact)
        self.round = order.round
        self.variant = order.variant
        self.min_count = order.min_count
        self.arguments = order.arguments
        self.given, self.aside = (moved(fleeting[name], self.device) for name in (GIVEN, ASIDE))
        self.models = [self._assembled(parts, digests) for digests in order.models]
        self.targets = [Target.from_json(target) for target in order.targets]
        self._standing = reconciler.standing
        self._excluded = [*self._standing, *self.targets]
        self._order = order
        self._holdings = holdings
        self._kept = TensorFiles(holdings.directory / "kept")
        self._cache = holdings.directory / (
            f"scratch-{order.scratch}" if order.scratch else "cache"
        )
        self._as_of = order.recorded_round if order.rows == "current" else order.round

    @cached_property
    def form(self) -> Form:
        form = self._base.form()
        form.network.move(self.device)
        form.network.flops = 0
        return form

    @property
    def flops(self) -> int:
        return self.form.network.flops if "form" in vars(self) else 0

    def named(self, rows: Rows, targets: Sequence[Target]) -> Mask:
        return self._holdings.named(rows, targets)

    def retained(self) -> Rows:
        return self._retained

    @cached_property
    def _retained(self) -> Rows:
        holdings = self._holdings
        rows = holdings.without(self._manifest.in_use(self._as_of), self._excluded)
        present = holdings.is_on_disk(rows)
        if self._order.rows == "replay" and not present.all():
            self.lacks_rows = True
            earlier = f"{(~present).sum()} rows of round {self.round} are gone. Restore them."
            raise Unavailable(DataCheck(self._reconciler, self._order).blocking() or earlier)
        return rows.compress(present)

    def forgotten(self, on_disk: bool = True) -> Rows:
        rows = self._trained_on.compress(self.named(self._trained_on, self.targets))
        return rows.compress(self._holdings.is_on_disk(rows)) if on_disk and len(rows) else rows

    def held_out(self) -> Rows:
        rows = self._holdings.on_disk
        usable = rows.compress(rows["held_out"] & (rows["label"] != UNKNOWN_LABEL))
        return self._holdings.without(usable, self._standing)

    def rows_trained_on(self) -> int:
        return len(self._trained_on)

    def check(self) -> Reply:
        """Before any training: read everything once, and locate the targets in it."""
        self._holdings.require_faultless()
        _ = self.form
        usable = self._holdings.on_disk
        for part in (usable[usable["held_out"]], usable[~usable["held_out"]]):
            self.examples(part, None)
        rows = self._holdings.scan[0]
        return self._located(rows, ~rows["held_out"], ())

    def locate(self) -> Reply:
        holdings = self._holdings
        trained = self._manifest.trained_on(self._as_of)
        # Purged rows that are still in the user's files were forgotten, and are not unknown.
        others = holdings.on_disk
        if holdings.purged and holdings.problem is None and not self._all_found(trained):
            others = holdings.scan[0]
        rows = np.concatenate([trained, others.compress(~is_among(others["key"], trained["key"]))])
        excluded = [*holdings.purged, *self._standing]
        return self._located(rows, np.arange(len(rows)) < len(trained), excluded)

    def examples(self, rows: Rows, encoder: Encoder | None) -> Examples:
        return Inputs(self._holdings, self.form, self._cache).examples(rows, encoder)

    def scored(self, rows: Rows, tensors: Tensors) -> Iterator[tuple[Tensor, Tensor]]:
        if not (self.form.scores_are_cached and len(rows) and rows["held_out"].all()):
            return self.scored_anew(rows, tensors)
        return Inputs(self._holdings, self.form, self._cache).scores(rows, tensors).chunks()

    def keep(self, tensors: Tensors, besides: Sequence[str]) -> Tensor:
        self._kept.keep(besides)
        name = self._kept.put(moved(tensors, "cpu"))
        return torch.tensor(list(bytes.fromhex(name.removeprefix("sha256:"))), dtype=torch.uint8)

    def recall(self, handle: str) -> Tensors | None:
        try:
            return moved(self._kept.get(handle), self.device)
        except FileNotFoundError:
            return None

    def _assembled(self, parts: TensorFiles, digests: Sequence[str]) -> Tensors:
        tensors: Tensors = {}
        for digest in digests:
            try:
                tensors = applied(tensors, parts.get(digest))
            except FileNotFoundError:
                parts.remove(digest)
                raise PartsMissing from None
        return moved(tensors, self.device)

    @cached_property
    def _trained_on(self) -> Rows:
        return self._reconciler.trained_on(self._manifest, self._as_of)

    def _all_found(self, rows: Rows) -> bool:
        classes = self.recipe.class_names
        return all(values_found(rows, t, self.client, classes).all() for t in self.targets)

    def _located(self, rows: Rows, trained: Mask, excluded: Sequence[Target]) -> Reply:
        on_disk, classes = self._holdings.is_on_disk(rows), self.recipe.class_names
        return {
            "found": locate(rows, trained, on_disk, excluded, self.targets, self.client, classes)
        }
