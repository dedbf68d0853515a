"""A site's noisy sums, and how they follow its rows within each person's budget.

The noise of earlier releases stays, and each change of the rows adds a fresh draw. So a release
tells no more than the change plus that draw, and a row that stays is not released again.
"""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from unlearning import ridge
from unlearning.errors import InputError
from unlearning.methods.analytic import budget
from unlearning.methods.analytic.noise import Noise
from unlearning.rows.id_columns import has_several, is_among
from unlearning.rows.table import ROW, Mask, Rows, relabelled, without_subject
from unlearning.tensors import Tensors, summed

Features = NDArray[np.int8]
Subjects = NDArray[np.bytes_]
Encode = Callable[[Rows], tuple[Features, NDArray[np.int64]]]  # gives features and `labels`


@dataclass(frozen=True, eq=False)
class Release:
    mechanism: Noise
    classes: tuple[str, ...]
    rows: Rows  # that are in the sums
    features: Features  # as they were released: computed anew, they might differ by a rounding
    labels: NDArray[np.int64]  # their classes' numbers, or else their targets by row and column
    left: Rows  # that have been in the sums. Their budget is spent, so they never return.
    spent: dict[bytes, float]  # by subject
    noise: Tensors  # of all draws so far
    stamps: tuple[int, ...] = ()  # a random number for each draw
    restarts: int = 0  # how often the site has lost all this, and spent the budget anew

    @classmethod
    def empty(cls, mechanism: Noise, width: int, classes: Sequence[str], restarts: int = 0) -> Self:
        rows = np.zeros(0, ROW)
        noise = ridge.empty_sums(width, len(classes), torch.int64)
        features = np.zeros((0, width), np.int8)
        labels = np.zeros(0, np.int64)
        return cls(mechanism, tuple(classes), rows, features, labels, rows, {}, noise, (), restarts)

    def sums(self) -> Tensors:
        """They follow from the rows that are in them and the recorded noise, and nothing else."""
        subjects = subjects_of(self.rows)
        weights = np.full(len(self.rows), budget.FULL_WEIGHT)
        _, places, counts = np.unique(subjects, return_inverse=True, return_counts=True)
        weights = np.where(subjects == b"", weights, budget.weight_of_each(counts)[places])
        empty = {name: torch.zeros_like(tensor) for name, tensor in self.noise.items()}

        def weighted(weight: int) -> Tensors:
            alike = weights == weight
            selected = (torch.from_numpy(column[alike]) for column in (self.features, self.labels))
            chunks = zip(*(column.split(ridge.SUMMED_TOGETHER) for column in selected), strict=True)
            return {name: weight * one for name, one in ridge.sums_of(chunks, empty).items()}

        return summed(map(weighted, np.unique(weights).tolist()), self.noise)

    def following(self, retained: Rows, readable: Rows, encode: Encode | None) -> Self:
        """The release of the retained rows. It is this very one if they are the same.

        Rows leave whatever that costs, since the cost was set aside when they came. New ones must
        be `readable`, and come only if their subject can afford it.
        """
        stays = is_among(self.rows["key"], retained["key"])
        known = np.concatenate([self.rows["key"], self.left["key"]])
        new = readable.compress(
            ~is_among(readable["key"], known) & ~has_several(readable["subject"])
        )
        new = new.compress(self._affordable(stays, new))
        if stays.all() and not len(new):
            return self
        features, labels = (
            encode(new) if encode and len(new) else (self.features[:0], self.labels[:0])
        )
        subjects, before, kept, after = self._counts(stays, new)
        costs = budget.cost(before, kept, after)
        changed = zip(subjects[costs > 0].tolist(), costs[costs > 0].tolist(), strict=True)
        return replace(
            self,
            rows=np.concatenate([self.rows.compress(stays), new]),
            features=np.concatenate([self.features[stays], self.mechanism.bounded(features)]),
            labels=np.concatenate([self.labels[stays].reshape(-1, *labels.shape[1:]), labels]),
            left=np.concatenate([self.left, self.rows.compress(~stays)]),
            spent=self.spent | {s: self.spent.get(s, 0) + cost for s, cost in changed if s},
            noise=summed([self.mechanism.draw(*self.noise["moments"].shape)], self.noise),
            stamps=(*self.stamps, 1 + secrets.randbits(62)),
        )

    def with_classes(self, classes: Sequence[str]) -> Self:
        """A new class has no rows, and so no noise yet. A restored server may lack one."""
        if (everything := tuple(dict.fromkeys([*classes, *self.classes]))) == self.classes:
            return self
        places = np.array([everything.index(name) for name in self.classes])
        moments = torch.zeros(len(self.noise["moments"]), len(everything), dtype=torch.int64)
        moments[:, places] = self.noise["moments"]
        noise = self.noise | {"moments": moments}
        rows, left = (relabelled(one, self.classes, everything) for one in (self.rows, self.left))
        if self.labels.ndim == 1:
            labels = places[self.labels]
        else:
            labels = np.zeros((len(self.labels), len(everything)), np.int64)
            labels[:, places] = self.labels
        return replace(self, classes=everything, rows=rows, left=left, labels=labels, noise=noise)

    def without_other_classes(self, classes: Sequence[str]) -> Self:
        """After `with_classes`. A class that has left the list goes, once it has no rows."""
        is_one_hot = self.labels.ndim == 1
        used = self.labels if is_one_hot else np.flatnonzero(self.labels.any(0))
        count = max(len(classes), int(used.max(initial=0)) + 1)
        labels = self.labels if is_one_hot else self.labels[:, :count]
        noise = self.noise | {"moments": self.noise["moments"][:, :count].contiguous()}
        return replace(self, classes=self.classes[:count], noise=noise, labels=labels)

    def _affordable(self, stays: Mask, new: Rows) -> Mask:
        subjects, *counts = self._counts(stays, new)
        spent = np.array([self.spent.get(subject, 0) for subject in subjects.tolist()], float)
        able = budget.can_afford(spent, *counts) | (subjects == b"")
        return is_among(subjects_of(new), subjects[able])

    def _counts(
        self, stays: Mask, new: Rows
    ) -> tuple[Subjects, budget.Counts, budget.Counts, budget.Counts]:
        """The subjects, with their numbers of rows before a change, in both, and after it."""
        each = np.concatenate([subjects_of(self.rows), subjects_of(new)])
        subjects, places = np.unique(each, return_inverse=True)
        old, added = np.split(places, [len(self.rows)])
        before, kept, more = (
            np.bincount(some, minlength=len(subjects)) for some in (old, old[stays], added)
        )
        return subjects, before, kept, kept + more


def subjects_of(rows: Rows) -> Subjects:
    """Empty for a row that names nobody."""
    return np.where(without_subject(rows), b"", rows["subject"].astype("S32"))


def require_protectable(rows: Rows) -> None:
    """Before the first training. Later, such rows stay out of the sums, and are counted."""
    if several := int(has_several(rows["subject"]).sum()):
        raise InputError(
            f"{several:,} of its rows name several subjects, and epsilon protects one for each "
            "row. Name one column in subject-column, or take those rows out."
        )
    subjects = subjects_of(rows)
    counts = np.unique(subjects[subjects != b""], return_counts=True)[1]
    if large := int((counts > budget.MOST_ROWS).sum()):
        raise InputError(
            f"{large:,} of its subjects have more than {budget.MOST_ROWS} rows, the most that "
            "epsilon protects. Keep fewer rows of them, or check subject-column."
        )
