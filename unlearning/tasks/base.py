"""The interface of a task: loss, vote, prediction and score."""

import functools
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from unlearning.models.text.encoders import TextModel
from unlearning.models.text.tokenizing import Tokenizer
from unlearning.protocol.documents import Json
from unlearning.settings import Recipe
from unlearning.summary.rounded import Summary

Size = tuple[int, int]  # of an image file: width and height

ON_BACKBONE: Json = {"lr": 1e-3, "freeze": "auto"}  # the defaults of a task with its own head


class Task(ABC):
    """A score is made of *tallies*: counts that add up over rows and over clients."""

    defaults: ClassVar[Json] = {}  # settings that suit it, over those of the method
    taps: ClassVar[tuple[int, ...]] = ()  # the backbone's stages that its head reads, from the end

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.classes = len(recipe.class_names)
        self.summary = Summary.stated_by(recipe)  # that of the model whose outputs it is given

    @classmethod
    def facts(cls, recipe: Recipe) -> Json:
        """Fields of the recipe that are looked up once, when a federation is initialised."""
        return {}

    @functools.cached_property
    def text_model(self) -> TextModel:
        """The hub's, unless a state or an export has put its own copy here."""
        recipe = self.recipe
        assert recipe.text_encoder is not None
        return TextModel.named(recipe.text_encoder, not recipe.takes_tokens, recipe.chats)

    @property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.text_model, self.recipe)

    def head(self, widths: Sequence[int]) -> nn.Module:
        """From the taps' feature maps to the outputs. A classifier keeps its network's own."""
        raise NotImplementedError

    def encoded(self, annotation: Any, label: int) -> NDArray[Any]:
        """A row's truth, in the same shape for every row. A classifier's is the label."""
        raise NotImplementedError

    def in_units(self, outputs: Tensor) -> Tensor:
        """The outputs as a user expects them."""
        return outputs

    @abstractmethod
    def loss(self, outputs: Tensor, truth: Tensor) -> Tensor: ...

    @abstractmethod
    def vote(self, outputs: Sequence[Tensor]) -> Tensor:
        """Several sub-models' outputs, as one model's."""

    def prediction(self, output: Tensor, size: Size) -> Json:
        """One row's output, for a user. A language model writes its answer instead."""
        raise NotImplementedError

    @property
    @abstractmethod
    def tally_width(self) -> int: ...

    @abstractmethod
    def tallies(self, outputs: Tensor, truth: Tensor) -> Tensor:
        """One for each row."""

    def score(self, tally: Tensor, rows: int) -> float:
        """Unless a task says otherwise, from 0 to 100: the mean of its classes' `details`."""
        by_class: dict[str, float] = self.details(tally, rows)
        return sum(by_class.values()) / max(len(by_class), 1)

    def details(self, tally: Tensor, rows: int) -> Json:
        return {}

    def regrouped(self, chunks: Iterable[tuple[Tensor, Tensor]]) -> Iterable[tuple[Tensor, Tensor]]:
        """Outputs with their truth, in the pieces that `tallies` should get."""
        return chunks


def task_kind(name: str) -> type[Task]:
    kind: type[Task] = pkgutil.resolve_name(f"unlearning.tasks.{name}:{name.capitalize()}")
    return kind


def load_task(recipe: Recipe) -> Task:
    return task_kind(recipe.task)(recipe)


def mean_probabilities(logits: Sequence[Tensor]) -> Tensor:
    """As logits again."""
    return torch.stack([one.softmax(1) for one in logits]).mean(0).clamp(min=1e-37).log()


def log_odds(log_probabilities: Tensor) -> Tensor:
    return log_probabilities - (-log_probabilities.clamp(max=-1e-16).expm1()).log()
