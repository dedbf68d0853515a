"""`model=random-features`: a wide feature map that is fitted on no one's rows, and a head."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, normalize, pad

from unlearning.models.features.cells import CosineFeatures
from unlearning.models.stages import FixedStage
from unlearning.settings import Recipe

_GRID = 4  # the side of the cells that a filter's responses are averaged in
_LENGTH = 6.0  # of a row's features, which suits a head that is trained by gradients
_STEP = 2.0**-12  # random weights are multiples of it, so that all processors agree on them


def width_for(recipe: Recipe) -> int:
    """Beyond these, accuracy on validation rows grew little."""
    return 3072 if recipe.takes_text else 1024 if recipe.features else 1536


def random_feature_network(recipe: Recipe, classes: int) -> nn.Module:
    if not (width := recipe.feature_width):  # the method makes a table's features by itself
        return nn.Sequential(OrderedDict(head=nn.Linear(len(recipe.features), classes)))
    if recipe.takes_text:
        features: nn.Module = _Projection(recipe.text_width, width)
    elif recipe.features:
        features = CosineFeatures(recipe.features, recipe.seed, width, recipe.summarised)
        width = features.count
    else:
        features = _Filters(recipe.channels, recipe.image_size, width)
    head = nn.Linear(width, classes)
    return nn.Sequential(OrderedDict(features=_FeatureMap(features, width), head=head))


class _FeatureMap(FixedStage):
    def __init__(self, features: nn.Module, width: int) -> None:
        super().__init__()
        self.map = features
        self.width = width

    def forward(self, inputs: Tensor) -> Tensor:
        return normalize(self.map(inputs)[:, : self.width]) * _LENGTH


class _Filters(nn.Module):
    """One layer of convolutions, after Coates, Lee and Ng (2011), but with random filters."""

    filters: Tensor

    def __init__(self, channels: int, side: int, width: int) -> None:
        super().__init__()
        size = 3 if side < 16 else 5
        count = -(-width // _GRID**2)
        filters = torch.empty(count, channels * size**2, dtype=torch.float64).normal_()
        filters = normalize(filters - filters.mean(1, keepdim=True))
        self.register_buffer("filters", _rounded(filters).view(count, channels, size, size))
        self.margin = 1 if size == 3 else 0  # a tiny image has no pixel to spare
        responses = side + 2 * self.margin - size + 1
        self.stride = responses // _GRID
        self.cell = responses - (_GRID - 1) * self.stride

    def forward(self, images: Tensor) -> Tensor:
        images = pad(images, [self.margin] * 4, mode="replicate") if self.margin else images
        responses = conv2d(images, self.filters).relu_()
        return avg_pool2d(responses, self.cell, self.stride).sqrt().flatten(1)


class _Projection(nn.Module):
    """The expansion of a pretrained encoder's features in RanPAC (arXiv 2307.02251)."""

    directions: Tensor

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        directions = torch.empty(inputs, width, dtype=torch.float64).normal_()
        self.register_buffer("directions", _rounded(directions))

    def forward(self, vectors: Tensor) -> Tensor:
        return (vectors @ self.directions).relu()


def _rounded(weights: Tensor) -> Tensor:
    return ((weights / _STEP).round() * _STEP).float()
