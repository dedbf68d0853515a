"""What a model of a table makes of each column. It needs only the model and its summary.

The rows that it is tried on are made up from the summary, so nothing here outlives a person.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unlearning.data.tables.cells import CODED, GAP, WORD_CODES, date_of
from unlearning.protocol.documents import Json
from unlearning.summary.rounded import Column, Summary, cell_at, positions_of, word_cell

Predict = Callable[[Tensor], Tensor]  # from cells to effects that add up, by row and output
_POINTS = 9
_MOST_MADE_UP = 32
_MOST_TRIED = 8192  # rows, which leaves fewer made-up ones for a wide table
_ONE = 0.8814  # the position of the number 1
_FAR = 5  # spreads


def columns_of(
    predict: Predict, summary: Summary, names: Sequence[str], output: int | None
) -> list[Json]:
    """Most important first. A number's `curve` is the partial dependence of one output."""
    rows = _made_up(summary, _MOST_TRIED // (_POINTS * len(names)))
    found = []
    for place, (name, column) in enumerate(zip(names, summary.columns, strict=True)):
        cells = _cells(column, (torch.arange(_POINTS) + 0.5) / _POINTS)
        tried = rows.repeat(_POINTS, 1)
        tried[:, place] = cells.repeat_interleave(len(rows))
        effects = predict(tried).unflatten(0, (_POINTS, -1)).mean(1)
        effects = effects - effects.mean(0)
        importance = (effects if output is None else effects[:, output]).square().mean().sqrt()
        points = zip(cells.tolist(), effects[:, output or 0].tolist(), strict=True)
        curve = {_shown(cell): _short(effect) for cell, effect in points if cell < CODED}
        shown = [[*point] for point in curve.items()] if output is not None else []
        found.append({"name": name, "importance": _short(float(importance)), "curve": shown})
    return sorted(found, key=lambda one: -one["importance"])


def contributions(predict: Predict, summary: Summary, cells: Tensor) -> tuple[Tensor, Tensor]:
    """Of one row, by column and output; and the baseline that they add to.

    They are Shapley values, from a random order of the columns for each made-up row.
    """
    rows = _made_up(summary, 4 * _MOST_TRIED // len(cells))
    orders = torch.from_numpy(np.random.default_rng(1).random(rows.shape).argsort(1))
    is_own = orders[:, None] < torch.arange(len(cells) + 1)[:, None]
    effects = predict(cells.where(is_own, rows[:, None]).flatten(0, 1)).unflatten(
        0, (len(rows), -1)
    )
    steps = effects.diff(dim=1).take_along_dim(orders[..., None], 1)
    return steps.mean(0), effects[:, 0].mean(0)


def flags(
    summary: Summary, names: Sequence[str], values: NDArray[np.float32]
) -> list[dict[str, str]]:
    """For each row, by column: how its cell is unlike those of training."""
    positions = positions_of(torch.from_numpy(values)).numpy()
    found: list[dict[str, str]] = [{} for _ in values]
    for name, column, cells, at in zip(names, summary.columns, values.T, positions.T, strict=True):
        is_word, is_date, is_number = cells > GAP, cells <= -CODED, abs(cells) < CODED
        known = np.isin(cells, [word_cell(code) for code in column.words])
        has_words = any(column.words) or (
            not column.closed and (column.variety > 1 or not column.numbers)
        )
        is_far = abs(at - column.centre) > _FAR * column.spread
        is_far &= (at < column.low - 0.5) | (at > column.high + 0.5)
        kinds = {
            "far outside the range of training": (is_number | is_date) & is_far,
            "neither 0 nor 1, as it was in training": is_number
            & column.binary
            & ~np.isin(cells, (0, 1)),
            "a word that training seldom or never had": is_word & ~known & column.closed,
            "a word, where training had none": is_word & (not has_words),
            "a number, where training had none": is_number & (not column.numbers),
            "a date, where training had none": is_date & (not column.dates),
        }
        for words, mask in kinds.items():
            for row in np.flatnonzero(mask).tolist():
                found[row][name] = words
    return found


def _made_up(summary: Summary, wanted: int) -> Tensor:
    count = min(max(wanted, 2), _MOST_MADE_UP)
    random = np.random.default_rng(0)
    quantiles = (torch.from_numpy(random.permutation(count) + 0.5) / count for _ in summary.columns)
    return torch.stack([*map(_cells, summary.columns, quantiles)], 1)


def _cells(column: Column, quantiles: Tensor) -> Tensor:
    """Typical ones. Its common words count equally, and random ones stand for the rest."""
    if column.binary:
        rarer = min((column.spread / _ONE) ** 2, 0.5)
        return (quantiles > (1 - rarer if column.centre < _ONE / 2 else rarer)).float()
    if column.numbers or column.dates:
        positions = column.centre + column.spread * torch.special.ndtri(quantiles.double())
        return cell_at(column, positions.clamp(column.low, column.high))
    codes = [
        *column.words,
        *range(1, WORD_CODES, WORD_CODES // 4 + 77)[: 3 * (not column.closed)],
    ] or [0]
    return torch.tensor([*map(word_cell, codes)])[(quantiles * len(codes)).long()]


def _shown(cell: float) -> float | str:
    return str(date_of(cell)) if cell <= -CODED else float(f"{cell:.4g}")


def _short(value: float) -> float:
    return float(f"{value:.3g}")
