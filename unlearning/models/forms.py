"""Forms: how published tensors and a base make a model that predicts."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from unlearning.errors import InputError
from unlearning.models.architectures import build_network
from unlearning.models.network import Network
from unlearning.models.optimisers import Choice
from unlearning.settings import Recipe
from unlearning.summary.rounded import Summary
from unlearning.tasks.base import load_task, log_odds
from unlearning.tensors import Tensors, digest

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


@dataclass(frozen=True)
class Encoder:
    """The frozen start of a model. Clients cache its output under `key`."""

    key: str
    encode: Callable[[Tensor], Tensor]
    trained: bool = False  # whether it has learnt from clients' data, and so goes at a purge
    stored: bool = False  # whether its output stays for as long as the row is in the model


class Form(ABC):
    scores_are_cached = False  # whether clients keep a model's scores of their held-out rows
    has_noised_head = False  # whether the whole model is one ridge head, published with noise

    def __init__(self, recipe: Recipe, network: Network | None = None) -> None:
        self.recipe = recipe
        self.network = network or build_network(recipe)
        self.task = load_task(recipe)
        self.scores_are_cached |= recipe.takes_tokens

    @property
    def summary(self) -> Summary | None:
        return self.task.summary

    def under(self, summary: Summary | None) -> Self:
        """The form of a model with this summary. It shares the network."""
        if summary is None or summary == self.summary:
            return self
        form = copy.copy(self)
        form.task = copy.copy(self.task)
        form.task.summary = summary
        return form

    def require_usable(self) -> None:
        """Refuse a network that this form cannot handle. It is asked once, before any training."""
        for name, layer in self.network.module.named_modules():
            if isinstance(layer, _BATCH_NORMS) and layer.running_mean is None:
                raise InputError(
                    f"The layer {name} mixes the rows of a batch, even in predictions, so one "
                    "row's trace would be in another's. Give it track_running_stats=True, or use "
                    "GroupNorm."
                )

    @abstractmethod
    def encoder(self, tensors: Tensors) -> Encoder | None:
        """What turns pixels into the inputs of `scores`; None if it takes pixels."""

    @abstractmethod
    def scores(self, tensors: Tensors, inputs: Tensor) -> Tensor:
        """The task's outputs. A classifier's highest score is its prediction."""

    def outputs(self, tensors: Tensors, pixels: Tensor) -> Tensor:
        """`scores`, straight from pixels."""
        encoder = self.encoder(tensors)
        return self.scores(tensors, encoder.encode(pixels) if encoder else pixels)

    def predicted(self, tensors: Tensors, pixels: Tensor) -> Tensor:
        """`outputs` for a user: a classifier's log-probabilities, or a number in its own unit."""
        outputs = self.task.in_units(self.outputs(tensors, pixels))
        return self.log_probabilities(outputs) if self.recipe.task == "classify" else outputs

    def effects(self, tensors: Tensors, pixels: Tensor) -> Tensor:
        """What explanations add up to: each class's log-odds, or a number in its own unit."""
        with torch.no_grad():
            outputs = torch.cat([self.outputs(tensors, some) for some in pixels.split(512)])
        outputs = self.task.in_units(outputs.cpu().double())
        return (
            log_odds(self.log_probabilities(outputs)) if self.recipe.task == "classify" else outputs
        )

    def voters(self, tensors: Tensors) -> dict[str, Tensors]:
        """By name: the weights of each plain network that the model is made of."""
        raise NotImplementedError

    def log_probabilities(self, scores: Tensor) -> Tensor:
        return scores.log_softmax(1)

    def frozen_until(self) -> str | None:
        """The cut that `freeze` asks for."""
        network = self.network
        freeze = self.recipe.freeze
        if freeze != "auto":
            return None if freeze == "none" else freeze
        # A task's head on a backbone: freeze what the head does not read.
        first = network.taps[0].name if network.pretrained and network.taps else None
        return first if first and network.can_cut(first) else None

    def encoder_until(self, cut: str | None, weights: Tensors) -> Encoder | None:
        """It begins by scaling a table's numbers, if the model has a summary."""
        summary = self.summary if self.recipe.summarised_features else None
        if cut is None and summary is None:
            return None

        def encode(pixels: Tensor) -> Tensor:
            inputs = summary.with_scaled_numbers(pixels.float()) if summary else pixels
            if cut is None:
                return inputs.to(self.network.device)
            return self.network.outputs(weights, inputs, [cut])[0]

        key = digest(weights, f"{self.network.digest}:{cut}{summary.digest if summary else ''}")
        return Encoder(key, encode, trained=bool(weights or summary))


