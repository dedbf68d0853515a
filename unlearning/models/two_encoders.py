"""FOUL's architecture: a causal and a non-causal encoder between an extractor and a head."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, relu

from unlearning.errors import InputError
from unlearning.models.architectures import build_network
from unlearning.models.forms import TaskVectorForm
from unlearning.models.network import Network
from unlearning.models.seeding import building
from unlearning.settings import Recipe
from unlearning.tensors import Tensors, under_prefix


class TwoEncoders(nn.Module):
    """It takes the place of a network's head. The decoder is used in training alone."""

    def __init__(self, features: int, width: int, classes: int) -> None:
        super().__init__()
        self.extracted = nn.LayerNorm(features, elementwise_affine=False)
        self.causal = nn.Sequential(nn.Linear(features, width), nn.ReLU())
        self.non_causal = nn.Sequential(nn.Linear(features, width), nn.ReLU())
        self.decoder = nn.Sequential(
            nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, features)
        )
        # It reads both encoders: from the causal one alone, unlearning could change no prediction.
        self.classifier = nn.Linear(2 * width, classes)

    def forward(self, features: Tensor) -> Tensor:
        extracted = self.extracted(features)
        codes = torch.cat([self.causal(extracted), self.non_causal(extracted)], 1)
        return self.classifier(codes)  # type: ignore[no-any-return]


class TwoEncoderForm(TaskVectorForm):
    def __init__(self, recipe: Recipe, network: Network | None, width: int) -> None:
        plain = network or build_network(recipe)
        head = plain.module.get_submodule(plain.head)
        self._place = plain.head
        if not isinstance(head, nn.Linear):
            raise InputError(
                f"FOUL needs a linear head, and {plain.head} is none. "
                "End the model in a torch.nn.Linear."
            )
        self.extracted_width = head.in_features
        with building(recipe.seed, "two-encoders"):
            encoders = TwoEncoders(head.in_features, width, head.out_features)
        plain.module.set_submodule(plain.head, encoders)
        super().__init__(recipe, plain.around(plain.module))
        names = list(self.network.weights)
        self.non_causal = [name for name in names if name.startswith(f"{self._place}.non_causal.")]
        self.trains_extractor = not all(n.startswith(f"{self._place}.") for n in self.parameters)
        self.parameters = self.parameters + [
            n for n in names if n.startswith(f"{self._place}.decoder.")
        ]

    def all_outputs(self, tensors: Tensors, inputs: Tensor) -> Tensors:
        """The `extracted` features, both `codes`, the `scores`, and the `decoded` features."""
        weights = self.weights(tensors)
        found = Tensors()
        edits = {f"{self._place}.extracted": lambda output: found.setdefault("extracted", output)}
        found["scores"], codes = self.network.run_with_features(weights, inputs, self.cut, edits)
        decoder = under_prefix(weights, f"{self._place}.decoder.")
        hidden = relu(linear(codes, decoder["0.weight"], decoder["0.bias"]))
        decoded = linear(hidden, decoder["2.weight"], decoder["2.bias"])
        return found | {"codes": codes, "decoded": decoded}
