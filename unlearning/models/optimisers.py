"""The optimisers. Each round starts a new one, so no client carries state between rounds.

The built-in ones call PyTorch's functional forms: its optimiser classes import the compiler, which
costs every client process seconds.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw as adamw_step
from torch.optim.sgd import sgd as sgd_step

from unlearning import factories
from unlearning.errors import InputError
from unlearning.protocol.documents import Json
from unlearning.settings import Recipe

Optimiser = Callable[[Tensor], None]  # takes one step down a loss
_MOMENTUM = 0.9
_SGD: Json = {"momentum": _MOMENTUM, "dampening": 0.0, "nesterov": False, "maximize": False}
_ADAMW: Json = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}
_USUAL_DECAY = {"sgd": 0.0, "adamw": 0.01}  # PyTorch's


class Choice(NamedTuple):
    """A method's own optimiser, which holds unless the recipe names another."""

    name: str
    lr: float
    decay: float | None = 0.0

    def under(self, recipe: Recipe) -> "Choice":
        chosen = self
        if recipe.optimizer != "auto":
            chosen = Choice(recipe.optimizer, self.lr, _USUAL_DECAY.get(recipe.optimizer))
        return chosen if recipe.weight_decay is None else chosen._replace(decay=recipe.weight_decay)


def new_optimiser(
    weights: list[Tensor], choice: Choice, recipe: Recipe, round_number: int, steps: int
) -> Optimiser:
    """For a round of `steps` steps. The schedule spans the recipe's rounds, and then restarts."""
    choice = choice.under(recipe)
    total = steps * recipe.rounds
    done = steps * ((round_number - 1) % recipe.rounds)
    shares = (step / total for step in itertools.count(done))
    cosine = (choice.lr * (1 + math.cos(math.pi * share)) / 2 for share in shares)
    rates = cosine if recipe.schedule == "cosine" else itertools.repeat(choice.lr)
    if factories.is_factory(choice.name) or factories.is_factory(recipe.schedule):
        return _of_pytorch(weights, choice, recipe.schedule, rates, (done, steps, total))
    return {"sgd": _sgd, "adamw": _adamw}[choice.name](weights, rates, choice.decay or 0.0)


def gradients(loss: Tensor, weights: list[Tensor]) -> list[Tensor]:
    """Zero for a weight that the loss does not use; in the weights' own memory layout."""
    grads = torch.autograd.grad(loss, weights, allow_unused=True, materialize_grads=True)
    return [grad.contiguous() for grad in grads]


def _sgd(weights: list[Tensor], rates: Iterator[float], decay: float) -> Optimiser:
    momenta = [torch.zeros_like(weight) for weight in weights]

    def step(loss: Tensor) -> None:
        grads = gradients(loss, weights)
        with torch.no_grad():
            arguments = {"lr": next(rates), "weight_decay": decay, "foreach": True, **_SGD}
            sgd_step(weights, grads, list(momenta), **arguments)

    return step


def _adamw(weights: list[Tensor], rates: Iterator[float], decay: float) -> Optimiser:
    means, squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
    counts = [torch.zeros((), device=weight.device) for weight in weights]

    def step(loss: Tensor) -> None:
        grads = gradients(loss, weights)
        with torch.no_grad():
            arguments = {"lr": next(rates), "weight_decay": decay, "fused": True, **_ADAMW}
            adamw_step(weights, grads, means, squares, [], counts, **arguments)

    return step


def _of_pytorch(
    weights: list[Tensor],
    choice: Choice,
    schedule: str,
    rates: Iterator[float],
    position: tuple[int, int, int],
) -> Optimiser:
    """An instance of PyTorch's classes, since a user's code makes it or steers it."""
    optimiser = _instance(weights, choice)
    first_rates = [group["lr"] for group in optimiser.param_groups]
    advance = _scheduler(schedule, optimiser, *position) if factories.is_factory(schedule) else None

    def step(loss: Tensor) -> None:
        for weight, grad in zip(weights, gradients(loss, weights), strict=True):
            weight.grad = grad
        if schedule == "cosine":
            factor = next(rates) / choice.lr
            for group, first in zip(optimiser.param_groups, first_rates, strict=True):
                group["lr"] = first * factor
        with factories.blaming(choice.name, "Its step() is called without a closure."):
            optimiser.step()
        if advance:
            advance()

    return step


def _instance(weights: list[Tensor], choice: Choice) -> torch.optim.Optimizer:
    given: Json = {"lr": choice.lr}
    given |= {} if choice.decay is None else {"weight_decay": choice.decay}
    if choice.name == "sgd":
        return torch.optim.SGD(weights, momentum=_MOMENTUM, **given)
    if choice.name == "adamw":
        return torch.optim.AdamW(weights, **given)
    optimiser = factories.call(choice.name, weights, required=given, **given)
    if not isinstance(optimiser, torch.optim.Optimizer):
        raise InputError(
            f"{choice.name} returned {type(optimiser).__name__}. Let it return a "
            "torch.optim.Optimizer."
        )
    return optimiser


def _scheduler(
    name: str, optimiser: torch.optim.Optimizer, done: int, steps: int, total: int
) -> Callable[[], None]:
    """It is new in each round, and is taken through the steps of the earlier ones."""
    scheduler = factories.call(name, optimiser, total_steps=total, steps_per_round=steps)
    optimiser._opt_called = True  # type: ignore[attr-defined]  # or PyTorch warns of those steps

    def advance() -> None:
        with factories.blaming(name, "Let it return a scheduler whose step() takes no argument."):
            scheduler.step()

    for _ in range(done):
        advance()
    return advance
