"""The difference of two ridge sums, in a size that grows with the rows between them."""

import numpy as np
import torch

from unlearning import ridge
from unlearning.summary.totals import TOTALS
from unlearning.tensors import COUNT, Tensors, summed

_MOST_RANK = 1 / 8  # of the width: beyond it, little would be saved
_EXACT = 0.01  # far enough from ½ that every processor rounds the product alike


def difference(larger: Tensors, smaller: Tensors) -> Tensors | None:
    """None unless it is the sums of a few rows. G's part is a pivoted Cholesky factor."""
    gap = summed((), {name: tensor.long() for name, tensor in larger.items()}, [smaller])
    width = len(gap["moments"])
    rows = int(gap[COUNT])
    if not 0 < rows <= max(_MOST_RANK * width, 1):
        return None
    gram = ridge.unpacked(gap).numpy()
    factor = np.zeros((width, 0))
    left = gram.diagonal().copy()
    while factor.shape[1] < rows and left.max() > _EXACT / 10:
        pivot = int(left.argmax())
        whole = np.concatenate([gram[:pivot, pivot], gram[pivot, pivot:]])
        column = (whole - factor @ factor[pivot]) / np.sqrt(left[pivot])
        factor = np.column_stack([factor, column])
        left = left - column**2
    if (ridge.packed(torch.from_numpy(factor @ factor.T)) - gap["gram"]).abs().max() > _EXACT:
        return None
    classes = gap["moments"].any(0).nonzero()[:, 0]
    moments = gap["moments"][:, classes].contiguous()
    changed = gap[TOTALS].nonzero()[:, 0] if TOTALS in gap else None
    return ({} if changed is None else {"changed": changed, TOTALS: gap[TOTALS][changed]}) | {
        "factor": torch.from_numpy(factor),
        "classes": classes,
        "moments": moments,
        COUNT: gap[COUNT],
    }


def restored(smaller: Tensors, gap: Tensors) -> Tensors:
    """The larger sums, in 64 bits."""
    sums = {name: tensor.to(torch.int64, copy=True) for name, tensor in smaller.items()}
    sums["gram"] += ridge.packed(gap["factor"] @ gap["factor"].T).round().long()
    sums["moments"][:, gap["classes"]] += gap["moments"]
    sums[COUNT] += gap[COUNT]
    if TOTALS in gap:
        sums[TOTALS][gap["changed"]] += gap[TOTALS]
    return sums
