"""Image-text retrieval. Outputs are unit vectors in the space of a frozen text model.

A row's truth is its captions' vectors, each with the row's label as a last value.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from unlearning.extras import optional
from unlearning.models.text.encoders import width_of
from unlearning.protocol.documents import Json
from unlearning.settings import Recipe
from unlearning.tasks.base import ON_BACKBONE, Size, Task

CAPTIONS = 5  # of an image: the first five, or fewer in turn
_RANKS = (1, 5, 10)
_GALLERY = 1000  # the most images that one is ranked among
_TEMPERATURE = 0.1


class _Projection(nn.Module):
    def __init__(self, width: int, text_width: int) -> None:
        super().__init__()
        self.normalised = nn.LayerNorm(width, elementwise_affine=False)
        self.last = nn.Linear(width, text_width)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        return normalize(self.last(self.normalised(maps[0].mean((2, 3)))))


class Retrieve(Task):
    defaults = ON_BACKBONE | {"image_size": 128, "rounds": 10, "local_epochs": 3, "batch_size": 16}
    taps = (-1,)
    tally_width = 2 * len(_RANKS)

    @classmethod
    def facts(cls, recipe: Recipe) -> Json:
        return {"text_width": width_of(recipe.text_model)}

    def head(self, widths: Sequence[int]) -> nn.Module:
        return _Projection(widths[0], self.recipe.text_width)

    def embedded(self, texts: Sequence[str]) -> Tensor:
        return torch.stack([self.text_model.embedded(text) for text in texts])

    def encoded(self, annotation: Sequence[str], label: int) -> NDArray[Any]:
        vectors = self.embedded([annotation[n % len(annotation)] for n in range(CAPTIONS)]).numpy()
        return np.pad(vectors, ((0, 0), (0, 1)), constant_values=label)

    def loss(self, outputs: Tensor, truth: Tensor) -> Tensor:
        """InfoNCE both ways, and a pull to the captions, which works in the smallest batch too."""
        similarities = outputs @ normalize(truth[..., :-1].mean(1)).T
        matching = torch.arange(len(outputs), device=outputs.device)
        logits = similarities / _TEMPERATURE
        both_ways = (cross_entropy(logits, matching) + cross_entropy(logits.T, matching)) / 2
        return both_ways + 1 - similarities.diagonal().mean()

    def vote(self, outputs: Sequence[Tensor]) -> Tensor:
        """Its product with a text's vector is the mean of the sub-models' similarities."""
        return torch.stack(list(outputs)).mean(0)

    def prediction(self, output: Tensor, size: Size) -> Json:
        return {"embedding": [round(value, 6) for value in output.tolist()]}

    def regrouped(self, chunks: Iterable[tuple[Tensor, Tensor]]) -> Iterable[tuple[Tensor, Tensor]]:
        """Galleries. Ranking among another client's rows would take their vectors from it."""
        if pieces := list(chunks):
            outputs, truth = (torch.cat(side) for side in zip(*pieces, strict=True))
            galleries = -(-len(outputs) // _GALLERY)
            yield from zip(
                outputs.tensor_split(galleries), truth.tensor_split(galleries), strict=True
            )

    def tallies(self, outputs: Tensor, truth: Tensor) -> Tensor:
        """Hits at each rank from image to text, then from text to image; `CAPTIONS` for a row.

        A caption fits the images of its class or, without labels, those that have the same one.
        """
        hit = optional("torchmetrics.functional.retrieval", "tasks").retrieval_hit_rate
        texts = truth[..., :-1].flatten(0, 1)
        labels = truth[:, 0, -1]
        same_text = (texts @ texts.T > 1 - 1e-5).view(len(truth), CAPTIONS, -1).any(1)
        fits = same_text | (
            (labels[:, None] == labels.repeat_interleave(CAPTIONS)) & (labels >= 0)[:, None]
        )
        similarities = outputs @ texts.T + 2  # torchmetrics passes over any that is not positive

        def hits(scores: Tensor, relevant: Tensor) -> Tensor:
            queries = zip(scores.cpu(), relevant.cpu(), strict=True)
            return torch.tensor(
                [[int(hit(*query, top_k=rank)) for rank in _RANKS] for query in queries]
            )

        to_images = hits(similarities.T, fits.T).view(len(truth), CAPTIONS, -1).sum(1)
        return torch.cat([CAPTIONS * hits(similarities, fits), to_images], 1)

    def score(self, tally: Tensor, rows: int) -> float:
        return float(100 * tally[:: len(_RANKS)].sum() / (2 * CAPTIONS * rows))

    def details(self, tally: Tensor, rows: int) -> Json:
        names = (
            f"recall@{rank}, {way}" for way in ("image to text", "text to image") for rank in _RANKS
        )
        counts = zip(names, tally.tolist(), strict=True)
        return {name: 100 * hits / (CAPTIONS * rows) for name, hits in counts}
