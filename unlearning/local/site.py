"""What a method's client step has to work with."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unlearning.data.source import Indices
from unlearning.models.forms import Encoder, Form
from unlearning.protocol.targets import Target
from unlearning.rows.table import Mask, Rows
from unlearning.settings import Recipe
from unlearning.summary.rounded import Summary
from unlearning.tensors import Reply, Tensors

FormT = TypeVar("FormT", bound=Form)
_INFERENCE_VALUES = 2**22


@dataclass(frozen=True)
class Examples:
    """Inputs and labels in a fixed order. An array stays on disk until a batch is taken."""

    stored: NDArray[Any] | Tensor
    places: Indices
    labels: Tensor
    annotations: "Examples | None" = None  # their inputs are the truth, if that is no label
    transform: Callable[[Tensor], Tensor] | None = None  # of each batch, as it is taken

    def __len__(self) -> int:
        return len(self.places)

    def inputs(self, batch: Tensor) -> Tensor:
        inputs = self._taken(self.places[batch.numpy()])
        return self.transform(inputs) if self.transform else inputs

    def _taken(self, places: Indices) -> Tensor:
        return torch.as_tensor(self.stored[places], device=self.labels.device)

    def truth(self, batch: Tensor) -> Tensor:
        return self.labels[batch] if self.annotations is None else self.annotations.inputs(batch)

    def subset(self, mask: Mask) -> Self:
        labels = self.labels[torch.from_numpy(np.flatnonzero(mask))]
        annotations = None if self.annotations is None else self.annotations.subset(mask)
        return replace(self, places=self.places[mask], labels=labels, annotations=annotations)

    def chunks(self, rows: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        """Inputs with their truth; by default as many as inference should take at once."""
        rows = rows or min(max(_INFERENCE_VALUES // math.prod(self.stored.shape[1:]), 8), 256)
        for batch in torch.arange(len(self)).split(rows) if len(self) else ():
            yield self.inputs(batch), self.truth(batch)

    def mapped(self, compute: Callable[[Tensor], Tensor]) -> Tensor:
        """`compute` applied to all inputs, without gradients. There must be some."""
        with torch.no_grad():
            return torch.cat([compute(inputs) for inputs, _ in self.chunks()])


class Site(ABC):
    """One client, while it answers one message. Excluded rows are out of its reach."""

    client: str
    recipe: Recipe
    device: torch.device
    round: int  # of the phase that the message belongs to
    variant: int  # above 0 in a retraining that is to draw other batches
    min_count: int
    withholds_below = 0  # rows of a group whose scores it reports, whatever the other sites add
    reports_ranks = True  # whether it says how a few forgotten rows rank among its others
    arguments: dict[str, Any]
    models: Sequence[Tensors]  # the published tensors of the models that the message names
    summaries: Sequence[Summary | None] = ()  # of those models
    is_guarded = False  # whether it hides its rows from the server
    received: Tensors  # the tensors that it carries for this round alone
    extra_tensors: Tensors  # more of them, of another kind
    targets: Sequence[Target]  # what is being forgotten
    augmentation: Callable[[Tensor], Tensor] | None = None  # only while it trains

    @property
    @abstractmethod
    def form(self) -> Form: ...

    def form_of(self, model: Tensors) -> Form:
        """Each of `models` has a summary of its own. Other tensors have the message's."""
        pairs = zip(self.models, self.summaries, strict=False)
        return self.form.under(next((summary for one, summary in pairs if one is model), None))

    def form_as(self, kind: type[FormT]) -> FormT:
        if not isinstance(self.form, kind):
            raise TypeError(f"This step needs a {kind.__name__}.")
        return self.form

    @abstractmethod
    def retained(self) -> Rows:
        """Select the rows to train on. A replay gets exactly those of the round that it repeats.

        Returns:
            This client's training rows that no request names, for `examples`.

        Raises:
            WorkError: A replay needs rows that are gone. Let it pass, and the request waits.
        """

    @abstractmethod
    def forgotten(self, on_disk: bool = True) -> Rows:
        """Select the rows that were trained on and that are being forgotten now.

        Args:
            on_disk: Leave out those that the site has deleted. Only the others can be read.

        Returns:
            The rows, for `examples`.
        """

    @abstractmethod
    def held_out(self) -> Rows:
        """Select the rows that are kept for evaluation.

        Returns:
            The rows, for `examples`. They include those that are being forgotten now.
        """

    @abstractmethod
    def named(self, rows: Rows, targets: Sequence[Target]) -> Mask: ...

    @abstractmethod
    def cached_examples(self, rows: Rows, encoder: Encoder | None) -> Examples: ...

    def examples(self, rows: Rows, encoder: Encoder | None) -> Examples:
        """Read rows, through this client's caches.

        Args:
            rows: What `retained`, `forgotten` or `held_out` returned, or some of that.
            encoder: What `form.encoder` returned, so that frozen layers run only once.

        Returns:
            The examples. They have a length, `labels`, and `inputs` for a tensor of positions.
        """
        if self.recipe.augment == "none" or rows["held_out"].all():
            return self.cached_examples(rows, encoder)

        def transform(inputs: Tensor) -> Tensor:  # an augmented row's features cannot be cached
            inputs = self.augmentation(inputs) if self.augmentation else inputs
            return encoder.encode(inputs) if encoder else inputs

        return replace(self.cached_examples(rows, None), transform=transform)

    def grouped(self, rows: Rows, column: str, most: int) -> list[Mask]:
        """The largest groups by a column's values, whose names go with the reply."""
        return []

    def trained_on_any_of(self, rows: Rows) -> int:
        """How many of these rows are of a person whose other rows were trained on."""
        return 0

    def scored(self, rows: Rows, tensors: Tensors) -> Iterator[tuple[Tensor, Tensor]]:
        """A model's scores with the truth, in chunks. For a model that may be asked about again."""
        return self.scored_anew(rows, tensors)

    def scored_anew(self, rows: Rows, tensors: Tensors) -> Iterator[tuple[Tensor, Tensor]]:
        for inputs, truth in self.examples(rows, self.form_of(tensors).encoder(tensors)).chunks():
            with torch.no_grad():
                scores = self.form.scores(tensors, inputs)
            yield scores, truth

    @abstractmethod
    def keep(self, tensors: Tensors, besides: Sequence[str]) -> Tensor:
        """Store tensors on this client, and drop what it has stored except `besides`.

        Returns the bytes of their digest, which is the handle that the server knows them by.
        """

    @abstractmethod
    def recall(self, handle: str) -> Tensors | None: ...


Step = Callable[[Site], Reply]
