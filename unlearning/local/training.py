"""A client's local training loop."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from unlearning.devices import precision
from unlearning.local.augmentation import new_augmentation
from unlearning.local.site import Site
from unlearning.models.optimisers import Choice, new_optimiser
from unlearning.tensors import Reply, Tensors, counted, seeded

Loss = Callable[[Tensor], Tensor]  # of the rows at these positions


def variables_from(tensors: Tensors) -> Tensors:
    return {name: tensor.detach().clone().requires_grad_() for name, tensor in tensors.items()}


@contextmanager
def training(site: Site) -> Iterator[None]:
    """Switch on dropout and augmentation. The caller has keyed the random streams.

    Each training gets an augmentation of its own, so that none can carry state to the next.
    """
    site.augmentation = new_augmentation(site.recipe)
    try:
        with site.form.network.mode(training=bool(site.recipe.dropout)):
            yield
    finally:
        site.augmentation = None


def fit(
    site: Site,
    stream: str,
    rows: int,
    loss: Loss,
    variables: Tensors,
    choice: Choice,
    *,
    max_steps: int | None = None,
) -> float:
    """Take the recipe's local epochs over `rows` rows, and return the mean loss.

    All randomness is keyed by the seed, `stream`, the round and the client.
    """
    recipe = site.recipe
    # Even batches: a last one of a single row would be noisy, and breaks batch normalisation.
    pieces = math.ceil(rows / recipe.batch_size)
    losses = []
    stream = f"{stream}/{site.variant}" if site.variant else stream
    with seeded(recipe.seed, stream, site.round, site.client), training(site):
        epochs = [torch.randperm(rows).tensor_split(pieces) for _ in range(recipe.local_epochs)]
        steps = pieces * recipe.local_epochs
        optimiser = new_optimiser(list(variables.values()), choice, recipe, site.round, steps)
        for batch in [batch for epoch in epochs for batch in epoch][:max_steps]:
            with precision(site.device, recipe.precision):
                value = loss(batch)
            optimiser(value)
            losses.append(value.detach().float())
    return float(torch.stack(losses).mean())


def loss_report(site: Site, loss: float, rows: int) -> Reply:
    """The mean loss, unless it would speak of too few samples."""
    return {"loss": counted({"mean": torch.tensor(loss)}, rows)} if rows >= site.min_count else {}
