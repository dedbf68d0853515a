"""Random changes to a batch of training inputs."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from unlearning import factories
from unlearning.errors import InputError
from unlearning.settings import Recipe

Augmentation = Callable[[Tensor], Tensor]
_SHIFTED_SHARE = 8  # an eighth of the side: 4 pixels of 32, as is usual for CIFAR
_ADVICE = "Let it return a function that takes one row's tensor and returns another."


def new_augmentation(recipe: Recipe) -> Augmentation | None:
    if not factories.is_factory(recipe.augment):
        return flip_crop if recipe.augment == "flip-crop" else None
    change = factories.call(recipe.augment, image_size=recipe.image_size)
    return functools.partial(_row_by_row, recipe.augment, change)


def flip_crop(images: Tensor) -> Tensor:
    """Mirror half of the images, and shift each. The border's pixels fill the gap."""
    count, channels, height, width = images.shape

    def shifted(side: int) -> Tensor:
        most = max(1, side // _SHIFTED_SHARE)
        return (torch.arange(side) + torch.randint(-most, most + 1, (count, 1))).clamp(0, side - 1)

    rows = shifted(height)
    columns = shifted(width)
    columns = torch.where(torch.rand(count, 1) < 0.5, columns.flip(1), columns)
    places = (rows[:, :, None] * width + columns[:, None]).view(count, 1, -1).to(images.device)
    return images.flatten(2).gather(2, places.expand(-1, channels, -1)).view(images.shape)


def _row_by_row(name: str, change: Any, inputs: Tensor) -> Tensor:
    """On a whole batch, torchvision's transforms would change every row in the same way."""
    with factories.blaming(name, _ADVICE):
        changed = torch.stack([torch.as_tensor(change(row)) for row in inputs.cpu()])
    if changed.is_floating_point() != inputs.is_floating_point():
        raise InputError(
            f"{name} turns {inputs.dtype} into {changed.dtype}, and predictions would not get that "
            "scaling. Leave out ToTensor, ToDtype and Normalize: the model scales its own inputs."
        )
    return changed.to(inputs.device, inputs.dtype)
