"""A table's cells as the inputs of a network. Nothing here is fitted on anyone's rows."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from unlearning.data.tables.cells import CODED, DAY_CODES, DAY_OF_2000, WORD_CODES
from unlearning.keyed import id_draws, uniform

YEAR = 365.2425
CODE_DIGIT = 1024  # a word's code has two such digits
MODULUS = 2048  # small enough that a digit's products are exact in float32
_LOG_FREQUENCIES = (-1.0, 2.5)  # of a number's asinh
_SCALED_FREQUENCIES = (-1.5, 0.7)  # the same, for a number that a summary has scaled
_LOG_PERIODS = (4.5, 11.0)  # of a date in days, besides the week and the year
_LENGTH = 6.0  # of a row's cosine features
_NUMBER_SCALE = 0.1
_FARTHEST = 6  # spreads


def taken_apart(cells: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each cell's number, days since 2000, word's code, and 1 for a word or a gap. Others are 0."""
    cells, zero = cells.where(~cells.isnan(), CODED), torch.zeros_like(cells)
    is_word = cells >= CODED
    is_date = cells <= -CODED
    return (
        cells.where(~(is_word | is_date), zero),
        (cells * (-DAY_CODES / CODED) - DAY_CODES - DAY_OF_2000).where(is_date, zero),
        (cells * (WORD_CODES / CODED) - WORD_CODES).where(is_word, zero),
        is_word.to(cells.dtype),
    )


def one_number_each(cells: Tensor) -> Tensor:
    """For a user's own network. A gap is 0, and a word a fixed number below 1."""
    numbers, days, codes, _ = taken_apart(cells)
    return (numbers + days / YEAR).asinh() + codes / WORD_CODES


class CosineFeatures(nn.Module):
    """Random features after Rahimi and Recht (2007): the cosines of one or two cells' angles.

    A number's angle is its asinh at a random frequency, so that any unit will do. A word or a gap
    has a random angle of its own, so that no vocabulary is needed.
    """

    columns: Tensor
    rates: Tensor
    phases: Tensor

    def __init__(self, names: Sequence[str], seed: int, width: int, scaled: bool) -> None:
        """With `scaled`, its numbers come as spreads from their columns' centres."""
        super().__init__()
        self.scaled = scaled
        frequencies = _SCALED_FREQUENCIES if scaled else _LOG_FREQUENCIES
        self.count = max(width, 2 * len(names))
        self.width = self.count + len(names)
        terms = np.arange(2 * self.count)  # only half of the features use their second
        chance = uniform(id_draws(seed, map(str, terms)), "column")
        columns = np.where(terms < self.count, terms % len(names), chance * len(names)).astype(int)
        draws = id_draws(seed, (f"{names[column]}:{n}" for n, column in enumerate(columns)))

        def between(low: float, high: float, purpose: str) -> np.ndarray:
            return low + (high - low) * uniform(draws, purpose)

        sign = np.sign(between(-1, 1, "sign"))
        cycle = between(0, 1, "cycle")
        periods = np.exp(between(*_LOG_PERIODS, "period"))
        periods = np.where(cycle < 0.1, 7, np.where(cycle < 0.25, YEAR, periods.round()))
        turns = [  # for a unit of each part of a cell; rounded, so that all processors agree
            sign * (np.exp(between(*frequencies, "number")) / math.tau).round(3),
            sign / periods,
            *(between(0, MODULUS, part) // 1 / MODULUS for part in ("high", "low", "word")),
        ]
        rates = np.stack(turns, 1) * (terms < 1.5 * self.count)[:, None]
        phases = between(0, 1, "phase")[: self.count]
        self.register_buffer("columns", torch.from_numpy(columns))
        self.register_buffer("rates", torch.from_numpy(rates[..., None]).float())
        self.register_buffer("phases", torch.from_numpy(phases[:, None]).float())

    def forward(self, cells: Tensor) -> Tensor:
        numbers, days, codes, words = taken_apart(cells.T)  # whole rows are quicker to select
        numbers = numbers.clamp(-_FARTHEST, _FARTHEST) if self.scaled else numbers.asinh()
        high = (codes / CODE_DIGIT).floor()
        parts = torch.stack([numbers, days, high, codes - CODE_DIGIT * high, words], 1)
        turns = (parts.index_select(0, self.columns) * self.rates).sum(1)
        angles = (turns - turns.floor()).unflatten(0, (2, self.count)).sum(0) + self.phases
        cosines = (angles * math.tau).cos() * (_LENGTH * math.sqrt(2 / self.count))
        return torch.cat([cosines.T, numbers.T * (1 if self.scaled else _NUMBER_SCALE)], 1)
