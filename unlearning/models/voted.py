"""Sub-models that share a frozen backbone, each with its own adapters and head, and vote."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import linear, relu

from unlearning.errors import InputError
from unlearning.models.forms import Encoder, Form
from unlearning.models.lora import is_lora
from unlearning.models.network import Edits, Network
from unlearning.models.stages import Stage
from unlearning.settings import Recipe
from unlearning.tensors import Tensors, moved, seeded, under_prefix, with_prefix

_NARROW = 32  # an adapter's hidden width on random features, which are very wide


def new_uni_adapter(width: int, hidden: int = 0) -> Tensors:
    """It starts as the identity, and its second layer has a gradient from the first step."""
    hidden = hidden or max(1, width // 2)
    return {
        "down.weight": (torch.rand(hidden, width) * 2 - 1) / math.sqrt(width),
        "down.bias": torch.zeros(hidden),
        "up.weight": torch.zeros(width, hidden),
        "up.bias": torch.zeros(width),
    }


def uni_adapter(adapter: Tensors, stage: Stage, output: Tensor) -> Tensor:
    """y = ReLU(x + W2·ReLU(W1·x)) at each position; without the outer ReLU where x has signs."""
    x = output.movedim(stage.channel_axis, -1)
    hidden = relu(linear(x, adapter["down.weight"], adapter["down.bias"]))
    y = x + linear(hidden, adapter["up.weight"], adapter["up.bias"])
    return (relu(y) if stage.non_negative else y).movedim(-1, stage.channel_axis).contiguous()


class VotedForm(Form):
    """Its tensors are named `SUB-MODEL/head/…`, and `SUB-MODEL/STAGE/…` or `SUB-MODEL/lora/…`."""

    def __init__(self, recipe: Recipe, network: Network | None, stages: Sequence[str]) -> None:
        super().__init__(recipe, network)
        network = self.network
        has_head = recipe.task != "generate"
        self.head = under_prefix(network.weights, f"{network.head}.") if has_head else {}
        self.lora: Tensors = {}
        if recipe.lora_rank:
            self.stages, self.cut = list[Stage](), self.frozen_until()
            self.lora = {n: network.weights[n] for n in network.parameters_after(self.cut)}
            self.lora = {name: tensor for name, tensor in self.lora.items() if is_lora(name)}
        else:
            self.stages = self._adapted_stages(stages)
            self.cut = first if network.can_cut(first := self.stages[0].name) else None
        if has_head and not network.taps and self.head["weight"].dim() != 2:
            raise InputError(
                f"Sub-models need a linear head, and the model's last layer {network.head} is "
                "none. End it in a torch.nn.Linear, or use method=fused."
            )

    def _adapted_stages(self, named: Sequence[str]) -> list[Stage]:
        network = self.network
        if stages := network.in_order(named) or network.taps or network.stages[-2:]:
            return stages
        raise InputError(
            "Adapters go after a stage, and the model has none before its head "
            f"{network.head}. Choose another model, or method=fused."
        )

    def new_sub_model(self, name: str) -> Tensors:
        """A linear head starts at zero. One of several layers could not learn from there."""
        start = torch.clone if self.network.taps else torch.zeros_like
        tensors = {f"head/{part}": start(tensor).cpu() for part, tensor in self.head.items()}
        tensors |= {f"lora/{part}": tensor.cpu().clone() for part, tensor in self.lora.items()}
        with seeded(self.recipe.seed, "sub-model", name):
            for stage in self.stages:
                adapter = new_uni_adapter(stage.width, _NARROW * self.recipe.has_random_features)
                tensors |= with_prefix(adapter, f"{stage.name}/")
        return tensors

    def encoder(self, tensors: Tensors) -> Encoder | None:
        return self.encoder_until(self.cut, {})

    def sub_model_scores(self, sub_model: Tensors, inputs: Tensor) -> Tensor:
        return self.network.run(self._weights(sub_model), inputs, self.cut, self._edits(sub_model))

    def scores(self, tensors: Tensors, inputs: Tensor) -> Tensor:
        sub_models = self._sub_models(tensors).values()
        return self.task.vote([self.sub_model_scores(one, inputs) for one in sub_models])

    def voters(self, tensors: Tensors) -> dict[str, Tensors]:
        return {name: self._weights(one) for name, one in self._sub_models(tensors).items()}

    def _sub_models(self, tensors: Tensors) -> dict[str, Tensors]:
        names = sorted({name.partition("/")[0] for name in tensors})
        sub_models = {name: under_prefix(tensors, f"{name}/") for name in names}
        return sub_models or {"default": moved(self.new_sub_model(""), self.network.device)}

    def _weights(self, sub_model: Tensors) -> Tensors:
        head = with_prefix(under_prefix(sub_model, "head/"), f"{self.network.head}.")
        return head | under_prefix(sub_model, "lora/") if self.lora else head

    def _edits(self, sub_model: Tensors) -> Edits:
        return {
            s.name: functools.partial(uni_adapter, under_prefix(sub_model, f"{s.name}/"), s)
            for s in self.stages
        }
