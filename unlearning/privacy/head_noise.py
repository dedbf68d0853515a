"""The noise on a published ridge head, which hides what one row's leaving changes.

A head is uncertain anyway, so a draw from around the solution is published in its place, as in
posterior sampling (Wang, Fienberg and Smola, 2015). It is no formal guarantee.

The draw is W + √(κ h e) L⁻ᵀ Z. Here L Lᵀ = G + λI, h is the mean leverage of a row, e is the cross-
validated squared error, κ is `strength`, and Z is standard normal.
"""

import hashlib
import hmac
import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from unlearning.ridge import Solution
from unlearning.tensors import COUNT, Tensors, digest

_LEAST_ERROR = 0.01  # the estimate fails where a few rows are fitted perfectly


def simulated_secret(seed: int) -> bytes:
    """A simulation hides nothing from its user, and two runs of it must agree."""
    return hashlib.sha256(f"head noise:{seed}".encode()).digest()


def strength(rows: int) -> float:
    """The noise's variance in each direction, over the mean square of what a row moves the head by.

    A row hides more easily among many. The constants here were chosen on validation rows.
    """
    return min(max(11 / math.cbrt(rows), 0.3), 2)


def least_penalty(sums: Tensors) -> float:
    """Relative to a row's squared length. With it, a head with few rows for its weights needs less
    noise, which gains more accuracy than the penalty costs."""
    weights = len(sums["moments"]) * int(sums["moments"].any(0).sum())
    return min((weights / max(int(sums[COUNT]), 1) / 60) ** 2, 0.3)


def noised_head(solution: Solution, secret: bytes) -> Tensor:
    noise = HeadNoise(solution.sums, secret)
    draw = noise.on_head(solution.factor, len(solution.present), solution.leverage, solution.error)
    return solution.head + draw * solution.present


class HeadNoise:
    """It depends on the secret and the sums alone, so it is as exact as the solution."""

    def __init__(self, sums: Mapping[str, Tensor], secret: bytes) -> None:
        self._key = hmac.digest(secret, digest(sums).encode(), "sha256")
        self._rows = max(int(sums[COUNT]), 1)

    def on_head(self, factor: Tensor, outputs: int, leverage: float, error: float) -> Tensor:
        draws = _normal(self._key, len(factor) * outputs).view(-1, outputs)
        scale = math.sqrt(strength(self._rows) * leverage * max(error, _LEAST_ERROR))
        noise: Tensor = torch.linalg.solve_triangular(factor.T, draws, upper=True)
        return scale * noise

    def on_estimates(self, purpose: str, values: Tensor, rows: Tensor) -> Tensor:
        """For positive values that are published beside the head, each from so many rows."""
        draws = _normal(self._key + purpose.encode(), len(values))
        return values * (draws / 2 / rows.clamp(min=1).sqrt()).exp()


def _normal(key: bytes, count: int) -> Tensor:
    """From an extendable hash, so that no value tells anything of another."""
    words = np.frombuffer(hashlib.shake_256(key).digest(4 * count), "<u4")
    values: Tensor = torch.special.ndtri(torch.from_numpy((words + 0.5) / 2**32))
    return values
