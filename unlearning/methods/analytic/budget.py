"""What a person's rows weigh in the sums, and what each change of them costs.

A cost is a squared sensitivity, in which one row of full weight counts 1. A row without a subject
has that weight. It enters the sums once and leaves them once, which makes the budget 2.

A subject's rows share half that weight. Any of them may be erased alone, which raises the weights
of the others, and the lower weight leaves room for erasures in any order and number.

A site charges each subject for each change by a bound that depends only on numbers of rows, and
keeps in reserve the cost of the dearest way to erase the rest.
"""

import functools

import numpy as np
from numpy.typing import NDArray

BUDGET = 2
FULL_WEIGHT = 2**14
MOST_ROWS = 500  # of one subject; with many more, erasing them bit by bit would exceed the budget
# Two rows' terms (φφᵀ, Lφyᵀ) have the cosine (c² + c) / 2 or c² / 2, where c is that of their φ.
_LEAST_COSINE = -1 / 8

Counts = NDArray[np.int64]
Costs = NDArray[np.float64]


def weight_of_each(rows: Counts) -> Counts:
    """For subjects with so many rows."""
    return FULL_WEIGHT // 2 // np.maximum(rows, 1)


def cost(before: Counts, kept: Counts, after: Counts) -> Costs:
    """Of one release, for subjects who have so many rows before it, in both, and after it."""
    old, new = (weight_of_each(rows) / FULL_WEIGHT for rows in (before, after))
    added = (after - kept) * new + kept * np.maximum(new - old, 0)
    taken = (before - kept) * old + kept * np.maximum(old - new, 0)
    return np.asarray(added**2 + taken**2 - 2 * _LEAST_COSINE * added * taken)


def can_afford(spent: Costs, before: Counts, kept: Counts, after: Counts) -> NDArray[np.bool_]:
    """Whether a release leaves enough for whatever erasures may follow it."""
    reserve = _reserves()[np.minimum(after, MOST_ROWS)]
    return (after <= MOST_ROWS) & (spent + cost(before, kept, after) + reserve <= BUDGET)


@functools.cache
def _reserves() -> Costs:
    """By a subject's number of rows: the cost of the dearest way to erase them all."""
    reserves = np.zeros(MOST_ROWS + 1)
    for rows in range(1, MOST_ROWS + 1):
        left = np.arange(rows)
        reserves[rows] = (cost(np.full(rows, rows), left, left) + reserves[:rows]).max()
    return reserves
