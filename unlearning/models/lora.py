"""LoRA through PEFT: small matrices beside a network's layers, which alone are trained."""

import warnings
from typing import Any

from torch import nn

from unlearning.errors import InputError, listing
from unlearning.extras import optional
from unlearning.models.network import Network
from unlearning.models.seeding import building
from unlearning.settings import Recipe

_MATRICES = (".lora_A.", ".lora_B.")


def is_lora(name: str) -> bool:
    return any(part in name for part in _MATRICES)


def unwrapped(name: str) -> str:
    """A tensor's name as it was before PEFT wrapped its layer."""
    return name.replace(".base_layer.", ".")


def add_lora(network: Network, recipe: Recipe) -> None:
    """It changes the module, so the caller needs a new `Network` around that."""
    config = lora_config(recipe, _targets(network, recipe))
    with building(recipe.seed, "lora"), warnings.catch_warnings(action="ignore"):
        optional("peft", "lora").inject_adapter_in_model(config, network.module)


def lora_config(recipe: Recipe, targets: list[str], **more: Any) -> Any:
    return optional("peft", "lora").LoraConfig(
        r=recipe.lora_rank, lora_alpha=recipe.lora_alpha, target_modules=targets, **more
    )


def _targets(network: Network, recipe: Recipe) -> list[str]:
    layers = {name: network.module.get_submodule(name) for name in network.called}
    able = [name for name, layer in layers.items() if name != network.head and _is_plain(layer)]
    if recipe.lora_targets == "all":
        return able
    wanted = [f".{name.strip()}" for name in recipe.lora_targets.split(",")]
    if missing := [end[1:] for end in wanted if not any(f".{n}".endswith(end) for n in able)]:
        ends = dict.fromkeys(name.rpartition(".")[2] for name in able)
        raise InputError(
            f"lora-targets names {listing(missing)}, and the layers that can take an adapter end "
            f"in: {listing(ends)}. Correct it."
        )
    return [name for name in able if f".{name}".endswith(tuple(wanted))]


def _is_plain(layer: nn.Module) -> bool:
    """PEFT would not follow a convolution's own padding. GPT-2's linear layer is called Conv1D."""
    if isinstance(layer, nn.Conv2d):
        return type(layer).forward is nn.Conv2d.forward and layer.groups == 1 == max(layer.dilation)
    return isinstance(layer, nn.Linear) or type(layer).__name__ == "Conv1D"
