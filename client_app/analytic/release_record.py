"""A site's record of its noise and of the rows that it has released. It is no cache."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from client_app.state.arrays import read_arrays, write_arrays
from client_app.state.files import Damaged
from client_app.state.method_record import MethodRecord
from unlearning.methods.analytic.noise import Noise
from unlearning.methods.analytic.release import Release
from unlearning.privacy import gaussian
from unlearning.rows.target_set import TargetSet

RELEASE_FILE = "release.npz"
_ARRAYS = ("rows", "features", "labels", "left")
_SUMS = ("gram", "moments")


class ReleaseRecord:
    def __init__(self, directory: Path) -> None:
        self._path = directory / RELEASE_FILE
        self.release: Release | None = None
        self.terms = ""  # what its features and its noise were made for
        self.damage: str | None = None
        try:
            self._read()
        except Damaged as damage:
            self.damage = str(damage)

    def covers(self, stamp: int) -> bool:
        """Whether it has the last draw that the server knows. Otherwise it has lost count."""
        return stamp in getattr(self.release, "stamps", ())

    def write(self, release: Release) -> None:
        """Before anything is sent, so that a repeated message gets the same noise."""
        facts = {
            "terms": self.terms,
            "mechanism": vars(release.mechanism),
            "classes": release.classes,
            "spent": {subject.decode(): cost for subject, cost in release.spent.items()},
            "stamps": release.stamps,
            "restarts": release.restarts,
        }
        arrays = {name: getattr(release, name) for name in _ARRAYS}
        noise = {name: release.noise[name].numpy() for name in _SUMS}
        write_arrays(self._path, facts=json.dumps(facts), **arrays, **noise)
        self.release = release

    def restart(self, restarts: int) -> None:
        """Begin without noise or rows. The count stays, whatever the server says of it later."""
        if old := self.release:
            self.write(Release.empty(old.mechanism, old.features.shape[1], old.classes, restarts))
        else:
            self._path.unlink(missing_ok=True)

    def purge(self, purged: TargetSet, classes: Sequence[str]) -> None:
        """The key of a row that was only deleted stays, since the row may be put back."""
        if purged.has_client or self.damage:
            self._path.unlink(missing_ok=True)
        elif self.release:
            release = self.release.with_classes(classes)
            rows = release.rows  # a round that the server never recorded may have added some
            release = release.following(purged.without(rows), rows[:0], None)
            left = release.left.copy()
            left["first_round"] = 1
            deleted = purged.deleted(left)
            left[deleted] = np.zeros((), left.dtype)
            left["key"] = release.left["key"]
            left["label"][deleted] = -1
            left["first_round"] = 0  # as for a row on disk
            self.write(replace(release, left=purged.without(left)).without_other_classes(classes))

    def _read(self) -> None:
        if (stored := read_arrays(self._path, "facts", *_ARRAYS, *_SUMS)) is None:
            return
        facts = json.loads(str(stored["facts"]))
        self.terms = facts["terms"]
        self.release = Release(
            mechanism=Noise(**facts["mechanism"]),
            classes=tuple(facts["classes"]),
            spent={subject.encode(): cost for subject, cost in facts["spent"].items()},
            noise={name: torch.from_numpy(stored[name]) for name in _SUMS},
            stamps=tuple(facts["stamps"]),
            restarts=facts["restarts"],
            **{name: stored[name] for name in _ARRAYS},
        )


class NoiseRecord(MethodRecord):
    """The record of the noise, as it stands to the draws that the server knows of."""

    @cached_property
    def releases(self) -> ReleaseRecord:
        return ReleaseRecord(self.files.directory)

    @property
    def is_lost(self) -> bool:
        last_draw = self.recorded.release if self.recorded else 0
        return bool(last_draw) and not self.releases.covers(last_draw)

    @property
    def restarts(self) -> int:
        if not self.recipe.epsilon:
            return 0
        recorded = self.recorded.restarts if self.recorded else 0
        must_restart = self.is_lost or bool(self.releases.damage)
        return max(self._stored_restarts, recorded + must_restart)

    def loss_in_words(self, cause: str) -> str:
        recipe = self.recipe
        epsilon = gaussian.repeated(recipe.epsilon or 0, recipe.delta, 1 + self.restarts)
        return (
            f"{self.releases.damage or cause} It no longer has the record of its noise, so none "
            "of its answers counts. Restore its latest state, or release the rows that it holds "
            f"now once more, which raises their ε to {epsilon:g}"
        )

    def begin_again(self) -> None:
        if self.restarts > self._stored_restarts:  # it lacks draws, and what they have cost
            self.releases.restart(self.restarts)

    @property
    def _stored_restarts(self) -> int:
        release = self.releases.release
        return release.restarts if release else 0
