"""What a ridge head is fitted to, for each task. The targets are whole numbers, like the features.

Classes are one-hot. Several labels have a column each, and a number has one for itself and one for
its square. Those two tasks end in a column of ones, which gives the features' total.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from unlearning.settings import Recipe
from unlearning.summary.rounded import Summary

STEPS = 256  # of a numeric label, in one spread
_FARTHEST = 32  # spreads
_STATED = 2  # spreads from the middle of `label-range` to its ends
_SQUARE, _ONES = "\0square", "\0ones"  # no class has such a name


@dataclass(frozen=True)
class Targets:
    recipe: Recipe
    summary: Summary

    @property
    def names(self) -> tuple[str, ...]:
        """Of the columns. Noise would grow with each, so a number under it has only one."""
        recipe = self.recipe
        if recipe.task == "regress":
            return ("",) if recipe.epsilon else ("", _SQUARE, _ONES)
        return recipe.class_names if recipe.task == "classify" else (*recipe.class_names, _ONES)

    @property
    def length(self) -> float:
        """That no row's targets exceed."""
        if self.recipe.task != "regress":
            return 1 if self.recipe.task == "classify" else math.sqrt(len(self.names))
        return _STATED * STEPS if self.recipe.epsilon else 2 * _FARTHEST**2 * STEPS

    @property
    def weights(self) -> Tensor:
        """Of the rows of each class."""
        heavier = dict(self.summary.weights)
        return torch.tensor([heavier.get(name, 1) for name in self.recipe.class_names])

    def of(self, truth: Tensor) -> Tensor:
        """By row and column. Classes stay as their numbers."""
        if self.recipe.task != "regress":
            return truth if self.recipe.task == "classify" else pad(truth.long(), (0, 1), value=1)
        farthest = _STATED if self.recipe.epsilon else _FARTHEST
        scaled = (truth.cpu().double() - self.summary.centre) / self.summary.spread
        steps = (scaled.clamp(-farthest, farthest) * STEPS).round().long()
        others = [(steps * steps + STEPS // 2) // STEPS, torch.ones_like(steps)]
        return steps if self.recipe.epsilon else torch.cat([steps, *others], 1)

    def with_total(self, moments: Tensor) -> Tensor:
        """With the features' total as the last column, and a number in spreads."""
        if self.recipe.task == "classify":
            return torch.cat([moments, moments.sum(1, keepdim=True)], 1)
        if self.recipe.task == "regress":
            return moments / torch.tensor([STEPS, STEPS, 1])
        return moments

    def spread(self, means: Tensor, rows: float) -> tuple[Tensor, Tensor]:
        """The mean and the variance of each output, from estimates of the columns' means."""
        if self.recipe.task == "regress":
            return means[:1], (means[1:] - means[:1].square()).clamp(min=1e-6)
        shares = means.clamp(0.1 / max(rows, 1), 1) * (means != 0)
        shares = shares / shares.sum().clamp(min=1e-30) if self.is_exclusive else shares
        return shares, shares * (1 - shares)

    def precisions(self, means: Tensor, variances: Tensor) -> tuple[Tensor, int]:
        """What gives each output the variance 1, and the number of free ones."""
        varies = variances > 1e-12
        precisions = (means if self.is_exclusive else variances).where(varies, torch.inf) ** -1
        return precisions, max(int(varies.sum()) - self.is_exclusive, 1)

    @property
    def is_exclusive(self) -> bool:
        return self.recipe.task == "classify"
