"""A table's features under its summary: each column's own, and then some that mix four columns.

They are whole numbers, and come from operations that every processor rounds alike. So a site need
keep only a row's cells, to subtract the very features that it added.
"""

import enum
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unlearning.errors import InputError
from unlearning.keyed import id_draws, uniform
from unlearning.models.features.cells import CODE_DIGIT, MODULUS, YEAR, taken_apart
from unlearning.summary.rounded import Column, Summary, positions_of

ONE = 64  # the constant's value, and the most that a step reaches
_SLOPE = 24  # of a linear feature, for each spread
_OWN_SHARE = 0.7  # of the width, at most
_OF_NUMBERS = 48  # own features of a column of the first rank
_OF_WORDS = (0, 3, 4, 10, 20, 48, 48)  # by its variety
_MIXED = 4  # columns
_CYCLES = (7, YEAR)  # days
Floats = NDArray[np.float64]


class Kind(enum.IntEnum):
    """In the order of the features."""

    CONSTANT = 0
    LINEAR = enum.auto()
    SMOOTH = enum.auto()  # a soft step
    FINE = enum.auto()  # a sharp one
    WAVE = enum.auto()  # it finds narrow peaks, wherever they lie
    CYCLE = enum.auto()  # over a date's week or year
    IS_WORD = enum.auto()
    WORD = enum.auto()  # a random value for each word
    MIXED = enum.auto()


@dataclass(frozen=True)
class _Block:
    """The own features of one kind."""

    columns: Tensor
    terms: Tensor  # by parameter and feature, with an axis for the rows


class TableFeatures:
    def __init__(self, summary: Summary, names: Sequence[str], seed: int, width: int) -> None:
        self._summary = summary
        self._seed = seed
        self.width = width
        counts = _counts(summary.columns, width)
        self._blocks = {kind: self._block(kind, some, names) for kind, some in counts.items()}
        kinds = [kind for kind, block in self._blocks.items() for _ in block.columns]
        self.kinds = torch.tensor([Kind.CONSTANT, *kinds, *[Kind.MIXED] * (width - 1 - len(kinds))])
        self.own_columns = torch.cat([block.columns for block in self._blocks.values()])
        self._mix(np.array(kinds, int), self.own_columns.numpy())

    def __call__(self, cells: Tensor) -> Tensor:
        """By row and feature, as floats."""
        scaled = self._summary.scaled(positions_of(cells)).T.contiguous()
        _, days, codes, words = taken_apart(cells.T.contiguous())
        high = (codes / CODE_DIGIT).floor()
        low = codes - CODE_DIGIT * high
        own = []
        for kind, block in self._blocks.items():
            if not len(columns := block.columns):
                continue
            first, second, third = block.terms
            present = words[columns] if kind >= Kind.IS_WORD else 1 - words[columns]
            if kind == Kind.LINEAR:
                values = (scaled[columns] * _SLOPE).clamp(-127, 127)
            elif kind in (Kind.SMOOTH, Kind.FINE):
                values = _step(scaled[columns] * first + second)
            elif kind == Kind.WAVE:
                values = _wave(scaled[columns] * first + second)
            elif kind == Kind.CYCLE:
                values = _wave(days[columns] / first + second)
            elif kind == Kind.WORD:
                turns = high[columns] * first + low[columns] * second + third
                values = (3 * _wave(turns)).clamp(-ONE, ONE)
            else:
                values = present * ONE
            own.append((values * present).round())
        constant = torch.full_like(words[:1], ONE)
        features = torch.cat([constant, *own])
        mixed = self._biases * torch.ones_like(constant)
        for places, weights in zip(*self._mixing, strict=True):
            mixed += features[places] * weights
        return torch.cat([features, _step(mixed).round()]).T

    def _block(self, kind: Kind, counts: NDArray[np.intp], names: Sequence[str]) -> _Block:
        columns = np.repeat(np.arange(len(names)), counts)
        turns = np.concatenate([np.arange(count) for count in counts])
        keys = (
            f"{names[column]}:{turn}" for column, turn in zip(columns.tolist(), turns, strict=True)
        )
        draws = id_draws(self._seed, keys)
        first, second, third = (uniform(draws, kind.name, term) for term in range(3))
        along = (turns + 0.25 + first / 2) / counts[columns]  # evenly spread from 0 to 1
        if kind in (Kind.SMOOTH, Kind.FINE):
            first = np.full(len(columns), 1.2 if kind == Kind.SMOOTH else 6)
            second = -first * 1.4 * _normal(along)
        elif kind == Kind.WAVE:
            first = 1.5 * 20**along
        elif kind == Kind.CYCLE:
            first, second = np.take(_CYCLES, turns % 2), along
        terms = _on_grid(np.stack([first, second, third]))
        return _Block(torch.from_numpy(columns), terms[..., None])

    def _mix(self, kinds: NDArray[np.intp], owners: NDArray[np.intp]) -> None:
        """Each is a step in a random sum of own features. Higher ranks are chosen more often."""
        described = self._summary.columns
        draws = id_draws(self._seed, map(str, range(self.width - 1 - len(kinds))))
        used = np.unique(owners)
        odds = np.array([2.0 ** -described[column].rank for column in used.tolist()])
        chances = uniform(draws[:, None] + used.astype(np.uint64), "mixed")
        chosen = used[np.argsort(-np.log1p(-chances) / odds, 1, kind="stable")[:, :_MIXED]].T
        is_linear = kinds == Kind.LINEAR
        shares = np.where(np.isin(kinds, (Kind.WAVE, Kind.CYCLE)), 1e-6, 1.0)
        others = np.bincount(owners, shares * ~is_linear, len(described))
        shares = np.where(is_linear, np.maximum(others[owners] / 2, 1), shares)
        places = np.zeros(chosen.shape, np.intp)
        picks, sizes = (
            uniform(draws + np.arange(len(chosen), dtype=np.uint64)[:, None], purpose)
            for purpose in ("feature", "weight")
        )
        for column in used.tolist():
            own = np.flatnonzero(owners == column)
            limits = shares[own].cumsum() / shares[own].sum()
            places[chosen == column] = own[limits[:-1].searchsorted(picks[chosen == column])]
        sizes = np.sign(sizes - 0.5) * (0.5 + 1.8 * abs(sizes - 0.5))
        sizes *= np.where(is_linear[places], ONE / _SLOPE, 1) * 1.5 / max(len(chosen), 1) ** 0.5
        self.mixed_columns = torch.from_numpy(chosen)
        self._mixing = torch.from_numpy(places + 1), _on_grid(sizes)[..., None] / ONE
        self._biases = _on_grid(_normal(uniform(draws, "bias")) * bool(len(used)))[:, None]


