"""Estimates and their standard errors, from the counts that clients send."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[Any]
Z95 = 1.96
_BOOTSTRAPS = 400


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float

    def interval(self, z: float = Z95) -> tuple[float, float]:
        return self.value - z * self.error, self.value + z * self.error


def critical_z(false_alarm: float, tests: int) -> float:
    """Each two-sided test gets an equal share of the one budget (Bonferroni)."""
    return NormalDist().inv_cdf(1 - false_alarm / (2 * max(tests, 1)))


@dataclass(frozen=True)
class Paired:
    """Several models on the same rows. All shares are percentages."""

    both: Counts  # by two models: the rows that both hit
    total: int

    def rate(self, model: int) -> float:
        return float(100 * self.both[model, model] / self.total)

    def discordance(self, one: int, other: int) -> float:
        """The share that just one of two models hits. Their rates cannot differ by more."""
        return self.rate(one) + self.rate(other) - float(200 * self.both[one, other] / self.total)

    def gap(self, one: int, other: int) -> Estimate:
        """Agresti and Min's error, which is not zero when no row differs."""
        gap = self.rate(one) - self.rate(other)
        rows = self.total + 2
        differing, net = (share * self.total / 100 for share in (self.discordance(one, other), gap))
        return Estimate(gap, 100 * math.sqrt(differing + 1 - net**2 / rows) / rows)


def auc(members: Counts, others: Counts) -> Counts:
    """The chance that a member is in an earlier bin than a non-member; ties count half."""
    later = others.sum(-1, keepdims=True) - others.cumsum(-1)
    return np.asarray((members * (later + others / 2)).sum(-1) / (members.sum(-1) * others.sum(-1)))


def estimated_auc(members: Counts, others: Counts) -> Estimate:
    """By the bootstrap, but never surer than an attack without signal can be."""
    random = np.random.default_rng(0)
    (m, n) = (int(members.sum()), int(others.sum()))
    sides = (members, m), (others, n)
    drawn = [random.multinomial(size, side / size, _BOOTSTRAPS) for side, size in sides]
    error = max(float(auc(*drawn).std()), math.sqrt((m + n + 1) / (12 * m * n)))
    return Estimate(float(auc(members, others)), error)


def roc(members: Counts, others: Counts) -> tuple[Counts, Counts]:
    """False and true positive rates, from 0 to 1."""
    false, true = (np.concatenate([[0], side.cumsum() / side.sum()]) for side in (others, members))
    return false, true


def low_false_positive_rate(non_members: int) -> float:
    """1%, or as low as ten non-members can show."""
    return min(1.0, max(0.01, 10 / non_members))


def time_to_forget(accuracies: Sequence[float]) -> float:
    """Points lost per round up to the first round with the lowest. The first entry is round 0."""
    best = accuracies.index(min(accuracies))
    return (accuracies[0] - accuracies[best]) / best if best else 0.0
