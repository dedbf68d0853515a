"""The noise on a ridge regression's sums: how much, and how the head is solved despite it.

Each stage's features lose their mean, and are added with random signs into `width` features. L
bounds the length of a row's rounded features. G and L times B count as one vector, to which a row
adds at most √2 L². No count of rows is in it. The budget is twice the square of that sensitivity,
and `budget.py` says how a subject's rows share it.

The noise is a discrete Gaussian from the operating system's randomness. OpenDP samples it, and
converts its zero-concentrated privacy into ε and δ. Noisy G is not positive definite, so the server
raises its eigenvalues to half the largest that the noise alone would have. The design follows Mehta
et al., arXiv 2211.13403.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unlearning import ridge
from unlearning.methods.analytic.budget import BUDGET, FULL_WEIGHT
from unlearning.privacy import gaussian
from unlearning.tensors import Tensors


@dataclass(frozen=True)
class NoisyFit:
    head: Tensor
    moments: Tensor
    by_chance: Tensor  # by column: what its noise adds to its product with the head
    rows: float

    @property
    def explained(self) -> Tensor:
        """By column: the mean of its target times its output."""
        return ((self.head * self.moments).sum(0) - self.by_chance) / self.rows

    def means(self, is_exclusive: bool) -> Tensor:
        """Of the classes, by the best fit of a constant. Otherwise the last column is that one."""
        if is_exclusive:
            totals = self.head.sum(1) @ self.moments - self.by_chance
            return totals / totals.sum().clamp(min=1e-30)
        totals = self.head[:, -1] @ self.moments
        return totals[:-1] / (totals[-1] - self.by_chance[-1]).clamp(min=1e-30)


@dataclass(frozen=True)
class Noise:
    """It treats G and `length` times B as one vector, to which a row adds at most √2 `length`²."""

    length: float  # that no row's features exceed
    scale: float  # on G's diagonal
    target_length: float = 1  # that no row's targets exceed. B counts as divided by it.

    @classmethod
    def calibrated(cls, epsilon: float, delta: float, length: float, targets: float = 1) -> "Noise":
        sensitivity = FULL_WEIGHT * math.sqrt(2) * length**2
        scale = math.sqrt(BUDGET) * sensitivity / gaussian.ratio_for(epsilon, delta)
        return cls(length, scale, targets)

    def bounded(self, features: NDArray[np.int8]) -> NDArray[np.int8]:
        """Rounding may have made a row too long. Such a row is shortened, towards zero."""
        squares = np.square(features.astype(np.int64)).sum(1, keepdims=True)
        factors = 0.999 * self.length / np.sqrt(np.maximum(squares, 1))
        shortened = np.trunc(features * np.minimum(factors, 1)).astype(np.int8)
        return np.where(squares <= self.length**2, features, shortened)

    def draw(self, width: int, classes: int) -> Tensors:
        """A value off the diagonal stands for two of G, so it needs only half the variance."""
        gram = _sample(self.scale / math.sqrt(2), width * (width + 1) // 2)
        gram[ridge.diagonal_places(width)] = _sample(self.scale, width)
        moments = _sample(self.scale / self.length * self.target_length, width * classes)
        return {"gram": gram, "moments": moments.view(width, classes)}

    def solve(self, sums: Tensors, draws: int, penalty: float) -> NoisyFit:
        """From weighted sums that hold so many draws."""
        scale = self.scale * math.sqrt(draws) / FULL_WEIGHT
        moments = sums["moments"].double() / FULL_WEIGHT
        values, vectors = torch.linalg.eigh(ridge.unpacked(sums) / FULL_WEIGHT, UPLO="U")
        rows = max(float(values.sum()) / self.length**2, 1)
        # The noise alone has eigenvalues of up to twice this, and of either sign.
        values = values.clamp(min=scale * math.sqrt(len(values) / 2)) + penalty
        head: Tensor = vectors @ (vectors.T @ moments / values[:, None])
        variance = (scale / self.length * self.target_length) ** 2
        by_chance = variance * float(values.reciprocal().sum()) * moments.any(0)
        return NoisyFit(head, moments, by_chance, rows)


def _sample(scale: float, count: int) -> Tensor:
    return torch.from_numpy(gaussian.sample(scale, count))
