"""The optimisers. Each round starts a new one, so no client carries state between rounds.

They call PyTorch's functional forms: its optimiser classes import the compiler, which costs every
client process seconds.
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.optim.adamw import adamw as adamw_step
from torch.optim.sgd import sgd as sgd_step

from unlearning.documents import Json

Optimiser = Callable[[Tensor], None]  # takes one step down a loss
_SGD: Json = {"momentum": 0.9, "weight_decay": 0.0, "dampening": 0.0, "nesterov": False}
_ADAMW: Json = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


def sgd(variables: Iterable[Tensor], lr: float) -> Optimiser:
    weights = list(variables)
    momenta = [torch.zeros_like(weight) for weight in weights]

    def step(loss: Tensor) -> None:
        grads = gradients(loss, weights)
        with torch.no_grad():
            sgd_step(weights, grads, list(momenta), lr=lr, foreach=True, maximize=False, **_SGD)

    return step


def adam(variables: Iterable[Tensor], lr: float, decay: float = 0.0) -> Optimiser:
    weights = list(variables)
    means, squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
    counts = [torch.zeros((), device=weight.device) for weight in weights]

    def step(loss: Tensor) -> None:
        grads = gradients(loss, weights)
        with torch.no_grad():
            own = {"lr": lr, "weight_decay": decay, "fused": True, **_ADAMW}
            adamw_step(weights, grads, means, squares, [], counts, **own)

    return step


def gradients(loss: Tensor, weights: list[Tensor]) -> list[Tensor]:
    """Zero for a weight that the loss does not use; in the weights' own memory layout."""
    grads = torch.autograd.grad(loss, weights, allow_unused=True, materialize_grads=True)
    return [grad.contiguous() for grad in grads]
