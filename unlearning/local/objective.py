"""The loss that the recipe asks for."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from unlearning import factories
from unlearning.errors import InputError
from unlearning.local.site import Examples, Site
from unlearning.tensors import seeded

Criterion = Callable[[Tensor, Tensor], Tensor]  # of a batch's outputs and truth


def criterion(site: Site, examples: Examples) -> Criterion:
    """Make the federation's loss function, with its `loss` and `class-weights`.

    Args:
        site: The client.
        examples: All that one training passes over. Balanced class weights come from them alone.

    Returns:
        A function of `form.scores` and `examples.truth`. Make a new one for each training.
    """
    recipe = site.recipe
    weights = _class_weights(site, examples)
    if recipe.loss == "auto":
        weighted = functools.partial(cross_entropy, weight=weights.get("weight"))
        return weighted if weights else site.form.task.loss
    with seeded(recipe.seed, "loss"):
        classes = max(len(recipe.class_names), 1)
        users_loss = factories.call(recipe.loss, required=weights, num_classes=classes, **weights)
    if isinstance(users_loss, nn.Module):
        if any(parameter.requires_grad for parameter in users_loss.parameters()):
            raise InputError(
                f"{recipe.loss} has parameters, which would not be trained. Move them to the model."
            )
        users_loss.to(site.device)

    def loss(outputs: Tensor, truth: Tensor) -> Tensor:
        with factories.blaming(recipe.loss, "Let it return a function of outputs and truth."):
            value = users_loss(site.form.task.in_units(outputs), truth)
        if not (isinstance(value, Tensor) and value.numel() == 1):
            raise InputError(f"The loss of {recipe.loss} is no single number. Take its mean.")
        return value.squeeze()

    return loss


def _class_weights(site: Site, examples: Examples) -> dict[str, Tensor]:
    """As a keyword of PyTorch's losses."""
    recipe = site.recipe
    if recipe.class_weights == "none":
        return {}
    if recipe.class_weights != "balanced":
        return {"weight": torch.tensor(recipe.stated_class_weights(), device=site.device)}
    counts = examples.labels.cpu().bincount(minlength=len(recipe.class_names))
    weights = len(examples) / (counts.count_nonzero() * counts.clamp(min=1))
    return {"weight": weights.to(site.device)}
