"""From the totals of all retained rows to their summary."""

import math
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from unlearning.keyed import draw
from unlearning.protocol.documents import Json
from unlearning.settings import Recipe
from unlearning.summary.rounded import LOWEST_RANK, Column, Summary
from unlearning.summary.totals import (
    CODE_BITS,
    DIGIT,
    HALF_MANTISSA,
    REACH,
    STEP,
    TOTALS,
    Integers,
    Totals,
)
from unlearning.tensors import COUNT, Tensors

_FEWEST = 3  # rows that it takes for a kind of cell or a range to count
_COMMON = 1 / 16  # of the rows
_MOST_WEIGHT = 6  # as a power of two
Floats = NDArray[np.float64]


def summary_of(group: Tensors, recipe: Recipe) -> Summary | None:
    """None for no rows."""
    if not (rows := int(group.get(COUNT, 0))):
        return None
    totals = Totals.within(group[TOTALS], recipe)
    names = recipe.summarised_features
    ranks = _ranks(totals, rows, recipe)
    columns = [
        Column(**_numbers(totals, n, recipe.seed, name), **_words(totals.words[n], rows), rank=rank)
        for n, (name, rank) in enumerate(zip(names, ranks, strict=True))
    ]
    if recipe.task == "regress":
        mean, variance = _label_moments(totals.binades, rows)
        centre, spread = _rounded(mean, variance or mean**2 or 1, recipe.seed, "")
        return Summary(columns=tuple(columns), centre=centre, spread=spread)
    weights = _weights(totals.channels, recipe) if recipe.task == "classify" else ()
    return Summary(columns=tuple(columns), weights=weights)


def _moments(moments: Integers, digit: int) -> tuple[int, int]:
    """The totals of some integers and of their squares."""
    first, highs, mixed, lows = moments.tolist()
    return first, (highs * digit + 2 * mixed) * digit + lows


def _mean_and_variance(totals: Totals, column: int) -> tuple[float, float]:
    """In steps."""
    count = max(int(totals.counts[column, 0]), 1)
    first, second = _moments(totals.moments[column], DIGIT)
    return first / count, (second * count - first**2) / count**2


def _label_moments(binades: Integers, rows: int) -> tuple[float, float]:
    first = second = Fraction()
    for place in np.flatnonzero(binades.any(1)).tolist():
        unit = Fraction(2) ** (place - 127) / HALF_MANTISSA**2
        mantissas, squares = _moments(binades[place], HALF_MANTISSA)
        first += mantissas * unit
        second += squares * unit**2
    return float(first / rows), float(second / rows - (first / rows) ** 2)


def _rounded(mean: float, variance: float, seed: int, name: str) -> tuple[float, float]:
    """The spread goes to a power of two, and the centre to a whole number of spreads.

    Both grids are shifted by chance, so that no kind of column always lies on an edge.
    """
    up, along = (draw(seed, "summary", grid, name) / 2**63 for grid in ("spread", "centre"))
    spread = float(np.float32(2 ** (round(math.log2(variance) / 2 + up) - up)))
    return (round(mean / spread + along) - along) * spread, spread


def _numbers(totals: Totals, column: int, seed: int, name: str) -> Json:
    count, dates, binary = totals.counts[column].tolist()
    if count < _FEWEST:
        return {}
    mean, variance = _mean_and_variance(totals, column)
    centre, spread = _rounded(mean * STEP, variance * STEP**2, seed, name) if variance else (0, 0)
    from_below = totals.ranges[column].cumsum()
    return {
        "centre": centre,
        "spread": spread,
        "numbers": count - dates >= _FEWEST,
        "dates": dates >= _FEWEST,
        "binary": binary == count,
        "low": int(from_below.searchsorted(_FEWEST)) - REACH,
        "high": int(from_below.searchsorted(count - _FEWEST + 1)) + 1 - REACH,
    }


def _words(buckets: Integers, rows: int) -> Json:
    """A word that has most of its bucket decides each bit by a majority."""
    counts, bits = buckets[:, 0], buckets[:, 1:]
    is_common = counts >= max(_COMMON * rows, _FEWEST)
    codes = (2 * bits > counts[:, None]) @ 2 ** np.arange(CODE_BITS)
    others = np.minimum(bits, counts[:, None] - bits).max(1)
    return {
        "variety": int((counts >= _FEWEST).sum()).bit_length(),
        "words": tuple(sorted(codes[is_common].tolist())),
        "closed": bool(np.where(is_common, others, counts).sum() < _FEWEST),
    }


def _weights(counts: Integers, recipe: Recipe) -> tuple[tuple[str, int], ...]:
    """Most of the way to equal classes. All the way would waste the commonest one's rows."""
    shift = (draw(recipe.seed, "summary", "weight") / 2**63 - 0.5) / 4
    weights = []
    for name, count in zip(recipe.class_names, counts.tolist(), strict=True):
        power = round(0.7 * math.log2(counts.max() / count) + shift) if count else 0
        weights += [(name, 2 ** min(power, _MOST_WEIGHT))] if power else []
    return tuple(sorted(weights))


def _ranks(totals: Totals, rows: int, recipe: Recipe) -> list[int]:
    """Each lower rank gets half as many of the features that mix columns."""
    evidence = _evidence(totals, rows, recipe)[: len(recipe.summarised_features)]
    best = evidence.max(initial=0)
    floor = 0.05 * best + 10
    ranks = -0.75 * np.log2((evidence + floor) / (best + floor))
    return [min(round(rank), LOWEST_RANK) for rank in ranks.tolist()]


def _evidence(totals: Totals, rows: int, recipe: Recipe) -> Floats:
    """By column: χ² of its numbers' slope and its words' means, less what chance would give."""
    channels, with_numbers, with_words = (
        one.astype(np.float64) for one in (totals.channels, totals.with_numbers, totals.with_words)
    )
    if recipe.task == "regress":
        digits = np.array([[DIGIT], [1.0]])
        channels, with_numbers, with_words = (
            one @ digits for one in (channels, with_numbers, with_words)
        )
        variances = np.array([_mean_and_variance(totals, -1)[1]])
    else:
        variances = channels / rows * (1 - channels / rows)
    if not (varies := variances > 0).any():
        return np.zeros(len(totals.counts))
    numbers = totals.counts[:, :1]
    counts = np.concatenate([numbers, totals.words[..., 0]], 1)[..., None]
    by_bucket = np.concatenate([with_numbers[:, :1], with_words], 1) - counts * channels / rows
    explained = (by_bucket**2 / np.maximum(counts, 1)).sum(1)
    means, spreads = np.array([_mean_and_variance(totals, n) for n in range(len(numbers))]).T
    slopes = with_numbers[:, 1] * DIGIT + with_numbers[:, 2] - means[:, None] * with_numbers[:, 0]
    explained += slopes**2 / np.where(spreads > 0, spreads * numbers[:, 0], np.inf)[:, None]
    by_chance = (counts > 0).sum((1, 2)) - 1 + (spreads > 0)
    return np.asarray(((explained[:, varies] / variances[varies]).mean(1) - by_chance).clip(0))
