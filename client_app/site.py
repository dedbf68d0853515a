"""A node's rows and model, as a method's step sees them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor

from client_app.analytic.releasing import Releaser
from client_app.analytic.stored_sums import StoredSums
from client_app.data.data_status import DataCheck
from client_app.data.inputs import Inputs
from client_app.data.known_rows import known_rows
from client_app.data.row_cache import Keys
from client_app.data.searching import provided
from client_app.state.base import PinnedBase
from client_app.state.reconciling import Reconciler
from strategies.codec import (
    EXTRA_TENSORS,
    RUNNING,
    SUBTRACT,
    TENSORS,
    THOROUGH,
    ServerHeader,
)
from unlearning.devices import use_device
from unlearning.errors import InputError, Unavailable, WorkError
from unlearning.io.problems import without_names
from unlearning.io.tensor_files import TensorFiles
from unlearning.local.locating import locate
from unlearning.local.near import Neighbourhood
from unlearning.local.repeatability import require_repeatable
from unlearning.local.site import Examples, Site
from unlearning.methods.analytic.release import require_protectable
from unlearning.methods.analytic.steps import RidgeForm
from unlearning.models.adapters import applied
from unlearning.models.forms import Encoder, Form
from unlearning.protocol.targets import Target
from unlearning.registry import load_method
from unlearning.rows.id_columns import is_among
from unlearning.rows.table import ROW, Mask, Rows
from unlearning.settings import Recipe
from unlearning.tensors import Reply, Tensors, moved, summed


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
        sums: Callable[[Path], StoredSums],
    ) -> None:
        """Raises `Unavailable` unless the manifest is the one that the server has on record."""
        local_data, check = reconciler.local_data, DataCheck(reconciler, header)
        if reconciler.manifest is None or (header.rows == "new" and check.keeps_from_training()):
            raise Unavailable(str(check.blocking()))
        self._manifest, self._reconciler, self._base = reconciler.manifest, reconciler, base
        self.lacks_rows = False  # whether a replay was refused
        self.located: list[Rows] = []  # for each target: the rows that `locate` has found
        self.unsearched: str | None = None  # set by a search of all that the site provides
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
        self._header, self._sums = header, sums
        self._local_data = local_data
        self._kept = TensorFiles(local_data.directory / "kept")
        cache = f"scratch-{header.scratch}" if header.scratch else "cache"
        self._cache = local_data.directory / cache
        self._as_of = header.recorded_round if header.rows == "current" else header.round
        if header.rows == "new":
            self._admit()

    def _admit(self) -> None:
        if not self._manifest.stamps:  # it may have joined after the federation's first check
            try:
                self._require_repeatable()
            except InputError as error:
                raise Unavailable(without_names(error, self.recipe.data)) from error
        self._reconciler.admit(self._manifest, self.round)
        self._manifest = self._reconciler.manifest or self._manifest

    def _require_repeatable(self) -> None:
        require_repeatable(self, self._undoable.without(self._local_data.usable(held_out=False)))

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
        rows = local_data.without(self._in_use, self.targets)
        present = local_data.is_on_disk(rows)
        if self._header.rows == "replay" and not present.all():
            self._refuse_replay(rows)
        return rows.compress(present)

    @cached_property
    def _in_use(self) -> Rows:
        return self._undoable.without(self._manifest.in_use(self._as_of))

    def retained_sums(self) -> Tensors:
        """A retraining takes them from nothing. Other work goes on from the last total."""
        if self.recipe.epsilon:
            raise WorkError("With epsilon, it sends no sums without noise.")
        header, stored, in_use = self._header, self._sums(self._cache), self._in_use
        rows = self._local_data.without(in_use, self.targets)
        if not stored.are_at_hand(rows):
            self._refuse_replay(rows)
        _ = self.form  # on its device, for any features that must be computed
        if header.scratch:
            return stored.from_nothing(rows)
        if header.rows == "replay" and not {SUBTRACT, RUNNING} & header.arguments.keys():
            stored.discard()
            sums = stored.from_nothing(rows)
        else:
            sums = stored.updated(rows)
        if self._as_of >= self._manifest.last_change and stored.are_at_hand(in_use):
            leaving = in_use.compress(self.named(in_use, self.targets))
            stored.keep(self._manifest, in_use, summed([stored.from_nothing(leaving)], sums))
        return sums

    def released_sums(self) -> tuple[Tensors, Tensors]:
        reconciler, form = self._reconciler, self.form_as(RidgeForm)
        rows = self._local_data.without(self._in_use, self.targets)
        examples = partial(self.cached_examples, encoder=form.encoder({}))
        stated = Recipe.model_validate(self._header.recipe)
        releaser = Releaser(reconciler.releases, form, stated, reconciler.restarts, examples)
        at_hand = self._sums(self._cache).at_hand(rows)
        if not self._header.scratch:
            return releaser.updated(rows, rows.compress(at_hand))
        if not at_hand.all():
            self._refuse_replay(rows)
        return releaser.from_nothing(rows)

    def _refuse_replay(self, rows: Rows) -> NoReturn:
        self.lacks_rows, gone = True, (~self._local_data.is_on_disk(rows)).sum()
        earlier = f"{gone} rows of round {self.round} are gone. Restore them."
        raise Unavailable(DataCheck(self._reconciler, self._header).blocking() or earlier)

    def forgotten(self, on_disk: bool = True) -> Rows:
        rows = self._trained_on.compress(self.named(self._trained_on, self.targets))
        return rows.compress(self._local_data.is_on_disk(rows)) if on_disk and len(rows) else rows

    def held_out(self) -> Rows:
        rows = self._undoable.without(self._local_data.usable(held_out=True))
        return self._reconciler.barred.without(rows)

    def rows_trained_on(self) -> int:
        return len(self._trained_on)

    def check(self) -> Reply:
        """Before any training: read everything once, and locate the targets in it."""
        self._local_data.require_faultless()
        _ = self.form
        usable = self._local_data.on_disk
        for part in (usable[usable["held_out"]], usable[~usable["held_out"]]):
            self.examples(part, None)
        self._require_repeatable()
        if self.recipe.epsilon:
            require_protectable(usable[~usable["held_out"]])
        rows = self._local_data.scan[0]
        site = Neighbourhood(rows, np.zeros(0, ROW), self.client, self.recipe.class_names)
        on_disk, live = self._local_data.is_on_disk(rows), np.ones(len(rows), bool)
        return {"found": locate(site, ~rows["held_out"], on_disk, live, self.targets).found}

    def locate(self) -> Reply:
        local_data, (site, trained, hasty) = self._local_data, self._known
        rows, is_trained = site.rows, np.arange(len(site.rows)) < trained
        on_disk = local_data.is_on_disk(rows)
        live = ~local_data.purged.named(rows) & ~self._undoable.named(rows)
        live &= ~is_among(rows["key"], self._recognised_keys)
        first_rounds = rows["first_round"].copy()
        first_rounds[:trained] = self._manifest.first_rounds(self._as_of)
        found, self.located = locate(
            site, is_trained, on_disk, live, self.targets, hasty=hasty, first_rounds=first_rounds
        )
        return {"found": found}

    def list_near(self) -> Reply:
        """Nothing, if the data has changed since the server was told how much there is."""
        each = [*map(self._known[0].listed, self.targets)]
        fields = self._header.expects["near"].fields
        listed = {name: torch.cat([one[name] for one in each]) for name in fields}
        return {"near": listed} if all(listed[n].shape == fields[n][1] for n in fields) else {}

    def cached_examples(self, rows: Rows, encoder: Encoder | None) -> Examples:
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

    @cached_property
    def _known(self) -> tuple[Neighbourhood, int, bool]:
        """Also how many of them it has trained on, and whether its files might show more."""
        purged, trained = self._local_data.purged, self._manifest.trained_on(self._as_of)
        missing = not self._local_data.all_found(trained, self.targets)
        is_asked = self._header.arguments.get(THOROUGH) or purged.knows(self.targets)
        is_searching = missing and bool(is_asked)
        if not (is_searching or any(target.near for target in self.targets)):
            return known_rows(self._local_data, trained), len(trained), missing
        more = [self._reconciler.all_entries, self._in_files[0]]
        if missing and any(target.has_ids for target in self.targets):
            names, self.unsearched = provided(self._local_data)
            more.append(names)
        site = known_rows(self._local_data, trained, *more)
        return replace(site, elsewhere=self._in_files[1]), len(trained), False

    @cached_property
    def _in_files(self) -> tuple[Rows, Rows]:
        """Purged rows that are still in the user's files were forgotten, and are not unknown."""
        local_data = self._local_data
        if local_data.purged and local_data.problem is None:
            return local_data.with_purged
        return local_data.on_disk, local_data.elsewhere

    @property
    def _recognised_keys(self) -> Keys:
        """Of the forgotten rows that have other names by now."""
        keys = self._reconciler.recognised["key"]
        if "_in_files" not in vars(self):
            return keys
        in_files = self._in_files[0]
        return np.concatenate([keys, in_files["key"][~self._local_data.is_on_disk(in_files)]])
