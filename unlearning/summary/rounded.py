"""The summary that a model is published with.

It is so coarse that one row seldom changes it, after Ginart et al. (arXiv 1907.05012). When a row
does, the model is made again under the new one. So it depends on the retained rows alone.
"""

import hashlib
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor

from unlearning.data.tables.cells import CODED, DAY_CODES, DAY_OF_2000, WORD_CODES
from unlearning.protocol.declarations import Strict
from unlearning.settings import Recipe
from unlearning.tensors import Tensors, digest

SUMMARY = "summary"
DECADE = 3652.5  # days, which count as 1 in a date's position
LOWEST_RANK = 3
_GRID = 1024  # of a scaled value, so that no processor's last bit shows in it
_FARTHEST = 64  # spreads


class Column(Strict):
    """Its numbers are described by their *positions*: a number's asinh, or a date's decade."""

    centre: float = 0
    spread: float = 0  # 0 unless its numbers vary
    numbers: bool = False
    dates: bool = False
    binary: bool = False  # whether all its numbers are 0 or 1
    low: int = 0  # all but a few positions lie between these two
    high: int = 0
    variety: int = 0  # the number of bits in the count of its words. A gap is the word 0.
    words: tuple[int, ...] = ()  # the codes of the common ones
    closed: bool = False  # whether it has all but a few of its words there
    rank: int = 0  # 0 for the columns that say most about the label


class Summary(Strict):
    columns: tuple[Column, ...] = ()
    centre: float = 0  # of a numeric label
    spread: float = 1
    weights: tuple[tuple[str, int], ...] = ()  # of the classes that weigh more than 1

    @classmethod
    def stated_by(cls, recipe: Recipe) -> Self | None:
        """`label-range` stands in where nothing may be taken from the rows."""
        if recipe.summarised or not recipe.label_range:
            return None
        low, high = recipe.label_bounds
        return cls(centre=(low + high) / 2, spread=(high - low) / 4)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    def scaled(self, positions: Tensor) -> Tensor:
        """By row and column: how many spreads each lies from its column's centre."""
        centres, factors = (
            torch.tensor(one, dtype=torch.float64, device=positions.device)
            for one in zip(
                *((c.centre, _GRID / c.spread if c.spread else 0) for c in self.columns),
                strict=True,
            )
        )
        steps = ((positions - centres) * factors).round().float()
        return (steps / _GRID).clamp(-_FARTHEST, _FARTHEST)

    def with_scaled_numbers(self, cells: Tensor) -> Tensor:
        """Words, gaps and dates stay as they are."""
        return self.scaled(positions_of(cells)).where(cells.abs() < CODED, cells)


def summary_in(document: Mapping[str, Any]) -> Summary | None:
    """Of a stored model's notes, or an export's description."""
    return Summary.model_validate(document[SUMMARY]) if SUMMARY in document else None


def model_digest(published: Tensors, base: str, summary: Summary | None) -> str:
    return digest(published, base + (summary.digest if summary else ""))


def positions_of(cells: Tensor) -> Tensor:
    """In double precision, and 0 for a word or a gap. ONNX has no such asinh."""
    cells = cells.double()
    numbers = cells.where(cells.abs() < CODED, torch.zeros_like(cells))
    asinh = numbers.sign() * (numbers.abs() + (numbers * numbers + 1).sqrt()).log()
    days = cells * (-DAY_CODES / CODED) - DAY_CODES - DAY_OF_2000
    return (days / DECADE).where(cells <= -CODED, asinh)


def cell_at(column: Column, position: Tensor) -> Tensor:
    """The reverse of `positions_of`."""
    if not column.dates:
        return position.sinh().float()
    return (-CODED * (1 + (position * DECADE + DAY_OF_2000).round() / DAY_CODES)).float()


def word_cell(code: int) -> float:
    return CODED * (1 + code / WORD_CODES)
