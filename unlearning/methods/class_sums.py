"""The aggregate of kind `prototype`, which FUCRT and FUDP send."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from unlearning.tensors import Tensors


def class_sums(features: Tensor, labels: Tensor, classes: int, min_count: int) -> Tensors:
    """Each class's sum and count, or zeros: the sum of a few rows would show them."""
    members = one_hot(labels, classes)
    members = members * (members.sum(0) >= min_count)
    counts = members.sum(0)
    # By way of the means, whose rounding the stored models have.
    means = members.T.float() @ features / counts.clamp(min=1)[:, None]
    return {"sums": counts[:, None] * means, "counts": counts}


def empty_class_sums(classes: int, width: int) -> Tensors:
    return {"sums": torch.zeros(classes, width), "counts": torch.zeros(classes, dtype=torch.int64)}