@functools.lru_cache(maxsize=64)
def features_for(summary: Summary, names: tuple[str, ...], seed: int, width: int) -> TableFeatures:
    return TableFeatures(summary, names, seed, width)


def _counts(columns: Sequence[Column], width: int) -> dict[Kind, NDArray[np.intp]]:
    """By kind and column."""
    varies = np.array([bool(one.spread) for one in columns])
    variety = np.array([one.variety for one in columns])
    has_numbers = np.array([one.numbers or one.dates for one in columns])
    odds = 2.0 ** -np.array([one.rank for one in columns])
    is_word = has_numbers & (variety > 0)
    # Two words may share a bucket, so a column of words alone always has features.
    has_words = (variety > 1) | ~has_numbers | [any(one.words) for one in columns]
    is_curved = varies & ~np.array([one.binary for one in columns])
    wanted = np.stack(
        [
            is_curved * _OF_NUMBERS * odds**0.5,
            np.array([one.dates for one in columns]) * 12,
            has_words * np.take(_OF_WORDS, variety) * odds**0.25,
        ]
    )
    room = max(_OWN_SHARE * width - varies.sum() - is_word.sum(), 0)
    curves, cycles, words = (wanted * min(room / max(wanted.sum(), 1), 1)).round().astype(np.intp)
    smooth = np.clip(curves // 4, np.minimum(curves, 2), 7)
    waves = (curves - smooth) // 2 * (curves > 14)
    counts = {
        Kind.LINEAR: varies.astype(np.intp),
        Kind.SMOOTH: smooth,
        Kind.FINE: curves - smooth - waves,
        Kind.WAVE: waves,
        Kind.CYCLE: cycles,
        Kind.IS_WORD: is_word.astype(np.intp),
        Kind.WORD: np.maximum(words, 2 * has_words),
    }
    if (needed := 1 + sum(int(some.sum()) for some in counts.values())) > width:
        raise InputError(f"The table needs {needed:,} features. Raise analytic.width to that.")
    return counts


def _step(inputs: Tensor) -> Tensor:
    halves = (inputs * 0.4).clamp(-1, 1)
    return halves * (2 - halves.abs()) * ONE


def _wave(turns: Tensor) -> Tensor:
    return (turns - turns.round()).abs() * (4 * ONE) - ONE


def _normal(quantiles: Floats) -> Floats:
    return np.asarray(torch.special.ndtri(torch.from_numpy(quantiles.clip(1e-6))).numpy())


def _on_grid(values: Floats) -> Tensor:
    """So that all processors agree on them."""
    return torch.from_numpy((values * MODULUS).round() / MODULUS).float()
