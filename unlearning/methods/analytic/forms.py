"""A ridge head on frozen features, or on those that a table's summary gives."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from unlearning import calibration, ridge
from unlearning.calibration import LINK
from unlearning.errors import InputError
from unlearning.keyed import uniform
from unlearning.methods.analytic import fitting
from unlearning.methods.analytic.fitting import Fit, Problem
from unlearning.methods.analytic.noise import Noise
from unlearning.methods.analytic.options import (
    NOISY_WIDTH,
    PENALTY,
    AnalyticOptions,
    has_table_features,
)
from unlearning.methods.analytic.table_features import ONE, TableFeatures, features_for
from unlearning.methods.analytic.targets import STEPS, Targets
from unlearning.models.forms import Encoder, Form
from unlearning.models.network import Network
from unlearning.privacy.head_noise import HeadNoise, least_penalty
from unlearning.settings import Recipe
from unlearning.summary.rounded import Column, Summary
from unlearning.summary.totals import TOTALS, empty_totals, totals_of
from unlearning.tensors import COUNT, Tensors, summed

_TYPICAL_VALUE = 12.125  # of a rounded feature, which leaves room for ten times that in int8


class RidgeForm(Form):
    """Nothing but the head is fitted. A classifier's scores are its logits over `SHARPNESS`."""

    has_noised_head = True

    def __init__(self, recipe: Recipe, network: Network | None = None) -> None:
        super().__init__(recipe, network)
        self.options = recipe.options_for("analytic", AnalyticOptions)
        self.width, self.length = self._arranged()
        self.penalty = (self.options.penalty or PENALTY) * self.length**2

    @staticmethod
    def suited_to(recipe: Recipe, network: Network | None = None) -> "RidgeForm":
        return (TableForm if has_table_features(recipe) else RidgeForm)(recipe, network)

    def _arranged(self) -> tuple[int, float]:
        """The number of features, and the length of a row's."""
        self.stages = self.network.stages[-self.options.stages :]
        if not self.stages:
            raise InputError(
                f"Features come from stages, and the model has none before its head "
                f"{self.network.head}. Choose another model, or method=fused."
            )
        width = unfolded = sum(stage.width for stage in self.stages)
        if self.recipe.epsilon:
            width = min(unfolded, self.options.width or NOISY_WIDTH)
            chances = uniform(np.arange(unfolded, dtype=np.uint64), "fold", self.recipe.seed)
            self._signs = torch.from_numpy(np.where(chances < 0.5, -1, 1)).float()
        return width, _TYPICAL_VALUE * math.sqrt(width)

    @property
    def targets(self) -> Targets:
        return Targets(self.recipe, self.summary or Summary())

    @cached_property
    def noise(self) -> Noise | None:
        if not (epsilon := self.recipe.epsilon):
            return None
        longest = self.length + 1  # rounding seldom adds more
        return Noise.calibrated(epsilon, self.recipe.delta, longest, self.targets.length)

    # A site's half.

    def features(self, pixels: Tensor) -> Tensor:
        outputs = self.network.outputs({}, pixels, [stage.name for stage in self.stages])
        pooled = [normalize(s.pooled(out)) for s, out in zip(self.stages, outputs, strict=True)]
        joined = self._folded(pooled) if self.recipe.epsilon else torch.cat(pooled, 1)
        return (normalize(joined) * self.length).round().clamp(-127, 127).to(torch.int8)

    def _folded(self, pooled: list[Tensor]) -> Tensor:
        """Noise grows with a row's length and the width, so neither is spent on what rows share.

        Each stage loses its mean, and the features are added into fewer, with random signs.
        """
        centred = torch.cat([one - one.mean(1, keepdim=True) for one in pooled], 1)
        signed = pad(centred * self._signs.to(centred.device), (0, -len(self._signs) % self.width))
        return torch.unflatten(signed, 1, (-1, self.width)).sum(1)

    @property
    def stored_encoder(self) -> Encoder:
        """What a site keeps of a row, for as long as it is in the model."""
        return Encoder(f"ridge:{[stage.name for stage in self.stages]}", self.features, stored=True)

    def empty_sums(self, kind: torch.dtype = torch.int64) -> Tensors:
        sums = ridge.empty_sums(self.width, len(self.targets.names), kind)
        return sums | ({TOTALS: empty_totals(self.recipe)} if self.recipe.summarised else {})

    def sums_of(self, stored: Tensor, truth: Tensor) -> Tensors:
        """Of up to `SUMMED_TOGETHER` rows, from what `stored_encoder` made of them."""
        sums = self._ridge_sums(stored, truth)
        is_summarised = self.recipe.summarised
        return sums | ({TOTALS: totals_of(stored, truth, self.recipe)} if is_summarised else {})

    def _ridge_sums(self, stored: Tensor, truth: Tensor) -> Tensors:
        empty = ridge.empty_sums(self.width, len(self.targets.names), torch.int64)
        return ridge.sums_of([(stored, self.targets.of(truth))], empty)

    # The server's half.

    def could_be_sums(self, sums: Tensors) -> bool:
        """Rows of a bounded length bound the sums."""
        most = int(sums[COUNT]) * self._most_squared_length()
        squares = ridge.diagonal(sums)
        gram, moments = (max(abs(int(end)) for end in sums[n].aminmax()) for n in ridge.NAMES)
        largest = max(float(squares.double().sum()), gram, moments / self.targets.length)
        return bool(squares.min() >= 0 and largest <= most)

    def _most_squared_length(self) -> float:
        return (self.length + math.sqrt(self.width) / 2) ** 2  # rounding adds ½ to each feature

    def fit(self, sums: Tensors) -> Fit:
        least = max(self.penalty, least_penalty(sums) * self.length**2)
        problem = Problem.of(sums, self.targets, max(int(sums[COUNT]), 1), 1)
        return fitting.with_one_penalty(problem, least, least)

    def head(self, sums: Tensors, secret: bytes) -> Tensors:
        """The tensors to publish."""
        fit = self.fit(sums)
        noise = HeadNoise(sums, secret)
        return self.published(fit, fit.draw(noise), noise)

    def published(self, fit: Fit, draw: Tensor, noise: HeadNoise) -> Tensors:
        if self.recipe.task == "regress":
            return _as_head(fit.head + draw)
        counts = fit.means * fit.rows
        shares = noise.on_estimates("shares", fit.means, counts).clamp(max=1)
        errors = noise.on_estimates("errors", fit.errors, counts)
        return _as_head(fit.head + draw) | self._link(shares, errors)

    def noisy_head(self, sums: Tensors, draws: int) -> Tensors:
        """Under `epsilon`, from sums that hold so many draws."""
        assert self.noise is not None
        solved = self.noise.solve(sums, draws, self.penalty)
        if self.recipe.task == "regress":
            return _as_head(solved.head / STEPS)
        means = solved.means(self.targets.is_exclusive)
        shares, variances = self.targets.spread(means, solved.rows)
        errors = shares - solved.explained[: len(shares)]
        if self.targets.is_exclusive:  # a large class's error is lost in the doubt about the rows
            others = torch.arange(len(shares)) != shares.argmax()
            errors = variances * errors[others].sum() / variances[others].sum().clamp(min=1e-30)
        return _as_head(solved.head[:, : len(shares)]) | self._link(shares, errors)

    def first_head(self, sums: Tensors, draws: int) -> Tensors:
        """A head without noise of its own or a link, for the audit of one that is stored so."""
        if self.noise:
            solved = self.noise.solve(sums, draws, self.penalty)
            classes = int(sums["moments"].any(0).sum())
            sharpness = ridge.sharpness_for(1 - float(solved.explained.sum()), classes)
            return _as_head(solved.head * sharpness / ridge.SHARPNESS)
        return {"head": ridge.solve(sums, self.penalty, self.recipe.calibrated)}

    def _link(self, shares: Tensor, errors: Tensor) -> Tensors:
        variances = shares * (1 - shares)
        if self.targets.is_exclusive:
            left = errors.sum() / variances.sum().clamp(min=1e-30)
            return {LINK: calibration.bend(shares, left, max(int((shares > 0).sum()), 2))}
        left = errors / variances.clamp(min=1e-30)
        return {LINK: torch.stack([calibration.bend(one, left, 2) for one in (shares, 1 - shares)])}

    # Predicting.

    def encoder(self, tensors: Tensors) -> Encoder:
        return self.stored_encoder

    def scores(self, tensors: Tensors, inputs: Tensor) -> Tensor:
        outputs = inputs.float() @ tensors["head"]
        if (link := tensors.get(LINK)) is None:
            return outputs
        if self.targets.is_exclusive:
            return calibration.logits(outputs, link) / ridge.SHARPNESS
        return calibration.logits(outputs, link[0]) - calibration.logits(1 - outputs, link[1])

    def log_probabilities(self, scores: Tensor) -> Tensor:
        return (ridge.SHARPNESS * scores).log_softmax(1)


