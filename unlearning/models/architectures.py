"""Building the base network that the `model` setting names."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from unlearning import factories
from unlearning.errors import InputError, listing
from unlearning.models import hubs, lora
from unlearning.models.features.cells import CosineFeatures, one_number_each
from unlearning.models.features.random import random_feature_network
from unlearning.models.headed import Headed
from unlearning.models.hubs import Built
from unlearning.models.network import Network
from unlearning.models.seeding import building
from unlearning.models.text import language
from unlearning.settings import RANDOM_FEATURES, Recipe
from unlearning.tasks.base import load_task
from unlearning.tensors import Tensors, seeded, under_prefix

_COSINE_FEATURES = 512
_CONVOLUTIONAL = ("lenet", "resnet18", RANDOM_FEATURES)


@dataclass(frozen=True)
class Saved:
    """A base as a state or an export holds it, so that it can be built without a hub or a file."""

    tensors: Tensors
    mean: Sequence[float] | None  # a model of a table has neither
    spread: Sequence[float] | None
    description: dict[str, Any] | None


def build_network(recipe: Recipe, saved: Saved | None = None) -> Network:
    """Every party builds the same base from the recipe, so it never travels."""
    classes = max(len(recipe.class_names), 1)
    task = load_task(recipe)
    with building(recipe.seed, "base"):
        built = _built(recipe, classes, saved)
        for tensor in (*built.module.parameters(), *built.module.buffers()):
            tensor.data = tensor.data.clone()  # one that is mapped from a file changes with it
        if saved:
            built_in = {
                lora.unwrapped(n) if recipe.lora_rank else n: t for n, t in saved.tensors.items()
            }
            _load(built.module, under_prefix(built_in, "backbone.") if task.taps else built_in)
        mean = (saved and saved.mean) or built.mean
        spread = (saved and saved.spread) or built.spread
        missing = _load(built.module, _read(recipe.weights)) if recipe.weights and not saved else []
        # Convolutions are faster on that layout, but a user's model may `view` its tensors.
        channels_last = recipe.model.startswith("timm:") or recipe.model in _CONVOLUTIONAL
        images = recipe.image_size, mean, spread, recipe.pretrained
        features = recipe.text_width if recipe.takes_text else len(recipe.features)
        others = features, channels_last, _cell_scaling(recipe), _sample(recipe)
        network = Network(built.module, *images, *others)
        if missing := [name for name in missing if not name.startswith(f"{network.head}.")]:
            raise InputError(
                f"{recipe.weights} has no tensor of the right shape for {listing(missing, 5)}. "
                f"Save the state_dict of {recipe.model}, for the same inputs. "
                "Only the head may differ."
            )
        module = Headed(built.module, network.stages, task) if task.taps else built.module
    if recipe.lora_rank:
        lora.add_lora(network, recipe)
        head = "head." if task.taps or recipe.takes_tokens else f"{network.head}."
        network = network.around(module, lambda name: lora.is_lora(name) or name.startswith(head))
    elif task.taps:
        network = network.around(module)
    if recipe.is_labelled and network.output_shape != (classes,):
        raise InputError(
            f"The model's last layer, {network.head}, leads to outputs of shape "
            f"{network.output_shape} for a row, and the task needs {classes}. Let the factory "
            "take num_classes."
        )
    return network


def _sample(recipe: Recipe) -> Tensor | None:
    if recipe.takes_tokens:
        return language.probe()
    with seeded("probe"):
        return torch.randn(3, *recipe.input_shape) if recipe.input_shape else None


def _cell_scaling(recipe: Recipe) -> Callable[[Tensor], Tensor]:
    """asinh is linear near 0 and logarithmic beyond, so that any unit will do."""
    if not recipe.rules.reads_cells:
        return Tensor.asinh
    return Tensor.contiguous if recipe.expands_cells else one_number_each


def _built(recipe: Recipe, classes: int, saved: Saved | None) -> Built:
    half = (0.5,) * recipe.channels
    if recipe.has_random_features:
        return Built(random_feature_network(recipe, classes), half, half)
    if recipe.model.startswith("timm:"):
        return hubs.from_timm(recipe, classes, download=not saved and not recipe.weights)
    if recipe.model.startswith("hf:"):
        build_from = language.from_tokens if recipe.takes_tokens else hubs.from_transformers
        return build_from(recipe, classes, saved.description if saved else None)
    if recipe.factory:
        module = _from_factory(recipe.factory, classes)
        mean = getattr(module, "input_mean", hubs.IMAGENET[0])
        return Built(module, mean, getattr(module, "input_std", hubs.IMAGENET[1]))
    build = {"mlp": _mlp, "lenet": _lenet, "resnet18": _resnet18}[recipe.model]
    return Built(build(recipe, classes), half, half)


def _from_factory(name: str, classes: int) -> nn.Module:
    module = factories.call(name, num_classes=classes)
    if not isinstance(module, nn.Module):
        raise InputError(
            f"{name} returned {type(module).__name__}. Let it return a torch.nn.Module."
        )
    return module.float().cpu()


def _read(path: str) -> Tensors:
    try:
        return safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"Cannot read {path} as safetensors: {error}. A pickled file can run code, so save "
            "weights with safetensors.torch.save_model(model, FILE)."
        ) from None


def _load(module: nn.Module, tensors: Tensors) -> list[str]:
    """Take the tensors that fit. Returns the names of those that stay as they were."""
    present = module.state_dict()
    fitting = {n: t for n, t in tensors.items() if n in present and present[n].shape == t.shape}
    module.load_state_dict(fitting, strict=False)
    loaded = {present[name].data_ptr() for name in fitting}  # a tensor may have several names
    return [n for n, t in present.items() if t.data_ptr() not in loaded and t.is_floating_point()]


def _dense(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU())


def _mlp(recipe: Recipe, classes: int) -> nn.Module:
    first: nn.Module = nn.Flatten()
    width = len(recipe.features) or recipe.channels * recipe.image_size**2
    width = math.prod(recipe.input_shape) if recipe.input_shape else width
    if recipe.features and recipe.expands_cells:
        first = CosineFeatures(recipe.features, recipe.seed, _COSINE_FEATURES, recipe.summarised)
        width = first.width
    return nn.Sequential(
        OrderedDict(
            flatten=first,
            fc1=_dense(width, 128),
            fc2=_dense(128, 128),
            head=nn.Linear(128, classes),
        )
    )


def _lenet(recipe: Recipe, classes: int) -> nn.Module:
    side = ((recipe.image_size - 4) // 2 - 4) // 2
    if side < 1:
        raise InputError("lenet needs images of 16 pixels or more. Raise image-size, or use mlp.")
    return nn.Sequential(
        OrderedDict(
            conv1=nn.Sequential(nn.Conv2d(recipe.channels, 6, 5), nn.MaxPool2d(2), nn.ReLU()),
            conv2=nn.Sequential(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU()),
            flatten=nn.Flatten(),
            fc1=_dense(16 * side**2, 120),
            fc2=_dense(120, 84),
            head=nn.Linear(84, classes),
        )
    )


def _resnet18(recipe: Recipe, classes: int) -> nn.Module:
    from torchvision.models import resnet18  # slow to import

    module = resnet18(num_classes=classes)
    if recipe.channels != 3:
        module.conv1 = nn.Conv2d(recipe.channels, 64, 7, stride=2, padding=3, bias=False)
    return module  # type: ignore[no-any-return]