class TaskVectorForm(Form):
    """The base's weights plus a task vector, which covers all that follows `freeze`."""

    def __init__(self, recipe: Recipe, network: Network | None = None) -> None:
        super().__init__(recipe, network)
        self.cut = self.frozen_until()
        self.parameters = self.network.parameters_after(self.cut)
        # A pretrained model keeps its statistics: clients with uneven data would spoil them.
        self.statistics = [] if self.network.pretrained else self.network.statistics_after(self.cut)
        self._tracked: Tensors = {}

    def zero(self) -> Tensors:
        names = self.parameters + self.statistics
        return {name: torch.zeros(self.network.weights[name].shape) for name in names}

    def weights(self, vector: Tensors) -> Tensors:
        base = self.network.weights
        return {n: base[n] + delta for n, delta in vector.items() if n in base} | self._tracked

    @property
    def optimiser(self) -> Choice:
        plain = self.recipe.task == "classify" and not self.recipe.lora_rank
        return Choice("sgd" if plain else "adamw", self.recipe.lr)

    def voters(self, tensors: Tensors) -> dict[str, Tensors]:
        return {"default": self.weights(tensors)}

    @contextmanager
    def tracking_statistics(self, vector: Tensors, enabled: bool) -> Iterator[Tensors]:
        """Let copies of the running statistics follow the data; at the end, yield their deltas."""
        names = self.statistics if enabled else []
        layers = [self.network.module.get_submodule(n.rpartition(".")[0]) for n in names]
        counters = {f"{name.rpartition('.')[0]}.num_batches_tracked" for name in names}
        base = self.network.weights
        deltas = dict[str, Tensor]()
        self._tracked = {n: base[n] + vector[n] for n in names}
        self._tracked |= {n: base[n].clone() for n in counters}
        try:
            for layer in layers:
                layer.train()
            yield deltas
            deltas.update({name: self._tracked[name] - base[name] for name in names})
        finally:
            self._tracked = {}
            for layer in layers:
                layer.eval()

    def encoder(self, tensors: Tensors) -> Encoder | None:
        """Get the frozen first stages of the model, whose output a client can cache.

        Args:
            tensors: The model's task vector, or `{}` if it changes no frozen stage.

        Returns:
            The encoder to give to `site.examples`; None if no stage is frozen.
        """
        later = self.past_cut(tensors)
        early = {name: tensor for name, tensor in tensors.items() if name not in later}
        return self.encoder_until(self.cut, self.weights(early))

    def scores(self, tensors: Tensors, inputs: Tensor) -> Tensor:
        """Run the stages that follow the encoder, with gradients.

        Args:
            tensors: The task vector to add to the base's weights.
            inputs: A batch from `examples.inputs`.

        Returns:
            The task's outputs. A classifier's are logits, by row and class.
        """
        return self.network.run(self.weights(tensors), inputs, self.cut)

    def scores_and_features(self, tensors: Tensors, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.network.run_with_features(self.weights(tensors), inputs, self.cut)

    def narrowed(self, changing: Collection[str]) -> Self:
        """The same model, cut as late as is possible when only these weights change."""
        for stage in reversed(self.network.stages):
            if stage.name == self.cut:
                break
            sound = self.network.can_cut(stage.name)
            if sound and set(changing) <= set(self.network.parameters_after(stage.name)):
                narrowed = copy.copy(self)
                narrowed.cut = stage.name
                return narrowed
        return self

    def past_cut(self, tensors: Tensors) -> Tensors:
        """The tensors that `scores` still needs once the encoder has run."""
        early = self.network.tensors_before(self.cut)
        return {name: tensor for name, tensor in tensors.items() if name not in early}
