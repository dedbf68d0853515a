"""The optimisers. Each round starts a new one, so no client carries state between rounds."""

from collections.abc import Iterable

import torch
from torch import Tensor


def sgd(variables: Iterable[Tensor], lr: float) -> torch.optim.Optimizer:
    return torch.optim.SGD(list(variables), lr, momentum=0.9, foreach=True)


def adam(variables: Iterable[Tensor], lr: float, decay: float = 0.0) -> torch.optim.Optimizer:
    return torch.optim.AdamW(list(variables), lr, weight_decay=decay, fused=True)
