"""Solving for the head, with penalties that are learnt from the sums.

They maximise the evidence (MacKay, 1992). A fixed number of steps goes from a fixed start, so the
result depends on the sums alone.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from unlearning import ridge
from unlearning.methods.analytic.table_features import ONE, Kind, TableFeatures
from unlearning.methods.analytic.targets import Targets
from unlearning.privacy.head_noise import HeadNoise
from unlearning.tensors import Tensors

_PROBES = 64
_TABLE_STEPS = 4
_PULL = 0.5  # of a group's penalty towards its last value, in well-determined weights
_FIRST_ERROR = 0.6
_MOST_LEVERAGE = 0.95


@dataclass(frozen=True)
class Problem:
    """The sums, scaled so that the weighted rows count as many as they are worth."""

    gram: Tensor  # its lower triangle
    moments: Tensor  # with the features' own total as a last column
    rows: float
    targets: Targets
    scale: float  # what they were divided by

    @classmethod
    def of(cls, sums: Tensors, targets: Targets, weighted_rows: float, scale: float) -> "Problem":
        moments = targets.with_total(sums["moments"].double())
        return cls(
            ridge.unpacked(sums).T / scale, moments / scale, weighted_rows / scale, targets, scale
        )


class Fit:
    """Its outputs are `means` plus the features times `centred`."""

    def __init__(self, problem: Problem, penalties: Tensor) -> None:
        self.problem = problem
        self.penalties = penalties
        self.rows = problem.rows
        matrix = problem.gram.clone()
        matrix.diagonal().add_(penalties)
        self.factor = ridge.factorised(matrix)
        roots = penalties.sqrt()[:, None]
        signs = ridge.probes(len(penalties), _PROBES)
        solved = torch.cholesky_solve(torch.cat([problem.moments, roots * signs], 1), self.factor)
        solved, probed = solved[:, :-_PROBES], solved[:, -_PROBES:]
        # By feature: how well the rows determine its weight. Hutchinson's estimate is far quicker.
        self.determined = 1 - (signs * roots * probed).mean(1)

        # The best fit of a constant gives each target's mean, even where no feature is constant.
        total, constant = problem.moments[:, -1], solved[:, -1]
        means = constant @ problem.moments[:, :-1] / (constant @ total).clamp(min=1e-30)
        self.means, self.variances = problem.targets.spread(means, self.rows)
        outputs = len(self.means)
        self.head = solved[:, :outputs]
        self.centred = self.head - constant[:, None] * self.means
        self._moments = problem.moments[:, :outputs] - total[:, None] * self.means

    @property
    def leverage(self) -> float:
        """How far a row's own label moves its output, on average."""
        return min(max(float(self.determined.sum()) / self.rows, 0), _MOST_LEVERAGE)

    @functools.cached_property
    def _explained(self) -> Tensor:
        return (self._moments + self.penalties[:, None] * self.centred) / self.rows

    @property
    def errors(self) -> Tensor:
        """By output: the squared error on a new row, by generalised cross-validation."""
        fitted = self.variances - (self._explained * self.centred).sum(0)
        return fitted.clamp(min=0) / (1 - self.leverage) ** 2

    @property
    def residuals(self) -> Tensor:
        """The covariance that `errors` is the diagonal of, for classes that exclude each other."""
        covariance = self.means.diag() - self.means * self.means[:, None]
        return (covariance - self._explained.T @ self.centred) / (1 - self.leverage) ** 2

    def draw(self, noise: HeadNoise) -> Tensor:
        """What is added to the head. A class without rows gets none."""
        draw = noise.on_head(self.factor, len(self.means), self.leverage, float(self.errors.sum()))
        return draw * (self.variances > 0)

    def evidence(self) -> tuple[Tensor, Tensor, float]:
        """By feature, what its weights show and what is expected; and the noise's variance."""
        precisions, dimensions = self.problem.targets.precisions(self.means, self.variances)
        noise = float(self.errors @ precisions) / dimensions * (1 - self.leverage)
        shown = self.centred.square() @ precisions * self.penalties
        return shown, self.determined * dimensions, max(noise, 1e-4)


def with_one_penalty(problem: Problem, start: float, least: float) -> Fit:
    """One step takes it most of the way, and is taken only if the start is far off."""
    fit = Fit(problem, torch.full((len(problem.gram),), start, dtype=torch.float64))
    shown, expected, noise = fit.evidence()
    ratio = float((expected.sum() + _PULL) / (shown.sum() / noise + _PULL))
    better = max(start * ratio, least)
    return fit if 1 / 2 < better / start < 2 else Fit(problem, fit.penalties * (better / start))


def with_table_penalties(problem: Problem, features: TableFeatures, least: float) -> Fit:
    """A factor for each kind of feature, each column's own of a kind, and each column in mixes."""
    kinds = features.kinds
    variances = _first_variances(problem, kinds)
    is_own = (kinds != Kind.CONSTANT) & (kinds != Kind.MIXED)
    groups = kinds[is_own] + len(Kind) * features.own_columns
    is_mixed = kinds == Kind.MIXED
    mixes = features.mixed_columns
    noise = _FIRST_ERROR

    def fitted() -> Fit:
        penalties = (noise / variances).clamp(min=least)
        return Fit(problem, penalties.where(kinds != Kind.CONSTANT, 1e-9))

    for _ in range(_TABLE_STEPS):
        fit = fitted()
        shown, expected, later_noise = fit.evidence()
        shown /= noise
        ratios = _ratios(kinds, shown, expected)
        expected = expected * ratios
        ratios[is_own] *= _ratios(groups, shown[is_own], expected[is_own])
        each = (one[is_mixed].repeat(len(mixes)) for one in (shown, expected))
        ratios[is_mixed] *= _ratios(mixes.flatten(), *each).view(mixes.shape).prod(0) ** (1 / 3)
        variances = noise / fit.penalties * ratios
        noise = later_noise
    return fitted()


def _first_variances(problem: Problem, kinds: Tensor) -> Tensor:
    """Of the weights. Each kind has a share of the label's variance, and lines have most."""
    shares = torch.full((len(Kind),), 0.1, dtype=torch.float64)
    shares[Kind.LINEAR] = 1
    shares[Kind.WAVE] = 0.01
    means = problem.moments[:, -1] / problem.rows
    spreads = (problem.gram.diagonal() / problem.rows - means.square()) / (0.3 * ONE**2)
    return (shares[kinds] / kinds.bincount()[kinds] / ONE**2) * spreads.clamp(min=0.003).rsqrt()


def _ratios(groups: Tensor, shown: Tensor, expected: Tensor) -> Tensor:
    """For each member, by how much its group's variance should grow."""
    totals: Callable[[Tensor], Tensor] = functools.partial(torch.bincount, groups)
    return ((totals(shown) + _PULL) / (totals(expected).clamp(min=0) + _PULL))[groups]
