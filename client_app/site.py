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
from strategies.messaging.codec import EXTRA_TENSORS, TENSORS, ServerHeader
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
        header: ServerHeader,
        reconciler: Reconciler,
        base: PinnedBase,
        parts: TensorFiles,
        per_round: Reply,
        device: str,
    ) -> None:
        """Raises `Unavailable` unless the manifest is the one that the server has on record."""
        local_data, check = reconciler.local_data, DataCheck(reconciler, header)
        if reconciler.manifest is None or (header.rows == "new" and check.keeps_from_training()):
            raise Unavailable(str(check.blocking()))
        if header.rows == "new":
            reconciler.admit(reconciler.manifest, header.round)
        self._manifest, self._reconciler, self._base = reconciler.manifest, reconciler, base
        self.lacks_rows = False  # whether a replay was refused
        self.client = local_data.client
        self.recipe = local_data.recipe
        exact = load_method(self.recipe.method).guarantee == "exact" or header.rows == "replay"
        self.device = use_device(device, self.recipe.threads, exact)
        self.round = header.round
        self.variant = header.variant
        self.min_count = header.min_count
        self.arguments = header.arguments
        self.received, self.extra_tensors = (
            moved(per_round[name], self.device) for name in (TENSORS, EXTRA_TENSORS)
        )
        self.models = [self._assembled(parts, digests) for digests in header.models]
        self.targets = [Target.from_json(target) for target in header.targets]
        self._undoable = reconciler.undoable
        self._excluded = [*self._undoable, *self.targets]
        self._header = header
        self._local_data = local_data
        self._kept = TensorFiles(local_data.directory / "kept")
        cache = f"scratch-{header.scratch}" if header.scratch else "cache"
        self._cache = local_data.directory / cache
        self._as_of = header.recorded_round if header.rows == "current" else header.round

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
        return self._local_data.named(rows, targets)

    def retained(self) -> Rows:
        return self._retained

    @cached_property
    def _retained(self) -> Rows:
        local_data = self._local_data
        rows = local_data.without(self._manifest.in_use(self._as_of), self._excluded)
        present = local_data.is_on_disk(rows)
        if self._header.rows == "replay" and not present.all():
            self.lacks_rows = True
            earlier = f"{(~present).sum()} rows of round {self.round} are gone. Restore them."
            raise Unavailable(DataCheck(self._reconciler, self._header).blocking() or earlier)
        return rows.compress(present)

    def forgotten(self, on_disk: bool = True) -> Rows:
        rows = self._trained_on.compress(self.named(self._trained_on, self.targets))
        return rows.compress(self._local_data.is_on_disk(rows)) if on_disk and len(rows) else rows

    def held_out(self) -> Rows:
        rows = self._local_data.on_disk
        usable = rows.compress(rows["held_out"] & (rows["label"] != UNKNOWN_LABEL))
        return self._local_data.without(usable, self._undoable)

    def rows_trained_on(self) -> int:
        return len(self._trained_on)

    def check(self) -> Reply:
        """Before any training: read everything once, and locate the targets in it."""
        self._local_data.require_faultless()
        _ = self.form
        usable = self._local_data.on_disk
        for part in (usable[usable["held_out"]], usable[~usable["held_out"]]):
            self.examples(part, None)
        rows = self._local_data.scan[0]
        return self._located(rows, ~rows["held_out"], ())

    def locate(self) -> Reply:
        local_data = self._local_data
        trained = self._manifest.trained_on(self._as_of)
        # Purged rows that are still in the user's files were forgotten, and are not unknown.
        others = local_data.on_disk
        if local_data.purged and local_data.problem is None and not self._all_found(trained):
            others = local_data.scan[0]
        rows = np.concatenate([trained, others.compress(~is_among(others["key"], trained["key"]))])
        excluded = [*local_data.purged, *self._undoable]
        return self._located(rows, np.arange(len(rows)) < len(trained), excluded)

    def examples(self, rows: Rows, encoder: Encoder | None) -> Examples:
        return Inputs(self._local_data, self.form, self._cache).examples(rows, encoder)

    def scored(self, rows: Rows, tensors: Tensors) -> Iterator[tuple[Tensor, Tensor]]:
        if not (self.form.scores_are_cached and len(rows) and rows["held_out"].all()):
            return self.scored_anew(rows, tensors)
        return Inputs(self._local_data, self.form, self._cache).scores(rows, tensors).chunks()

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
        on_disk, classes = self._local_data.is_on_disk(rows), self.recipe.class_names
        found = locate(rows, trained, on_disk, excluded, self.targets, self.client, classes)
        return {"found": found}
