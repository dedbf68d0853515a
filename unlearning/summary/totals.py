"""The integer totals from which a summary is rounded. They add and subtract exactly.

A position is a whole number of `STEP`. It is split into two digits, so that the total of its square
fits into 64 bits. A numeric label counts as one more column.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unlearning.data.tables.cells import CODED, WORD_CODES
from unlearning.settings import Recipe
from unlearning.summary.rounded import positions_of

TOTALS = "totals"  # the name of their tensor, and of a group that has only that
STEP = 2.0**-24
DIGIT = 2**16
HALF_MANTISSA = 2**12
BUCKETS = 32  # that the words are counted in, by their codes
CODE_BITS = 20
REACH = 32  # of the positions that are told apart in `ranges`
ROWS_AT_ONCE = 8192  # whose sums of two digits' products are exact in double precision
Integers = NDArray[np.int64]


class Totals(NamedTuple):
    """A *channel* is a class or, for a numeric label, a digit of its position."""

    counts: Integers  # by column: the numbers with the dates; the dates; the zeros and ones
    moments: Integers  # by column: the positions; then high², high times low, and low²
    ranges: Integers  # by column and whole position
    words: Integers  # by column and bucket: the cells; then those with each bit of the code
    channels: Integers
    with_numbers: Integers  # by column, of 1 and the two digits, times each channel
    with_words: Integers  # by column and bucket, times each channel
    binades: Integers  # by a numeric label's exponent: `moments` of its mantissa

    @classmethod
    def within(cls, flat: Tensor, recipe: Recipe) -> Self:
        """Views of the one tensor that travels."""
        shapes = _shapes(recipe)
        pieces = flat.split([math.prod(shape) for shape in shapes])
        return cls(*(one.numpy().reshape(s) for one, s in zip(pieces, shapes, strict=True)))


def _shapes(recipe: Recipe) -> list[tuple[int, ...]]:
    regresses = recipe.task == "regress"
    columns = len(recipe.summarised_features) + regresses
    channels = 2 if regresses else len(recipe.class_names)
    return [
        (columns, 3),
        (columns, 4),
        (columns, 2 * REACH),
        (columns, BUCKETS, 1 + CODE_BITS),
        (channels,),
        (columns, 3, channels),
        (columns, BUCKETS, channels),
        (256 * regresses, 4),
    ]


def empty_totals(recipe: Recipe) -> Tensor:
    return torch.zeros(sum(map(math.prod, _shapes(recipe))), dtype=torch.int64)


def with_classes(flat: Tensor, earlier: Sequence[str], recipe: Recipe) -> Tensor:
    """Totals that were taken for another list of classes."""
    old = Totals.within(flat, recipe.model_copy(update={"class_names": tuple(earlier)}))
    new = Totals.within(rearranged := empty_totals(recipe), recipe)
    kept = [name for name in earlier if name in recipe.class_names]
    was, now = ([names.index(name) for name in kept] for names in (earlier, recipe.class_names))
    for field, source, target in zip(Totals._fields, old, new, strict=True):
        if field in ("channels", "with_numbers", "with_words"):
            target[..., now] = source[..., was]
        else:
            target[:] = source
    return rearranged


def totals_of(inputs: Tensor | None, truth: Tensor, recipe: Recipe) -> Tensor:
    """Of up to `ROWS_AT_ONCE` rows. Their inputs are read only if they are a table's cells."""
    flat = empty_totals(recipe)
    totals = Totals.within(flat, recipe)
    truth = truth.cpu()
    has_cells = inputs is not None and recipe.summarised_features
    cells = inputs.cpu() if inputs is not None and has_cells else torch.zeros(len(truth), 0)
    if recipe.task == "regress":
        cells = torch.cat([cells, truth], 1)
        _add_binades(totals.binades, truth[:, 0].numpy())
    steps = (positions_of(cells) / STEP).round().long().numpy()
    high, low = np.divmod(steps, DIGIT)
    if recipe.task == "regress":
        channels = np.stack([high[:, -1], low[:, -1]], 1)
    elif recipe.task == "multilabel":
        channels = truth.long().numpy()
    else:
        channels = truth.numpy()[:, None] == np.arange(len(recipe.class_names))
    values = cells.numpy()
    is_number = values < CODED
    kinds = is_number, values <= -CODED, (values == 0) | (values == 1)
    totals.counts[:] = np.stack([kind.sum(0) for kind in kinds], 1)
    products = steps, high * high, high * low, low * low
    totals.moments[:] = np.stack([one.sum(0) for one in products], 1)
    totals.channels[:] = channels.sum(0)
    wide = channels.astype(np.float64)
    totals.with_numbers[:] = np.stack([one.T @ wide for one in (is_number, high, low)], 1)
    whole = np.clip(steps >> round(-math.log2(STEP)), -REACH, REACH - 1) + REACH
    for column, has_number in enumerate(is_number.T):
        totals.ranges[column] = np.bincount(whole[has_number, column], minlength=2 * REACH)
        if not has_number.all():
            _add_words(totals, column, values[~has_number, column], wide[~has_number])
    return flat


def _add_words(
    totals: Totals, column: int, cells: NDArray[np.float32], channels: NDArray[np.float64]
) -> None:
    codes = ((cells / np.float32(CODED) - 1) * WORD_CODES).astype(np.int64)
    distinct, counts = np.unique(codes, return_counts=True)
    bits = (2 * distinct[:, None] + 1) >> np.arange(1 + CODE_BITS) & 1
    np.add.at(totals.words[column], distinct % BUCKETS, bits * counts[:, None])
    totals.with_words[column] = (np.arange(BUCKETS)[:, None] == codes % BUCKETS) @ channels


def _add_binades(binades: Integers, labels: NDArray[np.float32]) -> None:
    """Its scale is not known yet, so each power of two has totals of its own."""
    fractions, exponents = np.frexp(labels)
    mantissas = (fractions * HALF_MANTISSA**2).astype(np.int64)
    high, low = np.divmod(mantissas, HALF_MANTISSA)
    moments = np.stack([mantissas, high * high, high * low, low * low], 1)
    np.add.at(binades, np.clip(exponents + 127, 0, 255), moments)
