"""How well a model predicts, from the histograms of its held-out rows.

An interval holds 95% of the resamples. Each resample draws as many rows as there are people, so
that several rows of one person do not narrow it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unlearning.local.histograms import edges
from unlearning.protocol.documents import Json
from unlearning.settings import Recipe

_RESAMPLES = 200
_MOST_DRAWS = 2_000_000  # of one group, which leaves fewer resamples where there are many classes
_CALIBRATION_BINS = 10
_CURVE_POINTS = 100
Floats = NDArray[np.float64]
Counts = Mapping[str, NDArray[Any]]  # of one group, as `empty_histograms` has them
Figures = dict[str, Floats]


@dataclass
class Judge:
    recipe: Recipe
    threshold: float
    positive: int | None  # the class that a threshold is for; None for the mean of all
    spread: float  # of a numeric label
    min_count: int

    def figures(self, counts: Counts) -> Json:
        """By name: the `value`, its interval, and the `trivial` model's. Empty for too few rows."""
        rows, people = counts["rows"].tolist()
        if rows < self.min_count:
            return {"rows": rows, "figures": {}}
        bins = counts["bins"].astype(np.float64)
        random = np.random.default_rng(0)
        resamples = min(max(_MOST_DRAWS // bins.size, 40), _RESAMPLES)
        drawn = random.poisson(bins * people / rows, (resamples, *bins.shape)).astype(np.float64)
        of: Callable[[Floats], Figures]
        of = self._of_numbers if self.recipe.task == "regress" else self._of_classes
        with np.errstate(all="ignore"):
            found, others, trivial = of(bins), of(drawn), self._trivial(bins)
        if self.recipe.task == "classify":
            found["accuracy"] = share = counts["chosen"][:, 1].sum() / np.float64(rows)
            others["accuracy"] = random.binomial(people, share, _RESAMPLES) / people
        figures = {
            name: _figure(value, others[name], trivial.get(name))
            for name, value in found.items()
            if np.isfinite(value)
        }
        return {"rows": rows, "figures": figures}

    def curves(self, counts: Counts) -> Json:
        """For the positive class, or for all classes' rows together."""
        if self.recipe.task == "regress" or counts["rows"][0] < self.min_count:
            return {}
        others, own = self._chosen(counts["bins"].astype(np.float64)).sum(0)
        if not (others.any() and own.any()):
            return {}
        roc = np.stack([np.r_[0, side[::-1].cumsum()] / side.sum() for side in (others, own)], 1)
        along = roc.sum(1).searchsorted(np.linspace(0, 2 - 1e-9, _CURVE_POINTS))
        rows = others + own
        fewest = max(self.min_count, rows.sum() / _CALIBRATION_BINS)
        bins = np.minimum((rows.cumsum() - rows) // fewest, rows.sum() // fewest - 1).astype(int)
        size, said, true = (np.bincount(bins, one) for one in (rows, rows * self._risks, own))
        points = (
            np.stack([said, true], 1)[size >= self.min_count] / size[size >= self.min_count, None]
        )
        return {
            "roc": roc[np.unique(along)].round(4).tolist(),
            "calibration": points.round(4).tolist(),
        }

    def never_predicted(self, counts: Counts) -> list[str]:
        """The classes that have held-out rows, and are the answer for none."""
        is_missed = (counts["chosen"].sum(1) == 0) & counts["bins"][:, 1].any(1)
        return [name for name, no in zip(self.recipe.class_names, is_missed, strict=False) if no]

    @cached_property
    def _centres(self) -> Floats:
        limits = edges(self.recipe, self.threshold)
        return (limits[1:] + limits[:-1]) / 2

    @cached_property
    def _risks(self) -> Floats:
        return np.asarray(1 / (1 + np.exp(-self._centres)))

    def _chosen(self, bins: Floats) -> Floats:
        return bins if self.positive is None else bins[..., [self.positive], :, :]

    def _of_classes(self, bins: Floats) -> Figures:
        """The last axes are the class, the side and the bin."""
        losses = np.logaddexp(0, np.stack([self._centres, -self._centres]))
        if self.recipe.task == "classify":
            loss = (bins[..., 1, :] @ losses[1]).sum(-1) / bins[..., 1, :].sum((-1, -2))
        else:
            loss = (bins * losses).sum((-1, -2, -3)) / bins.sum((-1, -2, -3))
        others, own = np.moveaxis(self._chosen(bins), -2, 0)
        negatives, positives = others.sum(-1), own.sum(-1)
        beaten = (own * (others.cumsum(-1) - others / 2)).sum(-1)
        is_above = self._risks >= self.threshold
        rows = others + own
        tenths = np.minimum(self._risks * 10, 9).astype(int)[:, None] == np.arange(10)
        gaps = abs((rows * self._risks - own) @ tenths).sum(-1)
        found = {
            "auc": _mean(beaten / (negatives * positives)),
            "log_loss": loss,
            "calibration_error": _mean(gaps / rows.sum(-1)),
            "sensitivity": _mean(own @ is_above / positives),
            "specificity": _mean(others @ ~is_above / negatives),
        }
        if self.positive is not None:
            found["mean_risk"] = _mean(rows @ self._risks / rows.sum(-1))
        return found

    def _of_numbers(self, bins: Floats) -> Figures:
        errors, labels = np.moveaxis(
            bins[..., 0, :, :] / bins.sum(-1, keepdims=True)[..., 0, :, :], -2, 0
        )
        values = self._centres * self.spread
        squared = errors @ values**2
        return {
            "r2": 1 - squared / (labels @ values**2 - (labels @ values) ** 2),
            "rmse": squared**0.5,
            "mae": errors @ abs(values),
            "bias": errors @ values,
        }

    def _trivial(self, bins: Floats) -> Figures:
        """Of always giving these rows' own shares, or their mean."""
        if self.recipe.task == "regress":
            shares = bins[0, 1] / bins[0, 1].sum()
            gaps = (self._centres - shares @ self._centres) * self.spread
            zero = np.zeros(())
            return {
                "r2": zero,
                "rmse": (shares @ gaps**2) ** 0.5,
                "mae": shares @ abs(gaps),
                "bias": zero,
            }
        sides = bins.sum(-1) / bins.sum((-1, -2))[:, None]
        entropies = np.nan_to_num(-sides * np.log(sides))
        shares = self._chosen(sides[..., None])[:, 1, 0]
        shares = shares[shares > 0]
        is_exclusive = self.recipe.task == "classify"
        return {
            "auc": np.array(0.5),
            "log_loss": entropies[:, 1].sum() if is_exclusive else entropies.sum(1).mean(),
            "calibration_error": np.zeros(()),
            "sensitivity": _mean((shares >= self.threshold).astype(np.float64)),
            "specificity": _mean((shares < self.threshold).astype(np.float64)),
            "mean_risk": _mean(shares),
            "accuracy": sides[:, 1].max(),
        }


def _mean(by_class: Floats) -> Floats:
    """Over the classes for which it is defined."""
    is_defined = np.isfinite(by_class)
    return np.asarray(np.where(is_defined, by_class, 0).sum(-1) / is_defined.sum(-1))


def _figure(value: Floats, resampled: Floats, trivial: Floats | None) -> Json:
    defined = np.append(resampled[np.isfinite(resampled)], value)
    low, high = np.quantile(defined, (0.025, 0.975))
    numbers = {"value": value, "low": min(low, value), "high": max(high, value), "trivial": trivial}
    return {
        name: float(f"{float(one):.4g}") if one is not None and np.isfinite(one) else None
        for name, one in numbers.items()
    }
