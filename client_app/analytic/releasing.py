"""Answering with noisy sums: bringing the release up to date, or showing that it is exact."""

import json
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from client_app.analytic.release_record import ReleaseRecord
from unlearning.errors import WorkError
from unlearning.local.site import Examples
from unlearning.methods.analytic.forms import RidgeForm
from unlearning.methods.analytic.release import Features, Release
from unlearning.methods.analytic.steps import RELEASE_FIELDS
from unlearning.protocol.documents import Json
from unlearning.rows.id_columns import is_among
from unlearning.rows.table import Rows
from unlearning.settings import Recipe
from unlearning.tensors import Tensors

# They change no row's features. `data` is the server's setting, and the site has its own.
_IMMATERIAL = {"class_names", "added_classes", "options", "taken", "data"}


class Releaser:
    def __init__(
        self,
        record: ReleaseRecord,
        form: RidgeForm,
        stated: Recipe,
        restarts: int,
        examples: Callable[[Rows], Examples],
    ) -> None:
        """`stated` is the server's recipe. `restarts` is for a site that has no record yet."""
        assert form.noise is not None
        self._record = record
        self._examples = examples
        # Under another recipe, such as with other columns for ids, the same rows would seem new.
        features = form.stored_encoder.key, form.network.body_digest, form.width
        terms = json.dumps([stated.model_dump(exclude=_IMMATERIAL), features], sort_keys=True)
        if record.release is None:
            record.terms = terms
        elif _in_full(record.terms) != _in_full(terms):
            raise WorkError(
                "Its rows were released under another recipe, and it would "
                "spend their budget again. Restore the server's state."
            )
        self._targets = form.targets
        self._classes = form.targets.names
        empty = Release.empty(form.noise, form.width, self._classes, restarts)
        self._release = (record.release or empty).with_classes(self._classes)

    def updated(self, retained: Rows, readable: Rows) -> tuple[Tensors, Tensors]:
        release = self._release.following(retained, readable, self._encoded)
        if release is not self._release:
            self._record.write(release)
        return self._answer(release, retained)

    def from_nothing(self, retained: Rows) -> tuple[Tensors, Tensors]:
        """The sums of the retained rows as they are read now, plus the recorded noise.

        Other data must never go out under the same noise. So sums that differ from the released
        ones are sent as zeros, which shows the server that they do.
        """
        release = self._release
        rows = retained.compress(is_among(retained["key"], release.rows["key"]))
        sums, facts = self._answer(release, retained)
        features, labels = (
            self._encoded(rows) if len(rows) else (release.features[:0], rows["label"])
        )
        anew = replace(
            release, rows=rows, features=release.mechanism.bounded(features), labels=labels
        )
        again = self._answer(anew, retained)[0]
        is_same = all(torch.equal(again[name], sums[name]) for name in sums)
        return {name: tensor * is_same for name, tensor in again.items()}, facts

    def _encoded(self, rows: Rows) -> tuple[Features, NDArray[np.int64]]:
        examples = self._examples(rows)
        targets = self._targets.of(examples.truth(torch.arange(len(rows))))
        return examples.mapped(lambda inputs: inputs).cpu().numpy(), targets.cpu().numpy()

    def _answer(self, release: Release, retained: Rows) -> tuple[Tensors, Tensors]:
        sums = release.sums()
        stamps = release.stamps
        sums["moments"] = sums["moments"][:, : len(self._classes)].contiguous()
        withheld = int((~is_among(retained["key"], release.rows["key"])).sum())
        facts = stamps[-1] if stamps else 0, len(stamps), release.restarts, withheld
        return sums, dict(zip(RELEASE_FIELDS, map(torch.tensor, facts), strict=True))


def _in_full(terms: str) -> tuple[Json, list[object]]:
    """Stored terms lack the settings that have been added since, which then have their defaults."""
    stored, features = json.loads(terms)
    settings = Recipe.model_validate({}).model_dump(mode="json") | stored
    return {name: settings[name] for name in settings.keys() - _IMMATERIAL}, features
