"""The sums from which the server solves a linear classifier on a network's features."""

from collections.abc import Callable

import torch
from torch import Tensor

from unlearning import ridge
from unlearning.local.site import Examples
from unlearning.models.network import Network
from unlearning.tensors import Tensors, counted


def empty_head_sums(network: Network) -> Tensors:
    """For the features that the network's head reads."""
    classes, width = network.weights[f"{network.head}.weight"].flatten(1).shape
    return ridge.empty_sums(width + 1, classes, torch.float32)


def base_features(network: Network, cut: str | None, inputs: Tensor) -> Tensor:
    """What the base gives its head, which no client's data has shaped."""
    return ridge.with_constant(network.run_with_features({}, inputs, cut)[1])


def feature_sums(
    examples: Examples, features: Callable[[Tensor], Tensor], empty: Tensors
) -> Tensors:
    with torch.no_grad():
        chunks = ((features(inputs), labels) for inputs, labels in examples.chunks())
        return counted(ridge.sums_of(chunks, empty), len(examples))
