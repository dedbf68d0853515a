"""Ridge regression from sums that clients can add up: G = Σ φφᵀ and B = Σ φyᵀ."""

import functools
import math
from collections.abc import Iterable, Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import one_hot, pad

from unlearning.errors import WorkError
from unlearning.keyed import scrambled
from unlearning.tensors import COUNT, Tensors

_WHOLE_NUMBERS = 2**24  # float32 holds all of them up to here
SUMMED_TOGETHER = 8192  # rows
_PROBES = 32
NAMES = ("gram", "moments")
SHARPNESS = 10.0  # turns ridge outputs, which are near 0 or 1, into logits


class Unsolvable(WorkError):
    pass


@functools.lru_cache(maxsize=4)
def _upper(width: int) -> Tensor:
    """G is symmetric, so only these positions of it travel."""
    pairs = torch.triu_indices(width, width)
    return pairs[0] * width + pairs[1]


def empty_sums(width: int, classes: int, dtype: torch.dtype) -> Tensors:
    return {
        "gram": torch.zeros(width * (width + 1) // 2, dtype=dtype),
        "moments": torch.zeros(width, classes, dtype=dtype),
    }


def sums_of(chunks: Iterable[tuple[Tensor, Tensor]], empty: Tensors) -> Tensors:
    """The sums over chunks of features with their labels or targets, in the type of `empty`.

    For int8 features, in chunks of up to 100,000 rows, they are exact, so no order matters.
    """
    sums = {name: empty[name].clone() for name in NAMES}
    classes = sums["moments"].shape[1]
    for features, labels in chunks:
        if features.is_floating_point():
            wide = features.cpu().float()
            gram = packed(wide.T @ wide)
        else:
            wide = features.float()
            gram = _exact_gram(wide.numpy()) if wide.is_cpu else _exact_gram_on_device(wide)
        sums["gram"] += gram.to(sums["gram"].dtype)
        if labels.dim() == 1:
            members = one_hot(labels.to(wide.device), classes).float()
            moments = (members.T @ wide).cpu()  # Bᵀ is far quicker than B
        else:
            moments = labels.cpu().double().T @ wide.cpu().double()
        sums["moments"] += moments.T.to(sums["moments"].dtype)
    return sums


def packed(gram: Tensor) -> Tensor:
    return gram.take(_upper(len(gram)))


def unpacked(sums: Mapping[str, Tensor]) -> Tensor:
    """G's upper triangle, with zeros below."""
    width = len(sums["moments"])
    gram = torch.zeros(width * width, dtype=torch.float64)
    return gram.index_copy_(0, _upper(width), sums["gram"].double()).view(width, width)


def narrowed(sums: Tensors) -> Tensors:
    """Integer sums in 32 bits, if they fit. G's largest values are on its diagonal."""
    largest = max(int(diagonal(sums).max()), int(sums["moments"].abs().max()))
    kind = torch.int32 if largest < 2**31 else torch.int64
    return sums | {name: sums[name].to(kind) for name in NAMES}


def _exact_gram(wide: NDArray[np.float32]) -> Tensor:
    """NumPy computes only half of it. No partial sum exceeds the diagonal's largest value."""
    if np.einsum("ij,ij->j", wide, wide).max() >= _WHOLE_NUMBERS:
        first, second = np.array_split(wide, 2)
        return _exact_gram(first).add_(_exact_gram(second))
    return packed(torch.from_numpy(wide.T @ wide)).long()


def _exact_gram_on_device(wide: Tensor) -> Tensor:
    """No sum over one piece is too large for float32, and even TF32 holds an int8 exactly."""
    gram = torch.zeros(wide.shape[1], wide.shape[1], dtype=torch.int64, device=wide.device)
    for piece in wide.split(_WHOLE_NUMBERS // 127**2):
        gram += (piece.T @ piece).long()
    return packed(gram.cpu())


def factorised(lower: Tensor) -> Tensor:
    """Cholesky's factor of a matrix, from its lower triangle."""
    factor: Tensor
    factor, failed = torch.linalg.cholesky_ex(lower)
    if failed:
        raise Unsolvable("The sums have no solution, so some of them are not sums over rows.")
    return factor


@functools.lru_cache(maxsize=2)
def probes(width: int, count: int) -> Tensor:
    """Fixed random signs, for estimating a trace."""
    draws = scrambled(np.arange(width * count, dtype=np.uint64), "probe") % np.uint64(2)
    return torch.from_numpy(draws.astype(np.float64) * 2 - 1).view(width, count)


class Solution:
    """W = (G + λI)⁻¹ B, with a row for each feature and a column for each class.

    What it says of new rows is estimated by generalised cross-validation. That needs only the sums,
    so it stays exact.
    """

    def __init__(self, sums: Mapping[str, Tensor], penalty: float) -> None:
        self.sums = sums
        self.penalty = penalty
        upper = unpacked(sums)
        upper.diagonal().add_(penalty)
        self.factor = factorised(upper.T)
        self.head: Tensor = torch.cholesky_solve(sums["moments"].double(), self.factor)
        self.present = sums["moments"].any(0)  # the classes that have rows

    @property
    def rows(self) -> int:
        return max(int(self.sums[COUNT]), 1)

    @functools.cached_property
    def leverage(self) -> float:
        """How far a row's own label moves its output, on average."""
        width = len(self.head)
        signs = probes(width, _PROBES)
        # Hutchinson's estimate of the trace of (G + λI)⁻¹, whose exact value would triple the time.
        solved = torch.linalg.solve_triangular(self.factor, signs, upper=False)
        trace = float(solved.square().sum()) / _PROBES
        return min(max((width - self.penalty * trace) / self.rows, 0), 0.95)

    @property
    def error(self) -> float:
        """The squared error on a new row, summed over the classes."""
        fitted = (self.head * self.sums["moments"]).sum() + self.penalty * self.head.square().sum()
        return (1 - float(fitted) / self.rows) / (1 - self.leverage) ** 2

    @property
    def calibration(self) -> float:
        """The factor by which SHARPNESS times the outputs become calibrated logits."""
        classes = int(self.present.sum())
        return sharpness_for(self.error, classes) / SHARPNESS if classes > 1 else 1.0


def solve(sums: Mapping[str, Tensor], penalty: float, calibrated: bool = False) -> Tensor:
    solution = Solution(sums, penalty)
    return (solution.head * (solution.calibration if calibrated else 1)).float().contiguous()


def sharpness_for(error: float, classes: int) -> float:
    """What makes logits of the outputs of a head with this squared error on new rows.

    The constants were fitted once, on validation rows from the training parts of eight public sets.
    """
    if classes < 2:
        return SHARPNESS
    error = min(max(error, 0.01), 1)
    # Where the features explain little, the outputs are themselves probabilities near 1/classes.
    r_squared = max(1 - error / (1 - 1 / classes), 0)
    return float(
        max((0.2 + 1.25 * math.log(classes)) / error**0.75, 1 / (1 / classes + r_squared / 9))
    )


def diagonal(sums: Mapping[str, Tensor]) -> Tensor:
    return sums["gram"][diagonal_places(len(sums["moments"]))]


def diagonal_places(width: int) -> Tensor:
    rows = torch.arange(width)
    return rows * width - rows * (rows - 1) // 2


def is_gram(sums: Mapping[str, Tensor]) -> bool:
    """Whether G could be a sum of outer products, as far as rounding lets that be told."""
    try:
        solve(sums, 1e-4 * float(diagonal(sums).double().abs().sum()) or 1.0)
    except Unsolvable:
        return False
    return True


def with_constant(features: Tensor) -> Tensor:
    """One more feature that is always 1, so that the last row of W is a bias."""
    return pad(features, (0, 1), value=1.0)


def scaled_penalty(sums: Tensors, relative: float) -> float:
    """For counted sums of features of any scale: λ, relative to their mean squared length."""
    return relative * float(diagonal(sums).sum()) / max(int(sums[COUNT]), 1) or 1.0


def solve_scaled(sums: Tensors, relative_penalty: float) -> Tensor:
    return solve(sums, scaled_penalty(sums, relative_penalty))
