"""A site's record of its noise and of the rows that it has released. It is no cache."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from client_app.state.arrays import Damaged, read_arrays, write_arrays
from unlearning.methods.analytic.noise import Noise
from unlearning.methods.analytic.release import Release
from unlearning.rows.target_set import TargetSet

FILE = "release.npz"
_ARRAYS = ("rows", "features", "labels", "left")
_SUMS = ("gram", "moments")


class ReleaseRecord:
    def __init__(self, directory: Path) -> None:
        self._path = directory / FILE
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
            left["key"], left["label"][deleted] = release.left["key"], -1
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