class TableForm(RidgeForm):
    """Its features follow the summary, so a site keeps each row's cells."""

    def _arranged(self) -> tuple[int, float]:
        return self.options.width, ONE * math.sqrt(self.options.width / 2)

    @property
    def table_features(self) -> TableFeatures:
        names = self.recipe.features
        summary = self.summary or Summary(columns=(Column(numbers=True),) * len(names))
        return features_for(summary, names, self.recipe.seed, self.width)

    def features(self, pixels: Tensor) -> Tensor:
        return self.table_features(pixels.cpu().float()).to(self.network.device, torch.int8)

    @property
    def stored_encoder(self) -> Encoder:
        return Encoder(f"cells:{self.recipe.features}", lambda cells: cells, stored=True)

    def encoder(self, tensors: Tensors) -> Encoder:
        return Encoder(f"table:{self.summary and self.summary.digest}", self.features, trained=True)

    def _ridge_sums(self, stored: Tensor, truth: Tensor) -> Tensors:
        features = torch.cat([self.features(some) for some in stored.split(256)])
        if not self.targets.is_exclusive:
            return super()._ridge_sums(features, truth)
        weights = self.targets.weights[truth.cpu()]
        total = ridge.empty_sums(self.width, len(self.targets.names), torch.int64)
        for weight in weights.unique().tolist():
            alike = (weights == weight).nonzero()[:, 0]
            sums = super()._ridge_sums(features[alike], truth[alike])
            total = summed([{name: weight * one for name, one in sums.items()}], total)
        return total

    def _most_squared_length(self) -> float:
        heaviest = max((weight for _, weight in self.targets.summary.weights), default=1)
        return heaviest * self.width * 127**2

    def fit(self, sums: Tensors) -> Fit:
        weighted_rows = max(int(sums["gram"][0]) / ONE**2, 1)
        scale = 1.0
        if self.targets.is_exclusive:  # the mean weight of a row, itself weighted
            scale = max(int(sums["moments"][0].long() @ self.targets.weights) / ONE, 1)
            scale /= weighted_rows
        problem = Problem.of(sums, self.targets, weighted_rows, scale)
        return fitting.with_table_penalties(problem, self.table_features, self.penalty)

    def published(self, fit: Fit, draw: Tensor, noise: HeadNoise) -> Tensors:
        """The bias is the constant feature's weight, so the noise hides it too."""
        if not self.targets.is_exclusive:
            return super().published(fit, draw, noise)
        prior = fit.means / self.targets.weights
        matrix, bias = calibration.discriminant(fit.means, fit.residuals, prior / prior.sum())
        head = (fit.centred + draw) @ matrix
        head[0] += bias / ONE
        if (present := fit.means > 0).any():  # or the columns' ratios would show the exact shares
            head -= head[:, present].mean(1, keepdim=True) * present
        return _as_head(head / ridge.SHARPNESS)


def _as_head(head: Tensor) -> Tensors:
    return {"head": head.float().contiguous()}
